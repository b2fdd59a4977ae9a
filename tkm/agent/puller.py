"""Fetches trees into the store: each once, however many ask, and whether or not they keep waiting."""

import asyncio
import errno
from collections.abc import Callable, Collection

from tkm._errors import TkmError
from tkm.agent.store import Store, StoredTree, tree_key
from tkm.api._delivery import Revision
from tkm.api._delivery import TritonKernelCacheDelivery as Delivery
from tkm.images.fetch import fetch_tree
from tkm.images.model import Variant
from tkm.kube import Logger
from tkm.oci.client import Registries
from tkm.oci.reference import parse_reference

_log = Logger("tkm.agent")


class StoreFailed(TkmError):
    def __init__(self, error: OSError) -> None:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        super().__init__("the store's disk is full" if full else f"cannot use the store: {error.strerror or error}")
        self.reason = "DiskFull" if full else "StoreFailed"


class Puller:
    def __init__(self, store: Store, registries: Registries, parallel: int, changed: Callable[[], None]) -> None:
        self.failures: dict[str, TkmError] = {}
        """By tree, why its last pull failed."""
        self._store, self._registries, self._changed = store, registries, changed
        self._slots = asyncio.Semaphore(parallel)
        self._pulls: dict[str, asyncio.Task[None]] = {}

    async def ensure(self, delivery: Delivery, revision: Revision, variant: Variant) -> StoredTree:
        key = tree_key(delivery.spec.cache.namespace, variant)
        if self._store.get(key) is None:
            if key not in self._pulls:
                self._pulls[key] = asyncio.create_task(self._pull(key, delivery, revision, variant))
                self._pulls[key].add_done_callback(lambda _: self._ended(key))
            await asyncio.wait([self._pulls[key]])
        if tree := self._store.get(key):
            return tree
        failure = self.failures.get(key) or TkmError("the cache changed while it was being pulled")
        raise failure.with_traceback(None)

    def abandon_all_but(self, wanted: Collection[str]) -> None:
        self.failures = {key: failure for key, failure in self.failures.items() if key in wanted}
        for key, pull in self._pulls.items():
            if key not in wanted and not self._store.is_pinned(key) and not pull.cancelling():
                pull.cancel()

    async def stop(self) -> None:
        pulls = list(self._pulls.values())
        for pull in pulls:
            pull.cancel()
        await asyncio.gather(*pulls, return_exceptions=True)

    def _ended(self, key: str) -> None:
        del self._pulls[key]
        self._changed()

    async def _pull(self, key: str, delivery: Delivery, revision: Revision, variant: Variant) -> None:
        log = _log.bind(cache=delivery.spec.cache.key, tree=variant.tree.name, target=variant.target)
        try:
            async with self._slots, self._store.adding(key, variant.tree.kind) as directory:
                repository = self._registries.open(parse_reference(revision.repository).at(revision.digest))
                await fetch_tree(repository, variant, directory, open_to_all=True)
        except (TkmError, OSError) as error:
            self.failures[key] = error if isinstance(error, TkmError) else StoreFailed(error)
            log.warning("could not pull", error=self.failures[key])
        except Exception as error:
            self.failures[key] = TkmError(f"the pull failed with {type(error).__name__}: see the agent's log")
            log.exception("could not pull")
        else:
            self.failures.pop(key, None)
            log.info("pulled", digest=revision.digest)
