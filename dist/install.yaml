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
  name: tritonkernelcachebuilds.tkm.io
spec:
  group: tkm.io
  names:
    categories:
    - tkm
    kind: TritonKernelCacheBuild
    listKind: TritonKernelCacheBuildList
    plural: tritonkernelcachebuilds
    shortNames:
    - tkcb
    singular: tritonkernelcachebuild
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.output.image
      name: Image
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Succeeded")].reason
      name: Reason
      type: string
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
        description: Runs a workload on each kind of GPU, checks that a second run
          hits the cache, and publishes the cache.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The workload to run, the GPUs to run it on, and where to
              publish what it compiles.
            properties:
              allowMisses:
                default: false
                description: If true, the cache is published even if the workload's
                  second run had to compile.
                type: boolean
              caConfigMap:
                description: A ConfigMap of PEM certificates that TKM's containers
                  trust. The template's containers and the warm-up container have
                  it mounted at /etc/tkm/ca.
                properties:
                  name:
                    description: The name of the referenced object.
                    maxLength: 253
                    pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              cacheName:
                description: The name of a TritonKernelCache that the build creates
                  and keeps at the newest published digest. A cache that this build
                  did not create is never edited.
                maxLength: 253
                pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                type: string
              output:
                description: Where and how the build publishes the cache image.
                properties:
                  image:
                    description: The image reference to publish to. It must name a
                      tag, not a digest.
                    maxLength: 512
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: must be in a registry, not a local OCI layout
                      rule: '!self.startsWith(''oci:'') || self.startsWith(''oci://'')'
                    - message: 'may not hold USER:PASSWORD@: use a pull secret'
                      rule: '!self.matches(''@.*/'')'
                    - message: must name a tag, and no digest
                      rule: '!self.contains(''@'')'
                  pullSecret:
                    description: A pull-only Docker-config Secret for the cache named
                      by cacheName. That cache never gets the push secret.
                    properties:
                      name:
                        description: The name of the referenced object.
                        maxLength: 253
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  pushSecret:
                    description: A Docker-config Secret with permission to push to
                      the output image's repository.
                    properties:
                      name:
                        description: The name of the referenced object.
                        maxLength: 253
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  signingKey:
                    description: 'A Secret with the key that signs the image: cosign.key,
                      and cosign.password if the key is encrypted.'
                    properties:
                      name:
                        description: The name of the referenced object.
                        maxLength: 253
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  strip:
                    default: false
                    description: If true, the kernels' intermediate files are left
                      out of the image.
                    type: boolean
                required:
                - image
                type: object
              podLabels:
                additionalProperties:
                  type: string
                description: Labels for the build's pods. The template's labels are
                  left out, so that no Service selects these pods.
                type: object
              priorityClassName:
                description: The name of a Kueue WorkloadPriorityClass if queueName
                  is set, or otherwise of the pods' PriorityClass.
                maxLength: 63
                pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                type: string
              proxy:
                description: Proxy environment variables for the build's containers.
                properties:
                  httpProxy:
                    description: The value of HTTP_PROXY in the build's containers.
                    type: string
                  httpsProxy:
                    description: The value of HTTPS_PROXY in the build's containers.
                    type: string
                  noProxy:
                    description: The value of NO_PROXY in the build's containers.
                    type: string
                type: object
              queueName:
                description: The name of a Kueue LocalQueue in which the build's Jobs
                  wait for quota.
                maxLength: 63
                pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                type: string
              runtimeClassName:
                description: The RuntimeClass of the pods that run the workload.
                type: string
              targets:
                description: 'The kinds of GPU to build on. The workload runs twice
                  on each: first to compile the cache, and then to prove that a pod
                  with the cache compiles nothing.'
                items:
                  description: One kind of GPU to build on.
                  properties:
                    env:
                      description: Environment variables that are set in the workload
                        container for this target.
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    image:
                      description: An image that replaces the workload container's
                        image for this target.
                      type: string
                    name:
                      description: 'The target''s name in Job names and in the status.
                        It is only a label: TKM detects the GPU from the compiled
                        files.'
                      maxLength: 20
                      pattern: ^[a-z0-9]([a-z0-9-]*[a-z0-9])?$
                      type: string
                    nodeSelector:
                      additionalProperties:
                        type: string
                      description: Node labels that are added to the template's nodeSelector
                        for this target.
                      type: object
                    resources:
                      description: Requests and limits that override the workload
                        container's for this target, resource by resource.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    tolerations:
                      description: Tolerations that are added to the template's for
                        this target.
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                  required:
                  - name
                  type: object
                maxItems: 16
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              template:
                description: A pod template. Its first container is the workload,
                  and any others run as sidecars.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              timeout:
                default: 1h
                description: The time limit for each Job, such as 30m. Time spent
                  waiting in a queue does not count.
                maxLength: 16
                pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$
                type: string
                x-kubernetes-validations:
                - message: must be at least 1s
                  rule: duration(self) >= duration('1s')
              trees:
                description: Cache directories to capture in addition to those of
                  the compilers that TKM knows.
                items:
                  description: A cache directory whose format TKM does not know, as
                    pushed with `--opaque NAME:VAR=DIR`.
                  properties:
                    env:
                      description: The environment variable that TKM sets to the directory's
                        path.
                      pattern: ^[A-Za-z_][A-Za-z0-9_]{0,127}$
                      type: string
                    name:
                      description: The name of the cache directory (tree) in the image.
                      maxLength: 32
                      pattern: ^[a-z0-9]([a-z0-9-]{0,30}[a-z0-9])?$
                      type: string
                      x-kubernetes-validations:
                      - message: that name is reserved
                        rule: '!(self in [''triton'', ''inductor'', ''vllm'', ''opaque''])'
                    path:
                      description: The path at which the directory is mounted. It
                        should be the path at which the directory was captured.
                      maxLength: 1024
                      pattern: ^/[^:]+$
                      type: string
                  required:
                  - name
                  - env
                  - path
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              warmup:
                description: A container that sends requests to the workload. If it
                  is set, the workload runs as a server, and the run ends when this
                  container exits.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              workloadRef:
                description: A Deployment, StatefulSet or Job whose pod template is
                  used, in place of `template`.
                properties:
                  container:
                    description: The container that compiles. If omitted, it is the
                      first that requests a GPU, or else the first.
                    maxLength: 63
                    pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                    type: string
                  kind:
                    description: The workload's kind.
                    enum:
                    - Deployment
                    - StatefulSet
                    - Job
                    type: string
                  name:
                    description: The workload's name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                    type: string
                  rebuildOnImageChange:
                    default: false
                    description: If true, the build runs again whenever the image
                      of one of the workload's containers changes.
                    type: boolean
                required:
                - kind
                - name
                type: object
            required:
            - targets
            - output
            type: object
            x-kubernetes-validations:
            - message: set one of template and workloadRef
              rule: has(self.template) != has(self.workloadRef)
          status:
            description: The progress and the result of the build.
            properties:
              conditions:
                description: 'The build''s conditions: Succeeded, which is Unknown
                  while it runs, and CacheUpdated if cacheName is set.'
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The reason for the status, as a sentence for people
                        to read.
                      type: string
                    observedGeneration:
                      description: The generation of the object that the condition
                        is based on.
                      type: integer
                    reason:
                      description: The reason for the status, as one CamelCase word
                        for programs to read.
                      type: string
                    status:
                      description: Whether the condition is True, False or Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The type of the condition, such as Ready.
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
                description: The digest that the build last published. A later failure
                  does not change it.
                type: string
              finishedAt:
                description: The time at which the build succeeded or failed.
                format: date-time
                type: string
              lastRetry:
                description: The last value of the annotation tkm.io/retry that the
                  operator has seen.
                type: string
              observedGeneration:
                description: The generation of the spec that this status describes.
                type: integer
              phase:
                default: Pending
                description: The build's phase. It follows the least advanced target
                  until all are Proved, and then the publishing Job.
                enum:
                - Pending
                - Queued
                - Compiling
                - Proving
                - Proved
                - Publishing
                - Succeeded
                - Failed
                type: string
              pod:
                description: The name of the pod to inspect if the build failed.
                type: string
              reruns:
                default: 0
                description: How often this generation of the spec has been run again,
                  for a retry or for a new image.
                type: integer
              targets:
                description: The progress of the build on each target.
                items:
                  description: The progress of the build on one target.
                  properties:
                    coldSeconds:
                      description: The duration in seconds of the first run, which
                        had no cache.
                      type: integer
                    compiledFor:
                      description: The GPUs that the first run compiled for, as detected
                        from the compiled files.
                      items:
                        type: string
                      type: array
                    digest:
                      description: The digest of the image that holds what the first
                        run compiled.
                      type: string
                    inputs:
                      description: A hash of the settings that decide what this target
                        compiles. A retry keeps a proved target if it is the same.
                      type: string
                    message:
                      description: A human-readable explanation of what the target
                        is waiting for, why it failed, or what its proof missed.
                      type: string
                    name:
                      description: The target's name in spec.targets.
                      type: string
                    outside:
                      description: The directories outside the cache in which the
                        second run compiled. The five with the most files are listed.
                      items:
                        description: Files that the workload compiled outside every
                          captured directory. Every pod will compile them again.
                        properties:
                          files:
                            description: The number of compiled files in the directory.
                            type: integer
                          path:
                            description: The directory that holds the files, as the
                              workload sees it.
                            type: string
                        required:
                        - path
                        - files
                        type: object
                      type: array
                    phase:
                      default: Pending
                      description: The target's phase. It is Compiling in the first
                        run, Proving in the second, and Proved once that passes.
                      enum:
                      - Pending
                      - Queued
                      - Compiling
                      - Proving
                      - Proved
                      - Publishing
                      - Succeeded
                      - Failed
                      type: string
                    pod:
                      description: The name of the pod to inspect for this target's
                        current or failed run.
                      type: string
                    proof:
                      description: What the second run compiled into the captured
                        directories, although it had the cache.
                      properties:
                        compiled:
                          default: 0
                          description: The number of kernels, graphs and modules that
                            the pod had to compile.
                          type: integer
                        incomplete:
                          default: false
                          description: 'True if the counts may be too low: there were
                            too many files, or the volume was removed before its last
                            scan.'
                          type: boolean
                        misses:
                          description: The most frequent cache misses, grouped by
                            name and cause.
                          items:
                            description: A group of cache misses that have the same
                              name and the same cause.
                            properties:
                              cause:
                                description: A single word for the likely cause of
                                  the misses.
                                type: string
                              count:
                                description: The number of misses in this group.
                                type: integer
                              detail:
                                description: A human-readable explanation of the likely
                                  cause of the misses.
                                type: string
                              name:
                                description: The compiler's name for what was compiled.
                                type: string
                              role:
                                description: 'The type of what was compiled: kernel,
                                  graph, autotune, host module or module.'
                                type: string
                            required:
                            - role
                            - name
                            - count
                            - cause
                            - detail
                            type: object
                          type: array
                        seconds:
                          additionalProperties:
                            type: number
                          description: About how long the pod compiled, by the cache
                            directory (tree), as far as its files show that.
                          type: object
                        unknown:
                          default: 0
                          description: The number of written files that may or may
                            not be cache misses.
                          type: integer
                      type: object
                    reason:
                      description: A CamelCase word for what the target is waiting
                        for, or for why it failed.
                      type: string
                    unseen:
                      description: Why the search for files compiled outside the cache
                        was skipped or did not finish.
                      type: string
                    warmSeconds:
                      description: The duration in seconds of the second run, which
                        had the cache.
                      type: integer
                    workloadGroup:
                      description: The GID that owns the files from the first run.
                      type: integer
                    workloadUser:
                      description: The UID that owns the files from the first run.
                        The search for files outside the cache runs as this user.
                      type: integer
                  required:
                  - name
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              template:
                description: With workloadRef, the pod template that was read when
                  this run began.
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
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
    - jsonPath: .status.conditions[?(@.type=="Verified")].status
      name: Verified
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
    - jsonPath: .status.pods.total
      name: Pods
      type: integer
    - jsonPath: .status.pods.outdated
      name: Outdated
      type: integer
    - jsonPath: .status.pods.cold
      name: Cold
      priority: 1
      type: integer
    - jsonPath: .status.misses.compiled
      name: Compiled
      priority: 1
      type: integer
    - jsonPath: .status.digest
      name: Digest
      priority: 1
      type: string
    - jsonPath: .status.learned.entries
      name: Learned
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type=="UpToDate")].status
      name: Up-to-date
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
            description: The cache image to deliver, who must have signed it, the
              nodes that prefetch it, and who may use it.
            properties:
              cacheImage:
                description: The cache image, by tag or digest, as made by `tkm push`.
                  It may be omitted only if `learn` is set.
                maxLength: 512
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: must be in a registry, not a local OCI layout
                  rule: '!self.startsWith(''oci:'') || self.startsWith(''oci://'')'
                - message: 'may not hold USER:PASSWORD@: use a pull secret'
                  rule: '!self.matches(''@.*/'')'
              imagePullSecrets:
                description: Docker-config Secrets for pulling the image. They are
                  read from the cache's namespace, or from the operator's namespace
                  for a cluster-scoped cache.
                items:
                  description: A reference to an object in the same namespace.
                  properties:
                    name:
                      description: The name of the referenced object.
                      maxLength: 253
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 16
                type: array
              learn:
                description: Lets pods with the label tkm.io/learn add what they compile
                  to the cache. A cluster cache cannot learn.
                properties:
                  deny:
                    description: The keys of entries to withdraw, and never to learn
                      again.
                    items:
                      maxLength: 512
                      minLength: 8
                      type: string
                    maxItems: 256
                    type: array
                  epoch:
                    default: 0
                    description: Raise this number to forget everything that was learned.
                      Pods that are running then no longer teach.
                    minimum: 0
                    type: integer
                    x-kubernetes-validations:
                    - message: cannot be lowered, or old pods would teach again
                      rule: self >= oldSelf
                  expireAfter:
                    default: 720h
                    description: An entry is dropped this long after it was learned
                      or last used.
                    maxLength: 16
                    pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$
                    type: string
                    x-kubernetes-validations:
                    - message: must be at least 1s
                      rule: duration(self) >= duration('1s')
                  forget:
                    description: Workloads and entries to compile and learn anew.
                      `tkm forget` adds to this.
                    items:
                      description: Drops what was learned for one workload, or under
                        one key. Unlike a denied entry, it can be learned again.
                      properties:
                        key:
                          description: The key of an entry, as for `deny`.
                          maxLength: 512
                          minLength: 8
                          type: string
                        until:
                          description: What was learned after this time stays. It
                            is in seconds since 1970.
                          type: number
                        workload:
                          description: The ID of a workload in the cache's status.
                          maxLength: 64
                          type: string
                      required:
                      - until
                      type: object
                    maxItems: 64
                    type: array
                  holdFollowers:
                    description: If set, only one pod of a ReplicaSet with a new workload
                      starts. The others wait until it is Ready and has taught the
                      cache, but no longer than this.
                    maxLength: 16
                    pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$
                    type: string
                    x-kubernetes-validations:
                    - message: must be at least 1s
                      rule: duration(self) >= duration('1s')
                  ignore:
                    description: The differences between pods that do not change what
                      they compile, such as args or env:RUN_ID. Pods that differ only
                      in these share their entries, so a wrong choice here can give
                      wrong results.
                    items:
                      maxLength: 200
                      type: string
                      x-kubernetes-validations:
                      - message: must be image, code, command, args, workingDir, envFrom,
                          gpus or leader, or else env, configMap, claim or annotation
                          with an optional name, as in env:RUN_ID
                        rule: self.matches('^(image|code|command|args|workingDir|envFrom|gpus|leader|(env|configMap|claim|annotation)(:.+)?)$')
                    maxItems: 64
                    type: array
                  maxSize:
                    default: 5Gi
                    description: The most that the learned entries may take when unpacked,
                      such as 5Gi. Beyond it, those that were used least recently
                      are dropped.
                    pattern: ^[0-9]{1,6}(\.[0-9]{1,3})?([KMGT]i|[kMGT])$
                    type: string
                    x-kubernetes-validations:
                    - message: must be more than zero
                      rule: quantity(self).compareTo(quantity('0')) > 0
                  output:
                    description: If set, what was learned is also pushed to a registry,
                      as an image that other caches can use.
                    properties:
                      image:
                        description: The image reference to push to. It must name
                          a tag, not a digest.
                        maxLength: 512
                        minLength: 1
                        type: string
                        x-kubernetes-validations:
                        - message: must be in a registry, not a local OCI layout
                          rule: '!self.startsWith(''oci:'') || self.startsWith(''oci://'')'
                        - message: 'may not hold USER:PASSWORD@: use a pull secret'
                          rule: '!self.matches(''@.*/'')'
                        - message: must name a tag, and no digest
                          rule: '!self.contains(''@'')'
                      pushSecret:
                        description: A Docker-config Secret with permission to push
                          to the image's repository.
                        properties:
                          name:
                            description: The name of the referenced object.
                            maxLength: 253
                            pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      signingKey:
                        description: 'A Secret with the key that signs the image:
                          cosign.key, and cosign.password if the key is encrypted.'
                        properties:
                          name:
                            description: The name of the referenced object.
                            maxLength: 253
                            pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                    required:
                    - image
                    type: object
                  serviceAccounts:
                    description: The service accounts whose pods may teach. Each of
                      them can put code into every pod that uses the cache.
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                    maxItems: 64
                    type: array
                type: object
              namespaceSelector:
                description: Selects the namespaces whose pods may use the cache.
                  If omitted, all namespaces may use it.
                properties:
                  matchExpressions:
                    description: Requirements that the labels must also meet.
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
                          description: The values to compare with. Only In and NotIn
                            take values.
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
                description: Selects the nodes that prefetch the cache. Other nodes
                  pull it on first use. If empty, all nodes prefetch it.
                type: object
              pollInterval:
                description: How often to check whether the tag has moved, such as
                  10m. If omitted, the tag is resolved once for each change of the
                  spec.
                maxLength: 16
                pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$
                type: string
                x-kubernetes-validations:
                - message: must be at least 1s
                  rule: duration(self) >= duration('1s')
              revisionHistoryLimit:
                default: 3
                description: The number of trusted digests that stay available to
                  pods, including the current one.
                maximum: 10
                minimum: 1
                type: integer
              revisionPolicy:
                default: BestMatch
                description: 'Which revision a new pod gets. With BestMatch, it may
                  be an earlier one that suits the pod''s image or GPU better. With
                  SpecOnly, it is the one that cacheImage names, or none: no earlier
                  revision is kept, even if an update fails.'
                enum:
                - BestMatch
                - SpecOnly
                type: string
              signers:
                description: The accepted signers. One of them must have signed the
                  image, as must any that the cluster's policy requires.
                items:
                  description: 'An accepted signer: either a public key, or an issuer
                    and a subject for keyless signatures.'
                  properties:
                    issuer:
                      description: The OIDC issuer of a keyless signature, such as
                        https://token.actions.githubusercontent.com.
                      maxLength: 512
                      type: string
                    publicKey:
                      description: The signer's public key in PEM format, as in cosign.pub.
                      maxLength: 4096
                      type: string
                    subject:
                      description: The email address or URI in a keyless signature's
                        certificate. A * matches any text.
                      maxLength: 512
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: a signer is either a publicKey, or an issuer with a subject
                    rule: has(self.publicKey) != has(self.issuer) && has(self.issuer)
                      == has(self.subject)
                maxItems: 16
                type: array
              trees:
                description: Cache directories that labelled pods get in addition
                  to those of the compilers that TKM knows.
                items:
                  description: A cache directory whose format TKM does not know, as
                    pushed with `--opaque NAME:VAR=DIR`.
                  properties:
                    env:
                      description: The environment variable that TKM sets to the directory's
                        path.
                      pattern: ^[A-Za-z_][A-Za-z0-9_]{0,127}$
                      type: string
                    name:
                      description: The name of the cache directory (tree) in the image.
                      maxLength: 32
                      pattern: ^[a-z0-9]([a-z0-9-]{0,30}[a-z0-9])?$
                      type: string
                      x-kubernetes-validations:
                      - message: that name is reserved
                        rule: '!(self in [''triton'', ''inductor'', ''vllm'', ''opaque''])'
                    path:
                      description: The path at which the directory is mounted. It
                        should be the path at which the directory was captured.
                      maxLength: 1024
                      pattern: ^/[^:]+$
                      type: string
                  required:
                  - name
                  - env
                  - path
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              validateSignature:
                description: Whether the image's signature is verified. If omitted,
                  it is verified when this cache or the cluster's policy names a signer.
                  False ignores this cache's signers, but does not override the cluster's
                  policy.
                type: boolean
            type: object
            x-kubernetes-validations:
            - message: cacheImage is required
              rule: has(self.cacheImage)
            - message: a cluster cache cannot learn, because one tenant's code would
                reach the others
              rule: '!has(self.learn)'
          status:
            description: The state of the cache, as observed by the operator.
            properties:
              conditions:
                description: Resolved, Verified, Ready, Degraded and UpToDate. With
                  `learn`, also Learning, Durable and Exported. After a cold trial,
                  also Suspect.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The reason for the status, as a sentence for people
                        to read.
                      type: string
                    observedGeneration:
                      description: The generation of the object that the condition
                        is based on.
                      type: integer
                    reason:
                      description: The reason for the status, as one CamelCase word
                        for programs to read.
                      type: string
                    status:
                      description: Whether the condition is True, False or Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The type of the condition, such as Ready.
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
                description: The newest trusted digest of the image. If an update
                  fails, pods continue to get this digest.
                type: string
              gaps:
                description: The kinds of GPU that only an earlier revision serves.
                items:
                  description: A kind of GPU that the current digest has nothing for,
                    although an earlier revision has.
                  properties:
                    digest:
                      description: The newest revision that fits this GPU.
                      type: string
                    gpu:
                      description: The kind of GPU.
                      type: string
                    nodes:
                      description: The number of selected nodes that have this GPU.
                      type: integer
                  required:
                  - gpu
                  - digest
                  - nodes
                  type: object
                type: array
              lastSynced:
                description: The time at which the image last resolved to a new digest,
                  or for a changed spec. A poll that finds the same digest does not
                  update it.
                format: date-time
                type: string
              learned:
                description: How much the cache has learned, if `learn` is set.
                properties:
                  bytes:
                    default: 0
                    description: The unpacked size of the learned entries.
                    type: integer
                  digest:
                    description: The digest of the image that was last pushed to `learn.output`.
                    type: string
                  entries:
                    default: 0
                    description: The number of learned entries, such as kernels, Inductor's
                      files, vLLM's ranks and snapshots of whole trees.
                    type: integer
                  hubNamespace:
                    description: The namespace of the hub, if that serves the image.
                    type: string
                  image:
                    description: The image of all that the cache has learned, if it
                      is in a registry.
                    type: string
                  lost:
                    description: The number of entries that the hub lost this week,
                      which no node has given back and no pod has taught anew.
                    type: integer
                  room:
                    description: The most that the entries may take, if other caches
                      leave this one less than its maxSize.
                    type: integer
                  unmatchedDenials:
                    description: The keys in `learn.deny` that have matched no entry,
                      so they may be mistyped.
                    items:
                      type: string
                    type: array
                  waiting:
                    description: What is not published yet, if anything.
                    properties:
                      forCompiler:
                        default: 0
                        description: Those that a compiler is still writing.
                        type: integer
                      forHub:
                        default: 0
                        description: Those that are on their way through the hub.
                        type: integer
                      forProof:
                        default: 0
                        description: Those whose container has yet to pass a readiness
                          probe, exit with 0, or run for a minute.
                        type: integer
                    type: object
                  workloads:
                    description: The workloads that the cache has learned from, with
                      the most recently used first.
                    items:
                      description: What a cache holds that one workload taught.
                      properties:
                        bytes:
                          description: Their unpacked size.
                          type: integer
                        entries:
                          description: The number of entries.
                          type: integer
                        id:
                          description: A hash of all that decides what the workload
                            compiles. It is unknown for the entries of an earlier
                            release.
                          type: string
                        image:
                          description: That pod's image.
                          type: string
                        lastUsed:
                          description: About when a pod last used them.
                          format: date-time
                          type: string
                        learnedAt:
                          description: When the hub accepted the newest of them, in
                            seconds since 1970.
                          type: number
                        pod:
                          description: The pod that taught last.
                          type: string
                        seconds:
                          description: About how long they took to compile.
                          type: number
                        target:
                          description: The hardware of that pod.
                          type: string
                        trees:
                          description: The compilers' cache directories (trees) that
                            have entries.
                          items:
                            type: string
                          type: array
                      required:
                      - id
                      - pod
                      - image
                      - target
                      - trees
                      - entries
                      - bytes
                      - seconds
                      - learnedAt
                      - lastUsed
                      type: object
                    type: array
                type: object
              misses:
                description: How much the cache's pods compiled. `tkm explain POD`
                  shows the causes.
                properties:
                  compiled:
                    default: 0
                    description: The total number of kernels, graphs and modules that
                      those pods compiled.
                    type: integer
                  pods:
                    default: 0
                    description: The number of pods that had to compile.
                    type: integer
                  uncertain:
                    default: 0
                    description: The number of pods that wrote files which may or
                      may not be misses, or too many files to scan.
                    type: integer
                type: object
              nodes:
                description: How many of the selected nodes hold the current digest,
                  and how many cannot.
                properties:
                  failed:
                    default: 0
                    description: The number of selected nodes that could not pull
                      the image or could not discover their GPUs.
                    type: integer
                  incompatible:
                    default: 0
                    description: The number of selected nodes whose hardware matches
                      nothing in the image.
                    type: integer
                  ready:
                    default: 0
                    description: The number of selected nodes that hold the current
                      digest.
                    type: integer
                  total:
                    default: 0
                    description: The number of nodes that match nodeSelector and run
                      a live agent.
                    type: integer
                type: object
              observedGeneration:
                description: The generation of the spec that this status describes.
                type: integer
              pods:
                description: How many pods use the cache now, and how many started
                  without it.
                properties:
                  cold:
                    default: 0
                    description: The number of pods that requested the cache and started
                      without it.
                    type: integer
                  outdated:
                    default: 0
                    description: The number of pods that would get another digest
                      if they were started again.
                    type: integer
                  total:
                    default: 0
                    description: The number of pods, warm or cold.
                    type: integer
                  using:
                    default: 0
                    description: The number of pods that started with the cache.
                    type: integer
                type: object
              revisions:
                description: The trusted digests that are available to pods, newest
                  first.
                items:
                  description: A trusted digest of the cache image that is available
                    to pods.
                  properties:
                    builtFor:
                      description: The workload images that compiled this revision,
                        if the cache image records them.
                      items:
                        type: string
                      type: array
                    digest:
                      description: The digest of the cache image.
                      type: string
                    warnings:
                      description: Warnings about the cache image, such as a label
                        that disagrees with its content.
                      items:
                        type: string
                      type: array
                  required:
                  - digest
                  type: object
                type: array
              savings:
                description: How often the cache has hit, and about how much time
                  that saved.
                properties:
                  compileGpuSeconds:
                    default: 0
                    description: That time, multiplied by each pod's number of GPUs.
                    type: number
                  compileGpuSecondsByOwner:
                    additionalProperties:
                      type: number
                    description: The part of `compileGpuSeconds` of each of up to
                      20 owners of pods, such as deployment/llama.
                    type: object
                  compileSeconds:
                    default: 0
                    description: An estimate of the time that the misses took.
                    type: number
                  gpuSeconds:
                    default: 0
                    description: That time, multiplied by each pod's number of GPUs.
                    type: number
                  hits:
                    default: 0
                    description: The number of kernels, graphs and modules that pods
                      loaded from the cache.
                    type: integer
                  misses:
                    default: 0
                    description: The number of kernels, graphs and modules that pods
                      compiled.
                    type: integer
                  repeatedSeconds:
                    default: 0
                    description: The time that teachers spent in this epoch on compiling
                      entries that another pod had compiled too.
                    type: number
                  seconds:
                    default: 0
                    description: An estimate of the compile time that the hits saved.
                    type: number
                  secondsByWorkload:
                    additionalProperties:
                      type: number
                    description: The saved seconds of the workloads in `learned.workloads`.
                    type: object
                type: object
              targets:
                description: The hardware that the current digest was compiled for.
                items:
                  description: The hardware that a cache was compiled for.
                  properties:
                    arch:
                      description: The GPU architecture, such as 90 or gfx942. If
                        the backend is cpu, the CPU architecture, such as amd64.
                      type: string
                    backend:
                      description: 'The compiler backend: cuda for NVIDIA GPUs, hip
                        for AMD GPUs, or cpu for a cache that needs no GPU.'
                      type: string
                    cpuArch:
                      description: The CPU architecture that the cache needs, such
                        as amd64. Set only if the cache contains host code.
                      type: string
                    family:
                      description: True if the cache also runs on later GPUs of the
                        same family. For example, sm_100f code runs on sm_103.
                      type: boolean
                    product:
                      description: The GPU's product name, or its full gcnArchName
                        on ROCm. Set only if the cache depends on the product.
                      type: string
                    warpSize:
                      description: The number of threads in a warp (NVIDIA) or wavefront
                        (AMD).
                      type: integer
                  required:
                  - backend
                  - arch
                  type: object
                type: array
              trees:
                description: The cache directories (trees) in the current digest.
                items:
                  description: A cache directory (tree) in the image.
                  properties:
                    env:
                      description: The environment variable that points the compiler
                        at the tree.
                      type: string
                    kind:
                      description: 'The tree''s format: triton, inductor, vllm, sglang
                        or opaque.'
                      type: string
                    name:
                      description: The tree's name, by which a volume requests it.
                      type: string
                    path:
                      description: The path at which the tree was captured. It is
                        set only if the cache works at no other path.
                      type: string
                  required:
                  - name
                  - kind
                  - env
                  type: object
                type: array
              trials:
                description: The workloads that failed with the cache in the last
                  day, and what came of starting them cold.
                items:
                  description: One workload that failed twice in a row with the cache,
                    and what came of starting it cold.
                  properties:
                    mustLast:
                      default: 0
                      description: If the containers failed after they had run well,
                        the seconds that a cold one must last before it has passed.
                      type: number
                    pod:
                      description: The pod whose failure or cold start led to that
                        state.
                      type: string
                    setAside:
                      description: What the workload started without.
                      properties:
                        digest:
                          description: The digest of the cache image, if the container
                            got one.
                          type: string
                        entries:
                          default: 0
                          description: The number of learned entries.
                          type: integer
                        learnedUntil:
                          default: 0
                          description: When the newest of them was learned, in seconds
                            since 1970.
                          type: number
                        teachers:
                          description: Some of the pods that taught them.
                          items:
                            type: string
                          type: array
                      type: object
                    since:
                      description: When the trial reached that state, in seconds since
                        1970.
                      type: number
                    state:
                      description: Suspected until a cold start has ended or run well.
                        Healed if it ran well, and what it compiled has replaced the
                        learned entries. Bypassed if it ran well but can replace nothing,
                        so the workload keeps starting cold. Cleared if it failed
                        too, so the cache was not the cause.
                      enum:
                      - Suspected
                      - Healed
                      - Bypassed
                      - Cleared
                      type: string
                    subject:
                      description: A hash of the container's spec, and of whether
                        it teaches.
                      type: string
                    workload:
                      description: A hash of all that decides what the container compiles.
                      type: string
                  required:
                  - subject
                  - workload
                  - state
                  - since
                  - pod
                  - setAside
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
        description: Tells the node agents which verified revisions of one cache to
          serve. Only the operator writes it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The revisions of a cache that agents may serve, and the pods
              that may get them.
            properties:
              cache:
                description: The cache that this Delivery belongs to.
                properties:
                  name:
                    description: The name of the cache.
                    type: string
                  namespace:
                    description: The namespace of the cache. It is omitted for a TritonKernelCacheCluster.
                    type: string
                  uid:
                    description: The UID of the cache, which distinguishes it from
                      an earlier cache with the same name.
                    type: string
                required:
                - name
                - uid
                type: object
              isLearningPaused:
                description: True while the cluster's policy forbids the cache to
                  learn. Agents keep what they hold, and give it to no pod.
                type: boolean
              learned:
                description: What the cache has learned from pods. It is omitted if
                  the cache does not learn.
                properties:
                  deny:
                    description: The keys of the entries that no pod may get.
                    items:
                      type: string
                    type: array
                  epoch:
                    default: 0
                    description: The epoch in the cache's spec.
                    type: integer
                  expireSeconds:
                    description: How long an entry is kept after it was learned or
                      last used.
                    type: number
                  hub:
                    description: The hub that has the segments. It is omitted until
                      the hub has reported on this epoch.
                    properties:
                      address:
                        description: The hub's host and port.
                        type: string
                      ca:
                        description: The authority of the hub's certificate, in PEM.
                          It is new whenever the hub has started.
                        type: string
                    required:
                    - address
                    - ca
                    type: object
                  ignore:
                    description: The factors that are left out when pods are compared.
                    items:
                      type: string
                    type: array
                  isInRegistry:
                    description: True if the segments are in the configuration's learning.repository,
                      and not in the hub.
                    type: boolean
                  maxBytes:
                    description: The most that the entries may take when unpacked.
                    type: integer
                  segments:
                    description: The learned entries.
                    items:
                      description: A batch of learned entries. It is a cache image
                        with one variant, and a part of the cache's learned image.
                      properties:
                        content:
                          description: A hash of the entries, by which the hub recognises
                            them if a node gives them back.
                          type: string
                        digest:
                          description: The digest of the segment's image.
                          type: string
                        entries:
                          default: 0
                          description: The number of entries in the segment.
                          type: integer
                        environment:
                          description: A hash of all that must be equal in a pod that
                            gets the entries.
                          type: string
                        expectedFor:
                          description: A hash of the part of that which a pod's spec
                            shows, so that agents can prepare before a container exists.
                          type: string
                        learnedAt:
                          default: 0
                          description: When the hub accepted the newest entry, in
                            seconds since 1970.
                          type: number
                        location:
                          description: The path at which that teacher saw the tree.
                          type: string
                        lostAt:
                          description: When the hub found that it no longer has the
                            segment. Only nodes that hold it can serve it or give
                            it back.
                          type: number
                        scope:
                          description: What that hash covers. Entries without a scope
                            were learned under looser rules, so no pod gets them.
                          enum:
                          - image
                          - host
                          - workload
                          - snapshot
                          type: string
                        variant:
                          description: The segment's tree and target.
                          properties:
                            layers:
                              description: The image layers that contain the tree,
                                in the order in which they are unpacked.
                              items:
                                description: A layer of a cache image.
                                properties:
                                  digest:
                                    description: The layer's digest.
                                    type: string
                                  size:
                                    description: The layer's compressed size, in bytes.
                                    type: integer
                                required:
                                - digest
                                - size
                                type: object
                              type: array
                            prefix:
                              description: The path of the tree's root directory inside
                                the layers.
                              type: string
                            target:
                              description: The hardware that a cache was compiled
                                for.
                              properties:
                                arch:
                                  description: The GPU architecture, such as 90 or
                                    gfx942. If the backend is cpu, the CPU architecture,
                                    such as amd64.
                                  type: string
                                backend:
                                  description: 'The compiler backend: cuda for NVIDIA
                                    GPUs, hip for AMD GPUs, or cpu for a cache that
                                    needs no GPU.'
                                  type: string
                                cpuArch:
                                  description: The CPU architecture that the cache
                                    needs, such as amd64. Set only if the cache contains
                                    host code.
                                  type: string
                                family:
                                  description: True if the cache also runs on later
                                    GPUs of the same family. For example, sm_100f
                                    code runs on sm_103.
                                  type: boolean
                                product:
                                  description: The GPU's product name, or its full
                                    gcnArchName on ROCm. Set only if the cache depends
                                    on the product.
                                  type: string
                                warpSize:
                                  description: The number of threads in a warp (NVIDIA)
                                    or wavefront (AMD).
                                  type: integer
                              required:
                              - backend
                              - arch
                              type: object
                            tree:
                              description: 'A tree: one compiler''s cache directory
                                in a cache image.'
                              properties:
                                builtFor:
                                  description: The container image of the workload
                                    that compiled the tree, if it was recorded.
                                  type: string
                                cudaMajor:
                                  description: The major CUDA version that a node's
                                    driver must support to use the tree.
                                  type: integer
                                discovered:
                                  description: True for an opaque tree that TKM captured
                                    as one of its known caches, without the user declaring
                                    it.
                                  type: boolean
                                env:
                                  description: The environment variable that tells
                                    the compiler where the tree is, such as TRITON_CACHE_DIR.
                                  type: string
                                files:
                                  default: 0
                                  description: The number of files in the tree.
                                  type: integer
                                graphs:
                                  default: 0
                                  description: The number of compiled graphs in the
                                    tree.
                                  type: integer
                                kernelMilliseconds:
                                  description: About how long the tree's Triton kernels
                                    took to compile, if that was recorded.
                                  type: integer
                                kernels:
                                  default: 0
                                  description: The number of compiled kernels in the
                                    tree.
                                  type: integer
                                kind:
                                  description: 'The tree''s format: triton, inductor,
                                    vllm, sglang, or opaque for a format that TKM
                                    does not parse.'
                                  type: string
                                name:
                                  description: The tree's name, such as triton. Pods
                                    request the tree by this name.
                                  type: string
                                path:
                                  description: The path where the tree was captured.
                                    Set only if the tree gives cache hits at that
                                    path alone.
                                  type: string
                                size:
                                  default: 0
                                  description: The tree's unpacked size, in bytes.
                                  type: integer
                                subdirectory:
                                  description: The subdirectory that holds all the
                                    tree's files. Set only if the compiler appends
                                    one to the path in env.
                                  type: string
                                versions:
                                  description: The versions of the software that the
                                    tree was built by or for, such as "triton 3.4.0".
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
                        workload:
                          description: A hash of all that decided what the newest
                            entry's teacher compiled.
                          type: string
                      required:
                      - digest
                      - variant
                      type: object
                    type: array
                  serviceAccounts:
                    description: The service accounts whose pods may teach.
                    items:
                      type: string
                    type: array
                type: object
              namespaces:
                description: The namespaces that match a cluster-scoped cache's namespaceSelector.
                  If omitted, no namespace is excluded.
                items:
                  type: string
                type: array
              nodeSelector:
                additionalProperties:
                  type: string
                description: Selects the nodes that prefetch the newest revision.
                type: object
              problem:
                description: A CamelCase word for why there is no revision. It is
                  omitted if there is one.
                type: string
              pullSecrets:
                additionalProperties:
                  type: string
                description: Maps each repository that needs a credential to the name
                  of a Secret in pullSecretsNamespace.
                type: object
              pullSecretsNamespace:
                description: The namespace of those Secrets.
                type: string
              revisions:
                description: The trusted revisions of the cache image, newest first.
                items:
                  description: A trusted digest of a cache image, with everything
                    that a node needs to choose layers and pull them.
                  properties:
                    digest:
                      description: The digest of the whole image.
                      type: string
                    repository:
                      description: The image's registry and repository, without a
                        tag.
                      type: string
                    resolvedFrom:
                      description: The cacheImage that last resolved to this digest.
                        An earlier release did not record it.
                      type: string
                    signedBy:
                      description: The fingerprints of the signers whose signatures
                        the operator verified.
                      items:
                        type: string
                      type: array
                    variants:
                      description: The image's contents, with one entry for each cache
                        directory (tree) and hardware target.
                      items:
                        description: 'A variant: one tree (a compiler''s cache directory),
                          compiled for one hardware target.'
                        properties:
                          layers:
                            description: The image layers that contain the tree, in
                              the order in which they are unpacked.
                            items:
                              description: A layer of a cache image.
                              properties:
                                digest:
                                  description: The layer's digest.
                                  type: string
                                size:
                                  description: The layer's compressed size, in bytes.
                                  type: integer
                              required:
                              - digest
                              - size
                              type: object
                            type: array
                          prefix:
                            description: The path of the tree's root directory inside
                              the layers.
                            type: string
                          target:
                            description: The hardware that a cache was compiled for.
                            properties:
                              arch:
                                description: The GPU architecture, such as 90 or gfx942.
                                  If the backend is cpu, the CPU architecture, such
                                  as amd64.
                                type: string
                              backend:
                                description: 'The compiler backend: cuda for NVIDIA
                                  GPUs, hip for AMD GPUs, or cpu for a cache that
                                  needs no GPU.'
                                type: string
                              cpuArch:
                                description: The CPU architecture that the cache needs,
                                  such as amd64. Set only if the cache contains host
                                  code.
                                type: string
                              family:
                                description: True if the cache also runs on later
                                  GPUs of the same family. For example, sm_100f code
                                  runs on sm_103.
                                type: boolean
                              product:
                                description: The GPU's product name, or its full gcnArchName
                                  on ROCm. Set only if the cache depends on the product.
                                type: string
                              warpSize:
                                description: The number of threads in a warp (NVIDIA)
                                  or wavefront (AMD).
                                type: integer
                            required:
                            - backend
                            - arch
                            type: object
                          tree:
                            description: 'A tree: one compiler''s cache directory
                              in a cache image.'
                            properties:
                              builtFor:
                                description: The container image of the workload that
                                  compiled the tree, if it was recorded.
                                type: string
                              cudaMajor:
                                description: The major CUDA version that a node's
                                  driver must support to use the tree.
                                type: integer
                              discovered:
                                description: True for an opaque tree that TKM captured
                                  as one of its known caches, without the user declaring
                                  it.
                                type: boolean
                              env:
                                description: The environment variable that tells the
                                  compiler where the tree is, such as TRITON_CACHE_DIR.
                                type: string
                              files:
                                default: 0
                                description: The number of files in the tree.
                                type: integer
                              graphs:
                                default: 0
                                description: The number of compiled graphs in the
                                  tree.
                                type: integer
                              kernelMilliseconds:
                                description: About how long the tree's Triton kernels
                                  took to compile, if that was recorded.
                                type: integer
                              kernels:
                                default: 0
                                description: The number of compiled kernels in the
                                  tree.
                                type: integer
                              kind:
                                description: 'The tree''s format: triton, inductor,
                                  vllm, sglang, or opaque for a format that TKM does
                                  not parse.'
                                type: string
                              name:
                                description: The tree's name, such as triton. Pods
                                  request the tree by this name.
                                type: string
                              path:
                                description: The path where the tree was captured.
                                  Set only if the tree gives cache hits at that path
                                  alone.
                                type: string
                              size:
                                default: 0
                                description: The tree's unpacked size, in bytes.
                                type: integer
                              subdirectory:
                                description: The subdirectory that holds all the tree's
                                  files. Set only if the compiler appends one to the
                                  path in env.
                                type: string
                              versions:
                                description: The versions of the software that the
                                  tree was built by or for, such as "triton 3.4.0".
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
                      description: Warnings about the image, such as a label that
                        disagrees with its content.
                      items:
                        type: string
                      type: array
                  required:
                  - repository
                  - digest
                  - variants
                  type: object
                type: array
              trials:
                description: The workloads that start cold because they failed with
                  the cache, and those that failed without it too.
                items:
                  description: One workload that failed twice in a row with the cache,
                    and what came of starting it cold.
                  properties:
                    mustLast:
                      default: 0
                      description: If the containers failed after they had run well,
                        the seconds that a cold one must last before it has passed.
                      type: number
                    pod:
                      description: The pod whose failure or cold start led to that
                        state.
                      type: string
                    setAside:
                      description: What the workload started without.
                      properties:
                        digest:
                          description: The digest of the cache image, if the container
                            got one.
                          type: string
                        entries:
                          default: 0
                          description: The number of learned entries.
                          type: integer
                        learnedUntil:
                          default: 0
                          description: When the newest of them was learned, in seconds
                            since 1970.
                          type: number
                        teachers:
                          description: Some of the pods that taught them.
                          items:
                            type: string
                          type: array
                      type: object
                    since:
                      description: When the trial reached that state, in seconds since
                        1970.
                      type: number
                    state:
                      description: Suspected until a cold start has ended or run well.
                        Healed if it ran well, and what it compiled has replaced the
                        learned entries. Bypassed if it ran well but can replace nothing,
                        so the workload keeps starting cold. Cleared if it failed
                        too, so the cache was not the cause.
                      enum:
                      - Suspected
                      - Healed
                      - Bypassed
                      - Cleared
                      type: string
                    subject:
                      description: A hash of the container's spec, and of whether
                        it teaches.
                      type: string
                    workload:
                      description: A hash of all that decides what the container compiles.
                      type: string
                  required:
                  - subject
                  - workload
                  - state
                  - since
                  - pod
                  - setAside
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
  name: tritonkernelcachelearnings.tkm.io
spec:
  group: tkm.io
  names:
    kind: TritonKernelCacheLearning
    listKind: TritonKernelCacheLearningList
    plural: tritonkernelcachelearnings
    shortNames:
    - tkcl
    singular: tritonkernelcachelearning
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.hub.address
      name: Hub
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The state of one learning cache in the hub. It has the name of
          the cache's Delivery, and users never write it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What the hub may accept and serve for one cache. The operator
              writes it.
            properties:
              cache:
                description: The cache that learns.
                properties:
                  name:
                    description: The name of the cache.
                    type: string
                  namespace:
                    description: The namespace of the cache. It is omitted for a TritonKernelCacheCluster.
                    type: string
                  uid:
                    description: The UID of the cache, which distinguishes it from
                      an earlier cache with the same name.
                    type: string
                required:
                - name
                - uid
                type: object
              deny:
                description: The keys of the entries to withdraw.
                items:
                  type: string
                type: array
              epoch:
                default: 0
                description: The epoch in the cache's spec.
                type: integer
              expireSeconds:
                description: How long an entry is kept after it was learned or last
                  used.
                type: number
              export:
                default: false
                description: True if the hub should combine all the segments into
                  one image.
                type: boolean
              forget:
                description: What to drop so that it is learned anew.
                items:
                  description: Drops what was learned for one workload, or under one
                    key. Unlike a denied entry, it can be learned again.
                  properties:
                    key:
                      description: The key of an entry, as for `deny`.
                      maxLength: 512
                      minLength: 8
                      type: string
                    until:
                      description: What was learned after this time stays. It is in
                        seconds since 1970.
                      type: number
                    workload:
                      description: The ID of a workload in the cache's status.
                      maxLength: 64
                      type: string
                  required:
                  - until
                  type: object
                type: array
              isPaused:
                default: false
                description: True while the cluster's policy forbids the cache to
                  learn. The hub keeps its entries, and serves none.
                type: boolean
              maxBytes:
                description: The most that the entries may take when unpacked.
                type: integer
              serviceAccounts:
                description: The service accounts whose pods may teach.
                items:
                  type: string
                type: array
              warmed:
                description: A hash of each workload whose followers need not be held
                  any more.
                items:
                  type: string
                type: array
            required:
            - cache
            - maxBytes
            - expireSeconds
            type: object
          status:
            description: What the hub holds for one cache. The hub writes it.
            properties:
              cacheUid:
                description: The UID of the cache that this status describes.
                type: string
              durable:
                default: false
                description: True if the hub keeps its data on a persistent volume.
                type: boolean
              epoch:
                default: 0
                description: The epoch that this status describes.
                type: integer
              exported:
                description: The digest of the image that combines the segments, if
                  the spec asks for one.
                type: string
              hub:
                description: How agents reach the hub.
                properties:
                  address:
                    description: The hub's host and port.
                    type: string
                  ca:
                    description: The authority of the hub's certificate, in PEM. It
                      is new whenever the hub has started.
                    type: string
                required:
                - address
                - ca
                type: object
              pod:
                description: The name of the hub's pod, if it runs in one.
                type: string
              problem:
                description: Why the hub cannot store or merge entries, if it cannot.
                type: string
              repeatedSeconds:
                default: 0
                description: The time that teachers spent on entries that another
                  pod had compiled too.
                type: number
              repository:
                description: The repository that holds the cache's image, unless the
                  hub does.
                type: string
              room:
                description: The most that the entries may take, if the cache's share
                  of its namespace or of the disk is below its maxSize.
                type: integer
              segments:
                description: The learned entries.
                items:
                  description: A batch of learned entries. It is a cache image with
                    one variant, and a part of the cache's learned image.
                  properties:
                    content:
                      description: A hash of the entries, by which the hub recognises
                        them if a node gives them back.
                      type: string
                    digest:
                      description: The digest of the segment's image.
                      type: string
                    entries:
                      default: 0
                      description: The number of entries in the segment.
                      type: integer
                    environment:
                      description: A hash of all that must be equal in a pod that
                        gets the entries.
                      type: string
                    expectedFor:
                      description: A hash of the part of that which a pod's spec shows,
                        so that agents can prepare before a container exists.
                      type: string
                    learnedAt:
                      default: 0
                      description: When the hub accepted the newest entry, in seconds
                        since 1970.
                      type: number
                    location:
                      description: The path at which that teacher saw the tree.
                      type: string
                    lostAt:
                      description: When the hub found that it no longer has the segment.
                        Only nodes that hold it can serve it or give it back.
                      type: number
                    scope:
                      description: What that hash covers. Entries without a scope
                        were learned under looser rules, so no pod gets them.
                      enum:
                      - image
                      - host
                      - workload
                      - snapshot
                      type: string
                    variant:
                      description: The segment's tree and target.
                      properties:
                        layers:
                          description: The image layers that contain the tree, in
                            the order in which they are unpacked.
                          items:
                            description: A layer of a cache image.
                            properties:
                              digest:
                                description: The layer's digest.
                                type: string
                              size:
                                description: The layer's compressed size, in bytes.
                                type: integer
                            required:
                            - digest
                            - size
                            type: object
                          type: array
                        prefix:
                          description: The path of the tree's root directory inside
                            the layers.
                          type: string
                        target:
                          description: The hardware that a cache was compiled for.
                          properties:
                            arch:
                              description: The GPU architecture, such as 90 or gfx942.
                                If the backend is cpu, the CPU architecture, such
                                as amd64.
                              type: string
                            backend:
                              description: 'The compiler backend: cuda for NVIDIA
                                GPUs, hip for AMD GPUs, or cpu for a cache that needs
                                no GPU.'
                              type: string
                            cpuArch:
                              description: The CPU architecture that the cache needs,
                                such as amd64. Set only if the cache contains host
                                code.
                              type: string
                            family:
                              description: True if the cache also runs on later GPUs
                                of the same family. For example, sm_100f code runs
                                on sm_103.
                              type: boolean
                            product:
                              description: The GPU's product name, or its full gcnArchName
                                on ROCm. Set only if the cache depends on the product.
                              type: string
                            warpSize:
                              description: The number of threads in a warp (NVIDIA)
                                or wavefront (AMD).
                              type: integer
                          required:
                          - backend
                          - arch
                          type: object
                        tree:
                          description: 'A tree: one compiler''s cache directory in
                            a cache image.'
                          properties:
                            builtFor:
                              description: The container image of the workload that
                                compiled the tree, if it was recorded.
                              type: string
                            cudaMajor:
                              description: The major CUDA version that a node's driver
                                must support to use the tree.
                              type: integer
                            discovered:
                              description: True for an opaque tree that TKM captured
                                as one of its known caches, without the user declaring
                                it.
                              type: boolean
                            env:
                              description: The environment variable that tells the
                                compiler where the tree is, such as TRITON_CACHE_DIR.
                              type: string
                            files:
                              default: 0
                              description: The number of files in the tree.
                              type: integer
                            graphs:
                              default: 0
                              description: The number of compiled graphs in the tree.
                              type: integer
                            kernelMilliseconds:
                              description: About how long the tree's Triton kernels
                                took to compile, if that was recorded.
                              type: integer
                            kernels:
                              default: 0
                              description: The number of compiled kernels in the tree.
                              type: integer
                            kind:
                              description: 'The tree''s format: triton, inductor,
                                vllm, sglang, or opaque for a format that TKM does
                                not parse.'
                              type: string
                            name:
                              description: The tree's name, such as triton. Pods request
                                the tree by this name.
                              type: string
                            path:
                              description: The path where the tree was captured. Set
                                only if the tree gives cache hits at that path alone.
                              type: string
                            size:
                              default: 0
                              description: The tree's unpacked size, in bytes.
                              type: integer
                            subdirectory:
                              description: The subdirectory that holds all the tree's
                                files. Set only if the compiler appends one to the
                                path in env.
                              type: string
                            versions:
                              description: The versions of the software that the tree
                                was built by or for, such as "triton 3.4.0".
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
                    workload:
                      description: A hash of all that decided what the newest entry's
                        teacher compiled.
                      type: string
                  required:
                  - digest
                  - variant
                  type: object
                type: array
              unmatchedDenials:
                description: The keys in the spec's `deny` that have matched no entry.
                items:
                  type: string
                type: array
              workloads:
                description: The workloads that taught the entries.
                items:
                  description: What a cache holds that one workload taught.
                  properties:
                    bytes:
                      description: Their unpacked size.
                      type: integer
                    entries:
                      description: The number of entries.
                      type: integer
                    id:
                      description: A hash of all that decides what the workload compiles.
                        It is unknown for the entries of an earlier release.
                      type: string
                    image:
                      description: That pod's image.
                      type: string
                    lastUsed:
                      description: About when a pod last used them.
                      format: date-time
                      type: string
                    learnedAt:
                      description: When the hub accepted the newest of them, in seconds
                        since 1970.
                      type: number
                    pod:
                      description: The pod that taught last.
                      type: string
                    seconds:
                      description: About how long they took to compile.
                      type: number
                    target:
                      description: The hardware of that pod.
                      type: string
                    trees:
                      description: The compilers' cache directories (trees) that have
                        entries.
                      items:
                        type: string
                      type: array
                  required:
                  - id
                  - pod
                  - image
                  - target
                  - trees
                  - entries
                  - bytes
                  - seconds
                  - learnedAt
                  - lastUsed
                  type: object
                type: array
            required:
            - cacheUid
            - hub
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
  name: tritonkernelcachenodeaccesses.tkm.io
spec:
  group: tkm.io
  names:
    kind: TritonKernelCacheNodeAccess
    listKind: TritonKernelCacheNodeAccessList
    plural: tritonkernelcachenodeaccesses
    shortNames:
    - tkcna
    singular: tritonkernelcachenodeaccess
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What the hub lets one node do. It has the name of the Node, and
          only the operator writes it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The learning caches that a node's agent may use.
            properties:
              caches:
                additionalProperties:
                  description: A node's right to read one epoch of one cache, because
                    a pod with one of the cache's labels runs or ran there.
                  properties:
                    epoch:
                      default: 0
                      description: The epoch of the cache.
                      type: integer
                    teachers:
                      description: The service accounts of the teachers among those
                        pods. The node may add entries while one of them may teach.
                      items:
                        type: string
                      type: array
                  type: object
                description: The node's rights, by the UID of the cache.
                type: object
                x-kubernetes-map-type: atomic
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
              gpus: []
            description: The node's GPUs and caches, as observed by its agent.
            properties:
              caches:
                additionalProperties:
                  description: The state of one cache on one node.
                  properties:
                    digest:
                      description: The digest of the cache image that this state refers
                        to.
                      type: string
                    gpus:
                      description: The node's GPUs that the cache is compatible with.
                      items:
                        type: string
                      type: array
                    message:
                      description: A human-readable explanation of why the state is
                        Incompatible or Failed.
                      type: string
                    olderRevisions:
                      additionalProperties:
                        type: string
                      description: For each of the node's GPUs that only an earlier
                        revision fits, the digest of that revision.
                      type: object
                    reason:
                      description: A CamelCase word for why the state is Incompatible
                        or Failed.
                      type: string
                    state:
                      description: The cache's state on the node. It is Ready once
                        the node holds every tree that matches its hardware.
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
                description: The state of each cache that selects this node, keyed
                  by the name of its TritonKernelCacheDelivery.
                type: object
                x-kubernetes-map-type: atomic
              gpuProblem:
                description: Why the agent found no GPU, although the node advertises
                  some.
                type: string
              gpuSource:
                description: 'How the agent discovered the GPUs: NVML, kfd, labels
                  or simulation.'
                type: string
              gpus:
                description: The node's GPUs, with one entry for each kind.
                items:
                  description: A type of GPU, identified by its backend, architecture
                    and product.
                  properties:
                    arch:
                      description: The GPU's architecture, such as 90 or gfx942.
                      type: string
                    backend:
                      description: 'The GPU''s compiler backend: cuda for NVIDIA,
                        or hip for AMD.'
                      type: string
                    cudaVersion:
                      description: The newest CUDA version that the GPU's driver supports.
                        Unset if it is unknown.
                      type: string
                    product:
                      description: The GPU's product name, or its full gcnArchName
                        on ROCm. Unset if it is unknown.
                      type: string
                    warpSize:
                      description: The number of threads in a warp (NVIDIA) or wavefront
                        (AMD).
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
  name: tritonkernelcachereports.tkm.io
spec:
  group: tkm.io
  names:
    kind: TritonKernelCacheReport
    listKind: TritonKernelCacheReportList
    plural: tritonkernelcachereports
    shortNames:
    - tkcr
    singular: tritonkernelcachereport
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.pod
      name: Pod
      type: string
    - jsonPath: .status.node
      name: Node
      type: string
    - jsonPath: .status.active
      name: Active
      type: boolean
    - jsonPath: .status.compiled
      name: Compiled
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The caches that one pod received, and what it compiled. It is
          named after the pod's UID, and the agent on the pod's node writes it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          status:
            description: The pod's cache volumes and cache misses, as observed by
              its node's agent.
            properties:
              active:
                description: True while the pod still has a cache volume mounted.
                type: boolean
              announced:
                default: false
                description: True once the agent has recorded an Event on the pod
                  about its cache misses.
                type: boolean
              compiled:
                default: 0
                description: The number of kernels, graphs and modules that the pod
                  compiled, summed over its volumes.
                type: integer
              containers:
                description: The state of each container that mounts them.
                items:
                  description: How one of the pod's containers has fared with its
                    cache.
                  properties:
                    delivery:
                      description: The name of the cache's TritonKernelCacheDelivery.
                      type: string
                    failures:
                      description: When the last two containers that started with
                        the cache failed, in seconds since 1970.
                      items:
                        type: number
                      type: array
                    given:
                      description: What the container got from the cache, or would
                        have got without a cold trial.
                      properties:
                        digest:
                          description: The digest of the cache image, if the container
                            got one.
                          type: string
                        entries:
                          default: 0
                          description: The number of learned entries.
                          type: integer
                        learnedUntil:
                          default: 0
                          description: When the newest of them was learned, in seconds
                            since 1970.
                          type: number
                        teachers:
                          description: Some of the pods that taught them.
                          items:
                            type: string
                          type: array
                      type: object
                    hasRunWell:
                      default: false
                      description: True once its latest run has passed a readiness
                        probe, exited with 0, or lasted a minute.
                      type: boolean
                    isBypassing:
                      default: false
                      description: True if the trial passed, and the container cannot
                        replace what it was given.
                      type: boolean
                    mustLast:
                      default: 0
                      description: If the last of those had run well, the seconds
                        that a cold trial must last to do better.
                      type: number
                    name:
                      description: The container's name.
                      type: string
                    nearest:
                      description: Set if the cache has learned only from other workloads.
                      properties:
                        differences:
                          description: The factors that differ, by the names that
                            `learn.ignore` takes.
                          items:
                            type: string
                          type: array
                        image:
                          description: That pod's image.
                          type: string
                        pod:
                          description: The last pod that taught for that workload.
                          type: string
                      required:
                      - pod
                      - image
                      - differences
                      type: object
                    notLearned:
                      description: Some of what the container wrote and other pods
                        will not get.
                      items:
                        description: Something that a container wrote into its cache,
                          and that other pods will not get.
                        properties:
                          entry:
                            description: Its path in that tree, or . for the tree's
                              snapshot.
                            type: string
                          reason:
                            description: Why it is not learned.
                            type: string
                          tree:
                            description: The cache directory (tree) that it is in.
                            type: string
                        required:
                        - tree
                        - entry
                        - reason
                        type: object
                      type: array
                    owner:
                      description: The pod's owner, such as deployment/llama.
                      type: string
                    pullFailure:
                      description: A CamelCase word for why its node cannot pull the
                        learned entries, if it cannot.
                      type: string
                    ranWellAt:
                      description: When a container that started with the cache last
                        ran well.
                      type: number
                    sending:
                      default: 0
                      description: The number of entries that wait for the hub to
                        publish them.
                      type: integer
                    subject:
                      description: A hash of the container's spec, and of whether
                        it teaches.
                      type: string
                    trial:
                      description: The state of the container's latest cold trial.
                      enum:
                      - Running
                      - Passed
                      - Failed
                      type: string
                    trialAt:
                      default: 0
                      description: When the trial reached that state.
                      type: number
                    unproved:
                      default: 0
                      description: Those of them that are finished, and wait only
                        for the container to run well.
                      type: integer
                    waiting:
                      default: 0
                      description: The number of entries that wait for the container
                        to finish writing them, or to run well.
                      type: integer
                    whyCold:
                      description: Why the container gets none or only some of what
                        the cache has learned for its workload.
                      type: string
                    workload:
                      description: A hash of all that decides what the container compiles.
                        It is empty until the container exists.
                      type: string
                  required:
                  - name
                  - delivery
                  type: object
                type: array
              node:
                description: The name of the pod's node.
                type: string
              pod:
                description: The name of the pod.
                type: string
              volumes:
                description: The state of each of the pod's cache volumes.
                items:
                  description: The state of one of the pod's cache volumes.
                  properties:
                    cacheName:
                      description: The name of the cache that the volume requested.
                      type: string
                    choice:
                      description: Only the first of a pod's volumes to receive a
                        cache has this, because the others get the same digest.
                      properties:
                        cpu:
                          description: The node's CPU architecture.
                          type: string
                        gpus:
                          description: The kinds of GPU that the pod may use.
                          items:
                            description: A type of GPU, identified by its backend,
                              architecture and product.
                            properties:
                              arch:
                                description: The GPU's architecture, such as 90 or
                                  gfx942.
                                type: string
                              backend:
                                description: 'The GPU''s compiler backend: cuda for
                                  NVIDIA, or hip for AMD.'
                                type: string
                              cudaVersion:
                                description: The newest CUDA version that the GPU's
                                  driver supports. Unset if it is unknown.
                                type: string
                              product:
                                description: The GPU's product name, or its full gcnArchName
                                  on ROCm. Unset if it is unknown.
                                type: string
                              warpSize:
                                description: The number of threads in a warp (NVIDIA)
                                  or wavefront (AMD).
                                type: integer
                            required:
                            - backend
                            - arch
                            - warpSize
                            type: object
                          type: array
                        images:
                          description: The pod's container images, if the agent knew
                            them.
                          items:
                            type: string
                          type: array
                        pinned:
                          description: The digest that the pod asked for, if it named
                            one.
                          type: string
                      type: object
                    compilations:
                      default:
                        compiled: 0
                        incomplete: false
                        misses: []
                        unknown: 0
                      description: What the pod compiled, as inferred from the files
                        that it wrote to the volume.
                      properties:
                        compiled:
                          default: 0
                          description: The number of kernels, graphs and modules that
                            the pod had to compile.
                          type: integer
                        incomplete:
                          default: false
                          description: 'True if the counts may be too low: there were
                            too many files, or the volume was removed before its last
                            scan.'
                          type: boolean
                        misses:
                          description: The most frequent cache misses, grouped by
                            name and cause.
                          items:
                            description: A group of cache misses that have the same
                              name and the same cause.
                            properties:
                              cause:
                                description: A single word for the likely cause of
                                  the misses.
                                type: string
                              count:
                                description: The number of misses in this group.
                                type: integer
                              detail:
                                description: A human-readable explanation of the likely
                                  cause of the misses.
                                type: string
                              name:
                                description: The compiler's name for what was compiled.
                                type: string
                              role:
                                description: 'The type of what was compiled: kernel,
                                  graph, autotune, host module or module.'
                                type: string
                            required:
                            - role
                            - name
                            - count
                            - cause
                            - detail
                            type: object
                          type: array
                        seconds:
                          additionalProperties:
                            type: number
                          description: About how long the pod compiled, by the cache
                            directory (tree), as far as its files show that.
                          type: object
                        unknown:
                          default: 0
                          description: The number of written files that may or may
                            not be cache misses.
                          type: integer
                      type: object
                    delivery:
                      description: The name of the requested cache's TritonKernelCacheDelivery,
                        if one existed.
                      type: string
                    digest:
                      description: The digest of the cache image that the volume received.
                      type: string
                    filledAt:
                      description: When the cache was in place, in seconds since 1970.
                      type: number
                    gpus:
                      default: 0
                      description: The number of GPUs that the volume's container
                        has.
                      type: integer
                    hits:
                      default:
                        count: 0
                        gpuSeconds: 0
                        incomplete: false
                        seconds: 0
                        taught: []
                        untimed: 0
                      description: The kernels, graphs and modules that the pod opened
                        in the volume, and did not compile again.
                      properties:
                        count:
                          default: 0
                          description: The number of kernels, graphs and modules.
                          type: integer
                        gpuSeconds:
                          default: 0
                          description: That time, multiplied by the container's number
                            of GPUs.
                          type: number
                        incomplete:
                          default: false
                          description: True if the agent could not watch every entry
                            all the time, so the figures may be too low.
                          type: boolean
                        seconds:
                          default: 0
                          description: An estimate of the compile time that they saved.
                          type: number
                        taught:
                          description: The most expensive of those that were learned
                            from pods.
                          items:
                            description: A learned entry that the pod used, and the
                              pod that taught it.
                            properties:
                              image:
                                description: The workload image of that pod.
                                type: string
                              key:
                                description: The entry's key, by which `learn.deny`
                                  can withdraw it.
                                type: string
                              name:
                                description: The compiler's name for the entry.
                                type: string
                              node:
                                description: The node that sent the entry to the hub.
                                type: string
                              pod:
                                description: The pod that compiled the entry.
                                type: string
                              seconds:
                                description: About how long the entry took to compile.
                                type: number
                            required:
                            - name
                            - key
                            - pod
                            - image
                            - node
                            - seconds
                            type: object
                          type: array
                        untimed:
                          default: 0
                          description: How many of them count as no time, because
                            nothing records how long they took.
                          type: integer
                      type: object
                    learned:
                      default: 0
                      description: The number of entries that the cache had learned
                        from pods when the volume last received some.
                      type: integer
                    message:
                      description: A human-readable explanation of why the volume
                        is cold, or of another problem with it.
                      type: string
                    name:
                      description: The volume's name in the pod's spec.
                      type: string
                    overLimit:
                      default: false
                      description: True if the pod has written as much as the agent's
                        limit allows, or nearly so.
                      type: boolean
                    reason:
                      description: A CamelCase word for why the volume is cold, or
                        for another problem with it.
                      type: string
                    state:
                      description: Warm if the volume received the cache, and Cold
                        if it did not. Absent if the volume is optional and the image
                        does not have the requested tree.
                      enum:
                      - Warm
                      - Cold
                      - Absent
                      type: string
                    targets:
                      description: The hardware that the volume's content was compiled
                        for.
                      items:
                        type: string
                      type: array
                    teaches:
                      default: false
                      description: True if what the pod compiles into the volume is
                        added to the cache.
                      type: boolean
                    tree:
                      description: The cache directory (tree) that the volume requested
                        or received.
                      type: string
                    trees:
                      description: The cache directories (trees) that the volume received,
                        if it holds several.
                      items:
                        type: string
                      type: array
                    unpublished:
                      default: false
                      description: True while some of what the pod compiled has not
                        yet come back to its node in a segment.
                      type: boolean
                  required:
                  - name
                  - cacheName
                  - state
                  type: object
                type: array
            required:
            - pod
            - node
            - active
            type: object
        required:
        - status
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
    - jsonPath: .status.conditions[?(@.type=="Verified")].status
      name: Verified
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
    - jsonPath: .status.pods.total
      name: Pods
      type: integer
    - jsonPath: .status.pods.outdated
      name: Outdated
      type: integer
    - jsonPath: .status.pods.cold
      name: Cold
      priority: 1
      type: integer
    - jsonPath: .status.misses.compiled
      name: Compiled
      priority: 1
      type: integer
    - jsonPath: .status.digest
      name: Digest
      priority: 1
      type: string
    - jsonPath: .status.learned.entries
      name: Learned
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type=="UpToDate")].status
      name: Up-to-date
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
            description: The cache image to deliver, who must have signed it, and
              the nodes that prefetch it.
            properties:
              cacheImage:
                description: The cache image, by tag or digest, as made by `tkm push`.
                  It may be omitted only if `learn` is set.
                maxLength: 512
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: must be in a registry, not a local OCI layout
                  rule: '!self.startsWith(''oci:'') || self.startsWith(''oci://'')'
                - message: 'may not hold USER:PASSWORD@: use a pull secret'
                  rule: '!self.matches(''@.*/'')'
              imagePullSecrets:
                description: Docker-config Secrets for pulling the image. They are
                  read from the cache's namespace, or from the operator's namespace
                  for a cluster-scoped cache.
                items:
                  description: A reference to an object in the same namespace.
                  properties:
                    name:
                      description: The name of the referenced object.
                      maxLength: 253
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 16
                type: array
              learn:
                description: Lets pods with the label tkm.io/learn add what they compile
                  to the cache. A cluster cache cannot learn.
                properties:
                  deny:
                    description: The keys of entries to withdraw, and never to learn
                      again.
                    items:
                      maxLength: 512
                      minLength: 8
                      type: string
                    maxItems: 256
                    type: array
                  epoch:
                    default: 0
                    description: Raise this number to forget everything that was learned.
                      Pods that are running then no longer teach.
                    minimum: 0
                    type: integer
                    x-kubernetes-validations:
                    - message: cannot be lowered, or old pods would teach again
                      rule: self >= oldSelf
                  expireAfter:
                    default: 720h
                    description: An entry is dropped this long after it was learned
                      or last used.
                    maxLength: 16
                    pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$
                    type: string
                    x-kubernetes-validations:
                    - message: must be at least 1s
                      rule: duration(self) >= duration('1s')
                  forget:
                    description: Workloads and entries to compile and learn anew.
                      `tkm forget` adds to this.
                    items:
                      description: Drops what was learned for one workload, or under
                        one key. Unlike a denied entry, it can be learned again.
                      properties:
                        key:
                          description: The key of an entry, as for `deny`.
                          maxLength: 512
                          minLength: 8
                          type: string
                        until:
                          description: What was learned after this time stays. It
                            is in seconds since 1970.
                          type: number
                        workload:
                          description: The ID of a workload in the cache's status.
                          maxLength: 64
                          type: string
                      required:
                      - until
                      type: object
                    maxItems: 64
                    type: array
                  holdFollowers:
                    description: If set, only one pod of a ReplicaSet with a new workload
                      starts. The others wait until it is Ready and has taught the
                      cache, but no longer than this.
                    maxLength: 16
                    pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$
                    type: string
                    x-kubernetes-validations:
                    - message: must be at least 1s
                      rule: duration(self) >= duration('1s')
                  ignore:
                    description: The differences between pods that do not change what
                      they compile, such as args or env:RUN_ID. Pods that differ only
                      in these share their entries, so a wrong choice here can give
                      wrong results.
                    items:
                      maxLength: 200
                      type: string
                      x-kubernetes-validations:
                      - message: must be image, code, command, args, workingDir, envFrom,
                          gpus or leader, or else env, configMap, claim or annotation
                          with an optional name, as in env:RUN_ID
                        rule: self.matches('^(image|code|command|args|workingDir|envFrom|gpus|leader|(env|configMap|claim|annotation)(:.+)?)$')
                    maxItems: 64
                    type: array
                  maxSize:
                    default: 5Gi
                    description: The most that the learned entries may take when unpacked,
                      such as 5Gi. Beyond it, those that were used least recently
                      are dropped.
                    pattern: ^[0-9]{1,6}(\.[0-9]{1,3})?([KMGT]i|[kMGT])$
                    type: string
                    x-kubernetes-validations:
                    - message: must be more than zero
                      rule: quantity(self).compareTo(quantity('0')) > 0
                  output:
                    description: If set, what was learned is also pushed to a registry,
                      as an image that other caches can use.
                    properties:
                      image:
                        description: The image reference to push to. It must name
                          a tag, not a digest.
                        maxLength: 512
                        minLength: 1
                        type: string
                        x-kubernetes-validations:
                        - message: must be in a registry, not a local OCI layout
                          rule: '!self.startsWith(''oci:'') || self.startsWith(''oci://'')'
                        - message: 'may not hold USER:PASSWORD@: use a pull secret'
                          rule: '!self.matches(''@.*/'')'
                        - message: must name a tag, and no digest
                          rule: '!self.contains(''@'')'
                      pushSecret:
                        description: A Docker-config Secret with permission to push
                          to the image's repository.
                        properties:
                          name:
                            description: The name of the referenced object.
                            maxLength: 253
                            pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      signingKey:
                        description: 'A Secret with the key that signs the image:
                          cosign.key, and cosign.password if the key is encrypted.'
                        properties:
                          name:
                            description: The name of the referenced object.
                            maxLength: 253
                            pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                    required:
                    - image
                    type: object
                  serviceAccounts:
                    description: The service accounts whose pods may teach. Each of
                      them can put code into every pod that uses the cache.
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                    maxItems: 64
                    type: array
                type: object
              nodeSelector:
                additionalProperties:
                  type: string
                description: Selects the nodes that prefetch the cache. Other nodes
                  pull it on first use. If empty, all nodes prefetch it.
                type: object
              pollInterval:
                description: How often to check whether the tag has moved, such as
                  10m. If omitted, the tag is resolved once for each change of the
                  spec.
                maxLength: 16
                pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$
                type: string
                x-kubernetes-validations:
                - message: must be at least 1s
                  rule: duration(self) >= duration('1s')
              revisionHistoryLimit:
                default: 3
                description: The number of trusted digests that stay available to
                  pods, including the current one.
                maximum: 10
                minimum: 1
                type: integer
              revisionPolicy:
                default: BestMatch
                description: 'Which revision a new pod gets. With BestMatch, it may
                  be an earlier one that suits the pod''s image or GPU better. With
                  SpecOnly, it is the one that cacheImage names, or none: no earlier
                  revision is kept, even if an update fails.'
                enum:
                - BestMatch
                - SpecOnly
                type: string
              signers:
                description: The accepted signers. One of them must have signed the
                  image, as must any that the cluster's policy requires.
                items:
                  description: 'An accepted signer: either a public key, or an issuer
                    and a subject for keyless signatures.'
                  properties:
                    issuer:
                      description: The OIDC issuer of a keyless signature, such as
                        https://token.actions.githubusercontent.com.
                      maxLength: 512
                      type: string
                    publicKey:
                      description: The signer's public key in PEM format, as in cosign.pub.
                      maxLength: 4096
                      type: string
                    subject:
                      description: The email address or URI in a keyless signature's
                        certificate. A * matches any text.
                      maxLength: 512
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: a signer is either a publicKey, or an issuer with a subject
                    rule: has(self.publicKey) != has(self.issuer) && has(self.issuer)
                      == has(self.subject)
                maxItems: 16
                type: array
              trees:
                description: Cache directories that labelled pods get in addition
                  to those of the compilers that TKM knows.
                items:
                  description: A cache directory whose format TKM does not know, as
                    pushed with `--opaque NAME:VAR=DIR`.
                  properties:
                    env:
                      description: The environment variable that TKM sets to the directory's
                        path.
                      pattern: ^[A-Za-z_][A-Za-z0-9_]{0,127}$
                      type: string
                    name:
                      description: The name of the cache directory (tree) in the image.
                      maxLength: 32
                      pattern: ^[a-z0-9]([a-z0-9-]{0,30}[a-z0-9])?$
                      type: string
                      x-kubernetes-validations:
                      - message: that name is reserved
                        rule: '!(self in [''triton'', ''inductor'', ''vllm'', ''opaque''])'
                    path:
                      description: The path at which the directory is mounted. It
                        should be the path at which the directory was captured.
                      maxLength: 1024
                      pattern: ^/[^:]+$
                      type: string
                  required:
                  - name
                  - env
                  - path
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              validateSignature:
                description: Whether the image's signature is verified. If omitted,
                  it is verified when this cache or the cluster's policy names a signer.
                  False ignores this cache's signers, but does not override the cluster's
                  policy.
                type: boolean
            type: object
            x-kubernetes-validations:
            - message: cacheImage or learn is required
              rule: has(self.cacheImage) || has(self.learn)
          status:
            description: The state of the cache, as observed by the operator.
            properties:
              conditions:
                description: Resolved, Verified, Ready, Degraded and UpToDate. With
                  `learn`, also Learning, Durable and Exported. After a cold trial,
                  also Suspect.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The reason for the status, as a sentence for people
                        to read.
                      type: string
                    observedGeneration:
                      description: The generation of the object that the condition
                        is based on.
                      type: integer
                    reason:
                      description: The reason for the status, as one CamelCase word
                        for programs to read.
                      type: string
                    status:
                      description: Whether the condition is True, False or Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The type of the condition, such as Ready.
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
                description: The newest trusted digest of the image. If an update
                  fails, pods continue to get this digest.
                type: string
              gaps:
                description: The kinds of GPU that only an earlier revision serves.
                items:
                  description: A kind of GPU that the current digest has nothing for,
                    although an earlier revision has.
                  properties:
                    digest:
                      description: The newest revision that fits this GPU.
                      type: string
                    gpu:
                      description: The kind of GPU.
                      type: string
                    nodes:
                      description: The number of selected nodes that have this GPU.
                      type: integer
                  required:
                  - gpu
                  - digest
                  - nodes
                  type: object
                type: array
              lastSynced:
                description: The time at which the image last resolved to a new digest,
                  or for a changed spec. A poll that finds the same digest does not
                  update it.
                format: date-time
                type: string
              learned:
                description: How much the cache has learned, if `learn` is set.
                properties:
                  bytes:
                    default: 0
                    description: The unpacked size of the learned entries.
                    type: integer
                  digest:
                    description: The digest of the image that was last pushed to `learn.output`.
                    type: string
                  entries:
                    default: 0
                    description: The number of learned entries, such as kernels, Inductor's
                      files, vLLM's ranks and snapshots of whole trees.
                    type: integer
                  hubNamespace:
                    description: The namespace of the hub, if that serves the image.
                    type: string
                  image:
                    description: The image of all that the cache has learned, if it
                      is in a registry.
                    type: string
                  lost:
                    description: The number of entries that the hub lost this week,
                      which no node has given back and no pod has taught anew.
                    type: integer
                  room:
                    description: The most that the entries may take, if other caches
                      leave this one less than its maxSize.
                    type: integer
                  unmatchedDenials:
                    description: The keys in `learn.deny` that have matched no entry,
                      so they may be mistyped.
                    items:
                      type: string
                    type: array
                  waiting:
                    description: What is not published yet, if anything.
                    properties:
                      forCompiler:
                        default: 0
                        description: Those that a compiler is still writing.
                        type: integer
                      forHub:
                        default: 0
                        description: Those that are on their way through the hub.
                        type: integer
                      forProof:
                        default: 0
                        description: Those whose container has yet to pass a readiness
                          probe, exit with 0, or run for a minute.
                        type: integer
                    type: object
                  workloads:
                    description: The workloads that the cache has learned from, with
                      the most recently used first.
                    items:
                      description: What a cache holds that one workload taught.
                      properties:
                        bytes:
                          description: Their unpacked size.
                          type: integer
                        entries:
                          description: The number of entries.
                          type: integer
                        id:
                          description: A hash of all that decides what the workload
                            compiles. It is unknown for the entries of an earlier
                            release.
                          type: string
                        image:
                          description: That pod's image.
                          type: string
                        lastUsed:
                          description: About when a pod last used them.
                          format: date-time
                          type: string
                        learnedAt:
                          description: When the hub accepted the newest of them, in
                            seconds since 1970.
                          type: number
                        pod:
                          description: The pod that taught last.
                          type: string
                        seconds:
                          description: About how long they took to compile.
                          type: number
                        target:
                          description: The hardware of that pod.
                          type: string
                        trees:
                          description: The compilers' cache directories (trees) that
                            have entries.
                          items:
                            type: string
                          type: array
                      required:
                      - id
                      - pod
                      - image
                      - target
                      - trees
                      - entries
                      - bytes
                      - seconds
                      - learnedAt
                      - lastUsed
                      type: object
                    type: array
                type: object
              misses:
                description: How much the cache's pods compiled. `tkm explain POD`
                  shows the causes.
                properties:
                  compiled:
                    default: 0
                    description: The total number of kernels, graphs and modules that
                      those pods compiled.
                    type: integer
                  pods:
                    default: 0
                    description: The number of pods that had to compile.
                    type: integer
                  uncertain:
                    default: 0
                    description: The number of pods that wrote files which may or
                      may not be misses, or too many files to scan.
                    type: integer
                type: object
              nodes:
                description: How many of the selected nodes hold the current digest,
                  and how many cannot.
                properties:
                  failed:
                    default: 0
                    description: The number of selected nodes that could not pull
                      the image or could not discover their GPUs.
                    type: integer
                  incompatible:
                    default: 0
                    description: The number of selected nodes whose hardware matches
                      nothing in the image.
                    type: integer
                  ready:
                    default: 0
                    description: The number of selected nodes that hold the current
                      digest.
                    type: integer
                  total:
                    default: 0
                    description: The number of nodes that match nodeSelector and run
                      a live agent.
                    type: integer
                type: object
              observedGeneration:
                description: The generation of the spec that this status describes.
                type: integer
              pods:
                description: How many pods use the cache now, and how many started
                  without it.
                properties:
                  cold:
                    default: 0
                    description: The number of pods that requested the cache and started
                      without it.
                    type: integer
                  outdated:
                    default: 0
                    description: The number of pods that would get another digest
                      if they were started again.
                    type: integer
                  total:
                    default: 0
                    description: The number of pods, warm or cold.
                    type: integer
                  using:
                    default: 0
                    description: The number of pods that started with the cache.
                    type: integer
                type: object
              revisions:
                description: The trusted digests that are available to pods, newest
                  first.
                items:
                  description: A trusted digest of the cache image that is available
                    to pods.
                  properties:
                    builtFor:
                      description: The workload images that compiled this revision,
                        if the cache image records them.
                      items:
                        type: string
                      type: array
                    digest:
                      description: The digest of the cache image.
                      type: string
                    warnings:
                      description: Warnings about the cache image, such as a label
                        that disagrees with its content.
                      items:
                        type: string
                      type: array
                  required:
                  - digest
                  type: object
                type: array
              savings:
                description: How often the cache has hit, and about how much time
                  that saved.
                properties:
                  compileGpuSeconds:
                    default: 0
                    description: That time, multiplied by each pod's number of GPUs.
                    type: number
                  compileGpuSecondsByOwner:
                    additionalProperties:
                      type: number
                    description: The part of `compileGpuSeconds` of each of up to
                      20 owners of pods, such as deployment/llama.
                    type: object
                  compileSeconds:
                    default: 0
                    description: An estimate of the time that the misses took.
                    type: number
                  gpuSeconds:
                    default: 0
                    description: That time, multiplied by each pod's number of GPUs.
                    type: number
                  hits:
                    default: 0
                    description: The number of kernels, graphs and modules that pods
                      loaded from the cache.
                    type: integer
                  misses:
                    default: 0
                    description: The number of kernels, graphs and modules that pods
                      compiled.
                    type: integer
                  repeatedSeconds:
                    default: 0
                    description: The time that teachers spent in this epoch on compiling
                      entries that another pod had compiled too.
                    type: number
                  seconds:
                    default: 0
                    description: An estimate of the compile time that the hits saved.
                    type: number
                  secondsByWorkload:
                    additionalProperties:
                      type: number
                    description: The saved seconds of the workloads in `learned.workloads`.
                    type: object
                type: object
              targets:
                description: The hardware that the current digest was compiled for.
                items:
                  description: The hardware that a cache was compiled for.
                  properties:
                    arch:
                      description: The GPU architecture, such as 90 or gfx942. If
                        the backend is cpu, the CPU architecture, such as amd64.
                      type: string
                    backend:
                      description: 'The compiler backend: cuda for NVIDIA GPUs, hip
                        for AMD GPUs, or cpu for a cache that needs no GPU.'
                      type: string
                    cpuArch:
                      description: The CPU architecture that the cache needs, such
                        as amd64. Set only if the cache contains host code.
                      type: string
                    family:
                      description: True if the cache also runs on later GPUs of the
                        same family. For example, sm_100f code runs on sm_103.
                      type: boolean
                    product:
                      description: The GPU's product name, or its full gcnArchName
                        on ROCm. Set only if the cache depends on the product.
                      type: string
                    warpSize:
                      description: The number of threads in a warp (NVIDIA) or wavefront
                        (AMD).
                      type: integer
                  required:
                  - backend
                  - arch
                  type: object
                type: array
              trees:
                description: The cache directories (trees) in the current digest.
                items:
                  description: A cache directory (tree) in the image.
                  properties:
                    env:
                      description: The environment variable that points the compiler
                        at the tree.
                      type: string
                    kind:
                      description: 'The tree''s format: triton, inductor, vllm, sglang
                        or opaque.'
                      type: string
                    name:
                      description: The tree's name, by which a volume requests it.
                      type: string
                    path:
                      description: The path at which the tree was captured. It is
                        set only if the cache works at no other path.
                      type: string
                  required:
                  - name
                  - kind
                  - env
                  type: object
                type: array
              trials:
                description: The workloads that failed with the cache in the last
                  day, and what came of starting them cold.
                items:
                  description: One workload that failed twice in a row with the cache,
                    and what came of starting it cold.
                  properties:
                    mustLast:
                      default: 0
                      description: If the containers failed after they had run well,
                        the seconds that a cold one must last before it has passed.
                      type: number
                    pod:
                      description: The pod whose failure or cold start led to that
                        state.
                      type: string
                    setAside:
                      description: What the workload started without.
                      properties:
                        digest:
                          description: The digest of the cache image, if the container
                            got one.
                          type: string
                        entries:
                          default: 0
                          description: The number of learned entries.
                          type: integer
                        learnedUntil:
                          default: 0
                          description: When the newest of them was learned, in seconds
                            since 1970.
                          type: number
                        teachers:
                          description: Some of the pods that taught them.
                          items:
                            type: string
                          type: array
                      type: object
                    since:
                      description: When the trial reached that state, in seconds since
                        1970.
                      type: number
                    state:
                      description: Suspected until a cold start has ended or run well.
                        Healed if it ran well, and what it compiled has replaced the
                        learned entries. Bypassed if it ran well but can replace nothing,
                        so the workload keeps starting cold. Cleared if it failed
                        too, so the cache was not the cause.
                      enum:
                      - Suspected
                      - Healed
                      - Bypassed
                      - Cleared
                      type: string
                    subject:
                      description: A hash of the container's spec, and of whether
                        it teaches.
                      type: string
                    workload:
                      description: A hash of all that decides what the container compiles.
                      type: string
                  required:
                  - subject
                  - workload
                  - state
                  - since
                  - pod
                  - setAside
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
  name: tkm-hub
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
  namespace: tkm-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-hub-proxy-role
  namespace: tkm-system
rules:
- apiGroups:
  - ""
  resourceNames:
  - https:tkm-hub:hub
  resources:
  - services/proxy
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
  namespace: tkm-system
rules:
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - create
  - patch
  - delete
- apiGroups:
  - rbac.authorization.k8s.io
  resourceNames:
  - tkm-agent-credentials-role
  resources:
  - roles
  verbs:
  - list
  - watch
  - patch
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
  - get
  - delete
- apiGroups:
  - ""
  resources:
  - persistentvolumeclaims
  verbs:
  - list
  - watch
  - create
  - patch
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
kind: Role
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-operator-webhook-role
  namespace: tkm-system
rules:
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - create
- apiGroups:
  - ""
  resourceNames:
  - tkm-operator-webhook-certificate
  resources:
  - secrets
  verbs:
  - patch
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
  - tkm.io
  resources:
  - tritonkernelcachereports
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
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaims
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
  name: tkm-hub-role
rules:
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcachelearnings
  - tritonkernelcachenodeaccesses
  verbs:
  - list
  - watch
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcachelearnings/status
  verbs:
  - get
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
  - tritonkernelcachebuilds
  - tritonkernelcachereports
  verbs:
  - list
  - watch
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcaches/status
  - tritonkernelcacheclusters/status
  - tritonkernelcachebuilds/status
  verbs:
  - get
  - patch
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcachedeliveries
  - tritonkernelcachelearnings
  - tritonkernelcachenodeaccesses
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
  - resource.k8s.io
  resources:
  - deviceclasses
  verbs:
  - list
- apiGroups:
  - storage.k8s.io
  resources:
  - storageclasses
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
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcaches
  verbs:
  - create
  - patch
  - delete
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
  - list
  - watch
  - create
  - delete
- apiGroups:
  - apps
  resources:
  - deployments
  - statefulsets
  verbs:
  - get
- apiGroups:
  - batch
  resources:
  - jobs/status
  verbs:
  - patch
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - list
  - watch
  - patch
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - list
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
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
  name: tkm-operator-tritonkernelcachebuild-editor-role
rules:
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcachebuilds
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
  name: tkm-operator-tritonkernelcachebuild-viewer-role
rules:
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcachebuilds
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
  name: tkm-operator-tritonkernelcachelearning-editor-role
rules:
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcachelearnings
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
  name: tkm-operator-tritonkernelcachelearning-viewer-role
rules:
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcachelearnings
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
  name: tkm-operator-tritonkernelcachenodeaccess-editor-role
rules:
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcachenodeaccesses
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
  name: tkm-operator-tritonkernelcachenodeaccess-viewer-role
rules:
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcachenodeaccesses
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
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-operator-tritonkernelcachereport-editor-role
rules:
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcachereports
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
  name: tkm-operator-tritonkernelcachereport-viewer-role
rules:
- apiGroups:
  - tkm.io
  resources:
  - tritonkernelcachereports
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
  name: tkm-operator-webhook-role
rules:
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - tkm-operator-mutating-webhook-configuration
  resources:
  - mutatingwebhookconfigurations
  verbs:
  - list
  - watch
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-agent-credentials-rolebinding
  namespace: tkm-system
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
  namespace: tkm-system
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
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-operator-webhook-rolebinding
  namespace: tkm-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tkm-operator-webhook-role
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
  name: tkm-agent-metrics-auth-rolebinding
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tkm-operator-metrics-auth-role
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
  name: tkm-hub-metrics-auth-rolebinding
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tkm-operator-metrics-auth-role
subjects:
- kind: ServiceAccount
  name: tkm-hub
  namespace: tkm-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-hub-rolebinding
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tkm-hub-role
subjects:
- kind: ServiceAccount
  name: tkm-hub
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-operator-webhook-rolebinding
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tkm-operator-webhook-role
subjects:
- kind: ServiceAccount
  name: tkm-operator-controller-manager
  namespace: tkm-system
---
apiVersion: v1
data:
  config.yaml: |
    # Read by the operator and the agents. docs/reference.md lists every key.
    logging:
      level: info
      format: json
kind: ConfigMap
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-config-74h2kh57m9
  namespace: tkm-system
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-hub
  namespace: tkm-system
spec:
  ports:
  - name: hub
    port: 8444
    targetPort: hub
  selector:
    app.kubernetes.io/component: hub
    app.kubernetes.io/name: tkm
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
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-operator-webhook-service
  namespace: tkm-system
spec:
  ports:
  - name: https
    port: 443
    targetPort: 9443
  selector:
    app.kubernetes.io/component: operator
    app.kubernetes.io/name: tkm
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/component: hub
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-hub
  namespace: tkm-system
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: hub
      app.kubernetes.io/name: tkm
  strategy:
    type: Recreate
  template:
    metadata:
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: tmp
      labels:
        app.kubernetes.io/component: hub
        app.kubernetes.io/name: tkm
    spec:
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - preference:
              matchExpressions:
              - key: nvidia.com/gpu.present
                operator: DoesNotExist
            weight: 100
      containers:
      - args:
        - --config=/etc/tkm/config/config.yaml
        - --metrics-bind-address=:8443
        - --health-probe-bind-address=:8081
        command:
        - tkm-hub
        env:
        - name: TKM_POD_NAME
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
        - name: TKM_HOST
          valueFrom:
            fieldRef:
              fieldPath: status.podIP
        image: tkm:0.2.0
        livenessProbe:
          httpGet:
            path: /healthz
            port: probes
          periodSeconds: 20
          timeoutSeconds: 5
        name: hub
        ports:
        - containerPort: 8444
          name: hub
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
            memory: 2Gi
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
        - mountPath: /var/lib/tkm-hub
          name: data
        - mountPath: /etc/tkm/learning
          name: learning-login
          readOnly: true
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: tkm-hub
      terminationGracePeriodSeconds: 15
      volumes:
      - configMap:
          name: tkm-config-74h2kh57m9
        name: config
      - emptyDir: {}
        name: tmp
      - emptyDir: {}
        name: data
      - name: learning-login
        secret:
          optional: true
          secretName: tkm-learning-push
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
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: tmp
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
        - --webhook-bind-address=:9443
        - --credentials-role=tkm-agent-credentials-role
        command:
        - tkm-operator
        env:
        - name: TKM_POD_NAME
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
        image: tkm:0.2.0
        lifecycle:
          preStop:
            sleep:
              seconds: 3
        livenessProbe:
          httpGet:
            path: /healthz
            port: probes
          periodSeconds: 20
          timeoutSeconds: 5
        name: manager
        ports:
        - containerPort: 9443
          name: webhook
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
        - mountPath: /var/run/secrets/tkm.io/hub
          name: hub-token
          readOnly: true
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
          name: tkm-config-74h2kh57m9
        name: config
      - emptyDir: {}
        name: tmp
      - name: hub-token
        projected:
          sources:
          - serviceAccountToken:
              audience: tkm-hub
              expirationSeconds: 3600
              path: token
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
      - tritonkernelcachereports
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - nodes
  validations:
  - expression: |-
      request.resource.resource == 'tritonkernelcachereports'

        ? object.status.node in variables.nodes && (oldObject == null || oldObject.status.node in variables.nodes)
        : object.metadata.name in variables.nodes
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
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-build-author
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: oldObject == null || object.spec != oldObject.spec || object.metadata.?annotations[?'tkm.io/retry']
      != oldObject.metadata.?annotations[?'tkm.io/retry']
    name: new-spec-or-retry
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
      - tritonkernelcachebuilds
  validations:
  - expression: authorizer.group('batch').resource('jobs').namespace(request.namespace).check('create').allowed()
    message: a build runs Jobs, so its author must be allowed to create Jobs in its
      namespace
    reason: Forbidden
  - expression: |-
      !has(object.spec.cacheName) || (

        authorizer.group('tkm.io').resource('tritonkernelcaches').namespace(request.namespace).check('create').allowed())
    message: cacheName creates a cache, so the build's author must be allowed to create
      TritonKernelCaches
    reason: Forbidden
  - expression: |-
      !has(object.spec.workloadRef) || (

        authorizer.group(object.spec.workloadRef.kind == 'Job' ? 'batch' : 'apps')
          .resource(object.spec.workloadRef.kind.lowerAscii() + 's')
          .namespace(request.namespace).name(object.spec.workloadRef.name).check('get').allowed())
    message: a build copies the template of its workloadRef, so its author must be
      allowed to get that workload
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-output-author
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: |-
      object.spec.?learn.?output.hasValue() && (oldObject == null ||

        object.spec.learn.?output != oldObject.spec.?learn.?output ||
        object.spec.learn.?serviceAccounts != oldObject.spec.?learn.?serviceAccounts)
    name: new-output-or-teachers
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
      - tritonkernelcaches
  validations:
  - expression: |-
      !has(object.spec.learn.output.pushSecret) || variables.mayRunJobs || authorizer.group('').resource('secrets').namespace(request.namespace)

        .name(object.spec.learn.output.pushSecret.name).check('get').allowed()
    message: the author of learn.output.pushSecret must be allowed to get that Secret,
      or to create Jobs
    reason: Forbidden
  - expression: |-
      !has(object.spec.learn.output.signingKey) || variables.mayRunJobs || authorizer.group('').resource('secrets').namespace(request.namespace)

        .name(object.spec.learn.output.signingKey.name).check('get').allowed()
    message: the author of learn.output.signingKey must be allowed to get that Secret,
      or to create Jobs
    reason: Forbidden
  variables:
  - expression: authorizer.group('batch').resource('jobs').namespace(request.namespace).check('create').allowed()
    name: mayRunJobs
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
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-build-author
spec:
  policyName: tkm-build-author
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-output-author
spec:
  policyName: tkm-output-author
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
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
      containers:
      - args:
        - --config=/etc/tkm/config/config.yaml
        - --metrics-bind-address=:8443
        - --health-probe-bind-address=:9808
        - --heartbeat-period=0
        - --host-root=/host
        - --runtime-socket=/host/run/containerd/containerd.sock
        - --runtime-socket=/host/run/crio/crio.sock
        - --runtime-socket=/host/run/k3s/containerd/containerd.sock
        - --runtime-socket=/host/run/k0s/containerd.sock
        - --runtime-socket=/host/var/snap/microk8s/common/run/containerd.sock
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
        image: tkm:0.2.0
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
            cpu: 100m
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
        - mountPath: /var/run/secrets/tkm.io/hub
          name: hub-token
          readOnly: true
        - mountPath: /etc/tkm/learning
          name: learning-login
          readOnly: true
        - mountPath: /host
          mountPropagation: HostToContainer
          name: host
          readOnly: true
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
          name: tkm-config-74h2kh57m9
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
      - hostPath:
          path: /
          type: Directory
        name: host
      - name: hub-token
        projected:
          sources:
          - serviceAccountToken:
              audience: tkm-hub
              expirationSeconds: 3600
              path: token
      - name: learning-login
        secret:
          optional: true
          secretName: tkm-learning-pull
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  labels:
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: tkm
    app.kubernetes.io/part-of: tkm
  name: tkm-operator-mutating-webhook-configuration
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: tkm-operator-webhook-service
      namespace: tkm-system
      path: /label-gpu-pod
  failurePolicy: Ignore
  name: learning-namespaces.tkm.io
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - tkm-system
    - key: tkm.io/learn
      operator: In
      values:
      - "true"
  objectSelector:
    matchExpressions:
    - key: tkm.io/learn
      operator: DoesNotExist
    - key: tkm.io/cache
      operator: DoesNotExist
    - key: tkm.io/skip
      operator: NotIn
      values:
      - "true"
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - v1
    operations:
    - CREATE
    resources:
    - pods
  sideEffects: None
  timeoutSeconds: 2
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: tkm-operator-webhook-service
      namespace: tkm-system
      path: /mutate-v1-pod
  failurePolicy: Ignore
  name: pods.tkm.io
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - tkm-system
  objectSelector:
    matchExpressions:
    - key: tkm.io/cache
      operator: Exists
  reinvocationPolicy: IfNeeded
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - v1
    operations:
    - CREATE
    resources:
    - pods
  sideEffects: None
  timeoutSeconds: 5
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: tkm-operator-webhook-service
      namespace: tkm-system
      path: /mutate-v1-pod
  failurePolicy: Ignore
  name: learning-pods.tkm.io
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - tkm-system
  objectSelector:
    matchExpressions:
    - key: tkm.io/learn
      operator: Exists
    - key: tkm.io/cache
      operator: DoesNotExist
  reinvocationPolicy: IfNeeded
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - v1
    operations:
    - CREATE
    resources:
    - pods
  sideEffects: None
  timeoutSeconds: 5
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: tkm-operator-webhook-service
      namespace: tkm-system
      path: /mutate-hub
  failurePolicy: Ignore
  name: hub-volume.tkm.io
  objectSelector:
    matchLabels:
      app.kubernetes.io/component: hub
      app.kubernetes.io/name: tkm
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - v1
    operations:
    - CREATE
    resources:
    - pods
  sideEffects: None
  timeoutSeconds: 5
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: tkm-operator-webhook-service
      namespace: tkm-system
      path: /warn
  failurePolicy: Ignore
  matchConditions:
  - expression: '!has(object.metadata.ownerReferences) && !request.userInfo.username.startsWith(''system:serviceaccount:kube-system:'')'
    name: not-written-by-a-controller
  - expression: |-
      [object.metadata, object.spec.?template.metadata.orValue({}),

        object.spec.?jobTemplate.spec.template.metadata.orValue({})].exists(metadata,
          ['labels', 'annotations'].exists(field,
            ['tkm.io/cache', 'tkm.io/learn'].exists(key, key in metadata[?field].orValue({}))))
    name: mentions-a-label
  name: label-warnings.tkm.io
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - tkm-system
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - v1
    operations:
    - CREATE
    resources:
    - pods
  - apiGroups:
    - apps
    - batch
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - deployments
    - replicasets
    - statefulsets
    - daemonsets
    - jobs
    - cronjobs
  sideEffects: None
  timeoutSeconds: 2
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: tkm-operator-webhook-service
      namespace: tkm-system
      path: /warn
  failurePolicy: Ignore
  matchConditions:
  - expression: size(object.spec.?cacheName.orValue(object.metadata.name)) > 63
    name: too-long-for-a-label
  name: name-warnings.tkm.io
  rules:
  - apiGroups:
    - tkm.io
    apiVersions:
    - v1alpha1
    operations:
    - CREATE
    - UPDATE
    resources:
    - tritonkernelcaches
    - tritonkernelcacheclusters
    - tritonkernelcachebuilds
  sideEffects: None
  timeoutSeconds: 2
