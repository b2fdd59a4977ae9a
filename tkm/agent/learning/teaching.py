"""Moves what one container compiles to its cache's spool, once the container has proved it. All I/O blocks."""

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tkm._common.files import remove_tree
from tkm._common.text import printable
from tkm.agent.learning.collector import Collector, CopiedEntry, OpenedEntry
from tkm.agent.learning.places import Place
from tkm.agent.learning.spool import Spool, Spooled, Teacher
from tkm.agent.metrics import AgentMetrics
from tkm.api.hub import Partition, Source
from tkm.api.report import NotLearned
from tkm.caches.costs import Interval, Timeline, compiled_during, graph_seconds, interval_of, is_part_of_a_graph
from tkm.caches.learnable import WORKLOAD_SCOPES, Scope
from tkm.caches.origins import Origin
from tkm.caches.triton import best_timing, is_group


class Lesson(NamedTuple):
    """What one run of a container teaches as, and what it started from."""

    teacher: Teacher
    destinations: Mapping[tuple[Place, Scope], tuple[Partition, Source]]
    given: Mapping[tuple[Place, str], Origin]
    set_aside_until: float = 0
    """In a cold trial, the newest `learned_at` of what the container did not get."""


@dataclass
class _Unproved:
    place: Place
    root: Path
    build_times: Mapping[str, list[Interval]]
    entries: dict[str, CopiedEntry] = field(default_factory=dict)


def _named(collector: Collector, key: str) -> NotLearned:
    return NotLearned(tree=collector.place.tree, entry=printable(key, 300), reason=collector.not_learned[key])


def _build_times(place: Place, entry: OpenedEntry) -> list[Interval]:
    """Looks into the pod's volume, because a library's source may be another entry, which was copied earlier."""
    if any(is_group(os.path.basename(path)) for path in entry.statuses):
        return []
    works = {path: work for path in entry.statuses if (work := place.layout.kind.work_behind(path))}
    built = (
        compiled_during(place.view, place.in_volume(path), work)
        for path, work in works.items()
        if "module" in work.role
    )
    return sorted(filter(None, built))


class Teaching:
    def __init__(self, spool: Spool, places: Sequence[Place], metrics: AgentMetrics) -> None:
        self._spool, self._metrics = spool, metrics
        self._collectors = {place: Collector(place) for place in places}
        self._unproved: list[_Unproved] = []
        self._timeline = Timeline()

    @property
    def waiting(self) -> int:
        return self.unproved + sum(len(collector.unfinished) for collector in self._collectors.values())

    @property
    def unproved(self) -> int:
        return sum(len(each.entries) for each in self._unproved)

    @property
    def has_unfinished(self) -> bool:
        return any(collector.unfinished for collector in self._collectors.values())

    @property
    def unproved_parts(self) -> set[tuple[Place, Scope]]:
        return {(each.place, entry.scope) for each in self._unproved for entry in each.entries.values()}

    @property
    def faults(self) -> list[NotLearned]:
        return [_named(each, key) for each in self._collectors.values() for key in sorted(each.faults)]

    @property
    def not_learned(self) -> list[NotLearned]:
        """The faults come first."""
        others = (
            (each, key) for each in self._collectors.values() for key in sorted(each.not_learned.keys() - each.faults)
        )
        return [*self.faults, *(_named(each, key) for each, key in others)]

    def collect(self, has_ended: bool, max_bytes: int, is_there: Callable[[], bool]) -> bool:
        """Copies the finished entries, and returns whether there were any.

        All are opened before any is copied, since the kubelet removes an emptyDir within a second of its pod's end.
        """
        with contextlib.ExitStack() as stack:
            opened = dict[Place, list[OpenedEntry]]()
            for place, collector in self._collectors.items():
                held = (
                    () if has_ended else {key for each in self._unproved if each.place is place for key in each.entries}
                )
                opened[place] = collector.open_finished(has_ended, max_bytes, postponed=held)
                for entry in opened[place]:
                    stack.callback(entry.close)
            build_times = {place: {each.key: _build_times(place, each) for each in opened[place]} for place in opened}
            if not is_there():
                raise OSError("the kubelet removed the pod's volumes before the agent had looked at them a last time")
            for place, entries in ((place, entries) for place, entries in opened.items() if entries):
                if not self._spool.has_room(sum(each.st_size for entry in entries for each in entry.statuses.values())):
                    raise OSError("the node's spool or its disk is full, so check that the hub is running")
                self._unproved.append(copies := _Unproved(place, self._spool.new_scratch(), build_times[place]))
                for entry in entries:
                    if copy := self._collectors[place].copy(entry, copies.root):
                        copies.entries[copy.key] = copy
                    else:
                        self._metrics.collected.labels("skipped").inc()
        return any(opened.values())

    def has_proved(self, until: float) -> bool:
        return any(
            not each.entries or any(e.written_at <= until for e in each.entries.values()) for each in self._unproved
        )

    def spool_proved(self, until: float, lesson: Lesson) -> None:
        for copies in list(self._unproved):
            by_scope = defaultdict[Scope, dict[str, Spooled]](dict)
            for entry in [each for each in copies.entries.values() if each.written_at <= until]:
                given = lesson.given.get((copies.place, entry.key))
                if not (given and given.version == entry.version):
                    origin = self._origin_of(
                        entry, copies, lesson, max(given.learned_at if given else 0, lesson.set_aside_until)
                    )
                    by_scope[entry.scope][entry.key] = Spooled(entry.files, entry.size, origin)
            for scope, entries in by_scope.items():
                replaces_until = lesson.set_aside_until if scope in WORKLOAD_SCOPES else 0
                self._spool.add(
                    *lesson.destinations[copies.place, scope], copies.root, entries, lesson.teacher, replaces_until
                )
                self._metrics.collected.labels("whole").inc(len(entries))
            copies.entries = {key: each for key, each in copies.entries.items() if each.written_at > until}
            if not copies.entries:
                self._unproved.remove(copies)
                remove_tree(copies.root)

    def drop_unproved(self, why: str) -> None:
        """If the container is restarted and runs well, the same files are taken again."""
        while self._unproved:
            copies = self._unproved.pop()
            self._collectors[copies.place].forget(copies.entries, why)
            remove_tree(copies.root)

    def _origin_of(self, entry: CopiedEntry, copies: _Unproved, lesson: Lesson, based_on: float) -> Origin:
        files, kind = [f"{copies.root}/{path}" for path in entry.files], copies.place.layout.kind
        groups = [name.removeprefix("__grp__") for name in map(os.path.basename, files) if is_group(name)]
        if groups and not is_part_of_a_graph(groups[0]) and (interval := interval_of(files)):
            seconds = self._timeline.add(interval)
        else:
            works = {path: work for path in entry.files if (work := kind.work_behind(path))}
            # A model's layers share their graphs, and a graph's time includes that of its libraries.
            graphs = {graph_seconds(copies.root / path) for path, work in works.items() if work.role == "graph"}
            seconds = sum(graphs) or sum(map(self._timeline.add, copies.build_times[entry.key]))
        is_tuning = len(files) == 1 and files[0].endswith(".autotune.json")
        return Origin(
            pod=lesson.teacher.pod,
            image=lesson.destinations[copies.place, entry.scope][1].image,
            seconds=min(round(seconds, 3), 86400),
            version=entry.version,
            teacher=lesson.teacher.id,
            written_at=time.time(),
            based_on=based_on,
            best_timing=best_timing(Path(files[0])) if is_tuning else None,
        )
