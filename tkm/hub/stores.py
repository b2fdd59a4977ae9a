"""Opens the store of each learning cache, in the hub's data directory or in `learning.repository`."""

import asyncio
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from tkm._common.errors import TkmError
from tkm._common.files import bytes_until_eviction, remove_tree
from tkm._common.threads import in_thread
from tkm.api.learning import LearningSpec
from tkm.api.learning import TritonKernelCacheLearning as Learning
from tkm.hub.migration import move_from_directory
from tkm.hub.places import ImagePlace, InDirectory, InRegistry
from tkm.hub.store import CacheStore
from tkm.kube import Logger
from tkm.learned.registry import LearningRegistry

_SPARE_BYTES = 1 << 30

_log = Logger("tkm.hub")


class Stores:
    def __init__(self, root: Path, registry: LearningRegistry | None) -> None:
        """This does blocking I/O."""
        self.root, self.registry = root, registry
        self.opened: dict[str, CacheStore] = {}
        self._to_remove: dict[str, ImagePlace] = {}
        self._lock = asyncio.Lock()
        remove_tree(root / "scratch")
        (root / "scratch").mkdir(parents=True)

    def has_room(self, size: int = 0) -> bool:
        return bytes_until_eviction(self.root) >= _SPARE_BYTES + size

    async def of(self, learning: Learning) -> CacheStore:
        if (name := learning.spec.store_name) not in self.opened:
            async with self._lock:
                if name not in self.opened:
                    store, status = CacheStore(self._place_of(name), self.root / "scratch" / name), learning.current
                    await store.load(status.segments if status else ())
                    await move_from_directory(self.root / "caches" / name, store)
                    self.opened[name] = store
        return self.opened[name]

    def _place_of(self, name: str) -> ImagePlace:
        if self.registry:
            return InRegistry(partial(self.registry.open, name))
        return InDirectory(self.root / "caches" / name / "image")

    async def remove_all_but(self, wanted: Iterable[LearningSpec]) -> None:
        """Removes the stores of deleted caches and of earlier epochs.

        In a registry, it removes only those that this process has opened, because another cluster may share it.
        """
        async with self._lock:
            names = {spec.store_name for spec in wanted}
            on_disk = await in_thread(list, self.root.glob("caches/*"))
            for name in {*self.opened, *(directory.name for directory in on_disk)} - names:
                if store := self.opened.pop(name, None):
                    self._to_remove[name] = store.place
                for parent in ("caches", "scratch"):
                    await in_thread(remove_tree, self.root / parent / name)
            await self.finish_removals()

    async def finish_removals(self) -> None:
        for name, place in list(self._to_remove.items()):
            try:
                await place.remove()
                self._to_remove.pop(name, None)
            except TkmError as error:
                _log.warning("will delete the image of a deleted cache later", tag=name, error=error)
                return
