"""Whether a pod hit, and why not."""

import os

import pytest

from harness.fakes.kubelet import call
from harness.workloads import NEW_SHAPE, run_inductor, run_triton, tkm, tkm_json
from tkm.agent.csi import csi_pb2 as csi
from tkm.agent.csi.driver import socket_path
from tkm.api import TritonKernelCacheReport
from tkm.testing import eventually


async def report(rig, pod, where):
    async def check():
        status = (await rig.client.get(TritonKernelCacheReport, pod["pod_uid"], namespace=rig.namespace)).status
        assert where(status), status
        return status

    return await eventually(check, timeout=60)


@pytest.fixture
def as_tenant(rig):
    """The CLI's flags for someone who may only view one namespace."""
    kubectl = rig.control_plane.kubectl
    here = f"--namespace={rig.namespace}"
    kubectl("create", "serviceaccount", "viewer", here)
    kubectl(
        "create", "role", "view", here, "--verb=get,list", "--resource=pods,tritonkernelcaches,tritonkernelcachereports"
    )
    kubectl("create", "rolebinding", "view", here, "--role=view", f"--serviceaccount={rig.namespace}:viewer")
    return "--kubeconfig", rig.control_plane.kubeconfig_for("viewer", rig.namespace)


@pytest.mark.slow
async def test_each_of_tritons_misses_is_explained_counted_and_announced_once(rig, as_tenant):
    digest = rig.push()
    operator = rig.start_operator()
    agent = await rig.start_agent()
    await rig.delivered(cache := await rig.apply())
    hit = await rig.pod("hit")
    missed = await rig.pod("missed")
    idle = await rig.volume(agent, **hit)
    busy = await rig.volume(agent, **missed)
    assert run_triton(idle.path).all_hit
    for path in idle.path.rglob("*"):
        os.chown(path, os.getuid(), os.getgid())  # copies it up, as a relabel does
    run_triton(busy.path, shapes=f"0,{NEW_SHAPE}")
    assert "matmul x1 (NewShape" in await rig.note("CacheMiss")
    await report(rig, missed, lambda status: status.announced)
    written = agent.metric("tkm_volume_written_bytes")
    agent.stop()
    agent.start()
    await eventually(lambda: agent.metric("tkm_volume_written_bytes") >= written)  # it has looked at both volumes
    run_triton(busy.path, shapes="0", env={"TRITON_DISABLE_LINE_INFO": "1"})
    run_triton(busy.path, "cuda:80", "0")
    run_triton(busy.path, shapes="1", env={"TRITON_ALWAYS_COMPILE": "1"})
    assert (await rig.status(cache, lambda status: status.misses.compiled == 4)).pods.using == 2
    for volume in (idle, busy):
        await volume.unpublish()
    for pod in (hit, missed):
        await report(rig, pod, lambda status: not status.active)

    (volume,) = tkm_json("explain", "missed", *as_tenant)["volumes"]
    causes = {miss["cause"]: miss["detail"] for miss in volume["compilations"]["misses"]}
    assert (volume["digest"], volume["targets"]) == (digest, ["cuda:90"])
    assert causes.keys() == {"NewShape", "OtherVariable", "OtherGPU", "Recompiled"}
    assert causes["OtherVariable"].startswith("TRITON_DISABLE_LINE_INFO is ")
    assert causes["OtherGPU"] == "compiled for cuda:80, and the cache is for cuda:90"
    assert f"got {digest}. It has not been seen to compile anything." in tkm("explain", "hit", *as_tenant).stdout
    assert len(await rig.events("CacheMiss")) == 1
    assert agent.metric("tkm_pod_compilations_total", cause="OtherGPU") == 1
    assert operator.metric("tkm_caches", state="ready") == 1
    await rig.status(cache, lambda status: (status.pods.using, status.misses.pods) == (0, 1))


@pytest.mark.parametrize("mode", ["auto", "copy"])
@pytest.mark.slow
async def test_a_real_inductor_hit_shows_no_miss(rig, inductor_cache, mode):
    tkm("push", rig.direct_image, inductor_cache)
    rig.start_operator()
    agent = await rig.start_agent(config={"agent": {"volumeMode": mode}})
    pod = await rig.pod("pod")
    await rig.delivered(await rig.apply())
    volumes = [await rig.volume(agent, name=tree, tree=tree, optional="true", **pod) for tree in ("inductor", "triton")]

    assert run_inductor(volumes[0].path, env={"TRITON_CACHE_DIR": str(volumes[1].path)}).all_hit
    for volume in volumes:
        await volume.unpublish()

    status = await report(rig, pod, lambda status: not status.active)
    assert [(each.state, each.compilations.compiled, each.compilations.unknown) for each in status.volumes] == [
        ("Warm", 0, 0),
        ("Absent", 0, 0),
    ]
    assert await rig.events("ColdStart") == []


@pytest.mark.slow
async def test_pods_get_the_revision_built_for_their_image_and_status_shows_who_is_outdated_or_cold(rig, as_tenant):
    rig.start_operator()
    agent, digests = await rig.start_agent(), {}
    for image, shapes in (("app", "0"), ("app:v2", "0,1")):
        digests[image] = rig.push(shapes=shapes, flags=["--for", image])
        cache = await rig.apply(cacheImage=f"{rig.image}@{digests[image]}")
        await rig.delivered(cache, digests[image])

    old = await rig.volume(agent, **await rig.pod("old"))
    new = await rig.volume(agent, images="docker.io/library/app:v2")
    await rig.volume(agent, tree="vllm", **await rig.pod("cold"))
    await rig.pod("missed-by-the-webhook", labels={"tkm.io/cache": "kernels"})

    assert [len(os.listdir(volume.path)) for volume in (old, new)] == [1, 2]
    await rig.status(cache, lambda status: (status.pods.using, status.pods.outdated, status.pods.cold) == (2, 0, 1))
    row = tkm("status", *as_tenant).stdout.splitlines()[1].split()
    assert row == [rig.namespace, "kernels", "True", digests["app:v2"][7:19], "1/1", "3", "0", "1", "0", "True"]
    assert tkm_json("status", "--kubeconfig", rig.control_plane.kubeconfig)["nodes"][0]["name"] == "node-1"
    assert "TreeNotFound" in tkm("explain", "cold", *as_tenant).stdout
    assert "the webhook did not answer" in tkm("explain", "missed-by-the-webhook", *as_tenant).stdout
    assert "no pod absent" in tkm("explain", "absent", *as_tenant, status=1).stderr


async def test_a_volume_reports_its_usage_and_a_pod_that_writes_too_much_is_noticed(rig):
    rig.push()
    rig.start_operator()
    agent = await rig.start_agent(config={"agent": {"volumeSize": "1Mi", "enforceVolumeSize": False}})
    await rig.delivered(await rig.apply())
    volume = await rig.volume(agent)

    (volume.path / "log").write_bytes(bytes(2 << 20))

    assert "agent.volumeSize" in await rig.note("VolumeOverLimit")
    request = csi.NodeGetVolumeStatsRequest(volume_id=volume.id, volume_path=str(volume.path))
    stats = await call(
        socket_path(agent.kubelet_dir), "/csi.v1.Node/NodeGetVolumeStats", request, csi.NodeGetVolumeStatsResponse
    )
    assert [(usage.used, usage.available > 0) for usage in stats.usage] == [(2 << 20, False), (1, True)]
    assert agent.metric("tkm_volumes_over_limit") == 1
