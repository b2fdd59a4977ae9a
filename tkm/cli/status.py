"""`tkm status`"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import AliasChoices, Field

from tkm._common.errors import TkmError
from tkm.api import (
    BuildStatus,
    TritonKernelCache,
    TritonKernelCacheBuild,
    TritonKernelCacheCluster,
    TritonKernelCacheNodeStatus,
    TritonKernelCacheReport,
)
from tkm.api.cache import AnyCache, CacheStatus, NodeCounts, PodCounts, Savings
from tkm.api.names import AGENT_LABELS
from tkm.cli import output
from tkm.cli.cluster import connected
from tkm.cli.health import Health, Problem, Program
from tkm.cli.pods import Pod
from tkm.cli.session import Session, Unhealthy
from tkm.kube import Client, Forbidden, LabelRequirement, LabelSelector, Model, NotFound, Resource
from tkm.kube.internal import Labels, R

_OF_TKM = LabelSelector(
    match_labels={"app.kubernetes.io/name": "tkm"},
    match_expressions=(LabelRequirement(key="app.kubernetes.io/component", operator="In", values=("operator", "hub")),),
)


class _Rollout(Model):
    ready: Annotated[int, Field(validation_alias=AliasChoices("readyReplicas", "numberReady"))] = 0
    wanted: Annotated[int, Field(validation_alias=AliasChoices("replicas", "desiredNumberScheduled"))] = 0


class _Deployment(Resource, api_version="apps/v1", kind="Deployment"):
    status: _Rollout = _Rollout()


class _DaemonSet(Resource, api_version="apps/v1", kind="DaemonSet"):
    status: _Rollout = _Rollout()


class _Crd(Resource, api_version="apiextensions.k8s.io/v1", kind="CustomResourceDefinition", namespaced=False):
    pass


async def run(
    session: Session,
    namespace: str | None,
    all_namespaces: bool,
    check: bool,
    kubeconfig: Path | None,
    context: str | None,
) -> None:
    async with connected(kubeconfig, context) as client:
        reader = _Reader(client)
        namespace = None if all_namespaces else namespace  # As in kubectl, -A overrides -n.
        own = await reader.list(TritonKernelCache, namespace, must=all_namespaces or bool(namespace))
        if own is None:
            namespace = client.namespace
            own = await reader.list(TritonKernelCache, namespace, must=True) or []
        shared = await reader.list(TritonKernelCacheCluster)
        builds = await reader.list(TritonKernelCacheBuild, namespace)
        pods, reports = await reader.list(Pod, namespace), await reader.list(TritonKernelCacheReport, namespace)
        nodes = await reader.list(TritonKernelCacheNodeStatus)
        deployments = await reader.list(_Deployment, labels=_OF_TKM)
        programs: list[_Deployment | _DaemonSet] = [
            *(deployments or ()),
            *(await reader.list(_DaemonSet, labels=AGENT_LABELS) or ()),
        ]
        # An embedded operator has no Deployment with TKM's labels, but then the CRDs do not have them either.
        lacks_operator = deployments == [] and bool(
            await reader.list(_Crd, labels={"app.kubernetes.io/part-of": "tkm"})
        )
    health = Health(
        caches=[*own, *(shared or ())],
        has_all_caches=shared is not None,
        builds=builds or (),
        programs=[
            Program(str(each.key), each.status.ready, each.status.wanted, isinstance(each, _DaemonSet))
            for each in programs
        ],
        lacks_operator=lacks_operator,
        pods=pods or (),
        reports={report.metadata.name: report.status for report in reports or ()},
    )
    unseen = {"Builds": builds, "pods": pods, "reports on pods": reports}
    output.note(f"you may not list {what}, so they are not checked" for what, seen in unseen.items() if seen is None)
    problems = health.problems()
    (_print_json if session.wants_json else _print_tables)(health, nodes, problems)
    if check and problems:
        raise Unhealthy(f"found problems: {', '.join(dict.fromkeys(problem.reason for problem in problems))}")


class _Reader(NamedTuple):
    client: Client

    async def list(
        self, kind: type[R], namespace: str | None = None, *, labels: Labels | None = None, must: bool = False
    ) -> list[R] | None:
        """Unless `must` is set, returns None if RBAC forbids the list, so that a tenant sees what it is allowed to."""
        try:
            return await self.client.list(kind, namespace=namespace, labels=labels)
        except Forbidden:
            if must:
                raise
            return None
        except NotFound:
            raise TkmError("TKM is not installed in this cluster: check kubectl's context") from None


def _print_json(health: Health, nodes: list[TritonKernelCacheNodeStatus] | None, problems: list[Problem]) -> None:
    output.json(
        {
            "caches": [_as_json(cache, cache.spec.cache_image) for cache in health.caches],
            "builds": [_as_json(build, build.spec.output.image) for build in health.builds],
            "nodes": nodes and [{"name": node.metadata.name, **node.status.to_json()} for node in nodes],
            "programs": [{"name": each.name, "ready": each.ready, "wanted": each.wanted} for each in health.programs],
            "coldPods": [group._asdict() for group in health.cold_pods()],
            "problems": [problem._asdict() for problem in problems],
        }
    )


def _print_tables(health: Health, nodes: list[TritonKernelCacheNodeStatus] | None, problems: list[Problem]) -> None:
    caches = health.caches
    output.table("NAMESPACE NAME READY DIGEST NODES PODS OUTDATED COLD COMPILED UP-TO-DATE".split(), map(_row, caches))
    used = [(cache, cache.status) for cache in caches if cache.status and _has_been_used(cache.status)]
    gpus = Counter(", ".join(map(str, node.status.gpus)) or "none" for node in nodes or ())
    tables: dict[tuple[str, ...], Sequence[Sequence[object]]] = {
        (
            "CACHE",
            "HITS",
            "HIT RATE",
            "SECONDS SAVED",
            "GPU-SECONDS SAVED",
            "SECONDS COMPILING",
            "LEARNED",
            "WAITING",
        ): [_savings_row(*each) for each in used],
        ("BUILD", "PHASE", "REASON", "PROVED", "IMAGE"): [_build_row(build) for build in health.builds],
        ("GPUS", "NODES"): sorted(gpus.items()),
        ("COLD PODS", "NAMESPACE", "CACHE", "REASON", "FOR EXAMPLE"): [
            (len(each.pods), each.namespace, each.cache, each.reason, each.pods[0]) for each in health.cold_pods()
        ],
        ("CACHE", "COLD TRIAL", "DETAIL"): [
            (cache.key, each.state, each) for cache in caches if cache.status for each in cache.status.trials
        ],
        ("OBJECT", "PROBLEM", "MESSAGE"): problems,
    }
    for header, rows in tables.items():
        if rows:
            print()
            output.table(header, rows)
    for cache in caches:
        if uncertain := cache.status and cache.status.misses and cache.status.misses.uncertain:
            print()
            output.say(f"{uncertain} pods of {cache.key} may have compiled more: `tkm explain POD` shows their writes.")


def _as_json(obj: AnyCache | TritonKernelCacheBuild, image: str | None) -> dict[str, object]:
    about = {"name": obj.metadata.name, "namespace": obj.metadata.namespace, "image": image}
    return {**about, **(obj.status.to_json() if obj.status else {})}


def _row(cache: AnyCache) -> list[object]:
    status = cache.status or CacheStatus()
    nodes = status.nodes or NodeCounts()
    pods = status.pods or PodCounts()
    ready, up_to_date = cache.condition("Ready"), cache.condition("UpToDate")
    return [
        cache.metadata.namespace or "(cluster)",
        cache.metadata.name,
        ready and ready.status,
        (status.digest or "").removeprefix("sha256:")[:12],
        f"{nodes.ready}/{nodes.total}" if cache.spec.cache_image else "",
        pods.using + pods.cold,
        pods.outdated,
        pods.cold,
        status.misses.compiled if status.misses else 0,
        up_to_date and up_to_date.status,
    ]


def _has_been_used(status: CacheStatus) -> bool:
    return bool(status.learned or (status.savings and status.savings.hit_rate is not None))


def _savings_row(cache: AnyCache, status: CacheStatus) -> list[object]:
    savings = status.savings or Savings()
    rate = "" if savings.hit_rate is None else f"{savings.hit_rate:.0%}"
    return [
        cache.key,
        savings.hits,
        rate,
        f"{savings.seconds:.1f}",
        f"{savings.gpu_seconds:.1f}" if savings.gpu_seconds else "",
        f"{savings.compile_seconds:.1f}",
        status.learned.entries if status.learned else "",
        status.learned and status.learned.waiting,
    ]


def _build_row(build: TritonKernelCacheBuild) -> list[object]:
    status, succeeded = build.status or BuildStatus(), build.condition("Succeeded")
    proved = f"{sum(target.phase == 'Proved' for target in status.targets)}/{len(build.spec.targets)}"
    return [build.key, status.phase, succeeded and succeeded.reason, proved, build.spec.output.image]
