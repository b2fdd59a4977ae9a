apiVersion: v1
kind: ResourceQuota
metadata:
  name: tkm-critical-pods
  namespace: tkm-system
spec:
  hard:
    pods: "20000"
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
