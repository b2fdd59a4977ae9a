"""How the pods' reports add up to a cache's `status.pods` and `status.misses`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tkm.api import TritonKernelCacheReport
from tkm.api.cache import MissCounts, PodCounts
from tkm.api.core import Node
from tkm.api.delivery import Revision
from tkm.api.report import Compilations, PodReport, VolumeReport
from tkm.api.revision_choice import RevisionChoice
from tkm.caches.targets import Gpu, Target
from tkm.controllers.cache.usage import PartialReport, UsageTally
from tkm.images.model import Tree, Variant
from tkm.informers import Change
from tkm.kube import Key, ObjectMeta

H100, L4 = Gpu("cuda", "90", 32), Gpu("cuda", "89", 32)


def revision(digest, *gpus, built_for=None):
    tree = Tree("triton", "triton", "TRITON_CACHE_DIR", built_for=built_for)
    variants = [Variant(Target(gpu.backend, gpu.arch, 32), tree, (), "") for gpu in gpus]
    return Revision(repository="quay.io/a/b", digest=digest, variants=variants)


def volume(state="Warm", digest="new", delivery="ours", **compilations):
    return VolumeReport(
        name="v",
        cache_name="c",
        delivery=delivery,
        state=state,
        digest=digest,
        compilations=Compilations(**compilations),
    )


def pod(*volumes, node="node", active=True):
    """Goes through the full model that the agent writes, so that the two models cannot drift apart."""
    status = PodReport(pod="pod", node=node, active=active, volumes=volumes)
    report = TritonKernelCacheReport(metadata=ObjectMeta(name="uid"), status=status)
    return PartialReport.model_validate(report.to_json())


def set_node(tally, name, exists=True):
    tally.on_node(Change(Key(name), None, Node(metadata=ObjectMeta(name=name)) if exists else None))


def add_up(reports, delivery, revisions, nodes):
    tally = UsageTally()
    for node in nodes:
        set_node(tally, node)
    for number, report in enumerate(reports):
        tally.on_report(Change(Key(str(number)), None, report))
    return tally.of(delivery, revisions)


COLD = volume("Cold", None)


@pytest.mark.parametrize(
    ("reports", "pods", "misses"),
    [
        pytest.param([], {}, {}, id="no pods"),
        pytest.param([pod(volume(), volume())], {"using": 1}, {}, id="a pod counts once"),
        pytest.param([pod(volume(), volume(digest="old"))], {"using": 1, "outdated": 1}, {}, id="one old volume"),
        pytest.param([pod(COLD)], {"cold": 1}, {}, id="cold"),
        pytest.param([pod(COLD, volume())], {"using": 1}, {}, id="one warm volume makes a pod warm"),
        pytest.param([pod(volume("Absent", "old"), volume())], {"using": 1}, {}, id="an absent tree is not outdated"),
        pytest.param(
            [pod(volume("Cold", None, compiled=9, unknown=1))],
            {"cold": 1},
            {"pods": 1, "compiled": 9, "uncertain": 1},
            id="a cold pod compiles too",
        ),
        pytest.param(
            [pod(volume(compiled=2), volume(compiled=3)), pod(volume(compiled=4)), pod(volume())],
            {"using": 3},
            {"pods": 2, "compiled": 9},
            id="misses add up over volumes and pods",
        ),
        pytest.param(
            [pod(volume(unknown=5)), pod(volume(incomplete=True))], {"using": 2}, {"uncertain": 2}, id="uncertain"
        ),
        pytest.param(
            [pod(volume(compiled=2), active=False)],
            {},
            {"pods": 1, "compiled": 2},
            id="a finished pod keeps its misses",
        ),
        pytest.param([pod(volume(), node="deleted"), pod(COLD, node="deleted")], {}, {}, id="the node is gone"),
        pytest.param(
            [pod(volume(), volume(digest="old", delivery="theirs", compiled=7))],
            {"using": 1},
            {},
            id="another cache's volume",
        ),
    ],
)
def test_counts(reports, pods, misses):
    total = pods.get("using", 0) + pods.get("cold", 0)
    assert add_up(reports, "ours", [revision("new")], {"node"})[:2] == (
        PodCounts(total=total, **pods),
        MissCounts(**misses),
    )


@pytest.mark.parametrize(
    ("choice", "outdated"),
    [
        pytest.param({"images": ["app:1"], "gpus": [H100]}, 0, id="the old revision was built for its image"),
        pytest.param({"images": ["app:2"], "gpus": [L4]}, 0, id="only the old revision fits its GPU"),
        pytest.param({"pinned": "old"}, 0, id="it pins the old revision"),
        pytest.param({"images": ["app:2"], "gpus": [H100]}, 1, id="a new pod would get the new revision"),
        pytest.param({"pinned": "gone"}, 1, id="its pinned revision is gone"),
    ],
)
def test_a_pod_is_outdated_only_if_it_would_now_get_another_revision(choice, outdated):
    first = volume(digest="old").model_copy(update={"choice": RevisionChoice(**choice)})
    revisions = [revision("new", H100), revision("old", H100, L4, built_for="app:1")]
    assert add_up([pod(volume(digest="old"), first)], "ours", revisions, {"node"}).pods.outdated == outdated


def test_a_report_is_indexed_under_each_delivery_that_it_names():
    assert pod(volume(), volume(delivery="theirs"), volume(delivery=None)).deliveries == {"ours", "theirs"}


NODES = st.sampled_from("ab")
VOLUMES = st.sampled_from([volume(), COLD, volume(digest="old", compiled=2), volume(delivery="theirs", unknown=1)])
REPORTS = st.builds(lambda volumes, **rest: pod(*volumes, **rest), st.lists(VOLUMES), node=NODES, active=st.booleans())


@given(st.lists(st.tuples(NODES, st.booleans()) | st.tuples(st.sampled_from("123"), st.none() | REPORTS)))
def test_counts_depend_only_on_what_exists_now(changes):
    tally, now = UsageTally(), {}
    for name, value in changes:
        now[name] = value
        if name.isdigit():
            tally.on_report(Change(Key(name), None, value))
        else:
            set_node(tally, name, value)
        reports = [each for name, each in now.items() if each and name.isdigit()]
        nodes = [name for name, exists in now.items() if exists is True]
        assert tally.of("ours", [revision("new")]) == add_up(reports, "ours", [revision("new")], nodes)
