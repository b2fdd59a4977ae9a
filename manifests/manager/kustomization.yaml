apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tkm-system
resources:
  - deployment.yaml
  - pod-disruption-budget.yaml
  - metrics-service.yaml
