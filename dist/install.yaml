apiVersion: v1
kind: Namespace
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
    pod-security.kubernetes.io/enforce: restricted
  name: tkm-credentials
---
apiVersion: v1
kind: Namespace
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
    pod-security.kubernetes.io/enforce: privileged
  name: tkm-system
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tritonkernelcacheclusters.tkm.io
spec:
  group: tkm.io
  names:
    categories:
    - tkm
    kind: TritonKernelCacheCluster
    listKind: TritonKernelCacheClusterList
    plural: tritonkernelcacheclusters
    shortNames:
    - tkcc
    singular: tritonkernelcachecluster
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cacheImage
      name: Image
      type: string
    - jsonPath: .status.conditions[?(@.type=="Resolved")].status
      name: Resolved
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.nodes.ready
      name: Warm
      type: integer
    - jsonPath: .status.nodes.total
      name: Nodes
      type: integer
    - jsonPath: .status.digest
      name: Digest
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A kernel cache for the pods of many namespaces.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Which image to deliver, where, and to whom.
            properties:
              cacheImage:
                description: The cache image, by tag or digest, as made by `tkm push`.
                maxLength: 512
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: must be in a registry, not a local OCI layout
                  rule: '!self.startsWith(''oci:'') || self.startsWith(''oci://'')'
              imagePullSecrets:
                description: Docker-config Secrets in the cache's namespace, or for
                  a cluster-scoped cache, in the operator's.
                items:
                  description: An object in the same namespace.
                  properties:
                    name:
                      description: Its name.
                      maxLength: 253
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 16
                type: array
              namespaceSelector:
                description: 'The namespaces whose pods may use the cache. Omitted:
                  all.'
                properties:
                  matchExpressions:
                    description: Further conditions.
                    items:
                      description: A condition on one label.
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How the label relates to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: For In and NotIn.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and the other operators
                          take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                          && size(self.values) > 0)
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must have these values.
                    type: object
                type: object
              nodeSelector:
                additionalProperties:
                  type: string
                description: 'The nodes that fetch the cache ahead of need. Others
                  fetch it on first use. Empty: all nodes.'
                type: object
              pollInterval:
                description: 'How often to look where the tag points, such as 10m.
                  Omitted: once for each change of the spec.'
                maxLength: 16
                pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$
                type: string
                x-kubernetes-validations:
                - message: must be at least 1s
                  rule: duration(self) >= duration('1s')
              revisionHistoryLimit:
                default: 3
                description: How many trusted digests stay available to pods, the
                  current one included.
                maximum: 10
                minimum: 1
                type: integer
              signers:
                description: One of these must have signed the image, besides any
                  that the cluster's policy requires.
                items:
                  description: A public key, or for keyless signatures, an issuer
                    and a subject.
                  properties:
                    issuer:
                      description: The OIDC issuer, such as https://token.actions.githubusercontent.com.
                      maxLength: 512
                      type: string
                    publicKey:
                      description: In PEM, as in cosign.pub.
                      maxLength: 4096
                      type: string
                    subject:
                      description: The email address or URI in the certificate. A
                        * matches anything.
                      maxLength: 512
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: a signer is either a publicKey, or an issuer with a subject
                    rule: has(self.publicKey) != has(self.issuer) && has(self.issuer)
                      == has(self.subject)
                maxItems: 16
                type: array
              validateSignature:
                description: 'Omitted: verify if a signer is named here or in the
                  cluster''s policy. False cannot lift that policy.'
                type: boolean
            required:
            - cacheImage
            type: object
          status:
            description: What the operator found.
            properties:
              conditions:
                description: Resolved, Verified, Ready and Degraded.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the object that this was judged
                        on.
                      type: integer
                    reason:
                      description: Why, in one CamelCase word for programs.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Which aspect, such as Ready.
                      type: string
                  required:
                  - type
                  - status
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              digest:
                description: The last trusted digest. A failed update leaves it serving.
                type: string
              lastSynced:
                description: When the image last resolved to a new digest, or for
                  a new spec. A poll that finds nothing new is not noted.
                format: date-time
                type: string
              nodes:
                description: How far the current digest has spread.
                properties:
                  failed:
                    default: 0
                    description: Those that could not fetch it, or could not discover
                      their GPUs.
                    type: integer
                  incompatible:
                    default: 0
                    description: Those that nothing in the image fits.
                    type: integer
                  ready:
                    default: 0
                    description: Those that hold the current digest.
                    type: integer
                  total:
                    default: 0
                    description: All of them.
                    type: integer
                type: object
              observedGeneration:
                description: The generation of the spec that this describes.
                type: integer
              revisions:
                description: The digests that pods can have, newest first.
                items:
                  description: A digest that pods can have.
                  properties:
                    builtFor:
                      description: The workload images that compiled it, where that
                        was recorded.
                      items:
                        type: string
                      type: array
                    digest:
                      description: The image's digest.
                      type: string
                    warnings:
                      description: What is odd about the image, such as a label that
                        disagrees with its content.
                      items:
                        type: string
                      type: array
                  required:
                  - digest
                  type: object
                type: array
              targets:
                description: The hardware that the current digest was compiled for.
                items:
                  description: The hardware that a cache was compiled for.
                  properties:
                    arch:
                      description: The GPU's architecture, such as 90 or gfx942. For
                        cpu, the CPU's.
                      type: string
                    backend:
                      description: cuda, hip, or cpu for a cache that needs no GPU.
                      type: string
                    cpuArch:
                      description: The CPU architecture, such as amd64, if the cache
                        holds host code.
                      type: string
                    product:
                      description: The GPU's name, or on ROCm its full gcnArchName,
                        if the cache depends on it.
                      type: string
                    warpSize:
                      description: Threads in a warp or wavefront.
                      type: integer
                  required:
                  - backend
                  - arch
                  type: object
                type: array
              trees:
                description: The cache directories in the current digest.
                items:
                  description: A cache directory in the image.
                  properties:
                    env:
                      description: The variable that points the compiler at it.
                      type: string
                    kind:
                      description: triton, inductor, vllm or opaque.
                      type: string
                    name:
                      description: What a volume asks for it by.
                      type: string
                    path:
                      description: For an opaque tree, where it was captured, and
                        so where it must be mounted.
                      type: string
                  required:
                  - name
                  - kind
                  - env
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tritonkernelcachedeliveries.tkm.io
spec:
  group: tkm.io
  names:
    kind: TritonKernelCacheDelivery
    listKind: TritonKernelCacheDeliveryList
    plural: tritonkernelcachedeliveries
    shortNames:
    - tkcd
    singular: tritonkernelcachedelivery
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.revisions[0].digest
      name: Digest
      type: string
    - jsonPath: .spec.problem
      name: Problem
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The operator's word to the agents on one cache. Only the operator
          writes it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What agents may give to which pods.
            properties:
              cache:
                description: The cache that this is for.
                properties:
                  name:
                    description: Its name.
                    type: string
                  namespace:
                    description: Its namespace.
                    type: string
                  uid:
                    description: Tells it from an earlier cache of the same name.
                    type: string
                required:
                - name
                - uid
                type: object
              namespaces:
                description: 'For a cluster-scoped cache, the namespaces that its
                  selector matches. Omitted: all.'
                items:
                  type: string
                type: array
              nodeSelector:
                additionalProperties:
                  type: string
                description: The nodes that fetch the newest revision ahead of need.
                type: object
              problem:
                description: Why there is no revision.
                type: string
              pullSecrets:
                additionalProperties:
                  type: string
                description: For each repository that needs a credential, the name
                  of its copy in the namespace for credentials.
                type: object
              revisions:
                description: Newest first.
                items:
                  description: A trusted digest, with all that a node needs to choose
                    and fetch from it.
                  properties:
                    digest:
                      description: The digest of the whole image.
                      type: string
                    repository:
                      description: Where it is, with no tag.
                      type: string
                    signedBy:
                      description: Fingerprints of the signers that were found to
                        have signed it.
                      items:
                        type: string
                      type: array
                    variants:
                      description: Each tree for each target.
                      items:
                        description: A tree as it was compiled for one target.
                        properties:
                          layers:
                            description: Applied in order.
                            items:
                              description: A layer.
                              properties:
                                digest:
                                  description: Its digest.
                                  type: string
                                size:
                                  description: Its bytes, compressed.
                                  type: integer
                              required:
                              - digest
                              - size
                              type: object
                            type: array
                          prefix:
                            description: The directory within the layers that is the
                              tree.
                            type: string
                          target:
                            description: The hardware that a cache was compiled for.
                            properties:
                              arch:
                                description: The GPU's architecture, such as 90 or
                                  gfx942. For cpu, the CPU's.
                                type: string
                              backend:
                                description: cuda, hip, or cpu for a cache that needs
                                  no GPU.
                                type: string
                              cpuArch:
                                description: The CPU architecture, such as amd64,
                                  if the cache holds host code.
                                type: string
                              product:
                                description: The GPU's name, or on ROCm its full gcnArchName,
                                  if the cache depends on it.
                                type: string
                              warpSize:
                                description: Threads in a warp or wavefront.
                                type: integer
                            required:
                            - backend
                            - arch
                            type: object
                          tree:
                            description: One cache directory.
                            properties:
                              builtFor:
                                description: The image of the workload that compiled
                                  it, if that was recorded.
                                type: string
                              cudaMajor:
                                description: The major CUDA version that a driver
                                  must run.
                                type: integer
                              env:
                                description: The variable that points the compiler
                                  at it.
                                type: string
                              files:
                                default: 0
                                description: How many files it holds.
                                type: integer
                              graphs:
                                default: 0
                                description: How many compiled graphs it holds.
                                type: integer
                              kernels:
                                default: 0
                                description: How many compiled kernels it holds.
                                type: integer
                              kind:
                                description: triton, inductor, vllm or opaque.
                                type: string
                              name:
                                description: What pods ask for it by.
                                type: string
                              path:
                                description: For an opaque tree, where it was captured,
                                  and so where it must be mounted.
                                type: string
                              size:
                                default: 0
                                description: Its bytes, unpacked.
                                type: integer
                              versions:
                                description: The software that it was built by and
                                  for.
                                items:
                                  type: string
                                type: array
                            required:
                            - name
                            - kind
                            - env
                            type: object
                        required:
                        - target
                        - tree
                        - layers
                        - prefix
                        type: object
                      type: array
                    warnings:
                      description: What is odd about the image.
                      items:
                        type: string
                      type: array
                  required:
                  - repository
                  - digest
                  - variants
                  type: object
                type: array
            required:
            - cache
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tritonkernelcachenodestatuses.tkm.io
spec:
  group: tkm.io
  names:
    kind: TritonKernelCacheNodeStatus
    listKind: TritonKernelCacheNodeStatusList
    plural: tritonkernelcachenodestatuses
    shortNames:
    - tkcns
    singular: tritonkernelcachenodestatus
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.gpus[0].backend
      name: Backend
      type: string
    - jsonPath: .status.gpus[0].arch
      name: Arch
      type: string
    - jsonPath: .status.gpus[0].product
      name: Product
      type: string
    - jsonPath: .status.gpuSource
      name: Source
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The GPUs and caches of the Node of the same name. Only that node's
          agent writes it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          status:
            default:
              caches: {}
              gpus: []
            description: What the agent found.
            properties:
              caches:
                additionalProperties:
                  description: The state of one cache on one node.
                  properties:
                    digest:
                      description: The digest that this is about.
                      type: string
                    gpus:
                      description: The node's GPUs that it fits.
                      items:
                        type: string
                      type: array
                    message:
                      description: The same, for people.
                      type: string
                    reason:
                      description: Why it is incompatible or failed, in one word.
                      type: string
                    state:
                      description: Ready once the node holds every tree that fits
                        it.
                      enum:
                      - Pulling
                      - Ready
                      - Incompatible
                      - Failed
                      type: string
                  required:
                  - digest
                  - state
                  type: object
                description: The caches that select this node, by the name of their
                  TritonKernelCacheDelivery.
                type: object
              gpuProblem:
                description: Why none was found, on a node that advertises some.
                type: string
              gpuSource:
                description: 'Where the agent learnt of them: NVML, kfd, labels or
                  simulation.'
                type: string
              gpus:
                description: Each kind of GPU in the node.
                items:
                  description: A kind of GPU.
                  properties:
                    arch:
                      description: Its architecture, such as 90 or gfx942.
                      type: string
                    backend:
                      description: cuda or hip.
                      type: string
                    cudaVersion:
                      description: The newest CUDA version that its driver runs, where
                        that is known.
                      type: string
                    product:
                      description: Its name, or on ROCm its full gcnArchName, where
                        that is known.
                      type: string
                    warpSize:
                      description: Threads in a warp or wavefront.
                      type: integer
                  required:
                  - backend
                  - arch
                  - warpSize
                  type: object
                type: array
            type: object
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tritonkernelcaches.tkm.io
spec:
  group: tkm.io
  names:
    categories:
    - tkm
    kind: TritonKernelCache
    listKind: TritonKernelCacheList
    plural: tritonkernelcaches
    shortNames:
    - tkc
    singular: tritonkernelcache
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cacheImage
      name: Image
      type: string
    - jsonPath: .status.conditions[?(@.type=="Resolved")].status
      name: Resolved
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.nodes.ready
      name: Warm
      type: integer
    - jsonPath: .status.nodes.total
      name: Nodes
      type: integer
    - jsonPath: .status.digest
      name: Digest
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A kernel cache for the pods of one namespace.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Which image to deliver, and where.
            properties:
              cacheImage:
                description: The cache image, by tag or digest, as made by `tkm push`.
                maxLength: 512
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: must be in a registry, not a local OCI layout
                  rule: '!self.startsWith(''oci:'') || self.startsWith(''oci://'')'
              imagePullSecrets:
                description: Docker-config Secrets in the cache's namespace, or for
                  a cluster-scoped cache, in the operator's.
                items:
                  description: An object in the same namespace.
                  properties:
                    name:
                      description: Its name.
                      maxLength: 253
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 16
                type: array
              nodeSelector:
                additionalProperties:
                  type: string
                description: 'The nodes that fetch the cache ahead of need. Others
                  fetch it on first use. Empty: all nodes.'
                type: object
              pollInterval:
                description: 'How often to look where the tag points, such as 10m.
                  Omitted: once for each change of the spec.'
                maxLength: 16
                pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$
                type: string
                x-kubernetes-validations:
                - message: must be at least 1s
                  rule: duration(self) >= duration('1s')
              revisionHistoryLimit:
                default: 3
                description: How many trusted digests stay available to pods, the
                  current one included.
                maximum: 10
                minimum: 1
                type: integer
              signers:
                description: One of these must have signed the image, besides any
                  that the cluster's policy requires.
                items:
                  description: A public key, or for keyless signatures, an issuer
                    and a subject.
                  properties:
                    issuer:
                      description: The OIDC issuer, such as https://token.actions.githubusercontent.com.
                      maxLength: 512
                      type: string
                    publicKey:
                      description: In PEM, as in cosign.pub.
                      maxLength: 4096
                      type: string
                    subject:
                      description: The email address or URI in the certificate. A
                        * matches anything.
                      maxLength: 512
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: a signer is either a publicKey, or an issuer with a subject
                    rule: has(self.publicKey) != has(self.issuer) && has(self.issuer)
                      == has(self.subject)
                maxItems: 16
                type: array
              validateSignature:
                description: 'Omitted: verify if a signer is named here or in the
                  cluster''s policy. False cannot lift that policy.'
                type: boolean
            required:
            - cacheImage
            type: object
          status:
            description: What the operator found.
            properties:
              conditions:
                description: Resolved, Verified, Ready and Degraded.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the object that this was judged
                        on.
                      type: integer
                    reason:
                      description: Why, in one CamelCase word for programs.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Which aspect, such as Ready.
                      type: string
                  required:
                  - type
                  - status
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              digest:
                description: The last trusted digest. A failed update leaves it serving.
                type: string
              lastSynced:
                description: When the image last resolved to a new digest, or for
                  a new spec. A poll that finds nothing new is not noted.
                format: date-time
                type: string
              nodes:
                description: How far the current digest has spread.
                properties:
                  failed:
                    default: 0
                    description: Those that could not fetch it, or could not discover
                      their GPUs.
                    type: integer
                  incompatible:
                    default: 0
                    description: Those that nothing in the image fits.
                    type: integer
                  ready:
                    default: 0
                    description: Those that hold the current digest.
                    type: integer
                  total:
                    default: 0
                    description: All of them.
                    type: integer
                type: object
              observedGeneration:
                description: The generation of the spec that this describes.
                type: integer
              revisions:
                description: The digests that pods can have, newest first.
                items:
                  description: A digest that pods can have.
                  properties:
                    builtFor:
                      description: The workload images that compiled it, where that
                        was recorded.
                      items:
                        type: string
                      type: array
                    digest:
                      description: The image's digest.
                      type: string
                    warnings:
                      description: What is odd about the image, such as a label that
                        disagrees with its content.
                      items:
                        type: string
                      type: array
                  required:
                  - digest
                  type: object
                type: array
              targets:
                description: The hardware that the current digest was compiled for.
                items:
                  description: The hardware that a cache was compiled for.
                  properties:
                    arch:
                      description: The GPU's architecture, such as 90 or gfx942. For
                        cpu, the CPU's.
                      type: string
                    backend:
                      description: cuda, hip, or cpu for a cache that needs no GPU.
                      type: string
                    cpuArch:
                      description: The CPU architecture, such as amd64, if the cache
                        holds host code.
                      type: string
                    product:
                      description: The GPU's name, or on ROCm its full gcnArchName,
                        if the cache depends on it.
                      type: string
                    warpSize:
                      description: Threads in a warp or wavefront.
                      type: integer
                  required:
                  - backend
                  - arch
                  type: object
                type: array
              trees:
                description: The cache directories in the current digest.
                items:
                  description: A cache directory in the image.
                  properties:
                    env:
                      description: The variable that points the compiler at it.
                      type: string
                    kind:
                      description: triton, inductor, vllm or opaque.
                      type: string
                    name:
                      description: What a volume asks for it by.
                      type: string
                    path:
                      description: For an opaque tree, where it was captured, and
                        so where it must be mounted.
                      type: string
                  required:
                  - name
                  - kind
                  - env
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-agent
  namespace: tkm-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-operator-controller-manager
  namespace: tkm-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-agent-credentials-role
  namespace: tkm-credentials
rules:
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-operator-credentials-role
  namespace: tkm-credentials
rules:
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - create
  - patch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-operator-leader-election-role
  namespace: tkm-system
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - tkm-operator
  resources:
  - leases
  verbs:
  - get
  - list
  - watch
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-operator-manager-role
  namespace: tkm-system
rules:
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - list
  - watch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - list
  - watch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-agent-role
rules:
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcachedeliveries
  verbs:
  - list
  - watch
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcachenodestatuses
  verbs:
  - list
  - watch
  - create
  - patch
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - list
  - watch
  - patch
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - get
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-operator-manager-role
rules:
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcaches
  - tritonkernelcacheclusters
  verbs:
  - list
  - watch
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcaches/status
  - tritonkernelcacheclusters/status
  verbs:
  - get
  - patch
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcachedeliveries
  verbs:
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcachenodestatuses
  verbs:
  - list
  - watch
  - delete
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - namespaces
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-operator-metrics-auth-role
rules:
- apiGroups:
  - authentication.k8s.io
  resources:
  - tokenreviews
  verbs:
  - create
- apiGroups:
  - authorization.k8s.io
  resources:
  - subjectaccessreviews
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-operator-metrics-reader
rules:
- nonResourceURLs:
  - /metrics
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
  name: tkm-operator-tritonkernelcache-editor-role
rules:
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcaches
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
  - deletecollection
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
    rbac.authorization.k8s.io/aggregate-to-view: "true"
  name: tkm-operator-tritonkernelcache-viewer-role
rules:
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcaches
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-operator-tritonkernelcachecluster-editor-role
rules:
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcacheclusters
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
  - deletecollection
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
    rbac.authorization.k8s.io/aggregate-to-view: "true"
  name: tkm-operator-tritonkernelcachecluster-viewer-role
rules:
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcacheclusters
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-operator-tritonkernelcachedelivery-editor-role
rules:
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcachedeliveries
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
  - deletecollection
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-operator-tritonkernelcachedelivery-viewer-role
rules:
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcachedeliveries
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-operator-tritonkernelcachenodestatus-editor-role
rules:
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcachenodestatuses
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
  - deletecollection
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-operator-tritonkernelcachenodestatus-viewer-role
rules:
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcachenodestatuses
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-agent-credentials-rolebinding
  namespace: tkm-credentials
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tkm-agent-credentials-role
subjects:
- kind: ServiceAccount
  name: tkm-agent
  namespace: tkm-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-operator-credentials-rolebinding
  namespace: tkm-credentials
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tkm-operator-credentials-role
subjects:
- kind: ServiceAccount
  name: tkm-operator-controller-manager
  namespace: tkm-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-operator-leader-election-rolebinding
  namespace: tkm-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tkm-operator-leader-election-role
subjects:
- kind: ServiceAccount
  name: tkm-operator-controller-manager
  namespace: tkm-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-operator-manager-rolebinding
  namespace: tkm-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tkm-operator-manager-role
subjects:
- kind: ServiceAccount
  name: tkm-operator-controller-manager
  namespace: tkm-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-agent-rolebinding
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tkm-agent-role
subjects:
- kind: ServiceAccount
  name: tkm-agent
  namespace: tkm-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-operator-manager-rolebinding
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tkm-operator-manager-role
subjects:
- kind: ServiceAccount
  name: tkm-operator-controller-manager
  namespace: tkm-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-operator-metrics-auth-rolebinding
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tkm-operator-metrics-auth-role
subjects:
- kind: ServiceAccount
  name: tkm-operator-controller-manager
  namespace: tkm-system
- kind: ServiceAccount
  name: tkm-agent
  namespace: tkm-system
---
apiVersion: v1
data:
  config.yaml: |
    # Read by the operator and the agents. docs/install.md lists every key.
    logging:
      level: info
      format: json
kind: ConfigMap
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-config-c424cg79c2
  namespace: tkm-system
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
    control-plane: controller-manager
  name: tkm-operator-controller-manager-metrics-service
  namespace: tkm-system
spec:
  ports:
  - name: https
    port: 8443
    targetPort: metrics
  selector:
    app.kubernetes.io/component: operator
    app.kubernetes.io/name: tkm
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
    control-plane: controller-manager
  name: tkm-operator-controller-manager
  namespace: tkm-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/component: operator
      app.kubernetes.io/name: tkm
  template:
    metadata:
      labels:
        app.kubernetes.io/component: operator
        app.kubernetes.io/name: tkm
        control-plane: controller-manager
    spec:
      containers:
      - args:
        - --config=/etc/tkm/config/config.yaml
        - --leader-elect
        - --metrics-bind-address=:8443
        - --health-probe-bind-address=:8081
        command:
        - tkm-operator
        image: tkm:0.1.0
        livenessProbe:
          httpGet:
            path: /healthz
            port: probes
          periodSeconds: 20
          timeoutSeconds: 5
        name: manager
        ports:
        - containerPort: 8443
          name: metrics
        - containerPort: 8081
          name: probes
        readinessProbe:
          httpGet:
            path: /readyz
            port: probes
          periodSeconds: 5
          timeoutSeconds: 5
        resources:
          limits:
            memory: 1Gi
          requests:
            cpu: 20m
            memory: 128Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        startupProbe:
          failureThreshold: 120
          httpGet:
            path: /healthz?exclude=watches
            port: probes
          periodSeconds: 1
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /etc/tkm/config
          name: config
          readOnly: true
        - mountPath: /tmp
          name: tmp
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: tkm-operator-controller-manager
      terminationGracePeriodSeconds: 20
      topologySpreadConstraints:
      - labelSelector:
          matchLabels:
            app.kubernetes.io/component: operator
            app.kubernetes.io/name: tkm
        maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
      volumes:
      - configMap:
          name: tkm-config-c424cg79c2
        name: config
      - emptyDir: {}
        name: tmp
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-operator-controller-manager
  namespace: tkm-system
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: operator
      app.kubernetes.io/name: tkm
  unhealthyPodEvictionPolicy: AlwaysAllow
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-agent-own-node
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:tkm-agent$')
    name: from-an-agent
  matchConstraints:
    resourceRules:
    - apiGroups:
      - tkm.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - tritonkernelcachenodestatuses
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - nodes
  validations:
  - expression: object.metadata.name in variables.nodes
    message: an agent may write only about its own node
    reason: Forbidden
  - expression: |-
      request.resource.resource != 'nodes' || (

        ['labels', 'annotations', 'finalizers', 'ownerReferences'].all(field,
          dyn(object.metadata)[?field] == dyn(oldObject.metadata)[?field]) &&
        ['unschedulable', 'podCIDRs', 'providerID'].all(field,
          dyn(object.spec)[?field] == dyn(oldObject.spec)[?field]) &&
        object.spec.?taints.orValue([]).all(taint, taint in oldObject.spec.?taints.orValue([])) &&
        oldObject.spec.?taints.orValue([]).all(taint,
          taint in object.spec.?taints.orValue([]) || taint.key.contains('tkm')))
    message: an agent may change its Node only by removing TKM's start-up taint
    reason: Forbidden
  variables:
  - expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
    name: nodes
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-agent-own-node
spec:
  policyName: tkm-agent-own-node
  validationActions:
  - Deny
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-agent
  namespace: tkm-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: agent
      app.kubernetes.io/name: tkm
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/name: tkm
    spec:
      containers:
      - args:
        - --config=/etc/tkm/config/config.yaml
        - --metrics-bind-address=:8443
        - --health-probe-bind-address=:9808
        - --heartbeat-period=0
        command:
        - tkm-agent
        env:
        - name: TKM_NODE_NAME
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
        - name: TKM_KUBELET_DIR
          value: /var/lib/kubelet
        - name: NVIDIA_VISIBLE_DEVICES
          value: all
        - name: NVIDIA_DRIVER_CAPABILITIES
          value: utility
        image: tkm:0.1.0
        livenessProbe:
          httpGet:
            path: /healthz?exclude=watches
            port: probes
          periodSeconds: 20
          timeoutSeconds: 5
        name: agent
        ports:
        - containerPort: 8443
          name: metrics
        - containerPort: 9808
          name: probes
        readinessProbe:
          httpGet:
            path: /readyz
            port: probes
          periodSeconds: 5
          timeoutSeconds: 5
        resources:
          limits:
            memory: 1Gi
          requests:
            cpu: 10m
            memory: 128Mi
        securityContext:
          privileged: true
          readOnlyRootFilesystem: true
          runAsUser: 0
        startupProbe:
          failureThreshold: 120
          httpGet:
            path: /healthz?exclude=watches
            port: probes
          periodSeconds: 1
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /etc/tkm/config
          name: config
          readOnly: true
        - mountPath: /tmp
          name: tmp
        - mountPath: /var/lib/tkm
          name: store
        - mountPath: /var/lib/kubelet/pods
          mountPropagation: Bidirectional
          name: pods
        - mountPath: /var/lib/kubelet/plugins/csi.tkm.io
          name: plugin
        - mountPath: /var/lib/kubelet/plugins_registry
          name: registration
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      serviceAccountName: tkm-agent
      terminationGracePeriodSeconds: 15
      tolerations:
      - operator: Exists
      volumes:
      - configMap:
          name: tkm-config-c424cg79c2
        name: config
      - emptyDir: {}
        name: tmp
      - hostPath:
          path: /var/lib/tkm
          type: DirectoryOrCreate
        name: store
      - hostPath:
          path: /var/lib/kubelet/pods
          type: Directory
        name: pods
      - hostPath:
          path: /var/lib/kubelet/plugins/csi.tkm.io
          type: DirectoryOrCreate
        name: plugin
      - hostPath:
          path: /var/lib/kubelet/plugins_registry
          type: Directory
        name: registration
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: csi.tkm.io
spec:
  attachRequired: false
  fsGroupPolicy: None
  podInfoOnMount: true
  volumeLifecycleModes:
  - Ephemeral
