"""Keeps the store within its size limit and its disk from filling up, by evicting trees that no pod uses.

A tree's size is the disk blocks that its files take, both when it is admitted and when the store is trimmed. Files
that it shares with its base count once. The size that an image states is only an estimate, used until the tree has been
unpacked once. The measured size is remembered, so a tree that does not fit is refused without another download until
there is room for it.
"""

import asyncio
import errno
import shutil
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tkm._common.errors import ReasonedError
from tkm._common.threads import in_thread
from tkm.agent.metrics import AgentMetrics
from tkm.agent.store.store import Fill, TreeStore
from tkm.agent.store.tree import Sizes, StoredTree, disk_usage


class NoSpace(ReasonedError):
    """A tree does not fit. The reason is StoreFull or DiskFull."""


class StatedSize(NamedTuple):
    """What an image says about a tree, in bytes. It may be wrong."""

    unpacked: int
    downloads: int
    """The layers that are on the store's disk at one time: one that is unpacked, and one that is downloaded."""


class TreeUsage(NamedTuple):
    """What eviction needs to know about a stored tree."""

    key: str
    size: int
    last_used: float
    is_current: bool
    """True if this node prefetches the tree, and so would pull it again."""
    in_use: bool
    """True if a volume uses the tree or is about to."""


@dataclass(eq=False)
class _Reservation:
    """Space that is set aside for a pull in progress."""

    key: str
    size: int


class Capacity:
    """Keeps the store within its size limit, by evicting the trees that are least needed.

    `current` returns the keys of the trees that this node prefetches. `mounted` returns the directories in use.
    """

    def __init__(
        self,
        store: TreeStore,
        limit: int,
        current: Callable[[], Collection[str]],
        mounted: Callable[[], Collection[Path]],
        metrics: AgentMetrics,
    ) -> None:
        self._store = store
        self.limit = limit
        self._current = current
        self._mounted = mounted
        self._metrics = metrics
        self._lock = asyncio.Lock()
        self._reservations: set[_Reservation] = set()
        self._measured: dict[str, int] = {}
        self._measured_over_base: dict[str, int] = {}
        self._filled_disk_at: dict[str, int] = {}  # How many bytes a tree's pull had taken when the disk ran out.
        metrics.store_limit.set(limit)
        metrics.store_bytes.set_function(self._used)
        metrics.disk_free.set_function(lambda: (disk := shutil.disk_usage(store.root)).free / disk.total)

    async def add(self, key: str, kind: str, stated: StatedSize, fill: Fill, base: StoredTree | None = None) -> None:
        """Adds a tree to the store if it fits, and raises NoSpace if not. `fill` is called only if it may fit."""

        async def fill_and_note_full_disk(directory: Path) -> Sizes:
            try:
                return await fill(directory)
            except OSError as error:
                if error.errno == errno.ENOSPC:
                    self._filled_disk_at[key] = await in_thread(disk_usage, directory) + stated.downloads
                raise

        measured = self._measured_over_base if base else self._measured
        estimate = max(stated.unpacked - (base.record.size if base else 0), 0)
        reservation = await self._reserve(key, measured.get(key, estimate))
        try:
            await self._store.add(key, kind, fill_and_note_full_disk, partial(self._admit, reservation, measured), base)
        finally:
            self._reservations.remove(reservation)

    async def trim(self) -> None:
        """Evicts what it can if the store is over its limit, as happens when the limit is lowered."""
        async with self._lock:
            while victims := choose_evictions(self._usage(), self._used() - self.limit):
                await self._evict(victims)

    def forget_all_but(self, keys: Collection[str]) -> None:
        """Forgets the sizes of trees that no cache has any more."""
        for sizes in (self._measured, self._measured_over_base, self._filled_disk_at):
            for key in sizes.keys() - keys:
                del sizes[key]

    async def _reserve(self, key: str, size: int) -> _Reservation:
        async with self._lock:
            spare = await in_thread(spare_bytes, self._store.root)
            over_disk = self._reserved() + max(size, self._filled_disk_at.get(key, 0)) - spare
            await self._make_room(key, size, over_disk, self._used() + self._reserved() + size - self.limit)
            self._reservations.add(reservation := _Reservation(key, size))
        return reservation

    async def _admit(self, reservation: _Reservation, measured: dict[str, int], size: int) -> None:
        """Checks an unpacked tree again, by its measured size, before it enters the store."""
        measured[reservation.key] = size
        if (extra := size - reservation.size) > 0:
            async with self._lock:
                over_disk = -await in_thread(spare_bytes, self._store.root)  # The tree is on disk already.
                over_limit = self._used() + self._reserved() + extra - self.limit
                await self._make_room(reservation.key, size, over_disk, over_limit)
                reservation.size = size

    async def _make_room(self, key: str, size: int, over_disk: int, over_limit: int) -> None:
        if (shortfall := max(over_disk, over_limit)) <= 0:
            return
        candidates = self._usage()
        # Only a waiting pod may evict a current tree. Otherwise two prefetched trees would keep evicting each other.
        if not self._store.is_pinned(key):
            candidates = [tree for tree in candidates if not tree.is_current]
        victims = choose_evictions(candidates, shortfall)
        if sum(tree.size for tree in victims) >= shortfall:
            before = self._used()
            await self._evict(victims)
            freed = before - self._used()  # A base frees only the files that no remaining tree shares.
            await self._make_room(key, size, over_disk - freed, over_limit - freed)
        elif over_disk > over_limit:
            raise NoSpace("DiskFull", "the store's disk is full")
        else:
            raise NoSpace(
                "StoreFull", f"the node's store has no room within agent.storeSize for a tree of {size} bytes"
            )

    async def _evict(self, victims: Collection[TreeUsage]) -> None:
        if victims:
            self._measured.update(
                {each.key: tree.record.size for each in victims if (tree := self._store.get(each.key))}
            )
            self._metrics.evictions.inc(len(victims))
            await self._store.evict([tree.key for tree in victims])

    def _usage(self) -> list[TreeUsage]:
        current = self._current()
        mounted = {directory for layer in self._mounted() for directory in layer.parents[:2]}
        return [
            TreeUsage(
                key=tree.record.key,
                size=self._store.size_of(tree),
                last_used=tree.last_used,
                is_current=tree.record.key in current,
                in_use=tree.directory in mounted or self._store.is_pinned(tree.record.key),
            )
            for tree in self._store.trees()
        ]

    def _used(self) -> int:
        return sum(map(self._store.size_of, self._store.trees()))

    def _reserved(self) -> int:
        return sum(reservation.size for reservation in self._reservations)


def choose_evictions(trees: Iterable[TreeUsage], shortfall: int) -> list[TreeUsage]:
    """Returns the unused trees to evict to free `shortfall` bytes, or all of them if they free less.

    Trees that are not current go first, and within each group the least recently used.
    """
    victims = []
    for tree in sorted(trees, key=lambda tree: (tree.is_current, tree.last_used)):
        if shortfall > 0 and not tree.in_use:
            victims.append(tree)
            shortfall -= tree.size
    return victims


def spare_bytes(directory: Path) -> int:
    """Returns the disk's free bytes less a margin, since a pod crashes if it cannot write to its volume.

    This does blocking I/O.
    """
    disk = shutil.disk_usage(directory)
    return disk.free - min(disk.total // 50, 256 << 20)
