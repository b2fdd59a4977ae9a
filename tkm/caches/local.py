"""Finds caches on this host, and splits them by target."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tkm.caches.kind import BadCache, Entry, Kind
from tkm.caches.kinds import COMPILERS, KINDS
from tkm.caches.targets import Target, same_product


class NoTarget(BadCache):
    reason = "NoTarget"


class NothingCompiled(BadCache):
    reason = "NothingCompiled"


@dataclass(frozen=True)
class Source:
    """A cache directory, and what it is to be known as."""

    name: str
    kind: Kind
    env: str
    root: Path
    location: str | None = None
    """Where the compiler saw it, if not at `root`."""

    may_be_empty: bool = False
    """It was looked for, and not named, so it is passed over if it holds nothing."""


@dataclass
class LocalTree:
    """The part of a cache directory that is for one target."""

    source: Source
    target: Target
    entries: list[Entry] = field(repr=False)

    def files(self, strip: bool = False) -> list[str]:
        paths = {path for entry in self.entries for path in entry.files}
        return sorted(paths.difference(*(entry.intermediates for entry in self.entries if strip)))


def check_directory(directory: Path) -> None:
    if not directory.is_dir():
        raise BadCache(f"{directory} {'is not a directory' if directory.exists() else 'does not exist'}")
    if not any(directory.iterdir()):
        raise BadCache(f"{directory} is empty: run the workload once with its cache directory set to it")


def sources_in(directory: Path) -> list[Source]:
    """Triton is often pointed at the same directory as another compiler, and each still needs a tree of its own."""
    kinds = [detect(directory)]
    if kinds[0].name != "triton" and KINDS["triton"].detect(directory):
        kinds.append(KINDS["triton"])
    return [Source(kind.name, kind, kind.env, directory, may_be_empty=kind is not kinds[0]) for kind in kinds]


def detect(directory: Path) -> Kind:
    check_directory(directory)
    if kind := next((kind for kind in COMPILERS if kind.detect(directory)), None):
        return kind
    if (directory / "oci-layout").exists():
        raise BadCache(f"{directory} is an image, and no cache: write oci:{directory}")
    children = (child for child in sorted(directory.iterdir())[:200] if child.is_dir())
    above = directory.absolute().parents
    if meant := next((path for path in (*children, *above[: min(len(above) - 1, 4)]) if _kind_of(path)), None):
        raise BadCache(f"{directory} is not a cache, but {meant} is: name that one")
    variables = ", ".join(kind.env for kind in COMPILERS)
    raise BadCache(
        f"{directory} holds no cache that TKM knows: name the directory that one of {variables} points at. "
        "Other kinds can only be pushed, with --opaque"
    )


def _kind_of(directory: Path) -> Kind | None:
    try:
        return next((kind for kind in COMPILERS if kind.detect(directory)), None)
    except OSError:
        return None


def usual_directories() -> dict[Kind, Path]:
    """Where each compiler would keep its cache in this environment."""
    places = {kind: os.environ.get(kind.env) or kind.usual_directory() for kind in COMPILERS}
    return {kind: Path(place).expanduser() for kind, place in places.items() if place}


def usual_sources() -> list[Source]:
    return [
        Source(kind.name, kind, kind.env, path, may_be_empty=True)
        for kind, path in usual_directories().items()
        if _holds(path, kind)
    ]


def _holds(directory: Path, kind: Kind) -> bool:
    return directory.is_dir() and kind.detect(directory)


def read_trees(sources: Sequence[Source], warnings: list[str], declared: Target | None = None) -> list[LocalTree]:
    """A cache that does not name its target takes `declared`, or else the one architecture that the others name."""
    entries = {source: own for source in sources if (own := _entries_of(source, warnings))}
    if not entries:
        raise NothingCompiled(f"there is no whole kernel or graph in {', '.join(str(each.root) for each in sources)}")
    read = {entry.target.architecture for each in entries.values() for entry in each if entry.target}
    gpus = {target for target in read if target.backend != "cpu"} or read
    fallback = declared or (gpus.pop() if len(gpus) == 1 else None)
    trees: list[LocalTree] = []
    for source, own in entries.items():
        targets = _most_specific(own)
        if not (targets or fallback):
            raise NoTarget(
                f"nothing in {source.root} says what it was compiled for: "
                "declare that with --target, as in --target cuda:90 or --target cpu:amd64"
            )
        if declared and targets and not any(_agree(target, declared) for target in targets):
            warnings.append(f"{source.root} was compiled for {targets[0]}, so --target {declared} is ignored for it")
        for target in targets or filter(None, [fallback]):
            trees += _trees_for(source, target, own, declared)
    return trees


def _entries_of(source: Source, warnings: list[str]) -> list[Entry]:
    scan = source.kind.scan(source.root)
    if not scan.entries and not source.may_be_empty:
        raise BadCache("\n".join([f"{source.root} holds no whole kernel or graph", *scan.warnings[:5]]))
    warnings += scan.warnings
    return scan.entries


def _most_specific(entries: Sequence[Entry]) -> list[Target]:
    targets = dict.fromkeys(entry.target for entry in entries if entry.target)
    narrowed = {target.architecture for target in targets if target.product}
    return [target for target in targets if target not in narrowed]


def _agree(one: Target, other: Target) -> bool:
    products_differ = one.product and other.product and not same_product(one.product, other.product)
    return one.architecture == other.architecture and not products_differ


def _trees_for(
    source: Source, target: Target, entries: Sequence[Entry], declared: Target | None
) -> Iterator[LocalTree]:
    own = [entry for entry in entries if entry.target in (None, target, target.architecture)]
    if declared and _agree(target, declared):
        target = replace(target, product=target.product or declared.product)
    if source.kind.mergeable:
        target = target.architecture
    for cpu in dict.fromkeys(entry.cpu_arch for entry in own if entry.cpu_arch) or [target.cpu_arch]:
        fitting = [entry for entry in own if entry.cpu_arch in (None, cpu)]
        yield LocalTree(source, replace(target, cpu_arch=cpu), fitting)
