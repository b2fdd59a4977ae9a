"""Records what a tree contained when the pod received it, in order to detect and explain misses later."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tkm._common.files import read_beneath, walk_files
from tkm.caches.evidence import Evidence, overlapping_chunks
from tkm.caches.factors import FACTORS, flat_factors
from tkm.caches.kind import WorkFinder

_KEY_LENGTH = 52
_KEY = re.compile(rb"[A-Za-z0-9]{%d,}" % _KEY_LENGTH)
_MAX_BUNDLE_BYTES, _MAX_BUNDLED_KEYS, _MAX_KERNELS, _MAX_FACTORS = 1 << 30, 200_000, 10_000, 16
_SETTING = re.compile(rb"\[[a-z2-7]{51}\] ((?:inductor_config|system_info)\[[\w.]{1,80}\]|\w{1,60}): ([ -~]{0,200})")
_PER_GRAPH_SETTING = re.compile(r"gm|example_inputs|fx_kwargs|inputs_to_check|mutated_input_idxs|user_defined.*")
"""The lines of a graph's key that differ for every graph, and so cannot explain a miss."""
_VERSION = re.compile(rb"(?s)\x8c.((?:python|torch|toolkit)_version)\x94(?:N|.{0,64}?\x8c.(\d[\w.+-]{0,40})\x94)")


class KernelFacts(NamedTuple):
    """The parts of a Triton kernel's cache key that its metadata file records."""

    name: str
    target: str
    version: str | None
    variables: tuple[tuple[str, str], ...]

    @classmethod
    def from_group(cls, root: Path, group: str) -> "KernelFacts | None":
        try:
            metadata = json.loads(read_beneath(root, group.replace("/__grp__", "/"), 1 << 16))
            target = f"{metadata['target']['backend']}:{metadata['target']['arch']}"
            version = metadata.get("triton_version")
            variables = sorted((name, str(value)) for name, value in metadata.items() if name.isupper())
            return cls(str(metadata["name"]), target, str(version) if version else None, tuple(variables))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return None


def factors_at(root: Path, path: str) -> dict[str, Any]:
    """Reads a vLLM factors file into a flat dictionary, with secrets redacted."""
    return flat_factors(read_beneath(root, path, 4 << 20))


def settings_at(root: Path, path: str) -> dict[str, str]:
    """Reads the key inputs that a graph records: Inductor's settings, or the versions in a saved AOT function."""
    if path.endswith("/model"):
        found = _VERSION.findall(read_beneath(root, path, 1 << 10, from_end=True))
    else:
        found = _SETTING.findall(read_beneath(root, path, 8 << 20))
    settings = {name.decode(): value.decode() for name, value in found}
    return {name: value for name, value in settings.items() if not _PER_GRAPH_SETTING.fullmatch(name)}


@dataclass
class Baseline:
    keys: set[str] = field(default_factory=set)
    trees: set[str] = field(default_factory=set)
    """The names of the trees that `keys` were found in."""
    graph_files: set[str] = field(default_factory=set)
    """The file names of Inductor's graphs. Each name is a hash of the file's content."""
    has_saved_graphs: bool = False
    settings: list[dict[str, str]] = field(default_factory=list)
    kernels: set[KernelFacts] = field(default_factory=set)
    factors: list[dict[str, Any]] = field(default_factory=list)
    bundles: Evidence = field(default_factory=Evidence)
    bundled: set[bytes] = field(default_factory=set)
    """Possible keys inside the bundles: the last `_KEY_LENGTH` characters of each word that is long enough."""
    complete: bool = True
    """False if a limit was reached before all the bundles were searched."""

    @classmethod
    def of(
        cls, kind: WorkFinder, roots: Sequence[Path], until_ns: int | None = None, bounded: bool = True
    ) -> "Baseline":
        """Reads the trees in `roots` with blocking I/O. Files that were modified after `until_ns` are ignored."""
        baseline = cls()
        searched = set[int]()
        bytes_left = _MAX_BUNDLE_BYTES if bounded else float("inf")
        walks = ((root, walk_files(root, under)) for root in roots for under in kind.subdirectories(root))
        for root, (path, entry) in ((root, found) for root, walk in walks for found in walk):
            status = entry.stat(follow_symlinks=False)
            if not entry.is_file(follow_symlinks=False) or (until_ns and status.st_mtime_ns > until_ns):
                continue
            baseline._add(kind, root, path)
            if kind.is_bundle(path) and status.st_ino not in searched:
                searched.add(status.st_ino)
                if (bytes_left := bytes_left - status.st_size) < 0:
                    baseline.complete = False
                else:
                    baseline._search(root / path)
        return baseline

    def _add(self, kind: WorkFinder, root: Path, path: str) -> None:
        name = path.rpartition("/")[2]
        if name == FACTORS and len(self.factors) < _MAX_FACTORS:
            self.factors.append(factors_at(root, path))
        self.has_saved_graphs |= kind.is_saved_graph(path)
        if (work := kind.work_behind(path)) is None:
            return
        self.keys.add(work.key)
        self.trees.add(work.tree)
        if work.role == "kernel" and len(self.keys) < _MAX_KERNELS and (facts := KernelFacts.from_group(root, path)):
            self.kernels.add(facts)
        elif work.role == "graph":
            self.graph_files.add(name)
            if len(self.settings) < _MAX_FACTORS and (found := settings_at(root, path)) and found not in self.settings:
                self.settings.append(found)

    def has_bundled(self, key: str) -> bool:
        return key[-_KEY_LENGTH:].encode(errors="replace") in self.bundled

    def _search(self, bundle: Path) -> None:
        for chunk in overlapping_chunks(bundle):
            if len(self.bundled) > _MAX_BUNDLED_KEYS:
                self.complete = False
                return
            self.bundles.search(chunk)
            # In a pickle, the length byte before a key can look like a letter, so keep only the end of the word.
            self.bundled.update(word[-_KEY_LENGTH:] for word in _KEY.findall(chunk))
