apiVersion: v1
kind: ServiceAccount
metadata:
  name: tkm-operator-controller-manager
  namespace: tkm-system
