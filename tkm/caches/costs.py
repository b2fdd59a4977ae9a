"""Estimates how long the entries of a cache took to compile, from their files."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from tkm.caches.evidence import overlapping_chunks

Interval = tuple[int, int]
"""A start and an end, in nanoseconds."""

_TIME_TAKEN = re.compile(rb"(?s)_time_taken_ns\x94(?:J(.{4})|\x8a\x05(.{5})|\x8a\x06(.{6}))")
"""In a pickle, the attribute's name is followed by an integer of four to six bytes."""
_LONGEST_NS = 3600 * 10**9
_INTERVALS_KEPT = 1000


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
