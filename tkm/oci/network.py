"""Sends HTTP requests to registries. Handles TLS, proxies and retries, and refuses redirects to local addresses."""

import asyncio
import contextlib
import random
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cached_property, partial
from pathlib import Path

import aiohttp
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, stop_after_attempt
from yarl import URL

from tkm import __version__
from tkm._common.errors import TkmError
from tkm._common.proxy import is_loopback, proxy_for
from tkm._common.text import read_text
from tkm._common.tls import certificate_advice, client_context
from tkm.oci.addresses import LocalAddress, guarded_socket, names_local_address
from tkm.oci.errors import RegistryRefused, RegistryUnavailable
from tkm.oci.refusals import words_in

Body = bytes | Callable[[], AsyncIterator[bytes]] | None
"""A request body. A stream is passed as a function, so that it can start again after a redirect or a login."""

_REDIRECTS = (301, 302, 303, 307, 308)
_RETRIED = (408, 429, 500, 502, 503, 504)
_MAX_REDIRECTS = 10


@dataclass(frozen=True)
class NetworkOptions:
    ca_files: tuple[Path, ...] = ()
    """CA certificates to trust in addition to the system's."""
    plain_http: tuple[str, ...] = ()
    """Registries that may use plain HTTP. A registry on loopback always may."""
    mirrors: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each registry, the HOST or HOST/PREFIX of each mirror to try first."""
    attempts: int = 4
    first_pause: float = 0.2
    longest_pause: float = 30
    read_timeout: float = 30

    @cached_property
    def tls(self) -> ssl.SSLContext:
        """A TLS context that trusts the system's CAs and `ca_files`."""
        context = client_context()
        for file in self.ca_files:
            pem = read_text(file, "the CA")
            try:
                context.load_verify_locations(cadata=_unindented(pem))
            except (OSError, ValueError) as error:
                raise TkmError(f"cannot use {file} as a CA: it must be certificates in PEM ({error})") from None
        return context


def _unindented(pem: str) -> str:
    return "\n".join(line.strip() for line in pem.encode("ascii", "ignore").decode().splitlines())


class TransientFailure(Exception):
    """One attempt failed, and another may succeed. `retry_after` is the server's Retry-After, in seconds."""

    def __init__(self, problem: str, retry_after: float | None = None) -> None:
        super().__init__(problem)
        self.retry_after = retry_after


class Network:
    """Sends HTTP requests for any number of registries, over shared connection pools."""

    def __init__(self, options: NetworkOptions) -> None:
        self.options = options
        self._sessions: dict[bool, aiohttp.ClientSession] = {}
        self._schemes: dict[str, str] = {}

    async def close(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()

    def url(self, registry: str, path: str) -> URL:
        return URL(f"{self._schemes.get(registry, 'https')}://{registry}{path}", encoded=True)

    def pause(self, attempt: int) -> float:
        """Returns the seconds to wait after a failed attempt: exponential backoff with jitter."""
        return min(self.options.first_pause * 2.0 ** (attempt - 1), self.options.longest_pause) * random.uniform(0.5, 1)

    def pause_after(self, state: RetryCallState, attempt: int | None = None) -> float:
        """Like `pause`, but obeys the Retry-After of the `TransientFailure` that ended the attempt."""
        failure = state.outcome.exception() if state.outcome else None
        assert isinstance(failure, TransientFailure)
        return failure.retry_after or self.pause(attempt or state.attempt_number)

    async def request(
        self, registry: str, method: str, url: URL, headers: Mapping[str, str], body: Body = None
    ) -> aiohttp.ClientResponse:
        """Sends a request on behalf of `registry`, retries transient failures, and returns the final response.

        A stream is not retried, because the registry may have kept a part of it. Its `TransientFailure` is raised.
        """

        async def attempt() -> aiohttp.ClientResponse:
            nonlocal url
            try:
                response = await self._follow(registry, method, url, headers, body)
            except aiohttp.ClientConnectorCertificateError as error:
                problem = certificate_advice(error.certificate_error, "add its CA")
                raise RegistryRefused(f"the certificate of {error.host} {problem}") from None
            except aiohttp.ClientSSLError as error:
                if not (url.scheme == "https" and url.raw_authority == registry and self._may_be_plain(registry)):
                    raise RegistryRefused(
                        f"{error.host}:{error.port} does not speak TLS: if that is intended, allow plain HTTP for it"
                    ) from None
                # The switch to plain HTTP happens at once, and does not count as a failed attempt.
                self._schemes[registry] = "http"
                url = url.with_scheme("http")
                return await attempt()
            except (aiohttp.ClientError, OSError) as error:
                raise TransientFailure(describe(error)) from None
            await self._raise_if_transient(registry, response)
            return response

        if callable(body):
            return await attempt()
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(TransientFailure),
            stop=stop_after_attempt(self.options.attempts),
            wait=self.pause_after,
            reraise=True,
        )
        try:
            return await retrying(attempt)
        except TransientFailure as failure:
            raise RegistryUnavailable(f"cannot reach {registry}: {failure}") from None

    async def _raise_if_transient(self, registry: str, response: aiohttp.ClientResponse) -> None:
        if response.status not in _RETRIED:
            return
        words, retry_after = "", _retry_after(response)
        with contextlib.suppress(RegistryUnavailable):
            words = words_in(await read_limited(response, 1 << 16))
        if retry_after and retry_after > self.options.longest_pause:
            raise RegistryUnavailable(f"{registry} answered {response.status}{words}: try again in {retry_after:.0f} s")
        raise TransientFailure(f"it answered {response.status} {response.reason}{words}", retry_after)

    async def _follow(
        self, registry: str, method: str, url: URL, headers: Mapping[str, str], body: Body
    ) -> aiohttp.ClientResponse:
        for _ in range(_MAX_REDIRECTS):
            response = await self._send(registry, method, url, headers, body)
            if response.status not in _REDIRECTS or "Location" not in response.headers:
                return response
            response.close()
            target = locate(response)
            if target.origin() != url.origin():
                if body is not None and method == "POST":  # The body of a token request holds a credential.
                    raise RegistryRefused(f"{registry} redirected a login to {target.host}, which is not followed")
                headers = {name: value for name, value in headers.items() if name != "Authorization"}
            url = target
        raise RegistryRefused(f"{registry} redirected more than {_MAX_REDIRECTS} times")

    async def _send(
        self, registry: str, method: str, url: URL, headers: Mapping[str, str], body: Body
    ) -> aiohttp.ClientResponse:
        if url.scheme != "https" and not (url.scheme == "http" and self._may_be_plain(registry)):
            raise RegistryRefused(f"{registry} pointed to {url.scheme}://{url.host}, which is not HTTPS")
        is_other_host = url.host != URL(f"//{registry}").host
        proxy = proxy_for(str(url))
        refusal = RegistryRefused(f"{registry} pointed to {url.host}, a loopback or link-local address")
        # A proxy resolves the name itself, so only the host as it is written in the URL can be checked.
        if is_other_host and proxy and names_local_address(url.host or ""):
            raise refusal
        session = self._session(guarded=is_other_host and not proxy)
        send = partial(
            session.request, method, url, headers=headers, proxy=proxy, ssl=self.options.tls, allow_redirects=False
        )
        try:
            return await (self._stream(send, body()) if callable(body) else send(data=body))
        except aiohttp.ClientConnectorError as error:
            if isinstance(error.os_error, LocalAddress) or "link-local" in str(error.os_error):
                raise refusal from None
            raise

    async def _stream(
        self, send: Callable[..., Awaitable[aiohttp.ClientResponse]], chunks: AsyncIterator[bytes]
    ) -> aiohttp.ClientResponse:
        """Sends a stream, and times out if the peer stops reading. aiohttp's timeout starts only after the body."""
        is_answered = False

        def postpone(until: float | None) -> None:
            if not (is_answered or deadline.expired()):  # A server may answer before it has read the whole body.
                deadline.reschedule(until)

        async def watched() -> AsyncIterator[bytes]:
            async for chunk in chunks:
                postpone(asyncio.get_running_loop().time() + self.options.read_timeout)
                yield chunk
            postpone(None)

        try:
            async with asyncio.timeout(None) as deadline:
                return await send(data=watched())
        finally:
            is_answered = True

    def _may_be_plain(self, registry: str) -> bool:
        return registry in self.options.plain_http or is_loopback(URL(f"//{registry}").host or "")

    def _session(self, guarded: bool) -> aiohttp.ClientSession:
        if guarded not in self._sessions:
            self._sessions[guarded] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(socket_factory=guarded_socket if guarded else None),
                headers={"User-Agent": f"tkm/{__version__}", "Accept-Encoding": "identity"},
                timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=self.options.read_timeout),
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
                read_bufsize=1 << 20,
                max_field_size=1 << 16,  # Signed URLs are long.
                max_line_size=1 << 16,
            )
        return self._sessions[guarded]


def locate(response: aiohttp.ClientResponse, location: str | None = None) -> URL:
    """Returns the URL that a response points to. Its encoding is preserved, because a CDN's signature covers it."""
    try:
        target = response.url.join(URL(location or response.headers["Location"], encoded=True))
        target.origin()
    except (KeyError, ValueError):
        raise RegistryRefused(f"{response.url.host} answered with no usable Location") from None
    return target.with_user(None)


def describe(error: Exception) -> str:
    """Describes a network error. The URL is left out, because its query may hold a credential."""
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return f"the name {error.host} does not resolve"
    if isinstance(error, aiohttp.ClientConnectorError):
        refused = isinstance(error.os_error, ConnectionRefusedError)
        return f"{error.host}:{error.port} " + ("refused the connection" if refused else "is unreachable")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    return "it did not answer in time" if isinstance(error, TimeoutError) else "the connection broke"


async def read_limited(response: aiohttp.ClientResponse, limit: int) -> bytes | None:
    """Returns the body, or None if it is longer than `limit`."""
    body = bytearray()
    try:
        async with response:
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > limit:
                    return None
    except (aiohttp.ClientError, OSError) as error:
        raise RegistryUnavailable(f"cannot read from {response.url.host}: {describe(error)}") from None
    return bytes(body)


def _retry_after(response: aiohttp.ClientResponse) -> float | None:
    value = response.headers.get("Retry-After", "")
    try:
        return int(value) if value.isdecimal() else (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds()
    except (ValueError, TypeError):
        return None
