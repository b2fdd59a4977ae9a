# Kueue reads the owner of every Workload. Without this permission it still admits runs, but its Workload controller waits
# for good, so time limits are not enforced. Change the subject if Kueue runs under another service account.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kueue-reads-pipelineruns
rules:
  - {apiGroups: [tekton.dev], resources: [pipelineruns], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kueue-reads-pipelineruns
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kueue-reads-pipelineruns}
subjects:
  - {kind: ServiceAccount, name: kueue-controller-manager, namespace: kueue-system}
