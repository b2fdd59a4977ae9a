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
    resources: [tritonkernelcachedeliveries, tritonkernelcachelearnings, tritonkernelcachenodeaccesses]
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
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    # A node may serve a GPU through DRA without having it in its capacity.
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    # The operator watches pull secrets, but caches only their versions. It reads a Secret only if a cache names it.
    verbs: [get, list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # The rules below are for Builds. Learning also creates and deletes caches, and watches pods.
  - apiGroups: [tkm.io]
    resources: [tritonkernelcaches]
    verbs: [create, patch, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    # The operator reads only the workloads that Builds name.
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs/status]
    # The operator records that a queued Job's pod has started, so that Kueue does not evict it as not ready.
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    # The operator patches a pod only to remove the scheduling gate of learn.holdFollowers.
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [events]
    # Only Events say why a Job's pod was rejected, or why it cannot mount a volume.
    verbs: [list]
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
# The operator reads its own pod to find its image, and watches Leases to find the live agents. It creates the hub's
# claim, and deletes the hub's pod so that the next one gets it.
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, watch, create, patch]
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
