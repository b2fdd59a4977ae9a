apiVersion: tkm.io/v1alpha1
kind: TritonKernelCacheCluster
metadata:
  name: shared-attention
spec:
  cacheImage: registry.example.com/acme/attention-kernels:v1
  namespaceSelector:
    matchLabels:
      team: inference
  nodeSelector:
    nvidia.com/gpu.present: "true"
