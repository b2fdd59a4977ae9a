"""Estimates how long the entries of a cache took to compile, from their files."""

import contextlib
import os
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from tkm._common.files import read_beneath
from tkm.caches.evidence import overlapping_chunks
from tkm.caches.kind import Work
from tkm.caches.walk import entries_beneath, regular_file_beneath

Interval = tuple[int, int]
"""A start and an end, in nanoseconds."""

_TIME_TAKEN = re.compile(rb"(?s)_time_taken_ns\x94(?:J(.{4})|\x8a\x05(.{5})|\x8a\x06(.{6}))")
"""In a pickle, the attribute's name is followed by an integer of four to six bytes."""
_LONGEST_NS = 3600 * 10**9
_INTERVALS_KEPT, _MOST_SIBLINGS, _LARGEST_GRAPH = 1000, 2000, 256 << 20
_SOURCES = (".c", ".cc", ".cpp", ".cu", ".hip")
_NINJA_STEP = re.compile(rb"(?m)^(\d{1,9})\t(\d{1,9})\t\d+\t([^\t]+)\t")


def is_part_of_a_graph(kernel_name: str) -> bool:
    """Inductor names its kernels like this. Their time is included in that of their graph."""
    return kernel_name.startswith("triton_")


def interval_of(files: Iterable[Path | str]) -> Interval | None:
    """Triton writes one file after each stage of a compilation, so their times span nearly all of it."""
    times = [os.stat(file).st_mtime_ns for file in files]
    return (min(times), max(times)) if max(times) - min(times) < _LONGEST_NS else None


def graph_seconds(graph: Path) -> float:
    """Reads the time that Inductor records in a graph, without unpickling it. Returns 0 if there is none."""
    for chunk in overlapping_chunks(graph):
        if found := _TIME_TAKEN.search(chunk):
            return min(int.from_bytes(found[found.lastindex or 1], "little"), _LONGEST_NS) / 1e9
    return 0


def compiled_during(root: Path, path: str, work: Work) -> Interval | None:
    """Returns when the compiler worked on the file at `path`, if the files show that. `root` may be a pod's."""
    directory, _, name = path.rpartition("/")
    with contextlib.suppress(OSError, ValueError), regular_file_beneath(root, path) as file:
        if file is None:
            return None
        status = file.stat()
        if work.role == "graph":
            seconds = graph_seconds(file) if status.st_size < _LARGEST_GRAPH else 0
            start = status.st_mtime_ns - int(seconds * 1e9)
        elif log := read_beneath(root, f"{directory}/.ninja_log", 1 << 20, from_end=True):
            start = status.st_mtime_ns - _ninja_milliseconds(log) * 10**6
        else:
            siblings = islice(entries_beneath(root, directory), _MOST_SIBLINGS)
            stem = f"{name.partition('.')[0]}."
            inputs = (each for each in siblings if work.role == "kernel" or _is_source(each.name, stem))
            start = min(each.stat(follow_symlinks=False).st_mtime_ns for each in inputs)
        return (start, status.st_mtime_ns) if 0 < status.st_mtime_ns - start < _LONGEST_NS else None
    return None


def _is_source(name: str, stem: str) -> bool:
    return name.startswith(stem) and name.endswith(_SOURCES)


def _ninja_milliseconds(log: bytes) -> int:
    """Each line has a step's start and end, counted from the start of its run. The last line for an output holds."""
    steps = {output: (int(start), int(end)) for start, end, output in _NINJA_STEP.findall(log)}
    return round(1000 * sum(map(Timeline().add, sorted((start * 10**6, end * 10**6) for start, end in steps.values()))))


class Timeline:
    """Adds up intervals, and counts the time only once in which several kernels were being compiled."""

    def __init__(self) -> None:
        self._covered: list[Interval] = []

    def add(self, interval: Interval) -> float:
        """Returns the seconds of `interval` that no earlier one covers. It is quick if they come in order."""
        start, end = interval
        later = []
        while self._covered and self._covered[-1][1] >= start:
            later.append(self._covered.pop())
        overlapping = [each for each in later if each[0] <= end]
        merged = min([start, *(each[0] for each in overlapping)]), max([end, *(each[1] for each in overlapping)])
        del self._covered[:-_INTERVALS_KEPT]
        self._covered += [merged, *(each for each in reversed(later) if each[0] > end)]
        return (merged[1] - merged[0] - sum(last - first for first, last in overlapping)) / 1e9
