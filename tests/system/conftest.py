"""Fixtures that run the operator and agents as processes, against a real API server and registry."""

import shutil
from contextlib import ExitStack

import pytest

from harness.servers.daemons import CRDS, Agent, Operator
from harness.servers.learning import Fleet, run_many_kernels
from harness.servers.registry import crane
from harness.workloads import tkm_json
from tkm.api import (
    TritonKernelCache,
    TritonKernelCacheBuild,
    TritonKernelCacheCluster,
    TritonKernelCacheDelivery,
    TritonKernelCacheLearning,
    TritonKernelCacheNodeAccess,
    TritonKernelCacheNodeStatus,
    TritonKernelCacheReport,
)
from tkm.api.core import Node, Pod, Secret
from tkm.kube import ObjectMeta, find_condition
from tkm.testing import eventually


class Rig:
    def __init__(self, stack, home, control_plane, client, namespace, registry, proxy, repository, pushed):
        self.stack = stack
        self.home = home
        self.control_plane = control_plane
        self.client = client
        self.namespace, self.proxy, self._pushed = namespace, proxy, pushed
        self.direct_image = f"{registry}/{repository}:v1"
        self.image = f"{proxy.address}/{repository}:v1"

    def push(self, *gpus, shapes="0,1", flags=()):
        """Copies an image with these GPUs and shapes to this test's repository, and returns its digest."""
        original = self._pushed(gpus or ("cuda:90",), shapes, tuple(flags))
        crane("copy", original, self.direct_image)
        return original.partition("@")[2]

    def start_operator(self, *flags, kubeconfig=None, name="operator", **options):
        flags = [f"--namespace={self.namespace}", *flags]
        operator = Operator(self.home / name, kubeconfig or self.control_plane.kubeconfig, flags, **options)
        return self.stack.enter_context(operator)

    async def start_agent(self, gpu="cuda:90", node="node-1", *flags, labels=None, kubeconfig=None, **options):
        await self.client.apply(Node(metadata=ObjectMeta(name=node, labels=labels or {})))
        flags = [f"--namespace={self.namespace}", *flags]
        agent = Agent(self.home / node, kubeconfig or self.control_plane.kubeconfig, node, gpu, flags, **options)
        return self.stack.enter_context(agent)

    async def apply(self, name="kernels", *, kind=TritonKernelCache, namespace=None, **spec):
        metadata = (
            {"name": name, "namespace": namespace or self.namespace} if kind is TritonKernelCache else {"name": name}
        )
        return await self.client.apply(
            kind.model_validate({"metadata": metadata, "spec": {"cacheImage": self.image, **spec}})
        )

    async def status(self, cache, where=lambda _: True):
        """Waits for a status that describes the latest generation and satisfies `where`."""

        async def check():
            latest = await self.client.get(type(cache), cache.metadata.name, namespace=cache.metadata.namespace)
            assert latest.status, "there is no status"
            assert latest.status.observed_generation == latest.metadata.generation, latest.status
            assert where(latest.status), latest.status
            return latest.status

        return await eventually(check, timeout=60)

    async def condition(self, cache, type, reason):
        status = await self.status(cache, lambda status: find_condition(status.conditions, type).reason == reason)
        return find_condition(status.conditions, type)

    async def delivered(self, cache, digest=None, nodes=1):
        return await self.status(cache, lambda s: s.nodes.ready == nodes and digest in (None, s.digest))

    async def pod(self, name, spec=None, **metadata):
        pod = {"metadata": {"name": name, **metadata}, "spec": {"containers": [{"name": "main", "image": "app"}]}}
        pod["spec"] |= spec or {}
        created = await self.client.request("POST", f"/api/v1/namespaces/{self.namespace}/pods", pod)
        return {"pod": name, "pod_uid": created["metadata"]["uid"]}

    async def volume(self, agent, cache="kernels", **options):
        return await agent.volume(cache, **{"namespace": self.namespace, **options}).publish()

    async def events(self, reason, namespace=None):
        path = f"/apis/events.k8s.io/v1/namespaces/{namespace or self.namespace}/events"
        return [event for event in (await self.client.request("GET", path))["items"] if event["reason"] == reason]

    async def note(self, reason, containing=""):
        async def find():
            return next((event["note"] for event in await self.events(reason) if containing in event["note"]), None)

        return await eventually(find)


@pytest.fixture(scope="session")
def tkm_crds(control_plane):
    control_plane.install_crds(CRDS)


@pytest.fixture(scope="session")
def originals():
    return {}


@pytest.fixture
def pushed(originals, registry, triton_cache):
    """Returns a function that pushes an image once for all tests, and returns its reference by digest.

    The paths at which its caches were compiled no longer exist.
    """

    def once(gpus, shapes, flags):
        if (key := (gpus, shapes, flags)) not in originals:
            sources = [triton_cache(gpu, shapes) for gpu in gpus]
            name = f"{registry}/originals/kernels-{len(originals)}"
            originals[key] = f"{name}@{tkm_json('push', f'{name}:v1', *sources, *flags)['digest']}"
            for source in sources:
                shutil.rmtree(source)
        return originals[key]

    return once


@pytest.fixture
async def rig(tkm_crds, home, control_plane, client, namespace, registry, registry_proxy, repository, pushed):
    with ExitStack() as stack:
        yield Rig(stack, home, control_plane, client, namespace, registry, registry_proxy, repository, pushed)
    for log in home.glob("*/log"):
        text = log.read_text()
        print(f"--- {log}\n{text}")  # pytest shows this only if the test failed.
    for kind in (
        TritonKernelCacheBuild,
        TritonKernelCacheReport,
        TritonKernelCache,
        TritonKernelCacheCluster,
        TritonKernelCacheDelivery,
        TritonKernelCacheLearning,
        TritonKernelCacheNodeAccess,
        TritonKernelCacheNodeStatus,
        Node,
        Secret,
    ):
        for obj in await client.list(kind):
            await client.delete(obj)
    assert not [log for log in home.glob("*/log") if "Traceback" in log.read_text()]


@pytest.fixture
async def fleet(rig):
    yield (made := Fleet(rig.stack, rig.home, rig.control_plane, rig.client, rig.namespace))
    made.operator.kill()  # Otherwise it would create the cache again for the pods that are left.
    for pod in await rig.client.list(Pod, labels={"tkm.io/learn": "kernels"}):
        await made.delete(pod.metadata.name, pod.metadata.namespace)


@pytest.fixture
def kernels(built_once):
    """The directories of twenty kernels that real Triton compiled."""
    return sorted(built_once("many-kernels", lambda cache: run_many_kernels(cache, 20)).iterdir())
