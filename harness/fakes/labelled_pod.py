"""Runs a labelled pod on a real agent. The webhook's code edits the spec, and this module acts as the kubelet."""

from dataclasses import dataclass

from harness.fakes.container import Container
from tkm._config import Config
from tkm.api import TritonKernelCacheDelivery, TritonKernelCacheReport
from tkm.api.names import delivery_name
from tkm.pods.helper import Helper
from tkm.pods.injection import PodOptions, inject
from tkm.testing import eventually


@dataclass
class LabelledPod:
    client: object
    metadata: dict
    volumes: dict
    container: Container
    warnings: list

    @classmethod
    async def start(cls, client, agent, cache, name, files, kept=(), **container):
        """Creates the pod and publishes its volumes. The fields in `container` are added to its container's spec."""
        namespace = cache.metadata.namespace
        delivery = await client.get(TritonKernelCacheDelivery, delivery_name(cache.key))
        spec = {"containers": [main := {"name": "main", "image": "app", **container}]}
        helper = Helper.like_this_process("tkm", Config.model_validate(agent.config or {}))
        warnings = inject(spec, cache.metadata.name, PodOptions.of({}, "csi", []), cache, delivery.spec, helper)
        pod = {"metadata": {"name": name}, "spec": spec}
        metadata = (await client.request("POST", f"/api/v1/namespaces/{namespace}/pods", pod))["metadata"]
        volumes = {}
        for each in spec["volumes"]:
            attributes = dict(each["csi"]["volumeAttributes"])
            identity = {"namespace": namespace, "pod": name, "pod_uid": metadata["uid"], "name": each["name"]}
            volumes[each["name"]] = await agent.volume(attributes.pop("cacheName"), **identity, **attributes).publish()
        mounts = {
            each["mountPath"]: volumes[each["name"]].path / each.get("subPath", "") for each in main["volumeMounts"]
        }
        for source in mounts.values():
            source.mkdir(parents=True, exist_ok=True)
        variables = {each["name"]: each["value"] for each in main["env"]}
        return cls(client, metadata, volumes, Container(files, variables, mounts, kept), warnings)

    async def end(self):
        """Unpublishes the pod's volumes, and returns the agent's final report."""
        for volume in self.volumes.values():
            await volume.unpublish()

        async def last_report():
            uid, namespace = self.metadata["uid"], self.metadata["namespace"]
            status = (await self.client.get(TritonKernelCacheReport, uid, namespace=namespace)).status
            return not status.active and status

        return await eventually(last_report, timeout=60)
