"""Splits a tree into the entries that are learned, and checks them. An entry's key is its path in the tree."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from tkm._common.files import read_small
from tkm.caches import flashinfer_tuning, inductor, triton
from tkm.caches.graph_index import INDEXES, parse_index
from tkm.caches.integrity import damage_in, is_binary
from tkm.caches.kind import Kind
from tkm.caches.kinds import KINDS
from tkm.caches.known import KnownCache
from tkm.caches.server_root import AOT, COMPILED, ServerRoot, is_damaged_artifact

Scope = Literal["image", "host", "workload", "snapshot"]
"""Who gets an entry: the pods of one image and GPU, those that also have one kind of CPU, or those of one workload.

A snapshot is for one workload too, but it is a single entry with all the files that belong to no other.
"""
SCOPES: tuple[Scope, ...] = ("image", "host", "workload", "snapshot")
WORKLOAD_SCOPES: tuple[Scope, ...] = ("workload", "snapshot")
SNAPSHOT = "."
"""The key of a tree's snapshot."""

_TRITON_ENDS = ("__grp__*.json", "*.autotune.json", "*.so")
_LOCKS = ("*.lock", ".ninja_lock", "lock", "lock_*", "locks")


class _Rule(NamedTuple):
    key: re.Pattern[str]
    """Matches the start of a file's path, and what it matches is the entry's key."""
    scope: Scope = "workload"
    complete: tuple[str, ...] = ()
    """Patterns for a file's name, of which one must match before the entry is complete."""


def _rule_of(row: KnownCache, under: str = "") -> list[_Rule]:
    patterns = (re.escape(under + each).replace(r"\*", "[^/]*").replace(r"\?", "[^/]") for each in row.entries)
    return [_Rule(re.compile(f"{pattern}(?=/|$)"), row.scope, row.complete) for pattern in patterns]


def _nested_triton(under: str) -> _Rule:
    return _Rule(re.compile(rf"{under}(.*/)?[A-Z2-7]{{52}}(?=/)"), complete=_TRITON_ENDS)


def _rules_of(row: KnownCache, kind: Kind) -> list[_Rule]:
    if kind.name == "triton":
        return [_Rule(re.compile("[^/]+(?=/)"), "image", _TRITON_ENDS)]
    if kind.name == "inductor":  # Inductor's graphs share files, so each file is an entry.
        return [_nested_triton(""), _Rule(re.compile(".+"))]
    if not isinstance(kind, ServerRoot):
        return _rule_of(row)
    compiled = f"({COMPILED}|{AOT})/"
    return [
        *(rule for name, module in kind.modules.items() for rule in _rule_of(module.row, f"{name}/")),
        _nested_triton(compiled),
        _Rule(re.compile(rf"{compiled}.*?/rank_[^/]+/(?!inductor_cache/|triton_cache/)[^/]+(?=/)")),
        _Rule(re.compile(f"{compiled}.+")),
    ]


class Layout:
    """Says which entry each file of one tree belongs to."""

    def __init__(self, row: KnownCache, has_ranks: bool = False) -> None:
        """`has_ranks` is True for a container with several GPUs, or one of a gang."""
        self._has_ranks = has_ranks
        self.row, self.kind = row, KINDS.get(row.name, KINDS["opaque"])
        self._rules = _rules_of(row, self.kind)
        self._debris = list(row.debris)
        if isinstance(self.kind, ServerRoot):
            self._debris += [f"{name}/{each}" for name, kind in self.kind.modules.items() for each in kind.row.debris]

    def key_of(self, path: str) -> str:
        return next((found[0] for rule in self._rules if (found := rule.key.match(path))), SNAPSHOT)

    def is_debris(self, path: str) -> bool:
        """Returns whether a file or directory is a lock or a temporary one, which no pod needs."""
        name = path.rpartition("/")[2]
        if is_lock(name) or name.startswith(("tmp.", ".tkm-")):
            return True
        if self._debris and any(map(PurePosixPath(path).match, self._debris)):
            return True
        is_inductors = self.kind.name == "inductor" or path.startswith((f"{COMPILED}/", f"{AOT}/"))
        return is_inductors and inductor.is_debris(name)

    def why_left_out(self, path: str) -> str | None:
        """Returns a reason for a path in a server's root that other pods should not get."""
        if not isinstance(self.kind, ServerRoot):
            return None
        if self._has_ranks and flashinfer_tuning.may_hang_ranks(path):
            return flashinfer_tuning.WHY_WITHHELD
        return self.kind.why_excluded(path)

    def scope_of(self, key: str, paths: Collection[str]) -> Scope:
        if (rule := self._rule_for(paths)) is None or key == SNAPSHOT:
            return "snapshot"
        if rule.scope != "image" or any(path.endswith(".autotune.json") for path in paths):
            return "workload"
        return "host" if any(path.endswith((".so", ".o")) for path in paths) else "image"

    def is_complete(self, paths: Collection[str]) -> bool:
        rule, names = self._rule_for(paths), [path.rpartition("/")[2] for path in paths]
        if rule and rule.complete:
            return any(fnmatch.filter(names, pattern) for pattern in rule.complete)
        # vLLM and SGLang write a model's index after its artifacts.
        is_model = rule and any("/artifact_" in path for path in paths)
        return not is_model or any(name in INDEXES for name in names)

    def is_marked(self, paths: Collection[str]) -> bool:
        """Returns whether a file marks this entry as complete, so that it need not wait for its tree to be quiet."""
        return bool((rule := self._rule_for(paths)) and rule.complete and rule.scope == "image")

    def _rule_for(self, paths: Collection[str]) -> _Rule | None:
        return next((rule for rule in self._rules if rule.key.match(next(iter(paths), ""))), None)


def is_lock(name: str) -> bool:
    return "lock" in name and any(fnmatch.fnmatchcase(name, pattern) for pattern in _LOCKS)


def kind_of_part(tree: str, scope: Scope | None) -> Kind:
    """A snapshot keeps its times, and is never rewritten."""
    return KINDS["opaque" if scope == "snapshot" or tree not in KINDS else tree]


def damage_in_entry(kind: Kind, root: Path, paths: Collection[str]) -> str | None:
    """Describes the first damage in an entry's files. This does blocking I/O, and nothing may be writing to them."""
    for path in paths:
        directory, _, name = path.rpartition("/")
        if kind.is_opaque:  # In a format that TKM does not know, an empty file or invalid JSON may be normal.
            damage = damage_in(root / path) if is_binary(name) or name.endswith(".gch") else None
        elif triton.is_group(name) or (kind.name == "triton" and name.endswith(".so")):
            if damage := triton.damage_in_directory(root, directory):
                return damage
        elif is_damaged_artifact(root, path):
            damage = "fails its checksum"
        elif name in INDEXES:
            damage = "is half-written or damaged" if parse_index(read_small(root / path, 1 << 30)) is None else None
        else:
            damage = inductor.damage_in_file(root, path)
        if damage:
            return f"{name} {damage}"
    return None


def key_holding(path: str, keys: Collection[str]) -> str | None:
    """Returns the longest key that a path starts with, or else the snapshot's if that is among the keys."""
    key = path
    while key and key not in keys:
        key = key.rpartition("/")[0]
    return key or SNAPSHOT if (key or SNAPSHOT) in keys and not path.startswith(".tkm-") else None


def files_by_key(keys: Collection[str], paths: Iterable[str]) -> dict[str, list[str]]:
    files = defaultdict[str, list[str]](list)
    for path in paths:
        if key := key_holding(path, keys):
            files[key].append(path)
    return dict(files)


def denied_key(pasted: str) -> str:
    """Returns a key in one spelling, however it was pasted: with spaces or quotes, in any case, or as a path."""
    parts = [part for part in pasted.strip().strip("\"'`,").strip().split("/") if part]
    hashes = [part for part in parts if re.search("[A-Za-z0-9]{32,}", part)]
    name = hashes[-1] if hashes else parts[-1] if parts else ""
    return name.casefold()


def denials_of(path: str, deny: Collection[str]) -> set[str]:
    """Returns the keys of `deny` that match: any directory in the path, or a name up to its first dot."""
    parts = path.casefold().split("/") if deny else ()
    return {name for part in parts for name in (part, part.partition(".")[0]) if name in deny}
