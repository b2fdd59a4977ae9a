apiVersion: tkm.io/v1alpha1
kind: TritonKernelCacheBuild
metadata:
  name: qwen
spec:
  template:
    spec:
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.13.0
          args: [--model, Qwen/Qwen3-0.6B]
          resources:
            limits: {nvidia.com/gpu: 1}
          readinessProbe:
            httpGet: {path: /health, port: 8000}
  warmup:
    image: curlimages/curl:8.11.1
    args:
      - --fail
      - --json
      - '{"model": "Qwen/Qwen3-0.6B", "prompt": "Hello", "max_tokens": 16}'
      - http://localhost:8000/v1/completions
  targets:
    - name: h100
      nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
    - name: l4
      nodeSelector: {nvidia.com/gpu.product: NVIDIA-L4}
  output:
    image: registry.example.com/acme/qwen-kernels:v1
    pushSecret: {name: registry}
    pullSecret: {name: registry-read-only}
    signingKey: {name: cosign}
  cacheName: qwen
