"""Many nodes in one process. They run the agent's own reporting code against a real API server."""

import asyncio
from collections import Counter
from functools import partial

from tkm.agent.cluster.node_status import report_on, reporter
from tkm.agent.cluster.pod_reports import PodReports
from tkm.agent.pull.puller import Phase, TreeState
from tkm.api import TritonKernelCacheDelivery
from tkm.api.core import Node
from tkm.api.names import AGENT_LABELS, LEARN_LABEL
from tkm.gpus.discovery import discover
from tkm.kube import ObjectMeta
from tkm.runtime import Manager, Trigger

GPU = discover(simulate=["cuda:90:NVIDIA H100 80GB HBM3"])
PODS = "/api/v1/namespaces/default/pods"


def limit_writes(client, at_once):
    """Each request takes a connection, and a process may have too few descriptors for one from every node."""

    async def in_turn(write, *arguments, **options):
        async with slots:
            return await write(*arguments, **options)

    slots = asyncio.Semaphore(at_once)
    client.create, client.patch = partial(in_turn, client.create), partial(in_turn, client.patch)


class NoListeners(list):
    """The nodes share a client, so each node's metrics would otherwise count the requests of all of them."""

    def append(self, listener):
        pass

    remove = append


class SimulatedNode:
    """It watches its Node, its status and the Deliveries. A pull takes a second, except as the node joins."""

    def __init__(self, client, name, watches_pod_reports):
        self.manager = Manager(client, sync_timeout=None)
        self._news, self._pulled, self._has_joined = Trigger(), {}, False
        self.deliveries = self.manager.informer(TritonKernelCacheDelivery)
        self.deliveries.subscribe(lambda _: self._news.fire())
        self.manager.add(reporter(name, self._report, self._news))
        if watches_pod_reports:
            self.manager.add(PodReports(name, list).controller)

    async def start(self, on_event):
        self._running = asyncio.create_task(self.manager.run())
        await self.manager.leading()
        for informer in self.manager._informers.all():
            informer.subscribe(on_event)

    async def stop(self):
        self._running.cancel()
        await asyncio.wait([self._running])

    def _report(self, node):
        report = report_on(node, self.deliveries.store.list(), GPU, None, self._holds)
        self._has_joined = True
        return report

    def _holds(self, ref):
        if (digest := ref.revision.digest) not in self._pulled:
            self._pulled[digest] = not self._has_joined
            if self._has_joined:
                asyncio.get_running_loop().call_later(1, self._finish_pull, digest)
        return TreeState(Phase.STORED if self._pulled[digest] else Phase.PENDING)

    def _finish_pull(self, digest):
        self._pulled[digest] = True
        self._news.fire()


class SimulatedNodes:
    """Each node has an agent's pod, and a pod that teaches the cache named kernels."""

    def __init__(self, client):
        self._client, self._joined = client, 0
        limit_writes(client, at_once=200)
        client.internal.transport.listeners = NoListeners()
        self.by_name, self.events = {}, Counter()

    async def join(self):
        self._joined += 1
        # The names are as long as a cloud's, and Node Feature Discovery adds about this many labels.
        name = f"gke-production-gpu-pool-4f1c2a9b-{self._joined:05}"
        labels = {f"example.com/label-{number}": "true" for number in range(60)}
        await self._client.create(Node(metadata=ObjectMeta(name=name, labels=labels)))
        spec = {"nodeName": name, "containers": [{"name": "main", "image": "app"}]}
        for role, labels in (("teacher", {LEARN_LABEL: "kernels"}), ("agent", AGENT_LABELS)):
            pod = {"metadata": {"name": f"{role}-{name}", "labels": labels}, "spec": spec}
            pod = await self._client.request("POST", PODS, pod)
        pod["status"] = {"conditions": [{"type": "Ready", "status": "True"}]}
        await self._client.request("PUT", f"{PODS}/agent-{name}/status", pod)
        node = self.by_name[name] = SimulatedNode(self._client, name, watches_pod_reports=name.endswith("0"))
        await node.start(lambda _: self.events.update([name]))
        return name

    async def leave(self):
        """Removes the oldest node."""
        await self.by_name.pop(name := next(iter(self.by_name))).stop()
        for role in ("teacher", "agent"):
            await self._client.request("DELETE", f"{PODS}/{role}-{name}?gracePeriodSeconds=0")
        await self._client.delete(Node(metadata=ObjectMeta(name=name)))

    async def stop(self):
        await asyncio.gather(*(node.stop() for node in self.by_name.values()))
