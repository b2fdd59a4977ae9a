"""`tkm status`"""

from collections import Counter
from pathlib import Path
from typing import TypeVar

from tkm._errors import TkmError
from tkm.api import TritonKernelCache, TritonKernelCacheCluster, TritonKernelCacheNodeStatus
from tkm.api._cache import AnyCache, CacheStatus, MissCounts, NodeCounts, PodCounts
from tkm.cli.cluster import connected
from tkm.cli.session import Session
from tkm.kube import Client, Condition, Forbidden, NotFound, Resource

R = TypeVar("R", bound=Resource)


async def run(session: Session, namespace: str | None, kubeconfig: Path | None, context: str | None) -> None:
    async with connected(kubeconfig, context) as client:
        own = None if namespace else await _if_allowed(client, TritonKernelCache)
        if own is None:
            own = await client.list(TritonKernelCache, namespace=namespace or client.namespace)
        caches: list[AnyCache] = [*own, *(await _if_allowed(client, TritonKernelCacheCluster) or ())]
        nodes = await _if_allowed(client, TritonKernelCacheNodeStatus)
    if session.wants_json:
        session.json(
            {
                "caches": [
                    {
                        "name": each.metadata.name,
                        "namespace": each.metadata.namespace,
                        "image": each.spec.cache_image,
                        **(each.status.to_json() if each.status else {}),
                    }
                    for each in caches
                ],
                "nodes": None
                if nodes is None
                else [{"name": each.metadata.name, **each.status.to_json()} for each in nodes],
            }
        )
        return
    header = "NAMESPACE NAME READY DIGEST NODES PODS OUTDATED COLD COMPILED".split()
    session.table(header, map(_row, caches))
    if nodes:
        print()
        kinds = Counter(", ".join(map(str, node.status.gpus)) or "none" for node in nodes)
        session.table(("GPUS", "NODES"), sorted(kinds.items()))
    if problems := [(cache.key, each.reason, each.message) for cache in caches for each in _problems(cache)]:
        print()
        session.table(("CACHE", "PROBLEM", "MESSAGE"), dict.fromkeys(problems))


async def _if_allowed(client: Client, kind: type[R]) -> list[R] | None:
    """A tenant sees what it may, and no error for the rest."""
    try:
        return await client.list(kind)
    except Forbidden:
        return None
    except NotFound:
        raise TkmError("TKM is not installed in this cluster: check kubectl's context") from None


def _row(cache: AnyCache) -> list[object]:
    status = cache.status or CacheStatus()
    nodes, pods, ready = (
        status.nodes or NodeCounts(),
        status.pods or PodCounts(),
        cache.condition("Ready"),
    )
    about = (
        cache.metadata.namespace or "(cluster)",
        cache.metadata.name,
        ready and ready.status,
        (status.digest or "")[7:19],
    )
    return [
        *about,
        f"{nodes.ready}/{nodes.total}",
        pods.using,
        pods.outdated,
        pods.cold,
        (status.misses or MissCounts()).compiled,
    ]


def _problems(cache: AnyCache) -> list[Condition]:
    conditions = cache.status.conditions if cache.status else ()
    return [
        each
        for each in conditions
        if each.holds == (each.type == "Degraded") and each.reason not in ("NotRequired", "NotResolved")
    ]
