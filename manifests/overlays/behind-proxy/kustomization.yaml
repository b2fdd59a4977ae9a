apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../default
components:
  - ../../components/proxy
  - ../../components/network-policy
configMapGenerator:
  - name: tkm-proxy
    namespace: tkm-system
    literals:
      - HTTPS_PROXY=http://proxy.example.com:3128
      - NO_PROXY=.example.com,10.0.0.0/8
