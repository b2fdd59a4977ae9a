apiVersion: v1
kind: Namespace
metadata:
  name: tkm-system
  labels:
    # For the agent, which mounts. The operator passes `restricted`.
    pod-security.kubernetes.io/enforce: privileged
