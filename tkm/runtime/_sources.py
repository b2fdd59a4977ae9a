"""Turns a controller's changes and triggers into keys in its queue."""

import asyncio
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from tkm.informers import Cache, Change
from tkm.kube import Key, Logger, Resource
from tkm.runtime._controller import Definition, EventSource
from tkm.runtime._own_writes import Step, UnseenWrites, step_of
from tkm.runtime._predicates import generation_changed
from tkm.runtime._queue import REPLAY_PRIORITY, Backoff, WorkQueue

_MAPPER_BACKOFF, _MAPPER_TRIES = Backoff(first=0.01), 10
_MOST_HELD_BACK = 1000
_LONGEST_DOUBT_SECONDS = 30
"""A change that is only probably the echo of a failure waits out the backoff, but for no longer than this."""


class _Wakeup(NamedTuple):
    step: Step
    changes_spec: bool
    delay: float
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
        queues_of_kind: Collection[WorkQueue[Key]],
    ) -> None:
        """`queues_of_kind` is a live collection of the queues of all the manager's controllers for this kind."""
        self._queues_of_kind, self._plural = queues_of_kind, controller.kind.resource_type.plural
        self._kind, self._queue, self._cache, self._unseen = controller.kind, queue, cache, unseen
        self._count_panic, self._log = count_panic, Logger("tkm.runtime", controller=controller.name)
        self._loop = asyncio.get_running_loop()
        self._held_back: dict[Key, list[tuple[_Wakeup, float]]] = {}

    def on_change(self, source: EventSource, change: Change[Any], tries: int = 1) -> None:
        try:
            keys = self._affected_by(source, change)
        except Exception:
            self._try_again(source, change, tries)
            return
        changes_spec, priority = generation_changed(change), REPLAY_PRIORITY if change.replayed else 0
        wakeup = _Wakeup(step_of(source.kind.resource_type.plural, change), changes_spec, source.delay, priority)
        for key in keys:
            if (held_back := self._held_back.get(key)) is not None and len(held_back) < _MOST_HELD_BACK:
                held_back.append((wakeup, self._loop.time()))
            else:
                self._wake(key, wakeup, source.delay)

    def on_trigger(self, delay: float, key: Key | None) -> None:
        for each in [key] if key else [obj.key for obj in self._cache.list(self._kind)]:
            self._queue.add(each, after=delay)

    def hold_back(self, key: Key) -> None:
        self._held_back[key] = []

    def release(self, key: Key) -> None:
        for wakeup, since in self._held_back.pop(key):
            self._wake(key, wakeup, since + wakeup.delay - self._loop.time())

    def _affected_by(self, source: EventSource, change: Change[Any]) -> list[Key]:
        if source.when is not None and not source.when(change):
            return []
        if source.mapper is None:
            return [change.key]
        found: Any = source.mapper(change, self._cache)
        affected = [found] if isinstance(found, Key | Resource) else found
        return [each.key if isinstance(each, Resource) else _checked_key(each) for each in affected]

    def _wake(self, key: Key, wakeup: _Wakeup, after: float) -> None:
        step, written = wakeup.step, self._unseen.of(key)
        is_own_object = step.key == key and step.plural == self._plural
        if written and is_own_object and step in written.status_steps:
            return
        if (backoff := self._queue.backoff_of(key)) and not (is_own_object and wakeup.changes_spec):
            is_own_write = written and (step.plural, step.key, step.after) in written.versions
            # Two controllers that both fail, and write that down, would otherwise wake each other without end.
            if is_own_write or (
                is_own_object and sum(bool(each.failures_of(key)) for each in self._queues_of_kind) > 1
            ):
                after = max(after, min(backoff, _LONGEST_DOUBT_SECONDS))
        self._queue.add(key, after=after, priority=wakeup.priority)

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


def _checked_key(value: object) -> Key:
    if isinstance(value, tuple):
        return Key(*value)
    raise TypeError(f"a mapper returns objects or keys, such as Key(name, namespace), and not {value!r}")
