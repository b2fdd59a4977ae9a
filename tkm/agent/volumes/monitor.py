"""Scans what pods write to their volumes: often while a pod starts, rarely later, and once more when it ends."""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from tkm._common.threads import in_thread
from tkm._common.waiting import woken_by
from tkm.agent.metrics import AgentMetrics
from tkm.agent.volumes.disks import is_nearly_full
from tkm.agent.volumes.files import VolumeFiles
from tkm.agent.volumes.hits import HitCounter
from tkm.agent.volumes.mode import DeliveryMode, Modes
from tkm.agent.volumes.open_watcher import OpenWatcher
from tkm.agent.volumes.record import Volume
from tkm.agent.volumes.request import trees_in
from tkm.api.report import ContainerReport, Hits
from tkm.caches.kind import WorkFinder
from tkm.caches.kinds import KINDS, CacheTable
from tkm.caches.misses.baseline import Baseline
from tkm.caches.misses.scanner import MOST_ENTRIES, Findings, MissScanner
from tkm.caches.misses.shared_volume import SharedVolume
from tkm.kube import Logger

_SHORTEST_PAUSE, _LONGEST_PAUSE = 2.0, 60.0
_PAUSE_PER_COST = 100
"""The pause after a scan is this many times the scan's duration, so that a volume costs about 1% of a CPU at most."""

_log = Logger("tkm.agent")


@dataclass(eq=False)
class MonitoredVolume:
    volume: Volume
    scanner: MissScanner
    findings: Findings | None
    """None until the first scan, if an earlier agent published the volume."""
    due: float
    hit_counter: HitCounter
    shows_every_load: bool = True
    """False for a volume of opaque trees, in which only some hits can be recognised."""
    hits: Hits = field(default_factory=Hits)
    earlier_hits: Hits | None = field(default_factory=Hits)
    """What an earlier agent had reported. It is None until that report has been read."""
    unpublished: bool = False
    container: ContainerReport | None = None
    over_limit: bool = False
    settled: bool = False
    """True if the last scan found no new compilation."""
    released: bool = False
    was_never_seen: bool = False
    """True if the kubelet had removed the emptyDir before this agent's first scan."""
    scan_lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def written_bytes(self) -> int:
        """In an emptyDir, this includes what the agent has copied."""
        return self.findings.written_bytes if self.findings else 0


class VolumeMonitor:
    def __init__(
        self,
        files: VolumeFiles,
        modes: Modes,
        table: CacheTable,
        limit: int,
        metrics: AgentMetrics,
        changed: Callable[[MonitoredVolume], None],
    ) -> None:
        self._table = table
        self._files, self._modes = files, modes
        self.limit = limit
        self._metrics = metrics
        self._changed = changed
        self._monitored: dict[str, MonitoredVolume] = {}
        self._volume_added = asyncio.Event()
        self._newly_warm = asyncio.Queue[Volume]()
        self.on_learned_hits: Callable[[Volume, list[str]], None] = lambda _volume, _keys: None
        self._baseline_of = functools.lru_cache(16)(_baseline_of)
        self._kind_for = functools.lru_cache(64)(_kind_for)  # Baselines are cached by the identity of their kind.
        metrics.volumes.set_function(lambda: len(self._monitored))
        metrics.over_limit.set_function(lambda: sum(each.over_limit for each in self.all()))
        metrics.written.set_function(
            lambda: sum(each.written_bytes for each in self.all() if not each.volume.is_empty_dir)
        )

    @functools.cached_property
    def opens(self) -> OpenWatcher:
        return OpenWatcher()

    def all(self) -> list[MonitoredVolume]:
        return list(self._monitored.values())

    def get(self, volume_id: str) -> MonitoredVolume | None:
        return self._monitored.get(volume_id)

    def add(self, volume: Volume) -> None:
        """Starts to monitor a volume that was just published."""
        self._start(volume, Findings(), due=time.monotonic() + _SHORTEST_PAUSE)

    def adopt(self, volume: Volume) -> None:
        """Takes over an earlier agent's volume. It is scanned at once, as metrics count only later compilations."""
        self._start(volume, None, due=0)

    def _start(self, volume: Volume, findings: Findings | None, due: float) -> None:
        def baselines() -> tuple[Baseline | None, list[Baseline]]:
            return self._baselines(monitored.volume)

        def copied_at(key: str) -> float | None:
            copies = self._files.copies_of(monitored.volume).items()
            return min((at for tree, at in copies if key in self._baseline_of(kind, tree).keys), default=None)

        kind, writes = self._kind_of(volume), self._files.writes_of(volume)
        scanner = MissScanner(kind, writes, volume.handed_over_ns, baselines, volume.misplaced, copied_at)
        counter = HitCounter(self.opens, kind, is_adopted=findings is None)
        monitored = self._monitored[volume.volume_id] = MonitoredVolume(volume, scanner, findings, due, counter)
        monitored.earlier_hits = None if findings is None else Hits()
        monitored.shows_every_load = not kind.is_opaque and "trees" not in volume.attributes
        if volume.state == "Warm":  # The pod does not wait for this, since its container takes longer to start.
            self._newly_warm.put_nowait(volume)
        self._volume_added.set()
        self._changed(monitored)

    async def watch_for_hits(self, volume_id: str) -> None:
        if monitored := self._monitored.get(volume_id):
            async with monitored.scan_lock:
                if not monitored.released:
                    volume = monitored.volume
                    await in_thread(monitored.hit_counter.watch, volume, self._files.trees_of(volume))

    async def discount_hits(self, volume_id: str) -> None:
        if monitored := self._monitored.get(volume_id):
            async with monitored.scan_lock:
                await in_thread(monitored.hit_counter.discount)
                monitored.hits = monitored.earlier_hits = Hits()
            self._changed(monitored)
            await self.watch_for_hits(volume_id)

    def bytes_used_by(self, volume: Volume) -> int:
        """Returns what all the emptyDirs of the volume's pod hold, as of their last scans and copies."""
        return sum(max(each.written_bytes, each.volume.copied_bytes) for each in self._of_pod(volume))

    def keep_times(self, volume_id: str, times: set[int]) -> None:
        """Files with these times were delivered, even if they are newer than the volume."""
        self._monitored[volume_id].scanner.delivered_times |= times

    def set_container(self, volume_id: str, container: ContainerReport, unpublished: bool) -> None:
        monitored = self._monitored.get(volume_id)
        if monitored and (monitored.container, monitored.unpublished) != (container, unpublished):
            monitored.container, monitored.unpublished = container, unpublished
            self._changed(monitored)

    def replace(self, volume: Volume) -> None:
        """Takes the changed record of a volume that is being monitored."""
        if monitored := self._monitored.get(volume.volume_id):
            monitored.volume = volume
            self._changed(monitored)

    @contextlib.asynccontextmanager
    async def paused(self, volume_id: str, scan_first: bool) -> AsyncIterator[None]:
        """Does not scan the volume until the block ends, so that each write is compared with what the pod had then."""
        monitored = self._monitored[volume_id]
        if scan_first:
            await self._scan(monitored)
        async with monitored.scan_lock:
            yield

    async def release(self, volume_id: str) -> None:
        """Stops monitoring a volume, after a last scan of all of its pod's volumes.

        They are all scanned now, because recognizing a miss in one volume may need the bundles in another.
        """
        if (monitored := self._monitored.get(volume_id)) is None:
            return
        for each in self._of_pod(monitored.volume):
            await self._scan(each)
        self._monitored.pop(volume_id, None)
        monitored.released = True
        async with monitored.scan_lock:
            await in_thread(monitored.hit_counter.stop)
        self._changed(monitored)

    async def run(self) -> None:
        self.opens.dispatch_at_once()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._scan_when_due())
            while True:
                tasks.create_task(self._begin_to_watch(await self._newly_warm.get()))

    async def _begin_to_watch(self, volume: Volume) -> None:
        try:
            await self.watch_for_hits(volume.volume_id)
        except Exception:  # Nothing that a pod writes may stop the agent from serving its volume.
            _log.exception("could not watch a volume for hits", pod=volume.pod.key)

    async def _scan_when_due(self) -> None:
        while True:
            for monitored in self.all():
                if monitored.due <= time.monotonic():
                    await self._scan(monitored)
            if not self._monitored:
                self._baseline_of.cache_clear()
            pause = min((each.due for each in self.all()), default=float("inf")) - time.monotonic()
            await woken_by(self._volume_added, within=min(max(pause, 0.25), 3600))

    async def _scan(self, monitored: MonitoredVolume) -> None:
        async with monitored.scan_lock:
            before, started = monitored.findings, time.monotonic()
            mode = self._modes.at(monitored.volume.target)
            if before is None and await in_thread(mode.is_going, monitored.volume):
                monitored.was_never_seen, monitored.due = True, float("inf")
                return
            try:
                found, is_full = await in_thread(_look, monitored, mode)
                await self._count_hits(monitored, found)
            except Exception:  # Nothing that a pod writes may stop the agent from serving its volume.
                _log.exception("could not scan a volume", pod=monitored.volume.pod.key)
                found, is_full = Findings(complete=False), False
            age = time.time() - monitored.volume.handed_over_ns / 1e9
            cost = time.monotonic() - started
            pause = max(_SHORTEST_PAUSE, min(age / 8, _LONGEST_PAUSE), min(cost * _PAUSE_PER_COST, 600))
            monitored.due = time.monotonic() + pause
        for miss, count in (found.misses - before.misses).items() if before else ():
            self._metrics.compilations.labels(miss.role, miss.cause).inc(count)
        for (tree, cause), seconds in found.seconds.items() if before else ():
            added = seconds - before.seconds.get((tree, cause), 0) if before else 0
            self._metrics.compile_seconds.labels(cause).inc(added * (monitored.volume.gpus or 0))
        state = monitored.over_limit, monitored.settled, before and (before.misses, before.unknown, before.complete)
        monitored.findings = found
        monitored.settled = before is None or found.misses == before.misses
        monitored.over_limit = self._is_over_limit(monitored, found, is_full)
        if state != (monitored.over_limit, monitored.settled, (found.misses, found.unknown, found.complete)):
            self._changed(monitored)

    async def _count_hits(self, monitored: MonitoredVolume, found: Findings) -> None:
        if monitored.volume.state == "Warm":
            hits, learned = await in_thread(monitored.hit_counter.look, monitored.volume, found.missed_keys)
            if hits != monitored.hits:
                monitored.hits = hits
                self._changed(monitored)
            if learned:
                self.on_learned_hits(monitored.volume, learned)

    def _is_over_limit(self, monitored: MonitoredVolume, found: Findings, is_disk_full: bool) -> bool:
        if monitored.volume.on_disk:  # The pod's volumes share the disk, so only the largest is named.
            sizes = (each.findings.written_bytes for each in self._of_pod(monitored.volume) if each.findings)
            return is_disk_full and found.written_bytes >= max(sizes, default=0)
        # A volume that is too deep or has too many files to measure counts as over the limit.
        is_too_large = found.written_bytes > self.limit or found.written_entries >= MOST_ENTRIES or found.hidden
        return is_too_large and not monitored.volume.is_empty_dir

    def _kind_of(self, volume: Volume) -> WorkFinder:
        several = trees_in(volume.attributes)
        return self._kind_for(
            self._table, volume.kind, volume.tree, volume.env, None if several is None else (*several,)
        )

    def _of_pod(self, volume: Volume) -> list[MonitoredVolume]:
        return [each for each in self.all() if each.volume.pod_uid == volume.pod_uid]

    def _baselines(self, volume: Volume) -> tuple[Baseline | None, list[Baseline]]:
        """Returns the baseline of this volume, and the baselines of all of its pod's warm volumes."""

        def of(each: Volume) -> Baseline:
            return self._baseline_of(self._kind_of(each), *self._files.trees_of(each))

        everything = [of(each.volume) for each in self._of_pod(volume) if each.volume.state == "Warm"]
        return of(volume) if volume.state == "Warm" else None, everything


def _look(monitored: MonitoredVolume, mode: DeliveryMode) -> tuple[Findings, bool]:
    """Scans a volume, and also returns whether its pod's disk is nearly full. This does blocking I/O."""
    volume, found = monitored.volume, monitored.scanner.look()
    is_full = volume.on_disk is not None and is_nearly_full(volume.on_disk)
    return replace(found, complete=found.complete and not mode.is_going(volume)), is_full


def _baseline_of(kind: WorkFinder, *trees: Path) -> Baseline:
    try:
        return Baseline.of(kind, trees)
    except OSError:  # The tree is damaged.
        return Baseline(complete=False)


def _kind_for(
    table: CacheTable, kind: str | None, tree: str | None, env: str | None, several: tuple[str, ...] | None
) -> WorkFinder:
    if several is not None:
        return SharedVolume({name: table.kind_of(name) for name in several})
    # An empty volume that names no tree could get any compiler's files, and vLLM's kind knows most of them.
    name = kind or tree or "vllm"
    return KINDS[name] if name in KINDS and name != "opaque" else table.kind_of_opaque(tree or "", env)
