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
# admission-policy.yaml restricts these writes to the agent's own node.
rules:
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
    # The agent patches its Node to remove the startup taint.
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [pods]
    # The agent reads a pod to find how it mounts a volume, and watches the pods of its node.
    verbs: [get, list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    # The agent counts the GPUs that a pod has claimed.
    verbs: [get]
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
  namespace: tkm-system
# The operator writes the rules, which name each copy of a pull secret.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tkm-agent-credentials-rolebinding
  namespace: tkm-system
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
