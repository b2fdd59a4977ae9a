"""The interface that each kind of cache implements."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tkm._errors import TkmError
from tkm.caches.targets import Target


class BadCache(TkmError):
    reason = "InvalidCache"


@dataclass(slots=True)
class Entry:
    """Files that are of use only together, by their paths from the cache's root."""

    role: str
    """kernel, host module, autotune, graph, or support."""
    name: str
    files: list[str]
    target: Target | None = None
    """None: it goes with every target."""
    cpu_arch: str | None = None
    version: str | None = None
    """Of the software that it was built by or for."""
    cuda_major: int | None = None
    intermediates: tuple[str, ...] = ()
    """Those of its files that a hit can do without."""


@dataclass
class Scan:
    entries: list[Entry] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """What was left out, and why."""


class Work(NamedTuple):
    """Something that a compiler did."""

    role: str
    """As for an entry, or `UNDECIDED` if a hit may leave the same trace."""
    key: str


UNDECIDED = "undecided"


class Kind(ABC):
    name: str
    env: str
    """The variable that points the compiler at a cache of this kind."""
    mergeable = False
    """Whether caches for different GPUs can share a directory, and so fit by architecture alone."""
    keeps_times = False
    """Whether a hit depends on the files' modification times. Such files are also written in place."""

    def usual_directory(self) -> Path | None:
        """Where the compiler keeps its cache if `env` is not set."""
        return None

    @abstractmethod
    def detect(self, root: Path) -> bool: ...

    @abstractmethod
    def scan(self, root: Path) -> Scan: ...

    @abstractmethod
    def work_behind(self, path: str) -> Work | None:
        """What the compiler has done if it wrote this file. It is a miss if the cache lacked that key."""

    def is_bundle(self, path: str) -> bool:
        """Whether a hit on this file may unpack other entries from it."""
        return False

    def rewrites(self, path: str) -> bool:
        """Whether this file's content depends on where the cache is, or must not travel as it is."""
        return False

    def rewrite(self, path: str, content: bytes, location: str, files: Collection[str]) -> bytes:
        """The file's content for a cache that holds `files` and is at `location`. `content` is untrusted."""
        return content

    def combine(self, path: str, held: bytes, arriving: bytes, location: str, files: Collection[str]) -> bytes:
        """A rewritten file's content once two caches that both have it are one, which holds `files`."""
        return arriving
