apiVersion: apps/v1
kind: Deployment
metadata:
  name: tkm-hub
  namespace: tkm-system
  labels:
    app.kubernetes.io/name: tkm
    app.kubernetes.io/component: hub
spec:
  # The hub is the only writer of what caches learn. Nothing waits for it, so a short gap does no harm.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      app.kubernetes.io/name: tkm
      app.kubernetes.io/component: hub
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tkm
        app.kubernetes.io/component: hub
      annotations:
        # The data is not listed, so that Cluster Autoscaler leaves the hub on its node.
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: tmp
    spec:
      serviceAccountName: tkm-hub
      enableServiceLinks: false
      terminationGracePeriodSeconds: 15
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          # Pools of GPU nodes are often scaled to zero.
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: nvidia.com/gpu.present, operator: DoesNotExist}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: hub
          image: tkm:0.2.0
          command: [tkm-hub]
          args:
            - --config=/etc/tkm/config/config.yaml
            - --metrics-bind-address=:8443
            - --health-probe-bind-address=:8081
          env:
            - name: TKM_POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: TKM_HOST
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {name: hub, containerPort: 8444}
            - {name: metrics, containerPort: 8443}
            - {name: probes, containerPort: 8081}
          startupProbe:
            httpGet: {path: "/healthz?exclude=watches", port: probes}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/tkm/config, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: data, mountPath: /var/lib/tkm-hub}
            - {name: learning-login, mountPath: /etc/tkm/learning, readOnly: true}
      volumes:
        - name: config
          configMap: {name: tkm-config}
        - name: tmp
          emptyDir: {}
        # If the cluster has a default storage class, the operator's webhook puts a claim in its place.
        - name: data
          emptyDir: {}
        - name: learning-login
          secret: {secretName: tkm-learning-push, optional: true}
