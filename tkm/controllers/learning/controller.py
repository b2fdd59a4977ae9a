"""Keeps a TritonKernelCacheLearning for each learning cache, and lets the pods start that wait for a leader."""

import contextlib
import time
from datetime import UTC, datetime
from typing import Any

from tkm.api.cache import TritonKernelCache
from tkm.api.learning import TritonKernelCacheLearning as Learning
from tkm.api.names import FOLLOWER_GATE, LEARN_LABEL, WORKLOAD_ANNOTATION, delivery_name
from tkm.controllers.cache.usage import PartialReport
from tkm.controllers.learning.decisions import LearningPolicy, learning_spec
from tkm.controllers.learning.followers import Release, Replica, release
from tkm.controllers.learning.pods import MOVED, TEACHERS, TeacherPod, scope_of
from tkm.informers import Cache
from tkm.kube import Key, NotFound, ObjectMeta
from tkm.pods.learning import hold_seconds
from tkm.runtime import Context, Controller, Requeue, generation_changed

_BATCH_SECONDS, _POLL_SECONDS = 0.1, 1.0
_REPORT_SECONDS = 3.0
"""How long after a pod is Ready its agent has surely reported what the pod compiled before that."""
_WARMED_KEPT = 64


class LearningReconciler:
    def __init__(self, policy: LearningPolicy) -> None:
        self._policy = policy
        self._ready_since: dict[Key, dict[str, float]] = {}
        """For each cache, when this process first saw each of its pods Ready, by the pod's UID."""

    async def reconcile(self, cache: TritonKernelCache, ctx: Context) -> Requeue | None:
        if (learn := self._policy.settings_of(cache)) is None:
            await (self._pause(cache.key, ctx) if cache.spec.learn else self.gone(cache.key, ctx))
            return None
        name = delivery_name(cache.key)
        before = stored.spec if (stored := ctx.cache.get(Learning, name)) else None
        spec = learning_spec(cache, learn, before)
        released = self._decide(cache.key, hold_seconds(cache), spec.warmed, ctx.cache)
        spec = spec.model_copy(update={"warmed": (*spec.warmed, *released.warmed)[-_WARMED_KEPT:]})
        try:
            if spec != before:
                await ctx.client.apply(Learning(metadata=ObjectMeta(name=name), spec=spec))
        finally:
            await _remove_gates(cache.key, released, ctx)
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


def _has_published(pod: TeacherPod, cluster: Cache) -> bool:
    """A pod that is Ready before it has compiled or loaded anything has not taught yet."""
    report = cluster.get(PartialReport, pod.metadata.uid, namespace=pod.metadata.namespace)
    volumes = [volume for volume in (report.status.volumes if report else ()) if volume.teaches]
    has_worked = any(volume.compilations.compiled or volume.hits.count for volume in volumes)
    return has_worked and not any(volume.unpublished for volume in volumes)


async def _remove_gates(cache: Key, released: Release, ctx: Context) -> None:
    for pod in filter(None, (ctx.cache.get(TeacherPod, name, namespace=cache.namespace) for name in released.pods)):
        others = [gate.to_json() for gate in pod.spec.scheduling_gates if gate.name != FOLLOWER_GATE]
        with contextlib.suppress(NotFound):
            await ctx.client.patch(pod, {"spec": {"schedulingGates": others}}, if_unchanged=bool(others))


def learning_controller(policy: LearningPolicy) -> Controller[Any]:
    def cache_of(pod: TeacherPod, cluster: Cache) -> list[Key]:
        cache = (
            cluster.get(TritonKernelCache, pod.cache.name, namespace=pod.metadata.namespace) if pod.cache.name else None
        )
        # A pod's gate must go even if its cache has.
        return [pod.cache] if pod.cache.name and (pod.is_gated or (cache and hold_seconds(cache))) else []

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
        .watches(TeacherPod, cache_of, scope=scope_of(LEARN_LABEL), when=MOVED, delay=_BATCH_SECONDS)
        .reads(PartialReport)
        .indexes(TEACHERS)
    )
