# Names are written out in full: a namePrefix would rename the CSIDriver too, which pods name.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - ../crd
  - ../rbac
  - ../config
  - ../manager
  - ../webhook
  - ../agent
labels:
  - pairs:
      app.kubernetes.io/name: tkm
      app.kubernetes.io/part-of: tkm
      app.kubernetes.io/managed-by: kustomize
