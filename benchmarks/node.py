"""Measures one real agent: its resource use when idle, and how fast it publishes volumes."""

import asyncio
import contextlib
import os
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.images import distinct_kernels
from harness.fakes.kubelet import PodVolume, call
from harness.servers.daemons import CRDS, Agent, Operator
from harness.servers.opaque import push_files
from harness.servers.registry import crane_registry
from harness.workloads import SIX, run_triton, tkm
from tkm.agent.csi.driver import socket_path
from tkm.api import TritonKernelCache
from tkm.api.core import Node
from tkm.kube import ObjectMeta
from tkm.testing import ControlPlane, eventually

CACHES, QUIET_SECONDS = 200, 30
BETWEEN_CALLS = 0.1
"""Seconds to pause. Each pod is reported to the API server, which would saturate the CPUs if calls ran back to back."""


async def milliseconds(rounds, calls):
    """Returns the median and p99 time of each call. If a call returns a volume, the volume is unpublished afterwards.

    The calls alternate, so that a slow period on the machine affects all of them equally.
    """
    times = {name: [] for name in calls}
    for _ in range(rounds + 1):
        for name, act in calls.items():
            started = time.perf_counter()
            result = await act()
            times[name].append(1000 * (time.perf_counter() - started))
            if isinstance(result, PodVolume):
                await result.unpublish()
            await asyncio.sleep(BETWEEN_CALLS)
    # Drop the first round, which is slower because its mount path is new to the agent.
    percentiles = {name: statistics.quantiles(each[1:], n=100, method="inclusive") for name, each in times.items()}
    return {name: {"median": round(each[49], 1), "p99": round(each[98], 1)} for name, each in percentiles.items()}


def stolen_seconds():
    """Returns the CPU steal time: how long a hypervisor has kept this machine waiting. It inflates tail latencies."""
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


async def measure(home, plane, client, registry, stack):
    async def declare(name, **spec):
        spec["cacheImage"] = f"{registry}/{name}:v1"
        await client.create(TritonKernelCache(metadata=ObjectMeta(name=name, namespace="default"), spec=spec))

    async def all_ready():
        caches = await client.list(TritonKernelCache)
        return all(each.holds("Ready") and (each.spec.node_selector or each.status.nodes.ready) for each in caches)

    def publishing(cache):
        return lambda: agent.volume(cache, mountPath="/cache", required="true").publish()

    figures = {}
    await client.create(Node(metadata=ObjectMeta(name="node")))
    agent = stack.enter_context(Agent(home / "agent", plane.kubeconfig, "node", "cuda:90"))
    run_triton(own := home / "own", shapes=SIX)
    sources = {"six": own, "distinct": distinct_kernels()}
    for name, source in sources.items():
        tkm("push", f"{registry}/{name}:v1", source)
        await declare(name)
    for name, files in {"large": 50_000, **{f"cache-{number}": 20 for number in range(CACHES - 3)}}.items():
        await push_files(
            f"{registry}/{name}:v1", {f"{at % 500}/{at}": f"{name}{at}".encode() * 100 for at in range(files)}
        )
        await declare(name)
    await eventually(all_ready, timeout=600)
    await asyncio.sleep(10)
    cpu = agent.cpu_seconds()
    await asyncio.sleep(QUIET_SECONDS)
    figures["at rest"] = {
        "MB": round(agent.megabytes()),
        "CPU %": round(100 * (agent.cpu_seconds() - cpu) / QUIET_SECONDS, 2),
    }

    calls = {"ms for an empty call": lambda: call(socket_path(agent.kubelet_dir), "/csi.v1.Identity/Probe")}
    calls |= {f"ms to publish {name}": publishing(name) for name in (*sources, "large")}
    stolen = stolen_seconds()
    figures |= await milliseconds(500, calls)
    figures["CPU seconds stolen meanwhile"] = round(stolen_seconds() - stolen, 1)

    volume = await agent.volume("six").publish()
    runs = [[run_triton(cache, shapes=SIX) for cache in (own, volume.path)] for _ in range(15)]
    assert all(each.all_hit for pair in runs for each in pair)
    native, ours = (statistics.median(each.seconds for each in column) for column in zip(*runs, strict=True))
    cold = run_triton(home / "cold", shapes=SIX).seconds
    figures["Triton's seconds"] = {
        "cold": round(cold, 2),
        "own cache": round(native, 4),
        volume.filesystem() or "copy": round(ours, 4),
    }

    await push_files(f"{registry}/unfetched:v1", {"file": b"1"})
    await declare("unfetched", nodeSelector={"no": "node"})
    await eventually(all_ready)
    pulls = agent.metric("tkm_pull_duration_seconds_count")
    await asyncio.gather(*(agent.volume("unfetched", required="true").publish() for _ in range(100)))
    figures["pulls for 100 pods at once"] = agent.metric("tkm_pull_duration_seconds_count") - pulls

    agent.stop()
    agent.config = {"agent": {"volumeMode": "copy"}}
    agent.start()
    return figures | await milliseconds(20, {f"ms to copy {name}": publishing(name) for name in sources})


async def main():
    async with contextlib.AsyncExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        plane = stack.enter_context(ControlPlane())
        plane.install_crds(CRDS)
        registry = stack.enter_context(crane_registry(home / "registry"))
        stack.enter_context(Operator(home / "operator", plane.kubeconfig))
        return await measure(home, plane, await stack.enter_async_context(plane.client()), registry, stack)


def run(_):
    for name, value in (figures := asyncio.run(main())).items():
        print(f"{name}: {value}")
    return figures
