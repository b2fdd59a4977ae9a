"""Measures how soon a kernel reaches another node, and what the hub and a large cache cost."""

import asyncio
import statistics
import time
from functools import partial

from benchmarks import learning_at_scale
from benchmarks.learning_at_scale import new_key
from harness.servers.learning import Fleet, run_many_kernels
from harness.workloads import run_triton
from tkm._hub_client import HubClient
from tkm.api import TritonKernelCacheDelivery, TritonKernelCacheNodeAccess
from tkm.api.hub import Offer, Partition, Upload
from tkm.caches.origins import Origin
from tkm.caches.targets import gpu_target
from tkm.learned import layers
from tkm.testing import eventually

SAMPLES, TEACHERS_AT_ONCE = 15, 50
PARTITION = Partition(tree="triton", target=gpu_target("cuda", 90), environment="0" * 16, scope="image")


async def teach(delivery, token_file, kernel, keys):
    """Offers copies of one kernel under `keys`, and uploads those that the hub wants."""
    hub, layer = HubClient(token_file), token_file.with_suffix(".layer")
    offer = Offer(epoch=0, partition=PARTITION, entries=dict.fromkeys(keys, origin := Origin(seconds=1, version="1")))
    wanted = (await hub.offer(delivery, offer)).wanted
    (root := token_file.with_suffix(".files")).mkdir(exist_ok=True)
    for key in wanted:
        (root / key).symlink_to(kernel)
    paths = [f"{key}/{file.name}" for key in wanted for file in kernel.iterdir()]
    packed, size = await layers.pack(PARTITION, root, paths, layer)
    await hub.upload(
        delivery, Upload(epoch=0, partition=PARTITION, origins=dict.fromkeys(wanted, origin), size=size), packed
    )
    await hub.close()


async def seconds_to_another_node():
    async with Fleet.on_new_cluster() as fleet:
        teacher, reader = await fleet.pod("teacher", "node-1"), await fleet.pod("reader", "node-2", label="cache")
        times = []
        for count in range(1, SAMPLES + 1):
            await asyncio.to_thread(run_many_kernels, teacher.path, count)
            compiled_at = max(group.stat().st_mtime for group in teacher.path.glob("*/__grp__*"))
            await eventually(lambda count=count: len(reader.entries()) == count, timeout=120)
            times.append(time.time() - compiled_at)
        assert run_many_kernels(reader.path, SAMPLES) == SAMPLES
    return {"median": round(statistics.median(times), 1), "longest": round(max(times), 1)}


async def hub_under_load(teachers):
    """Each simulated node offers five kernels that all have compiled, and one that only it has."""
    async with Fleet.on_new_cluster(nodes=0) as fleet:
        run_triton(fleet.home / "kernel", shapes="2")
        (kernel,), shared, slots = (
            (fleet.home / "kernel").iterdir(),
            [new_key() for _ in range(5)],
            asyncio.Semaphore(TEACHERS_AT_ONCE),
        )
        fleet.token(None)
        for node in (f"node-{number}" for number in range(teachers)):
            await fleet.client.request("POST", "/api/v1/nodes", {"metadata": {"name": node}})
            bound = {"audiences": ["tkm-hub"], "boundObjectRef": {"apiVersion": "v1", "kind": "Node", "name": node}}
            path = "/api/v1/namespaces/default/serviceaccounts/tkm-agent/token"
            token = (await fleet.client.request("POST", path, {"spec": bound}))["status"]["token"]
            (fleet.home / f"{node}.token").write_text(token)
            spec = {"nodeName": node, "containers": [{"name": "main", "image": "app"}]}
            pod = {"metadata": {"name": node, "labels": {"tkm.io/learn": "kernels"}}, "spec": spec}
            await fleet.client.request("POST", "/api/v1/namespaces/default/pods", pod)

        async def all_may_teach():
            return len(await fleet.client.list(TritonKernelCacheNodeAccess)) == teachers

        await eventually(all_may_teach, timeout=120)
        await fleet.status(lambda status: any(each.type == "Learning" and each.holds for each in status.conditions))
        delivery = await fleet.client.get(TritonKernelCacheDelivery, "ns.default.kernels")

        async def teach_from(node):
            async with slots:
                await teach(delivery, fleet.home / f"{node}.token", kernel, [*shared, new_key()])

        cpu, started = fleet.hub.cpu_seconds(), time.monotonic()
        await asyncio.gather(*(teach_from(f"node-{number}") for number in range(teachers)))
        await fleet.learned(teachers + len(shared), timeout=600)
        return {
            "seconds": round(time.monotonic() - started, 1),
            "CPU seconds": round(fleet.hub.cpu_seconds() - cpu, 1),
            "peak MB": round(fleet.hub.megabytes("VmHWM")),
        }


def run(options):
    measurements = {"seconds from a compile to another node": seconds_to_another_node}
    for teachers in (100,) if options.quick else (100, 1000):
        measurements[f"the hub with {teachers} teachers"] = partial(hub_under_load, teachers)
    for entries in (1000,) if options.quick else (1000, 10_000):
        measurements[f"a cache of {entries} entries"] = partial(learning_at_scale.measure, entries)
    figures = {}
    for name, measure in measurements.items():
        figures[name] = asyncio.run(measure())
        print(f"{name}: {figures[name]}", flush=True)
    return figures
