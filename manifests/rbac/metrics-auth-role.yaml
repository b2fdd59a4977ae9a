apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tkm-operator-metrics-auth-role
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tkm-operator-metrics-auth-rolebinding
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tkm-operator-metrics-auth-role}
subjects:
  - {kind: ServiceAccount, name: tkm-operator-controller-manager, namespace: tkm-system}
