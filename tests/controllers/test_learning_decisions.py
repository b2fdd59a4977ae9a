import pytest

from tkm._config import Config
from tkm.api import TritonKernelCache, TritonKernelCacheCluster, TritonKernelCacheLearning
from tkm.controllers.learning.decisions import LearningPolicy, Placed, learning_spec, learning_state
from tkm.controllers.learning.followers import Replica, release
from tkm.kube import ObjectMeta
from tkm.pods.learning import default_delivery, hold_if_follower, warnings_for_teacher, workload_of

OPEN = LearningPolicy(Config())
RESTRICTED = {"trust": {"allowedRegistries": ["example.com"]}}
NODES = {"a", "b", "c"}


def cache(uid="u", image=None, **learn):
    spec = {"cacheImage": image, "learn": {"serviceAccounts": ["teacher"], **learn}}
    return TritonKernelCache.model_validate({"metadata": {"name": "c", "namespace": "ml-1", "uid": uid}, "spec": spec})


def spec_of(of, before=None, pods=(), nodes=NODES):
    return learning_spec(of, of.spec.learn, before, pods, nodes)


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({}, "WaitingForHub"),
        (RESTRICTED, "NotAllowed"),
        (RESTRICTED | {"learning": {"namespaces": ["ml-*"]}}, "WaitingForHub"),
        ({"learning": {"namespaces": ["other"]}}, "NotAllowed"),
        ({"learning": {"namespaces": []}}, "NotAllowed"),
    ],
)
def test_a_cluster_that_restricts_images_must_allow_learning(config, reason):
    state = learning_state(cache(), LearningPolicy(Config.model_validate(config)), None, ())
    assert (state.conditions[0].reason, state.learned is None) == (reason, reason == "NotAllowed")


def test_a_node_keeps_its_rights_until_it_goes_or_the_trust_in_its_pods_is_withdrawn():
    pods = [Placed("a", "teacher"), Placed("b", "other"), Placed("c", None), Placed("", "teacher")]
    first = spec_of(cache(), pods=pods)
    assert (first.teachers, first.readers) == ({"teacher": ("a",)}, ("a", "b", "c"))
    assert spec_of(cache(), first) == first
    assert spec_of(cache(), first, nodes={"a"}).readers == ("a",)
    with_another = spec_of(cache(serviceAccounts=["teacher", "more"]), first, [Placed("b", "more")])
    assert spec_of(cache(), with_another) == first
    assert spec_of(cache(serviceAccounts=["more"]), first).teachers == {}
    assert spec_of(cache(epoch=1), first).readers == spec_of(cache(uid="new"), first).readers == ()


@pytest.mark.parametrize(
    ("status", "reason", "has_hub"),
    [
        ({}, "Learning", True),
        ({"pod": "ready"}, "Learning", True),
        ({"pod": "gone"}, "HubDown", True),
        ({"problem": "the disk is full"}, "HubFailed", True),
        ({"epoch": 7}, "WaitingForHub", False),
        ({"cacheUid": "earlier"}, "WaitingForHub", False),
    ],
)
def test_learning_is_true_only_with_a_ready_hub_that_reports_on_this_epoch(status, reason, has_hub):
    status = {"cacheUid": "u", "hub": {"address": "h", "ca": "c"}, **status}
    in_hub = TritonKernelCacheLearning.model_validate({"metadata": {}, "spec": spec_of(cache()), "status": status})
    state = learning_state(cache(), OPEN, in_hub, {"ready"})
    assert (state.conditions[0].reason, state.conditions[0].holds) == (reason, reason == "Learning")
    assert (state.learned.hub is not None) is has_hub


def test_a_cache_with_no_image_is_filled_and_a_pod_that_cannot_teach_is_warned():
    labels = {"tkm.io/learn": "c"}
    caches = None, cache(), cache(image="example.com/a")
    assert [default_delivery(each, labels, "csi") for each in caches] == ["fill", "fill", "csi"]
    assert (default_delivery(None, {}, "csi"), default_delivery(None, labels, "init")) == ("csi", "init")

    shared = TritonKernelCacheCluster.model_validate({"metadata": {}, "spec": {"cacheImage": "a"}})
    assert (
        warnings_for_teacher(cache(), labels, "teacher", "fill") == warnings_for_teacher(None, labels, "x", "csi") == []
    )
    assert "do not list other" in warnings_for_teacher(cache(), labels, "other", "fill")[0]
    assert "cluster cache" in warnings_for_teacher(shared, labels, "teacher", "csi")[0]
    assert "init delivery" in warnings_for_teacher(cache(), labels, "teacher", "init")[0]


def replica(name, age=1, workload="w", is_gated=True, has_taught=False):
    return Replica(name, workload, age, is_gated, has_taught)


@pytest.mark.parametrize(
    ("replicas", "warmed", "expected"),
    [
        ([replica("young"), replica("old", 4), replica("other", workload="x")], (), (["old", "other"], [], 9)),
        ([replica("leader", is_gated=False), replica("late", 10), replica("b", 3)], (), (["late"], [], 7)),
        ([replica("leader", is_gated=False, has_taught=True), replica("a")], (), (["a"], ["w"], None)),
        ([replica("a"), replica("b")], ("w",), (["a", "b"], [], None)),
    ],
)
def test_one_pod_of_each_image_leads_and_the_others_wait_for_it_or_the_timeout(replicas, warmed, expected):
    assert release(replicas, 10, warmed) == expected


APP = {"containers": [{"image": "app", "args": ["a"]}]}
WARMED = [workload_of(ObjectMeta(), APP, ())]


@pytest.mark.parametrize(
    ("owner", "spec", "labels", "is_held"),
    [
        ("ReplicaSet", {"containers": [{"image": "app:v2", "args": ["a"]}]}, {}, True),
        ("ReplicaSet", {"containers": [{"image": "app", "args": ["b"]}]}, {}, True),
        ("ReplicaSet", APP, {}, False),
        ("ReplicaSet", {"containers": [{"image": "mirror.example.com/app", "args": ["a"]}]}, {}, False),
        ("ReplicaSet", {"nodeName": "n"}, {}, False),
        ("ReplicaSet", {"serviceAccountName": "reader"}, {}, False),
        ("ReplicaSet", {}, {"serving.knative.dev/revision": "r"}, False),
        ("ReplicaSet", {}, {"kueue.x-k8s.io/queue-name": "q"}, False),
        ("Job", {}, {}, False),
    ],
)
def test_only_a_replica_sets_teachers_with_a_new_workload_are_gated(owner, spec, labels, is_held):
    reference = {"apiVersion": "v1", "kind": owner, "name": "o", "uid": "u", "controller": True}
    pod = {"metadata": {}, "spec": {"serviceAccountName": "teacher", "containers": [{"image": "new"}], **spec}}
    metadata = ObjectMeta(owner_references=[reference], labels=labels)
    for _ in range(2):
        hold_if_follower(pod, metadata, cache(holdFollowers="5m"), WARMED)
    assert pod["spec"].get("schedulingGates", []) == [{"name": "tkm.io/hold-follower"}] * is_held


def test_the_clusters_max_size_caps_a_caches():
    assert spec_of(of := cache(maxSize="9Ti")).max_bytes == 9 << 40
    assert learning_spec(of, OPEN.settings_of(of), None, (), ()).max_bytes == 20 << 30
