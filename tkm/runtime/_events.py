"""Records Kubernetes Events in the background, and combines repeated Events into a series."""

import asyncio
import contextlib
import math
import re
import time
from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

from pydantic_core import to_json
from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt, wait_fixed

from tkm.kube import AlreadyExists, Client, KubeError, Logger, NotFound, Resource
from tkm.kube.internal import Json, is_transient, micro_time

_BACKLOG = 1000
_CACHE_SIZE = 4096
_TRIES, _RETRY_SECONDS = 12, 10.0
_STALLED_SECONDS, _LONGEST_FLUSH_SECONDS = 2.0, 20.0
_SERIES_IDLE, _SERIES_REFRESH = 6 * 60.0, 30 * 60.0
_BURST, _REFILL_SECONDS = 25, 5 * 60.0

_log = Logger("tkm.runtime")


def _truncate(text: str, size: int) -> str:
    return text.encode(errors="replace")[:size].decode(errors="ignore")


def _as_name(text: str, size: int) -> str:
    """Returns the nearest text that has only letters, digits, and single dots or dashes between them."""
    dashed = re.sub(r"[^A-Za-z0-9]{2,}|[^A-Za-z0-9.]", "-", text)
    return dashed[:size].strip(".-") or "unnamed"


def _as_qualified_name(text: str) -> str:
    """A field manager may be any text, but the server refuses an Event unless its controller has a qualified name."""
    domain, _, name = text.rpartition("/")
    return f"{_as_name(domain.lower(), 253)}/{_as_name(name, 63)}" if domain else _as_name(name, 63)


class _Subject(NamedTuple):
    api_version: str
    kind: str
    namespace: str | None
    name: str
    uid: str


class Occurrence(NamedTuple):
    subject: _Subject
    warning: bool
    reason: str
    note: str

    @classmethod
    def of(cls, obj: Resource, reason: str, note: str, warning: bool) -> "Occurrence":
        resource_type, metadata = obj.resource_type, obj.metadata
        subject = _Subject(
            resource_type.api_version, resource_type.kind, metadata.namespace, metadata.name, metadata.uid
        )
        return cls(subject, warning, _truncate(reason, 128), _truncate(note, 1024))


@dataclass(eq=False)
class Series:
    what: Occurrence
    name: str
    first_time: str
    last_time: str
    seen_at: float
    written_at: float
    count: int = 1
    written_count: int = 0


class Correlator:
    """Deduplicates and rate-limits Events, to decide which occurrences need a write."""

    def __init__(self) -> None:
        self._series: OrderedDict[Occurrence, Series] = OrderedDict()
        self._allowance: OrderedDict[_Subject, tuple[float, float]] = OrderedDict()

    def occur(self, what: Occurrence, now: float) -> Series | None:
        series = self._series.get(what)
        if series is not None:
            series.count += 1
            series.seen_at, series.last_time = now, micro_time()
            self._series.move_to_end(what)
            return series if series.count == 2 else None  # Later counts are written by the periodic refresh.
        if not self._take_token(what.subject, now):
            return None
        name = f"{_as_name(what.subject.name.lower(), 230)}.{time.time_ns():x}"
        series = self._series[what] = Series(what, name, micro_time(), micro_time(), now, now)
        if len(self._series) > _CACHE_SIZE:
            self._series.popitem(last=False)
        return series

    def due(self, now: float) -> list[Series]:
        """Closes idle series, and returns the series whose count on the server needs an update."""
        due = []
        for series in list(self._series.values()):
            idle = now - series.seen_at >= _SERIES_IDLE
            if idle:
                del self._series[series.what]
            if series.count > series.written_count and (idle or now - series.written_at >= _SERIES_REFRESH):
                series.written_at = now
                due.append(series)
        return due

    def _take_token(self, subject: _Subject, now: float) -> bool:
        left, then = self._allowance.pop(subject, (_BURST, now))
        left = min(_BURST, left + (now - then) / _REFILL_SECONDS)
        allowed = left >= 1
        self._allowance[subject] = left - allowed, now
        if len(self._allowance) > _CACHE_SIZE:
            self._allowance.popitem(last=False)
        return allowed


class Recorder:
    """Records Kubernetes Events in the background, without blocking or raising.

    Repeated Events with the same note become a series. Each object gets a burst of 25, and then one every five minutes.
    Events are dropped if the API server stays unreachable, if the Lease is lost, or 20 s into a graceful stop.
    """

    def __init__(self, writer: "EventWriter") -> None:
        self._writer = writer

    def event(self, obj: Resource, reason: str, note: str, *, warning: bool = False) -> None:
        """Records an Event about `obj`. `reason` is one CamelCase word, and `note` is a sentence for people to read."""
        self._writer.record(Occurrence.of(obj, reason, note, warning))


class EventWriter:
    def __init__(self, client: Client, instance: str) -> None:
        self._client, self._instance = client, instance
        self._correlator = Correlator()
        self._backlog: asyncio.Queue[Series] = asyncio.Queue(_BACKLOG)
        self._unwritten = 0

    def record(self, occurrence: Occurrence) -> None:
        if series := self._correlator.occur(occurrence, time.monotonic()):
            self._enqueue(series)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._write_backlog())
            while True:
                await asyncio.sleep(60)
                for series in self._correlator.due(time.monotonic()):
                    self._enqueue(series)

    async def flush(self) -> None:
        """Waits until every Event and the final count of every series is written, unless the writes stall."""
        for series in self._correlator.due(math.inf):
            if series.written_count:  # Any other series is still waiting in the backlog.
                self._enqueue(series)
        deadline, before = time.monotonic() + _LONGEST_FLUSH_SECONDS, math.inf
        while 0 < self._unwritten < before and time.monotonic() < deadline:
            before = self._unwritten
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._backlog.join(), _STALLED_SECONDS)
        if self._unwritten:
            _log.warning("stopping before all Events are written; dropping the rest", events=self._unwritten)

    def _enqueue(self, series: Series) -> None:
        try:
            self._backlog.put_nowait(series)
            self._unwritten += 1
        except asyncio.QueueFull:
            _log.warning("too many Events are waiting; dropping one", reason=series.what.reason)

    async def _write_backlog(self) -> None:
        while True:
            series = await self._backlog.get()
            retrying = AsyncRetrying(
                retry=retry_if_exception(is_transient),
                wait=wait_fixed(_RETRY_SECONDS),
                stop=stop_after_attempt(_TRIES),
                reraise=True,
            )
            try:
                await retrying(self._write, series)
            except KubeError as error:
                _log.warning("could not record an Event", reason=series.what.reason, error=error)
            self._unwritten -= 1
            self._backlog.task_done()

    async def _write(self, series: Series) -> None:
        count, (subject, warning, reason, note) = series.count, series.what
        if count == series.written_count:
            return
        path = f"/apis/events.k8s.io/v1/namespaces/{subject.namespace or 'default'}/events"
        repeats: Json = {"series": {"count": count, "lastObservedTime": series.last_time}} if count > 1 else {}
        call = self._client.internal.transport.call
        if series.written_count:
            with contextlib.suppress(NotFound):  # If the Event has expired, it is created again below.
                await call("PATCH", f"{path}/{series.name}", None, to_json(repeats), "application/merge-patch+json")
                series.written_count = count
                return
        event = {
            "metadata": {"name": series.name},
            "eventTime": series.first_time,
            "regarding": dict(zip(("apiVersion", "kind", "namespace", "name", "uid"), subject, strict=True)),
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "action": reason,
            "note": note,
            "reportingController": _as_qualified_name(self._client.field_manager),
            "reportingInstance": _truncate(self._instance, 128),
        }
        with contextlib.suppress(AlreadyExists):  # An earlier attempt succeeded, but its response was lost.
            await call("POST", path, None, to_json(event | repeats))
        series.written_count = count
