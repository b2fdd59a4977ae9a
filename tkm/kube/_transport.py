"""HTTP to the API server: pools, deadlines, retries and credentials."""

import asyncio
import socket
import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlencode

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from tkm._proxy import proxy_for
from tkm.kube._credentials import Access, Cluster, Credentials
from tkm.kube._errors import ConfigError, TransportError, error_from_response
from tkm.kube._writes import write_observer

_MAX_RETRIES = 10
_CALL_CONNECTIONS = 100
_NO_LIMIT = aiohttp.ClientTimeout(sock_connect=30)
_RESETS = (aiohttp.ServerDisconnectedError, aiohttp.ClientPayloadError, ConnectionResetError)


class _ObservedRequest(aiohttp.ClientRequest):
    async def send(self, conn: Connection) -> aiohttp.ClientResponse:
        # Waiting for a connection can take any time, so this is asked afterwards.
        if self.method != "GET" and (observer := write_observer.get()) is not None:
            observer.before_write()
        return await super().send(conn)


def _keepalive_socket(address: Any) -> socket.socket:
    family, kind, protocol, _, _ = address
    created = socket.socket(family, kind, protocol)
    created.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 5), ("TCP_KEEPCNT", 3)):
        if hasattr(socket, name):
            created.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return created


class Transport:
    def __init__(self, cluster: Cluster, user_agent: str, timeout: float) -> None:
        self.server = cluster.server.rstrip("/")
        try:
            self.host = URL(self.server).authority
        except ValueError as error:
            raise ConfigError(f"{cluster.server!r} is not the URL of an API server: {error}") from None
        self.listeners: list[Callable[[str, str], None]] = []  # each hears every method and status code
        self._server_name = cluster.server_name
        self._proxy = cluster.proxy or proxy_for(self.server)
        self._credentials = Credentials(cluster.identify)
        self._headers = {"User-Agent": user_agent, "Accept": "application/json"}
        self._timeout = timeout
        self._pools: dict[bool, aiohttp.ClientSession] = {}
        self._closed = False

    async def close(self) -> None:
        self._closed = True
        while self._pools:
            await self._pools.popitem()[1].close()

    async def call(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: bytes | None = None,
        content_type: str = "application/json",
        *,
        timeout: float | None = None,
        reserved: bool = False,
    ) -> bytes:
        """One request, retries included, within `timeout`. A `reserved` one never queues behind others."""
        timeout = timeout or self._timeout
        url, deadline = self._url(path, query), time.monotonic() + timeout
        resets = 0
        try:
            async with asyncio.timeout(timeout):
                while True:
                    try:
                        response = await self._open(method, url, body, content_type, deadline, reserved)
                        return await response.read()
                    except (aiohttp.ClientError, ConnectionError) as error:
                        resets += 1
                        if method != "GET" or not _is_reset(error) or resets > _MAX_RETRIES:
                            raise
                        await asyncio.sleep(0.05 * resets)
        except (aiohttp.ClientError, OSError) as error:
            raise self.failure(method, path, error) from error

    async def stream(self, path: str, query: Mapping[str, str]) -> aiohttp.ClientResponse:
        """A response whose status was good. The caller reads and closes it."""
        try:
            async with asyncio.timeout(self._timeout):
                deadline = time.monotonic() + self._timeout
                return await self._open("GET", self._url(path, query), None, "", deadline, reserved=True)
        except (aiohttp.ClientError, OSError) as error:
            raise self.failure("GET", path, error) from error

    def failure(self, method: str, path: str, error: Exception) -> TransportError:
        self._tell(method, "<error>")
        cause = "no answer in time" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
        return TransportError(f"{method} {self.server}{path}: {cause}")

    async def _open(
        self, method: str, url: URL, body: bytes | None, content_type: str, deadline: float, reserved: bool
    ) -> aiohttp.ClientResponse:
        access = await self._credentials.current()
        retries, refreshed = 0, False
        while True:
            response = await self._send(method, url, body, content_type, access, reserved)
            self._tell(method, str(response.status))
            if response.status < 300:
                return response
            error = error_from_response(response.status, await response.read())
            if response.status == 401 and not refreshed:
                refused, refreshed = access, True
                access = await self._credentials.refresh(refused)
                if access.identity != refused.identity:
                    continue
            pause = _retry_after(response)
            retries += 1
            if pause is None or retries > _MAX_RETRIES or time.monotonic() + pause >= deadline:
                raise error
            await asyncio.sleep(pause)

    async def _send(
        self, method: str, url: URL, body: bytes | None, content_type: str, access: Access, reserved: bool
    ) -> aiohttp.ClientResponse:
        return await (self._pools.get(reserved) or self._new_pool(reserved)).request(
            method,
            url,
            data=body,
            headers=access.headers if body is None else {**access.headers, "Content-Type": content_type},
            ssl=access.context,
            server_hostname=self._server_name,
            proxy=self._proxy,
            allow_redirects=False,
        )

    def _new_pool(self, reserved: bool) -> aiohttp.ClientSession:
        if self._closed:
            raise RuntimeError("this Client is closed")
        connector = aiohttp.TCPConnector(limit=0 if reserved else _CALL_CONNECTIONS, socket_factory=_keepalive_socket)
        self._pools[reserved] = aiohttp.ClientSession(
            connector=connector,
            headers=self._headers,
            timeout=_NO_LIMIT,
            cookie_jar=aiohttp.DummyCookieJar(),
            request_class=_ObservedRequest,
        )
        return self._pools[reserved]

    def _url(self, path: str, query: Mapping[str, str] | None) -> URL:
        return URL(f"{self.server}{path}?{urlencode(query)}" if query else self.server + path, encoded=True)

    def _tell(self, method: str, code: str) -> None:
        for listener in self.listeners:
            listener(method, code)


def _is_reset(error: Exception) -> bool:
    return isinstance(error, _RESETS) or isinstance(error.__cause__, ConnectionResetError)


def _retry_after(response: aiohttp.ClientResponse) -> int | None:
    seconds = response.headers.get("Retry-After", "")
    retriable = response.status == 429 or response.status >= 500
    return int(seconds) if retriable and seconds.isdecimal() else None
