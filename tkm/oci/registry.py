"""Reads and writes a repository in a registry, through the OCI distribution API."""

import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path

import aiohttp
from pydantic import BaseModel
from tenacity import AsyncRetrying, retry_if_exception_type
from yarl import URL

from tkm._common.errors import TkmError
from tkm.oci import auth, refusals
from tkm.oci.credentials import Credential
from tkm.oci.errors import AccessDenied, BadImage, ImageNotFound, LimitExceeded, RegistryRefused, RegistryUnavailable
from tkm.oci.limits import Limits
from tkm.oci.manifest_cache import ManifestCache
from tkm.oci.manifests import INDEX, MANIFEST_TYPES, Descriptor, RawManifest
from tkm.oci.network import Body, Network, TransientFailure, describe, locate, read_limited
from tkm.oci.reference import DOCKER_HUB, Reference
from tkm.oci.repository import Repository
from tkm.oci.uploads import Upload, describes

# Unless all four types are accepted, some registries answer 404, or convert the manifest, which changes its digest.
_ACCEPT = {"Accept": ", ".join(MANIFEST_TYPES)}
_REFERRER_PAGES = 16
_TAG_PAGES = 500


class _TagList(BaseModel):
    tags: list[str] | None = None


class RegistryRepository(Repository):
    """Each instance keeps its own token, so that two tenants never share one."""

    def __init__(
        self,
        reference: Reference,
        limits: Limits,
        network: Network,
        credential: Credential | None,
        mirror_of: str | None = None,
        manifests: ManifestCache | None = None,
    ) -> None:
        super().__init__(reference, limits)
        # containerd names the upstream registry in this parameter, and mirrors such as Spegel and Dragonfly expect it.
        self._query = f"?ns={mirror_of}" if mirror_of else ""
        self._network, self._credential = network, credential
        self._host = "registry-1.docker.io" if reference.registry == DOCKER_HUB else reference.registry
        self._grant: auth.Grant | None = None
        self._actions = "pull"
        self._manifests = manifests
        self._answers_head = False

    async def current_digest(self) -> str:
        return await self.stated_digest(self.reference.version) or await super().current_digest()

    async def stated_digest(self, version: str) -> str | None:
        """Asks with HEAD, which Docker Hub does not count as a pull. Returns None if only a GET can tell."""
        async with await self._request("HEAD", f"manifests/{version}", _ACCEPT) as response:
            if response.status == 404 and self._answers_head:  # Some registries answer 404 to every HEAD.
                raise await self._error_for(response, self._name_of(version))
            self._answers_head |= response.status == 200
            return response.headers.get("Docker-Content-Digest") if response.status == 200 else None

    async def require_blob(self, blob: Descriptor) -> None:
        """Raises unless the registry itself serves the blob."""
        async with aclosing(self._chunks(blob)) as chunks:
            await anext(chunks, None)

    async def has_blob(self, blob: Descriptor) -> bool:
        async with await self._request("HEAD", f"blobs/{blob.digest}") as response:
            return describes(response, blob)

    async def is_blocked(self, digest: str) -> bool:
        """Returns True if the registry's policy forbids pulling the manifest."""
        async with await self._request("HEAD", f"manifests/{digest}", _ACCEPT) as response:
            return response.status == refusals.BLOCKED

    async def tags(self) -> list[str]:
        found: list[str] = []
        page: str | URL = "tags/list?n=1000"
        for _ in range(_TAG_PAGES):
            response = await self._expect("GET", page, self.reference.name)
            try:
                found += _TagList.model_validate_json(await self._body(response)).tags or ()
            except ValueError:
                raise RegistryRefused(f"{self._host} sent a list of tags that is not valid") from None
            if "next" not in response.links:
                return found
            page = locate(response, str(response.links["next"]["url"]))
        raise RegistryRefused(f"{self.reference.name} has more than {_TAG_PAGES} pages of tags: delete old ones")

    async def delete_manifest(self, version: str) -> None:
        """Deletes a tag or a digest. Deleting a digest also deletes every tag that names it."""
        async with await self._request("DELETE", f"manifests/{version}") as response:
            if response.status in (401, 403):
                raise RegistryRefused(f"the credentials may not delete {self._name_of(version)}", response.status)
            if response.status >= 300:
                raise await self._error_for(response, f"the deletion of {self._name_of(version)}")

    async def referrers(self, digest: str) -> list[Descriptor]:
        found: list[Descriptor] = []
        page: str | URL = f"referrers/{digest}"
        for _ in range(_REFERRER_PAGES):
            response = await self._request("GET", page, {"Accept": INDEX})
            if response.status > 501:  # This is a server failure. It does not mean that the referrers API is missing.
                raise await self._error_for(response, self.reference.name)
            if response.status != 200 or response.content_type != INDEX:
                response.close()
                break
            found += RawManifest(await self._body(response)).parsed.manifests or ()
            if "next" not in response.links:
                break
            page = locate(response, str(response.links["next"]["url"]))
        # Signatures pushed before the registry supported this API are still listed under the fallback tag.
        return list({entry.digest: entry for entry in (*found, *await super().referrers(digest))}.values())

    async def put_blob(self, blob: Descriptor, content: bytes | Path) -> None:
        self._actions = "pull,push"
        error_for = partial(self._error_for, what=self.reference.name, is_push=True)
        await Upload(self._network, self._request, error_for, blob, content).run(self._host)

    async def check_push(self) -> None:
        """Raises unless the credential may push. It opens an upload and cancels it, so nothing is stored."""
        self._actions = "pull,push"
        async with await self._expect("POST", "blobs/uploads/", self.reference.name) as response:
            if "Location" not in response.headers:
                raise await self._error_for(response, self.reference.name)
            session = locate(response)
        with suppress(TkmError):  # A registry that cannot cancel an upload lets it expire.
            (await self._request("DELETE", session)).close()

    async def _manifest(self, version: str | None) -> bytes:
        version = version or self.reference.version
        # The HEAD also proves that this credential may read what the cache holds.
        stated = self._manifests and await self.stated_digest(version)
        if self._manifests and stated and (content := self._manifests.get(self.reference.name, stated)):
            return content
        response = await self._expect("GET", f"manifests/{version}", self._name_of(version), _ACCEPT)
        if not (content := await self._body(response)).lstrip().startswith(b"{"):
            raise refusals.not_a_registry(self._host, response, "it sent no manifest")
        if self._manifests:
            self._manifests.add(self.reference.name, content)
        return content

    def _name_of(self, version: str) -> str:
        return f"{self.reference.name}{'@' if ':' in version else ':'}{version}"

    async def _put_manifest(self, raw: RawManifest, tag: str | None) -> bool:
        self._actions = "pull,push"
        path = f"manifests/{tag or raw.digest}"
        headers = {"Content-Type": raw.descriptor.media_type}
        async with await self._expect("PUT", path, self.reference.name, headers, raw.content) as response:
            is_confirmed = response.headers.get("Docker-Content-Digest") == raw.digest
        if not (is_confirmed or await self._serves(path, raw)):
            raise refusals.not_a_registry(self._host, response, "it did not store the manifest")
        return "OCI-Subject" in response.headers

    async def _serves(self, path: str, raw: RawManifest) -> bool:
        response = await self._request("GET", path, _ACCEPT)
        return await read_limited(response, len(raw.content)) == raw.content

    async def _chunks(self, blob: Descriptor) -> AsyncGenerator[bytes, None]:
        """Resumes a broken download, and gives up only when several attempts in a row receive nothing new.

        Each attempt starts at the registry, because the CDN URL that it redirected to may have expired.
        """
        received = stalled_attempts = 0
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(TransientFailure),
            stop=lambda _: stalled_attempts >= self._network.options.attempts,
            wait=lambda _: self._network.pause(stalled_attempts),
            reraise=True,
        )
        try:
            async for attempt in retrying:
                offset = received
                # After an attempt that received nothing, ask for the whole blob, in case the range was the problem.
                headers = {"Range": f"bytes={offset}-{blob.size - 1}"} if offset and not stalled_attempts else {}
                with attempt:
                    async with aclosing(self._chunks_from(blob, offset, headers)) as chunks:
                        async for chunk in chunks:
                            received += len(chunk)
                            yield chunk
                stalled_attempts = 0 if received > offset else stalled_attempts + 1
        except TransientFailure as failure:
            raise RegistryUnavailable(f"cannot download {blob.digest} from {self._host}: {failure}") from None

    async def _chunks_from(
        self, blob: Descriptor, offset: int, headers: Mapping[str, str]
    ) -> AsyncGenerator[bytes, None]:
        """Makes one request for the blob, and yields its bytes from `offset` on."""
        response = await self._request("GET", f"blobs/{blob.digest}{self._query}", headers)
        if response.status == 404:
            response.close()
            raise BadImage(f"{self.reference.name} lacks the blob {blob.digest}: push the image again")
        if response.status not in (200, 206, 416):
            raise await self._error_for(response, self.reference.name)
        resumed = response.status == 206 and response.headers.get("Content-Range", "").startswith(f"bytes {offset}-")
        position = offset if resumed else 0
        try:
            async with response:
                if response.status != 200 and not resumed:
                    raise TransientFailure("it sent a different range from the one requested")
                async for chunk in response.content.iter_any():
                    unseen = chunk[max(0, offset - position) :]
                    position += len(chunk)
                    yield unseen
        except (aiohttp.ClientError, OSError) as error:
            if max(position, offset) < blob.size:
                raise TransientFailure(describe(error)) from None

    async def _body(self, response: aiohttp.ClientResponse) -> bytes:
        body = await read_limited(response, self.limits.manifest_bytes)
        if body is None:
            raise LimitExceeded(f"a manifest of {self.reference.name} is over the limit manifestBytes")
        return body

    async def _expect(
        self, method: str, path: str | URL, what: str, headers: Mapping[str, str] | None = None, body: Body = None
    ) -> aiohttp.ClientResponse:
        response = await self._request(method, path, headers, body)
        if response.status >= 300:
            raise await self._error_for(response, what, is_push=method != "GET")
        return response

    async def _request(
        self, method: str, path: str | URL, headers: Mapping[str, str] | None = None, body: Body = None
    ) -> aiohttp.ClientResponse:
        async def send() -> aiohttp.ClientResponse:
            base = self._network.url(self._host, f"/v2/{self.reference.repository}/")
            url = path if isinstance(path, URL) else URL(f"{base}{path}", encoded=True)
            all_headers = dict(headers or {})
            if self._grant and url.origin() == base.origin() and time.monotonic() < self._grant.expires_at:
                all_headers["Authorization"] = self._grant.authorization
            return await self._network.request(self._host, method, url, all_headers, body)

        response = await send()
        # Only the registry itself may ask for the credential, and not a host that it redirected to.
        if response.status != 401 or response.url.origin() != self._network.url(self._host, "/").origin():
            return response
        challenges = response.headers.getall("WWW-Authenticate", [])
        resource = f"repository:{self.reference.repository}:"
        # Registries disagree about the action that a deletion needs, and Quay rejects a scope with an unknown one.
        actions = auth.actions_asked(challenges, resource) if method == "DELETE" else None
        scope = resource + (actions or self._actions)
        try:
            grant = await auth.answer(self._network, self._host, challenges, scope, self._credential)
        except BaseException:
            response.close()
            raise
        if grant is None:
            return response
        response.close()
        self._grant = grant
        return await send()

    async def _error_for(self, response: aiohttp.ClientResponse, what: str, is_push: bool = False) -> Exception:
        words = refusals.words_in(await read_limited(response, 1 << 16))
        if response.status < 300:
            return refusals.not_a_registry(self._host, response, "it stored nothing")
        if response.status == 404 and not is_push:
            return ImageNotFound(f"{what} does not exist: check the name, or push it")
        if not refusals.is_about_access(response.status, words):
            return refusals.refusal(self._host, response, what, words, is_push)
        verb = "push to" if "push" in self._actions else "pull"
        said = f" (the registry says{words})" if words else ""
        if self._credential:
            who = self._credential.description
            return AccessDenied(f"{who} may not {verb} {what} or have expired, or the image does not exist{said}")
        return AccessDenied(f"cannot {verb} {what} anonymously: log in or name a pull secret, or check the name{said}")
