apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: tkm-agent
  namespace: tkm-system
  # The operator uses these labels to find the live agents.
  labels:
    app.kubernetes.io/name: tkm
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tkm
      app.kubernetes.io/component: agent
  updateStrategy:
    # There is no maxSurge, because a node can register only one CSI driver with a given name.
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tkm
        app.kubernetes.io/component: agent
    spec:
      serviceAccountName: tkm-agent
      enableServiceLinks: false
      # Pods with a TKM volume can neither start nor finish without the agent.
      priorityClassName: system-node-critical
      tolerations:
        - operator: Exists
      terminationGracePeriodSeconds: 15
      nodeSelector:
        kubernetes.io/os: linux
      # Virtual nodes cannot run the agent.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: type, operator: NotIn, values: [virtual-kubelet]}
                  - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
      containers:
        - name: agent
          image: tkm:0.2.0
          command: [tkm-agent]
          args:
            - --config=/etc/tkm/config/config.yaml
            - --metrics-bind-address=:8443
            - --health-probe-bind-address=:9808
            - --heartbeat-period=0
            - --host-root=/host
            - --runtime-socket=/host/run/containerd/containerd.sock
            - --runtime-socket=/host/run/crio/crio.sock
            - --runtime-socket=/host/run/k3s/containerd/containerd.sock
            - --runtime-socket=/host/run/k0s/containerd.sock
            - --runtime-socket=/host/var/snap/microk8s/common/run/containerd.sock
          env:
            - name: TKM_NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - {name: TKM_KUBELET_DIR, value: /var/lib/kubelet}
            # With NVIDIA's runtime, these variables make NVML available without allocating a GPU.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          ports:
            - {name: metrics, containerPort: 8443}
            - {name: probes, containerPort: 9808}
          startupProbe:
            httpGet: {path: "/healthz?exclude=watches", port: probes}
            periodSeconds: 1
            failureThreshold: 120
          # The probe excludes the watches, because the agent must keep serving while the API server is down.
          livenessProbe:
            httpGet: {path: "/healthz?exclude=watches", port: probes}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            # On a busy node, the CPU request decides how fast the agent fills a starting pod's volumes.
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            # Kubernetes allows Bidirectional mount propagation only in privileged containers.
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/tkm/config, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: store, mountPath: /var/lib/tkm}
            - {name: pods, mountPath: /var/lib/kubelet/pods, mountPropagation: Bidirectional}
            - {name: plugin, mountPath: /var/lib/kubelet/plugins/csi.tkm.io}
            - {name: registration, mountPath: /var/lib/kubelet/plugins_registry}
            - {name: hub-token, mountPath: /var/run/secrets/tkm.io/hub, readOnly: true}
            - {name: learning-login, mountPath: /etc/tkm/learning, readOnly: true}
            # The GPU driver and its device files often appear after the agent has started.
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
      volumes:
        - name: config
          configMap: {name: tkm-config}
        - name: tmp
          emptyDir: {}
        - name: store
          hostPath: {path: /var/lib/tkm, type: DirectoryOrCreate}
        - name: pods
          hostPath: {path: /var/lib/kubelet/pods, type: Directory}
        - name: plugin
          hostPath: {path: /var/lib/kubelet/plugins/csi.tkm.io, type: DirectoryOrCreate}
        - name: registration
          hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}
        - name: host
          hostPath: {path: /, type: Directory}
        - name: hub-token
          projected:
            sources:
              - serviceAccountToken: {audience: tkm-hub, expirationSeconds: 3600, path: token}
        - name: learning-login
          secret: {secretName: tkm-learning-pull, optional: true}
