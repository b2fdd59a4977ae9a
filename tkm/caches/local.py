"""Finds caches in a directory, and splits them by target."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from tkm.caches.kind import BadCache, Entry, Kind
from tkm.caches.kinds import KINDS
from tkm.caches.targets import Target


@dataclass
class LocalTree:
    """The part of a cache directory that is for one target."""

    name: str
    kind: Kind
    root: Path
    target: Target
    entries: list[Entry] = field(repr=False)

    def files(self, strip: bool = False) -> list[str]:
        paths = {path for entry in self.entries for path in entry.files}
        return sorted(path for path in paths if not (strip and self.kind.is_intermediate(path)))


def detect(directory: Path) -> Kind:
    if not directory.is_dir():
        raise BadCache(f"{directory} {'is not a directory' if directory.exists() else 'does not exist'}")
    if kind := _kind_of(directory):
        return kind
    if not any(directory.iterdir()):
        raise BadCache(f"{directory} is empty: run the workload once with its cache directory set to it")
    nearby = (*(child for child in sorted(directory.iterdir())[:200] if child.is_dir()), directory.absolute().parent)
    if meant := next((path for path in nearby if _kind_of(path, quietly=True)), None):
        raise BadCache(f"{directory} is not a cache, but {meant} is: name that one")
    variables = ", ".join(kind.env for kind in KINDS.values())
    raise BadCache(f"{directory} holds no cache that TKM knows: name the directory that {variables} points at")


def _kind_of(directory: Path, quietly: bool = False) -> Kind | None:
    try:
        return next((kind for kind in KINDS.values() if kind.detect(directory)), None)
    except OSError:
        if quietly:
            return None
        raise


def read_trees(directory: Path, warnings: list[str]) -> list[LocalTree]:
    kind = detect(directory)
    scan = kind.scan(directory)
    warnings += scan.warnings
    for_all = [entry for entry in scan.entries if entry.target is None]
    by_target: dict[Target, list[Entry]] = defaultdict(list)
    for entry in scan.entries:
        if entry.target is not None:
            by_target[entry.target].append(entry)
    if not by_target:
        raise BadCache("\n".join([f"{directory} holds no whole kernel", *scan.warnings[:5]]))
    trees = []
    for target, own in by_target.items():
        entries = own + for_all
        for cpu in dict.fromkeys(entry.cpu_arch for entry in entries if entry.cpu_arch) or [None]:
            fitting = [entry for entry in entries if entry.cpu_arch in (None, cpu)]
            trees.append(LocalTree(kind.name, kind, directory, replace(target, cpu_arch=cpu), fitting))
    return trees
