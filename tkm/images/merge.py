"""Merges trees of one name and target, such as those of a job's pods, or of two GPU products of one architecture."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tkm._common.files import walk_files
from tkm._common.threads import in_thread
from tkm.caches.kind import Entry
from tkm.caches.kinds import KINDS
from tkm.caches.local import LocalTree, Source
from tkm.images.fetch import Fetcher
from tkm.images.native import PackedTree
from tkm.images.pull import TreeToPull, pull
from tkm.images.push import Packing, push_trees, replaces
from tkm.oci.repository import Repository

_MUST_BE_EQUAL = {"built_for": "--for image", "kind": "kind", "env": "variable", "path": "path"}


def can_merge(trees: Sequence[PackedTree]) -> bool:
    """Returns True if the trees of a Build's targets can be unpacked into one directory.

    They cannot if they hold graphs or were built for different workload images, since files of one name may differ.
    """
    return not any(each.tree.graphs or each.tree.built_for != trees[0].tree.built_for for each in trees)


async def merged(repository: Repository, trees: Sequence[PackedTree], scratch: Path) -> PackedTree:
    """Pushes a tree with the files of all `trees`. Where they differ, the first one's file is kept."""
    await _unpack(repository, trees, directory := scratch / trees[0].digests[-1])
    return await _repacked(repository, trees, directory)


async def appended(
    repository: Repository, old: Sequence[PackedTree], new: Sequence[PackedTree], scratch: Path, warnings: list[str]
) -> list[PackedTree]:
    """Returns the trees of an image after an append. A tree that cannot be merged is replaced, with a warning."""
    result = [tree for tree in old if not any(replaces(each, tree) for each in new)]
    for number, tree in enumerate(new):
        trees = [tree, *(each for each in old if replaces(tree, each) and each.digests != tree.digests)]
        if len(trees) == 1:
            result.append(tree)
        elif why := _difference(trees) or await _conflict(repository, trees, scratch / str(number)):
            result.append(tree)
            lost = f"{trees[1].tree.files} files of the tree {tree.tree.name} for {tree.target}"
            warnings.append(f"replaced the {lost}, because {why}")
        else:
            result.append(await _repacked(repository, trees, scratch / str(number)))
    return result


def _difference(trees: Sequence[PackedTree]) -> str | None:
    for field, words in _MUST_BE_EQUAL.items():
        new, *old = (getattr(each.tree, field) for each in trees)
        if others := [each for each in old if each != new]:
            return f"their {words} was {others[0] or 'not stated'}, and is now {new or 'not stated'}"
    return None


async def _conflict(repository: Repository, trees: Sequence[PackedTree], directory: Path) -> str | None:
    """Unpacks the trees. Triton and Inductor name each file after what it holds, so any version of it will do."""
    differing = await _unpack(repository, trees, directory)
    if trees[0].tree.kind in ("triton", "inductor"):
        return None
    path = next((each for each in differing if not re.search("/(inductor|triton)_cache/", each)), None)
    return path and f"both have a different {path}"


async def _unpack(repository: Repository, trees: Sequence[PackedTree], directory: Path) -> list[str]:
    """Returns the paths of the files in which they differ."""
    conflicts = await pull(Fetcher(repository), [TreeToPull([each.variant for each in trees], "", "/")], directory)
    return sorted(each.removeprefix(f"{directory}/") for each in (*conflicts.kept, *conflicts.replaced))


async def _repacked(repository: Repository, trees: Sequence[PackedTree], directory: Path) -> PackedTree:
    tree, target = trees[0].tree, max((each.target for each in trees), key=lambda each: bool(each.cpu_arch))
    source = Source(tree.name, kind := KINDS[tree.kind], tree.env, directory)
    if kind.is_opaque:
        entries = [Entry("support", tree.name, [path for path, _ in walk_files(directory)])]
    else:
        entries = (await in_thread(kind.scan, directory)).entries
    (packed,) = await push_trees(repository, [LocalTree(source, target, entries)], Packing(built_for=tree.built_for))
    if unchanged := next((each for each in trees[1:] if each.digests == packed.digests), None):
        return unchanged
    if kind.is_opaque:
        return replace(packed, tree=replace(tree, files=packed.tree.files, size=packed.tree.size))
    # The files no longer have their times, so each kernel counts as the average of those that were timed.
    timed = [each.tree for each in trees if each.tree.kernel_milliseconds]
    average = sum(each.kernel_milliseconds or 0 for each in timed) / max(sum(each.kernels for each in timed), 1)
    return replace(packed, tree=replace(packed.tree, kernel_milliseconds=round(average * packed.tree.kernels) or None))
