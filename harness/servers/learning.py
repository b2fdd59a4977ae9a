"""Runs an operator, a hub and agents that learn, and acts as the kubelet for their labelled pods."""

import asyncio
import contextlib
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from harness.fakes.kubelet import PodVolume
from harness.servers.daemons import CRDS, Agent, Hub, Operator, hub_token
from harness.workloads import MATMULS, made_up, tkm
from tkm._config import Config
from tkm._config.caches import cache_table
from tkm.agent.volumes.files import VolumeFiles
from tkm.api import TritonKernelCache, TritonKernelCacheLearning, TritonKernelCacheReport
from tkm.api.core import Node, Pod
from tkm.kube import ObjectMeta
from tkm.testing import ControlPlane, eventually


def run_many_kernels(cache, count):
    """Compiles `count` small kernels with real Triton, and returns how many of them hit."""
    command = [sys.executable, "-P", MATMULS.with_name("many_kernels.py"), str(count)]
    return json.loads(subprocess.check_output(command, env=os.environ | {"TRITON_CACHE_DIR": str(cache)}))["hits"]


CONFIG = {"caches": {"acme": made_up.ROW}}
_TABLE = cache_table(Config.model_validate(CONFIG).caches)
QUICK_PROBE = {"tcpSocket": {"port": 80}, "periodSeconds": 1, "failureThreshold": 1}


@dataclass
class LearningPod:
    name: str
    uid: str
    image_id: str
    volumes: dict[str, PodVolume]
    """By their trees."""
    restarts: int = -1
    started_at: str = ""
    last_state: dict | None = None

    @property
    def volume(self):
        return next(iter(self.volumes.values()))

    @property
    def path(self):
        return self.volume.path

    async def run(self, *command, env=()):
        """Returns the JSON that a program prints with this pod's caches, or None if it fails."""
        own = {_TABLE[tree].env: str(volume.path) for tree, volume in self.volumes.items()}
        return await _output_of(command, own | dict(env))

    async def run_made_up(self, *arguments, env=()):
        return await self.run(sys.executable, "-P", made_up.__file__, *arguments, env=env)

    async def unpublish(self):
        await asyncio.gather(*(volume.unpublish() for volume in self.volumes.values()))

    def entries(self):
        return {name for name in os.listdir(self.path) if not name.startswith(".")}

    def write(self, kernel, key=None):
        """Copies a kernel that real Triton compiled as Triton writes it, with the group last. Returns its key."""
        (directory := self.path / (key or kernel.name)).mkdir()
        for file in sorted(kernel.iterdir(), key=lambda file: file.name.startswith("__grp__")):
            shutil.copyfile(file, directory / "tmp.part")
            (directory / "tmp.part").rename(directory / file.name)
        return directory.name


async def _output_of(command, env):
    done = await asyncio.to_thread(subprocess.run, command, env=os.environ | env, stdout=subprocess.PIPE, check=False)
    return None if done.returncode else json.loads(done.stdout)


async def run_made_up_in(directory, *arguments, **env):
    own = {_TABLE[tree].env: str(directory / tree) for tree in ("triton", "acme")}
    return await _output_of([sys.executable, "-P", made_up.__file__, *arguments], own | env)


def _attempt_on_record(pod):
    store = pod.volume.kubelet_dir.with_name("store")
    volumes = VolumeFiles(store).load()
    return next(each.enrolment and each.enrolment.attempt for each in volumes if each.volume_id == pod.volume.id)


class Fleet:
    """Its pods use the cache named kernels."""

    def __init__(self, stack, home, plane, client, namespace="default"):
        self.stack, self.home, self.plane, self.client, self.namespace = stack, home, plane, client, namespace
        self.agents = {}

    @classmethod
    @contextlib.asynccontextmanager
    async def on_new_cluster(cls, nodes=2, operator_flags=(), gpu="cuda:90"):
        async with contextlib.AsyncExitStack() as stack:
            home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tkm-")))
            (plane := stack.enter_context(ControlPlane())).install_crds(CRDS)
            client = await stack.enter_async_context(plane.client())
            yield await cls(stack, home, plane, client).start(nodes, operator_flags, gpu=gpu)

    async def start(self, nodes=2, operator_flags=(), config=CONFIG, gpu="cuda:90"):
        def flags(name, token):
            (file := self.home / f"{name}.token").write_text(token)
            return [f"--namespace={self.namespace}", f"--hub-token-file={file}"]

        kubeconfig, own_token = self.plane.kubeconfig, self.token(None, account="tkm-operator-controller-manager")
        self.operator = Operator(
            self.home / "operator", kubeconfig, [*flags("operator", own_token), *operator_flags], config=config
        )
        self.hub = Hub(self.home / "hub", kubeconfig, [f"--namespace={self.namespace}"], config=config)
        for node in (f"node-{number}" for number in range(1, nodes + 1)):
            await self.client.apply(Node(metadata=ObjectMeta(name=node)))
            self.agents[node] = Agent(
                self.home / node, kubeconfig, node, gpu, flags(node, self.token(node)), config=config
            )
        await asyncio.gather(*(asyncio.to_thread(self.stack.enter_context, each) for each in self.programs()))
        return self

    def programs(self):
        return [self.operator, self.hub, *self.agents.values()]

    def token(self, node, **options):
        return hub_token(self.plane, self.namespace, node, **options)

    async def pod(self, name, node, **options):
        """Creates a labelled pod, and starts its container."""
        await self.start_container(pod := await self.pending_pod(name, node, **options))
        return pod

    async def pending_pod(
        self,
        name,
        node,
        *,
        label="learn",
        tree="triton",
        account="default",
        image="app",
        content=None,
        namespace=None,
        labels=(),
        annotations=(),
        host_paths=(),
        claims=(),
        **container,
    ):
        """Creates a labelled pod, and publishes a volume for each tree in `tree` as the webhook would ask for it.

        The image's digest is a hash of `content`, or else of its name. `host_paths` maps mount paths to directories.
        """
        namespace, trees = namespace or self.namespace, tree.split()
        csi = {"driver": "csi.tkm.io", "volumeAttributes": {"cacheName": "kernels"}}
        volumes = {f"/var/cache/tkm/{each}": {"name": f"tkm-{each}", "csi": csi} for each in trees}
        for number, (path, source) in enumerate(dict(host_paths).items()):
            volumes[path] = {"name": f"host-{number}", "hostPath": {"path": str(source)}}
        mounts = [{"name": volume["name"], "mountPath": path} for path, volume in volumes.items()]
        main = {"name": "main", "image": image, "volumeMounts": mounts, "readinessProbe": QUICK_PROBE, **container}
        spec = {"nodeName": node, "serviceAccountName": account, "containers": [main], "volumes": [*volumes.values()]}
        spec["resourceClaims"] = [{"name": each, "resourceClaimName": each} for each in claims]
        labels = {f"tkm.io/{label}": "kernels", **dict(labels)}
        pod = {"metadata": {"name": name, "labels": labels, "annotations": dict(annotations)}, "spec": spec}
        uid = (await self.client.request("POST", f"/api/v1/namespaces/{namespace}/pods", pod))["metadata"]["uid"]
        same = {"namespace": namespace, "pod": name, "pod_uid": uid, "optional": "true", "images": image}
        wanted = (self.agents[node].volume("kernels", name=f"tkm-{each}", tree=each, **same) for each in trees)
        published = await asyncio.gather(*(volume.publish() for volume in wanted))
        image_id = f"{image}@sha256:{hashlib.sha256(str(content or image).encode()).hexdigest()}"
        return LearningPod(name, uid, image_id, dict(zip(trees, published, strict=True)))

    async def start_container(self, pod, is_ready=True):
        """Returns once the agent has seen the container, which a real agent hears of from the container runtime."""
        pod.restarts, pod.started_at = pod.restarts + 1, datetime.now(UTC).isoformat()
        await self.set_ready(pod, is_ready)
        await eventually(lambda: _attempt_on_record(pod) == pod.restarts, timeout=60)
        await self.report(pod, lambda report: any(each.workload or each.why_cold for each in report.containers))

    async def set_ready(self, pod, is_ready=True):
        await self._set_state(pod, {"running": {"startedAt": pod.started_at}}, is_ready)

    async def exit(self, pod, code, conditions=()):
        pod.last_state = {"terminated": {"exitCode": code, "startedAt": pod.started_at}}
        await self._set_state(pod, pod.last_state, False, conditions)

    async def attempt(self, pod, *arguments):
        """Starts the made-up workload, which becomes Ready if it succeeds. Returns its output, or None."""
        await self.start_container(pod, is_ready=False)
        output = await pod.run_made_up(*arguments)
        await (self.set_ready(pod) if output else self.exit(pod, 1))
        return output

    async def _set_state(self, pod, state, is_ready, conditions=()):
        container = {"name": "main", "image": "app", "imageID": pod.image_id, "restartCount": pod.restarts}
        container["lastState"] = pod.last_state if "running" in state else {}
        status = {
            "conditions": [
                {"type": "Ready", "status": str(is_ready)},
                *({"type": each, "status": "True"} for each in conditions),
            ],
            "containerStatuses": [container | {"state": state, "ready": is_ready, "started": "running" in state}],
        }
        metadata = ObjectMeta(name=pod.name, namespace=pod.volume.namespace)
        await self.client.patch(Pod(metadata=metadata), {"status": status}, subresource="status")

    async def end(self, pod, code=0):
        await self.exit(pod, code)
        await pod.unpublish()
        await self.delete(pod.name, pod.volume.namespace)

    async def delete(self, name, namespace):
        await self.client.request("DELETE", f"/api/v1/namespaces/{namespace}/pods/{name}?gracePeriodSeconds=0")

    def tkm(self, *arguments, status=0):
        """Returns the command's output on one line."""
        flags = "-n", self.namespace, "--kubeconfig", self.plane.kubeconfig
        return " ".join(tkm(*arguments, *flags, status=status).stdout.split())

    async def cache(self):
        return await eventually(lambda: self.client.get(TritonKernelCache, "kernels", namespace=self.namespace))

    async def change(self, **learn):
        await self.client.patch(await self.cache(), {"spec": {"learn": learn}})

    async def status(self, where, timeout=60):
        async def check():
            cache = await self.cache()
            assert cache.status
            assert cache.status.observed_generation == cache.metadata.generation
            assert where(cache.status), cache.status
            return cache.status

        return await eventually(check, timeout=timeout)

    async def learned(self, entries, timeout=60):
        return await self.status(lambda status: status.learned and status.learned.entries == entries, timeout)

    async def learning(self):
        return await self.client.get(TritonKernelCacheLearning, f"ns.{self.namespace}.kernels")

    async def report(self, pod, where):
        async def check():
            found = await self.client.get(TritonKernelCacheReport, pod.uid, namespace=pod.volume.namespace)
            assert where(found.status), found.status
            return found.status

        return await eventually(check, timeout=60)

    async def spools_are_empty(self, timeout=60):
        await eventually(
            lambda: not any(each.metric("tkm_spooled_bytes") for each in self.agents.values()), timeout=timeout
        )
