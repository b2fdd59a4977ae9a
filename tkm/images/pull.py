"""Pulls trees into directories that may already be in use."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tkm._errors import TkmError
from tkm._files import remove_tree, write_atomically
from tkm.caches.kind import Kind
from tkm.caches.kinds import KINDS
from tkm.caches.relocate import relocated_files
from tkm.images.fetch import Fetcher
from tkm.images.model import Variant


@dataclass(frozen=True)
class Placement:
    variants: Sequence[Variant]
    subdirectory: str
    """Of the destination; empty for the destination itself."""
    location: str
    """Where the compiler will see it."""


async def pull(
    fetcher: Fetcher,
    placements: Sequence[Placement],
    destination: Path,
    *,
    open_to_all: bool = False,
) -> None:
    """All is fetched and checked before `destination` changes. What is there stays, and is relocated."""
    with _staging(destination) as staging:
        ready: dict[Path, tuple[Path, Kind]] = {}
        for placement in placements:
            for variant in placement.variants:
                tree = staging / str(len(ready))
                tree.mkdir()
                if open_to_all:
                    tree.chmod(0o777)
                await fetcher.fetch(variant, tree, open_to_all=open_to_all)
                await asyncio.to_thread(_relocate, variant, tree, placement.location)
                ready[tree] = destination / placement.subdirectory, KINDS[variant.tree.kind]
        _move_in(ready)


def _relocate(variant: Variant, tree: Path, location: str) -> None:
    for path, content in relocated_files(KINDS[variant.tree.kind], tree, location):
        mode = (tree / path).stat().st_mode
        write_atomically(tree / path, content)  # not in place, as it may be linked to its twins
        (tree / path).chmod(mode)


@contextlib.contextmanager
def _staging(destination: Path) -> Iterator[Path]:
    """Inside the destination, which may be a mount point, so that moving in is a matter of renames."""
    if destination.exists() and not destination.is_dir():
        raise TkmError(f"{destination} is a file: name a directory to pull into")
    missing = [path for path in (destination, *destination.absolute().parents) if not path.exists()]
    destination.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix="tmp.tkm-pull-", dir=destination))
    try:
        yield staging
    finally:
        remove_tree(staging)
        for path in missing:
            with contextlib.suppress(OSError):
                path.rmdir()  # only if nothing arrived


def _move_in(ready: Mapping[Path, tuple[Path, Kind]]) -> None:
    moved: list[tuple[Path, Path]] = []

    def move(source: Path, target: Path) -> None:
        moved.append((source, target))
        source.rename(target)

    def merge(source: Path, target: Path, path: str, kind: Kind) -> None:
        if not os.path.lexists(target):
            move(source, target)
        elif source.is_dir() and target.is_dir():
            for name in os.listdir(source):
                merge(source / name, target / name, f"{path}/{name}".lstrip("/"), kind)
        elif kind.rewrites(path) and target.is_file() and target.read_bytes() != source.read_bytes():
            move(target, source.with_name(f"replaced-{len(moved)}"))  # it names another location
            move(source, target)

    try:
        for source, (target, kind) in ready.items():
            merge(source, target, "", kind)
    except BaseException:
        for source, target in reversed(moved):
            with contextlib.suppress(OSError):
                target.rename(source)
        raise
