apiVersion: apps/v1
kind: Deployment
metadata:
  name: tekton-kueue
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: tekton-kueue}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tekton-kueue}
    spec:
      serviceAccountName: tekton-kueue
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: manager
          image: tekton-kueue:0.2.0
          args: [--queue=pipelines-queue, --default-requests=memory=1Gi]
          startupProbe:
            httpGet: {path: /healthz, port: 8081}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: 8081}
          readinessProbe:
            httpGet: {path: /readyz, port: 8081}
          lifecycle:
            preStop: {sleep: {seconds: 3}} # until the API server has stopped calling
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tekton-kueue
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: tekton-kueue}
