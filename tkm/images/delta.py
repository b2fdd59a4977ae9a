"""Packs a tree as the layers of an earlier image, and one more layer with what has changed since."""

import asyncio
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from tkm._common.threads import checkpoint, in_thread
from tkm._common.waiting import cancel_all
from tkm.caches.kinds import KINDS
from tkm.images.fetch import Fetcher, unpacker_for
from tkm.images.listing import Listing, read_listing
from tkm.images.native import PackedTree
from tkm.oci.compression import zstd_compressing
from tkm.oci.limits import Limits
from tkm.oci.manifests import LAYER_ZSTD
from tkm.oci.pack import Duplicates, Member, entries_in, write_layer
from tkm.oci.repository import Repository
from tkm.oci.unpack import WHITEOUT, Unpacker

MOST_LAYERS = 16

_READERS = 4
_MOST_UNPACKED = 1.5
"""A node that lacks the base unpacks every layer. Past this multiple of the tree's size, one layer serves better."""


@dataclass(frozen=True)
class Base:
    """An earlier image, whose layers nodes may already hold."""

    repository: Repository
    trees: Sequence[PackedTree]
    """One that has no listing is downloaded, to be compared."""
    is_implicit: bool = False
    """True if no user chose this base. Nothing that a tree has lost may then stay behind in the base's layers."""

    def without_listings(self) -> "Base":
        """A false listing could hide a file in the result, so one that an untrusted party could write is not used."""
        return replace(self, trees=[replace(each, listing=None) for each in self.trees])


class NoDelta(Exception):
    """The tree should be packed whole. The message says why."""


async def push_changes(
    repository: Repository, base: Base, old: PackedTree, members: Sequence[Member], most_layers: int, scratch: Path
) -> tuple[PackedTree, Listing]:
    """Returns `old`, with a layer for the difference if `members` differ from its files."""
    is_opaque = KINDS[old.tree.kind].is_opaque
    before, files = await _listing_of_base(base, old, scratch), await _fingerprints(members)
    changes = changes_since(before.files, members, files)
    # Except in an opaque tree, a file's name follows from its source, so another version of it reveals nothing.
    if base.is_implicit and not (
        before.files.items() <= files.items() if is_opaque else before.files.keys() <= files.keys()
    ):
        raise NoDelta("the base has files that the tree no longer has")
    # To apply a whiteout, an unpack visits all that is below it.
    entries = before.entries + entries_in([each.name for each in changes]) + entries_in(before.files.keys() - files)
    after = Listing(files=files, entries=entries, size=before.size + _size(changes))
    _check(after, len(old.layers) + bool(changes), most_layers, _size(members), repository.limits)
    for layer in old.layers:
        await repository.copy_blob(layer, base.repository)
    if not changes:
        return old, after
    written, duplicates = list[bytes](), None if is_opaque else Duplicates(changes)
    new = await write_layer(
        scratch / "changes", changes, LAYER_ZSTD, zstd_compressing, duplicates=duplicates, fingerprints=written
    )
    await repository.put_blob(new.descriptor, new.path)
    after.files |= {
        each.name: packed.hex() for each, packed in zip(changes, written, strict=True) if each.name in files
    }
    return replace(old, layers=(*old.layers, new.descriptor), diff_ids=(*old.diff_ids, new.diff_id)), after


def changes_since(before: Mapping[str, str], members: Sequence[Member], now: Mapping[str, str]) -> list[Member]:
    whiteouts = [
        Member(f"{directory}/{WHITEOUT}{name}", b"", 0)
        for directory, _, name in (path.rpartition("/") for path in _removed(before, now))
    ]
    return [*whiteouts, *(each for each in members if before.get(each.name) != now[each.name])]


def _check(tree: Listing, layers: int, most_layers: int, size: int, limits: Limits) -> None:
    if layers > most_layers:
        raise NoDelta(f"it would have more than {most_layers} layers")
    if tree.size > _MOST_UNPACKED * size:
        raise NoDelta("too much of the base has changed")
    if tree.entries > limits.files or tree.size > limits.unpacked_bytes:
        raise NoDelta("with the base's files, it would exceed the limit files or the limit unpackedBytes")


async def _listing_of_base(base: Base, old: PackedTree, scratch: Path) -> Listing:
    if old.listing:
        return await read_listing(base.repository, old.listing[0], scratch)
    members, unpacker = await unpacked(base.repository, old, scratch / "base")
    return Listing(files=await _fingerprints(members), entries=unpacker.entries_counted, size=unpacker.bytes_written)


async def unpacked(repository: Repository, packed: PackedTree, root: Path) -> tuple[list[Member], Unpacker]:
    """Unpacks a tree into the new directory `root`, and returns its files as they would be packed again."""
    root.mkdir()  # noqa: ASYNC240
    unpacker, tree = unpacker_for(packed.variant, root, repository.limits), packed.tree
    await Fetcher(repository).apply(packed.variant.layers, unpacker, root.parent)
    return await in_thread(members_in, root, tree.name, unpacker.sizes(), KINDS[tree.kind].is_opaque), unpacker


def members_in(root: Path, prefix: str, paths: Collection[str], has_times: bool) -> list[Member]:
    def member(path: str) -> Member:
        checkpoint()
        status = os.stat(file := f"{root}/{path}")
        is_executable, mtime_ns = bool(status.st_mode & 0o100), status.st_mtime_ns if has_times else 0
        return Member(f"{prefix}/{path}", file, status.st_size, is_executable, mtime_ns)

    return list(map(member, paths))


async def _fingerprints(members: Sequence[Member]) -> dict[str, str]:
    """Reads several files at a time, because a disk takes longer to find a small file than a CPU does to hash it."""
    size = len(members) // _READERS + 1
    parts = [members[at : at + size] for at in range(0, len(members), size)]
    reading = [asyncio.create_task(in_thread(list, map(Member.fingerprint, part))) for part in parts]
    try:
        return dict(zip((each.name for each in members), chain(*await asyncio.gather(*reading)), strict=True))
    finally:
        await cancel_all(reading)


def _size(members: Sequence[Member]) -> int:
    return sum(member.size for member in members)


def _removed(old: Collection[str], new: Collection[str]) -> list[str]:
    """Returns the outermost paths that are gone. What is below a new file goes when that file is unpacked."""
    gone = [path for path in old if path not in new]
    kept = {each for path in new for each in _with_parents(path)} if gone else set()
    outermost = {next(each for each in _with_parents(path) if each not in kept) for path in gone if path not in kept}
    return sorted(path for path in outermost if path.rpartition("/")[0] not in new)


def _with_parents(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[: depth + 1]) for depth in range(len(parts))]
