import json

import pytest

from harness.faults.proxy import hang
from harness.servers.api import kubeconfig_via
from harness.workloads import NEW_SHAPE
from tkm.api import TritonKernelCacheCluster, TritonKernelCacheDelivery, TritonKernelCacheNodeStatus
from tkm.api.core import Node
from tkm.api.names import AGENT_LABELS
from tkm.kube import Invalid, ObjectMeta, find_condition
from tkm.testing import eventually


async def test_a_tag_is_pinned_until_the_spec_changes_even_across_a_restart(rig, api_proxy):
    first = rig.push()
    operator = rig.start_operator(kubeconfig=kubeconfig_via(rig.control_plane, rig.home / "kubeconfig", api_proxy.url))
    cache = await rig.apply()
    await rig.status(cache, lambda status: status.digest == first)
    second = rig.push(shapes=NEW_SHAPE)

    assert operator.stop() == 0
    api_proxy.seen.clear()
    rig.proxy.seen.clear()
    operator.start()
    await eventually(lambda: operator.reconciles("tritonkernelcache"))
    assert [exchange.path for exchange in api_proxy.seen if exchange.method != "GET"] == []
    assert rig.proxy.seen == []

    await rig.status(await rig.apply(revisionHistoryLimit=2), lambda status: status.digest == second)
    assert await rig.note("NewDigest", second)


async def test_polls_that_find_nothing_new_ask_by_head_and_write_nothing(rig):
    rig.push()
    rig.start_operator()
    cache = await rig.apply(pollInterval="1s")
    await rig.condition(cache, "Ready", "NoNodesSelected")

    async def versions():
        objects = await rig.client.list(type(cache)) + await rig.client.list(TritonKernelCacheDelivery)
        return [obj.metadata.resource_version for obj in objects]

    before = await versions()
    rig.proxy.seen.clear()
    await eventually(lambda: len(rig.proxy.seen) >= 2)
    assert {exchange.method for exchange in rig.proxy.seen} == {"HEAD"}
    assert await versions() == before


async def test_a_failed_update_leaves_the_last_digest_serving(rig):
    digest = rig.push()
    rig.start_operator()
    await rig.start_agent()
    await rig.delivered(await rig.apply())

    cache = await rig.apply(cacheImage=f"{rig.image}-mistyped")
    assert not (await rig.condition(cache, "Resolved", "ImageNotFound")).holds
    assert find_condition((await rig.delivered(cache, digest)).conditions, "Ready").holds

    cache = await rig.apply(cacheImage="Not A Reference")
    assert "lower case" in (await rig.condition(cache, "Resolved", "InvalidReference")).message


@pytest.mark.slow
async def test_nodes_are_added_up_until_their_agent_or_node_goes(rig):
    rig.push()
    rig.start_operator()
    pool = {"pool": "gpu"}
    killed = await rig.start_agent("cuda:90", "killed", "--heartbeat-period=1s", labels=pool)
    stopped = await rig.start_agent("cuda:90", "stopped", labels=pool)
    await rig.start_agent("hip:gfx942", "deleted", labels=pool)
    unselected = await rig.start_agent("cuda:90", "unselected")
    cache = await rig.apply(nodeSelector=pool)

    async def counted(*expected):
        await rig.status(cache, lambda s: (s.nodes.total, s.nodes.ready, s.nodes.incompatible) == expected)

    await counted(3, 2, 1)
    assert unselected.trees() == []
    assert len(list((await rig.volume(unselected)).path.iterdir())) == 2, "it should fetch on first use"

    killed.kill()
    await counted(2, 1, 1)
    await rig.client.delete(Node(metadata=ObjectMeta(name="deleted")))
    await counted(1, 1, 0)
    assert stopped.stop() == 0
    await counted(0, 0, 0)
    assert (await rig.condition(cache, "Ready", "NoLiveAgents")).holds
    names = [each.metadata.name for each in await rig.client.list(TritonKernelCacheNodeStatus)]
    assert names == ["killed", "stopped", "unselected"]


async def test_an_agent_in_a_pod_counts_while_the_pod_is_ready(rig):
    rig.push()
    rig.start_operator()
    await rig.start_agent("cuda:90", "node-1", "--heartbeat-period=0")
    cache = await rig.apply()
    await rig.pod("agent", {"nodeName": "node-1"}, labels=AGENT_LABELS)

    for ready, nodes in (("True", 1), ("False", 0)):
        patch = json.dumps({"status": {"conditions": [{"type": "Ready", "status": ready}]}})
        rig.control_plane.kubectl("patch", "-n", rig.namespace, "pod/agent", "--subresource=status", "-p", patch)
        await rig.status(cache, lambda status, nodes=nodes: status.nodes.total == nodes)


async def test_a_delivery_is_mended_and_goes_with_a_cache_deleted_while_the_operator_was_down(rig):
    rig.push()
    operator = rig.start_operator()
    cache = await rig.apply()
    (delivery,) = await eventually(lambda: rig.client.list(TritonKernelCacheDelivery))

    await rig.client.delete(delivery)
    (mended,) = await eventually(lambda: rig.client.list(TritonKernelCacheDelivery))
    assert mended.spec == delivery.spec

    operator.kill()
    await rig.client.delete(cache)
    operator.start()

    async def none_left():
        return not await rig.client.list(TritonKernelCacheDelivery)

    await eventually(none_left)


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [({"pollInterval": "10ms"}, "at least 1s"), ({"cacheImage": "oci:/etc"}, "must be in a registry")],
)
async def test_the_api_server_refuses_a_bad_spec(rig, spec, complaint):
    with pytest.raises(Invalid, match=complaint):
        await rig.apply(**spec)


async def test_a_selector_without_its_values_is_refused(rig):
    selector = {"matchExpressions": [{"key": "team", "operator": "NotIn"}]}
    with pytest.raises(Invalid, match="need values"):
        await rig.apply(kind=TritonKernelCacheCluster, namespaceSelector=selector)


async def test_a_silent_registry_holds_up_neither_other_caches_nor_a_withdrawal(rig):
    rig.push()
    rig.start_operator()
    await rig.status(await rig.apply("withdrawn"), lambda status: status.digest)
    rig.proxy.inject(hang, times=None)

    stuck = [await rig.apply(f"stuck-{number}") for number in range(20)]
    assert (await rig.condition(stuck[0], "Resolved", "Resolving")).status == "Unknown"
    await rig.status(await rig.apply("healthy", cacheImage=rig.direct_image), lambda status: status.digest)
    await rig.status(await rig.apply("withdrawn", validateSignature=True), lambda status: not status.digest)

    assert not (await rig.condition(stuck[-1], "Ready", "Resolving")).holds, "all that was before any timeout"


async def test_the_last_key_of_a_map_can_be_taken_away(rig):
    rig.push()
    rig.start_operator()
    await rig.start_agent(labels={"pool": "gpu"})
    await rig.delivered(await rig.apply(nodeSelector={"pool": "gpu"}))
    await rig.delivered(cache := await rig.apply(nodeSelector={}))
    await rig.client.delete(cache)

    async def is_empty():
        return (await rig.client.get(TritonKernelCacheNodeStatus, "node-1")).status.caches == {}

    await eventually(is_empty)
