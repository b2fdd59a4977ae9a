"""HTTP/1.1 connections to one server, on llhttp's parser.

A controller's time goes into small requests, and a general client spends more on each than all the rest of this
library does. This one has no redirects, cookies or streamed requests, since the API server needs none.
"""

import asyncio
import base64
import socket
import ssl
import time
from typing import cast
from urllib.parse import SplitResult, unquote

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

_DIAL_SECONDS, _HANDSHAKE_SECONDS = 30, 10
_IDLE_SECONDS = 15
"""A load balancer may drop an idle connection without a word."""
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


class Connection(asyncio.Protocol):
    """Carries one exchange at a time. Whatever goes wrong is an OSError."""

    transport: asyncio.Transport

    def __init__(self, context: ssl.SSLContext) -> None:
        self.context = context
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self.idle_since = 0.0
        self._parser = HttpResponseParser(self)
        self._body: list[bytes] = []
        self._is_complete = True
        self._may_reuse = True
        self._error: OSError | None = None
        self._waiter: asyncio.Future[None] | None = None

    @property
    def is_reusable(self) -> bool:
        return self._is_complete and self._may_reuse and self._error is None

    async def ask(self, request: bytes) -> None:
        """Returns once `status` and `headers` are there."""
        self.status, self.headers, self._body, self._is_complete = 0, {}, [], False
        if self._error is None:
            self.transport.write(request)
        while not self.status:
            await self._more()

    async def read_all(self) -> bytes:
        while not self._is_complete:
            await self._more()
        return await self.read_some()

    async def read_some(self) -> bytes:
        """Empty at the end of the body."""
        while not self._body and not self._is_complete:
            await self._more()
        body, self._body = self._body, []
        return b"".join(body)

    def close(self, error: OSError | None = None) -> None:
        if self._error is None:
            self._error = error or ConnectionResetError("the connection was closed")
            self.transport.abort()
            self._wake()

    async def tunnel(self, request: bytes) -> None:
        await self.ask(request)
        if self.status != 200:
            raise OSError(f"the proxy answered {self.status}")
        self._parser = HttpResponseParser(self)
        self._is_complete = True

    async def _more(self) -> None:
        if self._error is not None:
            raise self._error
        self._waiter = asyncio.get_running_loop().create_future()
        await self._waiter

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    # Called by the event loop.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast("asyncio.Transport", transport)
        dialled = transport.get_extra_info("socket")
        dialled.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            if hasattr(socket, name):
                dialled.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    def data_received(self, data: bytes) -> None:
        if self._is_complete:  # unasked, such as a proxy's 408
            self.close()
            return
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self.close(OSError("the answer is not HTTP"))
        self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        ends_by_closing = self.status and not self.headers.keys() & {b"content-length", b"transfer-encoding"}
        if ends_by_closing and error is None and self._error is None:
            self._is_complete = True
        self._error = self._error or ConnectionResetError(str(error or "the server closed the connection"))
        self._wake()

    # Called by the parser.

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status
            self._may_reuse = self._parser.should_keep_alive()

    def on_body(self, part: bytes) -> None:
        self._body.append(part)

    def on_message_complete(self) -> None:
        self._is_complete = bool(self.status)


class Pool:
    def __init__(self, server: SplitResult, server_name: str | None, proxy: SplitResult | None) -> None:
        self._server = server
        self._server_name = server_name or server.hostname
        self._proxy = proxy
        self._idle: list[Connection] = []
        self._busy: set[Connection] = set()
        self._is_closed = False

    async def take(self, context: ssl.SSLContext) -> Connection:
        """Connections that were made with another context, and so another certificate, are dropped."""
        self._refuse_if_closed()
        while self._idle:
            connection = self._idle.pop()
            is_fresh = time.monotonic() - connection.idle_since < _IDLE_SECONDS
            if is_fresh and connection.is_reusable and connection.context is context:
                break
            connection.close()
        else:
            connection = await self._dial(context)
        self._busy.add(connection)
        return connection

    def give_back(self, connection: Connection) -> None:
        self._busy.discard(connection)
        if connection.is_reusable and not self._is_closed:
            connection.idle_since = time.monotonic()
            self._idle.append(connection)
        else:
            connection.close()

    def close(self) -> None:
        self._is_closed = True
        for connection in (*self._idle, *self._busy):
            connection.close()

    async def _dial(self, context: ssl.SSLContext) -> Connection:
        loop = asyncio.get_running_loop()
        first = self._proxy or self._server
        async with asyncio.timeout(_DIAL_SECONDS):
            _, connection = await loop.create_connection(
                lambda: Connection(context), first.hostname or "", _port(first)
            )
        try:
            if proxy := self._proxy:
                if proxy.scheme == "https":
                    await _start_tls(connection, await asyncio.to_thread(ssl.create_default_context), proxy.hostname)
                await connection.tunnel(_connect_request(self._server, proxy))
            if self._server.scheme == "https":
                await _start_tls(connection, context, self._server_name)
            self._refuse_if_closed()
        except BaseException:
            connection.close()
            raise
        return connection

    def _refuse_if_closed(self) -> None:
        if self._is_closed:
            raise RuntimeError("this Client is closed")


async def _start_tls(connection: Connection, context: ssl.SSLContext, name: str | None) -> None:
    secured = await asyncio.get_running_loop().start_tls(
        connection.transport, connection, context, server_hostname=name, ssl_handshake_timeout=_HANDSHAKE_SECONDS
    )
    if secured is None:
        raise ConnectionResetError("the server closed the connection")
    connection.transport = secured


def _port(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def _connect_request(server: SplitResult, proxy: SplitResult) -> bytes:
    host = server.hostname or ""
    authority = f"[{host}]:{_port(server)}" if ":" in host else f"{host}:{_port(server)}"
    lines = [f"CONNECT {authority} HTTP/1.1", f"Host: {authority}"]
    if proxy.username:
        login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        lines.append(f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}")
    return "\r\n".join([*lines, "", ""]).encode()
