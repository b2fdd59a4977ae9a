"""`tkm inspect`"""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tkm.caches.discovery import sources_in
from tkm.caches.local import LocalTree, read_trees
from tkm.caches.targets import Target, parse_target
from tkm.cli import output
from tkm.cli.session import Session, is_directory
from tkm.images.contents import summarise
from tkm.images.describe import describe
from tkm.images.fetch import Fetcher
from tkm.images.model import Image, Tree, to_json
from tkm.images.native import is_learned
from tkm.oci.reference import Reference

_ENTRIES_SHOWN = 40
_Entries = tuple[str, str, int]
"""A role, a name, and the number of entries that have that role and name."""


async def run(session: Session, source: str, target: str | None, **cluster: Any) -> None:
    source = os.path.expanduser(source)  # noqa: ASYNC240
    if is_directory(source):
        _show_directory(session, Path(source), target)
        return
    repository = await session.open_source(source, **cluster)
    if is_learned(root := await repository.manifest()):
        from tkm.cli.learned import records_in  # Imported late, because it loads the Kubernetes client.
        from tkm.cli.workloads import show_image_workloads

        show_image_workloads(session, root, await records_in(repository, root))
    else:
        image = await describe(Fetcher(repository, session.stack), root)
        output.warn(image.warnings)
        show_image(session, repository.reference, image)


class _Row(NamedTuple):
    target: Target
    tree: Tree
    packed_size: int | None = None
    entries: list[_Entries] | None = None


def show_image(session: Session, reference: Reference, image: Image) -> None:
    rows = [_Row(each.target, each.tree, packed_size=sum(blob.size for blob in each.layers)) for each in image.variants]
    if session.wants_json:
        output.json({"reference": str(reference), "digest": image.digest, **_as_json(rows)})
        return
    _show_trees(rows)
    print(f"\n{reference.at(image.digest)}")


def _show_directory(session: Session, directory: Path, declared: str | None) -> None:
    warnings: list[str] = []
    trees = read_trees(
        sources_in(directory, session.cache_table()), warnings, parse_target(declared) if declared else None
    )
    output.warn(warnings)
    rows = [_Row(tree.target, summarise(tree), entries=_entries_of(tree)) for tree in trees]
    if session.wants_json:
        output.json({"directory": str(directory), **_as_json(rows)})
        return
    _show_trees(rows)
    entries = [(*each, row.target) for row in rows for each in row.entries or ()]
    print()
    output.table(("ENTRY", "NAME", "COUNT", "TARGET"), entries[:_ENTRIES_SHOWN])
    if len(entries) > _ENTRIES_SHOWN:
        print(f"and {len(entries) - _ENTRIES_SHOWN} more: use -o json to list them all")


def _entries_of(tree: LocalTree) -> list[_Entries]:
    counts = Counter((entry.role, entry.name) for entry in tree.entries if entry.role != "support")
    return [(role, name, count) for (role, name), count in sorted(counts.items())]


def _as_json(rows: Sequence[_Row]) -> dict[str, object]:
    trees = []
    for row in rows:
        trees.append(tree := {**to_json(row.tree), "target": to_json(row.target)})
        if row.entries is None:
            tree["packedSize"] = row.packed_size
        else:
            tree["entries"] = [{"role": role, "name": name, "count": count} for role, name, count in row.entries]
    return {"targets": [to_json(target) for target in dict.fromkeys(row.target for row in rows)], "trees": trees}


def _show_trees(rows: Sequence[_Row]) -> None:
    cells = []
    for target, tree, packed_size, _ in rows:
        packed = None if packed_size is None else output.size(packed_size)
        amounts = tree.kernels, tree.graphs, tree.files, output.size(tree.size), packed
        cells.append((tree.name, target, target.cpu_arch or "any", *amounts, ", ".join(tree.versions)))
    output.table("TREE TARGET CPU KERNELS GRAPHS FILES SIZE PACKED VERSIONS".split(), cells)
