apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: tkm-config # with a hash of the content, so that an edit rolls the pods
    namespace: tkm-system
    files:
      - config.yaml
