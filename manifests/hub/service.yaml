# `tkm inspect` and `tkm pull` reach the hub through the API server's proxy. Bind the Role to your users. The hub
# itself then asks for a token of the cache's namespace.
apiVersion: v1
kind: Service
metadata:
  name: tkm-hub
  namespace: tkm-system
spec:
  selector:
    app.kubernetes.io/name: tkm
    app.kubernetes.io/component: hub
  ports:
    - {name: hub, port: 8444, targetPort: hub}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tkm-hub-proxy-role
  namespace: tkm-system
rules:
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["https:tkm-hub:hub"]
    verbs: [get]
