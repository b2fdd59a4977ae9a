"""The base class for places that hold images: a repository in a registry, or an OCI layout on disk."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import BinaryIO

from tkm._common.scratch import scratch_directory
from tkm._common.threads import in_thread
from tkm._common.waiting import one_behind
from tkm.oci.errors import AccessDenied, DigestMismatch, ImageNotFound, LimitExceeded
from tkm.oci.limits import Limits
from tkm.oci.manifests import INDEX, Descriptor, Manifest, RawManifest, digest_of
from tkm.oci.reference import Reference

OnBytes = Callable[[int], None]
"""A progress callback, which is called with the size of each chunk transferred."""

_WRITE_BYTES = 4 << 20


def referrers_tag(digest: str) -> str:
    return digest.replace(":", "-")


class Repository(ABC):
    """Everything that is requested by digest is verified against that digest before it is returned."""

    def __init__(self, reference: Reference, limits: Limits) -> None:
        self.reference, self.limits = reference, limits
        self._pushed: dict[str, RawManifest] = {}

    async def manifest(self, version: str | None = None) -> RawManifest:
        """Fetches a manifest by tag or digest. The default is the tag or digest of `reference`."""
        if version in self._pushed:  # Harbor may refuse to serve a manifest until it is signed.
            return self._pushed[version]
        raw = RawManifest(await self._manifest(version))
        wanted = version or self.reference.digest or ""
        if wanted.startswith("sha256:") and raw.digest != wanted:
            raise DigestMismatch(f"{self.reference.name} returned {raw.digest} when asked for {wanted}")
        return raw

    async def current_digest(self) -> str:
        """Looks up the reference's digest cheaply. The result may be unverified, so use it only to detect a change."""
        return (await self.manifest()).digest

    async def check_push(self) -> None:  # noqa: B027
        """Raises if a push would be refused. Only a registry can tell that in advance."""

    async def read(self, blob: Descriptor) -> bytes:
        """Reads a small blob into memory."""
        if blob.size > self.limits.manifest_bytes:
            raise LimitExceeded(f"{blob.digest} has {blob.size} bytes, over the limit manifestBytes")
        content = b"".join([chunk async for chunk in self._sized_chunks(blob)])
        self._check(blob, digest_of(content))
        return content

    async def download(self, blob: Descriptor, file: BinaryIO, progress: OnBytes | None = None) -> None:
        """Streams a blob into `file`. If this raises, the file's content is unverified and must be discarded."""
        if blob.size > self.limits.unpacked_bytes:
            raise LimitExceeded(f"{blob.digest} has {blob.size} bytes, over the limit unpackedBytes")
        hasher, batch, batched = hashlib.sha256(), list[bytes](), 0

        def write(chunks: list[bytes]) -> None:
            for chunk in chunks:
                hasher.update(chunk)
                file.write(chunk)
            file.flush()

        async with one_behind() as start, aclosing(self._sized_chunks(blob)) as chunks:
            async for chunk in chunks:
                batch.append(chunk)
                batched += len(chunk)
                if progress:
                    progress(len(chunk))
                if batched >= _WRITE_BYTES:
                    await start(partial(in_thread, write, batch))
                    batch, batched = [], 0
        await in_thread(write, batch)
        self._check(blob, f"sha256:{hasher.hexdigest()}")

    async def copy_blob(self, blob: Descriptor, source: "Repository") -> None:
        """Gets a blob from `source`, unless this repository already has it."""
        if not await self.has_blob(blob):
            async with scratch_directory() as scratch:
                with (copy := scratch / "blob").open("wb") as file:
                    await source.download(blob, file)
                await self.put_blob(blob, copy)

    async def has_blob(self, blob: Descriptor) -> bool:
        """Returns False if it cannot tell without a download."""
        return False

    async def check_access(self, blob: Descriptor) -> None:  # noqa: B027
        """Raises if the repository lacks the blob. Only a subclass whose downloads do not prove that overrides this."""

    async def referrers(self, digest: str) -> list[Descriptor]:
        """Returns the manifests whose subject is `digest`."""
        try:
            return list((await self.manifest(referrers_tag(digest))).parsed.manifests or ())
        except ImageNotFound:
            return []

    async def put_manifest(self, raw: RawManifest, tag: str | None = None) -> None:
        indexed = await self._put_manifest(raw, tag)
        self._pushed[raw.digest] = raw
        if (subject := raw.parsed.subject) and not indexed:
            entry = raw.descriptor.model_copy(
                update={"artifact_type": raw.parsed.artifact_type, "annotations": raw.parsed.annotations}
            )
            others = [each for each in await Repository.referrers(self, subject.digest) if each.digest != raw.digest]
            index = Manifest(media_type=INDEX, manifests=(*others, entry))
            await self._put_manifest(index.encode(), referrers_tag(subject.digest))

    @abstractmethod
    async def put_blob(self, blob: Descriptor, content: bytes | Path) -> None: ...

    @abstractmethod
    async def _manifest(self, version: str | None) -> bytes: ...

    @abstractmethod
    async def _put_manifest(self, raw: RawManifest, tag: str | None) -> bool:
        """Stores a manifest. Returns True if the repository updated the list of referrers itself."""

    @abstractmethod
    def _chunks(self, blob: Descriptor) -> AsyncGenerator[bytes, None]: ...

    async def _sized_chunks(self, blob: Descriptor) -> AsyncGenerator[bytes, None]:
        received = 0
        async with aclosing(self._chunks(blob)) as chunks:
            async for chunk in chunks:
                received += len(chunk)
                if received > blob.size:
                    break
                yield chunk
        if received != blob.size:
            raise DigestMismatch(f"{blob.digest} in {self.reference.name} is not the {blob.size} bytes it should be")

    def _check(self, blob: Descriptor, actual: str) -> None:
        if actual != blob.digest:
            raise DigestMismatch(f"{blob.digest} in {self.reference.name} is damaged: its bytes hash to {actual}")


class ReadOnlyRepository(Repository):
    async def put_blob(self, blob: Descriptor, content: bytes | Path) -> None:
        raise AccessDenied(f"{self.reference.name} can only be read")

    async def _put_manifest(self, raw: RawManifest, tag: str | None) -> bool:
        raise AccessDenied(f"{self.reference.name} can only be read")
