"""Commits each cache's image, and lists its segments in its TritonKernelCacheLearning for the operator."""

import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from tkm._common.errors import TkmError
from tkm._common.rates import TokenBucket
from tkm._common.threads import in_thread
from tkm.api.learning import LearningSpec, LearningStatus
from tkm.api.learning import TritonKernelCacheLearning as Learning
from tkm.caches.learnable import WORKLOAD_SCOPES, denials_of
from tkm.hub import compaction, shares
from tkm.hub.export import Exports
from tkm.hub.places import TAG_CHECK_SECONDS
from tkm.hub.store import CacheStore
from tkm.hub.stores import Stores
from tkm.kube import Key
from tkm.learned.image import SegmentRecord
from tkm.learned.workloads import summarise
from tkm.runtime import Backoff, Context, Controller, Requeue, Trigger, generation_changed

_BATCH_SECONDS, _RETRY_SECONDS, _LONGEST_PAUSE = 1.0, 10.0, 600.0
_RANK_SECONDS = 30
"""What a gang's ranks teach is published once nothing new has come for this long, so that the next gang gets it all."""
_NODES_PER_TOKEN, _WORKLOADS_LISTED = 500, 100
_SECONDS_TO_HEAR_OF_USE = 60
"""A hub that has just started expires nothing, because the agents have yet to say what their pods use."""
_DISK_SHARE = 0.7
"""The rest of the disk is for uploads, merges and replaced segments."""


class Publisher:
    def __init__(
        self, stores: Stores, exports: Exports, blank: LearningStatus, namespace_bytes: int, nodes: Callable[[], int]
    ) -> None:
        """`blank` has the fields that describe the hub. `nodes` counts the nodes that take part in learning."""
        self._stores, self._exports, self._blank = stores, exports, blank
        self._namespace_bytes, self._nodes = namespace_bytes, nodes
        self._pacing = defaultdict[Key, TokenBucket](lambda: TokenBucket(per_second=1 / 60, burst=30))
        """Every list of segments goes to every node, so in a large fleet steady learning is published once a minute."""
        self._sizes: dict[Key, shares.Size] = {}
        self.changed = Trigger()
        self.controller = Controller(
            Learning,
            self._reconcile,
            name="hub",
            gone=self._gone,
            workers=2,
            when=generation_changed,
            backoff=Backoff(1, 60),
        ).triggered_by(self.changed, delay=_BATCH_SECONDS)

    async def _reconcile(self, learning: Learning, ctx: Context) -> Requeue | None:
        spec, listed = learning.spec, learning.current
        if spec.is_paused:
            return None
        if not listed:
            await self._gone(learning.key, ctx)
        status = self._blank.model_copy(update={"cache_uid": spec.cache.uid, "epoch": spec.epoch})
        try:
            store = await self._stores.of(learning)
            await store.drop_damaged_segments()
            ready, pause = _ready_to_publish(store.records)
            has_news = listed and listed.hub == status.hub and not all(each.manifest for each in ready.values())
            if has_news and (wait := self._pacing[learning.key].take(min(self._nodes() / _NODES_PER_TOKEN, 1))):
                return Requeue(after=wait)
            self._note_size(learning, ready.values())
            room = min(self._room_for(learning.key), spec.max_bytes)
            await self._commit(store, ready, learning, room)
            status = _filled_in(status, store, spec, room)
            exported, wait = await self._exports.update(spec, store)
            status, pause = status.model_copy(update={"exported": exported}), min(pause, wait)
        except (OSError, TkmError) as error:
            problem = f"the hub cannot store entries: {getattr(error, 'strerror', None) or error}"
            ctx.log.warning("could not publish", error=error)
            if not status.segments and spec.store_name in self._stores.opened:
                self._stores.opened[spec.store_name].problem = problem
            earlier = listed.model_copy(update={"hub": status.hub, "pod": status.pod}) if listed else status
            status = (status if status.segments else earlier).model_copy(update={"problem": problem})
        await ctx.apply_status(learning, status)
        if self._stores.registry:
            await self._stores.finish_removals()
            pause = min(pause, TAG_CHECK_SECONDS + 1)
        return Requeue(after=_RETRY_SECONDS if status.problem else min(pause, max(spec.expire_seconds / 10, 1)))

    async def _commit(self, store: CacheStore, ready: dict[str, SegmentRecord], learning: Learning, room: int) -> None:
        """Uploads that arrive meanwhile wait for the next round, so the image never has too many segments."""
        spec, now, names = learning.spec, time.time(), set(ready)
        has_heard = now - store.opened_at > min(_SECONDS_TO_HEAR_OF_USE, spec.expire_seconds)
        bounds = compaction.Bounds(
            frozenset(spec.deny), room, now - spec.expire_seconds if has_heard else 0, spec.forget
        )
        keys = (key for record in ready.values() for key in record.entries) if spec.deny else ()
        matched = await in_thread(lambda: {each for key in keys for each in denials_of(key, bounds.deny)})
        store.usage.matched_denials = (store.usage.matched_denials | matched) & bounds.deny
        if not self._stores.has_room():
            await store.place.clean_up(store.committed, 0)
        for rewrite in await in_thread(compaction.plan, ready, store.usage, bounds):
            names |= set(filter(None, [await store.rewrite(rewrite)]))
        store.forget_old(bounds.expired_before)
        await store.commit(names)
        await store.place.clean_up(store.committed, room // 4 if self._stores.has_room() else 0)
        self._note_size(learning, store.stored)
        store.problem = None

    def _note_size(self, learning: Learning, records: Iterable[SegmentRecord]) -> None:
        """Also has the caches looked at that must make room for this one."""
        trees, namespace = [record.tree for record in records], learning.spec.cache.namespace or ""
        self._sizes[learning.key] = shares.Size(
            namespace, sum(each.tree.size for each in trees), sum(each.layers[0].size for each in trees)
        )
        largest = {size.namespace: key for key, size in sorted(self._sizes.items(), key=lambda each: each[1].unpacked)}
        heaviest = max(largest.values(), key=lambda key: self._sizes[key].packed)
        for key in {heaviest, largest[namespace]} - {learning.key}:
            if self._sizes[key].unpacked > self._room_for(key):
                self.changed.fire(key)

    def _room_for(self, key: Key) -> int:
        disk = 1 << 60 if self._stores.registry else shutil.disk_usage(self._stores.root).total * _DISK_SHARE
        others = [size for other, size in self._sizes.items() if other != key]
        return shares.room_for(self._sizes[key], others, self._namespace_bytes, disk)

    async def _gone(self, key: Key, ctx: Context) -> None:
        self._pacing.pop(key, None)
        self._sizes.pop(key, None)
        await self._stores.remove_all_but(_specs(ctx))
        self._exports.forget_all_but(self._stores.opened)


def _filled_in(status: LearningStatus, store: CacheStore, spec: LearningSpec, room: int) -> LearningStatus:
    segments = *(record.segment for record in store.stored), *store.lost.values()
    return status.model_copy(
        update={
            "problem": store.refusal.why if store.refusal and store.refusal.until > time.monotonic() else None,
            "room": room if room < spec.max_bytes else None,
            "repeated_seconds": round(store.usage.repeated_seconds, 1),
            "unmatched_denials": tuple(sorted(set(spec.deny) - store.usage.matched_denials)),
            "workloads": tuple(summarise(store.stored, store.usage))[:_WORKLOADS_LISTED],
            "segments": tuple(sorted(segments, key=lambda each: each.digest)),
        }
    )


def _ready_to_publish(records: Mapping[str, SegmentRecord]) -> tuple[dict[str, SegmentRecord], float]:
    """Leaves out what a gang has taught while its other ranks may yet follow. Also returns how long to wait."""
    times = {
        name: each.learned_at
        for name, each in records.items()
        if not each.manifest and each.source and each.source.is_of_gang and each.partition.scope in WORKLOAD_SCOPES
    }
    due = min(max(times.values()) + _RANK_SECONDS, min(times.values()) + 10 * _RANK_SECONDS) if times else 0
    if (wait := due - time.time()) > 0:
        return {name: each for name, each in records.items() if name not in times}, wait
    return dict(records), _LONGEST_PAUSE


def _specs(ctx: Context) -> Iterator[LearningSpec]:
    """Reads the cache only when it is iterated, so that a cache that was created meanwhile keeps its store."""
    yield from (each.spec for each in ctx.cache.list(Learning))
