"""An HTTP proxy that injects faults in front of a real server.

It runs in its own thread, so it keeps serving while a test blocks. A fault is a coroutine function that takes an
`Exchange` and returns a response.
"""

import asyncio
import contextlib
import logging
import ssl
import threading
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from yarl import URL

from tkm.testing._process import free_port

_HOP_HEADERS = ("transfer-encoding", "connection", "content-length")


@dataclass(eq=False)
class Exchange:
    proxy: "FaultProxy"
    request: web.BaseRequest
    body: bytes
    status: int | None = None
    silenced: bool = False

    def __getattr__(self, name):
        return getattr(self.request, name)  # For example method, path, query and headers.

    @property
    def is_watch(self):
        return "watch" in self.query

    @property
    def is_list(self):
        return "limit" in self.query

    def abort(self):
        if self.request.transport:
            self.request.transport.abort()

    async def forward(self, each_chunk=None, drop_headers=()):
        """Forwards the request to the real server, and streams the response back.

        `each_chunk` returns the bytes to send in place of each chunk. To drop the connection, it raises `Cut` with the
        last bytes to send.
        """
        skipped = (*_HOP_HEADERS, *drop_headers)
        headers = {name: value for name, value in self.headers.items() if name.lower() not in skipped}
        url = URL(self.proxy.upstream + self.request.raw_path, encoded=True)
        async with self.proxy.session.request(
            self.method, url, headers=headers, data=self.body or None, allow_redirects=False
        ) as upstream:
            self.status = upstream.status
            kept = [(name, value) for name, value in upstream.headers.items() if name.lower() not in _HOP_HEADERS[:2]]
            response = web.StreamResponse(status=upstream.status, headers=kept)
            await response.prepare(self.request)
            try:
                async for chunk in upstream.content.iter_any():
                    while self.is_watch and self.proxy.watches_paused:
                        await asyncio.sleep(0.005)
                    if not self.silenced:
                        await response.write(each_chunk(chunk) if each_chunk else chunk)
            except Cut as cut:
                await response.write(cut.args[0])
                self.request.transport.close()
                return response
        if self.silenced:
            await asyncio.Event().wait()
        return response

    async def send(self, method, path, headers=None, body=None):
        """Sends another request to the real server, and returns its response without passing it on."""
        url = URL(self.proxy.upstream + path, encoded=True)
        async with self.proxy.session.request(method, url, headers=headers, data=body) as upstream:
            return upstream.status, upstream.headers, await upstream.read()


class Cut(Exception):
    pass


def reply(status, body="", **headers):
    async def fault(exchange):
        exchange.status = status
        return web.Response(status=status, text=body, headers={k.replace("_", "-"): v for k, v in headers.items()})

    return fault


def cut_after(count):
    async def fault(exchange):
        left = count

        def each_chunk(chunk):
            nonlocal left
            if len(chunk) >= left:
                raise Cut(chunk[:left])
            left -= len(chunk)
            return chunk

        return await exchange.forward(each_chunk)

    return fault


async def corrupt(exchange):
    return await exchange.forward(lambda chunk: chunk[:-1] + bytes([chunk[-1] ^ 1]))


async def reset(exchange):
    exchange.abort()
    return web.Response()


async def hang(_):
    await asyncio.Event().wait()


def is_blob(exchange):
    return "/blobs/" in exchange.path


class Gate:
    """A fault that holds requests until the test opens the gate."""

    def __init__(self):
        self.waiting, self.is_open = 0, False

    async def __call__(self, exchange):
        self.waiting += 1
        while not self.is_open:
            await asyncio.sleep(0.005)
        return await exchange.forward()

    def open(self):
        self.is_open = True


class FaultProxy:
    def __init__(self, upstream, ca_file=None, host="127.0.0.1"):
        self.upstream, self._ca_file = upstream, ca_file
        self._host, self._port = host, free_port()
        self.address = f"{host}:{self._port}"
        self.url = f"http://{self.address}"
        self.seen, self.open_exchanges, self._rules = [], set(), []
        self.watches_paused = False

    def inject(self, fault, when=lambda _: True, times=1):
        """Applies `fault` to the next `times` requests that match `when`. With `times=None`, it lasts until `heal`."""
        self._rules.append([fault, when, times])
        return fault

    def heal(self):
        self._rules = []

    def silence_watches(self):
        """Stops sending data on the watches that are open now, without closing them."""
        for exchange in list(self.open_exchanges):
            exchange.silenced = exchange.is_watch

    def sever(self):
        async def abort_all():
            for connection in self._server.connections:
                if connection.transport:
                    connection.transport.abort()

        self._run(abort_all())

    def stop(self):
        """Closes all connections, and refuses new ones until `start` is called."""
        self._run(self._close_listener())
        self.sever()

    def start(self):
        self._listener = self._run(self._loop.create_server(self._server, self._host, self._port))

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._set_up())
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._run(self._tear_down())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _set_up(self):
        tls = ssl.create_default_context(cafile=self._ca_file) if self._ca_file else True
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls), timeout=aiohttp.ClientTimeout(), auto_decompress=False
        )
        self._server = web.Server(self._handle, handler_cancellation=True, access_log=None, logger=_QUIET)

    async def _close_listener(self):
        self._listener.close()

    async def _tear_down(self):
        await self._server.shutdown(0.1)
        await self.session.close()

    async def _handle(self, request):
        exchange = Exchange(self, request, await request.content.read())
        self.seen.append(exchange)
        self.open_exchanges.add(exchange)
        try:
            for rule in self._rules:
                fault, when, times = rule
                if times != 0 and when(exchange):
                    rule[2] = times and times - 1
                    return await fault(exchange)
            return await exchange.forward()
        except (aiohttp.ClientError, OSError):
            return await reset(exchange)
        finally:
            self.open_exchanges.discard(exchange)


# The server's errors are expected: tests send it TLS on purpose, and it drops its own connections.
_QUIET = logging.Logger("fault proxy", logging.CRITICAL)


@contextlib.asynccontextmanager
async def tunnelling_proxy(leads_to, tls=None):
    """Runs a CONNECT proxy that tunnels every request to one loopback port.

    Yields the proxy's URL and the list of CONNECT requests that it has received.
    """
    heard = []

    async def pump(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(1 << 16):
                writer.write(data)
                await writer.drain()

    async def serve(reader, writer):
        heard.append((await reader.readuntil(b"\r\n\r\n")).decode())
        from_server, to_server = await asyncio.open_connection("127.0.0.1", leads_to)
        writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await asyncio.gather(pump(reader, to_server), pump(from_server, writer))

    with contextlib.closing(await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls)) as server:
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}", heard


@contextlib.asynccontextmanager
async def relay_that_cuts(leads_to, after_bytes):
    """Runs a TCP relay to a loopback port, and yields its address and the list of cuts that it has made.

    It drops the first connection on which a client sends more than `after_bytes`. Unlike `FaultProxy`, which reads
    whole requests, it can therefore interrupt a request's body.
    """
    cuts = []

    async def pump(reader, writer, limit):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(1 << 16):
                if (limit := limit - len(data)) < 0 and not cuts:
                    cuts.append(after_bytes)
                    break
                writer.write(data)
                await writer.drain()

    async def serve(reader, writer):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", leads_to)
        await asyncio.gather(pump(reader, to_server, after_bytes), pump(from_server, writer, float("inf")))

    with contextlib.closing(await asyncio.start_server(serve, "127.0.0.1", 0)) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", cuts
