"""Keeps a reconcile from seeing a cache older than its own last write, and from being woken by that write."""

import asyncio
from collections.abc import Callable, Collection, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from tkm.informers import Change, Informer
from tkm.kube import Key, Resource

Expectation = tuple[Informer[Any], Callable[[], bool]]

_WAIT_SECONDS = 5.0
_DELETED = "deleted"


class Step(NamedTuple):
    """An object's change from one resource version to the next."""

    plural: str
    key: Key
    before: str | None
    after: str


def step_of(plural: str, change: Change[Any]) -> Step:
    """The answer to a delete need not have a version, so the start of a deletion has none here."""
    old, new = change.old, change.new
    before = old.metadata.resource_version if old else None
    if new is None or (new.metadata.deletion_timestamp and old and not old.metadata.deletion_timestamp):
        return Step(plural, change.key, before, _DELETED)
    return Step(plural, change.key, before, new.metadata.resource_version)


@dataclass(slots=True)
class Written:
    """The writes of one reconcile."""

    expectations: list[Expectation] = field(default_factory=list)
    status_steps: list[Step] = field(default_factory=list)
    """Its status writes that had a precondition. Only that proves that nobody else had a part in a step."""
    versions: list[tuple[str, Key, str]] = field(default_factory=list)
    """The plural, key and version that each write returned. If it changed nothing, that is someone else's version."""
    latest: dict[str, str] | None = field(default_factory=dict)
    """The version of each UID. It is None once the reconcile has ended."""

    def end(self) -> None:
        self.latest = None

    def are_seen(self) -> bool:
        return all(seen() for _, seen in self.expectations)


_of_reconcile: ContextVar[Written | None] = ContextVar("written", default=None)


def begin_reconcile() -> Written:
    _of_reconcile.set(written := Written())
    return written


def _written() -> Written:
    """What a task writes after the reconcile that started it has ended is a change like any other."""
    written = _of_reconcile.get()
    return Written() if written is None or written.latest is None else written


def _note_version(obj: Resource, version: str) -> Written:
    (written := _written()).versions.append((obj.resource_type.plural, obj.key, version))
    if written.latest is not None and version != _DELETED:
        written.latest[obj.metadata.uid] = version
    return written


class OwnWrites:
    """Observes a task's writes. It blocks them once the lease is lost, and tracks those that are not cached yet."""

    def __init__(
        self,
        name: str,
        fence: Callable[[], None],
        server: str = "",
        informers: Iterable[Informer[Any]] = (),
        temporary: Collection[Informer[Any]] = (),
        on_status_write: Callable[[str], None] = lambda _uid: None,
    ) -> None:
        """`temporary` is a live collection of the informers that come and go while the manager runs."""
        self.name, self._server, self._fence, self._temporary = name, server, fence, temporary
        self._on_status_write = on_status_write
        self._informers: dict[tuple[str, str], list[Informer[Any]]] = {}
        for informer in informers:
            resource_type = informer.kind.resource_type
            self._informers.setdefault((resource_type.group, resource_type.plural), []).append(informer)

    def before_write(self) -> None:
        self._fence()

    def wrote(self, server: str, obj: Resource) -> None:
        self._expect(server, obj, deleted=False)

    def wrote_version(self, server: str, obj: Resource, version: str, stored: Callable[[], Resource]) -> None:
        informers, key = self._informers_of(obj), obj.key
        if server != self._server or self._temporary or any(key not in each.store for each in informers):
            self.wrote(server, stored())  # Only the result shows whether the object has entered an informer's scope.
        else:
            written = _note_version(obj, version)
            written.expectations += [(each, each.internal.expect_version(key, version)) for each in informers]

    def latest_version(self, obj: Resource) -> str:
        return (_written().latest or {}).get(obj.metadata.uid) or obj.metadata.resource_version

    def wrote_status(self, server: str, obj: Resource, before: str, after: str) -> None:
        self._on_status_write(obj.metadata.uid)
        if server != self._server:
            return
        if before != after:
            _written().status_steps.append(Step(obj.resource_type.plural, obj.key, before, after))
        elif versions := _written().versions:
            versions.pop()  # The write changed nothing, so that version is not its own.

    def deleted(self, server: str, obj: Resource) -> None:
        self._expect(server, obj, deleted=True)

    def _expect(self, server: str, obj: Resource, deleted: bool) -> None:
        if server != self._server:
            return
        written = _note_version(obj, _DELETED if deleted else obj.metadata.resource_version)
        for informer in self._informers_of(obj):
            if (seen := informer.internal.expect(obj, deleted)) is not None:
                written.expectations.append((informer, seen))
        for informer in self._temporary:
            is_same_kind = str(informer.kind.resource_type) == str(obj.resource_type)
            if is_same_kind and (seen := informer.internal.expect(obj, deleted)) is not None:
                written.expectations.append((informer, partial(self._is_seen_or_removed, informer, seen)))

    def _informers_of(self, obj: Resource) -> list[Informer[Any]]:
        resource_type = obj.resource_type
        return self._informers.get((resource_type.group, resource_type.plural), [])

    def _is_seen_or_removed(self, informer: Informer[Any], seen: Callable[[], bool]) -> bool:
        return seen() or informer not in self._temporary


class UnseenWrites:
    """For each key, the writes of its last reconcile that may not be in the cache yet."""

    def __init__(self) -> None:
        self._by_key: dict[Key, Written] = {}
        self.of = self._by_key.get
        self._sweep_at = 256

    def add(self, key: Key, written: Written) -> None:
        if not written.expectations:
            self._by_key.pop(key, None)
            return
        if len(self._by_key) >= self._sweep_at:  # Without a sweep, keys that are never reconciled again would pile up.
            for seen in [key for key, each in self._by_key.items() if each.are_seen()]:
                del self._by_key[seen]
            self._sweep_at = 2 * len(self._by_key) + 256
        self._by_key[key] = written

    def are_seen(self, key: Key) -> bool:
        return (written := self._by_key.get(key)) is None or written.are_seen()

    async def wait_for(self, key: Key) -> bool:
        """Waits for the key's writes to reach the cache. Returns False on a timeout, so that the worker can move on."""
        try:
            async with asyncio.timeout(_WAIT_SECONDS):
                for informer, seen in self._by_key[key].expectations:
                    await informer.internal.until(seen)
        except TimeoutError:
            return False
        return True
