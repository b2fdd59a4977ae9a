"""Keeps a store up to date with the API server, and notifies handlers of changes."""

import asyncio
import inspect
import random
from collections.abc import Callable
from typing import Generic

from tkm.informers._feed import Feed, Handler
from tkm.informers._reflector import Failure, Reflector, Timing
from tkm.informers._scope import Scope
from tkm.informers._store import Store
from tkm.kube import Client
from tkm.kube.internal import R, prepare_decoding


class Informer(Generic[R]):
    """Lists and watches one kind, and keeps its objects in `store`.

    To use it without a `Manager`, start `run()` in a task, await `synced()`, and then read `store`.
    """

    def __init__(
        self, client: Client, kind: type[R], scope: Scope | None = None, *, timing: Timing | None = None
    ) -> None:
        prepare_decoding(kind)
        self.kind = kind
        self.scope = scope or Scope()
        self.internal: Feed[R] = Feed(kind, self.scope)
        self.store: Store[R] = self.internal.store
        self._timing = timing or Timing()
        self._reflectors = [
            Reflector(client, kind, self.scope, each, self.internal, self._timing) for each in self.internal.namespaces
        ]

    @property
    def skipped(self) -> int:
        """The number of object versions that were skipped because they failed validation or the scope's transform."""
        return self.internal.skipped

    @property
    def has_synced(self) -> bool:
        """Whether the first list has been loaded into the store."""
        return self.internal.synced.is_set()

    @property
    def failure(self) -> Failure | None:
        """The reason why the watch is down, or None while it is up."""
        return next(filter(None, (reflector.failure for reflector in self._reflectors)), None)

    async def synced(self) -> None:
        """Waits until the first list has been loaded into the store."""
        await self.internal.synced.wait()

    async def run(self) -> None:
        """Lists and watches until it is cancelled. It retries after every error."""
        async with asyncio.TaskGroup() as tasks:
            for reflector in self._reflectors:
                tasks.create_task(reflector.run())
            while True:
                await asyncio.sleep(self._timing.resync * random.uniform(0.9, 1.1))
                self.internal.resync()

    def subscribe(self, handler: Handler[R]) -> Callable[[], None]:
        """Calls `handler` for each object in the store and for each later change. Returns a function to unsubscribe.

        Handlers run synchronously on the event loop after the store has changed, so they should only queue work.
        """
        if inspect.iscoroutinefunction(handler):
            raise TypeError("a handler must be a plain function: let it note the key, and do the work in a Controller")
        return self.internal.subscribe(handler)
