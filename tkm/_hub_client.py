"""Sends requests to the hub. It trusts only the hub's own CA, uses no proxy, and leaves retries to its callers."""

import contextlib
import functools
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from pathlib import Path
from typing import Any

import aiohttp

from tkm._common.errors import TkmError
from tkm._common.text import printable
from tkm._common.threads import in_thread
from tkm._common.tls import client_context
from tkm.api.delivery import TritonKernelCacheDelivery as Delivery
from tkm.api.hub import (
    API,
    DESCRIPTION_HEADER,
    Compared,
    Comparison,
    Grant,
    HitList,
    Holding,
    Offer,
    Upload,
    Verdict,
    Vote,
)
from tkm.oci.limits import Limits
from tkm.oci.manifests import Descriptor
from tkm.oci.network import read_limited
from tkm.oci.pack import PackedLayer
from tkm.oci.reference import parse_reference
from tkm.oci.repository import ReadOnlyRepository, Repository

USUAL_TOKEN_FILE = Path("/var/run/secrets/tkm.io/hub/token")
HUB_REPOSITORY = "hub.tkm.invalid/learned"
"""Stands for the hub where a repository's name is needed, since the hub's real address can change."""

_TIMEOUT = aiohttp.ClientTimeout(sock_connect=5, sock_read=60, total=1800)
_UPLOAD_TIMEOUT = aiohttp.ClientTimeout(sock_connect=5, sock_read=600, total=1800)
"""The hub answers only once it has checked and stored the entries."""


class HubUnavailable(TkmError):
    reason = "HubUnavailable"


class HubRefused(TkmError):
    reason = "HubRefused"

    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"the hub answered {status}: {printable(text, 300)}")
        self.status = status


class HubClient:
    def __init__(self, token_file: Path) -> None:
        self._token_file = token_file
        self._session: aiohttp.ClientSession | None = None
        self._tls_for = functools.lru_cache(2)(client_context)

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def offer(self, delivery: Delivery, offer: Offer) -> Grant:
        async with self.request(delivery, "POST", API, "offers", json=offer.to_json()) as response:
            return Grant.model_validate_json(await response.read())

    async def wants_back(self, delivery: Delivery, holding: Holding) -> bool:
        async with self.request(delivery, "POST", API, "holdings", json=holding.to_json()) as response:
            return bool(Grant.model_validate_json(await response.read()).wanted)

    async def upload(self, delivery: Delivery, upload: Upload, layer: PackedLayer) -> None:
        description = upload.model_dump_json(exclude_defaults=True).encode()

        async def body() -> AsyncIterator[bytes]:
            yield description
            with layer.path.open("rb") as file:
                while chunk := await in_thread(file.read, 1 << 20):
                    yield chunk

        lengths = {DESCRIPTION_HEADER: len(description), "Content-Length": len(description) + layer.descriptor.size}
        headers = {name: str(length) for name, length in lengths.items()}
        async with self.request(delivery, "POST", API, "entries", headers, data=body(), timeout=_UPLOAD_TIMEOUT):
            pass

    async def report_hits(self, delivery: Delivery, hits: HitList) -> None:
        async with self.request(delivery, "POST", API, "hits", json=hits.to_json()):
            pass

    async def compare(self, delivery: Delivery, comparison: Comparison) -> Compared:
        async with self.request(delivery, "POST", API, "comparisons", json=comparison.to_json()) as response:
            return Compared.model_validate_json(await response.read())

    async def vote(self, delivery: Delivery, vote: Vote) -> Verdict:
        async with self.request(delivery, "POST", API, "votes", json=vote.to_json()) as response:
            return Verdict.model_validate_json(await response.read())

    def repository(self, delivery: Delivery, limits: Limits) -> Repository:
        return _Segments(self, delivery, limits)

    @contextlib.asynccontextmanager
    async def request(
        self, delivery: Delivery, method: str, api: str, path: str, headers: Mapping[str, str] = {}, **body: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        if not (hub := delivery.spec.learned and delivery.spec.learned.hub):
            raise HubUnavailable("the hub has not reported on this cache")
        try:
            token = await in_thread(self._token_file.read_text)  # The kubelet replaces it from time to time.
        except OSError as error:
            raise HubUnavailable(f"cannot read {self._token_file} ({error.strerror}): see --hub-token-file") from None
        self._session = self._session or aiohttp.ClientSession(timeout=_TIMEOUT)
        try:
            async with self._session.request(
                method,
                f"https://{hub.address}/{api}/{delivery.spec.cache.uid}/{path}",
                headers={**headers, "Authorization": aiohttp.encode_basic_auth("tkm", token.strip())},
                ssl=self._tls_for(hub.ca),
                allow_redirects=False,
                **body,
            ) as response:
                if response.status != 200:
                    raise HubRefused(response.status, (await response.content.read(1024)).decode(errors="replace"))
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise HubUnavailable(f"cannot reach the hub at {hub.address}: {str(error) or 'no answer'}") from None


class _Segments(ReadOnlyRepository):
    """The images that the hub holds for one cache."""

    def __init__(self, hub: HubClient, delivery: Delivery, limits: Limits) -> None:
        super().__init__(parse_reference(HUB_REPOSITORY), limits)
        self._hub, self._delivery = hub, delivery

    async def _chunks(self, blob: Descriptor) -> AsyncGenerator[bytes, None]:
        async with self._hub.request(self._delivery, "GET", "v2", f"blobs/{blob.digest}") as response:
            async for chunk in response.content.iter_any():
                yield chunk

    async def _manifest(self, version: str | None) -> bytes:
        async with self._hub.request(self._delivery, "GET", "v2", f"manifests/{version}") as response:
            return await read_limited(response, self.limits.manifest_bytes) or b""
