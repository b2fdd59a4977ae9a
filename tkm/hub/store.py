"""The segments of one epoch of one cache: an OCI layout, and a record for each segment, which is written last."""

import asyncio
import contextlib
import hashlib
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from tkm._common.errors import TkmError
from tkm._common.files import bytes_until_eviction, remove_tree, write_atomically
from tkm.api.delivery import Segment
from tkm.api.hub import GRANT_SECONDS, Grant, Offer, Partition, Source
from tkm.api.report import Nearest
from tkm.caches.learnable import denials_of, files_by_key
from tkm.caches.origins import Origin
from tkm.hub.compaction import Rewrite, current_entries
from tkm.hub.records import EntryRecord, SegmentRecord, Usage
from tkm.hub.segments import pack_segment, whole_entries
from tkm.images.push import push_index
from tkm.kube import Logger
from tkm.oci.layout import Layout
from tkm.oci.limits import Limits
from tkm.oci.reference import Reference
from tkm.oci.unpack import Unpacker
from tkm.pods.workloads import Factors, differences

_SPARE_BYTES = 1 << 30
_REPLACED_SECONDS = 3600
"""Agents may still ask for a replaced segment, until the operator has updated the Delivery."""

_USAGE = TypeAdapter(Usage)

_log = Logger("tkm.hub")


class CacheStore:
    def __init__(self, directory: Path) -> None:
        """Loads the directory's records with blocking I/O."""
        self.directory, self._lock = directory, asyncio.Lock()
        self.records: dict[str, SegmentRecord] = {}
        self._current = defaultdict[Partition, dict[str, Origin]](dict)
        self._grants: dict[tuple[Partition, str], tuple[str, float]] = {}
        self.problem: str | None = None
        """Why the last write failed, if it did."""
        self._verified: set[tuple[str, int, int]] = set()
        self.usage = Usage()
        with contextlib.suppress(OSError, ValueError):
            self.usage = _USAGE.validate_json((directory / "usage.json").read_bytes())
        self._saved_usage = _USAGE.dump_json(self.usage)
        remove_tree(directory / "scratch")
        for name in ("records", "scratch"):
            (directory / name).mkdir(parents=True, exist_ok=True)
        for file in (directory / "records").glob("*.json"):
            try:
                self._remember(file.stem, SegmentRecord.model_validate_json(file.read_bytes()))
            except ValueError:
                _log.warning("dropping a damaged record", file=file)
                file.unlink()
        self._forget([name for record in self.records.values() for name in record.replaces])

    @property
    def layout(self) -> Layout:
        return Layout(Reference("", str(self.directory / "layout")), Limits())

    def note_hits(self, keys: Iterable[str]) -> None:
        environments = {partition.environment for partition in self._current}
        known = (key for key in keys if key in environments or any(key in some for some in self._current.values()))
        self.usage.last_hit.update(dict.fromkeys(known, time.time()))

    def nearest(self, factors: Factors) -> Nearest | None:
        """Of the known workloads that differ in the fewest factors, returns the one that taught last."""
        newest_first = sorted(self.records.values(), key=lambda record: -record.segment.learned_at)
        found = (
            Nearest(pod=source.pod, image=source.image, differences=tuple(differences(factors, source.factors)[:12]))
            for source in filter(None, (record.source for record in newest_first))
            if source.factors
        )
        return min(found, key=lambda each: len(each.differences), default=None)

    async def save_usage(self, expired_before: float) -> None:
        self.usage.last_hit = {key: at for key, at in self.usage.last_hit.items() if at >= expired_before}
        live = {f"{record.partition.tree}/{record.partition.environment}" for record in self.records.values()}
        self.usage.replaced_until = {key: at for key, at in self.usage.replaced_until.items() if key in live}
        if (content := _USAGE.dump_json(self.usage)) != self._saved_usage:
            await asyncio.to_thread(write_atomically, self.directory / "usage.json", content)
            self._saved_usage = content

    def has_room(self, size: int = 0) -> bool:
        return bytes_until_eviction(self.directory) >= _SPARE_BYTES + size

    def blob(self, digest: str) -> Path:
        return self.directory / "layout/blobs" / digest.replace(":", "/")

    def grant(self, offer: Offer, node: str, deny: Collection[str]) -> Grant:
        """Gives each new key to the first node that offers it, so that many replicas upload it only once."""
        now, partition = time.monotonic(), offer.partition
        while self._grants and self._grants[oldest := next(iter(self._grants))][1] <= now:
            del self._grants[oldest]
        if offer.replaces_until > self.usage.replaced_until.get(name := f"{partition.tree}/{partition.environment}", 0):
            self.usage.replaced_until[name] = min(offer.replaces_until, time.time())
            self._forget(())
        new = [key for key, origin in offer.entries.items() if self._wants(partition, key, origin, deny)]
        wanted = [
            key for key in new if self._grants.setdefault((partition, key), (node, now + GRANT_SECONDS))[0] == node
        ]
        return Grant(wanted=tuple(wanted), elsewhere=len(new) - len(wanted))

    def _wants(self, partition: Partition, key: str, origin: Origin, deny: Collection[str]) -> bool:
        self.usage.matched_denials |= (denials := denials_of(key, deny))
        is_stale = self.usage.was_replaced(partition, EntryRecord(0, 0, origin))
        return not denials and not is_stale and origin.replaces(self._current.get(partition, {}).get(key))

    @contextlib.asynccontextmanager
    async def scratch(self) -> AsyncIterator[Path]:
        directory = Path(tempfile.mkdtemp(dir=self.directory / "scratch"))
        try:
            yield directory
        finally:
            await asyncio.to_thread(remove_tree, directory)

    async def add(
        self, partition: Partition, source: Source | None, root: Path, deny: Collection[str], node: str
    ) -> int:
        """Stores the whole entries in `root` that the cache wants as a new segment, and returns their number."""
        found = await asyncio.to_thread(whole_entries, partition, root)
        async with self._lock:
            now = time.time()
            entries = {
                # An origin that already names a node and a time comes from a refill.
                key: EntryRecord(size, now, replace(each, node=each.node or node, learned_at=each.learned_at or now))
                for key, (size, each) in found.items()
                if self._wants(partition, key, each, deny)
            }
            if entries:
                self._remember(*await self._write_segment(partition, source, root, entries, ()))
            for key in found:
                self._grants.pop((partition, key), None)
        return len(entries)

    async def rewrite(self, rewrite: Rewrite) -> None:
        """Only one rewrite may run at a time. Uploads continue meanwhile, since they only add newer entries."""
        old = sorted(rewrite.kept, key=lambda name: self.records[name].segment.learned_at)
        entries, written, newest = dict[str, EntryRecord](), None, self.records[old[-1]]
        async with self.scratch() as root:
            for record, keys in ((self.records[name], rewrite.kept[name]) for name in old if rewrite.kept[name]):
                try:
                    await asyncio.to_thread(self.unpack, record, root, keys)
                except (TkmError, FileNotFoundError) as error:
                    _log.warning("dropping a damaged segment", digest=record.segment.digest, error=error)
                else:
                    entries |= {key: record.entries[key] for key in keys}
            if entries:
                written = await self._write_segment(newest.partition, newest.source, root, entries, tuple(old))
        if written:
            self.records[written[0]] = written[1]
        self._forget(old)

    async def drop_damaged_segments(self) -> None:
        """Their keys can then be learned again. Only a layer that is new or has changed on disk is read."""
        layers = {name: record.segment.variant.layers[0].digest for name, record in self.records.items()}
        intact = await asyncio.to_thread(
            lambda: {name: self._identity_if_intact(each) for name, each in layers.items()}
        )
        self._verified = set(filter(None, intact.values()))
        if damaged := [name for name, identity in intact.items() if identity is None]:
            _log.warning("dropping damaged segments", layers=[layers[name] for name in damaged])
            self._forget(damaged)

    def _identity_if_intact(self, digest: str) -> tuple[str, int, int] | None:
        with contextlib.suppress(FileNotFoundError), self.blob(digest).open("rb") as file:
            status = os.fstat(file.fileno())
            identity = digest, status.st_size, status.st_mtime_ns
            if identity in self._verified or f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}" == digest:
                return identity
        return None

    def sweep(self, max_bytes: int, also_used: Iterable[str] = ()) -> bool:
        """Removes the blobs of replaced segments that are old, or too many. Returns True if some are left."""
        if self._lock.locked():  # An upload has written blobs that no record names yet.
            return True
        used = {self.blob(digest) for record in self.records.values() for digest in record.blobs}
        used.update(map(self.blob, also_used))
        unused = [(path.stat(), path) for path in self.directory.glob("layout/blobs/*/*") if path not in used]
        kept = 0
        for status, path in sorted(unused, key=lambda each: -each[0].st_mtime):
            if time.time() - status.st_mtime > _REPLACED_SECONDS or kept + status.st_size > max_bytes:
                path.unlink()
            else:
                kept += status.st_size
        return kept > 0

    def unpack(self, record: SegmentRecord, root: Path, keys: Collection[str] | None = None) -> None:
        """Adds the files of the segment's entries to `root`, or only those of `keys`."""
        variant = record.segment.variant
        with (
            tempfile.TemporaryDirectory(dir=self.directory / "scratch") as own,
            self.blob(variant.layers[0].digest).open("rb") as layer,
        ):
            (unpacker := Unpacker(Path(own), variant.prefix, Limits(), keep_mtimes=True)).apply(layer)
            files = files_by_key(record.entries, unpacker.sizes())
            for path in (path for key, paths in files.items() if keys is None or key in keys for path in paths):
                # One pod may have written a file where another wrote a directory.
                with contextlib.suppress(FileExistsError, IsADirectoryError, NotADirectoryError):
                    (root / path).parent.mkdir(parents=True, exist_ok=True)
                    os.replace(Path(own, path), root / path)

    async def _write_segment(
        self,
        partition: Partition,
        source: Source | None,
        root: Path,
        entries: Mapping[str, EntryRecord],
        replaces: tuple[str, ...],
    ) -> tuple[str, SegmentRecord]:
        layout, origins = self.layout, {key: entry.origin for key, entry in entries.items()}
        async with self.scratch() as scratch:
            packed = await pack_segment(layout, partition, source, root, origins, scratch / "layer")
        index = await push_index(layout, [packed])
        (child,) = index.parsed.manifests or ()
        config = (await layout.manifest(child.digest)).parsed.config
        assert config is not None
        record = SegmentRecord(
            segment=Segment(
                digest=index.digest,
                variant=packed.variant,
                environment=partition.environment,
                scope=partition.scope,
                expected_for=source.expected_for if source else None,
                workload=source.workload if source else None,
                location=source.location if source else "",
                learned_at=max(origin.learned_at for origin in origins.values()),
                entries=len(entries),
            ),
            partition=partition,
            blobs=(index.digest, child.digest, config.digest, *packed.digests),
            entries=entries,
            source=source,
            replaces=replaces,
        )
        await asyncio.to_thread(self._save, name := os.urandom(8).hex(), record)
        return name, record

    def _save(self, name: str, record: SegmentRecord) -> None:
        """Syncs the blobs before their record, because an agent forgets an entry soon after the hub has accepted it."""
        blobs, file = [self.blob(digest) for digest in record.blobs], self.directory / f"records/{name}.json"
        _sync(*blobs, blobs[0].parent)
        write_atomically(draft := file.with_suffix(".draft"), record.model_dump_json().encode())
        _sync(draft)
        _sync(draft.replace(file).parent)

    def _remember(self, name: str, record: SegmentRecord) -> None:
        self.records[name] = record
        self._current[record.partition].update({key: entry.origin for key, entry in record.entries.items()})

    def _forget(self, names: Iterable[str]) -> None:
        for name in names:
            if record := self.records.pop(name, None):
                (self.directory / f"records/{name}.json").unlink(missing_ok=True)
                for digest in record.blobs:
                    with contextlib.suppress(FileNotFoundError):
                        os.utime(self.blob(digest))  # `sweep` counts from this time.
        self._current.clear()
        for (partition, key), (_, entry) in current_entries(self.records, self.usage).items():
            self._current[partition][key] = entry.origin


def _sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
