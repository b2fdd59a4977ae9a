"""Finds what a pod had to compile, from the files that it wrote to its volume.

The pod can put anything there, so every scan has limits.
"""

import stat
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from tkm.caches.costs import Timeline, compiled_during, is_part_of_a_graph
from tkm.caches.factors import FACTORS
from tkm.caches.kind import UNDECIDED, Work, WorkFinder
from tkm.caches.misses.baseline import Baseline
from tkm.caches.misses.causes import LATE_FILL, Causes, Miss
from tkm.caches.walk import Walk

MOST_ENTRIES = 200_000
_MAX_DEPTH, _MAX_KEYS, _MAX_EXPLAINED = 16, 10_000, 500
_UNEXPLAINED = "Unknown", "the pod compiled too much for every miss to be explained"

LoadBaselines = Callable[[], tuple[Baseline | None, Sequence[Baseline]]]
"""Returns the baseline of this volume, and the baselines of all the pod's volumes.

It is slow, so it is called only when there are new writes to classify.
"""


class _Verdict(Enum):
    """The result for a write that is not a `Miss`."""

    HIT = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class Findings:
    misses: Counter[Miss] = field(default_factory=Counter)
    unknown: int = 0
    """The number of writes that could not be classed as a hit or a miss."""
    complete: bool = True
    written_bytes: int = 0
    written_entries: int = 0
    hidden: bool = False
    """True if some directories are nested too deeply to be measured."""
    missed_keys: frozenset[str] = frozenset()
    seconds: Mapping[tuple[str, str], float] = field(default_factory=dict)
    """The time that the misses took, by their `Work.tree` and their cause."""


class MissScanner:
    """Scans one volume. A file in `root` that is newer than `since_ns` was written by the pod.

    This is true both for an overlay's upper directory and for a copy, because neither a copy-up nor an SELinux relabel
    changes a modification time.
    """

    def __init__(
        self,
        kind: WorkFinder,
        root: Path,
        since_ns: int,
        load_baselines: LoadBaselines,
        misplaced: Mapping[str, str] | None = None,
        copied_at: Callable[[str], float | None] = lambda _: None,
    ) -> None:
        """`copied_at` says when the agent copied the entry with that key into the volume, if it did."""
        self._copied_at = copied_at
        self._timelines = defaultdict[str, Timeline](Timeline)
        self._seconds = defaultdict[tuple[str, str], float](float)
        self._kind, self._root, self._since_ns, self._load_baselines = kind, root, since_ns, load_baselines
        self._misplaced = misplaced or {}
        self.delivered_times: set[int] = set()
        """A file with one of these times is not the pod's, although it is newer than `since_ns`."""
        self._baselines_complete = True
        self._verdicts: dict[Work, Miss | _Verdict] = {}

    def look(self) -> Findings:
        """Scans the volume with blocking I/O. The findings include the misses of earlier scans."""
        walk = Walk(self._root, self._kind.subdirectories(self._root), MOST_ENTRIES)
        new_work, factors = dict[Work, str](), dict[str, int]()
        size, entries, hidden = 0, 0, False
        for path, status in walk:
            if status.st_ctime_ns > self._since_ns:  # A pod can set mtime and atime, but not ctime.
                size, entries = size + status.st_blocks * 512, entries + 1
            if stat.S_ISDIR(status.st_mode):
                if path.count("/") < _MAX_DEPTH and len(path) < 600:
                    walk.pending.append(path)
                else:
                    walk.is_complete, hidden = False, True
            is_new = status.st_mtime_ns > self._since_ns and status.st_mtime_ns not in self.delivered_times
            if is_new and stat.S_ISREG(status.st_mode) and not path.startswith(".tkm-"):
                if path.endswith(f"/{FACTORS}"):
                    factors[path] = status.st_mtime_ns
                work = self._kind.work_behind(path)
                if work and work not in self._verdicts:
                    if len(new_work) + len(self._verdicts) < _MAX_KEYS:
                        new_work[work] = path
                    else:
                        walk.is_complete = False
        if new_work:
            own, baselines = self._load_baselines()
            self._baselines_complete &= all(each.complete for each in baselines)
            causes = Causes(self._root, own, sorted(factors, key=lambda path: -factors[path]), self._misplaced)
            for work, path in new_work.items():
                self._verdicts[work] = self._classify(work, path, causes, baselines)
            self._time_misses(new_work)
        misses = Counter(verdict for verdict in self._verdicts.values() if isinstance(verdict, Miss))
        unknown = sum(verdict is _Verdict.UNKNOWN for verdict in self._verdicts.values())
        missed = frozenset(work.key for work, verdict in self._verdicts.items() if isinstance(verdict, Miss))
        is_complete = walk.is_complete and self._baselines_complete
        return Findings(misses, unknown, is_complete, size, entries, hidden, missed, dict(self._seconds))

    def _time_misses(self, new_work: Mapping[Work, str]) -> None:
        misses = {work: miss for work in new_work if isinstance(miss := self._verdicts[work], Miss)}
        intervals = {work: found for work in misses if (found := compiled_during(self._root, new_work[work], work))}
        for work, (start, end) in sorted(intervals.items(), key=lambda each: each[1]):
            miss = misses[work]
            if miss.cause == "Recompiled" and start / 1e9 < (self._copied_at(work.key) or 0):
                self._verdicts[work] = miss = miss._replace(cause=LATE_FILL[0], detail=LATE_FILL[1])
            if not is_part_of_a_graph(miss.name):
                self._seconds[work.tree, miss.cause] += self._timelines[work.tree].add(
                    (max(start, self._since_ns), end)
                )

    def _classify(self, work: Work, path: str, causes: Causes, baselines: Sequence[Baseline]) -> Miss | _Verdict:
        own = causes.baseline
        if own is not None and work.key in own.keys:
            if self._is_written_by_a_hit(work, path, own, baselines):
                return _Verdict.HIT
        elif any(each.has_bundled(work.key) for each in baselines):
            return _Verdict.HIT
        if work.role == UNDECIDED or not all(each.complete for each in baselines):
            return _Verdict.UNKNOWN
        if len(self._verdicts) >= _MAX_EXPLAINED:
            return Miss(work.role, "", *_UNEXPLAINED)
        return causes.explain(work, path)

    def _is_written_by_a_hit(self, work: Work, path: str, own: Baseline, baselines: Sequence[Baseline]) -> bool:
        """Returns whether a hit can explain this write, to a key that the cache already had.

        Only a compile overwrites a kernel, a library, or a graph that vLLM or SGLang saved.
        """
        if work.role == "graph" and "/rank_" not in work.key:
            # Loading a saved graph rewrites Inductor's entries, whereas a compile adds an entry with a new name.
            return path.rpartition("/")[2] in own.graph_files or any(each.has_saved_graphs for each in baselines)
        return work.role == "autotune" or (work.role == UNDECIDED and not self._kind.is_opaque)
