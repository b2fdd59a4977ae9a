# Tanzu holds every namespace to the restricted level in all three modes, unless it says otherwise.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: v1
      kind: Namespace
      metadata:
        name: tkm-system
        labels:
          pod-security.kubernetes.io/audit: privileged
          pod-security.kubernetes.io/warn: privileged
