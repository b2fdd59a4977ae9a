"""Tags the images that must last, because registries such as Quay stop serving a digest that no tag names."""

import contextlib
import hashlib
from collections.abc import Collection, Iterable

from tkm.oci.errors import ImageNotFound, RegistryRefused
from tkm.oci.manifests import CONFIG, MANIFEST, Descriptor, Manifest, RawManifest, canonical_json
from tkm.oci.registry import RegistryRepository


class KeepTags:
    """The tags of one owner in one repository, named tkm-PURPOSE-OWNER-NAME, where OWNER is a hash.

    Each owner has its own tags, so it can remove them without asking whether another owner needs the same image.
    """

    def __init__(self, repository: RegistryRepository, purpose: str, owner: str) -> None:
        self._repository = repository
        self._prefix = f"tkm-{purpose}-{hashlib.sha256(owner.encode()).hexdigest()[:12]}-"

    async def add(self, name: str, digest: str) -> None:
        """Tags the digest. Writes nothing if the tag already names it."""
        try:
            is_tagged = await self._repository.stated_digest(self._prefix + name) == digest
        except ImageNotFound:
            is_tagged = False
        if not is_tagged:
            await self.put(name, await self._repository.manifest(digest))

    async def put(self, name: str, manifest: RawManifest) -> None:
        await self._repository.put_manifest(manifest, self._prefix + name)

    async def get(self, name: str) -> RawManifest:
        return await self._repository.manifest(self._prefix + name)

    async def names(self) -> list[str]:
        return [tag.removeprefix(self._prefix) for tag in await self._repository.tags() if tag.startswith(self._prefix)]

    async def remove_all_but(self, names: Collection[str] = ()) -> list[str]:
        return await self.remove(name for name in await self.names() if name not in names)

    async def remove(self, names: Iterable[str]) -> list[str]:
        """Returns a message for each tag that the registry would not remove."""
        problems = []
        for tag in (self._prefix + name for name in names):
            try:
                await self._remove(tag)
            except (RegistryRefused, ImageNotFound) as error:
                problems.append(f"the tag {tag} is no longer needed, and could not be removed: {error}")
        return problems

    async def _remove(self, tag: str) -> None:
        """Moves the tag to an empty image, and then deletes that image.

        Many registries can delete only a manifest, and all of its tags with it, so the tag must first name a manifest
        that nothing else needs. If the registry deletes nothing, the tag at least no longer keeps the image.
        """
        content = canonical_json(
            {"architecture": "unknown", "os": "linux", "config": {}, "rootfs": {"type": "layers", "diff_ids": []}}
        )
        await self._repository.put_blob(config := Descriptor.of(CONFIG, content), content)
        empty = Manifest(media_type=MANIFEST, config=config, layers=(), annotations={"io.tkm.removed": tag}).encode()
        image = None
        with contextlib.suppress(RegistryRefused, ImageNotFound):
            image = await self._repository.manifest(tag)
        await self._repository.put_manifest(empty, tag)
        if image and image != empty:
            # A push by digest makes Quay serve the image for another hour, to whoever was about to pull it.
            await self._repository.put_manifest(image)
        try:
            await self._repository.delete_manifest(tag)
        except (RegistryRefused, ImageNotFound):
            await self._repository.delete_manifest(empty.digest)
