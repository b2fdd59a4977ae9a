apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tkm-operator-leader-election-role
  namespace: tkm-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [tkm-operator]
    verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tkm-operator-leader-election-rolebinding
  namespace: tkm-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tkm-operator-leader-election-role}
subjects:
  - {kind: ServiceAccount, name: tkm-operator-controller-manager, namespace: tkm-system}
