"""Requests volumes from an agent over its real socket, as a kubelet does."""

import hashlib
import json
import uuid
from dataclasses import dataclass
from pathlib import Path

from grpclib.client import Channel, UnaryUnaryMethod

from tkm.agent.csi import csi_pb2 as csi
from tkm.agent.csi.driver import socket_path
from tkm.api.core import Pod
from tkm.kube import ObjectMeta


async def call(socket, method, request=None, response_type=csi.Empty):
    request = request or csi.Empty()
    async with Channel(path=str(socket)) as channel:
        return await UnaryUnaryMethod(channel, method, type(request), response_type)(request, timeout=120)


@dataclass
class PodVolume:
    kubelet_dir: Path
    name: str
    pod: str
    namespace: str
    pod_uid: str
    attributes: dict

    @property
    def path(self):
        return volume_path(self.kubelet_dir, self.pod_uid, self.name)

    @property
    def id(self):
        return "csi-" + hashlib.sha256(f"{self.pod_uid}{self.name}".encode()).hexdigest()

    async def publish(self):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        pod = {"pod.name": self.pod, "pod.namespace": self.namespace, "pod.uid": self.pod_uid, "ephemeral": "true"}
        request = csi.NodePublishVolumeRequest(
            volume_id=self.id,
            target_path=str(self.path),
            volume_capability={"mount": {}, "access_mode": {"mode": 1}},
            volume_context=self.attributes | {f"csi.storage.k8s.io/{key}": value for key, value in pod.items()},
        )
        await call(socket_path(self.kubelet_dir), "/csi.v1.Node/NodePublishVolume", request)
        return self

    async def unpublish(self):
        request = csi.NodeUnpublishVolumeRequest(volume_id=self.id, target_path=str(self.path))
        await call(socket_path(self.kubelet_dir), "/csi.v1.Node/NodeUnpublishVolume", request)

    def filesystem(self):
        """Returns the type of the filesystem that is mounted at the volume's path, or None."""
        for line in Path("/proc/self/mountinfo").read_text().splitlines():
            if line.split()[4] == str(self.path):
                return line.partition(" - ")[2].split()[0]
        return None


def volume_path(kubelet_dir, pod_uid, name):
    return kubelet_dir / "pods" / pod_uid / "volumes/kubernetes.io~csi" / name / "mount"


def pod_volume(kubelet_dir, cache, *, namespace="default", pod="pod", pod_uid=None, name="kernels", **attributes):
    """Returns a volume whose mountPath defaults to its host path, because no container mounts it elsewhere.

    Pass mountPath=None to omit the attribute.
    """
    volume = PodVolume(kubelet_dir, name, pod, namespace, pod_uid or str(uuid.uuid4()), {})
    given = {"cacheName": cache, "mountPath": str(volume.path), **attributes}
    volume.attributes = {key: value for key, value in given.items() if value is not None}
    return volume


def set_up_empty_dir(kubelet_dir, pod_uid, name):
    """Creates an emptyDir and its marker as the kubelet does. The e2e tests check these paths on a real one."""
    pod = kubelet_dir / "pods" / pod_uid
    for directory in ("volumes", "plugins"):
        (pod / directory / "kubernetes.io~empty-dir" / name).mkdir(parents=True)
    (pod / "plugins/kubernetes.io~empty-dir" / name / "ready").touch()
    return pod / "volumes/kubernetes.io~empty-dir" / name


async def fill_pod(client, agent, namespace, name, **container):
    """Creates a pod whose volume the compiler sees at its path on the host, and returns that path."""
    spec = {"nodeName": agent.node, "volumes": [{"name": "cache", "emptyDir": {}}], "restartPolicy": "Never"}
    spec["containers"] = [{"name": "main", "image": "app", **container}]
    pod = await client.request(
        "POST", f"/api/v1/namespaces/{namespace}/pods", {"metadata": {"name": name}, "spec": spec}
    )
    path = set_up_empty_dir(agent.kubelet_dir, pod["metadata"]["uid"], "cache")
    wanted = json.dumps({"cache": {"cacheName": "kernels", "mountPath": str(path)}})
    marks = {"labels": {"tkm.io/fill": "true"}, "annotations": {"tkm.io/fill-volumes": wanted}}
    await client.patch(Pod(metadata=ObjectMeta(name=name, namespace=namespace)), {"metadata": marks})
    return path
