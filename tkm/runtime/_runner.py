"""Runs a controller: workers take keys from its queue, reconcile them, and queue them again if needed."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any, Generic, NamedTuple

from tkm.informers import Cache, Informer
from tkm.informers.internal import SharedInformers
from tkm.kube import Client, Conflict, FieldConflict, Key, KubeError, NotFound, Resource
from tkm.kube.internal import R, Undecodable, write_observer
from tkm.runtime._context import Context
from tkm.runtime._controller import Definition, EventSource, Requeue, TerminalError, checked
from tkm.runtime._election import LeadershipLost
from tkm.runtime._events import Recorder
from tkm.runtime._finalizer import finalizer_for
from tkm.runtime._metrics import Metrics, QueueMetrics
from tkm.runtime._own_writes import OwnWrites, UnseenWrites, begin_reconcile
from tkm.runtime._queue import QueueShutDown, WorkQueue
from tkm.runtime._sources import Sources
from tkm.runtime._statuses import Statuses
from tkm.runtime._tasks import only_cause
from tkm.runtime._tracing import Tracing

_NO_SPAN = nullcontext()
_QUIET_CONFLICTS = 8
"""After this many failures in a row, a conflict is no longer taken for a race, and is logged and counted."""

_logger = logging.getLogger("tkm.runtime")


class _TimedOut(Exception):
    pass


class Shared(NamedTuple):
    """What all the controllers of one manager use."""

    client: Client
    informers: SharedInformers
    temporary_informers: Collection[Informer[Any]]
    recorder: Recorder
    metrics: Metrics
    tracing: Tracing | None
    has_several_controllers: bool
    queues: defaultdict[str, list[WorkQueue[Key]]]
    """By the kind that they are for."""


class Runner(Generic[R]):
    def __init__(self, controller: Definition[R], shared: Shared, fence: Callable[[], None]) -> None:
        self._controller, self._shared, self._fence = controller, shared, fence
        self._client, self._recorder, self._tracing = shared.client, shared.recorder, shared.tracing
        self._metrics = metrics = shared.metrics
        self._informers: dict[type[Resource], Informer[Any]] = {
            kind: shared.informers.get(kind, scope) for kind, scope in controller.scopes.items()
        }
        for index in controller.indexes:
            if index.kind not in self._informers:
                raise ValueError(f"{controller.name} indexes {index.kind.__name__} but does not watch or read it")
            self._informers[index.kind].store.add_index(index)
        self._store = self._informers[controller.kind].store
        self._cache = Cache(self._informers.values())
        self._unseen_writes = UnseenWrites()
        self._finalizer = controller.finalizer and finalizer_for(
            *controller.finalizer, shared.client, self._informers[controller.kind], shared.informers
        )

        name = controller.name
        self._queue: WorkQueue[Key] = WorkQueue(QueueMetrics(metrics, name), controller.backoff)
        (queues := shared.queues[str(controller.kind.resource_type)]).append(self._queue)
        count_panic = metrics.panics.labels(name).inc
        self._sources = Sources(controller, self._queue, self._cache, self._unseen_writes, count_panic, queues)
        self._statuses = Statuses(self._informers, self._queue.add if shared.has_several_controllers else None)
        self._count = {
            result: metrics.reconciles.labels(name, result).inc
            for result in ("success", "error", "requeue", "requeue_after")
        }
        self._took = metrics.reconcile_seconds.labels(name).observe
        for counter in (metrics.errors, metrics.terminal_errors, metrics.panics, metrics.timeouts):
            counter.labels(name)  # This exports the series as 0 before its first increment.
        metrics.max_workers.labels(name).set(controller.workers)

    async def synced(self) -> None:
        for informer in self._informers.values():
            await informer.synced()

    async def run(self) -> None:
        """Runs until `drain` is called and the running reconciles have finished. The informers must have synced."""
        controller = self._controller
        with ExitStack() as undo:
            undo.callback(self._queue.shut_down)
            self._metrics.queues[controller.name] = self._queue
            undo.callback(self._metrics.queues.pop, controller.name, None)
            for source in controller.sources:
                undo.callback(self._informers[source.kind].subscribe(partial(self._sources.on_change, source)))
            for informer in self._informers.values():
                undo.callback(informer.subscribe(self._statuses.on_change))
            undo.callback(self._informers[controller.kind].internal.subscribe_to_invalid(self._on_invalid))
            if self._finalizer:
                self._finalizer.start(partial(self._sources.on_change, EventSource(controller.kind, None, None)), undo)
            for trigger, delay in controller.triggers:
                listener = partial(self._sources.on_trigger, delay)
                trigger.internal.append(listener)
                undo.callback(trigger.internal.remove, listener)
            async with asyncio.TaskGroup() as workers:
                for number in range(controller.workers):
                    workers.create_task(self._work(_current_task()), name=f"{controller.name} worker {number}")

    def drain(self) -> None:
        self._queue.shut_down()

    def _on_invalid(self, item: Undecodable) -> None:
        note = f"{self._controller.name} ignores this version of the object until it is corrected: {item.problem}"
        obj = self._controller.kind.model_construct(metadata=item.metadata)
        self._recorder.event(obj, "InvalidObject", note, warning=True)

    async def _work(self, owner: asyncio.Task[Any]) -> None:
        """Only a cancellation of `owner` ends a worker.

        Its own state proves nothing: a reconcile may cancel its task, as a failed TaskGroup does before Python 3.13.
        """
        shared, task = self._shared, _current_task()
        informers = *self._informers.values(), *(self._finalizer.informers if self._finalizer else ())
        name, server = self._controller.name, self._client.internal.transport.server
        write_observer.set(
            OwnWrites(name, self._fence, server, informers, shared.temporary_informers, self._statuses.forget)
        )
        yielded_at = time.monotonic()
        while not owner.cancelling():
            try:
                await self._process(*await self._queue.get(), owner)
                # A backlog of reconciles that never wait would otherwise starve the lease's renewal.
                if time.monotonic() - yielded_at > 0.02:
                    await asyncio.sleep(0)
                    yielded_at = time.monotonic()
            except QueueShutDown:
                return
            except asyncio.CancelledError:
                if owner.cancelling():
                    raise
            while task.cancelling():
                task.uncancel()

    async def _process(self, key: Key, priority: int, owner: asyncio.Task[Any]) -> None:
        ctx = Context(self._controller.name, key, self._cache, self._client, self._recorder, self._statuses)
        started, written = None, begin_reconcile()
        try:
            if not (self._unseen_writes.are_seen(key) or await self._unseen_writes.wait_for(key)):
                self._queue.retry(key, priority)
                return
            self._fence()
            if _logger.isEnabledFor(logging.DEBUG):
                ctx.log.debug("reconciling")
            started = time.monotonic()
            self._sources.hold_back(key)
            with self._tracing.reconcile(self._controller.name, key) if self._tracing else _NO_SPAN:
                requeue = await (self._reconcile if self._controller.timeout is None else self._timed)(key, ctx)
        except (Exception, asyncio.CancelledError, BaseExceptionGroup) as error:
            if isinstance(cause := only_cause(error), LeadershipLost):
                raise cause from None
            if owner.cancelling():
                raise asyncio.CancelledError from error
            self._failed(key, priority, ctx, cause)
        else:
            self._queue.forget(key)
            self._count["success" if requeue is None else "requeue_after"]()
            if requeue is not None:
                self._queue.add(key, after=requeue.after, priority=priority)
        finally:
            if started is not None:
                self._took(time.monotonic() - started)
                written.end()
                self._unseen_writes.add(key, written)
                self._sources.release(key)
            self._queue.done(key)

    async def _timed(self, key: Key, ctx: Context) -> Requeue | None:
        try:
            async with asyncio.timeout(self._controller.timeout) as limit:
                return await self._reconcile(key, ctx)
        except TimeoutError:
            if limit.expired():
                raise _TimedOut(f"it ran for more than {self._controller.timeout} s") from None
            raise

    async def _reconcile(self, key: Key, ctx: Context) -> Requeue | None:
        controller, finalizer = self._controller, self._finalizer
        obj = self._store.get(key)
        if obj is None:
            if controller.gone is not None:
                await controller.gone(key, ctx)
            return await finalizer.look_outside_scope(key, ctx) if finalizer else None
        if finalizer:
            if obj.metadata.deletion_timestamp is not None:
                return await finalizer.clean_up(obj, ctx)
            obj = await finalizer.add_to(obj)
        return checked(await controller.reconcile(obj, ctx))

    def _failed(self, key: Key, priority: int, ctx: Context, error: BaseException) -> None:
        name, metrics = self._controller.name, self._metrics
        deleted_meanwhile = isinstance(error, NotFound) and key not in self._store
        is_race = isinstance(error, Conflict) and not isinstance(error, FieldConflict)
        if (is_race and self._queue.failures_of(key) < _QUIET_CONFLICTS) or deleted_meanwhile:
            ctx.log.debug("lost a race with another writer; trying again", error=error)
            self._count["requeue"]()
            self._queue.retry(key, priority)
            return
        self._count["error"]()
        metrics.errors.labels(name).inc()
        if isinstance(error, TerminalError):
            metrics.terminal_errors.labels(name).inc()
            ctx.log.error("reconcile failed, and will not be retried", error=error)
            self._queue.count_failure(key)  # This keeps its own writes from causing a hot loop.
            return
        if isinstance(error, _TimedOut):
            metrics.timeouts.labels(name).inc()
        if isinstance(error, KubeError | _TimedOut):
            ctx.log.error("reconcile failed; retrying", error=error)
        else:
            metrics.panics.labels(name).inc()
            ctx.log.exception("reconcile raised; retrying")
        self._queue.retry(key, priority)


def _current_task() -> asyncio.Task[Any]:
    task = asyncio.current_task()
    assert task is not None
    return task
