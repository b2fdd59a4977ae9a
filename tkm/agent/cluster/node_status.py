"""Reports this node's GPUs and caches. The report is computed from the current state, so a restart loses nothing."""

import random
import time
from collections.abc import Callable, Iterable
from typing import Any

from tkm._common.errors import TkmError
from tkm.agent.cluster.deliveries import scope_of_node
from tkm.agent.pull.puller import Phase, TreeState
from tkm.agent.pull.tree_ref import TreeRef, is_prefetched
from tkm.api.core import Node
from tkm.api.delivery import TritonKernelCacheDelivery as Delivery
from tkm.api.node_status import CacheOnNode, NodeReport, TritonKernelCacheNodeStatus
from tkm.api.revision_choice import older_revisions
from tkm.gpus.discovery import Discovery
from tkm.kube import ObjectMeta
from tkm.runtime import Backoff, Context, Controller, Requeue, Trigger

StateOf = Callable[[TreeRef], TreeState]

_BATCH_SECONDS = 0.2
_QUICK_PULL_SECONDS = (3, 10)
"""The start of a pull is reported after a random delay in this range, which spreads out the nodes' writes."""


def report_on(
    node: Node, deliveries: Iterable[Delivery], found: Discovery, problem: TkmError | None, state_of: StateOf
) -> NodeReport:
    return NodeReport(
        gpus=found.host.gpus,
        gpu_source=found.source,
        gpu_problem=str(problem) if problem else None,
        caches={
            delivery.metadata.name: _with_gaps(_cache_state(delivery, found, problem, state_of), delivery, found)
            for delivery in deliveries
            if is_prefetched(delivery, node)
        },
    )


def _with_gaps(state: CacheOnNode, delivery: Delivery, found: Discovery) -> CacheOnNode:
    older = {str(gpu): each.digest for gpu, each in older_revisions(delivery.spec.revisions, found.host).items()}
    return state.model_copy(update={"older_revisions": older}) if older else state


def _cache_state(delivery: Delivery, found: Discovery, problem: TkmError | None, state_of: StateOf) -> CacheOnNode:
    host, revision = found.host, delivery.spec.revisions[0]
    digest = revision.digest
    wanted = host.wanted(revision.variants)
    if not wanted:
        if problem:
            return CacheOnNode(digest=digest, state="Failed", reason=problem.reason, message=str(problem))
        reason = "NoFittingTarget" if host.gpus else "NoGPU"
        return CacheOnNode(
            digest=digest, state="Incompatible", reason=reason, message=host.why_none_fits(revision.variants)
        )
    gpus = tuple(str(gpu) for gpu in host.gpus if host.best(wanted, gpu))
    states = [state_of(TreeRef(delivery, revision, variant)) for variant in wanted]
    if failure := next((state.error for state in states if state.error), None):
        return CacheOnNode(digest=digest, state="Failed", gpus=gpus, reason=failure.reason, message=str(failure)[:500])
    is_ready = all(state.phase is Phase.STORED for state in states)
    return CacheOnNode(digest=digest, state="Ready" if is_ready else "Pulling", gpus=gpus)


def only_pulls_began(reported: NodeReport, now: NodeReport) -> bool:
    """Returns True if the reports differ only in pulls that have started.

    Such an update can wait, because the operator treats a node that has not reported a digest as still pulling it.
    """
    settled = {
        name: reported.caches.get(name) if state.state == "Pulling" else state for name, state in now.caches.items()
    }
    return reported == now.model_copy(update={"caches": {name: state for name, state in settled.items() if state}})


def reporter(node_name: str, report: Callable[[Node], NodeReport], changes: Trigger) -> Controller[Node]:
    """Returns the controller that writes the report.

    All nodes see a new digest at the same time. To save writes, a quick pull is reported only after it has finished.
    """
    delayed_until: float | None = None

    async def reconcile(node: Node, ctx: Context) -> Requeue | None:
        nonlocal delayed_until
        wanted = TritonKernelCacheNodeStatus(metadata=ObjectMeta(name=node_name), status=report(node)).owned_by(node)
        stored = ctx.cache.get(TritonKernelCacheNodeStatus, node_name)
        if stored is None:
            await ctx.client.create(wanted)
        elif stored.metadata.owner_references != wanted.metadata.owner_references:
            await _patch(stored, wanted, ctx)
        elif stored.status != wanted.status:
            delayed_until = delayed_until or time.monotonic() + random.uniform(*_QUICK_PULL_SECONDS)
            if only_pulls_began(stored.status, wanted.status) and (left := delayed_until - time.monotonic()) > 0:
                return Requeue(after=left)
            await _patch(stored, wanted, ctx)
        delayed_until = None
        return None

    own = scope_of_node(node_name)
    return (
        Controller(Node, reconcile, name="report", scope=own, backoff=Backoff(0.5, 30))
        .watches(TritonKernelCacheNodeStatus, lambda stored, _: [stored.key], scope=own, delay=_BATCH_SECONDS)
        .triggered_by(changes, delay=_BATCH_SECONDS)
    )


async def _patch(stored: TritonKernelCacheNodeStatus, wanted: TritonKernelCacheNodeStatus, ctx: Context) -> None:
    """Sends a merge patch, since a server-side apply costs the API server several times as much."""
    owners = {"ownerReferences": [owner.to_json() for owner in wanted.metadata.owner_references]}
    status = _merge_patch(stored.status.to_json(), wanted.status.to_json())
    await ctx.client.patch(stored, {"metadata": owners, "status": status}, if_unchanged=True)


def _merge_patch(old: Any, new: Any) -> Any:
    """Returns the JSON merge patch that turns `old` into `new`."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return {key: _merge_patch(old.get(key), new.get(key)) for key in {*old, *new} if old.get(key) != new.get(key)}
