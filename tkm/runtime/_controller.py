"""Declares a controller: its kind, its reconcile function, and the changes that trigger a reconcile."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

from tkm.informers import Cache, Change, Index, Scope
from tkm.kube import Key, Resource
from tkm.kube.internal import R, type_of
from tkm.runtime._context import Context
from tkm.runtime._predicates import Predicate
from tkm.runtime._queue import Backoff

Other = TypeVar("Other", bound=Resource)


@dataclass(frozen=True)
class Requeue:
    """Returned by a reconciler that succeeded, and wants to run again within `after` seconds."""

    after: float


class TerminalError(Exception):
    """Raised by a reconciler when retrying cannot help. The next change runs it again."""


def checked(result: object) -> Requeue | None:
    if result is None or isinstance(result, Requeue):
        return result
    raise TerminalError(f"a reconciler returns None or Requeue(after=...), not {result!r}")


class Trigger:
    """Requests reconciles when something changes outside Kubernetes.

    Pass it to `Controller.triggered_by`, and call `fire` from the manager's event loop.
    """

    def __init__(self) -> None:
        self.internal: list[Callable[[Key | None], None]] = []  # The running controllers add their listeners.

    def fire(self, key: Key | None = None) -> None:
        """Queues a reconcile of the object with this key, or of all objects if `key` is None.

        A controller that has not started yet ignores the call, because it reconciles every object when it starts.
        """
        for listener in self.internal:
            listener(key)


Reconciler = Callable[[R, Context], Awaitable[Requeue | None]]
Mapper = Callable[[R, Cache], Iterable[Key | Resource]]
ChangeMapper = Callable[[Change[R], Cache], Iterable[Key | Resource]]


@dataclass(frozen=True)
class EventSource:
    kind: type[Resource]
    mapper: ChangeMapper[Any] | None  # None means that the changed object itself is reconciled.
    when: Predicate[Any] | None
    delay: float = 0


@dataclass
class Definition(Generic[R]):
    """A `Controller`'s configuration, which the manager reads to run it."""

    kind: type[R]
    name: str
    reconcile: Reconciler[R]
    gone: Callable[[Key, Context], Awaitable[None]] | None
    workers: int
    timeout: float | None
    backoff: Backoff
    leader_only: bool
    sources: list[EventSource]
    scopes: dict[type[Resource], Scope] = field(default_factory=dict)
    indexes: list[Index[Any]] = field(default_factory=list)
    triggers: list[tuple[Trigger, float]] = field(default_factory=list)
    finalizer: tuple[str, Reconciler[R]] | None = None


class Controller(Generic[R]):
    """Calls `reconcile` with the latest state of each object of `kind`, whenever the object may need work.

    One object is never reconciled by two workers at once, and what a reconcile writes to the object's status causes no
    further reconcile. If `reconcile` raises, it is retried with `backoff`. `scope` limits which objects are watched,
    `when` filters their changes, and `timeout` limits each reconcile, in seconds.

    `gone(key, ctx)` is called for an object that no longer exists, but a deletion can be missed, so use `finalizes` for
    cleanup that must happen. Only the replica that holds the manager's Lease runs the controller, unless `leader_only`
    is False.
    """

    def __init__(
        self,
        kind: type[R],
        reconcile: Reconciler[R],
        *,
        name: str | None = None,
        workers: int = 1,
        scope: Scope | None = None,
        when: Predicate[R] | None = None,
        gone: Callable[[Key, Context], Awaitable[None]] | None = None,
        timeout: float | None = None,
        backoff: Backoff | None = None,
        leader_only: bool = True,
    ) -> None:
        if workers < 1:
            raise ValueError("a controller needs at least one worker")
        self.kind = kind
        self.name = name or type_of(kind).kind.lower()
        sources = [EventSource(kind, None, when)]
        self.internal = Definition(
            kind, self.name, reconcile, gone, workers, timeout, backoff or Backoff(), leader_only, sources
        )
        self.reads(kind, scope=scope)

    def reads(self, kind: type[Resource], *, scope: Scope | None = None) -> Self:
        """Makes objects of `kind` readable through `ctx.cache`. Changes to them do not trigger a reconcile."""
        type_of(kind)
        declared = self.internal.scopes.setdefault(kind, scope or Scope())
        if scope is not None and scope != declared:
            raise ValueError(
                f"{self.name} already has {kind.__name__} with {declared}: subclass the model for a second scope"
            )
        return self

    def watches(
        self,
        kind: type[Other],
        affected: Mapper[Other],
        *,
        scope: Scope | None = None,
        when: Predicate[Other] | None = None,
        delay: float = 0,
    ) -> Self:
        """Watches another kind, and reconciles the objects or keys that `affected(obj, cache)` returns.

        `affected` is called for both the old and the new state of a changed object. With `delay`, changes within that
        many seconds are batched into one reconcile.
        """

        def before_and_after(change: Change[Other], cache: Cache) -> list[Key | Resource]:
            return [each for obj in (change.old, change.new) if obj is not None for each in affected(obj, cache)]

        self.internal.sources.append(EventSource(kind, before_and_after, when, delay))
        return self.reads(kind, scope=scope)

    def watches_changes(
        self, kind: type[Other], affected: ChangeMapper[Other], *, scope: Scope | None = None, delay: float = 0
    ) -> Self:
        """Watches another kind, and reconciles the objects or keys that `affected(change, cache)` returns.

        Use it instead of `watches` when the affected objects depend on the difference between the old and the new
        state.
        """
        self.internal.sources.append(EventSource(kind, affected, None, delay))
        return self.reads(kind, scope=scope)

    def owns(
        self,
        kind: type[Other],
        *,
        scope: Scope | None = None,
        when: Predicate[Other] | None = None,
        any_owner: bool = False,
    ) -> Self:
        """Watches `kind`, and reconciles the controlling owner of each object that changes.

        With `any_owner=True`, owners that are not the controller are reconciled too.
        """
        ours = type_of(self.kind)
        if ours.namespaced and not type_of(kind).namespaced:
            raise ValueError(f"a namespaced {ours.kind} cannot own a cluster-scoped {kind.__name__}: use watches()")

        def owners(obj: Other, _: Cache) -> list[Key]:
            return [
                Key(owner.name, obj.metadata.namespace if ours.namespaced else None)
                for owner in obj.metadata.owner_references
                if (any_owner or owner.controller) and ours.is_of(owner)
            ]

        return self.watches(kind, owners, scope=scope, when=when)

    def indexes(self, index: Index[Any]) -> Self:
        """Adds an index to the cache, for use with `ctx.cache.lookup(index, value)`."""
        self.internal.indexes.append(index)
        return self

    def triggered_by(self, trigger: Trigger, *, delay: float = 0) -> Self:
        """Reconciles when `trigger` fires. With `delay`, firings within that many seconds are batched into one."""
        self.internal.triggers.append((trigger, delay))
        return self

    def finalizes(self, finalizer: str, cleanup: Reconciler[R]) -> Self:
        """Adds `finalizer` to each object, and calls `cleanup` instead of `reconcile` once the object is being deleted.

        The finalizer is removed when `cleanup` returns None. `cleanup` may be called more than once. If the scope has a
        selector, each object also gets a label, so that it is cleaned up even after it has left the scope. Shards may
        share a finalizer if their scopes do not overlap. An object outside the scope is not cleaned up if it no longer
        fits its model, if the selector has changed, or if it lost the label while no operator ran.

        The API server ignores a finalizer that is added while it handles a delete, so an object that is deleted within
        milliseconds of its first reconcile can miss its cleanup. A delete with `if_unchanged=True` prevents that.
        """
        if "/" not in finalizer:
            raise ValueError(f"the finalizer {finalizer!r} needs a domain, as in example.com/{finalizer}")
        self.internal.finalizer = finalizer, cleanup
        return self
