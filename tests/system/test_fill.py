"""Delivery into emptyDirs by a real agent. These tests act as the kubelet, and e2e repeats them on a real one."""

import os
import shutil

import pytest

from harness.fakes import kubelet
from harness.faults.proxy import Gate, is_blob
from harness.workloads import NEW_SHAPE, run_triton, tkm, tkm_json
from tkm.api import TritonKernelCacheReport
from tkm.api.core import Pod
from tkm.kube import ObjectMeta
from tkm.testing import eventually


async def fill_pod(rig, agent, name, **container):
    return await kubelet.fill_pod(rig.client, agent, rig.namespace, name, **container)


async def report(rig, path, where=lambda _: True):
    async def check():
        status = (await rig.client.get(TritonKernelCacheReport, path.parents[2].name, namespace=rig.namespace)).status
        assert where(status), status
        return status

    return await eventually(check, timeout=60)


async def end(rig, name):
    pod = Pod(metadata=ObjectMeta(name=name, namespace=rig.namespace))
    await rig.client.patch(pod, {"status": {"phase": "Succeeded"}}, subresource="status")


@pytest.mark.slow
async def test_a_filled_volume_hits_and_its_misses_are_explained_across_a_restart(rig):
    rig.push()
    rig.start_operator()
    agent = await rig.start_agent()
    await rig.delivered(await rig.apply())
    path = await fill_pod(rig, agent, "pod")
    small = await fill_pod(rig, agent, "small", resources={"limits": {"ephemeral-storage": "100Ki"}})
    await report(rig, path)

    agent.kill()
    assert run_triton(path, shapes=f"0,1,{NEW_SHAPE}")[:2] == (2, 3)
    agent.start()
    await report(rig, path, lambda status: status.compiled)
    await end(rig, "pod")
    await report(rig, path, lambda status: not status.active)

    explained = tkm_json("explain", "pod", "-n", rig.namespace, "--kubeconfig", rig.control_plane.kubeconfig)
    found = explained["volumes"][0]["compilations"]
    assert (explained["delivery"], explained["volumes"][0]["name"]) == ("fill", "cache")
    assert ([miss["cause"] for miss in found["misses"]], found["incomplete"]) == (["NewShape"], False)
    assert len(os.listdir(path)) == 3, "only the kubelet removes an emptyDir"
    assert "half of the pod's ephemeral storage" in await rig.note("ColdStart")
    assert os.listdir(small) == []

    shutil.rmtree(small.parents[2])
    await end(rig, "small")
    assert (await report(rig, small, lambda status: not status.active)).volumes[0].compilations.incomplete
    await eventually(lambda: not os.listdir(agent.store / "volumes"))


@pytest.mark.slow
async def test_a_pod_that_outruns_the_pull_keeps_its_kernel_gets_the_rest_and_is_told_why(rig):
    rig.push()
    rig.start_operator()
    await rig.status(await rig.apply(), lambda status: status.digest)
    gate = rig.proxy.inject(Gate(), when=is_blob)
    agent = await rig.start_agent()
    path = await fill_pod(rig, agent, "pod")
    assert run_triton(path, shapes="0").hits == 0
    flags = "-n", rig.namespace, "--kubeconfig", rig.control_plane.kubeconfig
    assert "No agent has filled its volumes" in tkm("explain", "pod", *flags).stdout

    gate.open()

    assert "matmul x1 (LateFill" in await rig.note("CacheMiss")
    assert run_triton(path, shapes="0,1").all_hit


@pytest.mark.slow
async def test_a_cold_volume_is_filled_once_the_cache_exists_and_keeps_its_misses_if_it_vanishes_unseen(rig):
    rig.push()
    rig.start_operator()
    agent = await rig.start_agent()
    path = await fill_pod(rig, agent, "pod")
    await rig.note("ColdStart", "CacheNotFound")

    await rig.apply()

    await report(rig, path, lambda status: status.volumes[0].state == "Warm")
    assert run_triton(path, shapes=f"0,1,{NEW_SHAPE}")[:2] == (2, 3)
    await report(rig, path, lambda status: status.compiled)
    agent.kill()
    await end(rig, "pod")
    shutil.rmtree(path.parents[2])
    agent.start()
    found = (await report(rig, path, lambda status: not status.active)).volumes[0].compilations
    assert (found.compiled, found.incomplete) == (1, True)
