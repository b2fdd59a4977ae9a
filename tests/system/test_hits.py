"""Real Triton hits on a volume."""

import asyncio
import os
import subprocess

import pytest

from harness.faults.proxy import Gate, is_blob
from harness.workloads import NEW_SHAPE, run_triton
from tkm.api import TritonKernelCacheCluster
from tkm.api.core import Namespace
from tkm.kube import ObjectMeta
from tkm.testing import eventually

MODES = pytest.mark.parametrize("mode", ["auto", "copy"])


def is_layer(exchange):
    return exchange.method == "GET" and is_blob(exchange)


@pytest.mark.parametrize(("gpu", "mode"), [("cuda:90", "auto"), ("hip:gfx942", "auto"), ("cuda:90", "copy")])
async def test_every_kernel_hits_at_a_new_path_with_the_old_one_gone(rig, gpu, mode):
    rig.push("cuda:90", "hip:gfx942")
    rig.start_operator()
    cache = await rig.apply(validateSignature=False)
    status = await rig.status(cache, lambda status: status.digest)
    assert sorted(map(str, status.targets)) == ["cuda:90", "hip:gfx942"]
    assert [(tree.name, tree.env) for tree in status.trees] == [("triton", "TRITON_CACHE_DIR")]
    assert not list(filter(is_layer, rig.proxy.seen)), "the operator pulled a layer"

    agent = await rig.start_agent(gpu, config={"agent": {"volumeMode": mode}})
    await rig.delivered(cache)
    volume = await rig.volume(agent)

    assert run_triton(volume.path, gpu).all_hit
    assert len(list(filter(is_layer, rig.proxy.seen))) == 1, "the node pulled what does not fit it"
    assert volume.filesystem() == ({"auto": "overlay", "copy": "ext4"}[mode] if os.geteuid() == 0 else None)


@MODES
async def test_a_new_shape_compiles_in_one_volume_and_is_not_seen_in_another(rig, mode):
    rig.push()
    rig.start_operator()
    agent = await rig.start_agent(config={"agent": {"volumeMode": mode}})
    await rig.delivered(await rig.apply())
    one = await rig.volume(agent)
    other = await rig.volume(agent)

    assert run_triton(one.path, shapes=f"0,{NEW_SHAPE}")[:2] == (1, 2)
    assert run_triton(one.path, shapes=NEW_SHAPE).all_hit
    for file in one.path.glob("*/*.cubin"):
        file.write_bytes(b"spoilt")
    assert run_triton(other.path, shapes=f"0,1,{NEW_SHAPE}")[:2] == (2, 3)
    assert all(file.read_bytes() != b"spoilt" for file in (await rig.volume(agent)).path.glob("*/*.cubin"))


@MODES
async def test_any_user_can_change_all_of_a_volume_and_none_can_reach_the_store(rig, mode):
    rig.push()
    rig.start_operator()
    agent = await rig.start_agent(config={"agent": {"volumeMode": mode}})
    await rig.delivered(await rig.apply())
    warm = await rig.volume(agent)
    cold = await rig.volume(agent, "absent", waitTimeout="0s")

    for path in (warm.path, *warm.path.rglob("*"), cold.path):
        assert path.stat().st_mode & 0o777 == (0o777 if path.is_dir() else 0o666), path
    assert agent.store.stat().st_mode & 0o777 == 0o700
    if os.geteuid() == 0:
        script = "set -e; for f in */*; do echo x >>$f; done; mkdir new; rm -r ./*"
        subprocess.run(["sh", "-c", script], cwd=warm.path, user=12345, group=12345, check=True)


async def test_a_volume_asked_for_during_the_pull_is_warm_and_many_cause_one_pull(rig):
    rig.push()
    gate = rig.proxy.inject(Gate(), is_layer, times=None)
    rig.start_operator()
    agent = await rig.start_agent()
    cache = await rig.apply()
    await eventually(lambda: gate.waiting)
    asking = [asyncio.create_task(rig.volume(agent, waitTimeout="90s")) for _ in range(10)]

    impatient = await rig.volume(agent, waitTimeout="100ms")
    assert list(impatient.path.iterdir()) == []
    assert "still pulling" in await rig.note("ColdStart")
    assert not (await rig.condition(cache, "Ready", "Pulling")).holds
    assert not any(task.done() for task in asking)
    states = "get", "tkcns", agent.node, "-o", "jsonpath={.status.caches.*.state}"
    await eventually(lambda: rig.control_plane.kubectl(*states) == "Pulling")

    gate.open()
    volumes = await asyncio.gather(*asking)
    assert run_triton(volumes[0].path).all_hit
    assert all(len(list(volume.path.iterdir())) == 2 for volume in volumes)
    assert gate.waiting == 1


async def test_an_update_reaches_new_volumes_while_old_ones_keep_working(rig):
    first = rig.push()
    rig.start_operator()
    agent = await rig.start_agent()
    cache = await rig.apply(pollInterval="1s", revisionHistoryLimit=1)
    await rig.delivered(cache, first)
    old = await rig.volume(agent)

    await rig.delivered(cache, rig.push(shapes=NEW_SHAPE))
    new = await rig.volume(agent)

    assert run_triton(new.path, shapes=NEW_SHAPE).all_hit
    assert run_triton(old.path).all_hit
    assert len(agent.trees()) == 2
    await old.unpublish()
    await eventually(lambda: len(agent.trees()) == 1)


async def test_a_pod_gets_one_digest_for_all_its_volumes_and_may_pin_an_older_one(rig):
    first = rig.push()
    rig.start_operator()
    agent = await rig.start_agent()
    cache = await rig.apply(pollInterval="1s")
    await rig.delivered(cache, first)
    early = await rig.volume(agent)
    second = rig.push(shapes=NEW_SHAPE)
    assert [revision.digest for revision in (await rig.delivered(cache, second)).revisions] == [second, first]

    def kernels(volume):
        return len(list(volume.path.iterdir()))

    assert kernels(await rig.volume(agent, pod_uid=early.pod_uid, name="later")) == 2
    assert kernels(await rig.volume(agent, digest=first)) == 2
    assert kernels(await rig.volume(agent)) == 1
    assert kernels(await rig.volume(agent, digest="sha256:" + "0" * 64)) == 0


async def test_deleting_a_cache_frees_the_disk_once_its_last_volume_goes(rig):
    rig.push()
    rig.start_operator()
    agent = await rig.start_agent()
    cache = await rig.apply()
    await rig.delivered(cache)
    volume = await rig.volume(agent)

    def is_in_catalog():
        return any('"kernels"' in path.read_text() for path in agent.store.glob("catalog/*.json"))

    await eventually(is_in_catalog)
    await rig.client.delete(cache)
    await eventually(lambda: not is_in_catalog())
    assert run_triton(volume.path).all_hit
    assert len(agent.trees()) == 1

    await volume.unpublish()
    await eventually(lambda: not agent.trees())
    assert not volume.path.exists()
    assert not list((agent.store / "volumes").iterdir())


async def test_the_mount_path_is_read_from_the_pod_unless_it_is_ambiguous(rig):
    rig.push()
    rig.start_operator()
    agent = await rig.start_agent()
    await rig.delivered(await rig.apply())

    async def volume_for(name, *paths):
        mounts = [[{"name": "kernels", "mountPath": path}] for path in paths]
        containers = [{"name": f"c{n}", "image": "x", "volumeMounts": each} for n, each in enumerate(mounts)]
        spec = {"containers": containers, "volumes": [{"name": "kernels", "emptyDir": {}}]}
        await rig.pod(name, spec)
        return await rig.volume(agent, pod=name, mountPath=None)

    seen_at = rig.home / "as the pod sees it"
    seen_at.symlink_to((await volume_for("plain", str(seen_at), f"{seen_at}/")).path)
    assert run_triton(seen_at).all_hit

    assert list((await volume_for("ambiguous", "/a", "/b")).path.iterdir()) == []
    assert "mounted at /a and /b" in await rig.note("ColdStart")


async def test_a_namespace_gets_its_own_cache_first_then_cluster_caches_that_are_open_to_it(rig):
    rig.push()
    rig.start_operator()
    agent = await rig.start_agent()
    shared = await rig.apply(kind=TritonKernelCacheCluster, namespaceSelector={"matchLabels": {"kernels": "yes"}})
    await rig.delivered(shared)

    async def kernels(**options):
        return len(list((await rig.volume(agent, waitTimeout="0s", **options)).path.iterdir()))

    assert await kernels() == 0
    await rig.client.apply(Namespace(metadata=ObjectMeta(name=rig.namespace, labels={"kernels": "yes"})))
    assert await eventually(kernels) == 2

    rig.push(shapes=NEW_SHAPE)
    await rig.delivered(await rig.apply())
    assert await kernels() == 1
    assert await kernels(namespace="default") == 0
