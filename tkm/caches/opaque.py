"""Handles caches whose format TKM does not parse, such as FlashInfer's, by their row in the cache table."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from tkm._common.files import read_small
from tkm.caches import triton
from tkm.caches.elf import elf_cpu, elf_gpu, embeds_gpu_code
from tkm.caches.integrity import damage_in, is_binary
from tkm.caches.kind import UNDECIDED, Entry, Kind, Scan, Work
from tkm.caches.known import KnownCache
from tkm.caches.targets import Target, gpu_target, host_cpu

_IN_NINJA = re.compile(rb"code=\[?(sm_\d{2,3}[af]?)|--offload-arch=(gfx[0-9a-f]{3,4})")
_IN_PATH = re.compile(r"(?:^|[/_])(?:(sm_?\d{2,3}[af]?)|(gfx[0-9a-f]{3,4}))(?=/|_cute_dsl/)")
_LOCKS = ("*.lock", ".ninja_lock")
"""The operating system releases these locks when their holder exits, so a leftover lock file is harmless."""
_LARGEST_LOCK = 64
"""A lock holds a process ID at most. A larger file, such as Cargo.lock, is something else."""
_PYTORCH_LOCK = "lock"
"""PyTorch blocks for as long as a file with this name exists."""
_GPU_BINARY_BYTES = 1 << 20


class Opaque(Kind):
    """A cache whose format TKM does not parse. Its entry in the table of known caches says which files are compiled.

    If it has no entry, every file is packed unchanged, and TKM cannot tell whether a write is a miss.
    """

    name = "opaque"
    is_opaque = True

    def __init__(self, row: KnownCache | None = None, is_declared: bool = False) -> None:
        """`is_declared` means that the user declared the directory as an opaque tree.

        All of it is then packed, and its path and modification times are recorded.
        """
        self.row, self.is_declared = row or KnownCache("", ""), is_declared or row is None
        self.keeps_times = self.is_declared or self.row.keeps_times
        self.bound_to_path = self.is_declared or self.row.bound_to_path

    def detect(self, root: Path) -> bool:
        return any(self._is_compiled(path) for path, _ in self._walk(root))

    def subdirectories(self, root: Path) -> list[str]:
        if self.is_declared or not self.row.subdirectory:
            return [""]
        return sorted(str(path.relative_to(root)) for path in root.glob(self.row.subdirectory) if path.is_dir())

    def work_behind(self, path: str) -> Work | None:
        row = self.row
        if not row.compiled:
            return Work(UNDECIDED, path)
        # Any shared library counts, because a newer compiler may write one that the table's patterns do not match.
        is_built = self._is_compiled(path) or path.endswith(".so")
        if not is_built or any(self._is_debris(str(each)) for each in _with_parents(path)):
            return None
        return Work("module", f"{row.name}/{path}")

    def scan(self, root: Path) -> Scan:
        scan = Scan()
        files = self._intact_files(root, scan)
        compiled = [path for path in files if self._is_compiled(path)]
        if not files or not (compiled or self.is_declared or not self.row.compiled):
            return scan
        libraries = {path: cpu for path in files if path.endswith((".so", ".o")) and (cpu := _cpu_of(root / path))}
        cpu = next(iter(libraries.values()), None)
        # Precompiled headers do not record a CPU. They are packed on the host that built them, so use its CPU.
        if any(path.endswith(".gch") for path in compiled):
            cpu = host_cpu()
        scan.is_for_cpu = bool(cpu) and not any(embeds_gpu_code(root / path) for path in libraries)
        # TKM cannot tell which file belongs to which architecture, so each target gets every file.
        for target in _targets_in(root, files) or (None,):
            scan.entries.append(Entry("support", root.name, files, target, cpu))
            scan.entries += [Entry("module", module_name(path), [path], target, cpu) for path in compiled]
            scan.entries += [Entry("kernel", name, [path], target, cpu) for path, name in _triton_kernels(files)]
        return scan

    def _intact_files(self, root: Path, scan: Scan) -> list[str]:
        files, orphaned = [], set[str]()
        for path, entry in self._walk(root):
            if not entry.is_file(follow_symlinks=False):
                scan.leave_out(root / path, "only regular files are packed, not links or special files")
            elif "/.wh." in f"/{path}":
                scan.leave_out(root / path, "in an OCI image, a name that starts with .wh. marks a deleted file")
            elif entry.name == _PYTORCH_LOCK:
                scan.leave_out(root / path, "it is the lock of a build that has not finished, and would block pods")
            elif _matches(path, _LOCKS) and entry.stat().st_size <= _LARGEST_LOCK:
                continue
            elif self._can_check(entry) and (damage := damage_in(root / path)):
                scan.leave_out_damaged(root / path, damage)
                if self._is_compiled(path):
                    orphaned.add(path.rpartition("/")[0])
            else:
                files.append(path)
        # Some compilers assume that a module is built if its directory exists, and then fail to load it. So skip the
        # whole directory of a damaged module.
        orphaned -= {"", *self.subdirectories(root)}
        orphaned -= {path.rpartition("/")[0] for path in files if self._is_compiled(path)}
        return sorted(path for path in files if path.rpartition("/")[0] not in orphaned)

    def _walk(self, root: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
        """Yields every entry except directories and debris."""
        pending = self.subdirectories(root)
        while pending:
            directory = pending.pop()
            with os.scandir(root / directory) as entries:
                for entry in entries:
                    path = f"{directory}/{entry.name}" if directory else entry.name
                    if self._is_debris(path):
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(path)
                    else:
                        yield path, entry

    def _can_check(self, entry: os.DirEntry[str]) -> bool:
        """In an unknown cache, only binaries and empty files are checked: log.json may well not be valid JSON."""
        return bool(self.row.compiled) or is_binary(entry.name) or not entry.stat().st_size

    def _is_compiled(self, path: str) -> bool:
        return _matches(path, self.row.compiled)

    def _is_debris(self, path: str) -> bool:
        return _matches(path, self.row.debris)


def _matches(path: str, patterns: Sequence[str]) -> bool:
    return any(map(PurePosixPath(path).match, patterns))


def _with_parents(path: str) -> list[PurePosixPath]:
    return [PurePosixPath(path), *PurePosixPath(path).parents[:-1]]


def module_name(path: str) -> str:
    """Returns a module's name. Many compilers use one file name for all modules, and name the directory instead."""
    directory, _, name = path.rpartition("/")
    stem = name.partition(".")[0]
    return directory.rpartition("/")[2] if stem.startswith("kernel") and directory else stem


def _triton_kernels(files: Sequence[str]) -> Iterator[tuple[str, str]]:
    for path in files:
        if triton.is_group(name := path.rpartition("/")[2]):
            yield path, name.removeprefix("__grp__").removesuffix(".json")


def _cpu_of(file: Path) -> str | None:
    with file.open("rb") as opened:
        return elf_cpu(opened.read(20))


def _targets_in(root: Path, files: Sequence[str]) -> list[Target]:
    named = {(cuda, hip) for path in files for cuda, hip in _IN_PATH.findall(path)}
    for path in files:
        if path.endswith(".ninja"):
            found = _IN_NINJA.findall(read_small(root / path, 1 << 28))
            named |= {(cuda.decode(), hip.decode()) for cuda, hip in found}
    stated = {("cuda", cuda) if cuda else ("hip", hip) for cuda, hip in named}
    # A cache may hold downloaded binaries for every GPU, so read them only if no path or Ninja file names a target.
    for path in () if stated else files:
        if path.endswith((".cubin", ".hsaco", ".co")):
            with (root / path).open("rb") as file:
                stated.update(filter(None, [elf_gpu(file.read(_GPU_BINARY_BYTES))]))
    targets = set[Target]()
    for backend, arch in stated:
        with contextlib.suppress(ValueError):
            targets.add(gpu_target(backend, arch))
    return sorted(targets, key=str)
