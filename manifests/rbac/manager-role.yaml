apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tkm-operator-manager-role
rules:
  - apiGroups: [tkm.io]
    resources: [tritonkernelcaches, tritonkernelcacheclusters, tritonkernelcachebuilds, tritonkernelcachereports]
    verbs: [list, watch]
  - apiGroups: [tkm.io]
    resources: [tritonkernelcaches/status, tritonkernelcacheclusters/status, tritonkernelcachebuilds/status]
    verbs: [get, patch]
  - apiGroups: [tkm.io]
    resources: [tritonkernelcachedeliveries]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [tkm.io]
    resources: [tritonkernelcachenodestatuses]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch] # it watches pull secrets, keeps only their versions, and reads those that caches name
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # For builds.
  - apiGroups: [tkm.io]
    resources: [tritonkernelcaches]
    verbs: [create, patch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch, create, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [list] # only an Event says why a Job's pod was refused, or cannot mount a volume
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tkm-operator-manager-rolebinding
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tkm-operator-manager-role}
subjects:
  - {kind: ServiceAccount, name: tkm-operator-controller-manager, namespace: tkm-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tkm-operator-manager-role
  namespace: tkm-system
rules: # to know its own image, and which agents live
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tkm-operator-manager-rolebinding
  namespace: tkm-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tkm-operator-manager-role}
subjects:
  - {kind: ServiceAccount, name: tkm-operator-controller-manager, namespace: tkm-system}
