"""The pods on the agent's node. Nothing here does I/O."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from tkm.api.core import PodStatus
from tkm.api.names import CSI_DRIVER, FILL_ANNOTATION, FILL_LABEL
from tkm.informers import Scope
from tkm.kube import Resource, find_condition

ATTRIBUTES_BY_VOLUME = TypeAdapter(dict[str, dict[str, str]])


class NodePod(Resource, api_version="v1", kind="Pod"):
    spec: Mapping[str, Any] = {}
    status: PodStatus = PodStatus()

    def trimmed(self) -> Self:
        """The agent keeps nothing but the name of a pod that has no cache."""
        if self.is_filled or self.cache_volumes:
            return self
        metadata = self.metadata.model_copy(update={"annotations": {}, "labels": {}, "owner_references": ()})
        return type(self)(metadata=metadata)

    @property
    def owner(self) -> str:
        """The workload as people name it, such as deployment/llama. A pod that nothing controls is its own."""
        reference = next((each for each in self.metadata.owner_references if each.controller), None)
        if reference is None:
            return f"pod/{self.metadata.name}"
        name, _, suffix = reference.name.rpartition("-")
        if reference.kind == "ReplicaSet" and suffix == self.metadata.labels.get("pod-template-hash"):
            return f"deployment/{name}"
        return f"{reference.kind.lower()}/{reference.name}"

    @property
    def is_filled(self) -> bool:
        return self.metadata.labels.get(FILL_LABEL) == "true"

    @property
    def cache_volumes(self) -> dict[str, str]:
        """The name of the cache that each of TKM's volumes asks for, by the volume's name."""
        try:
            filled = ATTRIBUTES_BY_VOLUME.validate_json(self.metadata.annotations.get(FILL_ANNOTATION, ""))
        except ValidationError:
            filled = {}
        volumes = (each for each in self.spec.get("volumes", ()) if each.get("csi", {}).get("driver") == CSI_DRIVER)
        mounted = {each["name"]: each["csi"].get("volumeAttributes", {}) for each in volumes}
        return {name: attributes.get("cacheName", "") for name, attributes in (filled | mounted).items()}

    def containers_with(self, volume: str) -> list[dict[str, Any]]:
        """Returns the containers that mount a volume, with the init containers last."""
        containers = (*self.spec.get("containers", ()), *self.spec.get("initContainers", ()))
        return [each for each in containers if any(mount["name"] == volume for mount in each.get("volumeMounts", ()))]

    @property
    def is_being_removed(self) -> bool:
        """True if the pod is deleted, evicted or preempted, so that the end of its containers says nothing of them."""
        disrupted = find_condition(self.status.conditions, "DisruptionTarget")
        return bool(self.metadata.deletion_timestamp or self.status.reason or (disrupted and disrupted.holds))

    @property
    def has_ended(self) -> bool:
        """True once no container will run again. This is known before the kubelet reports the pod's final phase."""
        if self.status.phase in ("Succeeded", "Failed"):
            return True
        statuses = self.status.containers
        ends = [(each, statuses.get(each.get("name", ""))) for each in self.spec.get("containers", ())]
        return bool(ends) and all(
            status and status.state.terminated and not self.may_restart(container, status.state.terminated.exit_code)
            for container, status in ends
        )

    def may_restart(self, container: Mapping[str, Any], exit_code: int) -> bool:
        if self.metadata.deletion_timestamp:
            return False
        policy = container.get("restartPolicy") or self.spec.get("restartPolicy", "Always")
        if policy == "Always" and container in self.spec.get("initContainers", ()) and "restartPolicy" not in container:
            policy = "OnFailure"
        return bool(container.get("restartPolicyRules") or policy == "Always" or (policy == "OnFailure" and exit_code))


def scope_of_pods(node_name: str) -> Scope:
    return Scope(fields={"spec.nodeName": node_name}, transform=NodePod.trimmed)
