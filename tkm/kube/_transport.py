"""Sends requests to the API server, with deadlines, retries and credentials."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, urlencode

import aiohttp
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, stop_after_attempt
from yarl import URL

from tkm._common.proxy import proxy_for
from tkm.kube._connector import connector
from tkm.kube._credentials import Authorization, Cluster, Credentials
from tkm.kube._errors import ApiError, ConfigError, TransportError, error_from_response, text_of_page
from tkm.kube._log import Logger

_MAX_ATTEMPTS = 11
_CALLS_AT_ONCE = 100
_CONNECT_ONLY = aiohttp.ClientTimeout(sock_connect=30)
_NOTHING = nullcontext()
_WARNINGS_REMEMBERED = 256

_is_request_line = re.compile(r"(GET|POST|PUT|PATCH|DELETE) /[!-~]*").fullmatch


_log = Logger("tkm.kube")


class Answer(NamedTuple):
    body: bytes
    content_type: str


class _RetryAfter(Exception):
    """The server refused the request, and said when to send it again."""

    def __init__(self, error: ApiError, seconds: int) -> None:
        self.error, self.seconds = error, seconds


class Transport:
    def __init__(self, cluster: Cluster, user_agent: str, timeout: float) -> None:
        self.server = cluster.server.rstrip("/")
        url = _parse(self.server, "an API server").with_user(None)
        proxy = cluster.proxy or proxy_for(self.server)
        self.host = self.server.partition("://")[2].partition("/")[0].rpartition("@")[2]
        self.listeners: list[Callable[[str, str], None]] = []
        """Each listener is called with the method and the status code of every request."""
        self._base_url, self._base_path, self._timeout = url, url.raw_path.rstrip("/"), timeout
        self._proxy = _parse(proxy, "a proxy") if proxy else None
        self._server_name = cluster.server_name if url.scheme == "https" else None
        self._headers = [("User-Agent", quote(user_agent, " /")), *cluster.headers]
        self._queue = asyncio.Semaphore(_CALLS_AT_ONCE)
        self._credentials = Credentials(cluster.identify)
        self._sessions: dict[bool, aiohttp.ClientSession] = {}
        self._is_closed = False
        self._log_warning = lru_cache(_WARNINGS_REMEMBERED)(_log_warning)  # It logs each distinct warning once.
        self.around_call: Callable[[str, str, dict[str, str]], AbstractContextManager[object]] | None = None
        """If set, each call runs inside this. It gets the method, the URL, and the headers, which it may add to."""
        self.lacks_streaming_lists = False

    async def close(self) -> None:
        self._is_closed = True
        for session in self._sessions.values():
            await session.close()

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
        """Returns the response's body. `timeout` includes retries.

        A `reserved` call bypasses the concurrency limit, and uses a connection that no other kind of call shares.
        """
        return (await self.exchange(method, path, query, body, content_type, timeout=timeout, reserved=reserved)).body

    async def exchange(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        body: bytes | None,
        content_type: str,
        *,
        timeout: float | None = None,
        reserved: bool = False,
        accept: str = "application/json",
    ) -> Answer:
        url = self._url(method, path, query)
        headers = {"Accept-Encoding": "gzip"} if method == "GET" else {"Content-Type": content_type}
        headers["Accept"] = accept
        is_worth_retrying = _is_retriable_read if method == "GET" else _is_retry_after

        async def attempt() -> Answer:
            response = await self._open(method, url, headers, body, deadline, reserved=reserved)
            return Answer(await response.read(), response.headers.get("Content-Type", ""))

        try:
            with self.around_call(method, str(url), headers) if self.around_call else _NOTHING:
                async with asyncio.timeout(timeout or self._timeout) as deadline, _NOTHING if reserved else self._queue:
                    try:
                        return await attempt()
                    except Exception as error:  # A request that succeeds at once does not pay for tenacity.
                        return await _retried(attempt, error, is_worth_retrying)
        except _RetryAfter as refusal:
            raise refusal.error from None
        except (aiohttp.ClientError, OSError) as error:
            raise self._failure(method, path, error) from error

    @asynccontextmanager
    async def stream(
        self,
        path: str,
        query: Mapping[str, str],
        *,
        idle_limit: float | None,
        lifetime: float | None,
        headers: Mapping[str, str] = {},
    ) -> AsyncIterator[aiohttp.StreamReader]:
        """Yields the body of a successful GET. Reading fails after `idle_limit` of silence, or after `lifetime`."""
        url, limits = self._url("GET", path, query), aiohttp.ClientTimeout(lifetime, sock_read=idle_limit)
        try:
            async with asyncio.timeout(self._timeout) as deadline:
                async for attempt in _retrying(_is_retry_after):
                    with attempt:
                        response = await self._open(
                            "GET", url, {"Accept": "application/json, */*", **headers}, None, deadline, limits
                        )
            async with response:
                yield response.content
        except _RetryAfter as refusal:
            raise refusal.error from None
        except (aiohttp.ClientError, OSError) as error:
            raise self._failure("GET", path, error) from error

    def _url(self, method: str, path: str, query: Mapping[str, str] | None) -> URL:
        target = f"{path}?{urlencode(query)}" if query else path
        if not _is_request_line(line := f"{method} {target}"):
            raise ValueError(f"{line!r} is not a request: it needs a usual method, and a path that is URL-encoded")
        path, _, query_string = target.partition("?")
        base = self._base_url
        return URL.build(
            scheme=base.scheme,
            authority=base.raw_authority,
            path=self._base_path + path,
            query_string=query_string,
            encoded=True,
        )

    async def _open(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: bytes | None,
        deadline: asyncio.Timeout,
        limits: aiohttp.ClientTimeout = _CONNECT_ONLY,
        reserved: bool = False,
    ) -> aiohttp.ClientResponse:
        """Returns a successful response. After a 401 it tries once more, if there are newer credentials."""

        async def send(authorization: Authorization) -> aiohttp.ClientResponse:
            response = await self._open_session(reserved).request(
                method,
                url,
                # These are not the session's default headers, because aiohttp sends those to a proxy too.
                headers=[*self._headers, *headers.items(), *authorization.headers.items()],
                data=body,
                ssl=authorization.context,
                server_hostname=self._server_name,
                proxy=self._proxy,
                timeout=limits,
                allow_redirects=False,
                middlewares=(_send_once,) if method in ("PUT", "DELETE") else (),
            )
            self._notify(method, str(response.status))
            return response

        authorization = self._credentials.cached()
        if authorization is None:
            async with _paused(deadline):
                authorization = await self._credentials.current()
        response = await send(authorization)
        if response.status == 401:
            await response.read()
            async with _paused(deadline):
                newer = await self._credentials.refresh(authorization)
            if newer.identity != authorization.identity:
                response = await send(newer)
        for warning in response.headers.getall("Warning", ()):
            self._log_warning(warning)
        is_from_api_server = "Audit-Id" in response.headers
        if response.status < 300 and (is_from_api_server or response.content_type != "text/html"):
            return response
        request, answer = f"{method} {url.with_query(None)}", await response.read()
        if response.status < 300:
            raise TransportError(
                f"{request} got {response.status} with a web page, as from a proxy: {text_of_page(answer)}"
            )
        error = error_from_response(request, response.status, answer, is_from_api_server)
        pause = response.headers.get("Retry-After", "") if response.status == 429 or response.status >= 500 else ""
        if pause.isdecimal() and asyncio.get_running_loop().time() + int(pause) < (deadline.when() or 0):
            raise _RetryAfter(error, int(pause))
        raise error

    def _open_session(self, reserved: bool) -> aiohttp.ClientSession:
        if self._is_closed:
            raise RuntimeError("this Client is closed")
        if reserved not in self._sessions:  # A session needs a running event loop, and a Client is made without one.
            self._sessions[reserved] = aiohttp.ClientSession(
                connector=connector(self._proxy),
                skip_auto_headers=["Accept-Encoding"],
                cookie_jar=aiohttp.DummyCookieJar(),
                read_bufsize=1 << 20,
                max_field_size=1 << 20,  # The Warning header can be long.
            )
        return self._sessions[reserved]

    def _failure(self, method: str, path: str, error: Exception) -> TransportError:
        self._notify(method, "<error>")
        return TransportError(f"{method} {self.server}{path}: {_describe(error)}")

    def _notify(self, method: str, code: str) -> None:
        for listener in self.listeners:
            listener(method, code)


async def _send_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """Stops aiohttp from resending a PUT or a DELETE, by raising an error that it does not retry."""
    try:
        return await send(request)
    except aiohttp.ClientError as error:
        if _is_broken_connection(error):
            raise aiohttp.ClientConnectionError(_describe(error)) from error
        raise


def _is_retry_after(error: BaseException) -> bool:
    return isinstance(error, _RetryAfter)


def _is_retriable_read(error: BaseException) -> bool:
    """A read is also retried if its connection breaks. A write is not, because the server may have applied it."""
    return _is_retry_after(error) or _is_broken_connection(error)


def _retrying(is_worth_retrying: Callable[[BaseException], bool]) -> AsyncRetrying:
    return AsyncRetrying(
        retry=retry_if_exception(is_worth_retrying), wait=_pause, stop=stop_after_attempt(_MAX_ATTEMPTS), reraise=True
    )


async def _retried(
    attempt: Callable[[], Awaitable[Answer]], first_error: Exception, is_worth_retrying: Callable[[BaseException], bool]
) -> Answer:
    """Goes on after a first attempt that failed with `first_error`."""
    errors = [first_error]

    async def next_attempt() -> Answer:
        if errors:
            raise errors.pop()
        return await attempt()

    return await _retrying(is_worth_retrying)(next_attempt)


def _log_warning(header: str) -> None:
    text = re.sub(r'^299 \S+ "(.*)"$', r"\1", header).replace('\\"', '"')
    _log.warning("the API server sent a warning", warning=text)


def _pause(state: RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    return error.seconds if isinstance(error, _RetryAfter) else 0.05 * state.attempt_number


def _is_broken_connection(error: BaseException) -> bool:
    broken = aiohttp.ServerDisconnectedError, aiohttp.ClientPayloadError, aiohttp.ClientOSError, ConnectionResetError
    return isinstance(error, broken) and not isinstance(error, aiohttp.ClientConnectorError)


def _describe(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, aiohttp.ClientHttpProxyError):  # Its own text has the proxy's URL, which may hold a login.
        return f"the proxy answered {error.status}"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return str(error.certificate_error)
    if isinstance(error, aiohttp.ClientConnectorError):
        return str(error.os_error)
    return "the answer is not HTTP" if isinstance(error, aiohttp.ClientResponseError) else str(error) or repr(error)


@asynccontextmanager
async def _paused(deadline: asyncio.Timeout) -> AsyncIterator[None]:
    """Stops a request's clock while it gets credentials. A plugin may wait for a person, and has its own limit."""
    loop = asyncio.get_running_loop()
    left = (deadline.when() or 0) - loop.time()
    deadline.reschedule(None)
    yield
    deadline.reschedule(loop.time() + left)


def _parse(url: str, what: str) -> URL:
    try:
        parsed = URL(url)
        if parsed.scheme in ("http", "https") and parsed.host and parsed.port != 0:
            return parsed
    except ValueError:
        pass
    raise ConfigError(f"{url.rpartition('@')[2]!r} is not the URL of {what}: write https://HOST:PORT, or http://")
