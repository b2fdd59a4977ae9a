apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tkm-operator-controller-manager
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: tkm
      app.kubernetes.io/component: operator
