"""One real agent: what it costs at rest, and how fast it gives volumes."""

import asyncio
import contextlib
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.images import distinct_kernels
from harness.daemons import CRDS, Agent, Operator
from harness.kubelet import call
from harness.opaque import push_files
from harness.registry import crane_registry
from harness.workloads import SIX, run_triton, tkm
from tkm.agent.csi.driver import socket_path
from tkm.api import TritonKernelCache
from tkm.api._core import Node
from tkm.kube import ObjectMeta
from tkm.testing import ControlPlane, eventually

CACHES, QUIET_SECONDS = 200, 30
BETWEEN_CALLS = 0.1
"""Each pod is reported to the API server, and back to back that alone would fill this machine's CPUs."""


async def milliseconds(count, act, tidy=None):
    times = []
    for _ in range(count + 1):
        started = time.perf_counter()
        result = await act()
        times.append(1000 * (time.perf_counter() - started))
        if tidy:
            await tidy(result)
        await asyncio.sleep(BETWEEN_CALLS)
    del times[0]  # the first has a mount path that was not seen before
    return {"median": round(statistics.median(times), 1), "p99": round(sorted(times)[int(count * 0.99) - 1], 1)}


async def measure(home, plane, client, registry, stack):
    async def declare(name, **spec):
        spec["cacheImage"] = f"{registry}/{name}:v1"
        await client.create(TritonKernelCache(metadata=ObjectMeta(name=name, namespace="default"), spec=spec))

    async def all_ready():
        caches = await client.list(TritonKernelCache)
        return all(each.holds("Ready") and (each.spec.node_selector or each.status.nodes.ready) for each in caches)

    def publishing(cache, count):
        return milliseconds(
            count,
            lambda: agent.volume(cache, mountPath="/cache", required="true").publish(),
            lambda volume: volume.unpublish(),
        )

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

    figures["ms for an empty call"] = await milliseconds(
        300, lambda: call(socket_path(agent.kubelet_dir), "/csi.v1.Identity/Probe")
    )
    for name in (*sources, "large"):
        figures[f"ms to publish {name}"] = await publishing(name, 300)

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
    for name in sources:
        figures[f"ms to copy {name}"] = await publishing(name, 20)
    return figures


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
