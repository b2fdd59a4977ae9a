"""Creates the cache that a pod's label tkm.io/learn names, if there is none."""

import contextlib
from typing import Any

from tkm.api.cache import CacheSpec, LearnSpec, TritonKernelCache, TritonKernelCacheCluster
from tkm.api.delivery import TritonKernelCacheDelivery as Delivery
from tkm.api.names import CREATED_ANNOTATION, LEARN_LABEL, delivery_name
from tkm.controllers.learning.decisions import LearningPolicy
from tkm.controllers.learning.pods import MOVED, TeacherPod, scope_of
from tkm.informers import Cache
from tkm.kube import AlreadyExists, Forbidden, Invalid, Key, ObjectMeta
from tkm.runtime import Context, Controller


def cache_creating_controller(policy: LearningPolicy) -> Controller[Any]:
    """Acts when a pod appears, so a cache that someone deletes stays deleted until the next pod."""

    async def reconcile(pod: TeacherPod, ctx: Context) -> None:
        name, namespace = pod.cache.name, pod.metadata.namespace or ""
        if not name or pod.metadata.deletion_timestamp or _has_cache(name, namespace, ctx.cache):
            return None
        if refusal := policy.refusal(namespace):
            return ctx.event(pod, "NotLearning", refusal, warning=True)
        spec = CacheSpec(learn=LearnSpec(service_accounts=(pod.spec.service_account_name,)))
        metadata = ObjectMeta(name=name, namespace=namespace, annotations={CREATED_ANNOTATION: pod.metadata.name})
        try:
            with contextlib.suppress(AlreadyExists):
                await ctx.client.create(TritonKernelCache(metadata=metadata, spec=spec))
        except (Invalid, Forbidden) as error:
            ctx.event(pod, "NotLearning", f"cannot create the cache that {LEARN_LABEL} names: {error}", warning=True)
        return None

    return (
        Controller(TeacherPod, reconcile, name="tkm-learning-pod", scope=scope_of(LEARN_LABEL), when=MOVED)
        .reads(TritonKernelCache)
        .reads(TritonKernelCacheCluster)
        .reads(Delivery)
    )


def _has_cache(name: str, namespace: str, cluster: Cache) -> bool:
    """A new cache must not hide a cluster cache that the namespace's other pods use."""
    if cluster.get(TritonKernelCache, name, namespace=namespace):
        return True
    shared = cluster.get(Delivery, delivery_name(Key(name)))
    return shared.spec.is_open_to(namespace) if shared else bool(cluster.get(TritonKernelCacheCluster, name))
