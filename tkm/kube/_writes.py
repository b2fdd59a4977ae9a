"""Lets the runtime observe and block a task's writes, whichever client the task uses."""

import re
from collections.abc import Callable, Collection
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol
from urllib.parse import unquote

from tkm.kube._meta import ObjectMeta
from tkm.kube._resource import Resource, ResourceType, kind_for

_LONGEST_FIELD_MANAGER = 128


class StatusOwner(NamedTuple):
    """Each controller applies statuses as a field manager of its own, or they would erase each other's fields."""

    controller: str
    all_controllers: Collection[str]

    def field_manager(self, program: str, controller: str | None = None) -> str:
        if len(self.all_controllers) == 1:
            return program
        return f"{program}/{controller or self.controller}"[-_LONGEST_FIELD_MANAGER:]

    def is_abandoned(self, field_manager: str, program: str) -> bool:
        """Returns True for a name that the program used before its controllers were added, renamed or removed."""
        is_ours = f"{field_manager}/".startswith(f"{program}/")
        return is_ours and all(field_manager != self.field_manager(program, each) for each in self.all_controllers)


class WriteObserver(Protocol):
    status_owner: StatusOwner | None

    def before_write(self) -> None:
        """Raises to block the write. It is called after the connection is open, just before the request is sent."""

    def wrote(self, server: str, obj: Resource) -> None:
        """Reports a successful write. `obj` is the object as the server stored it."""

    def wrote_version(self, server: str, obj: Resource, version: str, stored: Callable[[], Resource]) -> None:
        """Reports a write to `obj` whose result has not been decoded. `stored()` decodes it."""

    def wrote_status(self, server: str, obj: Resource, before: str, after: str) -> None:
        """Also reports the resource versions around a write to the status, if `before` was its precondition."""

    def deleted(self, server: str, obj: Resource) -> None:
        """Reports a delete. `obj` is the object that the caller passed."""


write_observer: ContextVar[WriteObserver | None] = ContextVar("write_observer", default=None)

_OBJECT_PATH = re.compile(r"/(?:api|apis/([^/]+))/([^/]+)(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+))?(?:/([^/]+))?")


def report_request(observer: WriteObserver, server: str, method: str, path: str, answer: Any) -> None:
    """Reports a write that was sent to a bare path, if it changed stored objects."""
    path, _, query = path.partition("?")
    if "dryRun=" in query or not isinstance(answer, dict) or not (parts := _OBJECT_PATH.fullmatch(path)):
        return
    group, version, namespace, plural, name, subresource = parts.groups()
    kind = kind_for(ResourceType(f"{group}/{version}" if group else version, plural, plural, bool(namespace)))
    is_deletion = method == "DELETE" or subresource == "eviction"
    for item in (answer.get("items") or ()) if method == "DELETE" and not name else [answer]:
        if item.get("kind") != "Status" and (item.get("metadata") or {}).get("resourceVersion"):
            (observer.deleted if is_deletion else observer.wrote)(server, kind.model_validate(item))
        elif is_deletion and name:
            observer.deleted(server, kind(metadata=ObjectMeta(name=unquote(name), namespace=namespace)))
