"""Reads what a cache has learned, from its hub or its registry, with the user's own rights."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace
from pathlib import Path

from tkm._common.errors import TkmError
from tkm.api.cache import LearnedCounts, TritonKernelCache
from tkm.api.hub import AUDIENCE, SERVICE, TOKEN_HEADER
from tkm.caches.kinds import CacheTable
from tkm.caches.targets import Target
from tkm.cli import output
from tkm.cli.cluster import connected
from tkm.cli.session import BadUsage, Session, cache_named
from tkm.images.model import Image, Variant
from tkm.kube import ApiError, Client, Forbidden, NotFound
from tkm.learned import image
from tkm.learned.choice import UNKNOWN_WORKLOAD, latest_workloads, segments_for, workload_of
from tkm.learned.image import SegmentRecord
from tkm.oci.errors import AccessDenied, ImageNotFound, RegistryUnavailable
from tkm.oci.limits import Limits
from tkm.oci.manifests import Descriptor, RawManifest
from tkm.oci.reference import Reference
from tkm.oci.repository import ReadOnlyRepository, Repository


async def open_learned(
    session: Session, name: str, namespace: str | None, kubeconfig: Path | None, context: str | None
) -> Repository:
    client = await session.stack.enter_async_context(connected(kubeconfig, context))
    cache, learned = await learning_cache(client, name, namespace)
    if not learned.entries:
        if (learning := cache.condition("Learning")) and not learning.holds:
            raise RegistryUnavailable(f"what the cache {cache.key} holds cannot be read while {learning.message}")
        lost = f", because the hub has lost {learned.lost} entries" if learned.lost else " yet"
        raise ImageNotFound(f"the cache {cache.key} holds nothing{lost}")
    if learned.image:
        return await session.open(learned.image)
    path = f"/api/v1/namespaces/{cache.metadata.namespace}/serviceaccounts/default/token"
    try:
        answer = await client.request("POST", path, {"spec": {"audiences": [AUDIENCE]}})
    except Forbidden as error:
        raise AccessDenied(f"reading what a cache has learned needs the role edit in its namespace: {error}") from None
    return _ThroughApiServer(client, cache, learned.hub_namespace or "", answer["status"]["token"], session.limits())


async def learning_cache(client: Client, name: str, namespace: str | None) -> tuple[TritonKernelCache, LearnedCounts]:
    name, namespace = cache_named(name) or name, namespace or client.namespace
    try:
        cache = await client.get(TritonKernelCache, name, namespace=namespace)
    except NotFound:
        raise ImageNotFound(f"there is no cache {name} in the namespace {namespace}: see `tkm status`") from None
    except Forbidden as error:
        raise AccessDenied(str(error)) from None
    if cache.spec.learn is None:
        raise ImageNotFound(f"the cache {cache.key} does not learn: see `tkm inspect {cache.spec.cache_image}`")
    return cache, (cache.status.learned if cache.status else None) or LearnedCounts()


class _ThroughApiServer(ReadOnlyRepository):
    """The token is good only for the hub, so the user's own credential never leaves the API server."""

    def __init__(
        self, client: Client, cache: TritonKernelCache, hub_namespace: str, token: str, limits: Limits
    ) -> None:
        super().__init__(Reference("tkc", cache.metadata.name), limits)
        self._client, self._headers = client, {TOKEN_HEADER: token}
        self._path = f"/api/v1/namespaces/{hub_namespace}/services/https:{SERVICE}:hub/proxy/v2/{cache.metadata.uid}"

    def _chunks(self, blob: Descriptor) -> AsyncGenerator[bytes, None]:
        return self._get(f"blobs/{blob.digest}")

    async def _manifest(self, version: str | None) -> bytes:
        return b"".join([chunk async for chunk in self._get(f"manifests/{version or 'latest'}")])

    async def _get(self, path: str) -> AsyncGenerator[bytes, None]:
        try:
            async for chunk in self._client.download(f"{self._path}/{path}", headers=self._headers):
                yield chunk
        except ApiError as error:
            if error.code in (401, 403):
                way_out = "an administrator can bind the Role tkm-hub-proxy-role in TKM's namespace to you"
                raise AccessDenied(f"cannot read from the hub: {error}: {way_out}") from None
            raise RegistryUnavailable(
                f"cannot read from the hub: {error}. Check that it runs, and that the API server may reach its port"
            ) from None


async def records_in(repository: Repository, index: RawManifest) -> list[SegmentRecord]:
    slots = asyncio.Semaphore(4)

    async def read(digest: str) -> SegmentRecord:
        async with slots:
            return await image.read_segment(repository, digest)

    if not (records := await asyncio.gather(*map(read, image.segments_in(index)))):
        raise ImageNotFound(f"{repository.reference} has learned nothing")
    return records


def image_of(records: Sequence[SegmentRecord], digest: str, workload: str | None, table: CacheTable) -> Image:
    """Stacks the segments that one workload would get, so that they can be pulled like any image."""
    known = sorted({workload_of(each) or UNKNOWN_WORKLOAD for each in records})
    if workload is None:
        chosen = segments_for(records, latest := latest_workloads(records))
        if len(known) > 1:
            names = ", ".join(sorted({each or UNKNOWN_WORKLOAD for each in latest.values()}))
            output.note([f"of {len(known)} workloads, {names} taught last: to choose another, use --workload"])
    elif len(matching := [each for each in known if each.startswith(workload)]) == 1:
        own = (each for each in records if (workload_of(each) or UNKNOWN_WORKLOAD) == matching[0])
        chosen = segments_for(records, latest_workloads(own))
    else:
        raise BadUsage(f"--workload {workload} must be the start of exactly one of: {', '.join(known)}")
    groups = defaultdict[tuple[str, Target], list[SegmentRecord]](list)
    for record in chosen:
        groups[record.partition.tree, record.partition.target].append(record)
    if not groups:
        raise TkmError("the cache holds nothing for that workload")
    return Image(digest, tuple(_stacked(group, table) for group in groups.values()))


def _stacked(group: Sequence[SegmentRecord], table: CacheTable) -> Variant:
    newest, trees = group[-1], [record.tree.tree for record in group]
    kind = table.kind_of(newest.partition.tree)
    tree = replace(
        trees[-1],
        kind=kind.name,
        files=sum(each.files for each in trees),
        size=sum(each.size for each in trees),
        path=newest.source.location if newest.source and kind.bound_to_path else None,
        discovered=kind.is_opaque or None,
    )
    return replace(newest.files, tree=tree, layers=tuple(record.files.layers[0] for record in group))
