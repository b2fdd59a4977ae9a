"""The hub's HTTP API. Agents offer and upload entries, and download segments as from a registry."""

import asyncio
import contextlib
import errno
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, Literal, TypeVar

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter
from pydantic import ValidationError

from tkm._common.errors import TkmError
from tkm._common.files import read_small
from tkm._common.text import printable
from tkm._common.threads import in_thread
from tkm.api.hub import (
    MAX_FILES_PER_UPLOAD,
    MAX_UPLOAD_BYTES,
    SIZE_HEADER,
    UPLOAD_FILE,
    Compared,
    Comparison,
    HitList,
    Offer,
    Upload,
    Verdict,
    Vote,
)
from tkm.api.learning import LearningSpec
from tkm.api.learning import TritonKernelCacheLearning as Learning
from tkm.hub.auth import OPERATOR, Agents
from tkm.hub.gangs import Gangs
from tkm.hub.store import CacheStore
from tkm.hub.stores import Stores
from tkm.informers import Change, Informer
from tkm.kube import Key, Model
from tkm.oci.limits import Limits
from tkm.oci.manifests import RawManifest
from tkm.oci.reference import DIGEST
from tkm.oci.unpack import Unpacker

M = TypeVar("M", bound=Model)

_UPLOADS_AT_ONCE, _MOST_WAITING_UPLOADS, _MOST_UNMERGED_SEGMENTS = 4, 64, 2000
_UPLOAD_SECONDS = 900
_NEW_NODE_SECONDS = 2.0
"""An agent can see its pod before the operator has told the hub about that pod's node."""


class Server:
    def __init__(
        self,
        learnings: Informer[Learning],
        stores: Stores,
        agents: Agents,
        changed: Callable[[Key], None],
        registry: CollectorRegistry,
    ) -> None:
        self._stores, self._agents, self._changed = stores, agents, changed
        self._gangs, self._reserved_bytes = Gangs(), 0
        self._by_uid: dict[str, Learning] = {}
        self._spec_changed = asyncio.Event()
        self._slots, self._uploads = asyncio.Semaphore(_UPLOADS_AT_ONCE), 0
        self._learned = Counter("tkm_hub_learned_entries", "Entries that the hub has accepted.", registry=registry)
        learnings.subscribe(self._on_change)
        self.app = web.Application(client_max_size=8 << 20)
        self.app.router.add_post("/v1/{cache}/offers", self._offer)
        self.app.router.add_post("/v1/{cache}/entries", self._upload)
        self.app.router.add_post("/v1/{cache}/hits", self._hits)
        self.app.router.add_post("/v1/{cache}/comparisons", self._compare)
        self.app.router.add_post("/v1/{cache}/votes", self._vote)
        self.app.router.add_get(f"/v2/{{cache}}/{{type:manifests|blobs}}/{{digest:{DIGEST}}}", self._download)

    def _on_change(self, change: Change[Learning]) -> None:
        if change.old:
            self._by_uid.pop(change.old.spec.cache.uid, None)
        if change.new:
            self._by_uid[change.new.spec.cache.uid] = change.new
        self._spec_changed.set()
        self._spec_changed = asyncio.Event()

    async def _authorize(self, request: web.Request, role: Literal["teachers", "readers"]) -> tuple[str, Learning]:
        """A cache that does not exist gets the same answer as one that the node may not use."""
        node = await self._agents.node_of(request)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_NEW_NODE_SECONDS):
                while True:
                    learning = self._by_uid.get(request.match_info["cache"])
                    if learning and _has_role(learning.spec, node, role):
                        if learning.spec.is_paused:
                            raise web.HTTPServiceUnavailable(text="the cluster's policy has paused this cache")
                        return node, learning
                    await self._spec_changed.wait()
        raise web.HTTPForbidden(text=f"{node} is not among the {role} of that cache, since no such pod has run there")

    async def _store_for(self, learning: Learning, epoch: int) -> CacheStore:
        if epoch != learning.spec.epoch:
            raise web.HTTPConflict(text=f"the cache is in epoch {learning.spec.epoch}, not {epoch}")
        return await self._stores.of(learning.spec)

    async def _offer(self, request: web.Request) -> web.Response:
        node, learning = await self._authorize(request, "teachers")
        offer = _parsed(Offer, await request.read())
        store = await self._store_for(learning, offer.epoch)
        grant = store.grant(offer, node, learning.spec.deny)
        wanted = set(grant.wanted)
        repeated = sum(origin.seconds for key, origin in offer.entries.items() if key not in wanted) * offer.is_first
        store.usage.repeated_seconds += repeated
        if repeated or offer.replaces_until:
            self._changed(learning.key)
        return web.json_response(grant.to_json())

    async def _hits(self, request: web.Request) -> web.Response:
        _, learning = await self._authorize(request, "readers")
        hits = _parsed(HitList, await request.read())
        (await self._store_for(learning, hits.epoch)).note_hits(hits.keys)
        return web.json_response({})

    async def _compare(self, request: web.Request) -> web.Response:
        _, learning = await self._authorize(request, "readers")
        asked = _parsed(Comparison, await request.read())
        nearest = (await self._store_for(learning, asked.epoch)).nearest(asked.factors)
        return web.json_response(Compared(nearest=nearest).to_json())

    async def _vote(self, request: web.Request) -> web.Response:
        _, learning = await self._authorize(request, "readers")
        vote = _parsed(Vote, await request.read())
        is_warm = self._gangs.verdict(learning.spec.cache.uid, vote, time.monotonic())
        return web.json_response(Verdict(is_warm=is_warm).to_json())

    async def _upload(self, request: web.Request) -> web.Response:
        node, learning = await self._authorize(request, "teachers")
        store = await self._stores.of(learning.spec)
        if not (stated := request.headers.get(SIZE_HEADER, "")).isdecimal() or len(stated) > 20:
            raise web.HTTPBadRequest(text=f"an upload needs the header {SIZE_HEADER}")
        if request.content_length is None:
            raise web.HTTPLengthRequired(text="an upload needs a Content-Length")
        if (size := max(request.content_length, int(stated))) > MAX_UPLOAD_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_UPLOAD_BYTES, size)
        if self._uploads >= _MOST_WAITING_UPLOADS or len(store.records) >= _MOST_UNMERGED_SEGMENTS:
            raise web.HTTPTooManyRequests(text="the hub is behind with its uploads", headers={"Retry-After": "5"})
        self._uploads += 1
        self._reserved_bytes += (needed := size + 3 * request.content_length)
        try:
            async with self._slots, store.scratch() as scratch:
                if not store.has_room(self._reserved_bytes):
                    raise OSError(errno.ENOSPC, "its disk is nearly full")
                root, upload = await _receive(request, scratch, size)
                await self._store_for(learning, upload.epoch)
                added = await store.add(upload.partition, upload.source, root, learning.spec.deny, node)
            store.problem = None
        except TkmError as error:
            raise web.HTTPBadRequest(text=printable(error, 500)) from None
        except (ConnectionError, TimeoutError):
            raise web.HTTPRequestTimeout(text=f"the upload did not arrive within {_UPLOAD_SECONDS} s") from None
        except OSError as error:
            store.problem = f"the hub cannot store entries: {error.strerror}"
            raise web.HTTPInsufficientStorage(text=store.problem) from None
        finally:
            self._uploads -= 1
            self._reserved_bytes -= needed
            self._changed(learning.key)
        self._learned.inc(added)
        return web.json_response({"added": added})

    async def _download(self, request: web.Request) -> web.StreamResponse:
        _, learning = await self._authorize(request, "readers")
        digest = request.match_info["digest"]
        path = (await self._stores.of(learning.spec)).blob(digest)
        if request.match_info["type"] == "blobs":
            return web.FileResponse(path)
        try:
            manifest = RawManifest(await asyncio.to_thread(_read_manifest, path))
            media_type = manifest.descriptor.media_type
        except (OSError, TkmError):
            raise web.HTTPNotFound(text=f"the cache has no manifest {digest}") from None
        return web.Response(body=manifest.content, content_type=media_type, headers={"Docker-Content-Digest": digest})


def _has_role(spec: LearningSpec, node: str, role: Literal["teachers", "readers"]) -> bool:
    if role == "teachers":
        return any(node in nodes for nodes in spec.teachers.values())
    return node == OPERATOR or node in spec.readers


async def _receive(request: web.Request, scratch: Path, size: int) -> tuple[Path, Upload]:
    """Unpacks the request's body below `scratch`, and returns the directory with its description."""
    limits = Limits(files=4 * MAX_FILES_PER_UPLOAD, unpacked_bytes=size)
    (root := scratch / "files").mkdir()
    layer: BinaryIO = await asyncio.to_thread((scratch / "layer").open, "w+b")
    with layer:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            async for chunk in request.content.iter_chunked(1 << 20):
                await asyncio.to_thread(layer.write, chunk)
        layer.seek(0)
        await in_thread(Unpacker(root, "", limits, keep_mtimes=True).apply, layer)
    if not (root / UPLOAD_FILE).is_file():
        raise web.HTTPBadRequest(text=f"an upload needs the file {UPLOAD_FILE}")
    return root, _parsed(Upload, await asyncio.to_thread(read_small, root / UPLOAD_FILE))


def _read_manifest(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(Limits.manifest_bytes)


def _parsed(kind: type[M], text: str | bytes) -> M:
    try:
        return kind.model_validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
        raise web.HTTPBadRequest(
            text=printable(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}", 300)
        ) from None
