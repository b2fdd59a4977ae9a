"""TritonKernelCacheLearning, through which the operator and the hub exchange the state of one learning cache."""

from typing import Annotated, Self

from pydantic import Field

from tkm.api.delivery import CacheReference, Hub, Segment
from tkm.api.names import API_VERSION
from tkm.kube import Model, ResourceWithStatus, Time

HUB_STARTING = "WaitingForHub"
"""The reason of a cache's Learning condition until the hub has written its first status."""


class Forget(Model):
    """Drops what was learned for one workload, or under one key. Unlike a denied entry, it can be learned again."""

    workload: Annotated[str, Field(max_length=64)] | None = None
    """The ID of a workload in the cache's status."""
    key: Annotated[str, Field(min_length=8, max_length=512)] | None = None
    """The key of an entry, as for `deny`."""
    until: float
    """What was learned after this time stays. It is in seconds since 1970."""


class LearnedWorkload(Model):
    """What a cache holds that one workload taught."""

    id: str
    """A hash of all that decides what the workload compiles. It is unknown for the entries of an earlier release."""
    pod: str
    """The pod that taught last."""
    image: str
    """That pod's image."""
    target: str
    """The hardware of that pod."""
    trees: tuple[str, ...]
    """The compilers' cache directories (trees) that have entries."""
    entries: int
    """The number of entries."""
    bytes: int
    """Their unpacked size."""
    seconds: float
    """About how long they took to compile."""
    learned_at: float
    """When the hub accepted the newest of them, in seconds since 1970."""
    last_used: Time
    """About when a pod last used them."""


class LearningSpec(Model):
    """What the hub may accept and serve for one cache. The operator writes it."""

    cache: CacheReference
    """The cache that learns."""
    epoch: int = 0
    """The epoch in the cache's spec."""
    max_bytes: int
    """The most that the entries may take when unpacked."""
    expire_seconds: float
    """How long an entry is kept after it was learned or last used."""
    export: bool = False
    """True if the hub should combine all the segments into one image."""
    is_paused: bool = False
    """True while the cluster's policy forbids the cache to learn. The hub keeps its entries, and serves none."""
    warmed: tuple[str, ...] = ()
    """A hash of each workload whose followers need not be held any more."""
    deny: tuple[str, ...] = ()
    """The keys of the entries to withdraw."""
    forget: tuple[Forget, ...] = ()
    """What to drop so that it is learned anew."""
    service_accounts: tuple[str, ...] = ()
    """The service accounts whose pods may teach."""

    @property
    def store_name(self) -> str:
        """Names the directory or the tag of this epoch's image."""
        return f"{self.cache.uid}.{self.epoch}"


class LearningStatus(Model):
    """What the hub holds for one cache. The hub writes it."""

    cache_uid: str
    """The UID of the cache that this status describes."""
    epoch: int = 0
    """The epoch that this status describes."""
    hub: Hub
    """How agents reach the hub."""
    pod: str | None = None
    """The name of the hub's pod, if it runs in one."""
    durable: bool = False
    """True if the hub keeps its data on a persistent volume."""
    repository: str | None = None
    """The repository that holds the cache's image, unless the hub does."""
    room: int | None = None
    """The most that the entries may take, if the cache's share of its namespace or of the disk is below its maxSize."""
    problem: str | None = None
    """Why the hub cannot store or merge entries, if it cannot."""
    repeated_seconds: float = 0
    """The time that teachers spent on entries that another pod had compiled too."""
    unmatched_denials: tuple[str, ...] = ()
    """The keys in the spec's `deny` that have matched no entry."""
    exported: str | None = None
    """The digest of the image that combines the segments, if the spec asks for one."""
    workloads: tuple[LearnedWorkload, ...] = ()
    """The workloads that taught the entries."""
    segments: tuple[Segment, ...] = ()
    """The learned entries."""

    def if_current(self, cache_uid: str, epoch: int) -> Self | None:
        return self if (self.cache_uid, self.epoch) == (cache_uid, epoch) else None


class TritonKernelCacheLearning(ResourceWithStatus[LearningStatus], api_version=API_VERSION, namespaced=False):
    """The state of one learning cache in the hub. It has the name of the cache's Delivery, and users never write it."""

    spec: LearningSpec

    @property
    def current(self) -> LearningStatus | None:
        """The status, unless it describes an earlier cache or epoch."""
        return self.status and self.status.if_current(self.spec.cache.uid, self.spec.epoch)
