"""Copies a cache into a directory that a pod may already be using. All I/O blocks.

The agent is root, and the pod can put links anywhere in that directory at any moment. So the copier works only by
descriptors: it follows no symlink, writes only to files that it has just created, and changes none in place.
"""

import contextlib
import fcntl
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tkm._common.files import walk_files
from tkm.agent.linux import move_if_absent

_STAGING = ".tkm-staging"
_BLOCK_BYTES = 4096
_FICLONE, _CLONED_FROM_BYTES = 0x40049409, 16 << 10
_PUBLISHED_LAST = ("__grp__", "fxgraph", "aotautograd")
"""A compiler that finds a Triton group file or an Inductor graph expects the other files to be there."""


class _File(NamedTuple):
    path: str
    status: os.stat_result


_Directory = dict[str, "_File | _Directory"]


class Copier:
    def __init__(self, layers: Sequence[Path], is_left_out: Callable[[str], bool] = lambda _: False) -> None:
        """Lists the files of `layers`. A file in an earlier layer hides the same path in a later one."""
        self._root: _Directory = {}
        for layer in reversed(layers):
            for path, entry in walk_files(layer):
                if is_left_out(path):
                    continue
                *parents, name = path.split("/")
                directory = self._root
                for parent in parents:
                    if not isinstance(inner := directory.get(parent), dict):
                        inner = directory[parent] = {}
                    directory = inner
                directory[name] = _File(entry.path, entry.stat())

    @property
    def size(self) -> int:
        """The bytes of disk that the copy takes."""
        return sum(map(_size_of, self._root.values()))

    @property
    def mebibytes(self) -> str:
        return f"{self.size / (1 << 20):.1f} MiB"

    @property
    def times(self) -> set[int]:
        return set(_times_in(self._root))

    def has(self, path: str) -> bool:
        found: _File | _Directory | None = self._root
        for name in path.split("/"):
            found = found.get(name) if isinstance(found, dict) else None
        return found is not None

    def leave_out_existing(self, target: Path) -> None:
        with _opened(target) as root:
            _drop_existing(self._root, root)

    def copy_into(self, target: Path, not_after_ns: int) -> None:
        """Copies the files whose paths the pod has not already created.

        Each entry of `target` is written in a staging directory and then renamed, so the pod never sees a part of one.
        No file gets a time after `not_after_ns`, because the scan for misses takes a newer file to be the pod's.
        The files of one directory usually belong together, so none is added to one that has files.
        """
        with _opened(target) as root:
            try:
                with _new_staging(root, _STAGING) as staging:
                    for name in _in_order(self._root):
                        _write(name, self._root[name], staging, not_after_ns)
                        _Publication(lambda _: True).move(name, self._root[name], staging, root)
            finally:
                _remove_staging(root, _STAGING)

    def stage(self, target: Path, directory: str, not_after_ns: int | None) -> None:
        """Copies the files into a directory of `target` in which no compiler looks. With None, times are kept."""
        with _opened(target) as root, _new_staging(root, directory) as staging:
            for name, content in self._root.items():
                _write(name, content, staging, not_after_ns)

    def publish(self, target: Path, directory: str, is_entry: Callable[[str], bool], replace: bool) -> None:
        """Moves staged files into place. With `replace`, they take the place of files that are already there.

        Otherwise no file is added to a directory that has files, if `is_entry` says that they belong together.
        """
        with _opened(target) as root:
            with _opened(directory, root) as staging:
                for name in _in_order(self._root):
                    _Publication(is_entry, replace).move(name, self._root[name], staging, root)
            _remove_staging(root, directory)


def discard_staged(target: Path, directory: str) -> None:
    with contextlib.suppress(FileNotFoundError), _opened(target) as root:
        _remove_staging(root, directory)


def link_into(target: Path, links: Mapping[str, str], not_after_ns: int) -> None:
    """Creates a symbolic link at each path that is free, which the pod resolves in its own filesystem."""
    for path, to in links.items():
        *parents, name = path.split("/")
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            directory = stack.enter_context(_opened(target))
            for parent in parents:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(parent, dir_fd=directory)
                os.fchmod(directory := stack.enter_context(_opened(parent, directory)), 0o777)
            os.symlink(to, name, dir_fd=directory)
            os.utime(name, ns=(not_after_ns, not_after_ns), dir_fd=directory, follow_symlinks=False)


def _write(name: str, source: _File | _Directory, parent: int, not_after_ns: int | None) -> None:
    if isinstance(source, dict):
        os.mkdir(name, dir_fd=parent)
        with _opened(name, parent) as directory:
            os.fchmod(directory, 0o777)
            for child, content in source.items():
                _write(child, content, directory, not_after_ns)
        return
    with open(source.path, "rb", buffering=0) as original:
        copy = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
        try:
            _copy_content(original.fileno(), copy, source.status.st_size)
            os.fchmod(copy, stat.S_IMODE(source.status.st_mode) & 0o777)
            modified_ns = source.status.st_mtime_ns
            os.utime(copy, ns=(modified_ns if not_after_ns is None else min(modified_ns, not_after_ns),) * 2)
        finally:
            os.close(copy)


def _copy_content(original: int, copy: int, size: int) -> None:
    """On XFS and Btrfs, a clone shares the original's blocks until one of the two files is written."""
    if size >= _CLONED_FROM_BYTES:
        with contextlib.suppress(OSError):
            fcntl.ioctl(copy, _FICLONE, original)
            return
    while size > 0 and (sent := os.sendfile(copy, original, None, size)):
        size -= sent


class _Publication(NamedTuple):
    is_entry: Callable[[str], bool]
    replaces: bool = False

    def move(self, path: str, source: _File | _Directory, staging: int, destination: int) -> None:
        """Moves a staged entry into place, or merges it with a directory."""
        name = path.rpartition("/")[2]
        with contextlib.suppress(FileExistsError):
            move_if_absent(name, staging, destination)
            return
        # The pod may have put a file or a link in place of a directory, or have removed its directory again.
        with contextlib.suppress(NotADirectoryError, IsADirectoryError, FileNotFoundError):
            if isinstance(source, dict):
                with _opened(name, destination) as existing, _opened(name, staging) as staged:
                    is_in_use = not self.replaces and self.is_entry(path) and _holds_files(existing)
                    for child in _in_order(source):
                        if isinstance(source[child], dict) or not is_in_use:
                            self.move(f"{path}/{child}", source[child], staged, existing)
            elif self.replaces:
                os.rename(name, name, src_dir_fd=staging, dst_dir_fd=destination)


def _drop_existing(source: _Directory, directory: int) -> None:
    for name, content in list(source.items()):
        try:
            if isinstance(content, dict):
                with contextlib.suppress(NotADirectoryError), _opened(name, directory) as inner:
                    _drop_existing(content, inner)
                    if content:
                        continue
            else:
                os.stat(name, dir_fd=directory, follow_symlinks=False)
        except FileNotFoundError:
            continue
        del source[name]


def _holds_files(directory: int) -> bool:
    with os.scandir(directory) as entries:
        return any(not entry.is_dir(follow_symlinks=False) for entry in entries)


def _in_order(directory: _Directory) -> list[str]:
    return sorted(directory, key=lambda name: (name.startswith(_PUBLISHED_LAST), name == "aotautograd", name))


def _size_of(source: _File | _Directory) -> int:
    if isinstance(source, dict):
        return _BLOCK_BYTES + sum(map(_size_of, source.values()))
    return -(-source.status.st_size // _BLOCK_BYTES) * _BLOCK_BYTES


def _times_in(source: _File | _Directory) -> Iterator[int]:
    if isinstance(source, dict):
        yield from (time for each in source.values() for time in _times_in(each))
    else:
        yield source.status.st_mtime_ns


@contextlib.contextmanager
def _new_staging(root: int, name: str) -> Iterator[int]:
    _remove_staging(root, name)  # An agent that was killed leaves this directory behind.
    os.mkdir(name, dir_fd=root)
    with _opened(name, root) as staging:
        os.fchmod(staging, 0o777)  # A pod that lists or clears its cache must not fail on this directory.
        yield staging


def _remove_staging(root: int, name: str) -> None:
    with contextlib.suppress(RecursionError):
        shutil.rmtree(name, ignore_errors=True, dir_fd=root)  # This works by descriptors too.


@contextlib.contextmanager
def _opened(directory: Path | str, parent: int | None = None) -> Iterator[int]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
