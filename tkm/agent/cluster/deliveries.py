"""The Deliveries and this Node. A copy is saved on disk, so that the agent can serve while the API server is down."""

import asyncio
from pathlib import Path

from tkm._common.files import write_atomically
from tkm._common.threads import in_thread
from tkm.agent.pull.tree_ref import TreeRef, all_refs
from tkm.api.core import Node
from tkm.api.delivery import TritonKernelCacheDelivery as Delivery
from tkm.api.names import delivery_name
from tkm.informers import Informer, Scope
from tkm.kube import Key, Model


def scope_of_node(name: str) -> Scope:
    return Scope(fields={"metadata.name": name})


def relevant_fields(node: Node | None) -> object:
    """Returns the fields that GPUs and caches are selected by, so that a Node's other, frequent changes are ignored."""
    return node and (node.metadata.labels, node.metadata.annotations, node.status)


class _Snapshot(Model):
    node: Node | None = None
    deliveries: dict[str, Delivery] = {}


class DeliveryCache:
    def __init__(self, directory: Path, deliveries: Informer[Delivery], node: Informer[Node]) -> None:
        self._file = directory / "catalog.json"
        self._deliveries, self._node = deliveries, node
        self._saved = _Snapshot()
        self._tree_refs: list[TreeRef] | None = None
        self._changed = asyncio.Event()
        deliveries.subscribe(lambda _: self._on_change())

    def load(self) -> None:
        """Reads the saved copy, if there is a valid one. This does blocking I/O."""
        try:
            self._saved = _Snapshot.model_validate_json(self._file.read_bytes())
        except (OSError, ValueError):
            return

    @property
    def is_current(self) -> bool:
        return self._deliveries.has_synced and self._node.has_synced

    @property
    def is_reachable(self) -> bool:
        """True if the API server is answering, as far as the watches show."""
        return self.is_current and not self._deliveries.failure

    def node(self) -> Node | None:
        return next(iter(self._node.store.list()), None) if self._node.has_synced else self._saved.node

    def deliveries(self) -> list[Delivery]:
        return self._deliveries.store.list() if self._deliveries.has_synced else list(self._saved.deliveries.values())

    def refs(self) -> list[TreeRef]:
        """Returns every tree of every Delivery. The list is cached, since the cleanup after each mount needs it."""
        if self._tree_refs is None:
            self._tree_refs = [ref for delivery in self._deliveries.store.list() for ref in all_refs(delivery)]
        return self._tree_refs

    def find(self, name: str, namespace: str) -> Delivery | None:
        """Returns the Delivery of the namespace's own cache, or else of a cluster-scoped cache that it may use."""
        if own := self._get(Key(name, namespace)):
            return own
        shared = self._get(Key(name))
        return shared if shared and shared.spec.is_open_to(namespace) else None

    async def changed(self) -> None:
        await self._changed.wait()

    async def synced_or_unreachable(self) -> None:
        """Waits until the informers have synced or failed.

        The saved copy may list a revision that was withdrawn while the agent was down, so it should be used only if
        the API server is unreachable.
        """
        while not self.is_current and not (self._deliveries.failure or self._node.failure):  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    async def save(self) -> None:
        deliveries = {each.metadata.name: each for each in self.deliveries()}
        # Validation is skipped because this runs after every mount.
        snapshot = _Snapshot.model_construct(node=self.node(), deliveries=deliveries)
        if (deliveries, relevant_fields(snapshot.node)) != (self._saved.deliveries, relevant_fields(self._saved.node)):
            await in_thread(lambda: write_atomically(self._file, snapshot.model_dump_json().encode()))
        self._saved = snapshot  # Replace an equal snapshot too: identical objects are much faster to compare.

    def _get(self, cache: Key) -> Delivery | None:
        name = delivery_name(cache)
        found = (
            self._deliveries.store.get(Key(name)) if self._deliveries.has_synced else self._saved.deliveries.get(name)
        )
        return found if found and found.spec.cache.key == cache else None

    def _on_change(self) -> None:
        self._tree_refs = None
        self._changed.set()
        self._changed = asyncio.Event()
