"""A cache is an optimisation: whatever is wrong, a pod gets a writable volume, and someone is told why."""

import asyncio
import os
import re

import pytest
from grpclib import GRPCError, Status

from harness.fakes.kubelet import call
from harness.fakes.nvidia_driver import install_driver
from harness.faults.proxy import corrupt, is_blob
from harness.project.manifests import ROOT
from harness.workloads import run_triton
from tkm.agent.csi.registration_pb2 import RegistrationStatus
from tkm.api import TritonKernelCacheNodeStatus
from tkm.api.core import Node
from tkm.kube import ObjectMeta
from tkm.testing import eventually


async def assert_cold(rig, agent, because, **attributes):
    volume = await rig.volume(agent, **attributes)
    assert list(volume.path.iterdir()) == []
    (volume.path / "compiled").write_text("here")
    assert await rig.note("ColdStart", because)
    await volume.unpublish()
    assert not volume.path.exists()


async def test_a_wrong_gpu(rig):
    rig.push("cuda:90")
    rig.start_operator()
    agent = await rig.start_agent("cuda:80")
    cache = await rig.apply()

    ready = await rig.condition(cache, "Ready", "Incompatible")
    assert not ready.holds
    assert ready.message == "node-1: cuda:90 is for another architecture than cuda:80"
    (reported,) = (await rig.client.get(TritonKernelCacheNodeStatus, "node-1")).status.caches.values()
    assert (reported.state, reported.reason) == ("Incompatible", "NoFittingTarget")
    await assert_cold(rig, agent, "another architecture")
    assert agent.trees() == []

    required = agent.volume("kernels", namespace=rig.namespace, required="true")
    with pytest.raises(GRPCError, match="another architecture") as refusal:
        await required.publish()
    assert refusal.value.status is Status.UNAVAILABLE
    assert not required.path.exists()


async def test_a_missing_image_until_it_is_pushed(rig):
    rig.start_operator()
    agent = await rig.start_agent()
    cache = await rig.apply()

    assert rig.image in (await rig.condition(cache, "Ready", "ImageNotFound")).message
    assert rig.image in await rig.note("ImageNotFound")
    await assert_cold(rig, agent, "ImageNotFound")

    await rig.delivered(cache, rig.push())


async def test_a_registry_that_is_down_from_the_start_until_it_returns(rig):
    rig.push()
    rig.proxy.stop()
    rig.start_operator()
    agent = await rig.start_agent()
    cache = await rig.apply()

    assert "refused the connection" in (await rig.condition(cache, "Ready", "RegistryUnavailable")).message
    await assert_cold(rig, agent, "RegistryUnavailable")

    rig.proxy.start()
    await rig.delivered(cache)
    assert run_triton((await rig.volume(agent)).path).all_hit


async def test_a_registry_that_stops_before_the_node_pulls_until_it_returns(rig):
    rig.push()
    rig.start_operator()
    cache = await rig.apply()
    await rig.condition(cache, "Ready", "NoNodesSelected")
    rig.proxy.stop()
    agent = await rig.start_agent()

    degraded = await rig.condition(cache, "Degraded", "RegistryUnavailable")
    assert degraded.holds
    assert degraded.message.startswith("node-1: cannot reach")
    await assert_cold(rig, agent, "cannot reach")

    rig.proxy.start()
    await rig.delivered(cache)
    assert not (await rig.condition(cache, "Degraded", "NoFailures")).holds


async def test_a_damaged_layer_is_never_mounted(rig):
    rig.push()
    rig.proxy.inject(corrupt, is_blob, times=None)
    rig.start_operator()
    agent = await rig.start_agent()
    cache = await rig.apply()

    await rig.condition(cache, "Degraded", "DigestMismatch")
    await assert_cold(rig, agent, "is damaged")
    assert not list(agent.store.glob("trees/*/files/*"))

    rig.proxy.heal()
    await rig.delivered(cache)


async def test_gpus_that_are_advertised_but_not_found_until_labels_describe_them(rig):
    rig.push()
    rig.start_operator()
    agent = await rig.start_agent("from-node")
    node = Node(metadata=ObjectMeta(name="node-1"))
    await rig.client.patch(node, {"status": {"capacity": {"nvidia.com/gpu": "8"}}}, subresource="status")
    cache = await rig.apply()

    assert "advertises GPUs" in (await rig.condition(cache, "Degraded", "GPUDiscoveryFailed")).message
    assert not (await rig.condition(cache, "Ready", "NodesFailed")).holds
    await assert_cold(rig, agent, "advertises GPUs", waitTimeout="1s")

    await rig.client.patch(node, {"metadata": {"labels": {"nvidia.com/gpu.present": "true"}}})
    await rig.delivered(cache)


async def test_the_first_pod_of_a_new_node_waits_for_the_gpu_driver_and_is_warm(rig):
    rig.push()
    rig.start_operator()
    host = rig.home / "host"
    install_driver(host / "run/nvidia/driver/usr/lib64", loaded=False)
    agent = await rig.start_agent(None, "node-1", f"--host-root={host}", labels={"nvidia.com/gpu.present": "true"})
    await rig.condition(await rig.apply(), "Resolved", "Resolved")
    volume = agent.volume("kernels", namespace=rig.namespace)

    calls = [asyncio.create_task(volume.publish()) for _ in range(2)]
    await eventually(lambda: any(call.done() for call in calls))  # One call is refused, so the other is waiting.
    install_driver(host / "run/nvidia/driver/usr/lib64")
    await asyncio.gather(*calls, return_exceptions=True)

    assert len(os.listdir(volume.path)) == 2
    assert await rig.events("ColdStart") == []


async def test_the_agent_removes_every_startup_taint_that_the_manuals_recipes_use(rig):
    recipes = "".join((ROOT / "docs/install.md").read_text().split("```")[1::2])
    keys = set(re.findall(r"[\w.-]+/[\w-]*not-ready", recipes))
    assert len(keys) == 2
    taints = [{"key": key, "effect": "NoSchedule"} for key in (*keys, "nvidia.com/gpu")]
    await rig.client.create(Node.model_validate({"metadata": {"name": "node-1"}, "spec": {"taints": taints}}))
    agent = await rig.start_agent()

    socket = await eventually(lambda: next(agent.kubelet_dir.glob("plugins_registry/*.sock"), None))
    registered = RegistrationStatus(plugin_registered=True)
    await call(socket, "/pluginregistration.Registration/NotifyRegistrationStatus", registered)

    async def only_others_are_left():
        left = {taint["key"] for taint in (await rig.client.get(Node, "node-1")).spec.taints}
        return left == {"nvidia.com/gpu", "node.kubernetes.io/not-ready"}

    await eventually(only_others_are_left)
