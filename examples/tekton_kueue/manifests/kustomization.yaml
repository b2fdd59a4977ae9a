apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tekton-kueue
resources:
  - namespace.yaml
  - rbac.yaml
  - kueue-rbac.yaml
  - deployment.yaml
  - webhook.yaml
