"""TritonKernelCacheBuild, which compiles a cache in the cluster and publishes it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from tkm.api.cache import Duration, ImageReference, NameReference, ObjectName, OpaqueTrees
from tkm.api.names import API_VERSION
from tkm.api.report import Compilations
from tkm.kube import Atomic, Condition, KeyedBy, Model, ResourceWithStatus, Rule, Time

LabelValue = Annotated[str, Field(max_length=63, pattern=r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$")]
Phase = Literal["Pending", "Queued", "Compiling", "Proving", "Proved", "Publishing", "Succeeded", "Failed"]


class BuildTarget(Model):
    """One kind of GPU to build on."""

    name: Annotated[str, Field(max_length=20, pattern=r"^[a-z0-9]([a-z0-9-]*[a-z0-9])?$")]
    """The target's name in Job names and in the status. It is only a label: TKM detects the GPU from the compiled
    files.
    """
    node_selector: Mapping[str, str] = {}
    """Node labels that are added to the template's nodeSelector for this target."""
    tolerations: tuple[Mapping[str, Any], ...] = ()
    """Tolerations that are added to the template's for this target."""
    resources: Mapping[str, Any] | None = None
    """Requests and limits that override the workload container's for this target, resource by resource."""
    image: str | None = None
    """An image that replaces the workload container's image for this target."""
    env: tuple[Mapping[str, Any], ...] = ()
    """Environment variables that are set in the workload container for this target."""


class BuildOutput(Model):
    """Where and how the build publishes the cache image."""

    image: Annotated[ImageReference, Rule("!self.contains('@')", "must name a tag, and no digest")]
    """The image reference to publish to. It must name a tag, not a digest."""
    push_secret: NameReference | None = None
    """A Docker-config Secret with permission to push to the output image's repository."""
    pull_secret: NameReference | None = None
    """A pull-only Docker-config Secret for the cache named by cacheName. That cache never gets the push secret."""
    signing_key: NameReference | None = None
    """A Secret with the key that signs the image: cosign.key, and cosign.password if the key is encrypted."""
    strip: bool = False
    """If true, the kernels' intermediate files are left out of the image."""


class Proxy(Model):
    """Proxy environment variables for the build's containers."""

    http_proxy: str | None = None
    """The value of HTTP_PROXY in the build's containers."""
    https_proxy: str | None = None
    """The value of HTTPS_PROXY in the build's containers."""
    no_proxy: str | None = None
    """The value of NO_PROXY in the build's containers."""


class WorkloadReference(Model):
    """A workload in the build's namespace, whose pod template the build runs."""

    kind: Literal["Deployment", "StatefulSet", "Job"]
    """The workload's kind."""
    name: ObjectName
    """The workload's name."""
    container: LabelValue | None = None
    """The container that compiles. If omitted, it is the first that requests a GPU, or else the first."""
    rebuild_on_image_change: bool = False
    """If true, the build runs again whenever the image of one of the workload's containers changes."""


class BuildSpec(Model):
    """The workload to run, the GPUs to run it on, and where to publish what it compiles."""

    template: Mapping[str, Any] | None = None
    """A pod template. Its first container is the workload, and any others run as sidecars."""
    workload_ref: WorkloadReference | None = None
    """A Deployment, StatefulSet or Job whose pod template is used, in place of `template`."""
    pod_labels: Mapping[str, str] = {}
    """Labels for the build's pods. The template's labels are left out, so that no Service selects these pods."""
    warmup: Mapping[str, Any] | None = None
    """A container that sends requests to the workload. If it is set, the workload runs as a server, and the run ends
    when this container exits.
    """
    targets: Annotated[tuple[BuildTarget, ...], Field(min_length=1, max_length=16), KeyedBy("name")]
    """The kinds of GPU to build on. The workload runs twice on each: first to compile the cache, and then to prove that
    a pod with the cache compiles nothing.
    """
    output: BuildOutput
    trees: OpaqueTrees = ()
    """Cache directories to capture in addition to those of the compilers that TKM knows."""
    cache_name: ObjectName | None = None
    """The name of a TritonKernelCache that the build creates and keeps at the newest published digest. A cache that
    this build did not create is never edited.
    """
    queue_name: LabelValue | None = None
    """The name of a Kueue LocalQueue in which the build's Jobs wait for quota."""
    priority_class_name: LabelValue | None = None
    """The name of a Kueue WorkloadPriorityClass if queueName is set, or otherwise of the pods' PriorityClass."""
    allow_misses: bool = False
    """If true, the cache is published even if the workload's second run had to compile."""
    timeout: Duration = "1h"
    """The time limit for each Job, such as 30m. Time spent waiting in a queue does not count."""
    runtime_class_name: str | None = None
    """The RuntimeClass of the pods that run the workload."""
    proxy: Proxy | None = None
    ca_config_map: NameReference | None = None
    """A ConfigMap of PEM certificates that TKM's containers trust. The template's containers and the warm-up container
    have it mounted at /etc/tkm/ca.
    """


class OutsideFiles(Model):
    """Files that the workload compiled outside every captured directory. Every pod will compile them again."""

    path: str
    """The directory that holds the files, as the workload sees it."""
    files: int
    """The number of compiled files in the directory."""


class TargetStatus(Model):
    """The progress of the build on one target."""

    name: str
    """The target's name in spec.targets."""
    phase: Phase = "Pending"
    """The target's phase. It is Compiling in the first run, Proving in the second, and Proved once that passes."""
    reason: str | None = None
    """A CamelCase word for what the target is waiting for, or for why it failed."""
    message: str | None = None
    """A human-readable explanation of what the target is waiting for, why it failed, or what its proof missed."""
    pod: str | None = None
    """The name of the pod to inspect for this target's current or failed run."""
    digest: str | None = None
    """The digest of the image that holds what the first run compiled."""
    compiled_for: tuple[str, ...] = ()
    """The GPUs that the first run compiled for, as detected from the compiled files."""
    cold_seconds: int | None = None
    """The duration in seconds of the first run, which had no cache."""
    warm_seconds: int | None = None
    """The duration in seconds of the second run, which had the cache."""
    proof: Compilations | None = None
    """What the second run compiled into the captured directories, although it had the cache."""
    outside: tuple[OutsideFiles, ...] = ()
    """The directories outside the cache in which the second run compiled. The five with the most files are listed."""
    unseen: str | None = None
    """Why the search for files compiled outside the cache was skipped or did not finish."""
    workload_user: int | None = None
    """The UID that owns the files from the first run. The search for files outside the cache runs as this user."""
    workload_group: int | None = None
    """The GID that owns the files from the first run."""
    inputs: str | None = None
    """A hash of the settings that decide what this target compiles. A retry keeps a proved target if it is the same."""


class BuildStatus(Model):
    """The progress and the result of the build."""

    observed_generation: int | None = None
    """The generation of the spec that this status describes."""
    phase: Phase = "Pending"
    """The build's phase. It follows the least advanced target until all are Proved, and then the publishing Job."""
    reruns: int = 0
    """How often this generation of the spec has been run again, for a retry or for a new image."""
    last_retry: str | None = None
    """The last value of the annotation tkm.io/retry that the operator has seen."""
    template: Annotated[Mapping[str, Any], Atomic()] | None = None
    """With workloadRef, the pod template that was read when this run began."""
    digest: str | None = None
    """The digest that the build last published. A later failure does not change it."""
    targets: Annotated[tuple[TargetStatus, ...], KeyedBy("name")] = ()
    """The progress of the build on each target."""
    pod: str | None = None
    """The name of the pod to inspect if the build failed."""
    finished_at: Time | None = None
    """The time at which the build succeeded or failed."""
    conditions: Annotated[tuple[Condition, ...], KeyedBy("type")] = ()
    """The build's conditions: Succeeded, which is Unknown while it runs, and CacheUpdated if cacheName is set."""


class TritonKernelCacheBuild(ResourceWithStatus[BuildStatus], api_version=API_VERSION):
    """Runs a workload on each kind of GPU, checks that a second run hits the cache, and publishes the cache."""

    spec: Annotated[
        BuildSpec, Rule("has(self.template) != has(self.workloadRef)", "set one of template and workloadRef")
    ]
