apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tkm-allow-metrics
  namespace: tkm-system
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tkm
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              metrics: enabled
      ports:
        - port: metrics
    - ports: # the API server has no pod or namespace to be known by
        - port: webhook
