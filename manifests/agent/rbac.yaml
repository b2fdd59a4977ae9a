apiVersion: v1
kind: ServiceAccount
metadata:
  name: tkm-agent
  namespace: tkm-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tkm-agent-role
rules: # admission-policy.yaml narrows the writes to the agent's own node
  - apiGroups: [tkm.io]
    resources: [tritonkernelcachedeliveries]
    verbs: [list, watch]
  - apiGroups: [tkm.io]
    resources: [tritonkernelcachenodestatuses]
    verbs: [list, watch, create, patch]
  - apiGroups: [tkm.io]
    resources: [tritonkernelcachereports]
    verbs: [list, watch, create, patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch] # patch lifts the start-up taint
  - apiGroups: [""]
    resources: [pods]
    verbs: [get] # to learn where a volume is mounted
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tkm-agent-rolebinding
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tkm-agent-role}
subjects:
  - {kind: ServiceAccount, name: tkm-agent, namespace: tkm-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tkm-agent-credentials-role
  namespace: tkm-credentials
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tkm-agent-credentials-rolebinding
  namespace: tkm-credentials
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tkm-agent-credentials-role}
subjects:
  - {kind: ServiceAccount, name: tkm-agent, namespace: tkm-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tkm-agent-metrics-auth-rolebinding
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tkm-operator-metrics-auth-role}
subjects:
  - {kind: ServiceAccount, name: tkm-agent, namespace: tkm-system}
