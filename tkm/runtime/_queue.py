"""A work queue of keys: deduplicating, prioritised, with delays and per-key backoff."""

import asyncio
import time
from collections import OrderedDict, defaultdict, deque
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from tkm.runtime._metrics import QueueMetrics

K = TypeVar("K", bound=Hashable)

REPLAY_PRIORITY = -100
_MOST_OVERTAKERS = 3
"""After this many keys have overtaken those of the lowest priority, one of those goes next, so that none starves."""


@dataclass(frozen=True)
class Backoff:
    """The delay before a failed reconcile is retried. It starts at `first` seconds, and doubles up to `limit`."""

    first: float = 0.005
    limit: float = 1000

    def after(self, failures: int) -> float:
        """Returns the delay in seconds after this number of consecutive failures."""
        doublings = min(failures - 1, 100)  # 2 ** 1024 would overflow a float.
        return min(self.first * 2.0**doublings, self.limit)


class QueueShutDown(Exception):
    pass


class WorkQueue(Generic[K]):
    """A key is delayed, ready, or held by a worker. A key that is added while held becomes ready after `done`."""

    def __init__(self, metrics: QueueMetrics, backoff: Backoff) -> None:
        self._metrics, self._backoff = metrics, backoff
        self._loop = asyncio.get_running_loop()
        self._delayed: dict[K, tuple[float, int, asyncio.TimerHandle]] = {}
        self._by_priority: defaultdict[int, OrderedDict[K, float]] = defaultdict(OrderedDict)
        self._ready: dict[K, int] = {}
        self._held: dict[K, float] = {}
        self._added_while_held: dict[K, int] = {}
        self._failures: dict[K, int] = {}
        self._getters: deque[asyncio.Future[None]] = deque()
        self._overtakers = 0
        self.is_shut_down = False

    def add(self, key: K, *, after: float = 0, priority: int = 0) -> None:
        """Queues the key. If it is already queued, it keeps the earlier time and the higher priority."""
        if self.is_shut_down:
            return
        if key in self._delayed:
            due, earlier_priority, timer = self._delayed.pop(key)
            timer.cancel()
            after = min(after, due - self._loop.time())
            priority = max(priority, earlier_priority)
        elif after > 0:
            self._metrics.delayed()
        if key in self._ready:
            if priority > self._ready[key]:
                self._by_priority[priority][key] = self._by_priority[self._ready[key]].pop(key)
                self._ready[key] = priority
        elif key in self._added_while_held:
            self._added_while_held[key] = max(priority, self._added_while_held[key])
        elif after > 0:
            timer = self._loop.call_later(after, self._come_due, key)
            self._delayed[key] = self._loop.time() + after, priority, timer
        else:
            self._metrics.added()
            if key in self._held:
                self._added_while_held[key] = priority
            else:
                self._make_ready(key, priority)

    def retry(self, key: K, priority: int) -> None:
        self.count_failure(key)
        self.add(key, after=self.backoff_of(key), priority=priority)

    def count_failure(self, key: K) -> None:
        self._failures[key] = self._failures.get(key, 0) + 1

    def backoff_of(self, key: K) -> float:
        """Returns 0 unless the key's last reconcile failed."""
        return self._backoff.after(self._failures[key]) if key in self._failures else 0

    def failures_of(self, key: K) -> int:
        return self._failures.get(key, 0)

    def forget(self, key: K) -> None:
        self._failures.pop(key, None)

    async def get(self) -> tuple[K, int]:
        """Waits for the next key, and returns it with its priority. The caller holds the key until it calls `done`."""
        while not self._ready and not self.is_shut_down:
            getter = self._loop.create_future()
            self._getters.append(getter)
            try:
                await getter
            except asyncio.CancelledError:
                self._wake_one()  # This getter may have been woken for a key, so wake another in its place.
                raise
        if self.is_shut_down:
            raise QueueShutDown
        priority = self._next_priority()
        key, ready_since = self._by_priority[priority].popitem(last=False)
        del self._ready[key]
        now = self._held[key] = time.monotonic()
        self._metrics.waited(now - ready_since)
        return key, priority

    def done(self, key: K) -> None:
        self._metrics.worked(time.monotonic() - self._held.pop(key))
        if key in self._added_while_held:
            self._make_ready(key, self._added_while_held.pop(key))

    def shut_down(self) -> None:
        """Stops accepting and handing out keys. Workers may still finish the keys that they hold."""
        self.is_shut_down = True
        while self._delayed:
            self._delayed.popitem()[1][2].cancel()
        while self._getters:
            self._wake_one()

    def depths(self) -> dict[int, int]:
        return {0: 0} | {priority: len(keys) for priority, keys in list(self._by_priority.items())}

    def held_since(self) -> list[float]:
        return list(self._held.values())

    def _next_priority(self) -> int:
        waiting = [priority for priority, keys in self._by_priority.items() if keys]
        if len(waiting) == 1 or self._overtakers >= _MOST_OVERTAKERS:
            self._overtakers = 0
            return min(waiting)
        self._overtakers += 1
        return max(waiting)

    def _come_due(self, key: K) -> None:
        self.add(key, priority=self._delayed.pop(key)[1])

    def _make_ready(self, key: K, priority: int) -> None:
        self._ready[key] = priority
        self._by_priority[priority][key] = time.monotonic()
        self._wake_one()

    def _wake_one(self) -> None:
        while self._getters:
            getter = self._getters.popleft()
            if not getter.done():
                getter.set_result(None)
                return
