apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - triton-kernel-cache.yaml
  - triton-kernel-cache-cluster.yaml
  - pod-with-volume.yaml
  - labelled-deployment.yaml
  - triton-kernel-cache-build.yaml
