"""Compares a workload's CPU seconds when it starts cold, on its own warm cache, and on the cache that TKM delivers."""

import contextlib
import itertools
import json
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness.fakes.container import Container
from harness.fakes.labelled_pod import LabelledPod
from harness.servers.daemons import CRDS, Agent, Operator
from harness.servers.registry import crane_registry
from harness.workloads import tkm
from tkm.api import TritonKernelCache
from tkm.api.core import Node
from tkm.kube import ObjectMeta
from tkm.testing import ControlPlane, eventually

_numbers = itertools.count()


@dataclass
class Comparison:
    cold: float
    own: float
    tkm: float
    results: list
    """The last JSON line that each run printed: first the cold run's, and then one for each run on TKM's cache."""
    report: object
    pushed: str
    explained: str

    def row(self, name):
        return f"{name:<16} {self.cold:6.1f} {self.own:9.1f} {self.tkm:6.1f} {self.tkm / self.own:10.2f}"


HEADER = f"{'CPU seconds':<16} {'cold':>6} {'own warm':>9} {'TKM':>6} {'TKM / own':>10}"


class Rig:
    """A registry, a control plane, the operator and one agent."""

    def __init__(self, home, plane, client, registry, agent):
        self._home, self._plane, self._client, self._registry, self._agent = home, plane, client, registry, agent

    async def compare(self, command, rounds=1, env=None, kept=()):
        """Measures the three starts. The cold run uses the compilers' usual directories, and `tkm push` no flags."""
        name = f"workload-{next(_numbers)}"
        image = f"{self._registry}/{name}:v1"
        builder = Container(self._home / name, kept=kept)
        first, cold = _measure(builder, command, env)
        pushed = builder.tkm("push", image)
        cache = TritonKernelCache(metadata=ObjectMeta(name=name, namespace="default"), spec={"cacheImage": image})
        await self._client.create(cache)

        async def is_on_the_node():
            status = (await self._client.get(TritonKernelCache, name, namespace="default")).status
            return status and status.nodes and status.nodes.ready

        await eventually(is_on_the_node, timeout=300)
        own, ours, results = [], [], [first]
        for number in range(rounds):  # Alternate the two, so that a slow period on the machine affects both equally.
            own.append(_measure(builder, command, env)[1])
            pod_name = f"{name}-{number}"
            pod = await LabelledPod.start(self._client, self._agent, cache, pod_name, self._home / pod_name, kept)
            result, seconds = _measure(pod.container, command, env)
            ours.append(seconds)
            results.append(result)
            report = await pod.end()
        explained = tkm("explain", pod_name, "-n", "default", "--kubeconfig", self._plane.kubeconfig).stdout
        medians = statistics.median(own), statistics.median(ours)
        return Comparison(cold, *medians, results, report, pushed.stderr + pushed.stdout, explained)


def _measure(container, command, env):
    """Returns the workload's last JSON line and its CPU seconds.

    A workload that leaves processes behind reports its own seconds, because the kernel adds a child's CPU time to its
    parent's only when the parent waits for it.
    """
    run = container.run(*command, env=env)
    result = json.loads([line for line in run.stdout.splitlines() if line.startswith("{")][-1])
    return result, result.get("cpu_seconds", run.cpu_seconds)


@contextlib.asynccontextmanager
async def rig(gpu):
    """Yields a running Rig. Its agent simulates `gpu`, or discovers this host's GPUs if `gpu` is None."""
    async with contextlib.AsyncExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tkm-")))
        plane = stack.enter_context(ControlPlane())
        plane.install_crds(CRDS)
        registry = stack.enter_context(crane_registry(home / "registry"))
        client = await stack.enter_async_context(plane.client())
        await client.create(Node(metadata=ObjectMeta(name="node")))
        stack.enter_context(Operator(home / "operator", plane.kubeconfig))
        agent = stack.enter_context(Agent(home / "agent", plane.kubeconfig, "node", gpu))
        yield Rig(home, plane, client, registry, agent)
