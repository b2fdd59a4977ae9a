"""The two places in which the hub can keep a learned image: its own directory, or a registry."""

import contextlib
import hashlib
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path

from tkm._common.errors import TkmError
from tkm._common.files import remove_tree
from tkm._common.threads import in_thread
from tkm.kube import Logger
from tkm.learned.image import SegmentRecord, segments_in
from tkm.oci.errors import BadImage, ImageNotFound, RegistryRefused
from tkm.oci.layout import Layout
from tkm.oci.limits import Limits
from tkm.oci.manifests import RawManifest
from tkm.oci.reference import Reference
from tkm.oci.registry import RegistryRepository
from tkm.oci.repository import Repository

_REPLACED_SECONDS = 3600
"""Agents may still ask for a replaced segment, until the operator has updated the Delivery."""
_CHECK_SECONDS, _MOST_TO_DELETE = 600, 10_000
TAG_CHECK_SECONDS = 30

_log = Logger("tkm.hub")


class ImagePlace(ABC):
    @abstractmethod
    async def open(self) -> Repository: ...

    @abstractmethod
    async def move_tag(self, index: RawManifest, new: Collection[SegmentRecord]) -> None:
        """Makes `index` the image. Agents forget what they have taught soon after this."""

    @abstractmethod
    async def damaged(self, records: Collection[SegmentRecord]) -> list[SegmentRecord]: ...

    @abstractmethod
    async def is_intact(self, record: SegmentRecord) -> bool: ...

    @abstractmethod
    async def clean_up(self, records: Collection[SegmentRecord], spare_bytes: int) -> None:
        """Removes what is no longer part of the image. Up to `spare_bytes` of it may stay for a while."""

    @abstractmethod
    async def remove(self) -> None: ...

    async def index(self) -> RawManifest | None:
        try:
            return await (await self.open()).manifest()
        except ImageNotFound:
            return None


class InDirectory(ImagePlace):
    def __init__(self, root: Path) -> None:
        self.root = root
        self._verified: set[tuple[str, int, int]] = set()
        self._unused_since: dict[Path, float] = {}
        self._index: str | None = None

    def blob(self, digest: str) -> Path:
        return self.root / "blobs" / digest.replace(":", "/")

    async def open(self) -> Repository:
        return Layout(Reference("", str(self.root), "latest"), Limits())

    async def index(self) -> RawManifest | None:
        try:
            index = await super().index()
            self._index = index.digest if index and index.parsed else None
        except BadImage as error:
            _log.warning("dropping a damaged index", directory=self.root, error=error)
            (self.root / "index.json").unlink()
            return None
        return index

    async def move_tag(self, index: RawManifest, new: Collection[SegmentRecord]) -> None:
        await (layout := await self.open()).put_manifest(index)
        blobs = [self.blob(digest) for digest in (index.digest, *(each for record in new for each in record.blobs))]
        await in_thread(_sync, *blobs, blobs[0].parent)
        await layout.put_manifest(index, "latest")
        await in_thread(_sync, self.root / "index.json", self.root)
        self._index = index.digest
        self._verified.update(_identity(digest, self.blob(digest).stat()) for each in new for digest in each.blobs)

    async def damaged(self, records: Collection[SegmentRecord]) -> list[SegmentRecord]:
        """Reads only the blobs that have changed on disk, or that an earlier process wrote."""
        digests = [digest for record in records for digest in record.blobs]
        intact = await in_thread(lambda: {each: self._identity_if_intact(each) for each in digests})
        self._verified = set(filter(None, intact.values()))
        return [record for record in records if not all(intact[digest] for digest in record.blobs)]

    async def is_intact(self, record: SegmentRecord) -> bool:
        return await in_thread(lambda: all(map(self._identity_if_intact, record.blobs)))

    def _identity_if_intact(self, digest: str) -> tuple[str, int, int] | None:
        with contextlib.suppress(FileNotFoundError):
            if (identity := _identity(digest, self.blob(digest).stat())) in self._verified:
                return identity
            with self.blob(digest).open("rb") as file:
                return identity if f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}" == digest else None
        return None

    async def clean_up(self, records: Collection[SegmentRecord], spare_bytes: int) -> None:
        used = {self._index, *(digest for record in records for digest in record.blobs)}
        await in_thread(self._remove_blobs, {self.blob(digest) for digest in used if digest}, spare_bytes)

    def _remove_blobs(self, used: set[Path], spare_bytes: int) -> None:
        now, unused = time.monotonic(), set(self.root.glob("blobs/*/*")) - used
        self._unused_since = {path: self._unused_since.get(path, now) for path in unused}
        for number, path in enumerate(sorted(unused, key=lambda each: -self._unused_since[each])):
            spare_bytes -= path.stat().st_size
            if spare_bytes < 0 or number > 500 or now - self._unused_since[path] > _REPLACED_SECONDS:
                path.unlink()

    async def remove(self) -> None:
        await in_thread(remove_tree, self.root)


class InRegistry(ImagePlace):
    """A registry frees a layer in its own time, once no manifest names it. So the hub deletes only manifests."""

    def __init__(self, open_repository: Callable[[], Awaitable[RegistryRepository]]) -> None:
        self._open = open_repository
        self._index: RawManifest | None = None
        self._replaced: list[str] = []
        self._checked_at = self._tag_checked_at = time.monotonic()

    async def open(self) -> RegistryRepository:
        return await self._open()

    async def index(self) -> RawManifest | None:
        self._index = await super().index()
        return self._index

    async def move_tag(self, index: RawManifest, new: Collection[SegmentRecord]) -> None:
        await (repository := await self.open()).put_manifest(index, repository.reference.tag)
        current = _manifests_of(index)
        self._replaced = [each for each in (*self._replaced, *_manifests_of(self._index)) if each not in current]
        self._index = index

    async def damaged(self, records: Collection[SegmentRecord]) -> list[SegmentRecord]:
        """A registry's retention policy may have deleted the tag, or a part of the image."""
        if time.monotonic() - self._tag_checked_at < TAG_CHECK_SECONDS:
            return []
        index = await super().index()
        found = []
        if index != self._index or time.monotonic() - self._checked_at > _CHECK_SECONDS:
            found = [record for record in records if not await self.is_intact(record)]
            self._checked_at = time.monotonic()
        if self._index and index != self._index and not found:
            await self.move_tag(self._index, ())
        self._tag_checked_at = time.monotonic()
        return found

    async def is_intact(self, record: SegmentRecord) -> bool:
        try:
            await (repository := await self.open()).manifest(record.segment.digest)
            await repository.require_blob(record.tree.layers[0])
        except (ImageNotFound, BadImage):
            return False
        return True

    async def clean_up(self, records: Collection[SegmentRecord], spare_bytes: int) -> None:
        try:
            await self._delete_replaced()
        except TkmError as error:
            _log.warning("will delete old manifests later", error=error)
            del self._replaced[:-_MOST_TO_DELETE]

    async def _delete_replaced(self) -> None:
        repository = await self.open()
        while self._replaced:
            try:
                with contextlib.suppress(ImageNotFound):
                    await repository.delete_manifest(self._replaced[0])
                del self._replaced[0]
            except RegistryRefused as refusal:
                if refusal.status >= 500:
                    raise
                _log.warning("old layers stay until the registry's own policy removes them", error=refusal)
                self._replaced.clear()

    async def remove(self) -> None:
        self._replaced += _manifests_of(await self.index())
        await self._delete_replaced()


def _manifests_of(index: RawManifest | None) -> list[str]:
    """The index comes first, because a registry may refuse to delete a manifest that an index lists."""
    return [index.digest, *segments_in(index)] if index else []


def _identity(digest: str, status: os.stat_result) -> tuple[str, int, int]:
    return digest, status.st_size, status.st_mtime_ns


def _sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
