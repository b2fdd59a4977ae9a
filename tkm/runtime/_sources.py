"""Turns a controller's changes and triggers into keys in its queue."""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple

from tkm.informers import Cache, Change
from tkm.kube import Key, Logger, Resource
from tkm.runtime._controller import Definition, EventSource
from tkm.runtime._own_writes import Step, UnseenWrites, step_of
from tkm.runtime._queue import REPLAY_PRIORITY, Backoff, WorkQueue

_MAPPER_BACKOFF, _MAPPER_TRIES = Backoff(first=0.01), 10
_MOST_HELD_BACK = 1000


class _Wakeup(NamedTuple):
    step: Step
    due: float
    priority: int


class Sources:
    """A reconcile's own write can reach the informer before the server's answer reaches the reconcile.

    So the changes that affect a key are held back while it is reconciled, until they can be told from its writes.
    """

    def __init__(
        self,
        controller: Definition[Any],
        queue: WorkQueue[Key],
        cache: Cache,
        unseen: UnseenWrites,
        count_panic: Callable[[], None],
    ) -> None:
        self._kind, self._queue, self._cache, self._unseen = controller.kind, queue, cache, unseen
        self._count_panic, self._log = count_panic, Logger("tkm.runtime", controller=controller.name)
        self._loop = asyncio.get_running_loop()
        self._held_back: dict[Key, list[_Wakeup]] = {}

    def on_change(self, source: EventSource, change: Change[Any], tries: int = 1) -> None:
        try:
            keys = self._affected_by(source, change)
        except Exception:
            self._try_again(source, change, tries)
            return
        step, priority = step_of(change), REPLAY_PRIORITY if change.replayed else 0
        for key in keys:
            if (held_back := self._held_back.get(key)) is not None and len(held_back) < _MOST_HELD_BACK:
                held_back.append(_Wakeup(step, self._loop.time() + source.delay, priority))
            else:
                self._wake(key, step, source.delay, priority)

    def on_trigger(self, delay: float, key: Key | None) -> None:
        for each in [key] if key else [obj.key for obj in self._cache.list(self._kind)]:
            self._queue.add(each, after=delay)

    def hold_back(self, key: Key) -> None:
        self._held_back[key] = []

    def release(self, key: Key) -> None:
        for step, due, priority in self._held_back.pop(key):
            self._wake(key, step, due - self._loop.time(), priority)

    def _affected_by(self, source: EventSource, change: Change[Any]) -> list[Key]:
        if source.when is not None and not source.when(change):
            return []
        if source.mapper is None:
            return [change.key]
        return [each.key if isinstance(each, Resource) else each for each in source.mapper(change, self._cache)]

    def _wake(self, key: Key, step: Step, after: float, priority: int) -> None:
        if (written := self._unseen.of(key)) is not None:
            if step.key == key and step in written.status_steps:
                return
            if written.backoff and (step.key, step.after) in written.versions:
                after = max(after, written.backoff)
        self._queue.add(key, after=after, priority=priority)

    def _try_again(self, source: EventSource, change: Change[Any], tries: int) -> None:
        if self._queue.is_shut_down:
            return
        log = self._log.bind(kind=source.kind.resource_type, object=change.key)
        if tries == 1:
            self._count_panic()
            log.exception("a mapper or a predicate raised; retrying")
        if tries < _MAPPER_TRIES:
            self._loop.call_later(_MAPPER_BACKOFF.after(tries), self.on_change, source, change, tries + 1)
        else:
            log.error("a mapper or a predicate keeps raising, so all that it may affect is reconciled")
            self.on_trigger(_MAPPER_BACKOFF.after(tries), None if source.mapper else change.key)
