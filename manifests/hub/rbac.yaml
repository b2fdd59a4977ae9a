apiVersion: v1
kind: ServiceAccount
metadata:
  name: tkm-hub
  namespace: tkm-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tkm-hub-role
rules:
  - apiGroups: [tkm.io]
    resources: [tritonkernelcachelearnings, tritonkernelcachenodeaccesses]
    verbs: [list, watch]
  - apiGroups: [tkm.io]
    resources: [tritonkernelcachelearnings/status]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tkm-hub-rolebinding
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tkm-hub-role}
subjects:
  - {kind: ServiceAccount, name: tkm-hub, namespace: tkm-system}
---
# This role lets the hub review the tokens of agents too.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tkm-hub-metrics-auth-rolebinding
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tkm-operator-metrics-auth-role}
subjects:
  - {kind: ServiceAccount, name: tkm-hub, namespace: tkm-system}
