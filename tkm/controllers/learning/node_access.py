"""Keeps a TritonKernelCacheNodeAccess for each node that has run a pod of a learning cache."""

from collections.abc import Iterable, Mapping
from typing import Any

from tkm.api.core import Node
from tkm.api.learning import LearningSpec
from tkm.api.learning import TritonKernelCacheLearning as Learning
from tkm.api.names import CACHE_LABEL, LEARN_LABEL, delivery_name
from tkm.api.node_access import CacheAccess, NodeAccessSpec
from tkm.api.node_access import TritonKernelCacheNodeAccess as NodeAccess
from tkm.controllers.learning.pods import MOVED, READERS, TEACHERS, LabelledPod, ReaderPod, TeacherPod, scope_of
from tkm.informers import Cache, Index
from tkm.kube import Key, ObjectMeta
from tkm.runtime import Context, Controller, Predicate, changed, generation_changed

_TEACHERS_ON, _READERS_ON = (Index(kind, lambda pod: [pod.spec.node_name]) for kind in (TeacherPod, ReaderPod))
_BY_UID = Index(Learning, lambda learning: [learning.spec.cache.uid])


def access_of(
    before: Mapping[str, CacheAccess], learnings: Iterable[LearningSpec], pods: Iterable[LabelledPod]
) -> dict[str, CacheAccess]:
    """A node keeps its rights after its pods have gone, because it may still hold entries that the hub lacks."""
    rights, pods = {}, list(pods)
    for spec in learnings:
        earlier = kept if (kept := before.get(spec.cache.uid)) and kept.epoch == spec.epoch else None
        if (own := [pod for pod in pods if pod.cache == spec.cache.key]) or earlier:
            accounts = {pod.spec.service_account_name for pod in own if isinstance(pod, TeacherPod)}
            teachers = accounts.union(earlier.teachers if earlier else ()).intersection(spec.service_accounts)
            rights[spec.cache.uid] = CacheAccess(epoch=spec.epoch, teachers=tuple(sorted(teachers)))
    return rights


async def _reconcile(node: Node, ctx: Context) -> None:
    name, cluster = node.metadata.name, ctx.cache
    before = stored.spec.caches if (stored := cluster.get(NodeAccess, name)) else {}
    pods = [*cluster.lookup(_TEACHERS_ON, name), *cluster.lookup(_READERS_ON, name)]
    of_pods = (cluster.get(Learning, delivery_name(cache)) for cache in {pod.cache for pod in pods})
    learnings = [*filter(None, of_pods), *(each for uid in before for each in cluster.lookup(_BY_UID, uid))]
    if (rights := access_of(before, (each.spec for each in learnings), pods)) != before:
        await ctx.client.apply(NodeAccess(metadata=ObjectMeta(name=name), spec=NodeAccessSpec(caches=rights)))


async def _gone(key: Key, ctx: Context) -> None:
    if stored := ctx.cache.get(NodeAccess, key.name):
        await ctx.client.delete(stored)


def _node_of(pod: LabelledPod, _: Cache) -> list[Key]:
    return [Key(pod.spec.node_name)] if pod.spec.node_name else []


def _nodes_of_pods(learning: Learning, cluster: Cache) -> set[Key]:
    pods = *cluster.lookup(TEACHERS, learning.spec.cache.key), *cluster.lookup(READERS, learning.spec.cache.key)
    return {key for pod in pods for key in _node_of(pod, cluster)}


def node_access_controller() -> Controller[Any]:
    is_new: Predicate[Node] = changed(lambda node: node.metadata.uid)
    return (
        Controller(Node, _reconcile, name="tkm-learning-node", gone=_gone, workers=4, when=is_new)
        .watches(NodeAccess, lambda access, _: [access.key], when=generation_changed)
        .watches(TeacherPod, _node_of, scope=scope_of(LEARN_LABEL), when=MOVED)
        .watches(ReaderPod, _node_of, scope=scope_of(CACHE_LABEL), when=MOVED)
        .watches(Learning, _nodes_of_pods, when=generation_changed)
        .indexes(_TEACHERS_ON)
        .indexes(_READERS_ON)
        .indexes(_BY_UID)
        .indexes(TEACHERS)
        .indexes(READERS)
    )
