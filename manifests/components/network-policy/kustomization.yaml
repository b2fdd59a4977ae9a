# Lets only namespaces labelled metrics=enabled reach TKM's pods, and only for metrics.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - network-policy.yaml
