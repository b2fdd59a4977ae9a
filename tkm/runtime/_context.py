"""The context that is passed to a reconciler."""

import os
from functools import cached_property

from tkm.informers import Cache
from tkm.kube import Client, Key, Logger, Resource, ResourceWithStatus
from tkm.kube.internal import Json, S
from tkm.runtime._events import Recorder
from tkm.runtime._statuses import Statuses


class Context:
    """The cache, client, logger and Event recorder for one reconcile.

    Whatever a reconcile writes is visible in `cache` before the same object is reconciled again.
    """

    cache: Cache
    """The cached objects of the kinds that the controller declared."""
    client: Client

    def __init__(
        self,
        controller: str,
        key: Key,
        cache: Cache,
        client: Client,
        recorder: Recorder,
        statuses: Statuses,
    ) -> None:
        self.cache, self.client = cache, client
        self._controller = controller
        self._key = key
        self._recorder = recorder
        self._statuses = statuses
        self._applied: dict[str, Json] = {}

    @cached_property
    def log(self) -> Logger:
        """A logger that adds the controller, the object's name and namespace, and a reconcile ID to each line."""
        return Logger(
            "tkm.runtime",
            controller=self._controller,
            namespace=self._key.namespace,
            name=self._key.name,
            reconcile_id=os.urandom(8).hex(),
        )

    async def apply_status(self, obj: ResourceWithStatus[S], status: S) -> None:
        """Writes the object's status with server-side apply. Sends no request if that would change nothing."""
        uid, wanted = obj.metadata.uid, status.to_json()
        current = self._applied.get(uid)
        if current is None:
            current = obj.status.to_json() if obj.status is not None else {}
        if self._statuses.is_needed(obj, current, wanted, self._key):
            await self.client.internal.apply_status(obj, wanted)
            self._applied[uid] = wanted
            self._statuses.note_applied(obj, current, wanted)

    def event(self, obj: Resource, reason: str, note: str, *, warning: bool = False) -> None:
        """Records a Kubernetes Event about `obj`, in the background."""
        self._recorder.event(obj, reason, note, warning=warning)
