"""The interface that each kind of cache implements."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tkm._common.errors import TkmError
from tkm.caches.targets import Target


class BadCache(TkmError):
    reason = "InvalidCache"


@dataclass(slots=True)
class Entry:
    """A group of files that are useful only together. Their paths are relative to the cache's root."""

    role: str
    """One of: kernel, host module, module, autotune, graph, support."""
    name: str
    files: list[str]
    target: Target | None = None
    """None if the entry belongs to every target."""
    cpu_arch: str | None = None
    version: str | None = None
    """The version of the software that the entry was built by or for."""
    cuda_major: int | None = None
    intermediates: tuple[str, ...] = ()
    """The files in `files` that a cache hit does not need."""
    compiled_during: tuple[int, int] | None = None
    """For a Triton kernel, when its compilation started and ended, in nanoseconds."""


@dataclass
class Scan:
    entries: list[Entry] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Each warning names something that was skipped, and the reason."""
    products: set[str] = field(default_factory=set)
    """The GPU products that the cache names, even if it does not record their architecture."""
    is_for_cpu: bool = False
    """True if the cache's libraries seem to contain only host code. It is used only if nothing names a GPU."""

    def include(self, other: "Scan") -> None:
        self.entries += other.entries
        self.warnings += other.warnings

    def leave_out(self, path: Path, why: str) -> None:
        self.warnings.append(f"skipped {path}: {why}")

    def leave_out_damaged(self, path: Path, damage: str) -> None:
        self.leave_out(path, f"it {damage}, so pods will compile that part")


class Work(NamedTuple):
    """A unit of a compiler's work, such as one kernel, inferred from a file that the compiler wrote."""

    role: str
    """The same as `Entry.role`, or `UNDECIDED` if a cache hit may write the same file."""
    key: str
    tree: str = ""
    """The tree that the file is in. It is set only if the volume holds several trees."""


UNDECIDED = "undecided"


class WorkFinder(ABC):
    """Tells from a file's path what a compiler did. This is all that finding hits and misses needs."""

    is_opaque = False
    """True if TKM does not know the format. Such files may be modified in place, so duplicates are not hard-linked."""

    def subdirectories(self, root: Path) -> list[str]:
        """Returns the directories in `root` that belong to the cache. An empty string means the whole of `root`."""
        return [""]

    @abstractmethod
    def work_behind(self, path: str) -> Work | None:
        """Returns the work that produces this file, if any. The work is a miss if the cache did not have its key."""

    def is_bundle(self, path: str) -> bool:
        """Returns whether this file is a bundle: a file from which a cache hit may extract other entries."""
        return False

    def is_saved_graph(self, path: str) -> bool:
        """Returns whether this is a bundle that vLLM or SGLang saved. Loading one rewrites Inductor's graphs."""
        return False


class Kind(WorkFinder):
    """Also reads and relocates a cache."""

    name: str
    mergeable = False
    """True if caches for different GPUs can share a directory, so that only the architecture has to match."""
    keeps_times = False
    """True if a hit depends on the files' modification times."""
    bound_to_path = False
    """True if the cache hits only at the path where it was built."""
    is_declared = False
    """True for an opaque tree that the user declared, with --opaque or in a spec's `trees`."""

    @abstractmethod
    def detect(self, root: Path) -> bool: ...

    @abstractmethod
    def scan(self, root: Path) -> Scan:
        """Returns the intact entries in `root`. Only these entries are ever packed."""

    def rewrites(self, path: str) -> bool:
        """Returns whether this file needs `rewrite`, because it contains absolute paths or secrets."""
        return False

    def rewrite(self, path: str, content: bytes, location: str, files: Collection[str]) -> bytes:
        """Returns the file's content for a cache at `location` that contains `files`. `content` is untrusted."""
        return content

    def combine(self, path: str, existing: bytes, incoming: bytes, location: str, files: Collection[str]) -> bytes:
        """Merges two versions of a rewritten file, when two caches are merged into one that contains `files`."""
        return incoming
