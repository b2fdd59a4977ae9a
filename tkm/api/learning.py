"""TritonKernelCacheLearning, through which the operator and the hub exchange the state of one learning cache."""

from collections.abc import Mapping
from typing import Annotated, Self

from tkm.api.delivery import CacheReference, Hub, Segment
from tkm.api.names import API_VERSION
from tkm.kube import Atomic, Model, ResourceWithStatus

HUB_STARTING = "WaitingForHub"
"""The reason of a cache's Learning condition until the hub has written its first status."""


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
    teachers: Annotated[Mapping[str, tuple[str, ...]], Atomic()] = {}
    """The nodes whose agents may add entries, by the service account of the teacher that runs or ran there."""
    readers: tuple[str, ...] = ()
    """The nodes whose agents may download entries, because a pod with one of the cache's labels runs or ran there."""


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
    problem: str | None = None
    """Why the hub cannot store or merge entries, if it cannot."""
    repeated_seconds: float = 0
    """The time that teachers spent on entries that another pod had compiled too."""
    unmatched_denials: tuple[str, ...] = ()
    """The keys in the spec's `deny` that have matched no entry."""
    exported: str | None = None
    """The digest of the image that combines the segments, if the spec asks for one."""
    segments: tuple[Segment, ...] = ()
    """The learned entries."""

    def if_current(self, cache_uid: str, epoch: int) -> Self | None:
        return self if (self.cache_uid, self.epoch) == (cache_uid, epoch) else None


class TritonKernelCacheLearning(ResourceWithStatus[LearningStatus], api_version=API_VERSION, namespaced=False):
    """The state of one learning cache in the hub. It has the name of the cache's Delivery, and users never write it."""

    spec: LearningSpec
