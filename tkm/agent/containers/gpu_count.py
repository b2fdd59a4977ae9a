"""Counts a container's GPUs, by which the time that it saves or spends is multiplied."""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import Any

from tkm.agent.containers.description import Description
from tkm.agent.volumes.record import Volume
from tkm.kube import Client, KubeError, NotFound
from tkm.pods.containers import gpu_count

_VERSIONS = "v1", "v1beta1"
"""Kubernetes serves the first from 1.34."""


async def gpus_of(client: Client, description: Description) -> int:
    if not description.host.gpus:
        return 0
    pod, devices = description.pod, set[tuple[str, ...]]()
    claims = (*pod.spec.get("resourceClaims", ()), *pod.status.resource_claim_statuses)
    names = {each["name"]: each.get("resourceClaimName") for each in claims}
    for used in (
        each for container in description.containers for each in container.get("resources", {}).get("claims", ())
    ):
        claim = await _claim(client, pod.metadata.namespace or "", names.get(used["name"]))
        devices.update(
            (each["driver"], each["pool"], each["device"])
            for each in claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ())
            if "gpu" in each["driver"] and used.get("request") in (None, each["request"].partition("/")[0])
        )
    return len(devices) + sum(gpu_count(dict(each)) for each in description.containers)


def gpus_implied_by(volume: Volume, description: Description) -> int:
    """A container that runs Triton's kernels uses a GPU, even if it has asked for none."""
    return int(volume.attributes.get("tree") == "triton" and bool(description.host.gpus))


async def _claim(client: Client, namespace: str, name: str | None) -> Mapping[str, Any]:
    """The container's cache waits for this, so it gives up soon."""
    with contextlib.suppress(KubeError, TimeoutError):
        async with asyncio.timeout(1):
            for version in _VERSIONS if name else ():
                with contextlib.suppress(NotFound):
                    path = f"/apis/resource.k8s.io/{version}/namespaces/{namespace}/resourceclaims/{name}"
                    return dict(await client.request("GET", path))
    return {}
