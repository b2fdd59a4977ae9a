"""Uploads one blob, and continues the upload after an interruption.

The blob is sent in one PUT, because registries disagree about chunks: Artifact Registry accepts none, and others have
size limits that contradict each other.
"""

import io
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import aiohttp
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type
from yarl import URL

from tkm._common.threads import in_thread
from tkm.oci.errors import RegistryUnavailable
from tkm.oci.manifests import Descriptor
from tkm.oci.network import Body, Network, TransientFailure, locate

_READ_BYTES = 256 << 10


class Request(Protocol):
    """Sends a request with the repository's credential. A `path` that is a string is relative to the repository."""

    def __call__(
        self, method: str, path: str | URL, headers: Mapping[str, str] | None = None, body: Body = None
    ) -> Awaitable[aiohttp.ClientResponse]: ...


@dataclass(frozen=True)
class _Session:
    url: URL
    offset: int = 0
    """The number of bytes that the registry already has."""


def describes(response: aiohttp.ClientResponse, blob: Descriptor) -> bool:
    """A proxy's sign-in page answers a HEAD with 200 too, but not with the blob's digest or size."""
    is_same = response.headers.get("Docker-Content-Digest") == blob.digest
    return response.status == 200 and (is_same or response.content_length == blob.size)


class Upload:
    """Gives up only when several attempts in a row leave the registry with no more of the blob than before."""

    def __init__(
        self,
        network: Network,
        request: Request,
        error_for: Callable[[aiohttp.ClientResponse], Awaitable[Exception]],
        blob: Descriptor,
        content: bytes | Path,
    ) -> None:
        self._network, self._request, self._error_for = network, request, error_for
        self._blob, self._content = blob, content
        self._session: _Session | None = None
        self._furthest_offset = self._stalled_attempts = 0

    async def run(self, registry: str) -> None:
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(TransientFailure),
            stop=lambda _: self._stalled_attempts >= self._network.options.attempts,
            wait=self._pause,
            reraise=True,
        )
        try:
            await retrying(self._attempt)
        except TransientFailure as failure:
            raise RegistryUnavailable(f"cannot upload {self._blob.digest} to {registry}: {failure}") from None

    def _pause(self, state: RetryCallState) -> float:
        return self._network.pause_after(state, self._stalled_attempts)

    async def _attempt(self) -> None:
        # This also finds a blob that an earlier attempt stored, if only its response was lost.
        async with await self._request("HEAD", f"blobs/{self._blob.digest}") as existing:
            if describes(existing, self._blob):
                return
        session = self._session = await self._interrupted_session() or await self._new_session()
        if session.offset > self._furthest_offset:
            self._furthest_offset, self._stalled_attempts = session.offset, 0
        self._stalled_attempts += 1
        async with await self._send_rest(session) as response:
            if response.status < 300:
                return
            if not session.offset and response.status not in (404, 416):
                raise await self._error_for(response)
        # The session has expired, or the registry cannot continue it although it reported an offset.
        self._session = None
        raise TransientFailure(f"it answered {response.status} {response.reason}")

    async def _new_session(self) -> _Session:
        async with await self._request("POST", "blobs/uploads/") as response:
            if response.status >= 300 or "Location" not in response.headers:
                raise await self._error_for(response)
            return _Session(locate(response))

    async def _interrupted_session(self) -> _Session | None:
        """Asks how much of the last attempt arrived. Returns None if nothing did, or if the registry does not say."""
        if self._session is None:
            return None
        try:
            response = await self._request("GET", self._session.url)
        except RegistryUnavailable:  # Some registries answer 500 for a broken session.
            return None
        async with response:
            # The range 0-0 is left out, because registries report it for an empty session.
            received = re.fullmatch(r"0-([1-9][0-9]{0,18})", response.headers.get("Range", ""))
            if response.status != 204 or not received or int(received[1]) >= self._blob.size:
                return None
            url = locate(response) if "Location" in response.headers else self._session.url
            return _Session(url, int(received[1]) + 1)

    async def _send_rest(self, session: _Session) -> aiohttp.ClientResponse:
        size, separator = self._blob.size, "&" if session.url.raw_query_string else "?"
        url = URL(f"{session.url}{separator}digest={self._blob.digest}", encoded=True)
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(size - session.offset)}
        if 0 < session.offset < size:
            headers["Content-Range"] = f"{session.offset}-{size - 1}"
        return await self._request("PUT", url, headers, lambda: self._bytes_from(session.offset))

    async def _bytes_from(self, offset: int) -> AsyncIterator[bytes]:
        with io.BytesIO(self._content) if isinstance(self._content, bytes) else self._content.open("rb") as file:
            file.seek(offset)
            while chunk := await in_thread(file.read, _READ_BYTES):
                yield chunk
