"""Decides which of a controller's status writes can be left out, because they would change nothing."""

from collections.abc import Callable, Mapping
from typing import Any

from tkm.informers import Change, Informer
from tkm.kube import Key, Resource, ResourceWithStatus
from tkm.kube.internal import Json


class Statuses:
    def __init__(self, informers: Mapping[type[Resource], Informer[Any]], wake: Callable[[Key], None] | None) -> None:
        """`wake` queues a key. It is needed only if other controllers may write the same statuses."""
        self._informers, self._wake = informers, wake
        self._applied: dict[str, Json] = {}
        """By UID, what was last applied to each object whose stored status has other fields too."""
        self._unclaimed: dict[str, Key] = {}
        """By UID, the reconciled key for each object whose status was right without a write.

        Its fields may belong to the program's plain field manager, and another controller's write then removes them.
        """

    def is_needed(self, obj: Resource, current: Json, wanted: Json, reconciled: Key) -> bool:
        if wanted == current:
            self._note_unclaimed(obj, reconciled)
            return False
        # Extra fields in the stored status may be defaults, another field manager's, or our own old fields that
        # must now be removed. The write is safe to skip only if we have already applied this exact status.
        return not (self._applied.get(obj.metadata.uid) == wanted and _contains(current, wanted))

    def note_applied(self, obj: Resource, before: Json, wanted: Json) -> None:
        if before and _contains(before, wanted):
            self._applied[obj.metadata.uid] = wanted

    def forget(self, uid: str) -> None:
        self._applied.pop(uid, None)
        self._unclaimed.pop(uid, None)

    def on_change(self, change: Change[Any]) -> None:
        old, new = change.old, change.new
        if old is None:
            return
        if new is None:
            self.forget(old.metadata.uid)
        elif self._wake and (uid := old.metadata.uid) in self._unclaimed and not _contains(_of(new), _of(old)):
            self._wake(self._unclaimed.pop(uid))

    def _note_unclaimed(self, obj: Resource, reconciled: Key) -> None:
        if self._wake and (informer := self._informers.get(type(obj))) and (cached := informer.store.get(obj.key)):
            self._unclaimed[obj.metadata.uid] = reconciled
            if cached is not obj:  # It may have changed during the reconcile.
                self.on_change(Change(obj.key, obj, cached))


def _of(obj: Resource) -> Json:
    return obj.status.to_json() if isinstance(obj, ResourceWithStatus) and obj.status is not None else {}


def _contains(whole: object, part: object) -> bool:
    if isinstance(whole, dict) and isinstance(part, dict):
        return all(key in whole and _contains(whole[key], value) for key, value in part.items())
    if isinstance(whole, list) and isinstance(part, list):
        rest = iter(whole)
        return all(any(_contains(candidate, item) for candidate in rest) for item in part)
    return whole == part
