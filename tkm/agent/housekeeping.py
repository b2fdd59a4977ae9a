"""Tidies the store in the background: soon after any change, and now and then regardless."""

import asyncio
from collections.abc import Awaitable, Callable

from tkm._waiting import woken_by
from tkm.agent.catalog import Catalog
from tkm.agent.puller import Puller
from tkm.agent.room import Room
from tkm.agent.store import Store
from tkm.agent.volumes import Volumes
from tkm.kube import Logger

_LONGEST_PAUSE = 600

_log = Logger("tkm.agent")


class Housekeeper:
    def __init__(self, store: Store, room: Room, catalog: Catalog, puller: Puller, volumes: Volumes) -> None:
        self._store, self._room, self._catalog = store, room, catalog
        self._puller, self._volumes = puller, volumes

    async def run(self, untidy: asyncio.Event) -> None:
        while True:
            await woken_by(untidy, within=_LONGEST_PAUSE)
            await _do(
                self._volumes.remove_orphans,
                self._store.scrub,
                self._collect,
                self._room.trim,
                self._catalog.save,
                self._store.make_durable,
            )
            await asyncio.sleep(1)  # a burst of changes makes one round

    async def leave(self) -> None:
        """This may be an uninstall, and so the last chance."""
        await _do(self._collect)

    async def _collect(self) -> None:
        if self._catalog.is_current:
            # Whatever the GPUs: a driver that is away for a while should not cost the node its caches.
            orders = self._catalog.orders()
            self._puller.abandon_all_but({order.origin for order in orders if order.is_newest})
            await self._store.collect({order.key for order in orders}, self._volumes.layers())
        await self._store.trim_views(self._volumes.layers)


async def _do(*chores: Callable[[], Awaitable[None]]) -> None:
    for chore in chores:
        try:
            await chore()
        except OSError as error:
            _log.warning("could not tidy the store", error=error)
