"""Hashes the source files and ConfigMaps that a container reads from its volumes. All I/O blocks.

A link is followed only within its own volume, so a pod cannot make the agent read the node's files.
"""

import contextlib
import hashlib
import os
import posixpath
import re
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from tkm._common.errors import TkmError
from tkm._common.files import open_beneath, resolved_beneath
from tkm._common.threads import checkpoint
from tkm.pods.containers import stated_variable
from tkm.pods.workloads import hashed

MOST_NAMES, MOST_BYTES = 100_000, 256 << 20

_SOURCES = (".py", ".pyx", ".sh", ".c", ".cc", ".cpp", ".h", ".hpp", ".cu", ".cuh", ".hip", ".so", ".jinja")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "__init__.py")
_SKIPPED = ("__pycache__", "node_modules", "wandb")
_TOP_NAMES = 2000
_WORD = re.compile(r"[^\s'\"`=:,;&|<>()]+")
_VARIABLE = re.compile(r"\$[({]?(\w+)[)}]?")
_WITHOUT_CODE = ("secret", "downwardAPI")


class CodeUnreadable(TkmError):
    reason = "CodeUnreadable"


class _Mount(NamedTuple):
    path: str
    volume: str
    root: Path | None
    """A directory that holds the volume, or None if the agent cannot find it."""
    top: str
    """The path in `root` of what is mounted."""
    is_config_map: bool


@dataclass
class Contents:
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


class CodeReader:
    def __init__(self, host_root: Path, pod_dir: Path, spec: Mapping[str, Any], host_paths: Mapping[str, str]) -> None:
        self._host_root, self._pod_dir, self._spec, self._host_paths = host_root, pod_dir, spec, host_paths
        self._names_left, self._bytes_left = MOST_NAMES, MOST_BYTES
        self._contents = Contents()

    def read(self, container: Mapping[str, Any], caches: Mapping[str, str], with_code: bool) -> Contents:
        """Returns the factor `code`, and one for each mounted ConfigMap. `caches` has the volumes to leave out."""
        mounts, code = list(self._mounts(container, caches)), dict[str, str]()
        for mount in (each for each in mounts if each.is_config_map):
            files = self._hash_below(mount, "", is_recursive=True, suffixes=("",))
            self._contents.factors[f"configMap:{mount.path}"[:200]] = hashed(files)
            code |= {path: digest for path, digest in files.items() if path.endswith(_SOURCES)}
        for mount, path, is_recursive in dict.fromkeys(_code_roots(container, mounts)) if with_code else ():
            code |= {} if mount.is_config_map else self._hash_below(mount, path, is_recursive, _SOURCES)
        if code:
            self._contents.factors["code"] = hashed(code)
        return self._contents

    def _mounts(self, container: Mapping[str, Any], caches: Mapping[str, str]) -> Iterator[_Mount]:
        volumes = {each["name"]: each for each in self._spec.get("volumes", ())}
        for mount in container.get("volumeMounts", ()):
            volume, path = volumes.get(name := mount["name"], {}), posixpath.normpath(mount["mountPath"])
            sources = [kind for each in volume.get("projected", {}).get("sources", ()) for kind in each]
            is_config_map = "configMap" in volume or ("configMap" in sources and "serviceAccountToken" not in sources)
            if name in caches or volume.keys() & _WITHOUT_CODE or ("projected" in volume and not is_config_map):
                continue
            own = next(self._pod_dir.glob(f"volumes/kubernetes.io~*/{name}"), None)
            on_node, part = self._host_paths.get(mount["mountPath"]), mount.get("subPath", "")
            if not on_node and "hostPath" in volume:
                on_node = f"{volume['hostPath']['path']}/{part}"
            if own and "csi" not in volume and not mount.get("subPathExpr"):
                yield _Mount(path, name, own, part, is_config_map)
            elif on_node:
                found = self._host_root / resolved_beneath(self._host_root, on_node)
                root, top = (found, "") if found.is_dir() else (found.parent, found.name)
                yield _Mount(path, name, root, top, is_config_map)
            else:
                yield _Mount(path, name, None, "", is_config_map)

    def _hash_below(self, mount: _Mount, start: str, is_recursive: bool, suffixes: tuple[str, ...]) -> dict[str, str]:
        """Returns the hash of each file that has one of the suffixes, by its path in the container."""
        if (root := mount.root) is None:
            raise CodeUnreadable(f"the agent cannot find the volume {mount.volume}: check its --runtime-socket")
        hashes, pending, seen = dict[str, str](), [start], set[str]()
        while pending:
            path = posixpath.join(mount.top, within := pending.pop()).rstrip("/")
            try:
                real = resolved_beneath(root, path)
                if stat.S_ISREG(mode := os.lstat(root / real).st_mode):
                    hashes[f"{mount.path}/{within}".rstrip("/")] = self._hash_file(root, path, real)
                elif stat.S_ISDIR(mode) and real not in seen and (is_recursive or within == start):
                    seen.add(real)
                    names = self._names_in(root, real, is_recursive, suffixes)
                    pending += [posixpath.join(within, name) for name in sorted(names)]
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                raise CodeUnreadable(f"cannot read {mount.path}/{within}: {error.strerror}") from None
            if self._names_left < 0 or self._bytes_left < 0:
                raise CodeUnreadable(
                    f"{posixpath.join(mount.path, start)} has more than {MOST_NAMES} files or {MOST_BYTES >> 20} MiB "
                    "of source: keep the code in a directory apart from the data"
                )
        return hashes

    def _names_in(self, root: Path, directory: str, is_recursive: bool, suffixes: tuple[str, ...]) -> Iterator[str]:
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, descriptor := open_beneath(root, directory, os.O_DIRECTORY))
            for number, entry in enumerate(stack.enter_context(os.scandir(descriptor))):
                checkpoint()
                self._names_left -= 1
                if self._names_left < 0 or (number >= _TOP_NAMES and not is_recursive):
                    return
                is_file = entry.is_file(follow_symlinks=False) or (entry.is_symlink() and "." in entry.name)
                is_hidden = entry.name.startswith(".." if suffixes == ("",) else ".") or entry.name in _SKIPPED
                if not is_hidden and (entry.name.endswith(suffixes) if is_file else is_recursive):
                    yield entry.name

    def _hash_file(self, root: Path, path: str, real: str) -> str:
        with open(open_beneath(root, real), "rb") as file:
            status = os.fstat(file.fileno())
            self._contents.files[root, path] = status.st_size, status.st_mtime_ns
            if real.endswith(".so") or not stat.S_ISREG(status.st_mode):  # A library is too large to read each time.
                return f"{status.st_size} {status.st_mtime_ns}"
            self._bytes_left -= status.st_size
            return hashlib.sha256(file.read(status.st_size)).hexdigest() if self._bytes_left >= 0 else ""


def _code_roots(container: Mapping[str, Any], mounts: list[_Mount]) -> Iterator[tuple[_Mount, str, bool]]:
    """Yields each directory that may hold code, and whether its subdirectories may too.

    A directory that an argument merely names, such as a model's or a dataset's, counts only with its top level.
    """

    def expanded(text: str) -> str:
        return _VARIABLE.sub(lambda found: stated_variable(dict(container), found[1]) or found[0], text)

    words = _WORD.findall(expanded(" ".join([*container.get("command", ()), *container.get("args", ())])))
    search_path = expanded(stated_variable(dict(container), "PYTHONPATH") or "").split(":")
    working = container.get("workingDir")
    entered = [word for before, word in pairwise(words) if before in ("cd", "PYTHONPATH")]
    for directory in (posixpath.join(working or "", each) for each in (working, *search_path, *entered) if each):
        if found := _find(mounts, directory):
            yield *found, True
        if directory.startswith("/") and (directory := posixpath.normpath(directory)) != "/":
            yield from (
                (mount, "", True) for mount in mounts if mount.path.startswith(f"{directory}/") and _has_code(mount)
            )
    for before, word in pairwise(["", *words]):
        if found := _find(mounts, word):
            mount, path = found
            if word.endswith(_SOURCES) or (not before and path):
                yield mount, posixpath.dirname(path), word.endswith(_SOURCES)
            elif mount.root:
                yield mount, path, any(_exists(mount, f"{path}/{name}") for name in _PROJECT_FILES)
        elif not word.startswith("/") and not working and (word.endswith(_SOURCES) or before == "-m"):
            # The image's own working directory is unknown, and may be one of the mounts.
            names = [word.partition(".")[0] + end for end in ("", ".py")] if before == "-m" else [word]
            yield from ((mount, "", True) for mount in mounts if any(_exists(mount, name) for name in names))
    # A single file that is mounted over one of the image's is a patch.
    yield from ((mount, "", False) for mount in mounts if mount.path.endswith(_SOURCES))


def _has_code(mount: _Mount) -> bool:
    """A volume inside the working directory is more often data than a package."""
    if mount.root is None or not (top := mount.root / resolved_beneath(mount.root, mount.top)).is_dir():
        return False
    with os.scandir(top) as entries:
        return any(entry.name.endswith(".py") for entry, _ in zip(entries, range(_TOP_NAMES), strict=False))


def _find(mounts: list[_Mount], path: str) -> tuple[_Mount, str] | None:
    path = posixpath.normpath(path)
    holding = [mount for mount in mounts if f"{path}/".startswith(f"{mount.path}/")]
    mount = max(holding, key=lambda each: len(each.path), default=None)
    return mount and (mount, path[len(mount.path) :].lstrip("/"))


def _exists(mount: _Mount, path: str) -> bool:
    return bool(mount.root and os.path.lexists(mount.root / resolved_beneath(mount.root, f"{mount.top}/{path}")))
