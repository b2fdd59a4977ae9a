"""Reads the cache of Triton 3.0 and later, which has one directory per key.

Directory names vary between releases, so entries are recognised by their content.
"""

import json
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath

from tkm._common.files import read_small
from tkm.caches.costs import interval_of, is_part_of_a_graph
from tkm.caches.elf import elf_cpu
from tkm.caches.evidence import cuda_major_in
from tkm.caches.integrity import damage_in
from tkm.caches.kind import UNDECIDED, Entry, Kind, Scan, Work
from tkm.caches.targets import gpu_target

_GROUP = "__grp__"
_INTERMEDIATE = (".source", ".ttir", ".ttgir", ".glir", ".llir", ".ptx", ".amdgcn", ".sass")
_BINARY = (".cubin", ".hsaco")
_HOST_MODULE = re.compile(r"(cuda_utils|hip_utils|__triton_launcher|[^.]+(?=\.cpython))(?:\.(.+))?\.so")
_KEY = re.compile(r"[A-Za-z0-9_-]{32,64}")
"""Matches an entry's directory name. Triton releases have used hexadecimal, base 64 and base 32."""


class HoldsTriton(Kind):
    """A kind of cache that contains Triton entries, at any depth."""

    def work_behind(self, path: str) -> Work | None:
        key, name = f"/{path}".split("/")[-2:]
        if key.startswith("tmp."):
            return None
        if is_group(name):  # Triton writes the group file last.
            return Work("kernel", key)
        if name.endswith(".autotune.json"):
            return Work("autotune", key)
        if _HOST_MODULE.fullmatch(name):
            return Work("host module", key)
        return Work(UNDECIDED, path) if name.endswith(".so") else None

    def rewrites(self, path: str) -> bool:
        return is_group(path.rpartition("/")[2])

    def rewrite(self, path: str, content: bytes, location: str, files: Collection[str]) -> bytes:
        """Rewrites the absolute paths in a group file. Triton silently recompiles if one of them does not exist."""
        directory = path[: path.rfind("/") + 1]
        parent = PurePosixPath(location, directory).as_posix().rstrip("/")
        try:
            names = _group_members(content)
        except ValueError:
            names = []  # An empty group is a miss, whereas a broken one crashes older Triton releases.
        members = {
            name: f"{parent}/{name}" for name in names if directory + name in files or not name.endswith(_INTERMEDIATE)
        }
        return json.dumps({"child_paths": members}).encode()

    def combine(self, path: str, existing: bytes, incoming: bytes, location: str, files: Collection[str]) -> bytes:
        """Lists the files of both groups, so that a stripped entry does not orphan existing intermediate files."""
        try:
            names = [name for name in _group_members(existing) if f"{path.rpartition('/')[0]}/{name}" in files]
            names += _group_members(incoming)
        except ValueError:
            return incoming
        return self.rewrite(path, json.dumps({"child_paths": names}).encode(), location, files)


class Triton(HoldsTriton):
    name = "triton"
    mergeable = True

    def detect(self, root: Path) -> bool:
        return any(
            is_group(name) or name.endswith((*_BINARY, ".ttir", ".autotune.json")) or _HOST_MODULE.fullmatch(name)
            for directory in _directories(root)
            for name in _files(root / directory)
        )

    def scan(self, root: Path) -> Scan:
        return scan_under(root, "")


def is_group(name: str) -> bool:
    return name.startswith(_GROUP) and name.endswith(".json")


def nested_entries(paths: Iterable[str]) -> dict[str, str]:
    """Finds Triton's entries among the files of another cache, at any depth.

    Returns a map from each file's path in a standalone Triton cache to its current path.
    """
    kind, paths = Triton(), sorted(paths)
    directories: dict[str, str] = {}
    for path in paths:
        if (work := kind.work_behind(path)) and _KEY.fullmatch(work.key):
            directories.setdefault(work.key, path.rpartition("/")[0])
    chosen = set(directories.values())
    return {"/".join(path.split("/")[-2:]): path for path in paths if path.rpartition("/")[0] in chosen}


def without_intermediates(group: bytes) -> bytes:
    """Removes the intermediate files from a group. Triton misses if any listed file is absent, even an unused one."""
    paths = json.loads(group)["child_paths"]
    kept = [name for name in paths if not name.endswith(_INTERMEDIATE)]
    return json.dumps(
        {"child_paths": {name: paths[name] for name in kept} if isinstance(paths, dict) else kept}
    ).encode()


def scan_under(root: Path, under: str) -> Scan:
    """Reads the Triton cache at `root/under`, which may be part of a larger one."""
    scan = Scan()
    for name in _directories(root / under):
        directory = f"{under}/{name}" if under else name
        try:
            scan.entries += _read_directory(root, directory)
        except (OSError, ValueError) as error:
            scan.warnings.append(f"skipped {root / directory}, which is half-written or damaged: {_problem(error)}")
    return scan


def damage_in_directory(root: Path, directory: str) -> str | None:
    """Describes what is wrong with one entry, if anything is."""
    try:
        _read_directory(root, directory)
    except (OSError, ValueError) as error:
        return _problem(error)
    return None


def best_timing(result: Path) -> float | None:
    """Returns the time of the fastest configuration in an autotuning result, if the file has the timings."""
    try:
        timings = (each[1] for each in json.loads(read_small(result))["configs_timings"])
        best = min(float(each[0] if isinstance(each, list) else each) for each in timings)
    except (OSError, ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return None
    return best if 0 < best < 1e11 else None


def _problem(error: Exception) -> str:
    return f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else str(error)


def _directories(root: Path) -> list[str]:
    with os.scandir(root) as found:
        # An interrupted write leaves tmp.* behind. The other skipped names belong to the file system.
        return sorted(
            e.name
            for e in found
            if e.is_dir(follow_symlinks=False) and not e.name.startswith(("tmp.", ".", "lost+found"))
        )


def _files(directory: Path | str) -> list[str]:
    with os.scandir(directory) as found:
        return sorted(e.name for e in found if e.is_file(follow_symlinks=False) and ".tmp.pid_" not in e.name)


def _read_directory(root: Path, directory: str) -> list[Entry]:
    names = _files(f"{root}/{directory}")
    entries = []
    for name in names:
        path = f"{directory}/{name}"
        if is_group(name):
            entries.append(_read_kernel(root, directory, name, names))
        elif name.endswith(".autotune.json"):
            _require_intact(root / path)
            entries.append(Entry("autotune", name.removesuffix(".autotune.json"), [path]))
        elif module := _HOST_MODULE.fullmatch(name):
            with (root / path).open("rb") as file:
                cpu = elf_cpu(file.read(20))
            if cpu is None or damage_in(root / path):
                raise ValueError(f"{name} is not a complete shared library")
            entries.append(Entry("host module", module[1], [path], cpu_arch=cpu, version=module[2]))
    if not entries and any(name.endswith(_INTERMEDIATE + _BINARY) for name in names):
        raise ValueError(f"it has no {_GROUP}*.json")
    return entries


def _require_intact(file: Path | str) -> None:
    if damage := damage_in(file):
        raise ValueError(f"{os.path.basename(file)} {damage}")


def _read_kernel(root: Path, directory: str, group: str, present: list[str]) -> Entry:
    entry = f"{root}/{directory}"
    try:
        members = _group_members(read_small(f"{entry}/{group}"))
    except ValueError:
        raise ValueError(f"{group} is not a list of files") from None
    if missing := [name for name in members if name not in present and not name.endswith(_INTERMEDIATE)]:
        raise ValueError(f"{missing[0]} is missing")
    members = [name for name in members if name in present]
    if empty := next((name for name in members if not os.stat(f"{entry}/{name}").st_size), None):
        raise ValueError(f"{empty} is empty")
    binary = next((name for name in members if name.endswith(_BINARY)), None)
    if binary is None:
        raise ValueError("it has no cubin or hsaco")
    _require_intact(f"{entry}/{binary}")  # Triton would treat a damaged binary as a hit.
    metadata_file = group.removeprefix(_GROUP)
    try:
        metadata = json.loads(read_small(f"{entry}/{metadata_file}"))
        stated = metadata["target"]
        target = gpu_target(stated["backend"], stated["arch"], stated.get("warp_size"))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ValueError(f"{metadata_file} names no CUDA or HIP target") from None
    cuda_major = None
    for name in sorted(name for name in members if name.endswith((".cubin", ".ptx"))):
        cuda_major = cuda_major or cuda_major_in(read_small(f"{entry}/{name}", 1 << 30))
    version = metadata.get("triton_version")
    return Entry(
        "kernel",
        str(metadata.get("name") or metadata_file.removesuffix(".json")),
        [f"{directory}/{name}" for name in (group, *members)],
        target,
        version=f"triton {version}" if version else None,
        cuda_major=cuda_major,
        compiled_during=None
        if is_part_of_a_graph(metadata_file)
        else interval_of(f"{entry}/{name}" for name in (group, *members)),
        intermediates=tuple(f"{directory}/{name}" for name in members if name.endswith(_INTERMEDIATE)),
    )


def _group_members(content: bytes) -> list[str]:
    try:
        names = list(json.loads(content)["child_paths"])
    except (LookupError, TypeError, RecursionError) as error:
        raise ValueError from error
    if not all(isinstance(name, str) and name not in ("", ".", "..") and "/" not in name for name in names):
        raise ValueError
    return names
