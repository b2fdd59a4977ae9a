"""Adds a controller's finalizer to its objects, and removes it after their cleanup."""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Generic

from tkm.informers import Change, Informer, Scope
from tkm.informers.internal import SharedInformers
from tkm.kube import Client, Key, ObjectMeta, Resource
from tkm.kube.internal import R
from tkm.runtime._context import Context
from tkm.runtime._controller import Reconciler, Requeue, checked


class Finalizer(Generic[R]):
    def __init__(self, name: str, cleanup: Reconciler[R], client: Client) -> None:
        self._name, self._cleanup, self._client = name, cleanup, client
        self.informers: list[Informer[Any]] = []
        """Those that it needs besides the controller's."""

    def start(self, wake: Callable[[Change[R]], None], undo: ExitStack) -> None:
        """Subscribes to its informers."""

    async def add_to(self, obj: R) -> R:
        """This comes before the first side effect, or an early delete would skip the cleanup."""
        return await self._client.add_finalizer(obj, self._name)

    async def clean_up(self, obj: R, ctx: Context) -> Requeue | None:
        if self._name not in obj.metadata.finalizers:
            return None
        if (requeue := checked(await self._cleanup(obj, ctx))) is None:
            await self._client.remove_finalizer(obj, self._name)
        return requeue

    async def look_outside_scope(self, key: Key, ctx: Context) -> Requeue | None:
        """Called for a key that the controller's informer does not have."""
        return None


class ScopedFinalizer(Finalizer[R]):
    """An object can leave a scope that has a selector, even while no operator runs, and it keeps the finalizer.

    So each object also gets a label, by which a second watch sees its deletion. The label's value identifies the scope,
    so that of several shards with one finalizer, only the last that had the object cleans up.
    """

    def __init__(
        self, name: str, cleanup: Reconciler[R], client: Client, in_scope: Informer[R], shared: SharedInformers
    ) -> None:
        super().__init__(name, cleanup, client)
        self._kind, self._in_scope, self._scope = in_scope.kind, in_scope, in_scope.scope
        domain, _, own = name.partition("/")
        self._label = f"{domain}/{own[:57]}-scope"
        self._mark = hashlib.sha256(f"{self._scope.labels} {self._scope.fields}".encode()).hexdigest()[:12]
        marked = Scope(
            namespaces=self._scope.namespaces or None, labels={self._label: self._mark}, transform=_identity_of
        )
        self._marked = shared.get(self._kind, marked)
        self.informers = [self._marked]
        self._departed: set[Key] = set()
        """The objects that had the finalizer when a watch last saw them."""

    def start(self, wake: Callable[[Change[R]], None], undo: ExitStack) -> None:
        def on_change(change: Change[R]) -> None:
            if change.new is None and change.old and self._name in change.old.metadata.finalizers:
                self._departed.add(change.key)
                wake(change)
            elif change.new and change.new.metadata.deletion_timestamp and change.key not in self._in_scope.store:
                wake(change)

        for informer in (self._in_scope, self._marked):
            undo.callback(informer.subscribe(on_change))

    async def add_to(self, obj: R) -> R:
        self._departed.discard(obj.key)
        if obj.key not in self._marked.store:
            obj = await self._add_mark(obj)
        return await super().add_to(obj)

    async def look_outside_scope(self, key: Key, ctx: Context) -> Requeue | None:
        marked = self._marked.store.get(key)
        if key not in self._departed and not (marked and marked.metadata.deletion_timestamp):
            return None
        requeue = None
        # A list needs no permission beyond the informer's.
        for obj in await self._client.list(self._kind, namespace=key.namespace, fields={"metadata.name": key.name}):
            if self._name not in obj.metadata.finalizers:
                continue
            if (mark := obj.metadata.labels.get(self._label)) is None:  # Someone has replaced all of its labels.
                await self._add_mark(obj)
            elif mark == self._mark and obj.metadata.deletion_timestamp:
                requeue = await self.clean_up(self._scope.transform(obj) if self._scope.transform else obj, ctx)
        self._departed.discard(key)
        return requeue

    async def _add_mark(self, obj: R) -> R:
        metadata = {"uid": obj.metadata.uid, "labels": {self._label: self._mark}}
        return await self._client.patch(obj, {"metadata": metadata})


def finalizer_for(
    name: str, cleanup: Reconciler[R], client: Client, informer: Informer[R], shared: SharedInformers
) -> Finalizer[R]:
    can_be_left = str(informer.scope.labels) or informer.scope.fields.keys() - {"metadata.name", "metadata.namespace"}
    return ScopedFinalizer(name, cleanup, client, informer, shared) if can_be_left else Finalizer(name, cleanup, client)


def _identity_of(obj: Resource) -> Resource:
    kept = "name", "namespace", "uid", "resource_version", "deletion_timestamp", "finalizers"
    return Resource(metadata=ObjectMeta(**{name: getattr(obj.metadata, name) for name in kept}))
