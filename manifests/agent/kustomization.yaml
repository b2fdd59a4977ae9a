apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - csi-driver.yaml
  - rbac.yaml
  - admission-policy.yaml
  - daemon-set.yaml
