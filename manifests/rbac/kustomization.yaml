apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - service-account.yaml
  - manager-role.yaml
  - build-policy.yaml
  - output-policy.yaml
  - credentials.yaml
  - leader-election-role.yaml
  - metrics-auth-role.yaml
  - metrics-reader-role.yaml
  - user-roles.yaml
