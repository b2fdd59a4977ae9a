"""What the hub knows about the use of one cache's entries. The image's index carries it."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Self

from pydantic import TypeAdapter

from tkm.api.hub import Partition
from tkm.caches.origins import Origin


@dataclass
class Usage:
    last_hit: dict[str, float] = field(default_factory=dict)
    """By an environment, or by the key of a kernel or a graph."""
    repeated_seconds: float = 0
    replaced_until: dict[str, float] = field(default_factory=dict)
    """By a tree and an environment, the time until which a cold trial has replaced what was learned."""
    matched_denials: set[str] = field(default_factory=set)

    @classmethod
    def decode(cls, text: str | bytes) -> Self:
        try:
            return TypeAdapter(cls).validate_json(text)
        except ValueError:
            return cls()

    def encode(self, environments: Collection[str | None]) -> str:
        """Leaves out the hits of single entries, which only decide the order of eviction."""
        last_hit = {key: at for key, at in self.last_hit.items() if key in environments}
        return _USAGE.dump_json(replace(self, last_hit=last_hit)).decode()

    def last_use(self, partition: Partition, key: str, entry: Origin) -> tuple[float, float]:
        """Returns when the entry's environment was last used, by which it expires, and when the entry itself was."""
        own = max(entry.learned_at, self.last_hit.get(key, 0))
        return max(own, self.last_hit.get(partition.environment or "", 0)), own

    def was_replaced(self, partition: Partition, entry: Origin) -> bool:
        return bool(self.replaced_until) and 0 < entry.learned_at <= self.replaced_until.get(slot_of(partition), 0)


def slot_of(partition: Partition) -> str:
    return f"{partition.tree}/{partition.environment}"


_USAGE = TypeAdapter(Usage)
