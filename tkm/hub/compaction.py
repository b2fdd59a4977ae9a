"""Decides which entries a cache drops, and which of its segments are merged. It does no I/O."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tkm.api.hub import Partition
from tkm.api.learning import Forget
from tkm.caches.learnable import denials_of, denied_key
from tkm.caches.origins import Origin
from tkm.learned.choice import UNKNOWN_WORKLOAD, is_for, workload_of
from tkm.learned.image import SegmentRecord
from tkm.learned.usage import Usage

MAX_SEGMENTS, MAX_PARTITIONS, MAX_ENTRIES = 8, 256, 100_000
_MOST_SPARE_SEGMENTS = 32
_FULL_BYTES, _FULL_SHARE, _FULL_ENTRIES = 32 << 20, 1 / 128, 1000
"""A segment of this size is merged no further, so that neither a merge nor a node's next pull grows with the cache."""
_KEPT_SHARE = 0.9
"""A full cache drops more than it must, so that it does not rewrite a large segment for every new entry."""


Rewrite = dict[str, set[str]]
"""The keys to keep of some segments of one partition, by their records' names. One segment replaces them, or none."""


class Bounds(NamedTuple):
    deny: frozenset[str]
    max_bytes: int
    expired_before: float
    forget: Sequence[Forget] = ()


def plan(records: Mapping[str, SegmentRecord], usage: Usage, bounds: Bounds) -> list[Rewrite]:
    kept = _entries_to_keep(records, usage, bounds)
    sizes = {name: sum(records[name].entries[key].size for key in keys) for name, keys in kept.items()}
    groups = defaultdict[Partition, list[list[str]]](list)
    full_bytes = max(_FULL_BYTES, bounds.max_bytes * _FULL_SHARE)

    def size_of(group: list[str]) -> int:
        return sum(sizes[name] for name in group)

    def is_full(group: list[str]) -> bool:
        return size_of(group) >= full_bytes or sum(len(kept[name]) for name in group) >= _FULL_ENTRIES

    full = list[list[str]]()
    for name in sorted(records):
        (groups[records[name].partition] if kept[name] and not is_full([name]) else full).append([name])
    # With only one segment for a partition, each new entry would rewrite all of that partition.
    limit = max(MAX_SEGMENTS, len(groups) + min(len(groups), _MOST_SPARE_SEGMENTS))
    while (count := sum(map(len, groups.values()))) > limit:
        crowded = max(groups.values(), key=len)
        crowded.sort(key=size_of, reverse=True)
        merged = crowded.pop() + crowded.pop()
        # Taking in the segments of a similar size too leaves room for new ones, so large ones are seldom rewritten.
        while crowded and count == limit + 1 and size_of(crowded[-1]) <= 2 * size_of(merged) and not is_full(merged):
            merged += crowded.pop()
        (full if is_full(merged) else crowded).append(merged)

    every_group = [*(group for some in groups.values() for group in some), *full]
    return [
        {name: kept[name] for name in group}
        for group in every_group
        if len(group) > 1 or len(kept[group[0]]) < len(records[group[0]].entries)
    ]


def current_entries(
    records: Mapping[str, SegmentRecord], usage: Usage
) -> dict[Partition, dict[str, tuple[str, Origin]]]:
    """Returns the newest version of each entry, with the name of its record."""
    current = defaultdict[Partition, dict[str, tuple[str, Origin]]](dict)
    for name, record in records.items():
        own = current[record.partition]
        for key, entry in record.entries.items():
            is_newest = key not in own or own[key][1].learned_at < entry.learned_at
            if is_newest and not usage.was_replaced(record.partition, entry):
                own[key] = name, entry
    return current


def _forgotten_by(rule: Forget, records: Mapping[str, SegmentRecord]) -> Iterator[tuple[str, str]]:
    """A workload's entries include the kernels that it shares with the other workloads of its image."""
    sources = [each.source for each in records.values() if (workload_of(each) or UNKNOWN_WORKLOAD) == rule.workload]
    keys = {denied_key(rule.key)} if rule.key else ()
    for name, record in records.items():
        if (is_whole := any(is_for(record, each) for each in sources[-1:])) or keys:
            old = (key for key, entry in record.entries.items() if entry.learned_at <= rule.until)
            yield from ((name, key) for key in old if is_whole or denials_of(key, keys))


def _entries_to_keep(records: Mapping[str, SegmentRecord], usage: Usage, bounds: Bounds) -> dict[str, set[str]]:
    """Keeps the most recently used entries that are not denied, in the most recently used partitions."""
    deny, max_bytes, expired_before, forget = bounds
    forgotten = {each for rule in forget for each in _forgotten_by(rule, records)}
    newest_first = sorted(
        (
            (used_at, key, entry.size, name)
            for partition, some in current_entries(records, usage).items()
            for key, (name, entry) in some.items()
            if (used_at := usage.last_use(partition, key, entry))[0] >= expired_before
            and entry.size <= max_bytes
            and not denials_of(key, deny)
            and (name, key) not in forgotten
        ),
        reverse=True,
    )
    is_full = len(newest_first) > MAX_ENTRIES or sum(size for _, _, size, _ in newest_first) > max_bytes
    share = _KEPT_SHARE if is_full else 1
    bytes_left, entries_left = max_bytes * share, MAX_ENTRIES * share
    kept, partitions = {name: set[str]() for name in records}, set[Partition]()
    for _, key, size, name in newest_first:
        if not kept[name] and len(partitions | {records[name].partition}) > MAX_PARTITIONS:
            continue
        if size > bytes_left and (size > max_bytes * (1 - share) and partitions):
            continue  # One large entry must not take all the older ones with it.
        if (bytes_left := bytes_left - size) < 0 and partitions:
            break
        if (entries_left := entries_left - 1) < 0:
            break
        if not kept[name]:
            partitions.add(records[name].partition)
        kept[name].add(key)
    return kept
