"""TritonKernelCacheReport, with which an agent reports on one pod's cache volumes."""

from collections.abc import Iterable, Mapping
from typing import Literal

from tkm.api.names import API_VERSION
from tkm.api.revision_choice import RevisionChoice
from tkm.api.trial import Given
from tkm.caches.misses.scanner import Findings
from tkm.kube import Model, Resource

_MISSES_LISTED = 12


class MissReport(Model):
    """A group of cache misses that have the same name and the same cause."""

    role: str
    """The type of what was compiled: kernel, graph, autotune, host module or module."""
    name: str
    """The compiler's name for what was compiled."""
    count: int
    """The number of misses in this group."""
    cause: str
    """A single word for the likely cause of the misses."""
    detail: str
    """A human-readable explanation of the likely cause of the misses."""


class Compilations(Model):
    """What the pod compiled, as inferred from the files that it wrote to the volume."""

    compiled: int = 0
    """The number of kernels, graphs and modules that the pod had to compile."""
    unknown: int = 0
    """The number of written files that may or may not be cache misses."""
    incomplete: bool = False
    """True if the counts may be too low: there were too many files, or the volume was removed before its last scan."""
    misses: tuple[MissReport, ...] = ()
    """The most frequent cache misses, grouped by name and cause."""
    seconds: Mapping[str, float] = {}
    """About how long the pod compiled, by the cache directory (tree), as far as its files show that."""

    @classmethod
    def of(cls, findings: Findings, tree: str = "") -> "Compilations":
        """`tree` names the tree of a volume that has only one."""
        seconds = dict[str, float]()
        for (name, _), spent in findings.seconds.items():
            seconds[name or tree] = round(seconds.get(name or tree, 0) + spent, 2)
        ranked = sorted(findings.misses.items(), key=lambda each: (-each[1], each[0]))[:_MISSES_LISTED]
        misses = tuple(MissReport(**miss._asdict(), count=count) for miss, count in ranked)
        return cls(
            compiled=findings.misses.total(),
            unknown=findings.unknown,
            incomplete=not findings.complete,
            misses=misses,
            seconds=seconds,
        )


def in_brief(found: Iterable[Compilations], listed: int = 3) -> str:
    """Returns the most frequent misses as one line, for an Event or a status message."""
    misses = sorted((miss for each in found for miss in each.misses), key=lambda miss: -miss.count)
    lines = [f"{miss.role} {miss.name} x{miss.count} ({miss.cause}: {miss.detail})" for miss in misses[:listed]]
    return "; ".join([*lines, "and more"] if len(misses) > listed else lines)


class TaughtEntry(Model):
    """A learned entry that the pod used, and the pod that taught it."""

    name: str
    """The compiler's name for the entry."""
    key: str
    """The entry's key, by which `learn.deny` can withdraw it."""
    pod: str
    """The pod that compiled the entry."""
    image: str
    """The workload image of that pod."""
    node: str
    """The node that sent the entry to the hub."""
    seconds: float
    """About how long the entry took to compile."""


class Hits(Model):
    """The kernels, graphs and modules that the pod opened in the volume, and did not compile again."""

    count: int = 0
    """The number of kernels, graphs and modules."""
    seconds: float = 0
    """An estimate of the compile time that they saved."""
    gpu_seconds: float = 0
    """That time, multiplied by the container's number of GPUs."""
    untimed: int = 0
    """How many of them count as no time, because nothing records how long they took."""
    incomplete: bool = False
    """True if the agent could not watch every entry all the time, so the figures may be too low."""
    taught: tuple[TaughtEntry, ...] = ()
    """The most expensive of those that were learned from pods."""


class VolumeReport(Model):
    """The state of one of the pod's cache volumes."""

    name: str
    """The volume's name in the pod's spec."""
    cache_name: str
    """The name of the cache that the volume requested."""
    delivery: str | None = None
    """The name of the requested cache's TritonKernelCacheDelivery, if one existed."""
    tree: str | None = None
    """The cache directory (tree) that the volume requested or received."""
    trees: tuple[str, ...] = ()
    """The cache directories (trees) that the volume received, if it holds several."""
    state: Literal["Warm", "Cold", "Absent"]
    """Warm if the volume received the cache, and Cold if it did not. Absent if the volume is optional and the image
    does not have the requested tree.
    """
    digest: str | None = None
    """The digest of the cache image that the volume received."""
    choice: RevisionChoice | None = None
    """Only the first of a pod's volumes to receive a cache has this, because the others get the same digest."""
    targets: tuple[str, ...] = ()
    """The hardware that the volume's content was compiled for."""
    gpus: int = 0
    """The number of GPUs that the volume's container has."""
    filled_at: float | None = None
    """When the cache was in place, in seconds since 1970."""
    learned: int = 0
    """The number of entries that the cache had learned from pods when the volume last received some."""
    teaches: bool = False
    """True if what the pod compiles into the volume is added to the cache."""
    unpublished: bool = False
    """True while some of what the pod compiled has not yet come back to its node in a segment."""
    reason: str | None = None
    """A CamelCase word for why the volume is cold, or for another problem with it."""
    message: str | None = None
    """A human-readable explanation of why the volume is cold, or of another problem with it."""
    over_limit: bool = False
    """True if the pod has written as much as the agent's limit allows, or nearly so."""
    compilations: Compilations = Compilations()
    hits: Hits = Hits()


class NotLearned(Model):
    """Something that a container wrote into its cache, and that other pods will not get."""

    tree: str
    """The cache directory (tree) that it is in."""
    entry: str
    """Its path in that tree, or . for the tree's snapshot."""
    reason: str
    """Why it is not learned."""


class Nearest(Model):
    """Of the workloads that the cache has learned from, the one that is most like a container's."""

    pod: str
    """The last pod that taught for that workload."""
    image: str
    """That pod's image."""
    differences: tuple[str, ...]
    """The factors that differ, by the names that `learn.ignore` takes."""


class ContainerReport(Model):
    """How one of the pod's containers has fared with its cache."""

    name: str
    """The container's name."""
    delivery: str
    """The name of the cache's TritonKernelCacheDelivery."""
    owner: str = ""
    """The pod's owner, such as deployment/llama."""
    subject: str = ""
    """A hash of the container's spec, and of whether it teaches."""
    workload: str = ""
    """A hash of all that decides what the container compiles. It is empty until the container exists."""
    why_cold: str | None = None
    """Why the container gets none or only some of what the cache has learned for its workload."""
    pull_failure: str | None = None
    """A CamelCase word for why its node cannot pull the learned entries, if it cannot."""
    nearest: Nearest | None = None
    """Set if the cache has learned only from other workloads."""
    waiting: int = 0
    """The number of entries that wait for the container to finish writing them, or to run well."""
    unproved: int = 0
    """Those of them that are finished, and wait only for the container to run well."""
    sending: int = 0
    """The number of entries that wait for the hub to publish them."""
    not_learned: tuple[NotLearned, ...] = ()
    """Some of what the container wrote and other pods will not get."""
    given: Given | None = None
    """What the container got from the cache, or would have got without a cold trial."""
    has_run_well: bool = False
    """True once its latest run has passed a readiness probe, exited with 0, or lasted a minute."""
    failures: tuple[float, ...] = ()
    """When the last two containers that started with the cache failed, in seconds since 1970."""
    must_last: float = 0
    """If the last of those had run well, the seconds that a cold trial must last to do better."""
    ran_well_at: float | None = None
    """When a container that started with the cache last ran well."""
    trial: Literal["Running", "Passed", "Failed"] | None = None
    """The state of the container's latest cold trial."""
    trial_at: float = 0
    """When the trial reached that state."""
    is_bypassing: bool = False
    """True if the trial passed, and the container cannot replace what it was given."""


class PodReport(Model):
    """The pod's cache volumes and cache misses, as observed by its node's agent."""

    pod: str
    """The name of the pod."""
    node: str
    """The name of the pod's node."""
    active: bool
    """True while the pod still has a cache volume mounted."""
    compiled: int = 0
    """The number of kernels, graphs and modules that the pod compiled, summed over its volumes."""
    announced: bool = False
    """True once the agent has recorded an Event on the pod about its cache misses."""
    volumes: tuple[VolumeReport, ...] = ()
    """The state of each of the pod's cache volumes."""
    containers: tuple[ContainerReport, ...] = ()
    """The state of each container that mounts them."""


class TritonKernelCacheReport(Resource, api_version=API_VERSION):
    """The caches that one pod received, and what it compiled. It is named after the pod's UID, and the agent on the
    pod's node writes it.
    """

    status: PodReport
