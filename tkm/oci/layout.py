"""An OCI image layout: a repository in a directory."""

import os
from collections.abc import AsyncGenerator
from pathlib import Path

from tkm._common.scratch import SCRATCH_PREFIX, locked, scratch_directory
from tkm._common.text import read_bytes
from tkm._common.threads import checkpoint, in_thread
from tkm.oci.errors import BadImage, BadReference, ImageNotFound, LimitExceeded
from tkm.oci.manifests import INDEX, Descriptor, Manifest, RawManifest
from tkm.oci.repository import Repository

_TAG = "org.opencontainers.image.ref.name"
_EMPTY = {
    "oci-layout": b'{"imageLayoutVersion":"1.0.0"}',
    "index.json": Manifest(media_type=INDEX, manifests=()).encode().content,
}


class Layout(Repository):
    @property
    def _root(self) -> Path:
        return Path(self.reference.repository)

    async def put_blob(self, blob: Descriptor, content: bytes | Path) -> None:
        await self._create()
        async with scratch_directory(self._root) as scratch:
            await in_thread(self._store, blob.digest, content, scratch / "draft")

    async def has_blob(self, blob: Descriptor) -> bool:
        return (path := self._blob(blob.digest)).is_file() and path.stat().st_size == blob.size

    async def _manifest(self, version: str | None) -> bytes:
        digest = version or self.reference.digest
        if not digest or not digest.startswith("sha256:"):
            digest = self._find(version or self.reference.tag)
        path = self._blob(digest)
        if not path.is_file():
            raise ImageNotFound(f"{self.reference.name} holds no {digest}")
        if path.stat().st_size > self.limits.manifest_bytes:
            raise LimitExceeded(f"the manifest {digest} is over the limit manifestBytes")
        return path.read_bytes()

    async def _put_manifest(self, raw: RawManifest, tag: str | None) -> bool:
        await self.put_blob(raw.descriptor, raw.content)
        if tag:
            async with locked(self._root):
                others = [entry for entry in self._entries() if entry.annotation(_TAG) != tag]
                entry = raw.descriptor.model_copy(update={"annotations": {_TAG: tag}})
                await self._write("index.json", Manifest(media_type=INDEX, manifests=(*others, entry)).encode().content)
        return False

    async def _chunks(self, blob: Descriptor) -> AsyncGenerator[bytes, None]:
        try:
            file = self._blob(blob.digest).open("rb")
        except FileNotFoundError:
            raise BadImage(f"{self.reference.name} lacks the blob {blob.digest}") from None
        with file:
            while chunk := file.read(1 << 20):
                yield chunk

    def _find(self, tag: str | None) -> str:
        if not (self._root / "index.json").is_file():
            raise ImageNotFound(f"{self._root} is not an OCI layout: it has no index.json")
        entries = self._entries()
        # Some tools store a full image reference in the tag annotation.
        tags = {(entry.annotation(_TAG) or "").rpartition(":")[2]: entry for entry in entries}
        if (tag or "latest") in tags:
            return tags[tag or "latest"].digest
        images = {name: entry for name, entry in tags.items() if not name.startswith("sha256-")}
        if tag is None and len(images) == 1:
            return images.popitem()[1].digest
        raise ImageNotFound(f"{self.reference.name} has no tag {tag or 'latest'}; it has: {', '.join(images)}")

    def _entries(self) -> tuple[Descriptor, ...]:
        return RawManifest(read_bytes(self._root / "index.json", "the layout's index")).parsed.manifests or ()

    def _blob(self, digest: str) -> Path:
        return self._root / "blobs" / digest.replace(":", "/")

    async def _create(self) -> None:
        if all((self._root / name).exists() for name in _EMPTY):
            return
        refusal = BadReference(f"{self._root} already exists and is not an OCI layout: name a new or empty directory")
        if self._root.exists() and not self._root.is_dir():
            raise refusal
        async with locked(self._root):
            names = [name for name in os.listdir(self._root) if not name.startswith((SCRATCH_PREFIX, "lost+found"))]
            if names and "oci-layout" not in names:
                raise refusal
            for name in (name for name in _EMPTY if name not in names):
                await self._write(name, _EMPTY[name])

    async def _write(self, name: str, content: bytes) -> None:
        async with scratch_directory(self._root) as scratch:
            (draft := scratch / name).write_bytes(content)
            draft.replace(self._root / name)

    def _store(self, digest: str, content: bytes | Path, draft: Path) -> None:
        if isinstance(content, bytes):
            draft.write_bytes(content)
        else:
            with content.open("rb") as source, draft.open("wb") as copy:
                while chunk := source.read(1 << 20):
                    checkpoint()
                    copy.write(chunk)
        (path := self._blob(digest)).parent.mkdir(parents=True, exist_ok=True)
        draft.replace(path)
