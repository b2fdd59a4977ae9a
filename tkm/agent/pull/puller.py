"""Pulls trees into the store. Callers that need the same tree share one pull, which continues if they stop waiting."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tkm._common.errors import TkmError
from tkm._common.files import DISK_FULL
from tkm._common.threads import in_thread
from tkm._common.waiting import cancel_all
from tkm.agent.metrics import AgentMetrics
from tkm.agent.pull.credentials import RegistryAccess
from tkm.agent.pull.tree_ref import Origin, TreeRef
from tkm.agent.store.capacity import Capacity, NoSpace, StatedSize
from tkm.agent.store.store import TreeStore
from tkm.agent.store.tree import Damaged, Sizes, StoredTree, link_files
from tkm.images.fetch import Fetcher, Present
from tkm.kube import Logger
from tkm.oci.reference import parse_reference
from tkm.runtime import Backoff

_RETRY = Backoff(first=1, limit=60)

_log = Logger("tkm.agent")


class StoreFailed(TkmError):
    def __init__(self, error: OSError) -> None:
        full = error.errno in DISK_FULL
        super().__init__("the store's disk is full" if full else f"cannot use the store: {error.strerror or error}")
        self.reason = "DiskFull" if full else "StoreFailed"


class Phase(Enum):
    PENDING = auto()
    STORED = auto()
    FAILED = auto()


@dataclass(frozen=True)
class TreeState:
    phase: Phase
    error: TkmError | None = None
    """In the phase FAILED, why the last pull failed."""


class _Failure(NamedTuple):
    error: TkmError
    times: int
    retry_at: float


class Puller:
    def __init__(
        self,
        store: TreeStore,
        capacity: Capacity,
        access: RegistryAccess,
        metrics: AgentMetrics,
        parallel: int,
        on_end: Callable[[], None],
    ) -> None:
        self._store, self._access, self._on_end = store, access, on_end
        self._capacity, self._metrics = capacity, metrics
        self._slots: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(parallel))
        self._pulls: dict[Origin, asyncio.Task[None]] = {}
        self._failures: dict[Origin, _Failure] = {}
        self._uploaded: dict[tuple[str, str], tuple[Path, Collection[str]]] = {}
        """The directory and the files of each layer that this node has packed, by its cache's UID and its digest."""

    async def ensure(self, ref: TreeRef) -> StoredTree:
        """Returns the tree, pulling it first if necessary. A pod is waiting, so this ignores the retry backoff."""
        if self._store.get(ref.key) is None:
            await asyncio.wait([self._start(ref)])
        if tree := self._store.get(ref.key):
            return tree
        failure = self._failures.get(ref.origin)
        raise failure.error.with_traceback(None) if failure else TkmError("the cache changed while it was being pulled")

    def _start(self, ref: TreeRef) -> asyncio.Task[None]:
        def ended(_: object) -> None:
            del self._pulls[origin]
            self._on_end()

        if (origin := ref.origin) not in self._pulls:
            self._pulls[origin] = asyncio.create_task(self._pull(ref))
            self._pulls[origin].add_done_callback(ended)
        return self._pulls[origin]

    async def _pull(self, ref: TreeRef) -> None:
        revision, variant = ref.revision, ref.variant
        log = _log.bind(cache=ref.delivery.spec.cache.key, tree=variant.tree.name, target=variant.target)
        try:
            async with self._slots[parse_reference(revision.repository).registry]:
                started = time.monotonic()
                await self._add(ref)
        except (TkmError, OSError) as error:
            log.warning("could not pull", error=error)
            self._record_failure(ref, error if isinstance(error, TkmError) else StoreFailed(error))
        except Exception as error:
            log.exception("could not pull")
            self._record_failure(ref, TkmError(f"the pull failed with {type(error).__name__}: see the agent's log"))
        else:
            self._failures.pop(ref.origin, None)
            self._metrics.pull_seconds.observe(time.monotonic() - started)
            log.info("pulled", digest=revision.digest)

    async def _add(self, ref: TreeRef) -> None:
        """Starts from a stored tree that has the first layers, unless that is damaged or leaves too little room."""
        if base := next(filter(None, map(self._store.get, ref.base_keys)), None):
            with contextlib.suppress(Damaged, NoSpace), self._store.pinned([base.record.key]):
                return await self._add_over(ref, base)
        return await self._add_over(ref, None)

    async def _add_over(self, ref: TreeRef, base: StoredTree | None) -> None:
        variant = ref.variant
        missing = variant.layers[ref.base_keys[base.record.key] if base else 0 :]
        stated = StatedSize(variant.tree.size, sum(sorted(layer.size for layer in missing)[-2:]))
        await self._capacity.add(ref.key, variant.tree.kind, stated, partial(self._download, ref, base), base)

    async def _download(self, ref: TreeRef, base: StoredTree | None, directory: Path) -> Sizes:
        fetcher = Fetcher(await self._access.open(ref.delivery, ref.revision))
        fetcher.progress = self._metrics.pull_bytes.inc
        present = None
        if base:
            present = Present(ref.base_keys[base.record.key], await self._store.link_files(base, directory))
        elif own := self._uploaded.pop((ref.delivery.spec.cache.uid, ref.variant.layers[0].digest), None):
            present = Present(1, await in_thread(link_files, *own, directory))
        return await fetcher.fetch(ref.variant, directory, open_to_all=True, present=present)

    def note_upload(self, cache_uid: str, digest: str, directory: Path, paths: Collection[str]) -> None:
        """A layer that this node has packed is not downloaded, for as long as its files are there to be linked."""
        self._uploaded[cache_uid, digest] = directory, paths

    def forget_uploads(self, below: Path) -> None:
        self._uploaded = {key: each for key, each in self._uploaded.items() if not each[0].is_relative_to(below)}

    def _record_failure(self, ref: TreeRef, error: TkmError) -> None:
        self._metrics.pull_failures.labels(error.reason).inc()
        times = earlier.times + 1 if (earlier := self._failures.get(ref.origin)) else 1
        self._failures[ref.origin] = _Failure(error, times, time.monotonic() + _RETRY.after(times))

    def prefetch(self, ref: TreeRef) -> float | None:
        """Starts a pull without waiting for it. After a failed pull, returns the seconds until the next retry."""
        if self._store.get(ref.key) is None:
            failure = self._failures.get(ref.origin)
            if failure and (delay := failure.retry_at - time.monotonic()) > 0:
                return delay
            self._start(ref)
        return None

    def state_of(self, ref: TreeRef) -> TreeState:
        if self._store.get(ref.key):
            return TreeState(Phase.STORED)
        if failure := self._failures.get(ref.origin):
            return TreeState(Phase.FAILED, failure.error)
        return TreeState(Phase.PENDING)

    def cancel_all_but(self, wanted: Collection[Origin]) -> None:
        """Cancels the pulls that are neither wanted nor awaited by a pod, and those whose tree is already stored."""
        self._failures = {origin: failure for origin, failure in self._failures.items() if origin in wanted}
        for origin, pull in self._pulls.items():
            is_needed = not self._store.get(origin.key) and (origin in wanted or self._store.is_pinned(origin.key))
            if not is_needed and not pull.cancelling():
                pull.cancel()

    async def stop(self) -> None:
        await cancel_all(self._pulls.values())
