"""The hub's HTTP API. Agents offer and upload entries, and download segments as from a registry."""

import asyncio
import contextlib
import errno
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal, TypeVar

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter
from pydantic import ValidationError

from tkm._common.errors import TkmError
from tkm._common.text import printable
from tkm._common.threads import in_thread
from tkm.api.hub import (
    API,
    DESCRIPTION_HEADER,
    GRANT_SECONDS,
    MAX_UPLOAD_BYTES,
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
from tkm.api.learning import LearningSpec
from tkm.api.learning import TritonKernelCacheLearning as Learning
from tkm.api.node_access import TritonKernelCacheNodeAccess as NodeAccess
from tkm.caches.origins import MOST_ORIGINS_BYTES
from tkm.hub.auth import Caller, Callers
from tkm.hub.export import Exports
from tkm.hub.gangs import Gangs
from tkm.hub.places import InDirectory
from tkm.hub.store import CacheStore, Refusal
from tkm.hub.stores import Stores
from tkm.informers import Change, Informer
from tkm.kube import Key, Model
from tkm.learned import layers
from tkm.oci.limits import Limits
from tkm.oci.reference import DIGEST

_Role = Literal["teachers", "readers", "users"]
"""Teachers and readers are nodes. Users are all who may download."""
M = TypeVar("M", bound=Model)

_UPLOADS_AT_ONCE, _MOST_WAITING_UPLOADS, _MOST_UNMERGED_SEGMENTS = 4, 64, 2000
_UPLOAD_SECONDS = 900
_NEW_NODE_SECONDS = 2.0
"""An agent can see its pod before the operator has told the hub about that pod's node."""


class Server:
    def __init__(
        self,
        learnings: Informer[Learning],
        access: Informer[NodeAccess],
        stores: Stores,
        exports: Exports,
        callers: Callers,
        changed: Callable[[Key], None],
        registry: CollectorRegistry,
    ) -> None:
        self._access, self._stores, self._exports = access.store, stores, exports
        self._callers, self._changed = callers, changed
        self._gangs, self._reserved_bytes = Gangs(), 0
        self._by_uid: dict[str, Learning] = {}
        self._rights_changed = asyncio.Event()
        self._slots, self._uploads = asyncio.Semaphore(_UPLOADS_AT_ONCE), 0
        self._learned = Counter("tkm_hub_learned_entries", "Entries that the hub has accepted.", registry=registry)
        learnings.subscribe(self._on_change)
        access.subscribe(lambda _: self._wake_waiting_requests())
        self.app = web.Application(client_max_size=8 << 20, handler_args={"read_bufsize": 1 << 20})
        self.app.router.add_post(f"/{API}/{{cache}}/offers", self._offer)
        self.app.router.add_post(f"/{API}/{{cache}}/entries", self._upload)
        self.app.router.add_post(f"/{API}/{{cache}}/holdings", self._holding)
        self.app.router.add_post(f"/{API}/{{cache}}/hits", self._hits)
        self.app.router.add_post(f"/{API}/{{cache}}/comparisons", self._compare)
        self.app.router.add_post(f"/{API}/{{cache}}/votes", self._vote)
        self.app.router.add_get(f"/v2/{{cache}}/{{type:manifests|blobs}}/{{digest:latest|{DIGEST}}}", self._download)

    def _on_change(self, change: Change[Learning]) -> None:
        if change.old:
            self._by_uid.pop(change.old.spec.cache.uid, None)
        if change.new:
            self._by_uid[change.new.spec.cache.uid] = change.new
        self._wake_waiting_requests()

    def _wake_waiting_requests(self) -> None:
        self._rights_changed.set()
        self._rights_changed = asyncio.Event()

    async def _authorize(self, request: web.Request, role: _Role) -> tuple[str, Learning]:
        """A cache that does not exist gets the same answer as one that the caller may not use."""
        caller = await self._callers.of(request)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_NEW_NODE_SECONDS):
                while True:
                    learning = self._by_uid.get(request.match_info["cache"])
                    if learning and self._has_role(caller, learning.spec, role):
                        if learning.spec.is_paused:
                            raise web.HTTPServiceUnavailable(text="the cluster's policy has paused this cache")
                        return caller.node or "", learning
                    await self._rights_changed.wait()
        if not caller.node:
            raise web.HTTPForbidden(text="a service account may only read, and only the caches of its namespace")
        raise web.HTTPForbidden(text=f"{caller.node} is not among the {role} of that cache: no such pod has run there")

    def _has_role(self, caller: Caller, spec: LearningSpec, role: _Role) -> bool:
        if not caller.node:
            return role == "users" and (caller.is_operator or caller.namespace == spec.cache.namespace)
        rights = (access := self._access.get(Key(caller.node))) and access.spec.caches.get(spec.cache.uid)
        if not rights or rights.epoch != spec.epoch:
            return False
        return role != "teachers" or not set(rights.teachers).isdisjoint(spec.service_accounts)

    async def _store_for(self, learning: Learning, epoch: int) -> CacheStore:
        if epoch != learning.spec.epoch:
            raise web.HTTPConflict(text=f"the cache is in epoch {learning.spec.epoch}, not {epoch}")
        try:
            return await self._stores.of(learning)
        except (TkmError, OSError) as error:
            raise web.HTTPServiceUnavailable(text=printable(f"the hub cannot open the cache: {error}", 500)) from None

    async def _holding(self, request: web.Request) -> web.Response:
        node, learning = await self._authorize(request, "readers")
        held = _parsed(Holding, await request.read())
        is_wanted = (await self._store_for(learning, held.epoch)).grant_restoration(held.content, node)
        return web.json_response(Grant(wanted=(held.content,) if is_wanted else ()).to_json())

    async def _offer(self, request: web.Request) -> web.Response:
        node, learning = await self._authorize(request, "teachers")
        offer = _parsed(Offer, await request.read())
        store = await self._store_for(learning, offer.epoch)
        if store.problem:  # The agent then keeps its entries, for however long this lasts.
            raise web.HTTPServiceUnavailable(text=store.problem)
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
        node, learning = await self._authorize(request, "readers")
        upload, packed_bytes = await _description_in(request)
        if not upload.restores:
            await self._authorize(request, "teachers")
        store = await self._store_for(learning, upload.epoch)
        if self._uploads >= _MOST_WAITING_UPLOADS or len(store.records) >= _MOST_UNMERGED_SEGMENTS:
            raise web.HTTPTooManyRequests(text="the hub is behind with its uploads", headers={"Retry-After": "5"})
        self._uploads += 1
        self._reserved_bytes += 3 * packed_bytes
        try:
            async with self._slots:
                if not self._stores.has_room(self._reserved_bytes):
                    raise OSError(errno.ENOSPC, "its disk is nearly full")
                added = await _receive(request, upload, store, learning.spec, node)
            store.refusal = None
        except TkmError as error:
            raise web.HTTPBadRequest(text=printable(error, 500)) from None
        except (ConnectionError, TimeoutError):
            raise web.HTTPRequestTimeout(text=f"the upload did not arrive within {_UPLOAD_SECONDS} s") from None
        except OSError as error:
            store.refusal = Refusal(
                f"the hub cannot store entries: {error.strerror}", time.monotonic() + 2 * GRANT_SECONDS
            )
            raise web.HTTPInsufficientStorage(text=store.refusal.why) from None
        finally:
            self._uploads -= 1
            self._reserved_bytes -= 3 * packed_bytes
            self._changed(learning.key)
        self._learned.inc(added)
        return web.json_response({"added": added})

    async def _download(self, request: web.Request) -> web.StreamResponse:
        _, learning = await self._authorize(request, "users")
        version, own = request.match_info["digest"], (await self._store_for(learning, learning.spec.epoch)).place
        for place in (*([own] if isinstance(own, InDirectory) else []), *self._exports.places_of(learning.spec)):
            if request.match_info["type"] == "blobs":
                if place.blob(version).exists():
                    return web.FileResponse(place.blob(version))
                continue
            with contextlib.suppress(OSError, TkmError):
                found = await (await place.open()).manifest(version)
                headers = {"Docker-Content-Digest": found.digest}
                return web.Response(body=found.content, content_type=found.descriptor.media_type, headers=headers)
        raise web.HTTPNotFound(text=f"the cache has no {version}")


async def _description_in(request: web.Request) -> tuple[Upload, int]:
    """Reads the first part of an upload's body. Also returns the length of the rest."""
    if not (stated := request.headers.get(DESCRIPTION_HEADER, "")).isdecimal() or len(stated) > 20:
        raise web.HTTPBadRequest(text=f"an upload needs the header {DESCRIPTION_HEADER}")
    if request.content_length is None:
        raise web.HTTPLengthRequired(text="an upload needs a Content-Length")
    if request.content_length > MAX_UPLOAD_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_UPLOAD_BYTES, request.content_length)
    if int(stated) > (most := min(request.content_length, MOST_ORIGINS_BYTES // 8)):
        raise web.HTTPRequestEntityTooLarge(most, int(stated))
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            upload = _parsed(Upload, await request.content.readexactly(int(stated)))
    except (ConnectionError, TimeoutError, asyncio.IncompleteReadError):
        raise web.HTTPRequestTimeout(text="the upload did not arrive") from None
    if upload.size > MAX_UPLOAD_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_UPLOAD_BYTES, upload.size)
    return upload, request.content_length - int(stated)


async def _receive(request: web.Request, upload: Upload, store: CacheStore, spec: LearningSpec, node: str) -> int:
    """Returns the number of new entries."""
    piece = layers.Piece(store.new_file(), upload.origins, upload.origins)
    try:
        piece.layer.touch()
        async with asyncio.timeout(_UPLOAD_SECONDS):
            while chunk := await request.content.read(1 << 20):
                await in_thread(_append, piece.layer, chunk)
        checked = await in_thread(layers.check, upload.partition.tree, piece, upload.size, Limits.files)
        if upload.restores:
            store.restore(upload.restores, upload.origins, *checked)
        return 0 if upload.restores else await store.add(upload, *checked, spec.deny, node)
    finally:
        piece.layer.unlink(missing_ok=True)


def _append(path: Path, chunk: bytes) -> None:
    with path.open("ab") as file:
        file.write(chunk)


def _parsed(kind: type[M], text: str | bytes) -> M:
    try:
        return kind.model_validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
        raise web.HTTPBadRequest(
            text=printable(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}", 300)
        ) from None
