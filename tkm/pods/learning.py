"""Decides what the label tkm.io/learn means for a new pod. These functions do no I/O."""

from collections.abc import Collection, Mapping

from tkm._common.durations import seconds
from tkm.api.cache import AnyCache
from tkm.api.learning import HUB_STARTING
from tkm.api.names import CACHE_LABEL, FOLLOWER_GATE, LEARN_LABEL, SKIP_LABEL, WORKLOAD_ANNOTATION, bounded_name
from tkm.kube import ObjectMeta
from tkm.pods.containers import Json, asks_for_gpu, items
from tkm.pods.workloads import hashed, short_image_name, spec_factors, without_ignored

_OF_OTHER_SCHEDULERS = ("serving.knative.dev/", "kueue.x-k8s.io/")


def cache_for_namespace_label(labels: Mapping[str, str], spec: Json) -> str | None:
    """In a namespace with the label, each service account's pods that ask for a GPU get a cache of their own."""
    has_chosen = labels.keys() & {CACHE_LABEL, LEARN_LABEL} or labels.get(SKIP_LABEL) == "true"
    if has_chosen or not any(map(asks_for_gpu, spec.get("containers") or ())):
        return None
    return bounded_name(f"account-{spec.get('serviceAccountName') or 'default'}", 63)


def default_delivery(cache: AnyCache | None, labels: Mapping[str, str], of_cluster: str) -> str:
    """A cache that only learns has no image that would be worth waiting for, so it never holds up a pod."""
    only_learns = cache.spec.cache_image is None if cache else bool(labels.get(LEARN_LABEL))
    return "fill" if only_learns and of_cluster == "csi" else of_cluster


def warnings_for_teacher(cache: AnyCache | None, labels: Mapping[str, str], account: str, delivery: str) -> list[str]:
    name, warnings = labels[LEARN_LABEL], []
    if labels.get(CACHE_LABEL, name) != name:
        warnings.append(f"ignoring the label {CACHE_LABEL}, because {LEARN_LABEL} names another cache")
    if delivery == "init":
        warnings.append("the pod neither teaches nor gets learned entries, because init delivery uses no agent")
    elif cache and not cache.metadata.namespace:
        warnings.append(f"the pod only reads, because {name} is a cluster cache, which cannot learn")
    elif cache and not cache.spec.learn:
        warnings.append(f"the pod only reads, because the cache {name} has no spec.learn")
    elif cache and cache.spec.learn and account not in cache.spec.learn.service_accounts:
        warnings.append(f"the pod only reads, because the learn.serviceAccounts of {name} do not list {account}")
    return warnings


def workload_of(metadata: ObjectMeta, spec: Json, ignore: Collection[str]) -> str:
    """Hashes what the spec shows of the containers that compile. A tag that is pushed again does not show."""
    containers = list(filter(asks_for_gpu, every := spec.get("containers") or ())) or every
    factors = (
        spec_factors(metadata, spec, each) | {"image": short_image_name(each.get("image") or "")} for each in containers
    )
    return hashed([without_ignored(each, ignore) for each in factors])


def hold_seconds(cache: AnyCache) -> float:
    """Returns how long a follower may wait. While the hub is down, a leader can teach nothing, so none waits."""
    learn, learning = cache.spec.learn, cache.condition("Learning")
    can_learn = learning is None or learning.holds or learning.reason == HUB_STARTING
    return seconds(learn.hold_followers) if learn and learn.hold_followers and can_learn else 0


def hold_if_follower(pod: Json, metadata: ObjectMeta, cache: AnyCache | None, warmed: Collection[str]) -> None:
    """Adds the scheduling gate. Only a ReplicaSet's pods get it, since the pods of a gang wait for each other.

    Knative starts a pod for a request that is waiting, and Kueue counts a pod's quota while it is held.
    """
    spec, learn = pod["spec"], cache.spec.learn if cache and hold_seconds(cache) else None
    is_replica = any(owner.controller and owner.kind == "ReplicaSet" for owner in metadata.owner_references)
    marks = (*metadata.labels, *metadata.annotations, *(each.get("name") for each in spec.get("schedulingGates") or ()))
    if not (learn and is_replica) or any(str(each).startswith(_OF_OTHER_SCHEDULERS) for each in marks):
        return
    if spec.get("nodeName") or (spec.get("serviceAccountName") or "default") not in learn.service_accounts:
        return
    annotations = pod["metadata"].get("annotations") or {}
    # A later call sees other webhooks' changes, and must not give the pod another workload than its siblings have.
    is_held = {"name": FOLLOWER_GATE} in (spec.get("schedulingGates") or ())
    if not is_held and WORKLOAD_ANNOTATION not in annotations:
        workload = workload_of(metadata, spec, learn.ignore)
        pod["metadata"]["annotations"] = {**annotations, WORKLOAD_ANNOTATION: workload}
        if workload not in warmed:
            items(spec, "schedulingGates").append({"name": FOLLOWER_GATE})
