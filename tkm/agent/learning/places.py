"""Finds the trees in a volume, and what a pod has written to them. All I/O blocks."""

import os
import posixpath
import stat
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tkm.agent.volumes.files import VolumeFiles
from tkm.agent.volumes.record import Volume
from tkm.agent.volumes.request import trees_in
from tkm.caches.kinds import CacheTable
from tkm.caches.known import KnownCache
from tkm.caches.learnable import Layout, Scope, is_lock
from tkm.caches.walk import Walk

MOST_LISTED, _MAX_DEPTH, _MAX_PATH = 500_000, 48, 1000


@dataclass
class ListedFiles:
    files: dict[str, dict[str, os.stat_result]] = field(default_factory=lambda: defaultdict(dict))
    """By the key of their entry, and then by their path in the tree."""
    partly_given: set[str] = field(default_factory=set)
    """The keys of the entries that also have files which are not listed."""
    locks: dict[str, os.stat_result] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each of these paths cannot be learned."""
    is_complete: bool = True


@dataclass(eq=False)
class Place:
    """One tree in one volume."""

    volume_id: str
    layout: Layout
    under: str
    """The tree's directory in the volume."""
    location: str
    """Where the container sees the tree."""
    view: Path
    """The volume as the pod sees it."""
    writes: Path
    """The directory that holds what the pod wrote, which for an overlay is quicker to walk."""
    since_ns: int
    kept_times: set[int] = field(default_factory=set)
    """The times of a delivered snapshot's files, which may be later than `since_ns`."""

    @property
    def tree(self) -> str:
        return self.layout.row.name

    def in_volume(self, path: str) -> str:
        return f"{self.under}/{path}".strip("/")

    def is_by_pod(self, status: os.stat_result) -> bool:
        return status.st_mtime_ns > self.since_ns and status.st_mtime_ns not in self.kept_times

    def written(self, is_settled: Callable[[str, os.stat_result], bool] = lambda *_: False) -> ListedFiles:
        """Lists what the pod wrote. It does not look into a directory for which `is_settled` returns True."""
        return self._list(self.writes, "", self.is_by_pod, is_settled)

    def written_scopes(self) -> set[Scope]:
        return {self.layout.scope_of(key, files) for key, files in self.written().files.items()}

    def all_below(self, directory: str) -> ListedFiles:
        return self._list(self.view, directory, lambda _: True, lambda *_: False)

    def _list(
        self,
        root: Path,
        top: str,
        is_wanted: Callable[[os.stat_result], bool],
        is_settled: Callable[[str, os.stat_result], bool],
    ) -> ListedFiles:
        found, walk = ListedFiles(), Walk(root, [top], MOST_LISTED, self.under)
        for path, status in filter(_exists, walk):
            is_directory, name = stat.S_ISDIR(status.st_mode), path.rpartition("/")[2]
            if is_lock(name) and not is_directory:
                found.locks[path] = status
            elif self.layout.is_debris(path):
                inside = filter(_exists, walk.children(path)) if is_directory and name in ("locks", "tmp") else ()
                found.locks |= {each: status for each, status in inside if is_lock(posixpath.basename(each))}
            elif why := self.layout.why_left_out(path) or _why_unfit(path, status):
                found.left_out |= {path: why} if is_wanted(status) else {}
            elif is_directory:
                walk.pending += [] if is_settled(path, status) else [path]
            elif is_wanted(status):
                found.files[self.layout.key_of(path)][path] = status
            else:
                found.partly_given.add(self.layout.key_of(path))
        found.is_complete = walk.is_complete
        return found


def places_in(volume: Volume, files: VolumeFiles, table: CacheTable, has_ranks: bool) -> list[Place]:
    """A volume that was written by hand takes part in learning only if it names its tree and its path."""
    attributes = volume.attributes
    if "mountPath" not in attributes:
        return []
    mount_path, writes = posixpath.normpath(attributes["mountPath"]), files.writes_of(volume)
    several = trees_in(attributes) or {}
    found = [(name, name, posixpath.normpath(path or f"{mount_path}/{name}")) for name, path in several.items()]
    found += [(attributes["tree"], "", mount_path)] if "tree" in attributes else []
    return [
        Place(volume.volume_id, Layout(row, has_ranks), under, location, volume.target, writes, volume.handed_over_ns)
        for name, under, location in found
        if (row := table[name] if name in table else KnownCache(name, volume.env or "CACHE_DIR"))
    ]


def _exists(found: tuple[str, os.stat_result]) -> bool:
    """An overlay marks a deletion with device 0."""
    return bool(found[1].st_rdev) or not stat.S_ISCHR(found[1].st_mode)


def _why_unfit(path: str, status: os.stat_result) -> str | None:
    if len(path) > _MAX_PATH or path.count("/") > _MAX_DEPTH:
        return f"its path has more than {_MAX_PATH} characters or {_MAX_DEPTH} levels"
    if not path.isprintable() or "/.wh." in f"/{path}":
        return "an image cannot hold its name"
    if stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode):
        return None
    return "only regular files are learned, not links or special files"
