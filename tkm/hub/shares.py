"""Shares out the room for learned entries, so that no namespace can take another's. It does no I/O."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Size(NamedTuple):
    """What one cache holds, in bytes."""

    namespace: str
    unpacked: int
    packed: int


def room_for(cache: Size, others: Sequence[Size], namespace_bytes: int, disk_bytes: float) -> int:
    """Returns the unpacked bytes that `cache` may hold. Only the largest users of a full disk or namespace shrink."""
    packed = defaultdict[str, int](int)
    for each in (cache, *others):
        packed[each.namespace] += each.packed
    siblings = [each.unpacked for each in others if each.namespace == cache.namespace]
    own = packed.pop(cache.namespace)
    on_disk = _share(disk_bytes, packed.values()) * (cache.unpacked + sum(siblings)) / own if own else namespace_bytes
    return int(_share(min(namespace_bytes, on_disk), siblings))


def _share(total: float, others: Iterable[int]) -> float:
    """Returns what one user may take: an equal part, and a part of whatever the smaller ones leave."""
    larger = sorted(others, reverse=True)
    while larger and larger[-1] < total / (len(larger) + 1):
        total -= larger.pop()
    return total / (len(larger) + 1)
