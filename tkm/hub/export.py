"""Combines a cache's segments into one ordinary cache image, which the operator pushes to `learn.output`."""

import asyncio
import contextlib
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tkm.api.hub import Source as TaughtBy
from tkm.caches.kind import BadCache
from tkm.caches.kinds import CacheTable
from tkm.caches.known import HEADERS
from tkm.caches.learnable import WORKLOAD_SCOPES
from tkm.caches.local import LocalTree, Source, read_trees
from tkm.caches.targets import Target, cpu_target
from tkm.hub.records import SegmentRecord
from tkm.hub.store import CacheStore
from tkm.images.push import Packing, push_index, push_trees


class Export(NamedTuple):
    digest: str
    blobs: tuple[str, ...]
    of_segments: frozenset[str]


async def export(store: CacheStore, records: list[SegmentRecord], table: CacheTable) -> Export:
    """With nothing to export, the image is empty, so that its tag stops serving what was withdrawn."""
    segments = frozenset(record.segment.digest for record in records)
    async with store.scratch() as scratch:
        trees = await asyncio.to_thread(_unpack, store, records, scratch, table)
        packed = [(await push_trees(store.layout, [tree], Packing(built_for=image)))[0] for tree, image in trees]
    seconds = {key: entry.origin.seconds for record in records for key, entry in record.entries.items()}
    for number, ((local, _), each) in enumerate(zip(trees, packed, strict=True)):
        total = sum(
            seconds.get(entry.files[0].partition("/")[0], 0) for entry in local.entries if entry.role == "kernel"
        )
        packed[number] = replace(each, tree=replace(each.tree, kernel_milliseconds=round(total * 1000) or None))
    index = await push_index(store.layout, packed)
    blobs = [index.digest, *(digest for each in packed for digest in each.digests)]
    for child in index.parsed.manifests or ():
        config = (await store.layout.manifest(child.digest)).parsed.config
        blobs += [child.digest, *([config.digest] if config else [])]
    return Export(index.digest, tuple(blobs), segments)


def _unpack(
    store: CacheStore, records: list[SegmentRecord], scratch: Path, table: CacheTable
) -> list[tuple[LocalTree, str | None]]:
    """Returns each tree with the image that compiled it.

    An image has one variant for each tree and target, so each target gets the workload that taught most recently.
    """
    oldest_first = sorted(records, key=lambda record: max(entry.learned_at for entry in record.entries.values()))
    newest = {record.partition.target: record.source for record in oldest_first}
    environments = dict[tuple[str, Target, str | None], str | None]()
    for record in (each for each in oldest_first if _is_for(each, newest[each.partition.target])):
        environments[_slot(record)] = record.partition.environment
    groups = defaultdict[tuple[str, Target], list[SegmentRecord]](list)
    for record in oldest_first:
        if environments.get(_slot(record), "") == record.partition.environment:
            groups[record.partition.tree, record.partition.target].append(record)
    trees = dict[tuple[str, Target], tuple[LocalTree, str | None]]()
    for number, ((name, target), group) in enumerate(groups.items()):
        for record in group:
            store.unpack(record, scratch / str(number))
        tree, taught = group[-1].segment.variant.tree, group[-1].source
        source = Source(name, table.kind_of(name), tree.env, scratch / str(number), taught.location if taught else None)
        with contextlib.suppress(BadCache):  # For example, it has only Triton's launchers and no kernel.
            trees |= {(name, each.target): (each, tree.built_for) for each in _read(source, target)}
    return list(trees.values())


def _read(source: Source, target: Target) -> list[LocalTree]:
    if source.name == HEADERS:  # A push refuses a cache that has only these.
        return [LocalTree(source, cpu_target(target.cpu_arch or target.arch), source.kind.scan(source.root).entries)]
    return read_trees([source], [], target)


def _is_for(record: SegmentRecord, workload: TaughtBy | None) -> bool:
    if record.source is None or workload is None:
        return record.source is workload
    if record.partition.scope in WORKLOAD_SCOPES:
        return record.source.workload == workload.workload
    return record.source.image.rpartition("@")[2] == workload.image.rpartition("@")[2] and (
        record.source.factors.get("code") == workload.factors.get("code")
    )


def _slot(record: SegmentRecord) -> tuple[str, Target, str | None]:
    return record.partition.tree, record.partition.target, record.partition.scope
