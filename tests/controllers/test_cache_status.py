"""A cache's status, and the Events for its changes."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from tkm.api import CacheSpec, TritonKernelCache
from tkm.api.cache import NodeCounts, RevisionSummary, TreeSummary
from tkm.api.delivery import Revision
from tkm.api.node_status import CacheOnNode, NodeReport
from tkm.caches.targets import Gpu, Target
from tkm.controllers.cache.node_tally import NodeFacts, NodeTally
from tkm.controllers.cache.resolution import Resolution
from tkm.controllers.cache.status import events_for, is_urgent, status_of
from tkm.controllers.cache.usage import UsageTally
from tkm.images.model import Tree, Variant
from tkm.kube import Condition, ObjectMeta, find_condition

LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


def resolved(*digests, **fields):
    revisions = tuple(Revision(repository="quay.io/a/b", digest=each, **{"variants": (), **fields}) for each in digests)
    return Resolution(
        revisions, Condition.of("Resolved", True, "Resolved"), Condition.of("Verified", True, "Verified"), None
    )


NEW = resolved("new")
UNSIGNED_ALLOWED = replace(NEW, verified=Condition.of("Verified", False, "NotRequired"))
UPDATE_FAILED = replace(NEW, resolved=Condition.of("Resolved", False, "ImageNotFound", "no such tag"), failures=1)
NOT_FOUND = replace(UPDATE_FAILED, revisions=(), verified=Condition.of("Verified", None, "NotResolved"))
UNTRUSTED = replace(resolved(), verified=Condition.of("Verified", False, "Unsigned", "no signature"), failures=1)
PENDING = Resolution(NEW.revisions, *(Condition.of(each, None, "Resolving") for each in ("Resolved", "Verified")), 0)


def node(state, reason=None, digest="new", **fields):
    on_node = CacheOnNode(digest=digest, state=state, reason=reason, message=reason and reason.lower())
    return NodeReport(**{"gpus": (Gpu("cuda", "90", 32),), **fields}, caches={"ns.team.kernels": on_node})


READY, PULLING = node("Ready"), node("Pulling")
INCOMPATIBLE, FAILED = node("Incompatible", "OtherGPU"), node("Failed", "NoSpace")
WITHOUT_GPU = node("Incompatible", "NoGPU", gpus=())


def status(resolution=NEW, nodes=(READY,), *, without_agent=0, before=None, generation=1):
    metadata = ObjectMeta(name="kernels", namespace="team", generation=generation)
    cache = TritonKernelCache(metadata=metadata, spec=CacheSpec(cache_image="quay.io/a/b:v1"), status=before)
    members = {f"n{number}": NodeFacts({}, report) for number, report in enumerate([*nodes, *[None] * without_agent])}
    return status_of(cache, resolution, NodeTally("ns.team.kernels", {}, members), UsageTally().of("", ()))


def condition(of, type):
    found = find_condition(of.conditions, type)
    return found.holds, found.reason, found.message


@pytest.mark.parametrize(
    ("nodes", "holds", "reason", "message"),
    [
        ([READY, READY], True, "Delivered", "2 of 2 nodes hold it"),
        ([READY, INCOMPATIBLE, FAILED], True, "Delivered", "1 of 3 nodes hold it"),
        ([READY, PULLING], False, "Pulling", "waiting for 1 of 2 nodes"),
        ([READY, NodeReport(), node("Ready", digest="old")], False, "Pulling", "waiting for 2 of 3 nodes"),
        ([], True, "NoNodesSelected", "no node matches nodeSelector; one that joins will fetch it"),
        ([WITHOUT_GPU], True, "NoGPUNodes", "no selected agent has a GPU; one that joins will fetch it"),
        ([WITHOUT_GPU, INCOMPATIBLE], False, "Incompatible", "n1: othergpu"),
        ([INCOMPATIBLE, FAILED], False, "NodesFailed", "n1: nospace"),
        ([node("Failed", "Driver", gpus=(), gpu_problem="no driver")], False, "NodesFailed", "n0: driver"),
    ],
)
def test_ready_follows_the_nodes(nodes, holds, reason, message):
    assert condition(status(nodes=nodes), "Ready") == (holds, reason, message)


def test_selected_nodes_without_an_agent_are_not_waited_for():
    assert condition(status(nodes=[], without_agent=2), "Ready")[:2] == (True, "NoLiveAgents")


@pytest.mark.parametrize(
    ("resolution", "digest", "holds", "reason"),
    [
        (PENDING, "new", False, "Resolving"),
        (NOT_FOUND, None, False, "ImageNotFound"),
        (UNTRUSTED, None, False, "Unsigned"),
        (UPDATE_FAILED, "new", True, "Delivered"),
    ],
)
def test_ready_follows_the_resolution(resolution, digest, holds, reason):
    after = status(resolution)
    assert (after.digest, *condition(after, "Ready")[:2]) == (digest, holds, reason)


def test_nodes_are_counted_for_the_current_digest_only():
    nodes = [READY] * 3 + [INCOMPATIBLE] * 2 + [FAILED, PULLING, node("Failed", "NoSpace", digest="old")]
    assert status(nodes=nodes).nodes == NodeCounts(total=8, ready=3, incompatible=2, failed=1)


@pytest.mark.parametrize(
    ("nodes", "degraded"),
    [
        ([READY, INCOMPATIBLE], (False, "NoFailures", "")),
        ([READY, FAILED], (True, "NoSpace", "n1: nospace")),
        pytest.param(
            [FAILED] * 4 + [node("Failed", "Denied")],
            (True, "NoSpace", "n0: nospace; n4: denied; n1: nospace; and 2 more"),
            id="a rare cause is shown",
        ),
    ],
)
def test_degraded(nodes, degraded):
    assert condition(status(nodes=nodes), "Degraded") == degraded


@pytest.mark.parametrize(
    ("resolution", "nodes", "up_to_date", "degraded"),
    [
        (NEW, [READY], (True, "Delivered"), (False, "NoFailures")),
        (UNSIGNED_ALLOWED, [READY], (True, "Delivered"), (False, "NoFailures")),
        (NEW, [PULLING], (False, "Pulling"), (False, "NoFailures")),
        (PENDING, [READY], (False, "Resolving"), (False, "NoFailures")),
        (UPDATE_FAILED, [READY], (False, "ImageNotFound"), (True, "UpdateFailed")),
        (replace(UNTRUSTED, revisions=NEW.revisions), [READY], (False, "Unsigned"), (True, "UpdateFailed")),
        (NOT_FOUND, [], (False, "ImageNotFound"), (True, "ImageNotFound")),
    ],
)
def test_a_failed_update_is_degraded_and_not_up_to_date(resolution, nodes, up_to_date, degraded):
    after = status(resolution, nodes)
    assert (condition(after, "UpToDate")[:2], condition(after, "Degraded")[:2]) == (up_to_date, degraded)


def test_the_status_lists_each_target_and_tree_of_the_current_digest_once():
    hopper, ampere = Target("cuda", "90"), Target("cuda", "80")
    triton = Tree("triton", "triton", "TRITON_CACHE_DIR", built_for="app:2")
    extra = Tree("extra", "opaque", "EXTRA", path="/opt/extra")
    variants = [Variant(*each, (), "") for each in [(hopper, triton), (ampere, triton), (hopper, extra)]]
    revisions = resolved("new", variants=variants).revisions + resolved("old", warnings=["odd"]).revisions
    after = status(replace(NEW, revisions=revisions))
    assert after.targets == (hopper, ampere)
    assert after.trees == (
        TreeSummary(name="extra", kind="opaque", env="EXTRA", path="/opt/extra"),
        TreeSummary(name="triton", kind="triton", env="TRITON_CACHE_DIR"),
    )
    assert after.revisions == (
        RevisionSummary(digest="new", built_for=["app:2"]),
        RevisionSummary(digest="old", warnings=["odd"]),
    )


@pytest.mark.parametrize(
    ("first", "second", "generation", "moves"),
    [
        pytest.param(NEW, NEW, 1, False, id="the same digest"),
        pytest.param(resolved("old"), NEW, 1, True, id="a new digest"),
        pytest.param(NEW, NEW, 2, True, id="a new spec"),
        pytest.param(NEW, PENDING, 2, False, id="still resolving"),
        pytest.param(NEW, UPDATE_FAILED, 2, False, id="a failure"),
        pytest.param(NEW, replace(UNTRUSTED, revisions=NEW.revisions), 2, False, id="an untrusted update"),
        pytest.param(UPDATE_FAILED, NEW, 1, True, id="a recovery"),
    ],
)
def test_last_synced(first, second, generation, moves):
    before = status(first).model_copy(update={"last_synced": LONG_AGO})
    assert (status(second, before=before, generation=generation).last_synced > LONG_AGO) is moves


def test_an_unchanged_cache_gets_an_equal_status_and_so_no_write():
    before = status()
    aged = tuple(each.model_copy(update={"last_transition_time": LONG_AGO}) for each in before.conditions)
    before = before.model_copy(update={"conditions": aged})
    assert status(before=before) == before


NEW_DIGEST, BECAME_READY = ("NewDigest", "delivering new", False), ("Ready", "1 of 1 nodes hold it", False)


@pytest.mark.parametrize(
    ("before", "after", "events"),
    [
        pytest.param(None, status(), [NEW_DIGEST, BECAME_READY], id="the first status"),
        pytest.param(None, status(UNSIGNED_ALLOWED, [PULLING]), [NEW_DIGEST], id="unsigned and pulling are normal"),
        pytest.param(status(), status(PENDING), [], id="resolving is normal"),
        pytest.param(status(), status(nodes=[READY, READY]), [], id="only a message changes"),
        pytest.param(status(nodes=[PULLING]), status(), [BECAME_READY], id="the pull ends"),
        pytest.param(
            status(resolved("old"), [PULLING]),
            status(resolved("new", warnings=["odd"]), [PULLING]),
            [NEW_DIGEST, ("ImageWarning", "odd", True)],
            id="a new image has a warning",
        ),
        pytest.param(None, status(NOT_FOUND), [("ImageNotFound", "no such tag", True)], id="one cause, one Event"),
        pytest.param(status(NOT_FOUND), status(NOT_FOUND), [], id="a problem is not repeated"),
        pytest.param(status(), status(UNTRUSTED), [("Unsigned", "no signature", True)], id="trust is revoked"),
        pytest.param(status(), status(nodes=[FAILED]), [("NoSpace", "n0: nospace", True)], id="every node fails"),
        pytest.param(
            status(), status(nodes=[INCOMPATIBLE]), [("Incompatible", "n0: othergpu", True)], id="no GPU matches"
        ),
        pytest.param(
            status(),
            status(UNSIGNED_ALLOWED),
            [("VerificationOff", "no signer is named any more, so unsigned images are delivered", True)],
            id="the last signer is removed",
        ),
    ],
)
def test_events(before, after, events):
    assert events_for(before, after) == events


@pytest.mark.parametrize(
    ("change", "urgent"),
    [
        ({"nodes": (READY, READY)}, False),
        ({"nodes": (READY, PULLING)}, False),
        ({"nodes": (READY, FAILED)}, True),
        ({"resolution": UPDATE_FAILED}, True),
        ({"resolution": resolved("newer")}, True),
        ({"generation": 2}, True),
    ],
)
def test_only_progress_can_wait_to_be_written(change, urgent):
    before = status()
    assert is_urgent(before, status(before=before, **change)) == urgent
