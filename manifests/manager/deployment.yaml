apiVersion: apps/v1
kind: Deployment
metadata:
  name: tkm-operator-controller-manager
  labels:
    app.kubernetes.io/name: tkm
    app.kubernetes.io/component: operator
    control-plane: controller-manager
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: tkm
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tkm
        app.kubernetes.io/component: operator
        control-plane: controller-manager
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: tmp
    spec:
      serviceAccountName: tkm-operator-controller-manager
      enableServiceLinks: false
      terminationGracePeriodSeconds: 20
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tkm
              app.kubernetes.io/component: operator
      # No UID is set, because OpenShift assigns its own.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: manager
          image: tkm:0.2.0
          command: [tkm-operator]
          args:
            - --config=/etc/tkm/config/config.yaml
            - --leader-elect
            - --metrics-bind-address=:8443
            - --health-probe-bind-address=:8081
            - --webhook-bind-address=:9443
            - --credentials-role=tkm-agent-credentials-role
          env:
            - name: TKM_POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: webhook, containerPort: 9443}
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
          lifecycle:
            # Keep serving until the API server has stopped sending webhook requests to this replica.
            preStop:
              sleep: {seconds: 3}
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/tkm/config, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: hub-token, mountPath: /var/run/secrets/tkm.io/hub, readOnly: true}
      volumes:
        - name: config
          configMap: {name: tkm-config}
        - name: tmp
          emptyDir: {}
        - name: hub-token
          projected:
            sources:
              - serviceAccountToken: {audience: tkm-hub, expirationSeconds: 3600, path: token}
