"""Lets the runtime observe and block a task's writes, whichever client the task uses."""

import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol
from urllib.parse import unquote

from tkm.kube._meta import ObjectMeta
from tkm.kube._resource import Resource, ResourceType, kind_for


class WriteObserver(Protocol):
    name: str
    """What its statuses' field manager has after the program's name, so that they do not erase those of other parts."""

    def before_write(self) -> None:
        """Raises to block the write. It is called after the connection is open, just before the request is sent."""

    def wrote(self, server: str, obj: Resource) -> None:
        """Reports a successful write. `obj` is the object as the server stored it."""

    def wrote_version(self, server: str, obj: Resource, version: str, stored: Callable[[], Resource]) -> None:
        """Reports a write to `obj` whose result has not been decoded. `stored()` decodes it."""

    def latest_version(self, obj: Resource) -> str:
        """Returns the object's resource version after the task's own writes."""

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
