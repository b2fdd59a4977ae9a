"""Tracks which nodes exist and which of them run a live agent."""

import functools
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime, timedelta

from tkm.api.core import AgentPod, Heartbeat, Node
from tkm.api.names import AGENT_LABELS
from tkm.api.node_status import CacheOnNode, TritonKernelCacheNodeStatus
from tkm.controllers.cache.node_tally import NodeFacts, NodeTally
from tkm.informers import Change, Scope
from tkm.kube import Key, NotFound, Resource
from tkm.runtime import Context, Controller, Manager, Predicate, Requeue, changed

_TIME_TO_GET_AN_AGENT = timedelta(seconds=30)


def agent_scope(namespace: str) -> Scope:
    return Scope(namespace=namespace, labels=AGENT_LABELS)


def _compacted(reported: TritonKernelCacheNodeStatus) -> TritonKernelCacheNodeStatus:
    """Saves memory: most nodes report the same state for a cache, so they can share one object."""
    caches = {sys.intern(name): _interned(state) for name, state in reported.status.caches.items()}
    return reported.model_copy(update={"status": reported.status.model_copy(update={"caches": caches})})


@functools.lru_cache(4096)
def _interned(state: CacheOnNode) -> CacheOnNode:
    return state


COMPACT = Scope(transform=_compacted)


def hardware(reported: TritonKernelCacheNodeStatus) -> object:
    return reported.status.gpus, reported.status.gpu_problem


def changed_deliveries(change: Change[TritonKernelCacheNodeStatus]) -> list[str]:
    """Returns the Deliveries whose state on this node changed. States are interned, so they compare by identity."""
    old, new = (reported.status.caches if reported else {} for reported in (change.old, change.new))
    return [name for name in {*old, *new} if old.get(name) is not new.get(name)]


class Fleet:
    """The cluster's nodes and their agents.

    An agent is alive while its pod is Ready, which costs no API writes. An agent without a pod renews a Lease instead.
    """

    def __init__(self, manager: Manager, namespace: str) -> None:
        self.agents = agent_scope(namespace)
        self._members: dict[str, NodeFacts] = {}
        self._tallies: dict[str, NodeTally] = {}
        self._nodes = manager.informer(Node)
        self._reports = manager.informer(TritonKernelCacheNodeStatus, COMPACT)
        self._live = Counter[str]()
        _count_agents(manager, self.agents, lambda pod: pod.live_node, self._live, self._refresh)
        self._nodes.subscribe(lambda change: self._refresh(change.key.name))
        self._reports.subscribe(lambda change: self._refresh(change.key.name))

    def tally(self, delivery: str, node_selector: Mapping[str, str]) -> NodeTally:
        """Returns the counts for a cache. They are kept up to date until `forget` is called."""
        if delivery not in self._tallies or self._tallies[delivery].selector != node_selector:
            self._tallies[delivery] = NodeTally(delivery, node_selector, self._members)
        return self._tallies[delivery]

    def forget(self, delivery: str) -> None:
        self._tallies.pop(delivery, None)

    def _refresh(self, name: str) -> None:
        old, new = self._members.pop(name, None), None
        if node := self._nodes.store.get(Key(name)):
            reported = self._reports.store.get(Key(name)) if name in self._live else None
            new = self._members[name] = NodeFacts(node.metadata.labels, reported.status if reported else None)
        if new != old:
            for tally in self._tallies.values():
                tally.update(name, old, new)


class NodesWithoutAgent:
    """The nodes on which no agent is meant to run. A node whose agent is merely down is not among them."""

    def __init__(self, manager: Manager, namespace: str) -> None:
        agents = agent_scope(namespace)
        self._nodes, self._pods = manager.informer(Node), manager.informer(AgentPod, agents)
        self._without: dict[str, Node] = {}
        self._lost_agent_at: dict[str, datetime] = {}
        self._with = Counter[str]()
        _count_agents(manager, agents, lambda pod: pod.spec.node_name, self._with, self._refresh)
        self._nodes.subscribe(lambda change: self._refresh(change.key.name))
        self._pods.subscribe(self._on_pod)

    def _refresh(self, name: str) -> None:
        if name not in self._with and (node := self._nodes.store.get(Key(name))):
            self._without[name] = node
        else:
            self._without.pop(name, None)
            self._lost_agent_at.pop(name, None)

    def _on_pod(self, change: Change[AgentPod]) -> None:
        if change.old and change.new is None and change.old.spec.node_name in self._without:
            self._lost_agent_at[change.old.spec.node_name] = datetime.now(UTC)

    def __iter__(self) -> Iterator[Node]:
        now = datetime.now(UTC)
        for name, node in self._without.items():
            # A node that has just joined or lost its agent's pod is about to get one, unless no node has an agent.
            since = self._lost_agent_at.get(name) or node.metadata.creation_timestamp or now
            if now - since > _TIME_TO_GET_AN_AGENT or not self._pods.store:
                yield node


def _count_agents(
    manager: Manager,
    agents: Scope,
    node_of_pod: Callable[[AgentPod], str | None],
    counts: Counter[str],
    on_change: Callable[[str], None],
) -> None:
    """Keeps in `counts` the number of agents' pods and Leases on each node that has any."""

    counted: dict[tuple[str, Key], str] = {}  # A deletion's `old` can differ from what was last counted.

    def follow(kind: str, key: Key, entered: str | None) -> None:
        left = counted.pop((kind, key), None)
        if entered:
            counted[kind, key] = entered
        for node, step in ((left, -1), (entered, 1)):
            if node and left != entered:
                counts[node] += step
                if not counts[node]:
                    del counts[node]
                on_change(node)

    manager.informer(AgentPod, agents).subscribe(
        lambda change: follow("Pod", change.key, node_of_pod(change.new) if change.new else None)
    )
    manager.informer(Heartbeat, agents).subscribe(
        lambda change: follow("Lease", change.key, change.new.spec.holder_identity if change.new else None)
    )


def node_status_controller() -> Controller[TritonKernelCacheNodeStatus]:
    """Deletes the NodeStatus of a deleted Node, without waiting for the garbage collector."""

    async def reconcile(reported: TritonKernelCacheNodeStatus, ctx: Context) -> None:
        name = reported.metadata.name
        if ctx.cache.get(Node, name) is None:
            try:
                await ctx.client.get(Node, name)  # A new Node may not have reached the informer yet.
            except NotFound:
                await ctx.client.delete(reported)

    created_or_deleted: Predicate[Resource] = changed(lambda obj: obj.metadata.uid)
    return Controller(TritonKernelCacheNodeStatus, reconcile, scope=COMPACT, when=created_or_deleted).watches(
        Node, lambda node, _: [node.key], when=created_or_deleted
    )


def heartbeat_controller(namespace: str) -> Controller[Heartbeat]:
    """Deletes the Lease of an agent that stopped renewing it. Expiry uses the operator's clock, not the node's."""
    last_beat: dict[Key, tuple[str, float]] = {}

    async def reconcile(heartbeat: Heartbeat, ctx: Context) -> Requeue | None:
        version = heartbeat.metadata.resource_version
        now = time.monotonic()
        if heartbeat.key not in last_beat or last_beat[heartbeat.key][0] != version:
            last_beat[heartbeat.key] = version, now
        left = last_beat[heartbeat.key][1] + heartbeat.spec.lease_duration_seconds - now
        if left > 0:
            return Requeue(after=left)
        ctx.log.info("an agent stopped renewing its Lease", node=heartbeat.spec.holder_identity)
        await ctx.client.delete(heartbeat)
        return None

    async def gone(key: Key, _: Context) -> None:
        last_beat.pop(key, None)

    return Controller(Heartbeat, reconcile, name="tkm-agent-heartbeat", scope=agent_scope(namespace), gone=gone)
