"""Adds trees to the image that a tag names.

A registry cannot move a tag on the condition that it has not moved, so a slow append can overwrite one that has already
succeeded. It must then find that out and repair it. So each append pushes its trees as a *part*, and an image lists the
parts that it has. After moving the tag, an append leaves a *receipt*, a tag of its own that names the parts it added.
It ends only when the image has its own part, and those of all receipts that have appeared since it began.
"""

import asyncio
import os
import random
import re
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tkm._common.errors import TkmError
from tkm._common.scratch import locked, scratch_directory
from tkm.images.merge import appended
from tkm.images.native import PackedTree
from tkm.images.push import push_index, trees_in
from tkm.oci.errors import ImageNotFound
from tkm.oci.keep_tags import KeepTags
from tkm.oci.manifests import RawManifest
from tkm.oci.reference import DIGEST
from tkm.oci.registry import RegistryRepository
from tkm.oci.repository import Repository

_PARTS = "io.tkm.parts"
_PARTS_LISTED, _ATTEMPTS = 100, 500
_RECEIPT_SECONDS, _REMOVED_AT_ONCE = 7 * 86400, 8

Hook = Callable[[RawManifest], Awaitable[None]]


@dataclass
class Append:
    repository: Repository
    accept: Hook
    """It may refuse what someone else has pushed, by raising."""
    sign: Hook
    warnings: list[str] = field(default_factory=list)

    async def add(self, trees: Sequence[PackedTree]) -> RawManifest:
        """Returns the image that the tag names in the end."""
        repository, part = self.repository, await push_index(self.repository, trees)
        if isinstance(repository, RegistryRepository):
            return await self._add_in_registry(_Receipts(repository), part)
        async with locked(Path(repository.reference.repository, "blobs")):
            image = await self._with_parts(await tagged_image(repository), [part.digest], ())
            await repository.put_manifest(image, repository.reference.version)
        return image

    async def _add_in_registry(self, receipts: "_Receipts", part: RawManifest) -> RawManifest:
        repository, needed, has_written = self.repository, [part.digest], False
        await receipts.begin()
        for _ in range(_ATTEMPTS):
            current = await tagged_image(repository)
            for receipt in await receipts.new():
                await self.accept(receipt)
                needed += [each for each in _parts_in(receipt) if each not in needed]
            # A later append may have replaced the trees of a part that the image has listed all along.
            present = set(_parts_in(current)) - (set() if has_written else {part.digest})
            if not (missing := [each for each in needed if each not in present]) and current:
                return current
            image = await self._with_parts(current, missing, needed)
            if image == current:
                return image
            await self.sign(part)  # A registry may refuse to serve anything that is not signed.
            await repository.put_manifest(receipt := _receipt_for(part, needed))
            await self.sign(receipt)
            if await tagged_image(repository) == current:
                await repository.put_manifest(image, repository.reference.version)
                await receipts.leave(receipt)
                has_written = True
            else:
                await asyncio.sleep(random.random())
        raise TkmError(
            f"other pushes keep moving {repository.reference}, and it may lack this one or others: repeat them in turn"
        )

    async def _with_parts(self, image: RawManifest | None, parts: Sequence[str], kept: Collection[str]) -> RawManifest:
        repository = self.repository
        trees = await trees_in(repository, image) if image else []
        if image:
            await self.accept(image)
        for digest in parts:
            new = await trees_in(repository, await repository.manifest(digest))
            async with scratch_directory() as scratch:
                trees = await appended(repository, trees, new, scratch, self.warnings)
        every = list(dict.fromkeys([*_parts_in(image), *parts]))
        listed = [each for each in every if each in kept or each in every[-_PARTS_LISTED:]]
        await self.sign(result := await push_index(repository, trees, {_PARTS: " ".join(listed)}))
        return result


class _Receipts:
    """Each is named after its time, and a random number."""

    def __init__(self, repository: RegistryRepository) -> None:
        self._tags = KeepTags(repository, "append", repository.reference.version)
        self._known: set[str] = set()

    async def begin(self) -> None:
        """Takes note of the receipts so far, and removes a few of those that no running append can need."""
        self._known = await self._names()
        old = [name for name in sorted(self._known) if int(name.partition("-")[0]) < time.time() - _RECEIPT_SECONDS]
        await self._tags.remove(random.sample(old, min(len(old), _REMOVED_AT_ONCE)))

    async def new(self) -> list[RawManifest]:
        self._known |= (names := await self._names() - self._known)
        return [await self._tags.get(name) for name in sorted(names)]

    async def leave(self, receipt: RawManifest) -> None:
        self._known.add(name := f"{int(time.time())}-{os.urandom(6).hex()}")
        await self._tags.put(name, receipt)

    async def _names(self) -> set[str]:
        try:
            return {name for name in await self._tags.names() if re.fullmatch(r"[0-9]+-\w+", name)}
        except ImageNotFound:  # Some registries know a repository only once it has a tag.
            return set()


async def tagged_image(repository: Repository) -> RawManifest | None:
    try:
        return await repository.manifest()
    except ImageNotFound:
        return None


def _receipt_for(image: RawManifest, parts: Sequence[str]) -> RawManifest:
    annotations = {**(image.parsed.annotations or {}), _PARTS: " ".join(parts)}
    return image.parsed.model_copy(update={"annotations": annotations}).encode()


def _parts_in(image: RawManifest | None) -> list[str]:
    listed = (image.parsed.annotation(_PARTS) or "").split() if image else ()
    return [each for each in listed if re.fullmatch(DIGEST, each)]
