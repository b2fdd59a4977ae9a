apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - bases/tkm.io_tritonkernelcaches.yaml
  - bases/tkm.io_tritonkernelcacheclusters.yaml
  - bases/tkm.io_tritonkernelcachedeliveries.yaml
  - bases/tkm.io_tritonkernelcachenodeaccesses.yaml
  - bases/tkm.io_tritonkernelcachenodestatuses.yaml
  - bases/tkm.io_tritonkernelcachebuilds.yaml
  - bases/tkm.io_tritonkernelcachereports.yaml
  - bases/tkm.io_tritonkernelcachelearnings.yaml
