"""What the hub keeps on disk about a cache's segments and their use."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tkm.api.delivery import Segment
from tkm.api.hub import Partition, Source
from tkm.caches.origins import Origin
from tkm.kube import Model


@dataclass(frozen=True, slots=True)
class EntryRecord:
    size: int
    learned_at: float
    origin: Origin = field(default_factory=Origin)


class SegmentRecord(Model):
    segment: Segment
    partition: Partition
    blobs: tuple[str, ...]
    """The digests of the segment's index, manifest, configuration and layer."""
    entries: Mapping[str, EntryRecord]
    source: Source | None = None
    """Where the newest entries came from."""
    replaces: tuple[str, ...] = ()
    """The names of the records that were merged into this one. After a crash, they may still be on disk."""


@dataclass
class Usage:
    last_hit: dict[str, float] = field(default_factory=dict)
    """By an environment, or by the key of a kernel or a graph."""
    repeated_seconds: float = 0
    replaced_until: dict[str, float] = field(default_factory=dict)
    """By a tree and an environment, the time until which a cold trial has replaced what was learned."""
    matched_denials: set[str] = field(default_factory=set)

    def last_use(self, partition: Partition, key: str, entry: EntryRecord) -> tuple[float, float]:
        """Returns when the entry's environment was last used, by which it expires, and when the entry itself was."""
        own = max(entry.learned_at, self.last_hit.get(key, 0))
        return max(own, self.last_hit.get(partition.environment or "", 0)), own

    def was_replaced(self, partition: Partition, entry: EntryRecord) -> bool:
        return 0 < entry.origin.learned_at <= self.replaced_until.get(f"{partition.tree}/{partition.environment}", 0)
