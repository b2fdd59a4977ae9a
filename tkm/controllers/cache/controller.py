"""Reconciles both kinds of cache: resolves the image, writes the Delivery, and sums up the agents' reports."""

import time
from collections.abc import Iterable
from typing import Any

from tkm.api.cache import AnyCache, TritonKernelCacheCluster
from tkm.api.core import AgentPod, Heartbeat, Namespace, Node
from tkm.api.delivery import CacheReference, DeliverySpec, Learned, TritonKernelCacheDelivery
from tkm.api.learning import TritonKernelCacheLearning
from tkm.api.names import HUB_LABELS, delivery_name
from tkm.api.node_status import TritonKernelCacheNodeStatus
from tkm.api.trial import Trial
from tkm.controllers.cache.pull_secrets import PullSecrets
from tkm.controllers.cache.resolution import Resolution
from tkm.controllers.cache.resolver import Resolver
from tkm.controllers.cache.savings import SavingsLedger
from tkm.controllers.cache.status import events_for, is_urgent, status_of
from tkm.controllers.cache.trials import binding, trials_after
from tkm.controllers.cache.usage import PartialReport, UsageTally
from tkm.controllers.learning.decisions import HubState, LearningPolicy, learning_state
from tkm.controllers.learning.exporter import Exporter
from tkm.controllers.learning.hub_volume import Claim, HubPod, StorageClass, scope_of_claim, why_no_volume
from tkm.controllers.nodes import COMPACT, Fleet, changed_deliveries, hardware
from tkm.controllers.pacing import StatusPacer
from tkm.informers import Cache, Change, Scope
from tkm.kube import Key, ObjectMeta, Resource
from tkm.runtime import Context, Controller, Requeue, changed, generation_changed, labels_changed

_BATCH_SECONDS = 1.0
"""Node updates within this window are batched into one status write."""
_TRIAL_CHECK_SECONDS = 300.0
_RESOLVE_GRACE_SECONDS = 3.0
"""If the registry answers within this time, the interim Resolving status is never written."""


class CacheReconciler:
    def __init__(
        self,
        resolver: Resolver,
        secrets: PullSecrets,
        fleet: Fleet,
        learning: LearningPolicy,
        exporter: Exporter,
        ledger: SavingsLedger,
        usage: UsageTally,
    ) -> None:
        self._exporter, self._ledger, self._usage = exporter, ledger, usage
        self._resolver, self._secrets, self._fleet, self._learning = resolver, secrets, fleet, learning
        self._pacer = StatusPacer()

    async def reconcile(self, cache: AnyCache, ctx: Context) -> Requeue | None:
        delivery = ctx.cache.get(TritonKernelCacheDelivery, delivery_name(cache.key))
        delivered = delivery.spec.revisions if delivery and delivery.spec.cache.uid == cache.metadata.uid else ()
        secrets = self._secrets.versions(cache, ctx.cache)
        resolution = self._resolver.resolve(cache, secrets, delivered)

        repositories = {revision.repository for revision in resolution.revisions}
        copies = await self._secrets.share(cache, secrets, resolution.login, repositories, ctx)
        in_hub = ctx.cache.get(TritonKernelCacheLearning, delivery_name(cache.key))
        learning = learning_state(
            cache, self._learning, in_hub, self._hub_state(ctx.cache), self._exporter.outcome(cache)
        )
        trials, now = self._trials_of(cache), time.time()
        wanted = _delivery_for(
            cache, resolution, copies, self._secrets.copies_namespace, learning.learned, binding(trials, now), ctx.cache
        )
        # Create no Delivery while resolving: an agent waits briefly for a missing one, but not for an empty one.
        needs_write = delivery.spec != wanted.spec if delivery else not resolution.is_pending
        if needs_write:
            await ctx.client.apply(wanted)
        if resolution.is_pending and (grace := resolution.since + _RESOLVE_GRACE_SECONDS - time.monotonic()) > 0:
            return Requeue(after=grace)

        status = status_of(
            cache,
            resolution,
            self._fleet.tally(wanted.metadata.name, cache.spec.node_selector),
            self._usage.of(wanted.metadata.name, resolution.revisions),
            learning,
            self._ledger.total(cache),
            trials,
        )
        if status != cache.status:
            if (wait := self._pacer.wait(cache.key, time.monotonic())) and not is_urgent(cache.status, status):
                return Requeue(after=wait)
            self._pacer.record(cache.key, time.monotonic())
        await ctx.apply_status(cache, status)
        for reason, note, warning in events_for(cache.status, status):
            ctx.event(cache, reason, note, warning=warning)
            (ctx.log.warning if warning else ctx.log.info)(note, reason=reason)
        waits = [resolution.due - time.monotonic()] if resolution.due is not None else []
        waits += [_TRIAL_CHECK_SECONDS] if trials else []
        return Requeue(after=min(waits)) if waits else None

    def _hub_state(self, cluster: Cache) -> HubState:
        ready = {pod.metadata.name for pod in cluster.list(HubPod) if pod.live_node}
        why = why_no_volume(self._learning.config, next(iter(cluster.list(Claim)), None), cluster.list(StorageClass))
        return HubState(self._fleet.agents.namespace or "", ready, why)

    def _trials_of(self, cache: AnyCache) -> tuple[Trial, ...]:
        before = cache.status.trials if cache.status else ()
        witnesses = self._usage.witnesses(delivery_name(cache.key), also=(each.workload for each in before))
        return trials_after(before, witnesses, time.time())

    async def gone(self, key: Key, ctx: Context) -> None:
        """Cleans up after a deleted cache.

        A leftover Delivery also triggers this, so a cache needs no finalizer that could get stuck.
        """
        self._resolver.forget(key)
        self._ledger.forget(key)
        self._fleet.forget(delivery_name(key))
        if delivery := ctx.cache.get(TritonKernelCacheDelivery, delivery_name(key)):
            await ctx.client.delete(delivery)
        await self._secrets.forget(key, ctx)


def _delivery_for(
    cache: AnyCache,
    resolution: Resolution,
    pull_secrets: dict[str, str],
    secrets_namespace: str,
    learned: Learned | None,
    trials: tuple[Trial, ...],
    cluster: Cache,
) -> TritonKernelCacheDelivery:
    namespaces = None
    if isinstance(cache, TritonKernelCacheCluster) and (selector := cache.spec.namespace_selector) and str(selector):
        namespaces = tuple(sorted(each.metadata.name for each in cluster.list(Namespace, labels=selector)))
    spec = DeliverySpec(
        cache=CacheReference(name=cache.metadata.name, namespace=cache.metadata.namespace, uid=cache.metadata.uid),
        revisions=resolution.revisions,
        pull_secrets=pull_secrets,
        pull_secrets_namespace=secrets_namespace if pull_secrets else None,
        # Leave out the message: it can vary between retries, and every change is sent to every node.
        problem=None if resolution.revisions else resolution.problem.reason,
        node_selector=cache.spec.node_selector,
        namespaces=namespaces,
        learned=learned,
        is_learning_paused=bool(cache.spec.learn and not learned) or None,
        trials=trials,
    )
    return TritonKernelCacheDelivery(metadata=ObjectMeta(name=delivery_name(cache.key)), spec=spec)


def cache_controller(
    kind: type[AnyCache],
    resolver: Resolver,
    secrets: PullSecrets,
    fleet: Fleet,
    learning: LearningPolicy,
    exporter: Exporter,
    ledger: SavingsLedger,
    usage: UsageTally,
) -> Controller[Any]:
    def cache_of_delivery(delivery: TritonKernelCacheDelivery | TritonKernelCacheLearning, _: Cache) -> list[Key]:
        key = delivery.spec.cache.key
        return [key] if bool(key.namespace) == kind.resource_type.namespaced else []

    def caches_of_deliveries(names: Iterable[str], cluster: Cache) -> list[Key]:
        deliveries = filter(None, (cluster.get(TritonKernelCacheDelivery, name) for name in names))
        return [key for delivery in deliveries for key in cache_of_delivery(delivery, cluster)]

    def caches_reported_on(change: Change[TritonKernelCacheNodeStatus], cluster: Cache) -> list[Key]:
        return caches_of_deliveries(changed_deliveries(change), cluster)

    def every_cache(_: Resource, cluster: Cache) -> list[AnyCache]:
        return cluster.list(kind)

    agents, hubs = fleet.agents, Scope(namespace=fleet.agents.namespace, labels=HUB_LABELS)
    reconciler = CacheReconciler(resolver, secrets, fleet, learning, exporter, ledger, usage)
    controller = (
        Controller(kind, reconciler.reconcile, gone=reconciler.gone, workers=8, when=generation_changed)
        .triggered_by(resolver.answered)
        .watches(kind, lambda cache, _: [cache], delay=_BATCH_SECONDS)  # Restores a status that someone else edited.
        .watches(TritonKernelCacheDelivery, cache_of_delivery)
        .watches(TritonKernelCacheLearning, cache_of_delivery, when=changed(lambda each: each.status))
        .watches(Claim, every_cache, scope=scope_of_claim(agents.namespace or ""), delay=_BATCH_SECONDS)
        .watches(StorageClass, every_cache, delay=_BATCH_SECONDS)
        .watches(HubPod, every_cache, scope=hubs, when=changed(lambda pod: pod.live_node), delay=_BATCH_SECONDS)
        .watches_changes(TritonKernelCacheNodeStatus, caches_reported_on, scope=COMPACT, delay=_BATCH_SECONDS)
        .watches(TritonKernelCacheNodeStatus, every_cache, when=changed(hardware), delay=_BATCH_SECONDS)
        .watches(
            PartialReport,
            lambda report, cluster: caches_of_deliveries(report.deliveries, cluster),
            delay=_BATCH_SECONDS,
        )
        .watches(Node, every_cache, when=labels_changed, delay=_BATCH_SECONDS)
        .watches(AgentPod, every_cache, scope=agents, when=changed(lambda pod: pod.live_node), delay=_BATCH_SECONDS)
        .watches(Heartbeat, every_cache, scope=agents, when=changed(lambda beat: beat.key), delay=_BATCH_SECONDS)
    )
    secrets.watch(controller)
    if kind is TritonKernelCacheCluster:
        controller.watches(Namespace, every_cache, when=labels_changed)
    else:
        controller.triggered_by(exporter.finished)
    return controller
