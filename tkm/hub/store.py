"""One epoch of one cache: the segments of its image, and the uploads that the next commit adds to it."""

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tkm._common.threads import in_thread
from tkm.api.delivery import Segment
from tkm.api.hub import GRANT_SECONDS, Grant, Offer, Partition, Source, Upload
from tkm.api.report import Nearest
from tkm.caches.learnable import SNAPSHOT, denials_of
from tkm.caches.origins import Origin
from tkm.hub.compaction import Rewrite, current_entries
from tkm.hub.places import ImagePlace
from tkm.kube import Logger
from tkm.learned import image, layers
from tkm.learned.image import SegmentRecord
from tkm.learned.layers import Contents, Piece
from tkm.learned.usage import Usage, slot_of
from tkm.oci.errors import BadImage, DigestMismatch, ImageNotFound
from tkm.oci.pack import PackedLayer
from tkm.pods.workloads import Factors, differences

_DAMAGE = BadImage, DigestMismatch, ImageNotFound
_LOST_SECONDS, _MOST_LOST = 7 * 86400, 400
_USAGE_SECONDS, _LOOK_SECONDS = 600, 300

_log = Logger("tkm.hub")


class Refusal(NamedTuple):
    """An upload that the hub could not store."""

    why: str
    until: float
    """Its agent offers it again before this time, if it still has it."""


class CacheStore:
    def __init__(self, place: ImagePlace, scratch: Path) -> None:
        self.place, self.scratch = place, scratch
        self.records: dict[str, SegmentRecord] = {}
        """By their content."""
        self.lost: dict[str, Segment] = {}
        """The segments that were published and are gone, by their content. A node may still hold them."""
        self.usage = Usage()
        self.problem: str | None = None
        """Why the last commit failed, if it did."""
        self.refusal: Refusal | None = None
        self._look_at = 0.0
        self.opened_at = time.time()
        self._current = defaultdict[Partition, dict[str, Origin]](dict)
        self._grants: dict[tuple[Partition, str], tuple[str, float]] = {}
        self._uncommitted: dict[str, Path] = {}
        self.committed: list[SegmentRecord] = []
        """The segments of the image, which may include some that the next commit drops."""
        self._saved_usage, self._usage_due = self.usage.encode(()), 0.0

    async def load(self, published: Iterable[Segment] = ()) -> None:
        if index := await self.place.index():
            self.usage, repository = Usage.decode(image.usage_in(index)), await self.place.open()
            for digest in image.segments_in(index):
                try:
                    self._remember(await image.read_segment(repository, digest))
                except _DAMAGE as error:
                    _log.warning("dropping a damaged segment", digest=digest, error=error)
            self.committed, self._saved_usage = self.stored, image.usage_in(index)
        self._note_lost(each for each in published if each.content not in self.records)
        await self._look_for_lost_segments()

    async def _look_for_lost_segments(self) -> None:
        """Only the index may be gone, or a registry may have failed for a moment."""
        self._look_at = time.monotonic() + _LOOK_SECONDS
        repository = await self.place.open()
        for segment in list(self.lost.values()):
            with contextlib.suppress(*_DAMAGE):
                record = await image.read_segment(repository, segment.digest)
                if await self.place.is_intact(record) and record.content not in self.records:
                    self._remember(record)

    @property
    def stored(self) -> list[SegmentRecord]:
        return [record for record in self.records.values() if record.manifest]

    def new_file(self) -> Path:
        self.scratch.mkdir(parents=True, exist_ok=True)
        return self.scratch / os.urandom(8).hex()

    def note_hits(self, keys: Iterable[str]) -> None:
        environments = {partition.environment for partition in self._current}
        known = (key for key in keys if key in environments or any(key in some for some in self._current.values()))
        self.usage.last_hit.update(dict.fromkeys(known, time.time()))

    def nearest(self, factors: Factors) -> Nearest | None:
        """Of the known workloads that differ in the fewest factors, returns the one that taught last."""
        newest_first = sorted(self.records.values(), key=lambda record: -record.learned_at)
        found = (
            Nearest(pod=source.pod, image=source.image, differences=tuple(differences(factors, source.factors)[:12]))
            for source in filter(None, (record.source for record in newest_first))
            if source.factors
        )
        return min(found, key=lambda each: len(each.differences), default=None)

    def grant(self, offer: Offer, node: str, deny: Collection[str]) -> Grant:
        """Gives each new key to the first node that offers it, so that many replicas upload it only once."""
        partition = offer.partition
        if offer.replaces_until > self.usage.replaced_until.get(slot_of(partition), 0):
            self.usage.replaced_until[slot_of(partition)] = min(offer.replaces_until, time.time())
            self._forget((), partition)
        new = [key for key, origin in offer.entries.items() if self._wants(partition, key, origin, deny)]
        wanted = [key for key in new if self._is_granted(partition, key, node)]
        return Grant(wanted=tuple(wanted), elsewhere=len(new) - len(wanted))

    def grant_restoration(self, content: str, node: str) -> bool:
        return content in self.lost and self._is_granted(Partition.of(self.lost[content]), content, node)

    def _is_granted(self, partition: Partition, key: str, node: str) -> bool:
        now = time.monotonic()
        while self._grants and self._grants[oldest := next(iter(self._grants))][1] <= now:
            del self._grants[oldest]
        return self._grants.setdefault((partition, key), (node, now + GRANT_SECONDS))[0] == node

    def _wants(self, partition: Partition, key: str, origin: Origin, deny: Collection[str]) -> bool:
        self.usage.matched_denials |= (denials := denials_of(key, deny))
        is_fit = (key == SNAPSHOT) == (partition.scope == "snapshot") and not self.usage.was_replaced(partition, origin)
        return is_fit and not denials and origin.replaces(self._current.get(partition, {}).get(key))

    async def add(
        self, upload: Upload, layer: PackedLayer, contents: Contents, deny: Collection[str], node: str
    ) -> int:
        """Takes the entries of a checked layer that the cache wants, and returns their number."""
        partition, keys = upload.partition, set(contents.sizes)
        # Another node's upload may arrive during a merge.
        while (wanted := {key for key in keys if self._wants(partition, key, upload.origins[key], deny)}) < keys:
            if not (keys := wanted):
                return 0
            pieces, merged = [Piece(layer.path, upload.origins, wanted)], self.new_file()
            layer, contents = await in_thread(layers.merge, partition.tree, pieces, contents.sizes.total(), merged)
            layer = replace(layer, path=merged.replace(pieces[0].layer))
        now = time.time()
        origins = {
            # An origin that already names a node and a time comes from a segment that the node has kept.
            key: replace(each, node=each.node or node, learned_at=min(each.learned_at or now, now))
            for key, each in upload.origins.items()
        }
        self.take(image.new_record(partition, upload.source, origins, layer, contents), layer.path)
        self.note_hits([partition.environment] if partition.environment else keys)
        for key in keys:
            self._grants.pop((partition, key), None)
        return len(keys)

    def restore(self, content: str, origins: Mapping[str, Origin], layer: PackedLayer, contents: Contents) -> None:
        """Any node that reads the cache may do this, because it can send only the very entries that were lost."""
        if lost := self.lost.get(content):
            record = image.new_record(partition := Partition.of(lost), Source.of(lost), origins, layer, contents)
            if record.content != content:
                raise BadImage("the entries differ from those that the hub has lost")
            self.take(record, layer.path)
            self.note_hits([partition.environment or ""])  # The record of their use was lost too.

    def take(self, record: SegmentRecord, layer: Path) -> None:
        if record.entries and record.content not in self.records:
            self._uncommitted[record.content] = layer.rename(self.new_file())
            self._remember(record)

    async def rewrite(self, kept: Rewrite) -> str | None:
        """Returns the new segment's content, if any. Uploads continue meanwhile, since they only add newer entries."""
        old = sorted((self.records[name] for name in kept), key=lambda record: record.learned_at)
        pieces, origins, files = list[Piece](), dict[str, Origin](), [self.new_file() for _ in range(len(old) + 1)]
        try:
            for record, file in zip(old, files, strict=False):
                if (keys := kept[record.content]) and (layer := await self._layer_of(record, file)):
                    pieces.append(Piece(layer, record.entries, keys))
                    origins |= {key: record.entries[key] for key in keys}
            partition, size = old[-1].partition, sum(origin.size for origin in origins.values())
            merged = await in_thread(layers.merge, partition.tree, pieces, size, files[-1]) if pieces else None
            self._forget(kept, partition)
            if merged:
                self.take(new := image.new_record(partition, old[-1].source, origins, *merged), files[-1])
            return new.content if merged else None
        finally:
            for file in files:
                file.unlink(missing_ok=True)

    async def _layer_of(self, record: SegmentRecord, file: Path) -> Path | None:
        if record.manifest is None:
            return self._uncommitted[record.content]
        try:
            with file.open("wb") as opened:
                await (await self.place.open()).download(record.tree.layers[0], opened)
        except _DAMAGE as error:
            _log.warning("dropping a damaged segment", digest=record.segment.digest, error=error)
            self._note_lost([record.segment])
            return None
        return file

    async def commit(self, names: Collection[str]) -> None:
        """Makes the image consist of these segments. Only one commit or rewrite may run at a time."""
        repository, new = await self.place.open(), list[SegmentRecord]()
        for name in [name for name in names if name in self._uncommitted]:
            await repository.put_blob(self.records[name].tree.layers[0], self._uncommitted[name])
            new.append(await image.put_segment(repository, self.records[name]))
        records = [*self.stored, *new]
        slots = {slot_of(partition) for partition in (*self._current, *map(Partition.of, self.lost.values()))}
        self.usage.replaced_until = {slot: at for slot, at in self.usage.replaced_until.items() if slot in slots}
        usage = self.usage.encode({partition.environment for partition in self._current})
        if set(records) != set(self.committed) or (usage != self._saved_usage and time.monotonic() > self._usage_due):
            await self.place.move_tag(image.build_index(records, usage), new)
            self.committed, self._saved_usage, self._usage_due = records, usage, time.monotonic() + _USAGE_SECONDS
        for record in new:
            self.records[record.content] = record
            self._uncommitted.pop(record.content).unlink()

    async def drop_damaged_segments(self) -> None:
        """Their entries can then be restored, or learned again."""
        if self.lost and time.monotonic() > self._look_at:
            await self._look_for_lost_segments()
        for record in await self.place.damaged(self.stored):
            _log.warning("dropping a damaged segment", digest=record.segment.digest)
            self._forget([record.content], record.partition)
            self._note_lost([record.segment])

    def forget_old(self, expired_before: float) -> None:
        self.usage.last_hit = {key: at for key, at in self.usage.last_hit.items() if at >= expired_before}
        since = max(expired_before, time.time() - _LOST_SECONDS)
        kept = sorted((each for each in self.lost.values() if (each.lost_at or 0) >= since), key=lambda s: s.learned_at)
        self.lost = {each.content: each for each in kept[-_MOST_LOST:]}

    def _note_lost(self, segments: Iterable[Segment]) -> None:
        for segment in (each for each in segments if each.content):
            self.lost[segment.content] = segment.model_copy(update={"lost_at": segment.lost_at or time.time()})

    def _remember(self, record: SegmentRecord) -> None:
        self.records[record.content] = record
        self.lost.pop(record.content, None)
        current = self._current[record.partition]
        current |= {
            key: each
            for key, each in record.entries.items()
            if key not in current or current[key].learned_at < each.learned_at
        }

    def _forget(self, names: Iterable[str], partition: Partition) -> None:
        for name in names:
            del self.records[name]
            if file := self._uncommitted.pop(name, None):
                file.unlink()
        own = {name: record for name, record in self.records.items() if record.partition == partition}
        self._current.pop(partition, None)
        if own:
            current = current_entries(own, self.usage).get(partition, {})
            self._current[partition] = {key: entry for key, (_, entry) in current.items()}
