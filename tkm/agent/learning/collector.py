"""Copies the entries that a pod has finished writing out of one tree. All I/O blocks.

The pod can swap files at any moment, so this reads only regular files of a bounded size, and checks the copy.
"""

import contextlib
import fcntl
import hashlib
import os
import resource
import stat
import struct
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from tkm._common.files import open_beneath, read_small, write_all
from tkm._common.text import printable
from tkm.agent.learning.places import MOST_LISTED, ListedFiles, Place
from tkm.api.hub import MAX_ENTRY_BYTES, MAX_FILES_PER_ENTRY
from tkm.caches.learnable import SNAPSHOT, Scope, damage_in_entry, kind_of_part
from tkm.caches.relocate import usual_location
from tkm.caches.walk import regular_file_beneath

QUIET_SECONDS = 2.0
"""An entry that no file marks as complete is taken once nothing in its part of the tree has changed for this long."""
_PATIENCE_SECONDS = 600
_FILES_AT_ONCE, _MOST_NAMED = 20_000, 100
_SHARE_OF_HANDLES = 8
"""One look keeps at most this part of the process's limit open, because other containers are looked at meanwhile."""
_CHUNK = 1 << 20
_SETTLED_NS = 10**9
_LOCK_QUERY = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)

_Files = Mapping[str, os.stat_result]


class CopiedEntry(NamedTuple):
    """A checked copy of an entry."""

    key: str
    scope: Scope
    files: list[str]
    size: int
    version: str
    written_at: float


@dataclass
class OpenedEntry:
    """A finished entry. Those of its files that are open can be read after the kubelet has removed the volume."""

    key: str
    scope: Scope
    signature: int
    written_at: float
    settled_at: int | None
    """The time of the entry's directory, if that would change with the entry."""
    statuses: _Files
    handles: dict[str, int] = field(default_factory=dict)

    def close(self) -> None:
        while self.handles:
            os.close(self.handles.popitem()[1])


class Collector:
    def __init__(self, place: Place) -> None:
        self.place = place
        self.not_learned: dict[str, str] = {}
        """Why each of these entries or files is not learned."""
        self.faults: set[str] = set()
        """Those of `not_learned` that someone should look into."""
        self.unfinished: dict[str, str] = {}
        """What each of these entries was waiting for at the last look."""
        self._seen: dict[str, int] = {}
        """The signature of each entry that was taken or refused. It is looked at again when that changes."""
        self._settled: dict[str, int] = {}
        self._waiting_since: dict[str, float] = {}

    def forget(self, keys: Collection[str], why: str) -> None:
        for key in keys:
            self._refuse(key, why)
            self._seen.pop(key, None)
            self._settled.pop(key, None)

    def open_finished(self, has_ended: bool, max_bytes: int, postponed: Collection[str] = ()) -> list[OpenedEntry]:
        """Opens the entries that the pod has finished since the last call. The caller must close them."""
        most_handles = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // _SHARE_OF_HANDLES
        layout, now, directories = self.place.layout, time.time(), dict[str, int]()

        def is_settled(path: str, status: os.stat_result) -> bool:
            directories[path] = status.st_mtime_ns
            return self._settled.get(path) == status.st_mtime_ns

        written = self.place.written(is_settled)
        for path, why in written.left_out.items():
            self._refuse(path, why)
        if not written.is_complete:
            self._refuse(SNAPSHOT, f"the tree has more than {MOST_LISTED} files", is_fault=True)
        scopes = {key: layout.scope_of(key, files) for key, files in written.files.items()}
        last_write = dict[Scope, float]()
        for key, files in written.files.items():
            last_write[scopes[key]] = max(last_write.get(scopes[key], 0), _changed_at(files))
        opened, unfinished, count = list[OpenedEntry](), dict[str, str](), 0
        self._seen = {key: each for key, each in self._seen.items() if key in written.files or key in directories}
        self._settled = {key: each for key, each in self._settled.items() if key in directories}
        for key, files in written.files.items():
            signature = hash(frozenset((path, each.st_size, each.st_mtime_ns) for path, each in files.items()))
            is_marked = layout.is_marked(files)
            # A compiler that marks its entries renames their files into place, which changes the directory.
            settled_at = at if is_marked and (at := directories.get(key)) and at < now * 1e9 - _SETTLED_NS else None
            if self._seen.get(key) == signature:
                self._settled |= {key: settled_at} if settled_at and key not in self.not_learned else {}
                continue
            is_quiet = has_ended or is_marked or now - last_write[scopes[key]] >= QUIET_SECONDS
            if count >= _FILES_AT_ONCE or key in postponed or not is_quiet:
                unfinished[key] = "its files keep changing"
            elif not layout.is_complete(whole := self._files_of(key, written)):
                unfinished[key] = "its compiler has not finished it"
            elif key == SNAPSHOT and not has_ended and (lock := self._held_lock(written, now - last_write["snapshot"])):
                unfinished[key] = f"its compiler holds {lock}"
            elif excess := _why_too_large(whole, max_bytes):
                self._seen[key] = signature
                self._refuse(key, excess, is_fault=True)
            else:
                opened.append(entry := OpenedEntry(key, scopes[key], signature, _changed_at(files), settled_at, whole))
                if (count := count + len(whole)) <= most_handles:
                    with contextlib.suppress(OSError):  # Whatever is not open by then is opened when it is copied.
                        entry.handles.update(self._handles_of(whole))
        self._note_unfinished(unfinished, has_ended and count < _FILES_AT_ONCE)
        return opened

    def copy(self, opened: OpenedEntry, destination: Path) -> CopiedEntry | None:
        """Returns None if the entry is damaged, or has changed since it was listed."""
        kind, paths = kind_of_part(self.place.tree, opened.scope), sorted(opened.statuses)
        if (hashes := self._copy_files(opened, str(destination))) is None:
            return None
        self._seen[opened.key] = opened.signature
        if damage := damage_in_entry(kind, destination, paths):
            self._refuse(opened.key, f"it is damaged: {damage.replace(f'{destination}/', '')}", is_fault=True)
            return None
        self.not_learned.pop(opened.key, None)
        self.faults.discard(opened.key)
        self._settled |= {opened.key: opened.settled_at} if opened.settled_at else {}
        size = sum(each.st_size for each in opened.statuses.values())
        for path in filter(kind.rewrites, paths):  # This also takes the secrets out of the variables that vLLM records.
            original = read_small(file := f"{destination}/{path}", 1 << 30)
            content = kind.rewrite(path, original, usual_location(self.place.tree), paths)
            hashes[path], size = _write(file, [content], opened.statuses[path]), size + len(content) - len(original)
        version = hashlib.sha256(b"".join(path.encode() + hashes[path] for path in paths)).hexdigest()[:16]
        return CopiedEntry(opened.key, opened.scope, paths, size, version, opened.written_at)

    def _copy_files(self, opened: OpenedEntry, destination: str) -> dict[str, bytes] | None:
        """Returns the hash of each file, or None if the pod has changed one meanwhile."""
        hashes, others = {}, [path for path in opened.statuses if path not in opened.handles]

        def copy(path: str, handle: int) -> None:
            if _has_changed(os.fstat(handle), listed := opened.statuses[path]):
                raise FileNotFoundError
            file = os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK)
            try:
                hashes[path] = _write(f"{destination}/{path}", _chunks(file, listed.st_size), listed)
                if _has_changed(os.fstat(file), listed):
                    raise FileNotFoundError
            finally:
                os.close(file)

        try:
            for directory in {path.rpartition("/")[0] for path in opened.statuses}:
                os.makedirs(f"{destination}/{directory}", exist_ok=True)
            for path, handle in opened.handles.items():
                copy(path, handle)
            for path, handle in self._handles_of(others):
                try:
                    copy(path, handle)
                finally:
                    os.close(handle)
        except (FileNotFoundError, NotADirectoryError, FileExistsError, BlockingIOError):
            return None
        return hashes

    def _files_of(self, key: str, written: ListedFiles) -> _Files:
        """Returns all of an entry's files, including those that the pod was given and has not changed."""
        files = written.files[key]
        if key in files or (self.place.writes == self.place.view and key not in written.partly_given):
            return files
        return self.place.all_below("" if key == SNAPSHOT else key).files[key]

    def _handles_of(self, paths: Iterable[str]) -> Iterator[tuple[str, int]]:
        """The caller must close them. With O_PATH, a pipe or a device is never opened, and no link is followed."""
        for directory, some in groupby(paths, lambda path: path.rpartition("/")[0]):
            parent = open_beneath(self.place.view, self.place.in_volume(directory), os.O_DIRECTORY)
            try:
                for path in some:
                    yield path, os.open(path.rpartition("/")[2], os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
            finally:
                os.close(parent)

    def _held_lock(self, written: ListedFiles, quiet_seconds: float) -> str | None:
        """PyTorch's and AITER's locks are held while they exist, unless a killed build has left them behind."""
        for path, status in written.locks.items():
            directory, _, name = path.rpartition("/")
            siblings = (
                each
                for other, each in written.files[SNAPSHOT].items()
                if other.startswith(f"{directory}/") and other.endswith(".so")
            )
            is_built = any(each.st_mtime_ns >= status.st_mtime_ns for each in siblings)
            if name.startswith("lock") and not is_built and quiet_seconds < _PATIENCE_SECONDS:
                return path
            if stat.S_ISREG(status.st_mode) and self._is_locked(path):
                return path
        return None

    def _is_locked(self, path: str) -> bool:
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if not (lock := stack.enter_context(regular_file_beneath(self.place.view, self.place.in_volume(path)))):
                return False
            stack.callback(os.close, file := os.open(lock, os.O_RDONLY | os.O_NONBLOCK))
            if fcntl.fcntl(file, fcntl.F_GETLK, _LOCK_QUERY)[:2] != struct.pack("h", fcntl.F_UNLCK):
                return True
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def _note_unfinished(self, unfinished: dict[str, str], is_final: bool) -> None:
        now = time.monotonic()
        self.unfinished = {} if is_final else unfinished
        self._waiting_since = {key: self._waiting_since.get(key, now) for key in unfinished}
        for key, since in self._waiting_since.items():
            if is_final or now - since > _PATIENCE_SECONDS:
                self._refuse(key, unfinished[key], is_fault=not is_final)

    def _refuse(self, key: str, why: str, is_fault: bool = False) -> None:
        if len(self.not_learned) < _MOST_NAMED or key in self.not_learned:
            self.not_learned[key] = printable(why, 300)
            self.faults |= {key} if is_fault else set()


def _changed_at(files: _Files) -> float:
    """A pod can set a file's modification time, but not this one."""
    return max(status.st_ctime for status in files.values())


def _why_too_large(files: _Files, max_bytes: int) -> str | None:
    if len(files) > MAX_FILES_PER_ENTRY:
        return f"it has {len(files)} files, and an entry may have {MAX_FILES_PER_ENTRY}"
    if (size := sum(status.st_size for status in files.values())) > MAX_ENTRY_BYTES:
        return f"it has {size >> 20} MiB, and an entry may have {MAX_ENTRY_BYTES >> 20} MiB"
    return f"it has {size / 2**20:.1f} MiB, which is more than the cache's learn.maxSize" if size > max_bytes else None


def _has_changed(now: os.stat_result, listed: os.stat_result) -> bool:
    return not stat.S_ISREG(now.st_mode) or (now.st_size, now.st_mtime_ns) != (listed.st_size, listed.st_mtime_ns)


def _chunks(file: int, size: int) -> Iterator[bytes]:
    while size and (chunk := os.read(file, min(size, _CHUNK))):
        size -= len(chunk)
        yield chunk


def _write(path: str, chunks: Iterable[bytes], listed: os.stat_result) -> bytes:
    """Returns the file's hash. It keeps the time, since ninja compares times, and they show a kernel's cost."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    hasher, file = hashlib.sha256(), os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    try:
        os.fchmod(file, 0o777 if listed.st_mode & 0o100 else 0o666)  # The file may become one of the store's.
        for chunk in chunks:
            hasher.update(chunk)
            write_all(file, chunk)
        os.utime(file, ns=(listed.st_mtime_ns, listed.st_mtime_ns))
    finally:
        os.close(file)
    return hasher.digest()
