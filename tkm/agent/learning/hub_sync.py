"""Keeps one cache in step with the hub: it uploads the spool's batches, and prefetches the segments.

A batch is kept until the node holds a segment with its entries, and a segment is kept until its successor has arrived.
So the node can always give a hub that comes back empty all that it had.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import islice
from pathlib import Path

from tkm._common.errors import TkmError
from tkm._common.files import remove_tree, walk_files
from tkm._common.threads import in_thread
from tkm._common.waiting import woken_by
from tkm._hub_client import HubClient, HubRefused
from tkm.agent.learning.spool import Batch, Spool, Spooled
from tkm.agent.metrics import AgentMetrics
from tkm.agent.pull.puller import Puller
from tkm.agent.pull.tree_ref import ref_of_segment
from tkm.agent.store.store import TreeStore
from tkm.api.core import Pod
from tkm.api.delivery import Learned
from tkm.api.delivery import TritonKernelCacheDelivery as Delivery
from tkm.api.hub import GRANT_SECONDS, MAX_KEYS, HitList, Holding, Offer, Partition, Source, Upload
from tkm.caches.learnable import SNAPSHOT, denials_of, files_by_key
from tkm.caches.origins import Origin, read_origins
from tkm.kube import Logger, ObjectMeta
from tkm.learned import layers
from tkm.runtime import Backoff, Recorder

_RETRY = Backoff(first=1, limit=15)
_PUBLICATION_SECONDS = 600
"""An accepted entry that a working hub has not published by then was denied or evicted."""
_MOST_ENVIRONMENTS = 64
_NEVER = float("inf")

_log = Logger("tkm.agent")


class HubSync:
    def __init__(
        self,
        spool: Spool,
        delivery: Delivery,
        store: TreeStore,
        puller: Puller,
        hub: HubClient,
        recorder: Recorder,
        metrics: AgentMetrics,
        on_progress: Callable[[], None],
    ) -> None:
        self.spool, self._store, self._puller, self._hub = spool, store, puller, hub
        self._recorder, self._metrics, self._on_progress = recorder, metrics, on_progress
        self.delivery = delivery
        """This is replaced when it changes, as long as it is of the same cache and epoch."""
        self.changed = asyncio.Event()
        self._saved, self._last_hub = spool.holdings, self.learned.hub
        self._give_back_at: dict[str, float] = {}
        self._accepted_at: dict[str, float] = {}
        self._offer_again_at: dict[str, float] = {}
        self._offered: set[str] = set()
        self._hits: set[str] = set()
        self._origins: dict[str, dict[str, Origin]] = {}
        """The entries of the held segments that have been needed so far, by the segment's key in the store."""

    @property
    def learned(self) -> Learned:
        assert self.delivery.spec.learned is not None
        return self.delivery.spec.learned

    def note_environments(self, environments: Collection[str]) -> None:
        """The node prefetches the segments of these environments, and the hub keeps them from expiring."""
        kept = dict.fromkeys((*environments, *self.spool.holdings.environments))
        self._change_holdings(environments=tuple(kept)[:_MOST_ENVIRONMENTS])
        self.note_hits(environments)

    def note_hits(self, keys: Iterable[str]) -> None:
        self._hits.update(keys)
        self.changed.set()

    async def run(self) -> None:
        failures = 0
        try:
            while True:
                try:
                    pause, failures = await self._catch_up(), 0
                except Exception as error:  # Nothing that a pod has taught may stop the agent.
                    self._note_failure(error, is_first=(failures := failures + 1) == 1)
                    pause = _RETRY.after(failures)
                await woken_by(self.changed, within=min(max(pause, 0.1), 3600))
                await asyncio.sleep(0.2 if failures else 0)
        finally:
            self._puller.forget_uploads(self.spool.directory)

    def _note_failure(self, error: Exception, is_first: bool) -> None:
        reason = getattr(error, "reason", "StoreFailed")
        if not isinstance(error, TkmError | OSError):
            _log.exception("could not send learned entries", cache=self.delivery.spec.cache.key)
            reason = TkmError.reason
        elif is_first:
            _log.warning("could not send learned entries", cache=self.delivery.spec.cache.key, error=error)
        self._metrics.teaching_failures.labels(reason).inc()

    async def _catch_up(self) -> float:
        """Returns the seconds until there is more to do."""
        delivery, learned = self.delivery, self.learned
        if learned.hub is None:
            return _NEVER
        if learned.hub != self._last_hub:  # A new hub has none of what the last one had accepted and not yet published.
            self._last_hub, self._accepted_at, self._offer_again_at, self._give_back_at = learned.hub, {}, {}, {}
        await self._spool_replaced_segments(delivery, learned)
        pauses = [self._prefetch(delivery, learned), await self._give_back_lost_segments(delivery, learned)]
        if (holdings := self.spool.holdings) != self._saved:
            await in_thread(self.spool.save_holdings)
            self._saved = holdings
        while some := tuple(islice(self._hits, MAX_KEYS)):
            await self._hub.report_hits(delivery, HitList(epoch=learned.epoch, keys=some))
            self._hits.difference_update(some)
        for name, batch in list(self.spool.batches.items()):
            if (pause := await self._advance(name, batch, delivery)) is None:
                self._puller.forget_uploads(self.spool.files_of(name))
                await in_thread(self.spool.remove, name)
                self._accepted_at.pop(name, None)
                self._offer_again_at.pop(name, None)
                self._offered.discard(name)
                self._on_progress()
            else:
                pauses.append(pause)
        return min(pauses)

    def _change_holdings(self, **changes: object) -> None:
        self.spool.holdings = self.spool.holdings.model_copy(update=changes)

    async def _spool_replaced_segments(self, delivery: Delivery, learned: Learned) -> None:
        """If the hub has lost a segment that the node had yet to pull, the node teaches those that it replaced again.

        The same goes for the segments of a spool of version 1, which have no scope.
        """
        store, holdings = self._store, self.spool.holdings
        listed = {ref_of_segment(delivery, each).key: each for each in learned.segments}
        lacking = {Partition.of(each) for key, each in listed.items() if each.lost_at and not store.get(key)}
        for key, partition in holdings.trees.items():
            if (not partition.scope or (key not in listed and partition in lacking)) and (tree := store.get(key)):
                with store.pinned([key]):
                    entries = await in_thread(_entries_in, tree.files)
                    await in_thread(self.spool.add, partition, holdings.sources.get(key), tree.files, entries)
                self._change_holdings(trees={k: each for k, each in self.spool.holdings.trees.items() if k != key})

    async def _give_back_lost_segments(self, delivery: Delivery, learned: Learned) -> float:
        lost = {each.content: each for each in learned.segments if each.lost_at}
        self._give_back_at = {content: at for content, at in self._give_back_at.items() if content in lost}
        for content, segment in lost.items():
            tree = self._store.get(key := ref_of_segment(delivery, segment).key)
            if tree is None or self._give_back_at.get(content, 0) > time.monotonic():
                continue
            with self._store.pinned([key]):
                try:
                    if await self._hub.wants_back(delivery, Holding(epoch=learned.epoch, content=content)):
                        entries = await in_thread(_entries_in, tree.files)
                        origins = {key: entry.origin for key, entry in entries.items()}
                        paths = [path for entry in entries.values() for path in entry.files]
                        await self._upload(
                            delivery, Partition.of(segment), tree.files, paths, origins, restores=content
                        )
                    self._give_back_at[content] = time.monotonic() + GRANT_SECONDS
                except HubRefused as refusal:
                    if refusal.status not in (400, 403, 413):
                        raise
                    _log.warning("could not give a segment back", cache=delivery.spec.cache.key, error=refusal)
                    self._give_back_at[content] = time.monotonic() + _PUBLICATION_SECONDS
        return min((at - time.monotonic() for at in self._give_back_at.values()), default=_NEVER)

    def _prefetch(self, delivery: Delivery, learned: Learned) -> float:
        holdings = self.spool.holdings
        refs = {
            ref_of_segment(delivery, each).key: each
            for each in learned.segments
            if each.scope and each.environment in holdings.environments
        }
        present = (ref_of_segment(delivery, segment) for segment in refs.values() if not segment.lost_at)
        pauses = [self._puller.prefetch(ref) or _NEVER for ref in present]
        held = {key: Partition.of(segment) for key, segment in refs.items() if self._store.get(key)}
        earlier = {key: each for key, each in holdings.trees.items() if self._store.get(key)}
        trees = held if all(key in held or each.lost_at for key, each in refs.items()) else earlier | held
        sources = {key: Source.of(refs[key]) if key in refs else holdings.sources.get(key) for key in trees}
        self._change_holdings(trees=trees, sources={key: source for key, source in sources.items() if source})
        self._origins = {key: origins for key, origins in self._origins.items() if key in trees}
        return min(pauses, default=_NEVER)

    async def _advance(self, name: str, batch: Batch, delivery: Delivery) -> float | None:
        """Takes a batch's next step. Returns the seconds until the one after, or None if the batch is finished."""
        if batch.teacher and batch.teacher.service_account not in self.learned.service_accounts:
            return None
        held = await self._held_origins(batch)
        is_first = batch.teacher is not None and name not in self._offered  # That offer also tells of repeated work.
        keys = [key for key, origin in batch.origins.items() if is_first or origin.replaces(held.get(key))]
        if not (keys := [key for key in keys if is_first or not denials_of(key, self.learned.deny)]):
            ours, kept = batch.origins.get(SNAPSHOT), held.get(SNAPSHOT)
            if ours and kept and kept.version != ours.version and kept.teacher != ours.teacher:
                self._tell(
                    batch, f"the cache keeps the snapshot of {kept.pod}, which this pod did not start from", False
                )
            return None
        if name not in self._accepted_at and self._offer_again_at.get(name, 0) <= time.monotonic():
            try:
                await self._send(name, batch, keys, delivery, is_first)
            except HubRefused as refusal:
                if refusal.status not in (400, 403, 413, 500, 507):
                    raise
                self._metrics.teaching_failures.labels(refusal.reason).inc()
                # An invalid batch would always be refused, and so would the segments of a node on which pods only read.
                is_from_reader = refusal.status == 403 and not batch.teacher and batch.partition.scope
                if refusal.status in (400, 413) or is_from_reader:
                    _log.warning("dropping learned entries", cache=delivery.spec.cache.key, error=refusal)
                    self._tell(batch, str(refusal), True)
                    return None
                if name not in self._offer_again_at:
                    _log.warning("will offer learned entries again", cache=delivery.spec.cache.key, error=refusal)
                self._offer_again_at[name] = time.monotonic() + GRANT_SECONDS
        if name in self._accepted_at:
            left = self._accepted_at[name] + _PUBLICATION_SECONDS - time.monotonic()
            if left <= 0:
                # This raises while the hub is down or cannot commit, and the batch then stays.
                offer = Offer(epoch=self.learned.epoch, partition=batch.partition, entries={})
                await self._hub.offer(delivery, offer)
                self._tell(
                    batch, "the hub has not published it, so check learn.maxSize and the cache's conditions", True
                )
            return left if left > 0 else None
        return self._offer_again_at[name] - time.monotonic()

    def _tell(self, batch: Batch, why: str, is_warning: bool) -> None:
        if teacher := batch.teacher:
            namespace, uid = self.delivery.spec.cache.namespace, teacher.id.partition("/")[0]
            note = f"{batch.partition.tree}/{next(iter(batch.origins))} is not learned: {why}"
            pod = Pod(metadata=ObjectMeta(name=teacher.pod, namespace=namespace, uid=uid))
            self._recorder.event(pod, "NotLearned", note, warning=is_warning)

    async def _held_origins(self, batch: Batch) -> dict[str, Origin]:
        """Returns the newest versions of the batch's entries among the segments that the node holds."""
        held = dict[str, Origin]()
        for key in [key for key, partition in self.spool.holdings.trees.items() if partition == batch.partition]:
            if key not in self._origins and (tree := self._store.get(key)):
                self._origins[key] = await in_thread(read_origins, tree.files)
            for entry in batch.origins.keys() & (origins := self._origins.get(key, {})).keys():
                newest = max(held.get(entry, origins[entry]), origins[entry], key=lambda each: each.learned_at)
                held |= {} if 0 < newest.learned_at <= batch.replaces_until else {entry: newest}
        return held

    async def _send(self, name: str, batch: Batch, keys: list[str], delivery: Delivery, is_first: bool) -> None:
        offered = {key: batch.origins[key] for key in keys}
        offer = Offer(
            epoch=self.learned.epoch,
            partition=batch.partition,
            entries=offered,
            is_first=is_first,
            replaces_until=batch.replaces_until,
        )
        grant = await self._hub.offer(delivery, offer)
        self._offered.add(name)
        if is_first and not grant.wanted:
            self.changed.set()  # The node may already hold these entries, and then the batch is finished.
        if wanted := {key: offered[key] for key in grant.wanted if key in offered}:
            paths = [path for key in wanted for path in batch.files[key]]
            digest = await self._upload(
                delivery, batch.partition, root := self.spool.files_of(name), paths, wanted, batch.source
            )
            self._puller.note_upload(delivery.spec.cache.uid, digest, root, paths)
        if grant.elsewhere:
            self._offer_again_at[name] = time.monotonic() + GRANT_SECONDS
        else:
            self._accepted_at[name] = time.monotonic()

    async def _upload(
        self,
        delivery: Delivery,
        partition: Partition,
        root: Path,
        paths: list[str],
        origins: Mapping[str, Origin],
        source: Source | None = None,
        restores: str | None = None,
    ) -> str:
        """Returns the digest of the layer."""
        scratch, epoch = await in_thread(self.spool.new_scratch), self.learned.epoch
        try:
            layer, size = await layers.pack(partition, root, paths, scratch / "layer")
            upload = Upload(
                epoch=epoch, partition=partition, source=source, origins=origins, size=size, restores=restores
            )
            await self._hub.upload(delivery, upload, layer)
            return layer.descriptor.digest
        finally:
            await in_thread(remove_tree, scratch)


def _entries_in(root: Path) -> dict[str, Spooled]:
    origins, sizes = read_origins(root), {path: entry.stat().st_size for path, entry in walk_files(root)}
    files = files_by_key(origins, sizes)
    return {key: Spooled(paths, sum(sizes[path] for path in paths), origins[key]) for key, paths in files.items()}
