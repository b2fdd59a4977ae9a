"""Hashes the source files and ConfigMaps that a container reads from its volumes. All I/O blocks."""

import contextlib
import hashlib
import os
import posixpath
import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tkm._common.errors import TkmError
from tkm._common.files import open_beneath, resolved_beneath
from tkm._common.threads import checkpoint
from tkm.agent.containers.code_roots import SOURCES, CodeRoot, code_roots
from tkm.agent.containers.mounts import TOP_NAMES, Mount, find
from tkm.caches.walk import entries_beneath
from tkm.pods.workloads import hashed

MOST_NAMES, MOST_BYTES = 100_000, 256 << 20

_SKIPPED = ("__pycache__", "node_modules", "wandb")


class CodeUnreadable(TkmError):
    reason = "CodeUnreadable"


@dataclass
class HashedFiles:
    factors: dict[str, str] = field(default_factory=dict)
    files: dict[tuple[Path, str], tuple[int, int]] = field(default_factory=dict)
    """The size and time of each file that was hashed."""

    def changed_since(self, moment: float) -> str | None:
        """Names a file that the container may have read in another version. One that is gone was unmounted."""
        for (root, path), (size, mtime_ns) in self.files.items():
            with contextlib.suppress(OSError):
                status = os.lstat(root / resolved_beneath(root, path))
                if (status.st_size, status.st_mtime_ns) != (size, mtime_ns) or moment < mtime_ns / 1e9 < moment + 86400:
                    return posixpath.basename(path)
        return None


def read_contents(container: Mapping[str, Any], mounts: Sequence[Mount], with_code: bool) -> HashedFiles:
    """Returns the factor `code`, and one for each mounted ConfigMap."""
    reader, code = _Reader(mounts), dict[str, str]()
    for mount in (each for each in mounts if each.is_config_map):
        files = reader.hash_below(CodeRoot(mount, ""), suffixes=("",))
        reader.contents.factors[f"configMap:{mount.path}"[:200]] = hashed(files)
        code |= {path: digest for path, digest in files.items() if path.endswith(SOURCES)}
    for root in code_roots(container, mounts) if with_code else ():
        code |= {} if root.mount.is_config_map else reader.hash_below(root, SOURCES)
    if code:
        reader.contents.factors["code"] = hashed(code)
    return reader.contents


class _Reader:
    def __init__(self, mounts: Sequence[Mount]) -> None:
        self._mounts, self._read = mounts, set[CodeRoot]()
        self._names_left, self._bytes_left = MOST_NAMES, MOST_BYTES
        self.contents = HashedFiles()

    def hash_below(self, start: CodeRoot, suffixes: tuple[str, ...]) -> dict[str, str]:
        """Returns the hash of each file that has one of the suffixes, by its path in the container."""
        mount, is_recursive = start.mount, start.is_recursive
        if (root := mount.root) is None:
            raise CodeUnreadable(f"the agent cannot find the volume {mount.volume}: check its --runtime-socket")
        hashes, pending, seen = dict[str, str](), [] if start in self._read else [start.path], set[str]()
        self._read.add(start)
        while pending:
            path = posixpath.join(mount.top, within := pending.pop()).rstrip("/")
            in_container = f"{mount.path}/{within}".rstrip("/")
            try:
                real = resolved_beneath(root, path)
                if stat.S_ISREG(mode := os.lstat(root / real).st_mode):
                    hashes[in_container] = self._hash_file(root, path, real)
                elif stat.S_ISDIR(mode) and real not in seen and (is_recursive or within == start.path):
                    seen.add(real)
                    names = self._names_in(root, real, is_recursive, suffixes)
                    pending += [posixpath.join(within, name) for name in sorted(names)]
            except (FileNotFoundError, NotADirectoryError):  # It may be an absolute link to one of the mounts.
                if found := find(self._mounts, in_container):
                    hashes |= self.hash_below(CodeRoot(*found, is_recursive), suffixes)
            except OSError as error:
                raise CodeUnreadable(f"cannot read {in_container}: {error.strerror}") from None
            if self._names_left < 0 or self._bytes_left < 0:
                raise CodeUnreadable(
                    f"{posixpath.join(mount.path, start.path)} has more than {MOST_NAMES} files or "
                    f"{MOST_BYTES >> 20} MiB of source: keep the code in a directory apart from the data"
                )
        return hashes

    def _names_in(self, root: Path, directory: str, is_recursive: bool, suffixes: tuple[str, ...]) -> Iterator[str]:
        for number, entry in enumerate(entries_beneath(root, directory)):
            checkpoint()
            self._names_left -= 1
            if self._names_left < 0 or (number >= TOP_NAMES and not is_recursive):
                return
            is_file = entry.is_file(follow_symlinks=False) or (entry.is_symlink() and "." in entry.name)
            is_hidden = entry.name.startswith(".." if suffixes == ("",) else ".") or entry.name in _SKIPPED
            if not is_hidden and (entry.name.endswith(suffixes) if is_file else is_recursive):
                yield entry.name

    def _hash_file(self, root: Path, path: str, real: str) -> str:
        with open(open_beneath(root, real), "rb") as file:
            status = os.fstat(file.fileno())
            self.contents.files[root, path] = status.st_size, status.st_mtime_ns
            if real.endswith(".so") or not stat.S_ISREG(status.st_mode):  # A library is too large to read each time.
                return f"{status.st_size} {status.st_mtime_ns}"
            self._bytes_left -= status.st_size
            return hashlib.sha256(file.read(status.st_size)).hexdigest() if self._bytes_left >= 0 else ""
