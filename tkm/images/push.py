"""Packs local caches into an image."""

import asyncio
import os
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tkm._files import read_small
from tkm.caches.kind import BadCache
from tkm.caches.local import LocalTree
from tkm.caches.relocate import usual_location
from tkm.caches.targets import Target
from tkm.images import native
from tkm.images.model import Tree
from tkm.images.native import PackedTree
from tkm.oci.compression import zstd_compressing
from tkm.oci.errors import BadReference
from tkm.oci.manifests import LAYER_ZSTD, RawManifest
from tkm.oci.pack import Member, write_layer
from tkm.oci.repository import Progress, Repository


def summarise(local: LocalTree, strip: bool = False) -> Tree:
    files = local.files(strip)
    return Tree(
        name=local.name,
        kind=local.kind.name,
        env=local.kind.env,
        files=len(files),
        size=sum(member.size for member in members_of(local, "", strip)),
        kernels=sum(entry.role == "kernel" for entry in local.entries),
        versions=tuple(sorted({entry.version for entry in local.entries if entry.version}))[:8],
        cuda_major=min((entry.cuda_major for entry in local.entries if entry.cuda_major), default=None),
    )


def members_of(local: LocalTree, prefix: str, strip: bool) -> list[Member]:
    """Relocated to one fixed path, so that the digest does not depend on where the cache was built."""
    files, kind = local.files(strip), local.kind
    present, location = set(files), usual_location(local.name)

    def rewritten(path: str) -> bytes:
        return kind.rewrite(path, read_small(local.root / path), location, present)

    members = []
    for path in files:
        if kind.rewrites(path):
            members.append(Member(f"{prefix}/{path}", partial(rewritten, path), len(rewritten(path))))
        else:
            source = f"{local.root}/{path}"
            status = os.stat(source)
            members.append(Member(f"{prefix}/{path}", source, status.st_size, bool(status.st_mode & 0o100)))
    return members


async def push(
    repository: Repository, trees: Sequence[LocalTree], *, strip: bool = False, progress: Progress | None = None
) -> RawManifest:
    """Gives the index. The tag moves last, so a push that fails leaves it where it was."""
    if repository.reference.digest:
        raise BadReference(f"cannot push to a digest: name a tag, as in {repository.reference.name}:v1")
    _refuse_twins(trees)
    by_target: dict[Target, list[PackedTree]] = defaultdict(list)
    for local in trees:
        by_target[local.target].append(await _push_tree(repository, local, strip, progress))
    manifests = []
    for target, packed in by_target.items():
        manifest, config = native.build_manifest(target, packed)
        assert manifest.parsed.config is not None
        await repository.put_blob(manifest.parsed.config, config)
        await repository.put_manifest(manifest)
        manifests.append(manifest)
    index = native.build_index(manifests)
    await repository.put_manifest(index, repository.reference.version)
    return index


def _refuse_twins(trees: Sequence[LocalTree]) -> None:
    first: dict[tuple[str, Target], LocalTree] = {}
    for tree in trees:
        if (twin := first.setdefault((tree.name, tree.target), tree)) is not tree:
            raise BadCache(
                f"{twin.root} and {tree.root} both hold a {tree.name} cache for {tree.target}: "
                "push one of them, or copy one into the other"
            )


async def _push_tree(repository: Repository, local: LocalTree, strip: bool, progress: Progress | None) -> PackedTree:
    with tempfile.TemporaryDirectory(prefix="tkm-push-") as scratch:
        members = await asyncio.to_thread(members_of, local, local.name, strip)
        layer = await asyncio.to_thread(
            write_layer,
            Path(scratch, "layer"),
            members,
            LAYER_ZSTD,
            zstd_compressing,
            link_duplicates=True,
            progress=progress,
        )
        await repository.put_blob(layer.descriptor, layer.path)
    return PackedTree(local.target, summarise(local, strip), layer.descriptor, layer.diff_id)
