apiVersion: tkm.io/v1alpha1
kind: TritonKernelCache
metadata:
  name: llama
spec:
  cacheImage: registry.example.com/acme/llama-kernels:v3
  pollInterval: 10m
