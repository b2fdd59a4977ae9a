import pytest

from tests.agent.builders import delivery, host, revision
from tkm.agent.cluster.node_status import only_pulls_began, report_on
from tkm.agent.pull.puller import Phase, TreeState
from tkm.agent.store.capacity import NoSpace
from tkm.api.core import Node
from tkm.api.node_status import CacheOnNode, NodeReport
from tkm.gpus.discovery import Discovery
from tkm.gpus.inventory import DiscoveryFailed


def report(source="NVML", **states):
    caches = {name: CacheOnNode(digest=digest, state=state) for name, (digest, state) in states.items()}
    return NodeReport(gpu_source=source, caches=caches)


@pytest.mark.parametrize(
    ("now", "may_wait"),
    [
        (report(a=("1", "Ready"), b=("1", "Pulling")), True),
        (report(a=("2", "Pulling")), True),
        (report(a=("2", "Ready"), b=("1", "Pulling")), False),
        (report(a=("1", "Failed"), b=("1", "Pulling")), False),
        (report(b=("1", "Pulling")), False),
        (report("labels", a=("2", "Pulling")), False),
    ],
)
def test_only_the_report_that_a_pull_started_may_be_delayed(now, may_wait):
    reported = NodeReport.model_validate(report(a=("1", "Ready")).to_json())
    assert only_pulls_began(reported, now) == may_wait


NODE = Node.model_validate({"metadata": {"name": "node", "labels": {"pool": "gpu"}}})
IMAGE = revision("triton cuda:90", "flashinfer cuda:90")
STORED, PENDING = TreeState(Phase.STORED), TreeState(Phase.PENDING)
REFUSED = TreeState(Phase.FAILED, NoSpace("StoreFull", "no room"))


@pytest.mark.parametrize(
    ("triton", "flashinfer", "expected"),
    [
        (STORED, STORED, ("Ready", None, None)),
        (STORED, PENDING, ("Pulling", None, None)),
        (STORED, REFUSED, ("Failed", "StoreFull", "no room")),
        (PENDING, REFUSED, ("Failed", "StoreFull", "no room")),
    ],
)
def test_a_cache_is_ready_only_when_all_of_its_trees_are_stored(triton, flashinfer, expected):
    states, found = {"triton": triton, "flashinfer": flashinfer}, Discovery(host("cuda:90", "cuda:80"))
    cache = report_on(NODE, [delivery(IMAGE)], found, None, lambda ref: states[ref.variant.tree.name]).caches[
        "delivery"
    ]
    assert (cache.state, cache.reason, cache.message) == expected
    assert (cache.digest, cache.gpus) == ("new", ("cuda:90",))


@pytest.mark.parametrize(
    ("gpus", "problem", "expected"),
    [
        (["cuda:80"], None, ("Incompatible", "NoFittingTarget")),
        ([], None, ("Incompatible", "NoGPU")),
        ([], DiscoveryFailed("no driver"), ("Failed", "GPUDiscoveryFailed")),
    ],
)
def test_a_node_that_no_tree_fits_reports_why(gpus, problem, expected):
    cache = report_on(NODE, [delivery(IMAGE)], Discovery(host(*gpus)), problem, lambda _: STORED).caches["delivery"]
    assert (cache.state, cache.reason) == expected


@pytest.mark.parametrize(
    ("cache", "listed"),
    [
        (delivery(IMAGE, node_selector={"pool": "gpu"}), True),
        (delivery(IMAGE, node_selector={"pool": "other"}), False),
        (delivery(), False),
    ],
)
def test_only_resolved_caches_that_select_the_node_are_reported(cache, listed):
    assert bool(report_on(NODE, [cache], Discovery(host("cuda:90")), None, lambda _: STORED).caches) == listed
