"""Keeps a TritonKernelCacheLearning for each learning cache, and lets the pods start that wait for a leader."""

import contextlib
import time
from datetime import UTC, datetime
from typing import Any

from tkm.api.cache import TritonKernelCache
from tkm.api.core import Node
from tkm.api.learning import TritonKernelCacheLearning as Learning
from tkm.api.names import CACHE_LABEL, FOLLOWER_GATE, LEARN_LABEL, WORKLOAD_ANNOTATION, delivery_name
from tkm.controllers.cache.usage import PartialReport
from tkm.controllers.learning.decisions import LearningPolicy, Placed, learning_spec
from tkm.controllers.learning.followers import Release, Replica, release
from tkm.controllers.learning.pods import MOVED, READERS, TEACHERS, LabelledPod, Reader, Teacher, scope_of
from tkm.controllers.pacing import MembershipPacer
from tkm.informers import Cache
from tkm.kube import Key, NotFound, ObjectMeta
from tkm.pods.learning import hold_seconds
from tkm.runtime import Context, Controller, Predicate, Requeue, generation_changed

_BATCH_SECONDS, _POLL_SECONDS = 0.1, 1.0
_REPORT_SECONDS = 3.0
"""How long after a pod is Ready its agent has surely reported what the pod compiled before that."""
_WARMED_KEPT = 64


class _NodeNames:
    """Looks up only the nodes that a cache lists, which may be few of the cluster's."""

    def __init__(self, cluster: Cache) -> None:
        self._cluster = cluster

    def __contains__(self, name: object) -> bool:
        return self._cluster.get(Node, str(name)) is not None


class LearningReconciler:
    def __init__(self, policy: LearningPolicy) -> None:
        self._policy, self._pacer = policy, MembershipPacer()
        self._ready_since: dict[Key, dict[str, float]] = {}
        """For each cache, when this process first saw each of its pods Ready, by the pod's UID."""

    async def reconcile(self, cache: TritonKernelCache, ctx: Context) -> Requeue | None:
        if (learn := self._policy.settings_of(cache)) is None:
            await (self._pause(cache.key, ctx) if cache.spec.learn else self.gone(cache.key, ctx))
            return None
        version = cache.metadata.uid, cache.metadata.generation
        if wait := self._pacer.wait(cache.key, version, time.monotonic()):
            return Requeue(after=wait)
        name, teachers = delivery_name(cache.key), ctx.cache.lookup(TEACHERS, cache.key)
        before = stored.spec if (stored := ctx.cache.get(Learning, name)) else None
        pods = [
            *(Placed(pod.spec.node_name, pod.spec.service_account_name) for pod in teachers),
            *(Placed(pod.spec.node_name, None) for pod in ctx.cache.lookup(READERS, cache.key)),
        ]
        spec = learning_spec(cache, learn, before, pods, _NodeNames(ctx.cache))
        released = self._decide(cache.key, hold_seconds(cache), spec.warmed, ctx.cache)
        spec = spec.model_copy(update={"warmed": (*spec.warmed, *released.warmed)[-_WARMED_KEPT:]})
        try:
            if spec != before:
                await ctx.client.apply(Learning(metadata=ObjectMeta(name=name), spec=spec))
        finally:
            await _remove_gates(cache.key, released, ctx)
        self._pacer.record(cache.key, version, max(len(pods), len(spec.readers)), time.monotonic())
        return None if released.check_in is None else Requeue(after=min(released.check_in, _POLL_SECONDS))

    async def _pause(self, key: Key, ctx: Context) -> None:
        """A policy may be undone, so it deletes nothing."""
        await _remove_gates(key, self._decide(key, 0, (), ctx.cache), ctx)
        if (stored := ctx.cache.get(Learning, delivery_name(key))) and not stored.spec.is_paused:
            spec = stored.spec.model_copy(update={"is_paused": True})
            await ctx.client.apply(Learning(metadata=ObjectMeta(name=stored.metadata.name), spec=spec))

    async def gone(self, key: Key, ctx: Context) -> None:
        await _remove_gates(key, self._decide(key, 0, (), ctx.cache), ctx)
        self._ready_since.pop(key, None)
        self._pacer.forget(key)
        if stored := ctx.cache.get(Learning, delivery_name(key)):
            await ctx.client.delete(stored)

    def _decide(self, cache: Key, timeout: float, warmed: tuple[str, ...], cluster: Cache) -> Release:
        pods, now = [pod for pod in cluster.lookup(TEACHERS, cache) if not pod.has_ended], time.monotonic()
        if not timeout:
            pods = [pod for pod in pods if pod.is_gated]  # Without a hold, the others decide nothing.
        earlier, wall_clock = self._ready_since.get(cache, {}), datetime.now(UTC)
        since = self._ready_since[cache] = {
            pod.metadata.uid: earlier.get(pod.metadata.uid, now) for pod in pods if pod.is_ready
        }
        replicas = (
            Replica(
                name=pod.metadata.name,
                workload=pod.metadata.annotations.get(WORKLOAD_ANNOTATION, ""),
                age=(wall_clock - (pod.metadata.creation_timestamp or wall_clock)).total_seconds(),
                is_gated=pod.is_gated,
                has_taught=now - since.get(pod.metadata.uid, now) >= _REPORT_SECONDS and _has_published(pod, cluster),
            )
            for pod in pods
        )
        return release(replicas, timeout, warmed)


def _has_published(pod: Teacher, cluster: Cache) -> bool:
    """A pod that is Ready before it has compiled or loaded anything has not taught yet."""
    report = cluster.get(PartialReport, pod.metadata.uid, namespace=pod.metadata.namespace)
    volumes = [volume for volume in (report.status.volumes if report else ()) if volume.teaches]
    has_worked = any(volume.compilations.compiled or volume.hits.count for volume in volumes)
    return has_worked and not any(volume.unpublished for volume in volumes)


async def _remove_gates(cache: Key, released: Release, ctx: Context) -> None:
    for pod in filter(None, (ctx.cache.get(Teacher, name, namespace=cache.namespace) for name in released.pods)):
        others = [gate.to_json() for gate in pod.spec.scheduling_gates if gate.name != FOLLOWER_GATE]
        with contextlib.suppress(NotFound):
            await ctx.client.patch(pod, {"spec": {"schedulingGates": others}}, if_unchanged=bool(others))


def learning_controller(policy: LearningPolicy) -> Controller[Any]:
    def cache_of(pod: LabelledPod, cluster: Cache) -> list[Key]:
        cache = pod.cache.name and cluster.get(TritonKernelCache, pod.cache.name, namespace=pod.metadata.namespace)
        is_gated = isinstance(pod, Teacher) and pod.is_gated  # Its gate must go even if its cache has.
        return [pod.cache] if pod.cache.name and (is_gated or (cache and cache.spec.learn)) else []

    def caches_listing(node: Node, cluster: Cache) -> list[Key]:
        return [each.spec.cache.key for each in cluster.list(Learning) if node.metadata.name in each.spec.readers]

    reconciler = LearningReconciler(policy)
    return (
        Controller(
            TritonKernelCache,
            reconciler.reconcile,
            name="tkm-learning",
            gone=reconciler.gone,
            workers=4,
            when=generation_changed,
        )
        .watches(Learning, lambda learning, _: [learning.spec.cache.key], when=generation_changed)
        .watches(Teacher, cache_of, scope=scope_of(LEARN_LABEL), when=MOVED, delay=_BATCH_SECONDS)
        .watches(Reader, cache_of, scope=scope_of(CACHE_LABEL), when=MOVED, delay=_BATCH_SECONDS)
        .watches(Node, caches_listing, when=Predicate(lambda change: change.new is None), delay=1)
        .reads(PartialReport)
        .indexes(TEACHERS)
        .indexes(READERS)
    )
