"""Keeps a spool and a `HubSync` for each learning cache that this node has served."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from tkm._common.files import remove_tree
from tkm._common.threads import in_thread
from tkm._common.waiting import cancel_all
from tkm.agent.cluster.deliveries import DeliveryCache
from tkm.agent.learning.hub_sync import HubSync
from tkm.agent.learning.spool import Spool
from tkm.api.delivery import TritonKernelCacheDelivery as Delivery
from tkm.kube import Logger

_log = Logger("tkm.agent")


class HubSyncs:
    def __init__(self, root: Path, cache: DeliveryCache, new_sync: Callable[[Spool, Delivery], HubSync]) -> None:
        self._root, self._cache, self._new_sync = root, cache, new_sync
        self._spools: dict[str, Spool] = {}
        self._running: dict[str, tuple[HubSync, asyncio.Task[None]]] = {}

    def load(self) -> None:
        """Takes over an earlier agent's spools. This does blocking I/O."""
        for directory in self._root.glob("*"):
            self._spools[directory.name] = spool = Spool(directory)
            spool.load()

    def spooled_bytes(self) -> int:
        return sum(each.size for each in list(self._spools.values()))

    def held_trees(self) -> set[str]:
        """Returns the segments that must stay in the store, even if no Delivery lists them any more."""
        return {key for spool in self._spools.values() for key in spool.holdings.trees}

    def has_batches_of(self, pod_uid: str) -> bool:
        teachers = (batch.teacher for spool in self._spools.values() for batch in list(spool.batches.values()))
        return any(teacher and teacher.id.startswith(f"{pod_uid}/") for teacher in teachers)

    def of(self, delivery: Delivery, tasks: asyncio.TaskGroup) -> HubSync | None:
        """Starts the cache's sync in `tasks`, unless it is running. Returns None if the cache does not learn."""
        if (name := _spool_name(delivery)) is None:
            return None
        if name not in self._running:
            spool = self._spools.setdefault(name, Spool(self._root / name))
            hub_sync = self._new_sync(spool, delivery)
            self._running[name] = hub_sync, tasks.create_task(hub_sync.run())
        (hub_sync := self._running[name][0]).delivery = delivery
        return hub_sync

    async def follow_deliveries(self, tasks: asyncio.TaskGroup) -> None:
        current = {name: each for each in self._cache.deliveries() if (name := _spool_name(each))}
        for hub_sync in filter(None, (self.of(current[name], tasks) for name in self._spools.keys() & current.keys())):
            hub_sync.changed.set()
        paused = {each.spec.cache.uid for each in self._cache.deliveries() if each.spec.is_learning_paused}
        for name in self._spools.keys() - current.keys() if self._cache.is_current else ():
            running = self._running.pop(name, None)
            await cancel_all([running[1]] if running else [])
            try:
                if name.partition(".")[0] not in paused:
                    await in_thread(remove_tree, self._spools.pop(name).directory)
            except OSError as error:
                _log.warning("could not remove a spool", error=error)


def _spool_name(delivery: Delivery) -> str | None:
    spec = delivery.spec
    return f"{spec.cache.uid}.{spec.learned.epoch}" if spec.learned else None
