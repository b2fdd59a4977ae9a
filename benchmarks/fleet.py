"""Measures the real operator, hub and API server while one simulated fleet grows."""

import asyncio
import gc
import resource
import time
from collections import Counter

import uvloop
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.learning import teach
from benchmarks.learning_at_scale import new_key
from benchmarks.simulated_nodes import SimulatedNodes
from harness.servers.learning import Fleet, run_many_kernels
from harness.servers.opaque import push_files
from harness.servers.registry import crane_registry
from tkm._common.waiting import cancel_all
from tkm.api import (
    TritonKernelCache,
    TritonKernelCacheDelivery,
    TritonKernelCacheLearning,
    TritonKernelCacheNodeAccess,
    TritonKernelCacheReport,
)
from tkm.informers import Informer
from tkm.kube import Key, ObjectMeta, Resource
from tkm.testing import eventually

QUIET_SECONDS, CHURN_SECONDS, PATIENCE = 20, 30, 900
LEARNING = Key("ns.default.kernels")


class Reports(Resource, api_version="tkm.io/v1alpha1", kind="TritonKernelCacheNodeStatus", namespaced=False):
    pass


class Run:
    def __init__(self, cluster, registry):
        self.cluster, self.registry, self.client = cluster, registry, cluster.client
        self.operator, self.nodes = cluster.operator, SimulatedNodes(cluster.client)
        kinds = TritonKernelCache, TritonKernelCacheLearning, TritonKernelCacheNodeAccess, Reports
        self.informers = self.caches, self.learnings, self.access, reports = [
            Informer(self.client, kind) for kind in kinds
        ]
        self.digests, self.last = {}, {}
        reports.subscribe(lambda _: self.last.update(report=time.monotonic()))
        self.caches.subscribe(lambda _: self.last.update(status=time.monotonic()))

    async def apply_cache(self, name, version):
        image = f"{self.registry}/{name}:{version}"
        self.digests[name] = await push_files(image, {"file": image.encode()})
        metadata = ObjectMeta(name=name, namespace="default")
        await self.client.apply(TritonKernelCache(metadata=metadata, spec={"cacheImage": image}))

    async def settled(self):
        """Waits until every cache's status and the list of teachers are exactly right."""

        def is_right():
            assert not self.operator.process.crash_report(), "the operator has exited"
            size = len(self.nodes.by_name)
            for name, digest in self.digests.items():
                status = (cache := self.caches.store.get(Key(name, "default"))) and cache.status
                assert status, name
                assert (status.digest, status.nodes.ready, status.nodes.total) == (digest, size, size), status.nodes
            return not size or self.teachers() == self.nodes.by_name.keys()

        await eventually(is_right, timeout=PATIENCE)

    def teachers(self):
        return {each.metadata.name for each in self.access.store.list()}

    async def server_metrics(self):
        """Returns the API server's own counts of write requests, and its CPU time and memory."""
        exposition = await asyncio.to_thread(self.cluster.plane.kubectl, "get", "--raw", "/metrics")
        lines = [line for line in exposition.splitlines() if line.startswith(("apiserver_request_total", "process_"))]
        writes, process = Counter(), {}
        for sample in (each for family in text_string_to_metric_families("\n".join(lines)) for each in family.samples):
            if sample.labels.get("verb") in ("POST", "PUT", "PATCH", "APPLY", "DELETE"):
                writes[sample.labels["resource"].removeprefix("tritonkernel")] += int(sample.value)
            process[sample.name] = sample.value
        return writes, process["process_cpu_seconds_total"], process["process_resident_memory_bytes"]

    async def cost_of(self, step):
        writes, server_cpu, _ = await self.server_metrics()
        operator_cpu, hub_cpu, started = self.operator.cpu_seconds(), self.cluster.hub.cpu_seconds(), time.monotonic()
        figures = await step() or {}
        figures |= {
            "seconds": time.monotonic() - started,
            "operator CPU": self.operator.cpu_seconds() - operator_cpu,
            "hub CPU": self.cluster.hub.cpu_seconds() - hub_cpu,
            "operator MB": self.operator.megabytes("VmHWM"),
        }
        writes_after, server_cpu_after, memory = await self.server_metrics()
        figures |= {"API server CPU": server_cpu_after - server_cpu, "API server MB": memory / 2**20}
        return {name: round(value, 2) for name, value in figures.items()} | {"writes": dict(writes_after - writes)}

    # The steps that are measured.

    async def growth(self, size):
        while missing := size - len(self.nodes.by_name):
            await asyncio.gather(*(self.nodes.join() for _ in range(min(missing, 25))))
        await self.settled()

    async def idle(self):
        await asyncio.sleep(QUIET_SECONDS)

    async def churn(self):
        """Two nodes leave each second, and then as many join, so that every cache's status keeps changing."""
        started = time.monotonic()
        for second in range(CHURN_SECONDS):
            await asyncio.sleep(started + second - time.monotonic())
            change = self.nodes.leave if second < CHURN_SECONDS / 2 else self.nodes.join
            await asyncio.gather(change(), change())
        ended = time.monotonic()
        await self.settled()
        size = len(self.learnings.store.get(LEARNING).model_dump_json())
        return {"seconds from the last node to right statuses": time.monotonic() - ended, "Learning kB": size / 1000}

    async def new_digest(self):
        await self.apply_cache("cache-0", len(self.nodes.by_name))
        await self.settled()
        return {"seconds from the last report to Ready": self.last["status"] - self.last["report"]}

    async def learned_kernel(self):
        def segments(node):
            return node.deliveries.store.get(LEARNING).spec.learned.segments

        name, node = next(iter(self.nodes.by_name.items()))
        before = segments(node)
        (token := self.cluster.home / "node.token").write_text(await asyncio.to_thread(self.cluster.token, name))
        (kernel,) = (self.cluster.home / "kernel").iterdir()
        await teach(await self.client.get(TritonKernelCacheDelivery, LEARNING.name), token, kernel, [new_key()])
        await eventually(
            lambda: all(segments(each) != before for each in self.nodes.by_name.values()), timeout=PATIENCE
        )

    async def fifty_pods(self):
        self.nodes.events.clear()
        node = next(name for name in self.nodes.by_name if name.endswith("0"))  # Every tenth watches its reports.
        for number in range(50):
            volume = {"name": "v", "cacheName": "cache-0", "delivery": "ns.default.cache-0", "state": "Warm"}
            metadata = ObjectMeta(name=f"pod-{number}", namespace="default", labels={"tkm.io/node": node})
            status = {"pod": "pod", "node": node, "active": True, "volumes": [volume]}
            await self.client.delete(
                await self.client.create(TritonKernelCacheReport(metadata=metadata, status=status))
            )
        await asyncio.sleep(3)
        return {"events on their node": self.nodes.events.pop(node), "on others": self.nodes.events.total()}

    async def first_reconciles(self):
        reconciled = {"name": "controller_runtime_reconcile_total", "controller": "tritonkernelcache"}
        await eventually(lambda: self.operator.metric(**reconciled) > len(self.digests), timeout=PATIENCE)

    async def measure(self, size):
        async def growth():
            await self.growth(size)

        figures = {}
        steps = growth, self.churn, self.fifty_pods, self.idle, self.new_digest, self.learned_kernel
        for step in (*steps, self.first_reconciles):
            if step == self.first_reconciles:
                await asyncio.to_thread(self.operator.stop)
                await asyncio.to_thread(self.operator.start)
            figures[step.__name__] = await self.cost_of(step)
            print(f"{size} nodes, {step.__name__}: {figures[step.__name__]}", flush=True)
        return figures


async def grow(sizes, caches):
    async with Fleet.on_new_cluster(nodes=0, operator_flags=["--leader-elect"]) as cluster:
        run = Run(cluster, cluster.stack.enter_context(crane_registry(cluster.home / "registry")))
        watches = [asyncio.create_task(informer.run()) for informer in run.informers]
        try:
            run_many_kernels(cluster.home / "kernel", 1)
            for number in range(caches):
                await run.apply_cache(f"cache-{number}", "first")
            await run.settled()
            return {str(size): await run.measure(size) for size in sizes}
        except BaseException:
            print(cluster.operator.log()[-2000:])  # On an overloaded machine, the operator may have lost its Lease.
            raise
        finally:
            await cancel_all(watches)
            await run.nodes.stop()


def run(options):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    gc.set_threshold(10_000, 10, 1_000_000)  # A full collection would stop all the simulated nodes for many seconds.
    return uvloop.run(grow((100,) if options.quick else (100, 1000, 5000), caches=50))
