"""Reads which volumes a pod asks the agent to fill. Nothing here does I/O."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from tkm.agent.pod import ATTRIBUTES_BY_VOLUME, NodePod
from tkm.agent.volumes.empty_dirs import empty_dir_path
from tkm.agent.volumes.request import BadRequest, VolumeRequest, request_for
from tkm.api.names import FILL_ANNOTATION
from tkm.kube import Model, parse_quantity

_MAX_VOLUMES = 64
_WAIT_SECONDS = 600.0
"""How long the agent waits for a pull. The pod does not wait, and a late cache still saves its later compilations."""


class _Resources(Model):
    limits: Mapping[str, str] = {}


class _Container(Model):
    resources: _Resources = _Resources()

    @property
    def storage_limit(self) -> int:
        return int(parse_quantity(self.resources.limits.get("ephemeral-storage", "0")))


class _EmptyDir(Model):
    medium: str = ""
    size_limit: str = "0"


class _Volume(Model):
    name: str
    empty_dir: _EmptyDir | None = None


class _Spec(Model):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    volumes: tuple[_Volume, ...] = ()


def fill_requests(pod: NodePod, kubelet_dir: Path) -> list[VolumeRequest]:
    """Parses the annotation, which the pod's author can write too. Raises BadRequest if it is invalid."""
    try:
        wanted = ATTRIBUTES_BY_VOLUME.validate_json(pod.metadata.annotations.get(FILL_ANNOTATION, ""))
    except ValidationError:
        raise BadRequest("it is not a JSON object that maps volumes' names to their attributes") from None
    if len(wanted) > _MAX_VOLUMES:
        raise BadRequest(f"it names more than {_MAX_VOLUMES} volumes")
    spec = _Spec.model_validate(pod.spec)
    # A copy into a volume in memory would count against the agent's own memory limit.
    on_disk = {each.name: each.empty_dir for each in spec.volumes if each.empty_dir and not each.empty_dir.medium}
    if others := sorted(wanted.keys() - on_disk.keys()):
        raise BadRequest(f"the pod has no emptyDir on disk named {others[0][:63]}")
    room = _room_for_copies(spec, [on_disk[name] for name in wanted])
    requests = []
    for name, attributes in wanted.items():
        target = empty_dir_path(kubelet_dir, pod.metadata.uid, name)
        request = request_for(f"fill-{pod.metadata.uid}-{name}", str(target), pod.metadata, attributes)
        mounts = (mount for container in pod.containers_with(name) for mount in container["volumeMounts"])
        parts = frozenset(mount.get("subPath", "") for mount in mounts)
        requests.append(replace(request, wait=_WAIT_SECONDS, required=False, room_for_copies=room, sub_paths=parts))
    return requests


def _room_for_copies(spec: _Spec, volumes: list[_EmptyDir]) -> int:
    """Returns half of the lowest limit at which the kubelet would evict the pod."""
    of_init_containers = max((each.storage_limit for each in spec.init_containers), default=0)
    of_pod = max(sum(each.storage_limit for each in spec.containers), of_init_containers)
    limits = [of_pod, *(int(parse_quantity(volume.size_limit)) for volume in volumes)]
    return min(filter(None, limits), default=sys.maxsize) // 2
