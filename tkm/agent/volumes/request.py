"""Parses and validates what a pod asks for in a volume's attributes."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tkm._common.durations import seconds
from tkm._common.errors import TkmError
from tkm.agent.volumes.empty_dirs import volume_name
from tkm.api.core import Pod
from tkm.images.model import TREE_NAME
from tkm.kube import ObjectMeta
from tkm.oci.reference import DIGEST

_FROM_KUBELET = "csi.storage.k8s.io/"
_MAX_TREES = 64
_ATTRIBUTES = (
    "cacheName",
    "tree",
    "trees",
    "waitTimeout",
    "required",
    "mountPath",
    "digest",
    "gpu",
    "images",
    "optional",
    "copy",
    "gpus",
)


class BadRequest(TkmError):
    reason = "InvalidVolume"


class AmbiguousMountPath(TkmError):
    reason = "AmbiguousMountPath"


@dataclass(frozen=True)
class VolumeRequest:
    volume_id: str
    target: Path
    pod_name: str
    namespace: str
    pod_uid: str
    attributes: Mapping[str, str]
    """The attributes as the pod's author wrote them. They are untrusted input."""
    wait: float
    required: bool
    room_for_copies: int | None = None
    """For an emptyDir, the most bytes that the agent may copy into all of the pod's volumes."""
    sub_paths: frozenset[str] = frozenset()
    """For an emptyDir, the directories in it that containers mount."""

    @property
    def cache_name(self) -> str:
        return self.attributes["cacheName"]

    @property
    def trees(self) -> dict[str, str] | None:
        return trees_in(self.attributes)

    @property
    def optional(self) -> bool:
        """True if the image may lack the tree without the pod getting a warning."""
        return self.attributes.get("optional", "").lower() == "true"

    @property
    def pod(self) -> Pod:
        return Pod(metadata=ObjectMeta(name=self.pod_name, namespace=self.namespace, uid=self.pod_uid))

    @property
    def unknown_attributes(self) -> list[str]:
        """Unknown attributes cause only a warning, since a newer operator may add some during an upgrade."""
        return sorted(self.attributes.keys() - _ATTRIBUTES)


def trees_in(attributes: Mapping[str, str]) -> dict[str, str] | None:
    """Parses the `trees` attribute, or returns None for a volume of one tree.

    Each name maps to the path at which containers see that tree, or to "" if it is below the volume's mount path.
    """
    if "trees" not in attributes:
        return None
    parts = (each.strip().partition("=") for each in attributes["trees"].split(",") if each.strip())
    return {name: path for name, _, path in parts}


def checked_target(volume_id: str, target: str) -> Path:
    if not volume_id or not target:
        raise BadRequest("a volume needs a volume_id and a target_path")
    if not target.startswith("/") or "\0" in target or posixpath.normpath(target).count("/") < 2:
        raise BadRequest(f"the target_path {target!r} is not an absolute path below a directory")
    return Path(posixpath.normpath(target))


def parse_request(volume_id: str, target: str, context: Mapping[str, str]) -> VolumeRequest:
    """Parses the kubelet's request for a CSI volume."""
    attributes = {name: value for name, value in context.items() if not name.startswith(_FROM_KUBELET)}
    pod_name, namespace, uid = (context.get(f"{_FROM_KUBELET}pod.{part}", "") for part in ("name", "namespace", "uid"))
    if not namespace:
        raise BadRequest("the request names no pod: the CSIDriver csi.tkm.io needs podInfoOnMount: true")
    return request_for(volume_id, target, ObjectMeta(name=pod_name, namespace=namespace, uid=uid), attributes)


def request_for(volume_id: str, target: str, pod: ObjectMeta, attributes: Mapping[str, str]) -> VolumeRequest:
    if not attributes.get("cacheName"):
        raise BadRequest("volumeAttributes needs cacheName, the name of a TritonKernelCache")
    for name in ("required", "copy"):
        if (value := attributes.get(name, "false").lower()) not in ("true", "false"):
            raise BadRequest(f'volumeAttributes.{name} is {value!r}: write "true" or "false"')
    if not attributes.get("mountPath", "/").startswith("/") or len(attributes.get("mountPath", "")) > 1024:
        raise BadRequest("volumeAttributes.mountPath must be the absolute path at which containers mount the volume")
    if (trees := trees_in(attributes)) is not None and (
        "tree" in attributes
        or len(trees) > _MAX_TREES
        or not all(re.fullmatch(rf"{TREE_NAME}=(/.{{0,1023}})?", f"{name}={path}") for name, path in trees.items())
    ):
        raise BadRequest(
            f"volumeAttributes.trees must list at most {_MAX_TREES} trees, as in sglang,flashinfer=/root, "
            "and cannot be used together with tree"
        )
    if "digest" in attributes and not re.fullmatch(DIGEST, attributes["digest"]):
        raise BadRequest("volumeAttributes.digest must be one of the digests in the cache's status.revisions")
    try:
        wait = seconds(attributes.get("waitTimeout", "30s"))
    except ValueError as error:
        raise BadRequest(f"volumeAttributes.waitTimeout: {error}") from None
    path = checked_target(volume_id, target)
    required = attributes.get("required", "").lower() == "true"
    return VolumeRequest(volume_id, path, pod.name, pod.namespace or "", pod.uid, attributes, wait, required)


def mount_path_in(pod: Pod, request: VolumeRequest) -> str:
    """Returns the path at which the pod's containers mount the volume."""
    volume = volume_name(request.target)
    containers = (*pod.spec.init_containers, *pod.spec.containers)
    mounts = [mount for container in containers for mount in container.volume_mounts if mount.name == volume]
    paths = sorted({posixpath.normpath(posixpath.join("/", mount.mount_path)) for mount in mounts})
    if any(mount.sub_path or mount.sub_path_expr for mount in mounts):
        raise AmbiguousMountPath(f"the volume {volume} is mounted with a subPath: mount it whole")
    if len(paths) != 1:
        where = " and ".join(paths) or "no path"
        raise AmbiguousMountPath(
            f"the volume {volume} is mounted at {where}: use one volume for each path, or set mountPath"
        )
    return paths[0]
