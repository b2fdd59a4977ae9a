"""`tkm inspect`"""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tkm.caches.local import read_trees, sources_in
from tkm.caches.targets import Target, parse_target
from tkm.cli.session import Session, size
from tkm.images.contents import summarise
from tkm.images.model import Image, Tree, to_json
from tkm.oci.reference import Reference

_KERNELS_SHOWN = 40


async def run(session: Session, source: str, target: str | None) -> None:
    if _is_directory(source):
        _show_directory(session, Path(source), target)
    else:
        fetcher, image = await session.describe(source)
        show_image(session, fetcher.repository.reference, image)


def _is_directory(source: str) -> bool:
    """A mistyped directory should not be looked for on Docker Hub, so a reference needs a host or a tag."""
    looks_remote = re.search(r"[:@]|^([^/.]+\.[^/]+|localhost)/", source) and not source.startswith(("/", "."))
    return Path(source).exists() or not looks_remote


def show_image(session: Session, reference: Reference, image: Image) -> None:
    rows = [(each.target, each.tree, {"packedSize": sum(blob.size for blob in each.layers)}) for each in image.variants]
    _show(session, {"reference": str(reference), "digest": image.digest}, rows)
    if not session.wants_json:
        print(f"\n{reference.at(image.digest)}")


def _show_directory(session: Session, directory: Path, declared: str | None) -> None:
    warnings: list[str] = []
    trees = read_trees(sources_in(directory), warnings, parse_target(declared) if declared else None)
    session.warn(warnings)
    listings = [
        Counter((entry.role, entry.name) for entry in tree.entries if entry.role != "support") for tree in trees
    ]
    rows = [
        (
            tree.target,
            summarise(tree),
            {
                "entries": [
                    {"role": role, "name": name, "count": count} for (role, name), count in sorted(listing.items())
                ]
            },
        )
        for tree, listing in zip(trees, listings, strict=True)
    ]
    _show(session, {"directory": str(directory)}, rows)
    if not session.wants_json:
        entries = [(*entry.values(), target) for target, _, more in rows for entry in more["entries"]]
        print()
        session.table(("ENTRY", "NAME", "COUNT", "TARGET"), entries[:_KERNELS_SHOWN])
        if len(entries) > _KERNELS_SHOWN:
            print(f"and {len(entries) - _KERNELS_SHOWN} more: -o json lists all")


def _show(session: Session, about: dict[str, str], rows: Sequence[tuple[Target, Tree, dict[str, Any]]]) -> None:
    if session.wants_json:
        targets = [to_json(target) for target in dict.fromkeys(target for target, _, _ in rows)]
        trees = [{**to_json(tree), "target": to_json(target), **more} for target, tree, more in rows]
        session.json({**about, "targets": targets, "trees": trees})
        return
    session.table(
        ("TREE", "TARGET", "CPU", "KERNELS", "GRAPHS", "FILES", "SIZE", "PACKED", "VERSIONS"),
        (
            (
                tree.name,
                target,
                target.cpu_arch or "any",
                tree.kernels,
                tree.graphs,
                tree.files,
                size(tree.size),
                size(more["packedSize"]) if "packedSize" in more else None,
                ", ".join(tree.versions),
            )
            for target, tree, more in rows
        ),
    )
