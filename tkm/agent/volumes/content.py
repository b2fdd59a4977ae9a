"""Finds the directories that a warm volume is made of, and waits for their pull as long as the pod allows."""

import asyncio
import contextlib
import posixpath
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tkm._common.errors import TkmError
from tkm.agent.cluster.deliveries import DeliveryCache
from tkm.agent.pull.puller import Puller, StoreFailed
from tkm.agent.pull.tree_ref import TreeRef
from tkm.agent.store.store import TreeStore
from tkm.agent.store.tree import Damaged, View
from tkm.agent.volumes.request import VolumeRequest, mount_path_in
from tkm.agent.volumes.selection import (
    Selection,
    Unavailable,
    find_revision,
    require_some_tree,
    select_trees,
    view_of,
    why_passed_over,
)
from tkm.api.core import Pod
from tkm.api.delivery import Revision, why_for_other_image
from tkm.api.delivery import TritonKernelCacheDelivery as Delivery
from tkm.api.names import GPU_ANNOTATION
from tkm.api.revision_choice import RevisionChoice
from tkm.caches.targets import parse_gpu
from tkm.gpus.inventory import Inventory
from tkm.images.choose import Host, NoFit
from tkm.images.model import Variant
from tkm.kube import Client, KubeError

_NEW_CACHE_SECONDS = 5.0
"""How long to wait for the operator to resolve a cache that was applied together with its pod."""
_API_SECONDS = 3.0
_IMAGES_COMPARED = 16


class StillWaiting(TkmError):
    """The cache may yet be served, if the pod waits longer."""


class StillPulling(StillWaiting):
    reason = "PullTimeout"


class WaitBudget(NamedTuple):
    """How long one publish call may wait."""

    seconds: float
    queued: float
    """How many of those seconds were already spent waiting for the pod's other volumes."""
    is_last_call: bool
    """False if the pod's waitTimeout outlasts this call, so that the wait continues when the kubelet retries."""


@dataclass(frozen=True)
class Content:
    delivery: str
    digest: str
    views: list[tuple[Variant, View]]
    layers: list[Path]
    """The overlay's lower directories, topmost first."""
    left_out: list[NoFit]
    """For a volume of several trees, one error for each tree that was left out because it does not fit the GPU."""
    fallback_cause: TkmError | None
    """If this is an older revision, why a newer one could not be used."""
    choice: RevisionChoice | None
    """None if another of the pod's volumes has already fixed the revision."""


class _Chosen(NamedTuple):
    """A volume's trees, which may not be in the store yet. The other fields are those of `Content`."""

    refs: list[TreeRef]
    left_out: list[NoFit]
    fallback_cause: TkmError | None
    choice: RevisionChoice | None


class ContentResolver:
    def __init__(
        self, client: Client, delivery_cache: DeliveryCache, inventory: Inventory, store: TreeStore, puller: Puller
    ) -> None:
        self._client, self._delivery_cache, self._inventory = client, delivery_cache, inventory
        self._store, self._puller = store, puller

    @contextlib.asynccontextmanager
    async def content(
        self, request: VolumeRequest, wait: WaitBudget, sibling_digest: str | None
    ) -> AsyncIterator[Content]:
        """Yields the volume's content, which cannot be evicted until the block ends.

        `sibling_digest` is the revision that the pod's other volumes of this cache got, if it has any.
        """
        deadline = asyncio.get_running_loop().time() + wait.seconds - wait.queued
        delivery = await self._find_delivery(request, min(wait.seconds, _NEW_CACHE_SECONDS) - wait.queued)
        digest = request.attributes.get("digest") or sibling_digest
        revision = find_revision(delivery, digest)
        await self._wait_for_driver([revision] if digest else delivery.spec.revisions, deadline, wait.is_last_call)
        chosen = await self._choose(request, delivery, revision, is_fixed=bool(digest))
        with contextlib.ExitStack() as pins:
            pins.enter_context(self._store.pinned([ref.key for ref in chosen.refs]))
            mount_path = await self._mount_path(request)
            try:
                layers = await self._layers(request, chosen.refs, mount_path, deadline)
            except TkmError as error:
                if digest or request.required or (isinstance(error, StillPulling) and not wait.is_last_call):
                    raise
                chosen = await self._fall_back(request, delivery, chosen, error)
                pins.enter_context(self._store.pinned([ref.key for ref in chosen.refs]))
                layers = await self._layers(request, chosen.refs, mount_path, deadline)
            # This raises if the revision stopped being trusted during the wait.
            digest = find_revision(await self._find_delivery(request, 0), chosen.refs[0].revision.digest).digest
            views = [(ref.variant, view_of(request, ref.variant, mount_path)) for ref in chosen.refs]
            yield Content(delivery.metadata.name, digest, views, layers, *chosen[1:])

    async def _wait_for_driver(self, revisions: Sequence[Revision], deadline: float, is_last_call: bool) -> None:
        if any(variant.target.backend != "cpu" for each in revisions for variant in each.variants):
            await self._inventory.wait_for_driver(deadline)
            if self._inventory.awaits_driver and not is_last_call:
                raise StillWaiting("the node's GPU driver is not ready")

    async def _choose(self, request: VolumeRequest, delivery: Delivery, revision: Revision, is_fixed: bool) -> _Chosen:
        """Unless `is_fixed`, another revision that suits the pod better takes the place of `revision`."""
        pinned, passed_over = request.attributes.get("digest"), None
        choice = RevisionChoice(pinned=pinned) if pinned else None
        if not is_fixed:
            choice = await self._choice_for(request, delivery)
            revision = choice.among(delivery.spec.revisions) or revision
            passed_over = why_passed_over(delivery.spec.revisions, choice, revision)
        variants, left_out = await self._select(request, revision, choice)
        return _Chosen([TreeRef(delivery, revision, each) for each in variants], left_out, passed_over, choice)

    async def _fall_back(self, request: VolumeRequest, delivery: Delivery, failed: _Chosen, cause: TkmError) -> _Chosen:
        """Chooses the newest revision that needs no pull. If there is none, it raises `cause`."""
        for revision in delivery.spec.revisions:
            with contextlib.suppress(TkmError):
                selection = await self._select(request, revision, failed.choice)
                refs = [TreeRef(delivery, revision, variant) for variant in selection.variants]
                if all(self._store.get(ref.key) for ref in refs):
                    return failed._replace(refs=refs, fallback_cause=cause)
        raise cause

    async def _find_delivery(self, request: VolumeRequest, wait: float) -> Delivery:
        find = partial(self._delivery_cache.find, request.cache_name, request.namespace)
        if not self._delivery_cache.is_current:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._delivery_cache.synced_or_unreachable(), _API_SECONDS)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(wait):
                while not (delivery := find()) or delivery.spec.problem == "Resolving":
                    await self._delivery_cache.changed()
        if delivery := find():
            return delivery
        raise Unavailable(
            "CacheNotFound",
            f"no cache named {request.cache_name} is available to the namespace {request.namespace}, "
            "or the operator has not resolved it yet",
        )

    async def _choice_for(self, request: VolumeRequest, delivery: Delivery) -> RevisionChoice:
        images = request.attributes.get("images", "").split(",")
        # While the API server is down, the pod's image is unknown, and only a choice of revisions is worth a wait.
        compared = delivery.spec.revisions[0 if self._delivery_cache.is_reachable else 1 :]
        if "images" not in request.attributes and any(each.built_for for each in compared):
            with contextlib.suppress(Unavailable):
                images = [container.image for container in (await self._pod(request)).spec.containers]
        try:
            host = await self._host_for(request)
        except TkmError:  # Selecting the trees reports this, unless the image has none for the volume.
            host = await self._inventory.host()
        bounded = tuple(image[:512] for image in images[:_IMAGES_COMPARED] if image)
        return RevisionChoice(images=bounded, gpus=host.gpus, cpu=host.cpu)

    async def _select(self, request: VolumeRequest, revision: Revision, choice: RevisionChoice | None) -> Selection:
        require_some_tree(request, revision)
        try:
            selection = select_trees(request, revision, await self._host_for(request))
        except NoFit as error:
            raise self._inventory.failure or error from None
        if why := choice and why_for_other_image(selection.variants, choice.images):
            raise Unavailable("OtherImage", why)
        return selection

    async def _host_for(self, request: VolumeRequest) -> Host:
        """Returns this node's hardware, with only the GPU that the pod names, if it names one."""
        host = await self._inventory.host()
        gpu = request.attributes.get("gpu")
        if gpu is None and len(host.gpus) > 1:
            with contextlib.suppress(Unavailable):
                gpu = (await self._pod(request)).metadata.annotations.get(GPU_ANNOTATION)
        return host.narrowed(parse_gpu(gpu)) if gpu else host

    async def _mount_path(self, request: VolumeRequest) -> str:
        if stated := request.attributes.get("mountPath"):
            return posixpath.normpath(stated)
        return mount_path_in(await self._pod(request), request)

    async def _layers(
        self, request: VolumeRequest, refs: list[TreeRef], mount_path: str, deadline: float
    ) -> list[Path]:
        layers: list[Path] = []
        for ref in refs:
            view = view_of(request, ref.variant, mount_path)
            try:
                layers += await self._layers_of_tree(ref, view, deadline)
            except Damaged:  # The store has dropped the damaged copy, so the second call pulls the tree again.
                layers += await self._layers_of_tree(ref, view, deadline)
        return list(dict.fromkeys(layers))

    async def _layers_of_tree(self, ref: TreeRef, view: View, deadline: float) -> list[Path]:
        try:
            async with asyncio.timeout_at(deadline):
                tree = await self._puller.ensure(ref)
        except TimeoutError:
            raise StillPulling("the node is still pulling the cache: a longer waitTimeout would wait for it") from None
        try:
            return [await self._store.view(tree, view), *([] if view.stands_alone else [tree.files])]
        except OSError as error:
            raise StoreFailed(error) from None

    async def must_copy(self, request: VolumeRequest) -> bool:
        """Returns True if the pod has a user namespace, into which an overlay cannot be ID-mapped.

        The webhook, whose volumes list `images`, has already checked. For other volumes, the agent reads the pod.
        """
        if request.attributes.keys() & {"copy", "images"}:
            return request.attributes.get("copy", "").lower() == "true"
        if self._delivery_cache.is_reachable:
            with contextlib.suppress(Unavailable):
                return not (await self._pod(request)).spec.host_users
        return False

    async def _pod(self, request: VolumeRequest) -> Pod:
        try:
            async with asyncio.timeout(_API_SECONDS):
                return await self._client.get(Pod, request.pod_name, namespace=request.namespace)
        except (KubeError, TimeoutError, ValueError) as error:
            raise Unavailable(
                "PodUnreadable",
                f"cannot read the pod to learn the mount path ({error or 'no answer'}): set volumeAttributes.mountPath",
            ) from None

    def delivery_name(self, request: VolumeRequest) -> str | None:
        delivery = self._delivery_cache.find(request.cache_name, request.namespace)
        return delivery.metadata.name if delivery else None
