apiVersion: tkm.io/v1alpha1
kind: TritonKernelCache
metadata:
  name: kernels
  namespace: default
spec:
  cacheImage: registry.example.com/kernels:v1
  imagePullSecrets:
  - name: registry
  pollInterval: 10m
  revisionHistoryLimit: 5
  signers:
  - publicKey: '-----BEGIN PUBLIC KEY-----

      MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEXfrTyMhcqEsuIy6NSHk0ZlyD9mg4

      fVqBQy0ipL/pv5oc7vyIJp+z5vx8VdgBlnInWxq4LlZWsx0yDkS4lTKGdQ==

      -----END PUBLIC KEY-----

      '
  - issuer: https://accounts.example.com
    subject: ci@example.com
  trees:
  - env: EXTRA
    name: extra
    path: /opt/extra
  validateSignature: true
status:
  conditions:
  - lastTransitionTime: '2026-12-25T15:08:42Z'
    message: registry.example.com/kernels:v1 is sha256:829e8f9272f4a8e645bfa03573bf683d0df986819592fccd796087090d267102
    observedGeneration: 1
    reason: Resolved
    status: 'True'
    type: Resolved
  - lastTransitionTime: '2026-12-25T15:08:42Z'
    message: signed by the key e858a657118f
    observedGeneration: 1
    reason: Verified
    status: 'True'
    type: Verified
  - lastTransitionTime: '2026-12-25T15:08:43Z'
    message: 1 of 1 nodes hold it
    observedGeneration: 1
    reason: Delivered
    status: 'True'
    type: Ready
  - lastTransitionTime: '2026-12-25T15:08:42Z'
    message: ''
    observedGeneration: 1
    reason: NoFailures
    status: 'False'
    type: Degraded
  digest: sha256:829e8f9272f4a8e645bfa03573bf683d0df986819592fccd796087090d267102
  lastSynced: '2026-12-25T15:08:42Z'
  misses:
    compiled: 1
    pods: 1
  nodes:
    failed: 0
    incompatible: 0
    ready: 1
    total: 1
  observedGeneration: 1
  pods:
    cold: 0
    outdated: 0
    using: 1
  revisions:
  - builtFor:
    - example.com/app:v1
    digest: sha256:829e8f9272f4a8e645bfa03573bf683d0df986819592fccd796087090d267102
    warnings: []
  targets:
  - arch: '90'
    backend: cuda
    product: NVIDIA H100 80GB HBM3
    warpSize: 32
  - arch: '90'
    backend: cuda
    warpSize: 32
  trees:
  - env: EXTRA
    kind: opaque
    name: extra
    path: /opt/extra
  - env: TORCHINDUCTOR_CACHE_DIR
    kind: inductor
    name: inductor
  - env: TRITON_CACHE_DIR
    kind: triton
    name: triton
  - env: VLLM_CACHE_ROOT
    kind: vllm
    name: vllm
---
apiVersion: tkm.io/v1alpha1
kind: TritonKernelCacheCluster
metadata:
  name: shared
spec:
  cacheImage: registry.example.com/kernels:v1
  namespaceSelector:
    matchLabels:
      team: inference
  nodeSelector:
    pool: gpu
  revisionHistoryLimit: 3
status:
  conditions:
  - lastTransitionTime: '2026-12-25T15:08:42Z'
    message: registry.example.com/kernels:v1 is sha256:829e8f9272f4a8e645bfa03573bf683d0df986819592fccd796087090d267102
    observedGeneration: 1
    reason: Resolved
    status: 'True'
    type: Resolved
  - lastTransitionTime: '2026-12-25T15:08:42Z'
    message: no signature is asked for
    observedGeneration: 1
    reason: NotRequired
    status: 'False'
    type: Verified
  - lastTransitionTime: '2026-12-25T15:08:42Z'
    message: no node matches nodeSelector; one that joins will fetch it
    observedGeneration: 1
    reason: NoNodesSelected
    status: 'True'
    type: Ready
  - lastTransitionTime: '2026-12-25T15:08:42Z'
    message: ''
    observedGeneration: 1
    reason: NoFailures
    status: 'False'
    type: Degraded
  digest: sha256:829e8f9272f4a8e645bfa03573bf683d0df986819592fccd796087090d267102
  lastSynced: '2026-12-25T15:08:42Z'
  misses:
    compiled: 0
    pods: 0
  nodes:
    failed: 0
    incompatible: 0
    ready: 0
    total: 0
  observedGeneration: 1
  pods:
    cold: 0
    outdated: 0
    using: 0
  revisions:
  - builtFor:
    - example.com/app:v1
    digest: sha256:829e8f9272f4a8e645bfa03573bf683d0df986819592fccd796087090d267102
    warnings: []
  targets:
  - arch: '90'
    backend: cuda
    product: NVIDIA H100 80GB HBM3
    warpSize: 32
  - arch: '90'
    backend: cuda
    warpSize: 32
  trees:
  - env: EXTRA
    kind: opaque
    name: extra
    path: /opt/extra
  - env: TORCHINDUCTOR_CACHE_DIR
    kind: inductor
    name: inductor
  - env: TRITON_CACHE_DIR
    kind: triton
    name: triton
  - env: VLLM_CACHE_ROOT
    kind: vllm
    name: vllm
---
apiVersion: tkm.io/v1alpha1
kind: TritonKernelCacheBuild
metadata:
  name: qwen
  namespace: default
spec:
  allowMisses: false
  cacheName: qwen
  output:
    image: registry.example.com/acme/qwen-kernels:v1
    pushSecret:
      name: registry
    signingKey:
      name: cosign
    strip: false
  targets:
  - name: h100
    nodeSelector:
      nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
  - name: l4
    nodeSelector:
      nvidia.com/gpu.product: NVIDIA-L4
  template:
    spec:
      containers:
      - args:
        - --model
        - Qwen/Qwen3-0.6B
        image: vllm/vllm-openai:v0.13.0
        name: vllm
        readinessProbe:
          httpGet:
            path: /health
            port: 8000
        resources:
          limits:
            nvidia.com/gpu: 1
  timeout: 1h
  warmup:
    args:
    - --fail
    - --json
    - '{"model": "Qwen/Qwen3-0.6B", "prompt": "Hello", "max_tokens": 16}'
    - http://localhost:8000/v1/completions
    image: curlimages/curl:8.11.1
status:
  conditions:
  - lastTransitionTime: '2026-12-25T15:08:43Z'
    message: ''
    observedGeneration: 1
    reason: Compiling
    status: Unknown
    type: Succeeded
  observedGeneration: 1
  phase: Compiling
  targets:
  - name: h100
    phase: Compiling
  - name: l4
    phase: Compiling
---
apiVersion: tkm.io/v1alpha1
kind: TritonKernelCacheNodeStatus
metadata:
  name: node
status:
  caches:
    ns.default.kernels:
      digest: sha256:829e8f9272f4a8e645bfa03573bf683d0df986819592fccd796087090d267102
      gpus:
      - cuda:90
      state: Ready
  gpuSource: simulation
  gpus:
  - arch: '90'
    backend: cuda
    warpSize: 32
---
apiVersion: tkm.io/v1alpha1
kind: TritonKernelCacheDelivery
metadata:
  name: ns.default.kernels
spec:
  cache:
    name: kernels
    namespace: default
    uid: e92041be-13b6-4723-baa5-78877fb4be85
  nodeSelector: {}
  pullSecrets: {}
  revisions:
  - digest: sha256:829e8f9272f4a8e645bfa03573bf683d0df986819592fccd796087090d267102
    repository: registry.example.com/kernels
    signedBy:
    - key:e858a657118f697e9fc68958e4a461b1d257786c2e2e849cf88f13048844cccb
    variants:
    - layers:
      - digest: sha256:1af5e8a5d5028f1d45fe8e55d68b8849f045fa2085c3636ad325b0ba7545d8e1
        size: 271
      prefix: inductor
      target:
        arch: '90'
        backend: cuda
        product: NVIDIA H100 80GB HBM3
        warpSize: 32
      tree:
        builtFor: example.com/app:v1
        cudaMajor: 12
        env: TORCHINDUCTOR_CACHE_DIR
        files: 1
        graphs: 1
        kernels: 0
        kind: inductor
        name: inductor
        size: 163
        versions:
        - triton 3.5.1
    - layers:
      - digest: sha256:c480c7ac88cd8d11283b5a097a65e0a0040e6456f5d8f1e8727f68a17af85df4
        size: 545
      prefix: vllm
      target:
        arch: '90'
        backend: cuda
        product: NVIDIA H100 80GB HBM3
        warpSize: 32
      tree:
        builtFor: example.com/app:v1
        cudaMajor: 12
        env: VLLM_CACHE_ROOT
        files: 4
        graphs: 1
        kernels: 0
        kind: vllm
        name: vllm
        size: 826
        versions:
        - triton 3.5.1
    - layers:
      - digest: sha256:f5bb23cdbf9b8d1c060f124095180a258accf59b6a9b3bcbfe2dcccfb320aa26
        size: 189
      prefix: extra
      target:
        arch: '90'
        backend: cuda
        warpSize: 32
      tree:
        builtFor: example.com/app:v1
        env: EXTRA
        files: 2
        graphs: 0
        kernels: 0
        kind: opaque
        name: extra
        path: /opt/extra
        size: 10
        versions: []
    - layers:
      - digest: sha256:dd6e96b3c78923e11b5d44c94e3356f2ed29456ae03261b2ca5223e094cf13b8
        size: 305
      prefix: triton
      target:
        arch: '90'
        backend: cuda
        warpSize: 32
      tree:
        builtFor: example.com/app:v1
        env: TRITON_CACHE_DIR
        files: 3
        graphs: 0
        kernels: 1
        kind: triton
        name: triton
        size: 341
        versions:
        - triton 3.9.0
    warnings: []
---
apiVersion: tkm.io/v1alpha1
kind: TritonKernelCacheReport
metadata:
  name: 11111111-2222-3333-4444-555555555555
  namespace: default
status:
  active: true
  announced: true
  compiled: 1
  node: node
  pod: pod
  volumes:
  - cacheName: kernels
    compilations:
      compiled: 1
      incomplete: false
      misses:
      - cause: NewShape
        count: 1
        detail: 'the cache has this kernel for the same GPU, version and variables: its shape, options or source differ, or
          the build of Triton'
        name: add
        role: kernel
      unknown: 0
    delivery: ns.default.kernels
    digest: sha256:829e8f9272f4a8e645bfa03573bf683d0df986819592fccd796087090d267102
    name: kernels
    overLimit: false
    state: Warm
    targets:
    - cuda:90
    tree: triton
