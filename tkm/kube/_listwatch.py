"""The two streaming reads: a paged list, and a watch."""

import asyncio
from collections.abc import AsyncGenerator, Mapping

from tkm.kube._decode import Bookmark, Page, WatchEvent, decode_event, decode_page
from tkm.kube._errors import Gone, TransportError
from tkm.kube._http import Connection
from tkm.kube._resource import R, type_of
from tkm.kube._transport import Transport

PAGE_SIZE = 500
_LIST_ATTEMPTS = 3


async def list_all(transport: Transport, kind: type[R], namespace: str | None, query: Mapping[str, str]) -> Page[R]:
    """A consistent, current list. Pages keep each parse short, so that other tasks run between them."""
    path = type_of(kind).collection_path(namespace)
    first_query = {**query, "limit": str(PAGE_SIZE)}
    attempts = 1
    while True:
        whole = page = decode_page(kind, await transport.call("GET", path, first_query))
        try:
            while page.continue_token:
                next_query = {**first_query, "continue": page.continue_token}
                page = decode_page(kind, await transport.call("GET", path, next_query))
                whole.items.extend(page.items)
        except Gone:  # the snapshot was compacted away under us
            attempts += 1
            if attempts > _LIST_ATTEMPTS:
                raise
        else:
            return whole


async def watch(
    transport: Transport,
    kind: type[R],
    namespace: str | None,
    query: Mapping[str, str],
    *,
    resource_version: str,
    seconds: int,
    idle_limit: float,
) -> AsyncGenerator[WatchEvent[R] | Bookmark | None, None]:
    """Yields None once the server has accepted the watch, then its events until it ends."""
    path = type_of(kind).collection_path(namespace)
    options = {
        "watch": "true",
        "allowWatchBookmarks": "true",
        "resourceVersion": resource_version,
        "timeoutSeconds": str(seconds),
    }
    async with transport.stream(path, {**query, **options}) as connection:
        guard = _SilenceGuard(connection, idle_limit, seconds + min(idle_limit, 30))
        try:
            yield None
            unfinished: list[bytes] = []
            while chunk := await connection.read_some():
                guard.heard()
                *lines, rest = chunk.split(b"\n")
                if lines and unfinished:
                    lines[0] = b"".join([*unfinished, lines[0]])
                    unfinished.clear()
                if rest:
                    unfinished.append(rest)
                for line in lines:
                    if line:
                        yield decode_event(kind, line)
            if unfinished:
                raise TransportError(f"the watch of {type_of(kind)} ended in the middle of an event")
        finally:
            guard.cancel()


class _SilenceGuard:
    """Fails a stream that goes quiet or outlives its timeout, with one timer rather than one for each read."""

    def __init__(self, connection: Connection, idle_limit: float, lifetime: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._connection = connection
        self._idle_limit = idle_limit
        self._heard_at = self._loop.time()
        self._ends_at = self._heard_at + lifetime
        self._timer = self._loop.call_later(min(idle_limit, lifetime), self._check)

    def heard(self) -> None:
        self._heard_at = self._loop.time()

    def cancel(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        due = min(self._heard_at + self._idle_limit, self._ends_at)
        if self._loop.time() < due:
            self._timer = self._loop.call_at(due, self._check)
        else:
            self._connection.close(TimeoutError())
