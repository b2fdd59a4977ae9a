"""Merges each cache's segments, and lists them in its TritonKernelCacheLearning for the operator."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from tkm._common.errors import TkmError
from tkm._common.rates import TokenBucket
from tkm.api.delivery import Hub, Segment
from tkm.api.hub import Partition
from tkm.api.learning import LearningSpec, LearningStatus
from tkm.api.learning import TritonKernelCacheLearning as Learning
from tkm.caches.kinds import CacheTable
from tkm.caches.learnable import WORKLOAD_SCOPES, denials_of
from tkm.hub import compaction
from tkm.hub.export import Export, export
from tkm.hub.records import SegmentRecord
from tkm.hub.store import CacheStore
from tkm.hub.stores import Stores
from tkm.kube import Key
from tkm.runtime import Backoff, Context, Controller, Requeue, Trigger

_BATCH_SECONDS, _LONGEST_PAUSE = 1.0, 600.0
_RANK_SECONDS = 30
"""What a gang's ranks teach is published once nothing new has come for this long, so that the next gang gets it all."""
_NODES_PER_TOKEN = 500


@dataclass
class _Pacing:
    publications: TokenBucket = field(default_factory=lambda: TokenBucket(per_second=1 / 60, burst=30))
    """Every list of segments is sent to every node, so in a large fleet steady learning is published once a minute."""
    exports: TokenBucket = field(default_factory=lambda: TokenBucket(per_second=1 / 300, burst=3))
    exported: Export | None = None
    exported_entries: set[tuple[Partition, str, str]] = field(default_factory=set)


class Publisher:
    def __init__(self, stores: Stores, hub: Hub, pod: str | None, durable: bool, table: CacheTable) -> None:
        self._table = table
        self._stores, self._hub, self._pod, self._durable = stores, hub, pod, durable
        self._pacing: dict[Key, _Pacing] = {}
        self.changed = Trigger()
        self.controller = Controller(
            Learning, self._reconcile, name="hub", gone=self._gone, workers=2, backoff=Backoff(1, 60)
        ).triggered_by(self.changed, delay=_BATCH_SECONDS)

    async def _reconcile(self, learning: Learning, ctx: Context) -> Requeue | None:
        if learning.spec.is_paused:
            return None
        spec, store = learning.spec, await self._stores.of(learning.spec)
        listed = learning.status and learning.status.if_current(spec.cache.uid, spec.epoch)
        if not listed:
            await self._gone(learning.key, ctx)
        pacing = self._pacing.setdefault(learning.key, _Pacing())
        await store.drop_damaged_segments()
        segments = listed.segments if listed and listed.hub.ca == self._hub.ca else ()
        ready, pause = _ready_to_publish(store.records, segments)
        has_news = listed and listed.hub == self._hub and _segments(ready) != segments
        if has_news and (wait := pacing.publications.take(min(len(spec.readers) / _NODES_PER_TOKEN, 1))):
            return Requeue(after=wait)
        try:
            segments = _segments(ready := await _compact(store, ready, spec))
            if spec.export:
                pause = min(pause, await _export_if_due(store, ready, pacing, self._table))
            store.sweep(0 if store.problem else spec.max_bytes, pacing.exported.blobs if pacing.exported else ())
            if store.problem and store.has_room():
                store.problem = None
        except (OSError, TkmError) as error:
            store.problem, pause = f"the hub cannot merge segments: {getattr(error, 'strerror', None) or error}", 10
            store.sweep(0, pacing.exported.blobs if pacing.exported else ())
        status = LearningStatus(
            cache_uid=spec.cache.uid,
            epoch=spec.epoch,
            hub=self._hub,
            pod=self._pod,
            durable=self._durable,
            problem=store.problem,
            repeated_seconds=round(store.usage.repeated_seconds, 1),
            unmatched_denials=tuple(sorted(set(spec.deny) - store.usage.matched_denials)),
            exported=pacing.exported.digest if spec.export and pacing.exported else None,
            segments=segments,
        )
        await ctx.apply_status(learning, status)
        return Requeue(after=min(pause, 10 if store.problem else max(spec.expire_seconds / 10, 1)))

    async def _gone(self, key: Key, ctx: Context) -> None:
        self._pacing.pop(key, None)
        await self._stores.remove_all_but(_specs(ctx))


def _ready_to_publish(
    records: Mapping[str, SegmentRecord], listed: tuple[Segment, ...]
) -> tuple[dict[str, SegmentRecord], float]:
    """Leaves out what a gang has taught while its other ranks may yet follow. Also returns how long to wait."""
    new = {
        name: each
        for name, each in records.items()
        if each.source
        and each.source.is_of_gang
        and each.partition.scope in WORKLOAD_SCOPES
        and each.segment not in listed
    }
    times = [entry.learned_at for record in new.values() if not record.replaces for entry in record.entries.values()]
    if times and (wait := min(max(times) + _RANK_SECONDS, min(times) + 10 * _RANK_SECONDS) - time.time()) > 0:
        return {name: each for name, each in records.items() if name not in new or each.replaces}, wait
    return dict(records), _LONGEST_PAUSE


async def _compact(store: CacheStore, ready: dict[str, SegmentRecord], spec: LearningSpec) -> dict[str, SegmentRecord]:
    """Uploads that arrive during a merge wait for the next round, so the result never has too many segments."""
    bounds = compaction.Bounds(frozenset(spec.deny), spec.max_bytes, time.time() - spec.expire_seconds)
    keys = (key for record in ready.values() for key in record.entries) if spec.deny else ()
    matched = await asyncio.to_thread(lambda: {each for key in keys for each in denials_of(key, bounds.deny)})
    store.usage.matched_denials = (store.usage.matched_denials | matched) & bounds.deny
    for rewrite in await asyncio.to_thread(compaction.plan, ready, store.usage, bounds):
        await store.rewrite(rewrite)
        store.problem = None
    await store.save_usage(bounds.expired_before)
    return {name: record for name, record in store.records.items() if name in ready or record.replaces}


async def _export_if_due(
    store: CacheStore, ready: Mapping[str, SegmentRecord], pacing: _Pacing, table: CacheTable
) -> float:
    """Returns the seconds until an export that is needed may be made."""
    if not (pacing.exported and pacing.exported.of_segments == {each.segment.digest for each in ready.values()}):
        entries = {
            (each.partition, key, entry.origin.version)
            for each in ready.values()
            for key, entry in each.entries.items()
        }
        # Code that was withdrawn or replaced must not be served for another five minutes.
        if pacing.exported and pacing.exported_entries <= entries and (wait := pacing.exports.take()):
            return wait
        pacing.exported = await export(store, list(ready.values()), table)
        pacing.exported_entries = entries
    return _LONGEST_PAUSE


def _segments(records: Mapping[str, SegmentRecord]) -> tuple[Segment, ...]:
    return tuple(sorted((record.segment for record in records.values()), key=lambda each: each.digest))


def _specs(ctx: Context) -> Iterator[LearningSpec]:
    """Reads the cache only when it is iterated, so that a cache that was created meanwhile keeps its store."""
    yield from (each.spec for each in ctx.cache.list(Learning))
