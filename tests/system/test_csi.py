"""The agent keeps CSI's contract, through restarts, reboots and outages."""

import asyncio
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from grpclib import GRPCError, Status

from harness.fakes.kubelet import call
from harness.faults.proxy import Gate, is_blob
from harness.servers.api import kubeconfig_via
from harness.workloads import run_triton
from tkm.agent.csi import csi_pb2 as csi
from tkm.agent.csi import registration_pb2 as registration
from tkm.api import TritonKernelCacheNodeStatus
from tkm.api.core import Node
from tkm.testing import eventually


async def refusal(awaitable):
    with pytest.raises(GRPCError) as raised:
        await awaitable
    return raised.value


async def test_it_registers_and_only_then_lifts_the_startup_taint(rig):
    agent = await rig.start_agent()
    taints = [{"key": "tkm.io/agent-not-ready", "effect": "NoSchedule"}, {"key": "other", "effect": "NoSchedule"}]
    node = await rig.client.patch(await rig.client.get(Node, "node-1"), {"spec": {"taints": taints}})
    socket = agent.kubelet_dir / "plugins_registry/csi.tkm.io-reg.sock"
    await eventually(socket.exists)

    info = await call(socket, "/pluginregistration.Registration/GetInfo", None, registration.PluginInfo)
    assert (info.type, info.name, info.supported_versions) == ("CSIPlugin", "csi.tkm.io", ["1.0.0"])
    assert (await call(info.endpoint, "/csi.v1.Node/NodeGetInfo", None, csi.NodeGetInfoResponse)).node_id == "node-1"
    assert (await call(info.endpoint, "/csi.v1.Identity/Probe", None, csi.ProbeResponse)).ready.value
    assert (await refusal(call(info.endpoint, "/csi.v1.Node/NodeStageVolume"))).status is Status.UNIMPLEMENTED
    assert socket.stat().st_mode & 0o077 == 0
    await eventually(lambda: rig.client.get(TritonKernelCacheNodeStatus, "node-1"))
    assert (await rig.client.get(Node, "node-1")).spec == node.spec

    registered = registration.RegistrationStatus(plugin_registered=True)
    await call(socket, "/pluginregistration.Registration/NotifyRegistrationStatus", registered)

    async def lifted():
        return [taint["key"] for taint in (await rig.client.get(Node, "node-1")).spec.taints] == ["other"]

    await eventually(lifted)
    assert agent.stop() == 0
    assert not socket.exists()


async def test_calls_are_idempotent_and_refusals_have_the_right_codes(rig):
    rig.push()
    gate = rig.proxy.inject(Gate(), is_blob)
    rig.start_operator()
    agent = await rig.start_agent()
    await rig.apply()
    volume = agent.volume("kernels", namespace=rig.namespace)
    calls = [asyncio.create_task(volume.publish()) for _ in range(2)]
    (second,), (first,) = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
    assert (await refusal(second)).status is Status.ABORTED
    gate.open()
    await first

    (volume.path / "written").touch()
    await volume.publish()
    assert (volume.path / "written").exists()
    changed = replace(volume, attributes={**volume.attributes, "tree": "triton"})
    assert (await refusal(changed.publish())).status is Status.ALREADY_EXISTS
    for bad in ({"cache": None}, {"waitTimeout": "soon"}, {"required": "yes"}, {"mountPath": "cache"}):
        error = await refusal(rig.volume(agent, **bad))
        assert error.status is Status.INVALID_ARGUMENT
        assert next(iter(bad)) in error.message
    await rig.volume(agent, mountpath="/typo")
    assert "mountpath" in await rig.note("UnknownVolumeAttribute")

    await volume.unpublish()
    await volume.unpublish()
    assert not volume.path.exists()


@pytest.mark.parametrize("mode", ["auto", "copy"])
async def test_unpublishing_follows_no_link_and_copes_with_any_depth(rig, mode):
    rig.push()
    rig.start_operator()
    agent = await rig.start_agent(config={"agent": {"volumeMode": mode}})
    await rig.delivered(await rig.apply())
    volume = await rig.volume(agent)
    (rig.home / "precious").mkdir()
    (rig.home / "precious/file").touch()
    (volume.path / "link").symlink_to(rig.home / "precious")
    dig = "import os\nfor _ in range(1200): os.mkdir('d'); os.chdir('d')\nos.chmod('.', 0)"
    subprocess.run([sys.executable, "-c", dig], cwd=volume.path, check=True)

    await volume.unpublish()

    assert not volume.path.exists()
    assert (rig.home / "precious/file").exists()


async def test_a_restarted_agent_keeps_volumes_and_serves_without_the_api_server_or_registry(rig, api_proxy):
    rig.push()
    rig.start_operator()
    agent = await rig.start_agent(kubeconfig=kubeconfig_via(rig.control_plane, rig.home / "kubeconfig", api_proxy.url))
    await rig.delivered(await rig.apply())
    kept = await rig.volume(agent)
    orphan = await rig.volume(agent)
    (kept.path / "written").touch()
    await eventually(lambda: "sha256:" in (agent.store / "catalog/catalog.json").read_text())
    version = (await rig.client.get(TritonKernelCacheNodeStatus, "node-1")).metadata.resource_version

    agent.kill()
    api_proxy.stop()
    rig.proxy.stop()
    agent.start()

    await kept.publish()
    assert (kept.path / "written").exists()
    assert run_triton((await rig.volume(agent)).path).all_hit

    agent.kill()
    agent.drop_mounts()  # as a reboot does
    shutil.rmtree(orphan.path.parent)
    api_proxy.start()
    agent.start()

    assert run_triton((await kept.publish()).path).all_hit
    await eventually(lambda: len(list((agent.store / "volumes").iterdir())) == 2)
    await eventually(lambda: agent.reconciles("report"))
    assert (await rig.client.get(TritonKernelCacheNodeStatus, "node-1")).metadata.resource_version == version


async def test_unpublishing_an_unknown_volume_spares_a_directory_that_is_no_pods(rig):
    agent = await rig.start_agent()
    (rig.home / "elsewhere").mkdir()
    (rig.home / "elsewhere/plugins").symlink_to(agent.kubelet_dir / "plugins")
    stray = replace(agent.volume("kernels"), kubelet_dir=rig.home / "elsewhere")
    stray.path.mkdir(parents=True)
    (stray.path / "precious").touch()

    await stray.unpublish()

    assert (stray.path / "precious").exists()
