apiVersion: v1
kind: Namespace
metadata:
  name: tekton-kueue
  labels:
    pod-security.kubernetes.io/enforce: restricted
