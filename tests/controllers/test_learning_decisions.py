import pytest

from tkm._config import Config
from tkm.api import TritonKernelCache, TritonKernelCacheCluster, TritonKernelCacheLearning
from tkm.api.node_access import CacheAccess
from tkm.controllers.learning.decisions import HubState, LearningPolicy, learning_spec, learning_state
from tkm.controllers.learning.followers import Replica, release
from tkm.controllers.learning.hub_volume import Claim, next_step
from tkm.controllers.learning.node_access import access_of
from tkm.controllers.learning.pods import ReaderPod, TeacherPod
from tkm.kube import ObjectMeta
from tkm.pods.learning import default_delivery, hold_if_follower, warnings_for_teacher, workload_of

OPEN = LearningPolicy(Config())
RESTRICTED = {"trust": {"allowedRegistries": ["example.com"]}}
HUB = HubState("tkm-system", {"ready"})


def cache(uid="u", image=None, **learn):
    spec = {"cacheImage": image, "learn": {"serviceAccounts": ["teacher"], **learn}}
    return TritonKernelCache.model_validate({"metadata": {"name": "c", "namespace": "ml-1", "uid": uid}, "spec": spec})


def spec_of(of):
    return learning_spec(of, of.spec.learn, None)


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
    state = learning_state(cache(), LearningPolicy(Config.model_validate(config)), None, HUB)
    assert (state.conditions[0].reason, state.learned is None) == (reason, reason == "NotAllowed")


def test_a_node_keeps_its_rights_until_the_epoch_changes_or_the_trust_in_its_pods_is_withdrawn():
    def rights(of, before, *pods):
        made = [
            kind(metadata={"namespace": namespace, "labels": {kind.label: "c"}}, spec={"serviceAccountName": account})
            for kind, account, namespace in pods
        ]
        return access_of(before, [spec_of(of)], made)

    first = rights(cache(), {}, (TeacherPod, "teacher", "ml-1"), (TeacherPod, "other", "ml-1"))
    assert first == {"u": CacheAccess(teachers=("teacher",))} == rights(cache(), first)
    assert rights(cache(), {}, (ReaderPod, "teacher", "ml-1")) == {"u": CacheAccess()}
    assert rights(cache(serviceAccounts=["more"]), first) == {"u": CacheAccess()}
    assert rights(cache(), {}, (TeacherPod, "teacher", "elsewhere")) == {}
    assert rights(cache(epoch=1), first) == rights(cache(uid="new"), first) == {}


@pytest.mark.parametrize(
    ("volume", "age", "claim", "step"),
    [
        ("emptyDir", 0, None, None),
        ("emptyDir", 0, "Pending", "restart"),
        ("added", 10, "Pending", None),
        ("added", 400, "Pending", "give up"),
        ("added", 400, "Pending, given up", "restart"),
        ("emptyDir", 0, "Pending, given up", None),
        ("emptyDir", 0, "Bound, given up", "restart"),
        ("added", 400, "Bound", None),
        ("added", 400, None, "restart"),
        ("own claim", 400, "Pending", None),
    ],
)
def test_the_hub_runs_with_its_claim_unless_that_cannot_be_bound(volume, age, claim, step):
    phase, _, given_up = (claim or "").partition(", ")
    made = claim and Claim(
        metadata={"annotations": {"tkm.io/not-bound": "true"} if given_up else {}}, status={"phase": phase}
    )
    assert next_step(volume == "emptyDir", volume == "added", age, made) == step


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
    state = learning_state(cache(), OPEN, in_hub, HUB)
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
    assert learning_spec(of, OPEN.settings_of(of), None).max_bytes == 20 << 30
