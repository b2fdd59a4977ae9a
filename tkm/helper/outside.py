"""Finds the files that a build's workload compiled outside every tree.

A container's filesystem is unreachable after it exits. So a sidecar in the same process namespace opens it while the
workload runs, and searches it when tkm-check asks.
"""

import asyncio
import contextlib
import os
import re
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tkm._common.text import printable
from tkm._common.threads import in_thread
from tkm.api.build import OutsideFiles
from tkm.caches.elf import is_elf
from tkm.caches.known import HEADERS
from tkm.helper.environment import Environment
from tkm.pods.plans import DELIVERED_MARK, WATCH_SOCKET, Outcome, Place

_POLL_SECONDS = 0.02
_DIRECTORIES_REPORTED, _MAX_PATH_LENGTH, _MAX_FILES = 5, 160, 5_000_000
_COMPILED_SUFFIXES = (".gch", ".ptx", ".fatbin", ".mlir", ".bc")
"""Compiler outputs that are not ELF files. ELF files are recognised by their content, whatever their names."""


async def watch(environment: Environment) -> Outcome:
    """Opens the workload's filesystem and answers queries from tkm-check, until the pod ends."""
    plan, workload = environment.plan, None
    since_ns = (environment.scratch / DELIVERED_MARK).stat().st_mtime_ns

    async def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if workload:
            outcome = await in_thread(workload.compiled_outside, _trees_of(environment), since_ns)
        else:
            outcome = Outcome(
                unseen="the workload ended at once, or TKM may not read its process: set runAsUser and runAsGroup"
            )
        writer.write(outcome.model_dump_json().encode())
        await writer.drain()
        writer.close()

    async with await asyncio.start_unix_server(answer, environment.scratch / WATCH_SOCKET) as server:
        (environment.scratch / WATCH_SOCKET).chmod(0o777)  # tkm-check may run as another user.
        while (workload := _Workload.find(plan.places[0])) is None:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        await server.serve_forever()
    return Outcome()


async def query_watcher(environment: Environment) -> Outcome:
    try:
        reader, writer = await asyncio.open_unix_connection(environment.scratch / WATCH_SOCKET)
        with contextlib.closing(writer):
            return Outcome.model_validate_json(await reader.read())
    except FileNotFoundError:
        return Outcome(unseen="the template sets shareProcessNamespace to false")
    except (OSError, ValueError):
        return Outcome(unseen="the container tkm-watch did not answer")


def left_in_temporary_directory(environment: Environment) -> tuple[OutsideFiles, ...]:
    """Returns the compiled files in TMPDIR, which is the only place outside the trees that tkm-pack can read."""
    places = [place for place in environment.plan.places if place.tree == HEADERS and Path(place.directory).is_dir()]
    opened = {place.location: os.open(place.directory, os.O_RDONLY | os.O_DIRECTORY) for place in places}
    return _Workload(list(opened), frozenset(), opened).compiled_outside(_trees_of(environment), 0).outside


def _trees_of(environment: Environment) -> list[str]:
    """Returns glob patterns for the captured directories, as the workload sees them."""
    table = environment.table
    return [
        f"{place.location}/{table[place.tree].subdirectory}".rstrip("/")
        if place.tree in table and not place.is_declared
        else place.location
        for place in environment.plan.places
    ]


@dataclass(frozen=True)
class _Workload:
    bases: Sequence[str]
    """The workload's home, cache and temporary directories, longest path first."""
    mount_points: frozenset[str]
    opened: dict[str, int]
    """File descriptors by path, for the workload's root and for each volume that overlaps one of `bases`."""

    @classmethod
    def find(cls, place: Place) -> "_Workload | None":
        """Finds the workload's process, which is the one that has this tree mounted at `place.location`."""
        ours = os.stat(place.directory)
        for pid in filter(str.isdecimal, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                if os.path.samestat(os.stat(f"/proc/{pid}/root{place.location}"), ours):
                    return cls._open(Path("/proc", pid))
        return None

    @classmethod
    def _open(cls, process: Path) -> "_Workload":
        pairs = (each.partition("=") for each in os.fsdecode((process / "environ").read_bytes()).split("\0"))
        variables = {name: value for name, _, value in pairs}
        home = variables.get("HOME", "/root").rstrip("/")
        stated = (variables.get("TMPDIR"), variables.get("XDG_CACHE_HOME"))
        bases = sorted(filter(None, {home, f"{home}/.cache", "/tmp", "/var/tmp", *stated}), key=len, reverse=True)
        lines = os.fsdecode((process / "mountinfo").read_bytes()).splitlines()
        points = frozenset(re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), line.split()[4]) for line in lines)
        opened = {"/": os.open(process / "root", os.O_RDONLY | os.O_DIRECTORY)}
        holders = {max((point for point in points if _is_within(base, point)), key=len, default="/") for base in bases}
        for point in points - {"/"}:
            if point in holders or any(_is_within(point, base) for base in bases):
                # mountinfo also lists mounts that a later mount hides, and their paths no longer exist.
                with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    opened[point] = os.open(f"{process}/root{point}", os.O_RDONLY | os.O_DIRECTORY)
        return cls(bases, points, opened)

    def compiled_outside(self, trees: Sequence[str], since_ns: int) -> Outcome:
        """Searches for files compiled outside `trees` after `since_ns`. It does blocking I/O, so run it in a thread."""
        found = Counter[str]()
        for number, (path, name, directory) in enumerate(self._files(trees)):
            if number > _MAX_FILES:
                return Outcome(outside=_most_common(found), unseen="the workload has too many files to search them all")
            with contextlib.suppress(OSError):
                if _is_newly_compiled(name, directory, since_ns):
                    found[self._cache_directory_of(path)] += 1
        return Outcome(outside=_most_common(found))

    def _files(self, trees: Sequence[str]) -> Iterator[tuple[str, str, int]]:
        def is_searched(path: str) -> bool:
            return not any(map(PurePosixPath(path).match, trees))

        for point, descriptor in self.opened.items():
            for relative, directories, files, directory in os.fwalk(dir_fd=descriptor) if is_searched(point) else ():
                here = os.path.normpath(f"{point}/{relative}").replace("//", "/").rstrip("/")
                directories[:] = [
                    name
                    for name in directories
                    if f"{here}/{name}" not in self.mount_points and is_searched(f"{here}/{name}")
                ]
                yield from ((f"{here}/{name}", name, directory) for name in files)

    def _cache_directory_of(self, path: str) -> str:
        """Returns the directory above this file that is most likely to be the compiler's cache."""
        base = next((base for base in self.bases if _is_within(path, base)), None)
        return f"{base}/{path[len(base) + 1 :].partition('/')[0]}" if base else path.rpartition("/")[0]


def _is_within(path: str, directory: str) -> bool:
    return f"{path}/".startswith(f"{directory}/")


def _is_newly_compiled(name: str, directory: int, since_ns: int) -> bool:
    status = os.stat(name, dir_fd=directory, follow_symlinks=False)
    if status.st_mtime_ns <= since_ns or not stat.S_ISREG(status.st_mode):
        return False
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory), "rb") as file:
        return name.endswith(_COMPILED_SUFFIXES) or is_elf(file.read(4))


def _most_common(found: Counter[str]) -> tuple[OutsideFiles, ...]:
    return tuple(
        OutsideFiles(path=printable(path, _MAX_PATH_LENGTH), files=count)
        for path, count in found.most_common(_DIRECTORIES_REPORTED)
    )
