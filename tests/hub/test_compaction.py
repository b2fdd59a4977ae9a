import random
from dataclasses import replace

import pytest

from tkm.api.hub import Partition
from tkm.caches.origins import Origin
from tkm.hub.compaction import MAX_PARTITIONS, MAX_SEGMENTS, Bounds, plan
from tkm.learned.image import SegmentRecord
from tkm.learned.usage import Usage


def record(environment, entries):
    """`entries` maps each key to its size and the time at which it was learned."""
    partition = Partition(
        tree="triton",
        target={"backend": "cpu", "arch": "x"},
        environment=None if environment is None else f"{environment:016x}",
    )
    records = {key: Origin(size=size, learned_at=at) for key, (size, at) in entries.items()}
    return SegmentRecord(partition, None, records, "", None)


def compacted(records, deny=(), max_bytes=1 << 40, expired_before=0, **last_hit):
    """Returns the records after the plan's rewrites, and the bytes that those wrote."""
    records, written = dict(records), 0
    for rewrite in plan(records, Usage(last_hit), Bounds(frozenset(deny), max_bytes, expired_before)):
        old = {name: records.pop(name) for name in rewrite}
        assert len({each.partition for each in old.values()}) == 1
        if entries := {key: old[name].entries[key] for name, keys in rewrite.items() for key in keys}:
            records[min(old)] = replace(old[min(old)], entries=entries)
            written += sum(entry.size for entry in entries.values())
    return records, written


def keys_of(records):
    return sorted(key for each in records.values() for key in each.entries)


@pytest.mark.parametrize("seed", range(20))
def test_merging_keeps_every_entry_within_the_limit_on_segments_and_then_rests(seed):
    chance, records, keys = random.Random(seed), {}, []
    partitions = chance.randint(1, 12)
    for _ in range(20):
        for _ in range(chance.choice([1, 1, 30])):
            keys.append(key := f"key-{len(keys)}")
            records[key] = record(chance.randrange(partitions), {key: (chance.randint(1, 1000), len(keys))})
        records, _ = compacted(records)
        assert len(records) <= max(MAX_SEGMENTS, 2 * partitions)
        assert (keys_of(records), compacted(records)[1]) == (sorted(keys), 0)


def test_steady_learning_rewrites_each_entry_only_a_few_times():
    records, total = {}, 0
    for number in range(500):
        records, written = compacted(records | {str(number): record(0, {str(number): (1, number)})})
        total += written
    assert total / 500 < 8


def test_denied_entries_go_and_a_full_cache_drops_its_oldest():
    records = {"a": record(0, {"old": (40, 1), "fxgraph/ab/denied-key/x": (1, 5)}), "b": record(1, {"new": (40, 3)})}
    records |= {"c": record(1, {"middle": (40, 2), "larger-than-the-cache": (101, 9)})}
    assert keys_of(compacted(records, ["denied-key"], max_bytes=100)[0]) == ["middle", "new"]


def test_an_entry_that_is_larger_than_the_room_left_does_not_take_the_older_ones_with_it():
    records = {"a": record(0, {"old": (10, 1), "older": (10, 0), "large": (70, 2), "new": (30, 3)})}
    assert keys_of(compacted(records, max_bytes=100)[0]) == ["new", "old", "older"]


def test_the_partitions_of_old_workload_images_go():
    records = {str(number): record(number, {f"{number:03}": (1, number)}) for number in range(MAX_PARTITIONS + 2)}
    assert keys_of(compacted(records)[0]) == [f"{number:03}" for number in range(2, MAX_PARTITIONS + 2)]


def test_a_hit_keeps_a_kernel_or_a_whole_environment_from_expiring():
    records = {"a": record(None, {"used": (1, 1), "unused": (1, 1)}), "b": record(1, {"x": (1, 1), "y": (1, 2)})}
    records |= {"c": record(2, {"stale": (1, 3), "fresh": (1, 6)})}
    hits = {"used": 9, f"{1:016x}": 9}
    assert keys_of(compacted(records, expired_before=5, **hits)[0]) == ["fresh", "used", "x", "y"]


def test_a_new_entry_does_not_rewrite_its_partition_when_there_are_many():
    records = {str(number): record(number, {str(number): (1000, 1)}) for number in range(12)}
    assert compacted(records | {"new": record(0, {"new": (1, 2)})})[1] == 0


def test_no_merge_grows_with_the_cache():
    records, most = {}, 0
    for number in range(300):
        new = {str(number): record(0, {str(number): (10 << 20, number)})}
        records, written = compacted(records | new, max_bytes=5 << 30)
        most = max(most, written)
    assert (len(keys_of(records)), most <= 100 << 20, len(records) <= 3000 / 40 + MAX_SEGMENTS) == (300, True, True)
