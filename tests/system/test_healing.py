"""Proof, cold trials and withdrawals. These tests act as the kubelet, and e2e uses real ones."""

import json
import os

import pytest

from harness.fakes.kubelet import fill_pod
from harness.servers.learning import run_made_up_in
from harness.workloads import run_triton, tkm
from tkm.api.core import Pod
from tkm.kube import ObjectMeta, find_condition
from tkm.testing import eventually

EVERYTHING = ["kernel", "graph", "snapshot"]


async def teach(fleet, poison=""):
    teacher = await fleet.pod("teacher", "node-1", tree="triton acme")
    await teacher.run_made_up("--triton", env={"POISON": poison})
    await fleet.end(teacher)
    await fleet.learned(3)


async def verdict(fleet, state):
    status = await fleet.status(lambda status: [each.state for each in status.trials] == [state])
    return find_condition(status.conditions, "Suspect")


@pytest.mark.parametrize("poison", ["kernel", pytest.param("snapshot", marks=pytest.mark.slow)])
async def test_after_two_failures_a_container_starts_cold_and_the_fleet_gets_what_it_compiled(rig, fleet, poison):
    await fleet.start()
    await teach(fleet, poison)
    pod = await fleet.pending_pod("victim", "node-2", tree="triton acme")

    assert [await fleet.attempt(pod, "--triton") for _ in range(2)] == [None, None]
    assert (await verdict(fleet, "Suspected")).holds
    assert "failed repeatedly with 3 learned entries from teacher" in fleet.tkm("status", "--check", status=8)
    assert fleet.operator.metric("tkm_caches", state="suspect") == 1
    assert (await fleet.attempt(pod, "--triton"))["hits"] == []

    assert not (await verdict(fleet, "Healed")).holds
    assert (await fleet.cache()).status.savings.hits == 0, "a container that failed saved nothing"
    assert "victim ran well without 3 learned entries from teacher" in await rig.note("Healed")
    assert "ran well on a cold trial without 3 learned entries from teacher" in fleet.tkm("explain", "victim")
    assert "Healed" in fleet.tkm("status", "--check")
    later = await fleet.pending_pod("later", "node-1", tree="triton acme")
    assert (await fleet.attempt(later, "--triton"))["hits"] == EVERYTHING


@pytest.mark.slow
async def test_a_snapshot_that_fails_after_ready_heals_across_a_deleted_trial_and_a_restart_of_the_agent(rig, fleet):
    await fleet.start(nodes=1)
    await teach(fleet, "snapshot")
    pod, agent = await fleet.pending_pod("victim", "node-1", tree="triton acme"), fleet.agents["node-1"]
    for _ in range(2):
        await fleet.start_container(pod)
        assert await pod.run_made_up() is None
        await fleet.exit(pod, 1)
    await verdict(fleet, "Suspected")
    suspected_at = (await fleet.cache()).status.trials[0].since

    await fleet.start_container(gone := await fleet.pending_pod("gone", "node-1", tree="triton acme"), is_ready=False)
    await fleet.exit(gone, 0, conditions=["DisruptionTarget"])
    await gone.unpublish()
    assert (await fleet.report(gone, lambda report: not report.active)).containers[0].trial == "Running"

    await fleet.start_container(pod)
    agent.kill()
    agent.start()
    assert (await pod.run_made_up())["hits"] == []
    await verdict(fleet, "Healed")

    # The container was Ready before it compiled, so the verdict can come before its entries do.
    async def is_replaced():
        segments = [each for each in (await fleet.learning()).status.segments if each.variant.tree.name == "acme"]
        return len(segments) == 2 and all(each.learned_at > suspected_at for each in segments)

    await eventually(is_replaced, timeout=60)
    later = await fleet.pending_pod("later", "node-1", tree="triton acme")
    assert (await fleet.attempt(later))["hits"] == ["graph", "snapshot"]
    agent.kill()
    (later.volumes["acme"].path / "2.module").write_text("new")
    agent.start()
    assert (await fleet.report(later, lambda report: report.compiled)).containers[0].why_cold is None


@pytest.mark.slow
async def test_code_that_is_repaired_between_two_runs_finds_nothing_of_the_earlier_ones(fleet, tmp_path):
    await fleet.start(nodes=1)
    (tmp_path / "train.py").write_text("wrong")
    pod = await fleet.pending_pod("pod", "node-1", tree="acme", host_paths={"/code": tmp_path}, workingDir="/code")
    await fleet.start_container(pod, is_ready=False)
    await pod.run_made_up()
    await fleet.exit(pod, 1)

    (tmp_path / "train.py").write_text("repaired")

    await eventually(lambda: not pod.entries())
    assert (await fleet.attempt(pod))["hits"] == []


@pytest.mark.slow
async def test_a_jobs_third_pod_starts_cold(fleet):
    await fleet.start()
    await teach(fleet, "graph")
    for name in ("first", "second"):
        assert await fleet.attempt(await fleet.pending_pod(name, "node-2", tree="triton acme"), "--triton") is None
    await verdict(fleet, "Suspected")
    third = await fleet.pending_pod("third", "node-1", tree="triton acme")
    await fleet.start_container(third, is_ready=False)
    assert (await third.run_made_up("--triton"))["hits"] == []
    await fleet.exit(third, 0)
    await third.unpublish()
    await verdict(fleet, "Healed")
    fourth = await fleet.pending_pod("fourth", "node-2", tree="triton acme")
    assert (await fleet.attempt(fourth, "--triton"))["hits"] == EVERYTHING


@pytest.mark.slow
async def test_evictions_start_no_trial_and_a_crash_of_the_workloads_own_costs_one_cold_start_and_no_entry(rig, fleet):
    await fleet.start(nodes=1)
    await teach(fleet)
    segments = (await fleet.learning()).status.segments
    for name in ("evicted", "preempted"):
        await fleet.start_container(pod := await fleet.pending_pod(name, "node-1", tree="triton acme"), is_ready=False)
        disrupted = {"status": {"reason": "Evicted"} if name == "evicted" else {}}
        await rig.client.patch(
            Pod(metadata=ObjectMeta(name=name, namespace=rig.namespace)), disrupted, subresource="status"
        )
        await fleet.exit(pod, 137, conditions=["DisruptionTarget"] if name == "preempted" else [])
        await pod.unpublish()
        assert not (await fleet.report(pod, lambda report: not report.active)).containers[0].failures

    pod, hits = await fleet.pending_pod("crashing", "node-1", tree="triton acme"), []
    for _ in range(5):
        await fleet.start_container(pod, is_ready=False)
        hits.append(len((await pod.run_made_up("--triton"))["hits"]))
        await fleet.exit(pod, 1)

    assert hits == [3, 3, 0, 3, 3]
    assert not (await verdict(fleet, "Cleared")).holds
    assert (await fleet.learning()).status.segments == segments


async def test_a_container_that_failed_teaches_nothing_and_its_restart_finds_no_lock_and_no_half_library(
    fleet, kernels
):
    await fleet.start(nodes=1)
    pod = await fleet.pending_pod("pod", "node-1", tree="triton torch-extensions")
    await fleet.start_container(pod, is_ready=False)
    (build := pod.volumes["torch-extensions"].path / "doubling").mkdir()
    for name, content in (("lock", b""), ("doubling.so", b"\0" * 100), ("main.cpp", b"int x;")):
        (build / name).write_bytes(content)
    kernel = pod.write(kernels[0])
    await fleet.report(pod, lambda report: report.containers[0].waiting == 2)
    await fleet.exit(pod, 137)

    await fleet.start_container(pod, is_ready=False)

    assert (os.listdir(build), pod.entries()) == (["main.cpp"], {kernel})
    assert fleet.agents["node-1"].metric("tkm_collected_entries_total", result="whole") == 0
    await fleet.set_ready(pod)
    await fleet.learned(2)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["learned", "image"])
async def test_a_pod_that_only_reads_recovers_and_changes_nothing_for_others(rig, fleet, tmp_path, source):
    await fleet.start(nodes=1)
    teacher = await fleet.pod("teacher", "node-1", tree="triton acme") if source == "learned" else None
    if teacher:
        await teacher.run_made_up("--triton", env={"POISON": "kernel"})
        await fleet.end(teacher)
        await fleet.learned(3)
    else:
        await run_made_up_in(tmp_path, "--triton", POISON="kernel")
        tkm("push", rig.direct_image, tmp_path / "triton")
        await rig.delivered(await rig.apply())
    pod = await fleet.pending_pod("reader", "node-1", label="cache", tree="triton acme")

    assert [bool(await fleet.attempt(pod, "--triton")) for _ in range(3)] == [False, False, True]

    condition = await verdict(fleet, "Bypassed")
    assert (condition.holds, ("from teacher" if teacher else "the image sha256:") in condition.message) == (True, True)
    sibling = await fleet.pending_pod("sibling", "node-1", label="cache", tree="triton acme")
    assert (await fleet.attempt(sibling, "--triton"))["hits"] == []
    assert len((await fleet.pod("other", "node-1", label="cache", args=["other"])).entries()) == 1


@pytest.mark.slow
async def test_a_pasted_key_is_withdrawn_from_the_cache_a_restarted_container_and_the_output(rig, fleet, kernels):
    await fleet.start(nodes=1)
    await rig.apply(cacheImage=None, learn={"serviceAccounts": ["default"], "output": {"image": rig.direct_image}})
    teacher = await fleet.pod("teacher", "node-1")
    keys = [teacher.write(kernel) for kernel in kernels[:4]]
    await fleet.learned(4)
    await rig.condition(await fleet.cache(), "Exported", "Exported")
    reader = await fleet.pod("reader", "node-1", label="cache")
    assert len(reader.entries()) == 4

    pasted = [f" {keys[0]} ", keys[1].lower(), f"{keys[2]}/", f"/var/cache/tkm/triton/{keys[3]}/shift.cubin"]
    await fleet.change(deny=[*pasted, "MISTYPED-KEY"])

    await fleet.status(
        lambda status: (status.learned.entries, status.learned.unmatched_denials) == (0, ("MISTYPED-KEY",))
    )
    assert "no learned entry has the key MISTYPED-KEY" in fleet.tkm("status", "--check", status=8)
    await fleet.exit(reader, 1)
    await fleet.start_container(reader)
    assert reader.entries() == set()
    await eventually(lambda: "is empty" in tkm("inspect", rig.direct_image, status=1).stderr)


@pytest.mark.slow
async def test_a_fill_copy_that_a_crash_of_the_node_has_emptied_is_made_again(rig):
    rig.push()
    rig.start_operator()
    agent = await rig.start_agent()
    await rig.delivered(await rig.apply())
    path = await fill_pod(rig.client, agent, rig.namespace, "pod")
    (record,) = await eventually(lambda: list(agent.store.glob("volumes/*/volume.json")))
    agent.kill()
    record.write_text(json.dumps(json.loads(record.read_text()) | {"bootId": "before the crash"}))
    for file in (files := list(path.glob("*/*"))):
        copied_at = file.stat().st_mtime_ns
        file.write_bytes(b"")
        os.utime(file, ns=(copied_at, copied_at))

    agent.start()

    await eventually(lambda: files and all(file.exists() and file.stat().st_size for file in files))
    assert run_triton(path).all_hit
