"""What the status says, and what pods get, when a live cache is changed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.faults.proxy import Gate
from harness.project.gitops import health, install_flux_checks
from harness.workloads import run_triton, tkm, tkm_json
from tkm.testing import SetupError, eventually, program

pytestmark = pytest.mark.slow


@pytest.fixture
def flags(rig):
    return "-n", rig.namespace, "--kubeconfig", rig.control_plane.kubeconfig


async def roll_out(rig, *gpus, shapes="0,1", built_for=None, nodes=1, **spec):
    digest = rig.push(*gpus, shapes=shapes, flags=["--for", built_for] if built_for else [])
    cache = await rig.apply(cacheImage=f"{rig.image}@{digest}", **spec)
    await rig.delivered(cache, digest, nodes)
    return cache, digest


async def test_a_change_to_a_tag_that_does_not_exist_is_degraded_and_holds_up_a_rollout(rig, flags):
    def wait():
        rig.control_plane.kubectl("wait", "--for=condition=UpToDate", "tkc/kernels", "-n", rig.namespace, "--timeout=0")

    install_flux_checks(rig.control_plane)
    operator = rig.start_operator()
    agent = await rig.start_agent()
    cache, digest = await roll_out(rig)
    wait()
    assert await health(rig.client, cache) == "Healthy"
    tkm("status", "--check", *flags)

    await rig.apply(cacheImage=f"{rig.image}-typo")
    with pytest.raises(SetupError):
        wait()
    assert digest in (await rig.condition(cache, "Degraded", "UpdateFailed")).message
    assert (await rig.condition(cache, "Ready", "Delivered")).holds
    assert await health(rig.client, cache) == "Degraded"
    await eventually(lambda: operator.metric("tkm_caches", state="degraded") == 1)
    assert "v1-typo does not exist" in tkm("status", "-A", "--check", *flags, status=8).stdout
    assert run_triton((await rig.volume(agent)).path).all_hit

    gate = rig.proxy.inject(Gate())
    await rig.apply()
    await rig.condition(cache, "UpToDate", "Resolving")
    assert await health(rig.client, cache) == "Progressing"
    gate.open()
    assert (await rig.condition(cache, "UpToDate", "Delivered")).holds


async def test_pods_get_the_kept_revision_for_a_gpu_that_the_new_one_lacks(rig, flags):
    rig.start_operator()
    await rig.start_agent()
    _, old = await roll_out(rig, "cuda:90", "hip:gfx942")
    cache, _ = await roll_out(rig, "cuda:90")

    agent = await rig.start_agent("hip:gfx942", "joins-later")
    (gap,) = (await rig.status(cache, lambda status: status.gaps)).gaps
    await eventually(agent.trees)
    volume = await rig.volume(agent, required="true", **await rig.pod("pod"))

    assert (gap.gpu, gap.digest, gap.nodes) == ("hip:gfx942", old, 1)
    assert run_triton(volume.path, "hip:gfx942").all_hit
    assert "has nothing for hip:gfx942" in await rig.note("OlderRevision")
    assert (await rig.status(cache, lambda status: status.pods.using)).pods.outdated == 0
    for told in (await rig.note("TargetMissing"), tkm("status", *flags).stdout, tkm("explain", "pod", *flags).stdout):
        assert "has nothing for hip:gfx942" in told

    await rig.status(
        await rig.apply(cacheImage=cache.spec.cache_image, revisionHistoryLimit=1), lambda each: not each.gaps
    )
    await rig.volume(agent, **await rig.pod("cold"))
    await rig.status(cache, lambda status: status.pods.cold)
    assert "Incompatible" in tkm("status", "--check", *flags, status=8).stderr


async def test_a_revision_for_the_pods_image_wins_until_the_spec_alone_decides(rig, flags):
    async def kernels(name, **attributes):
        return len(os.listdir((await rig.volume(agent, **attributes, **await rig.pod(name))).path))

    rig.start_operator()
    agent = await rig.start_agent()
    await roll_out(rig, shapes="0", built_for="app")
    assert await kernels("before") == 1
    assert await kernels("other", images="app:v2") == 0
    assert "built for docker.io/library/app and not for app:v2" in await rig.note("ColdStart", "OtherImage")
    assert await kernels("unknown", images="") == 1

    cache, _ = await roll_out(rig)
    assert await kernels("after") == 1
    await rig.status(cache, lambda status: (status.pods.using, status.pods.outdated) == (3, 1))
    assert "would get the same revision again" in tkm("explain", "before", *flags).stdout
    assert "outdated until it is recreated" in tkm("explain", "unknown", *flags).stdout

    gate = rig.proxy.inject(Gate())
    await rig.apply(cacheImage=cache.spec.cache_image, revisionPolicy="SpecOnly")
    await rig.condition(cache, "Resolved", "Resolving")
    assert await kernels("by-spec") == 2
    gate.open()
    await rig.status(
        cache, lambda status: (len(status.revisions), status.pods.using, status.pods.outdated) == (1, 4, 3)
    )
    await rig.apply(cacheImage=f"{rig.image}-typo", revisionPolicy="SpecOnly")
    await rig.condition(cache, "Degraded", "ImageNotFound")
    assert await kernels("cold") == 0


async def test_the_status_names_cold_pods_and_explain_takes_a_workload(rig, flags):
    rig.start_operator()
    agent = await rig.start_agent()
    await roll_out(rig)
    rig.control_plane.kubectl("create", "deployment", "llama", "--image=app", "-n", rig.namespace)
    rig.control_plane.kubectl("label", "deployment", "llama", "tkm.io/learn=llama", "-n", rig.namespace)
    complaint = tkm("explain", "deploy/llama", *flags, status=1).stderr
    assert ("has no pods" in complaint, "move it to the pod template's labels" in complaint) == (True, True)
    assert "one of these kinds" in tkm("explain", "svc/llama", *flags, status=2).stderr

    await rig.volume(agent, "kernls", waitTimeout="0", **await rig.pod("typo", labels={"app": "llama"}))
    await rig.volume(agent, **await rig.pod("warm", labels={"app": "llama"}))
    await rig.pod("unscheduled", labels={"tkm.io/cache": "kernls"})
    await rig.pod("annotated", annotations={"tkm.io/cache": "kernels"})
    await rig.pod("unrelated")

    def cold():
        groups = tkm_json("status", *flags)["coldPods"]
        assert [(each["cache"], each["reason"], each["pods"]) for each in groups] == [
            ("kernels", "LabelIsAnnotation", ["annotated"]),
            ("kernls", "CacheNotFound", ["typo", "unscheduled"]),
        ]
        return True

    await eventually(cold)
    assert "LabelIsAnnotation" in tkm("status", "--check", *flags, status=8).stderr
    assert "is an annotation" in tkm("explain", "po/annotated", *flags).stdout
    for spelling in (["deploy/llama"], ["deployments.apps", "llama"]):
        assert tkm_json("explain", *spelling, *flags)["pod"] == "typo"
    with_scripts = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    shown = subprocess.check_output([program("kubectl"), "tkm", "status", *flags], env=with_scripts, text=True)
    assert "COLD PODS" in shown
