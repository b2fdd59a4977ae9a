"""Counts the kernels, graphs and modules that a pod loads from a volume, and the time saved. All I/O blocks."""

import contextlib
import os
import stat
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from tkm._common.files import open_beneath, walk_files
from tkm._common.text import printable
from tkm.agent.volumes.open_watcher import OpenWatcher
from tkm.agent.volumes.record import Volume
from tkm.api.report import Hits, TaughtEntry
from tkm.caches.costs import compiled_during, graph_seconds, is_part_of_a_graph
from tkm.caches.kind import Work, WorkFinder
from tkm.caches.learnable import SNAPSHOT, files_by_key
from tkm.caches.origins import Origin, read_origins

_TAUGHT_LISTED = 12


class _Candidate(NamedTuple):
    """The file that a compiler opens first when it loads a kernel, a graph or a module."""

    tree: Path
    path: str
    work: Work
    weight: int
    """A kernel's size. An image records only its kernels' total time, which is shared out by their sizes."""
    key: str
    origin: Origin | None

    @property
    def has_own_cost(self) -> bool:
        """The time of Inductor's kernels and headers is part of their graph's."""
        return bool(self.weight) or (self.work.role != "kernel" and not self.path.endswith(".gch"))


class HitCounter:
    def __init__(self, watcher: OpenWatcher, kind: WorkFinder, is_adopted: bool) -> None:
        self._watcher, self._kind = watcher, kind
        self._watches: dict[str, int | None] = {}
        self._opened: dict[Work, _Candidate] = {}
        self._seconds: dict[Work, float] = {}
        self._total_weight, self._overflows = 0, watcher.overflows
        self._is_incomplete = is_adopted
        self.last_opened_at = 0.0

    def watch(self, volume: Volume, trees: Sequence[Path]) -> None:
        """Watches the entries of `trees` that are in the volume and not watched yet."""
        for candidate in (each for tree in trees for each in _candidates(self._kind, tree)):
            if candidate.path in self._watches:
                continue
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:  # It was denied, or did not fit.
                stack.callback(os.close, file := open_beneath(volume.target, candidate.path, os.O_PATH))
                status, self._watches[candidate.path] = os.fstat(file), None
                self._total_weight += 0 if candidate.origin else candidate.weight
                if stat.S_ISREG(status.st_mode) and status.st_mtime_ns <= volume.handed_over_ns:
                    opened: Callable[[], None] = partial(self._note, candidate)
                    self._watches[candidate.path] = watch = self._watcher.watch(file, opened)
                    self._is_incomplete |= watch is None

    def discount(self) -> None:
        """Forgets the hits so far, because a container that failed has saved nothing. `watch` then starts anew."""
        self.stop()
        self._watches, self._opened, self._seconds, self._total_weight = {}, {}, {}, 0

    def stop(self) -> None:
        self._watcher.unwatch(watch for watch in self._watches.values() if watch is not None)

    def look(self, volume: Volume, compiled_again: Collection[str]) -> tuple[Hits, list[str]]:
        """Returns the hits so far, and the keys of the learned entries that are new among them."""
        self._watcher.dispatch()
        opened, new = dict(self._opened), []
        for work in opened.keys() - self._seconds.keys():
            self._seconds[work] = self._seconds_of(opened[work], volume)
            new += [opened[work].key] if opened[work].origin else []
        hits = {work: self._seconds[work] for work in opened if work.key not in compiled_again}
        if any(work.role in ("graph", "kernel") for work in hits):  # A graph's time includes that of its libraries.
            hits = {work: each for work, each in hits.items() if work.role != "host module"}
        seconds = seconds_saved(hits)
        dearest_first = sorted(hits, key=lambda work: (-hits[work], work))
        taught = [
            _taught(opened[work], origin)
            for work in dearest_first
            if (origin := opened[work].origin) and opened[work].key != SNAPSHOT
        ]
        untimed = (work for work, each in hits.items() if not each and opened[work].has_own_cost)
        return Hits(
            count=len(hits),
            seconds=round(seconds, 2),
            untimed=len(list(untimed)),
            incomplete=self._is_incomplete or self._watcher.overflows > self._overflows,
            taught=tuple(taught[:_TAUGHT_LISTED]),
        ), new

    def _note(self, candidate: _Candidate) -> None:
        self.last_opened_at = time.time()
        self._opened.setdefault(candidate.work, candidate)

    def _seconds_of(self, candidate: _Candidate, volume: Volume) -> float:
        if candidate.work.role == "module":  # An opaque tree keeps its times.
            start, end = compiled_during(candidate.tree, candidate.path, candidate.work) or (0, 0)
            if end or candidate.key in ("", SNAPSHOT):
                return (end - start) / 1e9
        if candidate.origin:
            return candidate.origin.seconds
        if candidate.work.role == "graph":
            with contextlib.suppress(OSError):
                return graph_seconds(candidate.tree / candidate.path)
        return volume.kernel_seconds * candidate.weight / max(self._total_weight, 1)


def seconds_saved(hits: Mapping[Work, float]) -> float:
    """vLLM's ranks compile side by side. Graphs that record the very same time are copies, as for a model's layers."""
    by_rank = defaultdict[str, set[float]](set)
    for work in (work for work in hits if work.role == "graph"):
        by_rank[work.key.partition("/rank_")[2].partition("/")[0]].add(hits[work])
    outside_ranks = sum(by_rank.pop("", ()))
    kernels = sum(seconds for work, seconds in hits.items() if work.role != "graph")
    return kernels + max([outside_ranks, *map(sum, by_rank.values())])


def _taught(candidate: _Candidate, origin: Origin) -> TaughtEntry:
    work, file = candidate.work, candidate.path.rpartition("/")[2]
    name = file.removeprefix("__grp__").removesuffix(".json") if work.role == "kernel" else work.role
    key = work.key.partition("/rank_")[0].rpartition("/")[2]
    texts = (printable(each, 253) for each in (name, key, origin.pod, origin.image, origin.node))
    return TaughtEntry(**dict(zip(("name", "key", "pod", "image", "node"), texts, strict=True)), seconds=origin.seconds)


@lru_cache(32)
def _candidates(kind: WorkFinder, tree: Path) -> list[_Candidate]:
    """A tree's directory never changes, and its name is never used again."""
    sizes, found = Counter[str](), []
    with contextlib.suppress(OSError):
        for path, entry in walk_files(tree):
            directory, _, name = path.rpartition("/")
            sizes[directory] += entry.stat().st_size
            if (work := kind.work_behind(path)) and work.role in ("kernel", "graph", "module", "host module"):
                has_cost = work.role == "kernel" and not is_part_of_a_graph(name.removeprefix("__grp__"))
                found.append((path, work, directory if has_cost else None))
    origins = read_origins(tree)
    keys = {path: key for key, paths in files_by_key(origins, (each[0] for each in found)).items() for path in paths}
    return [
        _Candidate(tree, path, work, sizes[directory] if directory else 0, key := keys.get(path, ""), origins.get(key))
        for path, work, directory in found
    ]
