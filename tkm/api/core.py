"""Partial models of Kubernetes' built-in kinds, with only the fields that TKM reads."""

import base64
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from tkm._common.text import decode
from tkm.kube import Client, Condition, KubeError, Model, ObjectMeta, Resource, Time, find_condition
from tkm.oci.credentials import BadCredentials, DockerConfig

DOCKER_CONFIG_JSON = "kubernetes.io/dockerconfigjson"
DOCKERCFG = "kubernetes.io/dockercfg"


class Namespace(Resource, api_version="v1", namespaced=False):
    pass


class NodeSpec(Model):
    taints: tuple[Mapping[str, Any], ...] = ()


class NodeStatus(Model):
    capacity: Mapping[str, str] = {}


class Node(Resource, api_version="v1", namespaced=False):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class VolumeMount(Model):
    name: str
    mount_path: str
    sub_path: str = ""
    sub_path_expr: str = ""


class Container(Model):
    name: str
    image: str = ""
    volume_mounts: tuple[VolumeMount, ...] = ()


class PodSpec(Model):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    host_users: bool = True
    service_account_name: str = "default"
    restart_policy: str = "Always"


class Pod(Resource, api_version="v1"):
    spec: PodSpec = PodSpec()


async def controller_of(client: Client, pod: Pod) -> Resource | None:
    """Returns a stand-in for the pod's controlling owner, which is enough to record an Event about it."""
    try:
        metadata = (await client.get(Pod, pod.metadata.name, namespace=pod.metadata.namespace)).metadata
    except KubeError:
        return None
    if (owner := next((each for each in metadata.owner_references if each.controller), None)) is None:
        return None

    class Owner(Resource, api_version=owner.api_version, kind=owner.kind):
        pass

    return Owner(metadata=ObjectMeta(name=owner.name, namespace=metadata.namespace, uid=owner.uid))


class Terminated(Model):
    exit_code: int = 0
    reason: str = ""
    message: str = ""
    started_at: Time | None = None
    finished_at: Time | None = None


class Waiting(Model):
    reason: str = ""
    message: str = ""


class Running(Model):
    started_at: Time | None = None


class ContainerState(Model):
    waiting: Waiting | None = None
    running: Running | None = None
    terminated: Terminated | None = None


class ContainerStatus(Model):
    name: str
    restart_count: int = 0
    image_id: Annotated[str, Field(alias="imageID")] = ""
    ready: bool = False
    started: bool = False
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()


class PodStatus(Model):
    phase: str = "Pending"
    reason: str = ""
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[Mapping[str, str], ...] = ()

    @property
    def containers(self) -> dict[str, ContainerStatus]:
        """The statuses of all containers by name, in the order in which they start."""
        return {each.name: each for each in (*self.init_container_statuses, *self.container_statuses)}

    @property
    def awaits_volumes(self) -> bool:
        """True while the pod waits for its volumes or its sandbox. A failed mount shows only in an Event."""
        ready = find_condition(self.conditions, "PodReadyToStartContainers")
        return self.phase == "Pending" and ready is not None and not ready.holds


class Event(Resource, api_version="v1"):
    first_timestamp: Time | None = None
    message: str = ""


async def events_of(client: Client, obj: Resource, reason: str) -> list[Event]:
    """Returns the object's Events with this reason, oldest first: an Event's name ends in its creation time."""
    about = {"involvedObject.uid": obj.metadata.uid, "reason": reason}
    events = await client.list(Event, namespace=obj.metadata.namespace, fields=about)
    return sorted(events, key=lambda event: event.metadata.name)


async def mount_failure(client: Client, pod: Resource, status: PodStatus) -> str | None:
    """Returns the message of the kubelet's latest FailedMount Event, if the pod still waits for its volumes."""
    failures = await events_of(client, pod, "FailedMount") if status.awaits_volumes else []
    return failures[-1].message if failures else None


class _OnNode(Model):
    node_name: str = ""


class _Conditions(Model):
    conditions: tuple[Condition, ...] = ()


class AgentPod(Resource, api_version="v1", kind="Pod"):
    spec: _OnNode = _OnNode()
    status: _Conditions = _Conditions()

    @property
    def live_node(self) -> str | None:
        """The pod's node, if the pod is Ready. Kubernetes also clears Ready when the whole node stops responding."""
        ready = find_condition(self.status.conditions, "Ready")
        return self.spec.node_name if ready and ready.holds else None


class HeartbeatSpec(Model):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: str | None = None


class Heartbeat(Resource, api_version="coordination.k8s.io/v1", kind="Lease"):
    """A Lease that shows that an agent outside the DaemonSet is alive. Its holder is the node's name."""

    spec: HeartbeatSpec = HeartbeatSpec()


class Secret(Resource, api_version="v1"):
    type: str = "Opaque"
    data: Annotated[Mapping[str, str], Field(repr=False)] = {}

    def docker_config(self) -> DockerConfig:
        encoded = self.data.get(".dockerconfigjson") or self.data.get(".dockercfg")
        if encoded is None or self.type not in (DOCKER_CONFIG_JSON, DOCKERCFG):
            raise BadCredentials("it is not a pull secret: create one with `kubectl create secret docker-registry`")
        return DockerConfig.parse(decode(base64.b64decode(encoded)))
