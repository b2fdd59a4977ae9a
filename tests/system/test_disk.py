import contextlib
import errno
import os
import subprocess
from pathlib import Path

import pytest

from harness.servers.opaque import push_files
from tkm.testing import eventually


async def megabyte_cache(rig, name):
    await push_files(f"{rig.direct_image}-{name}", {name: os.urandom(1 << 20)})
    return await rig.apply(name, cacheImage=f"{rig.image}-{name}")


def held(agent):
    return sorted(path.name for path in agent.store.glob("trees/*/files/*"))


@pytest.mark.slow
async def test_a_pod_displaces_the_least_recently_used_tree_that_no_pod_holds(rig):
    rig.start_operator()
    agent = await rig.start_agent(config={"agent": {"storeSize": "3.5Mi"}})
    for name in "abc":
        await rig.delivered(await megabyte_cache(rig, name))
    await rig.volume(agent, "a")
    for name in "cb":
        await (await rig.volume(agent, name)).unpublish()

    await rig.condition(await megabyte_cache(rig, "d"), "Degraded", "StoreFull")
    assert held(agent) == ["a", "b", "c"], "fetching ahead displaces nothing current"
    assert os.listdir((await rig.volume(agent, "d")).path) == ["d"]

    assert held(agent) == ["a", "b", "d"]
    await rig.volume(agent, "b")
    assert os.listdir((await rig.volume(agent, "c")).path) == []
    assert "StoreFull" in await rig.note("ColdStart")
    assert agent.metric("tkm_store_bytes") == 3 << 20


@pytest.mark.slow
async def test_a_tree_whose_bytes_fit_but_whose_blocks_do_not_is_pulled_once_and_refused(rig):
    rig.start_operator()
    agent = await rig.start_agent(config={"agent": {"storeSize": "512Ki"}})
    await push_files(rig.direct_image, {f"file-{number}": os.urandom(3000) for number in range(160)})

    degraded = await rig.condition(cache := await rig.apply(), "Degraded", "StoreFull")
    assert "agent.storeSize" in degraded.message
    downloaded = agent.metric("tkm_pull_bytes_total")
    assert 480_000 < downloaded < 2 * 480_000

    async def retried():
        return agent.metric("tkm_pull_failures_total", reason="StoreFull") >= 2

    await eventually(retried)
    assert os.listdir((await rig.volume(agent)).path) == []
    assert "StoreFull" in await rig.note("ColdStart")
    await rig.condition(cache, "Ready", "NodesFailed")
    assert (agent.metric("tkm_pull_bytes_total"), agent.metric("tkm_store_evictions_total")) == (downloaded, 0)
    assert held(agent) == []


@pytest.mark.skipif(os.geteuid() != 0, reason="it mounts a small disk")
@pytest.mark.slow
async def test_a_full_disk_gives_cold_starts_and_a_condition_until_there_is_room(rig):
    (store := rig.home / "node-1/store").mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", store], check=True)
    try:
        rig.start_operator()
        agent = await rig.start_agent()
        await rig.delivered(await megabyte_cache(rig, "old"))
        with contextlib.suppress(OSError):
            (store / "ballast").write_bytes(bytes(8 << 20))

        unrecorded = await rig.volume(agent, "old")
        assert os.listdir(unrecorded.path) == []
        await rig.condition(cache := await megabyte_cache(rig, "new"), "Degraded", "DiskFull")
        assert "DiskFull" in await rig.note("ColdStart")

        (store / "ballast").unlink()
        await rig.delivered(cache)
        assert os.listdir((await rig.volume(agent, "new")).path) == ["new"]

        (unrecorded.path / "written").touch()
        agent.kill()
        agent.start()
        assert os.listdir((await unrecorded.publish()).path) == ["written"], "it is in use, and stays as it is"
    finally:
        subprocess.run(["umount", "--lazy", store], check=True)


@pytest.mark.skipif(os.geteuid() != 0, reason="it mounts loop devices")
async def test_a_pod_can_write_only_so_much_to_all_its_volumes_and_its_owner_is_told(rig):
    rig.start_operator()
    agent = await rig.start_agent(config={"agent": {"volumeSize": "16Mi"}})
    await rig.delivered(await megabyte_cache(rig, "kernels"))
    job = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "1", "controller": True}
    pod = await rig.pod("greedy", ownerReferences=[job])
    warm = await rig.volume(agent, name="warm", **pod)
    cold = await rig.volume(agent, name="cold", tree="absent", optional="true", **pod)
    other_pods = await rig.volume(agent)
    agent.kill()  # The limit needs no agent.

    (warm.path / "log").write_bytes(bytes(10 << 20))
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        (cold.path / "log").write_bytes(bytes(10 << 20))
    (other_pods.path / "log").write_bytes(bytes(10 << 20))
    agent.start()

    async def told():
        events = await rig.events("VolumeOverLimit")
        assert {event["regarding"]["name"] for event in events if "mostly in warm" in event["note"]} == {
            "greedy",
            "train",
        }
        return events

    await eventually(told)
    assert len((warm.path / "kernels").read_bytes()) == 1 << 20
    for volume in (warm, cold, other_pods):
        await volume.unpublish()
    assert str(agent.kubelet_dir) not in Path("/proc/self/mountinfo").read_text()
    assert not list(agent.kubelet_dir.glob("pods/*/plugins/*"))


@pytest.mark.skipif(os.geteuid() != 0, reason="without root, every volume is a copy")
async def test_a_volume_is_a_copy_where_an_overlay_would_not_work(rig):
    rig.start_operator()
    (selinux := rig.home / "host/sys/fs/selinux").mkdir(parents=True)
    (selinux / "enforce").write_text("1")
    enforcing = await rig.start_agent("cuda:90", "enforcing", f"--host-root={rig.home}/host")
    agent = await rig.start_agent()
    await rig.delivered(await megabyte_cache(rig, "kernels"), nodes=2)

    volumes = [
        await rig.volume(agent, **await rig.pod("usual")),
        await rig.volume(agent, **await rig.pod("user-namespace", {"hostUsers": False})),
        await rig.volume(agent, copy="true"),
        await rig.volume(enforcing),
    ]

    assert [volume.filesystem() for volume in volumes] == ["overlay", "ext4", "ext4", "ext4"]
    assert [os.listdir(volume.path) for volume in volumes] == [["kernels"]] * 4
