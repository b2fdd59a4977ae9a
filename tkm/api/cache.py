"""TritonKernelCache and TritonKernelCacheCluster, with which users declare caches."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from tkm.api.learning import Forget, LearnedWorkload
from tkm.api.names import API_VERSION
from tkm.api.signer import CheckedSigner
from tkm.api.trial import Trial
from tkm.caches.targets import Target
from tkm.images.model import TREE_NAME, VARIABLE_NAME
from tkm.kube import Condition, KeyedBy, LabelSelector, Model, ResourceWithStatus, Rule, Time

ImageReference = Annotated[
    str,
    Field(min_length=1, max_length=512),
    Rule("!self.startsWith('oci:') || self.startsWith('oci://')", "must be in a registry, not a local OCI layout"),
    Rule("!self.matches('@.*/')", "may not hold USER:PASSWORD@: use a pull secret"),
]
Duration = Annotated[
    str,
    Field(pattern=r"^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$", max_length=16),
    Rule("duration(self) >= duration('1s')", "must be at least 1s"),
]
ObjectName = Annotated[str, Field(max_length=253, pattern=r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$")]


class NameReference(Model):
    """A reference to an object in the same namespace."""

    name: ObjectName
    """The name of the referenced object."""


class OpaqueTree(Model):
    """A cache directory whose format TKM does not know, as pushed with `--opaque NAME:VAR=DIR`."""

    name: Annotated[
        str,
        Field(pattern=f"^{TREE_NAME}$", max_length=32),
        Rule("!(self in ['triton', 'inductor', 'vllm', 'opaque'])", "that name is reserved"),
    ]
    """The name of the cache directory (tree) in the image."""
    env: Annotated[str, Field(pattern=f"^{VARIABLE_NAME}$")]
    """The environment variable that TKM sets to the directory's path."""
    path: Annotated[str, Field(pattern="^/[^:]+$", max_length=1024)]
    """The path at which the directory is mounted. It should be the path at which the directory was captured."""


OpaqueTrees = Annotated[tuple[OpaqueTree, ...], Field(max_length=16), KeyedBy("name")]


class LearnOutput(Model):
    """Where a learning cache keeps an image of all that it has learned."""

    image: Annotated[ImageReference, Rule("!self.contains('@')", "must name a tag, and no digest")]
    """The image reference to push to. It must name a tag, not a digest."""
    push_secret: NameReference | None = None
    """A Docker-config Secret with permission to push to the image's repository."""
    signing_key: NameReference | None = None
    """A Secret with the key that signs the image: cosign.key, and cosign.password if the key is encrypted."""


_FACTORS = "image|code|command|args|workingDir|envFrom|gpus|leader|(env|configMap|claim|annotation)(:.+)?"
_Factor = Annotated[
    str,
    Field(max_length=200),
    Rule(
        f"self.matches('^({_FACTORS})$')",
        "must be image, code, command, args, workingDir, envFrom, gpus or leader, or else env, configMap, claim or "
        "annotation with an optional name, as in env:RUN_ID",
    ),
]


class LearnSpec(Model):
    """Which pods add what they compile to the cache, and how much the cache keeps."""

    service_accounts: Annotated[tuple[ObjectName, ...], Field(max_length=64)] = ()
    """The service accounts whose pods may teach. Each of them can put code into every pod that uses the cache."""
    max_size: Annotated[
        str,
        Field(pattern=r"^[0-9]{1,6}(\.[0-9]{1,3})?([KMGT]i|[kMGT])$"),
        Rule("quantity(self).compareTo(quantity('0')) > 0", "must be more than zero"),
    ] = "5Gi"
    """The most that the learned entries may take when unpacked, such as 5Gi. Beyond it, those that were used
    least recently are dropped.
    """
    expire_after: Duration = "720h"
    """An entry is dropped this long after it was learned or last used."""
    deny: Annotated[tuple[Annotated[str, Field(min_length=8, max_length=512)], ...], Field(max_length=256)] = ()
    """The keys of entries to withdraw, and never to learn again."""
    forget: Annotated[tuple[Forget, ...], Field(max_length=64)] = ()
    """Workloads and entries to compile and learn anew. `tkm forget` adds to this."""
    ignore: Annotated[tuple[_Factor, ...], Field(max_length=64)] = ()
    """The differences between pods that do not change what they compile, such as args or env:RUN_ID. Pods that differ
    only in these share their entries, so a wrong choice here can give wrong results.
    """
    epoch: Annotated[int, Field(ge=0), Rule("self >= oldSelf", "cannot be lowered, or old pods would teach again")] = 0
    """Raise this number to forget everything that was learned. Pods that are running then no longer teach."""
    hold_followers: Duration | None = None
    """If set, only one pod of a ReplicaSet with a new workload starts. The others wait until it is Ready and has taught
    the cache, but no longer than this.
    """
    output: LearnOutput | None = None
    """If set, what was learned is also pushed to a registry, as an image that other caches can use."""


class CacheSpec(Model):
    """The cache image to deliver, who must have signed it, and the nodes that prefetch it."""

    cache_image: ImageReference | None = None
    """The cache image, by tag or digest, as made by `tkm push`. It may be omitted only if `learn` is set."""
    learn: LearnSpec | None = None
    """Lets pods with the label tkm.io/learn add what they compile to the cache. A cluster cache cannot learn."""
    validate_signature: bool | None = None
    """Whether the image's signature is verified. If omitted, it is verified when this cache or the cluster's policy
    names a signer. False ignores this cache's signers, but does not override the cluster's policy.
    """
    signers: Annotated[tuple[CheckedSigner, ...], Field(max_length=16)] = ()
    """The accepted signers. One of them must have signed the image, as must any that the cluster's policy requires."""
    image_pull_secrets: Annotated[tuple[NameReference, ...], Field(max_length=16)] = ()
    """Docker-config Secrets for pulling the image. They are read from the cache's namespace, or from the operator's
    namespace for a cluster-scoped cache.
    """
    revision_history_limit: Annotated[int, Field(ge=1, le=10)] = 3
    """The number of trusted digests that stay available to pods, including the current one."""
    revision_policy: Literal["BestMatch", "SpecOnly"] = "BestMatch"
    """Which revision a new pod gets. With BestMatch, it may be an earlier one that suits the pod's image or GPU better.
    With SpecOnly, it is the one that cacheImage names, or none: no earlier revision is kept, even if an update fails.
    """
    trees: OpaqueTrees = ()
    """Cache directories that labelled pods get in addition to those of the compilers that TKM knows."""
    node_selector: Mapping[str, str] = {}
    """Selects the nodes that prefetch the cache. Other nodes pull it on first use. If empty, all nodes prefetch it."""
    poll_interval: Duration | None = None
    """How often to check whether the tag has moved, such as 10m. If omitted, the tag is resolved once for each change
    of the spec.
    """


class ClusterCacheSpec(CacheSpec):
    """The cache image to deliver, who must have signed it, the nodes that prefetch it, and who may use it."""

    namespace_selector: LabelSelector | None = None
    """Selects the namespaces whose pods may use the cache. If omitted, all namespaces may use it."""


class RevisionSummary(Model):
    """A trusted digest of the cache image that is available to pods."""

    digest: str
    """The digest of the cache image."""
    built_for: tuple[str, ...] = ()
    """The workload images that compiled this revision, if the cache image records them."""
    warnings: tuple[str, ...] = ()
    """Warnings about the cache image, such as a label that disagrees with its content."""


class TreeSummary(Model):
    """A cache directory (tree) in the image."""

    name: str
    """The tree's name, by which a volume requests it."""
    kind: str
    """The tree's format: triton, inductor, vllm, sglang or opaque."""
    env: str
    """The environment variable that points the compiler at the tree."""
    path: str | None = None
    """The path at which the tree was captured. It is set only if the cache works at no other path."""


class Gap(Model):
    """A kind of GPU that the current digest has nothing for, although an earlier revision has."""

    gpu: str
    """The kind of GPU."""
    digest: str
    """The newest revision that fits this GPU."""
    nodes: int
    """The number of selected nodes that have this GPU."""

    def __str__(self) -> str:
        return (
            f"the current digest has nothing for {self.gpu}, so pods on {self.nodes} nodes get {self.digest} for as "
            "long as that revision is kept: add the target to the image, or leave those nodes out with nodeSelector"
        )


class NodeCounts(Model):
    """Counts of the nodes that match nodeSelector and run a live agent."""

    total: int = 0
    """The number of nodes that match nodeSelector and run a live agent."""
    ready: int = 0
    """The number of selected nodes that hold the current digest."""
    incompatible: int = 0
    """The number of selected nodes whose hardware matches nothing in the image."""
    failed: int = 0
    """The number of selected nodes that could not pull the image or could not discover their GPUs."""


class PodCounts(Model):
    """Counts of the pods that have a volume of this cache mounted."""

    total: int = 0
    """The number of pods, warm or cold."""
    using: int = 0
    """The number of pods that started with the cache."""
    outdated: int = 0
    """The number of pods that would get another digest if they were started again."""
    cold: int = 0
    """The number of pods that requested the cache and started without it."""


class MissCounts(Model):
    """Counts of the cache misses in the cache's pods that still exist, warm or cold."""

    pods: int = 0
    """The number of pods that had to compile."""
    compiled: int = 0
    """The total number of kernels, graphs and modules that those pods compiled."""
    uncertain: int = 0
    """The number of pods that wrote files which may or may not be misses, or too many files to scan."""


class Waiting(Model):
    """The numbers of entries that pods have compiled, and that are not published yet."""

    for_compiler: int = 0
    """Those that a compiler is still writing."""
    for_proof: int = 0
    """Those whose container has yet to pass a readiness probe, exit with 0, or run for a minute."""
    for_hub: int = 0
    """Those that are on their way through the hub."""

    def __str__(self) -> str:
        reasons = {
            "their compiler": self.for_compiler,
            "their pod to run well": self.for_proof,
            "the hub": self.for_hub,
        }
        return ", ".join(f"{count} for {what}" for what, count in reasons.items() if count)


class LearnedCounts(Model):
    """How much a cache has learned from pods."""

    entries: int = 0
    """The number of learned entries, such as kernels, Inductor's files, vLLM's ranks and snapshots of whole trees."""
    bytes: int = 0
    """The unpacked size of the learned entries."""
    waiting: Waiting | None = None
    """What is not published yet, if anything."""
    workloads: tuple[LearnedWorkload, ...] = ()
    """The workloads that the cache has learned from, with the most recently used first."""
    lost: int | None = None
    """The number of entries that the hub lost this week, which no node has given back and no pod has taught anew."""
    room: int | None = None
    """The most that the entries may take, if other caches leave this one less than its maxSize."""
    image: str | None = None
    """The image of all that the cache has learned, if it is in a registry."""
    hub_namespace: str | None = None
    """The namespace of the hub, if that serves the image."""
    digest: str | None = None
    """The digest of the image that was last pushed to `learn.output`."""
    unmatched_denials: tuple[str, ...] = ()
    """The keys in `learn.deny` that have matched no entry, so they may be mistyped."""


class Savings(Model):
    """Totals over all the pods that have used the cache, including those that no longer exist."""

    hits: int = 0
    """The number of kernels, graphs and modules that pods loaded from the cache."""
    misses: int = 0
    """The number of kernels, graphs and modules that pods compiled."""
    seconds: float = 0
    """An estimate of the compile time that the hits saved."""
    gpu_seconds: float = 0
    """That time, multiplied by each pod's number of GPUs."""
    compile_seconds: float = 0
    """An estimate of the time that the misses took."""
    compile_gpu_seconds: float = 0
    """That time, multiplied by each pod's number of GPUs."""
    seconds_by_workload: Mapping[str, float] = {}
    """The saved seconds of the workloads in `learned.workloads`."""
    compile_gpu_seconds_by_owner: Mapping[str, float] = {}
    """The part of `compileGpuSeconds` of each of up to 20 owners of pods, such as deployment/llama."""
    repeated_seconds: float = 0
    """The time that teachers spent in this epoch on compiling entries that another pod had compiled too."""

    @property
    def hit_rate(self) -> float | None:
        return self.hits / (self.hits + self.misses) if self.hits + self.misses else None


class CacheStatus(Model):
    """The state of the cache, as observed by the operator."""

    observed_generation: int | None = None
    """The generation of the spec that this status describes."""
    digest: str | None = None
    """The newest trusted digest of the image. If an update fails, pods continue to get this digest."""
    revisions: tuple[RevisionSummary, ...] = ()
    """The trusted digests that are available to pods, newest first."""
    last_synced: Time | None = None
    """The time at which the image last resolved to a new digest, or for a changed spec. A poll that finds the same
    digest does not update it.
    """
    targets: tuple[Target, ...] = ()
    """The hardware that the current digest was compiled for."""
    trees: tuple[TreeSummary, ...] = ()
    """The cache directories (trees) in the current digest."""
    gaps: tuple[Gap, ...] = ()
    """The kinds of GPU that only an earlier revision serves."""
    nodes: NodeCounts | None = None
    """How many of the selected nodes hold the current digest, and how many cannot."""
    pods: PodCounts | None = None
    """How many pods use the cache now, and how many started without it."""
    misses: MissCounts | None = None
    """How much the cache's pods compiled. `tkm explain POD` shows the causes."""
    savings: Savings | None = None
    """How often the cache has hit, and about how much time that saved."""
    learned: LearnedCounts | None = None
    """How much the cache has learned, if `learn` is set."""
    trials: tuple[Trial, ...] = ()
    """The workloads that failed with the cache in the last day, and what came of starting them cold."""
    conditions: Annotated[tuple[Condition, ...], KeyedBy("type")] = ()
    """Resolved, Verified, Ready, Degraded and UpToDate. With `learn`, also Learning, Durable and Exported. After a
    cold trial, also Suspect.
    """


def is_problem(condition: Condition) -> bool:
    """Returns True if a cache's condition reports a problem, rather than a consequence of another condition."""
    if condition.type in ("Durable", "UpToDate") or condition.reason in ("NotRequired", "NotResolved", "Exporting"):
        return False
    return condition.holds == (condition.type in ("Degraded", "Suspect"))


class TritonKernelCache(ResourceWithStatus[CacheStatus], api_version=API_VERSION):
    """A kernel cache for the pods of one namespace."""

    spec: Annotated[CacheSpec, Rule("has(self.cacheImage) || has(self.learn)", "cacheImage or learn is required")]


class TritonKernelCacheCluster(ResourceWithStatus[CacheStatus], api_version=API_VERSION, namespaced=False):
    """A kernel cache for the pods of many namespaces."""

    spec: Annotated[
        ClusterCacheSpec,
        Rule("has(self.cacheImage)", "cacheImage is required"),
        Rule("!has(self.learn)", "a cluster cache cannot learn, because one tenant's code would reach the others"),
    ]


AnyCache = TritonKernelCache | TritonKernelCacheCluster
