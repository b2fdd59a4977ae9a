# Lets only namespaces labelled metrics=enabled reach TKM's metrics, and nobody anything else but the webhook.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - network-policy.yaml
