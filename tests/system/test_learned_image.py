"""Where a cache keeps what it has learned, and what survives the loss of the hub or of every node."""

import json
import os
import shutil
import subprocess

import pytest

from harness.faults.proxy import is_blob, reply
from harness.needs import needs
from harness.servers.learning import CONFIG
from harness.servers.registry import crane
from harness.workloads import tkm, tkm_json
from tkm.api import TritonKernelCache, TritonKernelCacheNodeAccess
from tkm.api.core import Node
from tkm.kube import ObjectMeta
from tkm.testing import eventually


async def teach(fleet, *kernels, name="teacher", node="node-1", **options):
    pod = await fleet.pod(name, node, **options)
    keys = {pod.write(kernel) for kernel in kernels}
    await fleet.end(pod)
    await fleet.spools_are_empty()
    return keys


def replace_hub(fleet):
    fleet.hub.kill()
    shutil.rmtree(fleet.hub.data)
    fleet.hub.start()


async def remove_node(fleet, node):
    fleet.agents.pop(node).kill()
    await fleet.client.delete(Node(metadata=ObjectMeta(name=node)))


async def test_a_new_hub_gets_everything_back_from_a_node_on_which_pods_only_read(rig, fleet, kernels):
    await fleet.start()
    keys = await teach(fleet, *kernels[:2])
    reader = await fleet.pod("reader", "node-2", label="cache")
    await eventually(lambda: reader.entries() == keys)
    await fleet.end(reader)
    await remove_node(fleet, "node-1")
    (agent := fleet.agents["node-2"]).kill()

    replace_hub(fleet)

    assert (await fleet.status(lambda status: status.learned.lost == 2)).learned.entries == 0
    durable = await rig.condition(await fleet.cache(), "Durable", "NoVolume")
    assert "no default storage class" in durable.message
    assert "2 entries were lost" in durable.message
    assert "EntriesLost" in fleet.tkm("status", "--check", status=8)
    agent.start()
    assert (await fleet.learned(2)).learned.lost is None
    assert (await fleet.pod("later", "node-2", label="cache")).entries() == keys
    assert [each.metadata.name for each in await rig.client.list(TritonKernelCacheNodeAccess)] == ["node-2"]


@pytest.mark.slow
async def test_with_a_repository_the_hub_keeps_nothing_and_users_read_a_cache_by_its_name(
    rig, fleet, kernels, tmp_path
):
    repository = rig.image.removesuffix(":v1")
    await fleet.start(config=CONFIG | {"learning": {"repository": repository}})
    first = await teach(fleet, *kernels[:2])
    second = await teach(fleet, kernels[2], name="other", image="app:v2")
    image = (await fleet.learned(3)).learned.image
    await rig.condition(await fleet.cache(), "Durable", "Registry")
    await remove_node(fleet, "node-1")
    assert [file for file in fleet.hub.data.rglob("*") if file.is_file()] == []

    fleet.hub.kill()
    reader = await fleet.pod("reader", "node-2", label="cache")
    await eventually(lambda: reader.entries() == first)
    flags = "-n", rig.namespace, "--kubeconfig", rig.control_plane.kubeconfig
    newer, older = tkm_json("inspect", "tkc/kernels", *flags)["workloads"]
    assert [{entry["key"] for entry in each["contents"]} for each in (older, newer)] == [first, second]
    assert "use --workload" in tkm("pull", "tkc/kernels", tmp_path / "newer", *flags).stderr
    tkm("pull", "tkc/kernels", tmp_path / "older", "--workload", older["id"][:6], *flags)
    assert [set(os.listdir(tmp_path / each)) for each in ("older", "newer")] == [first, second]
    assert "there is no cache other" in tkm("inspect", "tkc/other", *flags, status=3).stderr
    assert (
        "learn.output instead"
        in (await rig.condition(await rig.apply("raw", cacheImage=image), "Ready", "UnsupportedFormat")).message
    )

    replace_hub(fleet)
    before = json.loads(crane("manifest", image))["manifests"]
    await fleet.change(deny=[*second])
    assert (await fleet.learned(2)).learned.lost is None
    after = json.loads(crane("manifest", image))["manifests"]
    (gone,) = (each["digest"] for each in before if each not in after)
    tkm("inspect", f"{repository}@{gone}", status=3)


@pytest.mark.slow
async def test_a_hub_whose_disk_was_full_recovers_with_all_that_it_had(rig, fleet, kernels):
    needs(os.geteuid() == 0, "root, to mount a small disk")
    (data := rig.home / "hub/data").mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2g", "tmpfs", data], check=True)
    rig.stack.callback(subprocess.run, ["umount", "--lazy", data], check=True)
    await fleet.start(nodes=1)
    output = {"image": rig.direct_image}
    await rig.apply(cacheImage=None, learn={"serviceAccounts": ["default"], "output": output})
    keys = await teach(fleet, *kernels[:2])
    await rig.condition(await fleet.cache(), "Exported", "Exported")

    def resize(kilobytes):
        subprocess.run(["mount", "-o", f"remount,size={kilobytes}k", data], check=True)

    resize(shutil.disk_usage(data).used // 1024)
    keys.add((pod := await fleet.pod("later", "node-1")).write(kernels[2]))
    await fleet.change(deny=[denied := min(keys - {kernels[2].name})])
    assert "cannot store entries" in (await rig.condition(await fleet.cache(), "Learning", "HubFailed")).message
    resize(2 << 20)

    await fleet.end(pod)
    await fleet.spools_are_empty()
    await rig.condition(await fleet.cache(), "Learning", "Learning")
    assert (await fleet.pod("last", "node-1")).entries() == keys - {denied}
    await eventually(lambda: tkm_json("inspect", rig.direct_image)["trees"][0]["kernels"] == 2)


@pytest.mark.slow
async def test_a_namespace_keeps_to_its_room_and_a_cache_made_for_a_label_goes_once_empty_and_unused(
    rig, fleet, kernels
):
    size = sum(file.stat().st_size for file in kernels[0].iterdir())
    await fleet.start(nodes=1, config={"learning": {"namespaceSize": int(2.6 * size), "removeUnusedAfter": "1s"}})
    await rig.pod("reader", labels={"tkm.io/cache": "kernels"})  # Entries can take over a second to reach the status.
    await teach(fleet, *kernels[:2])
    await fleet.learned(2)
    await fleet.delete("reader", rig.namespace)
    for name in ("typo", "edited", "in-use"):
        await rig.pod(name, labels={"tkm.io/learn": name})
        await eventually(lambda name=name: rig.client.get(TritonKernelCache, name, namespace=rig.namespace))
    await rig.apply("edited", cacheImage=None, learn={"maxSize": "1Gi"})
    await rig.apply("by-hand", cacheImage=None, learn={"serviceAccounts": ["default"]})
    await rig.condition(
        await rig.client.get(TritonKernelCache, "typo", namespace=rig.namespace), "Learning", "Learning"
    )
    for name in ("edited", "typo"):
        await fleet.delete(name, rig.namespace)

    async def others_are_left():
        names = {each.metadata.name for each in await rig.client.list(TritonKernelCache)}
        return names == {"kernels", "edited", "in-use", "by-hand"}

    await eventually(others_are_left)
    await fleet.delete("in-use", rig.namespace)
    newest = (await fleet.pod("more", "node-1")).write(kernels[2])
    await eventually(lambda: fleet.hub.metric("tkm_hub_learned_entries_total") == 3)
    await fleet.spools_are_empty()
    assert (await fleet.learned(2)).learned.room == int(2.6 * size)
    assert newest in (await fleet.pod("last", "node-1")).entries()


@pytest.mark.slow
async def test_a_registry_that_fails_in_turn_to_push_delete_and_pull_is_reported_and_loses_nothing(rig, fleet, kernels):
    await fleet.start(config=CONFIG | {"learning": {"repository": rig.image.removesuffix(":v1")}})
    keys = await teach(fleet, kernels[0])
    rig.proxy.inject(reply(403), when=lambda each: each.method in ("POST", "PUT"), times=10**6)
    keys.add((pod := await fleet.pod("second", "node-1")).write(kernels[1]))
    await fleet.end(pod)
    await rig.condition(await fleet.cache(), "Learning", "HubFailed")

    fleet.hub.kill()
    rig.proxy.heal()
    rig.proxy.inject(reply(500), when=lambda each: each.method == "DELETE", times=10**6)
    rig.proxy.inject(reply(404), when=lambda each: each.path.endswith(".0"))
    fleet.hub.start()
    assert (await fleet.learned(2)).learned.lost is None
    await fleet.spools_are_empty()

    rig.proxy.inject(reply(403), when=is_blob, times=10**6)
    reader = await fleet.pod("reader", "node-2", label="cache")
    await rig.condition(await fleet.cache(), "Degraded", "LearnedPullFailed")
    rig.proxy.heal()
    await eventually(lambda: reader.entries() == keys)
    await rig.condition(await fleet.cache(), "Degraded", "NoFailures")
