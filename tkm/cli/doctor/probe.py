"""Proves the whole way of an entry, with a short pod that teaches and one that reads."""

import asyncio
import contextlib
import os
from typing import Any

from tkm.api import CacheSpec, TritonKernelCache, TritonKernelCacheNodeStatus
from tkm.api.names import LEARN_LABEL
from tkm.cli.doctor.finding import Finding
from tkm.cli.doctor.installation import Installation, OwnPod
from tkm.kube import ApiError, NotFound, ObjectMeta

_STEP_SECONDS = 90
_SCRIPT = """
file=${NUMBA_CACHE_DIR:?the pod got no cache}/probe
mkdir -p "$NUMBA_CACHE_DIR"
if [ "$ROLE" = teacher ]; then sleep 3; echo taught >"$file"; sleep 3; exit; fi
for second in $(seq 30); do grep -qs taught "$file" && exit; sleep 1; done
exit 1
"""


def probe_pod(name: str, cache: str, image: str, node: str | None, role: str = "teacher") -> dict[str, Any]:
    """The role comes from an annotation, so that both pods have the same spec."""
    container = {
        "name": "probe",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-ec", _SCRIPT],
        "env": [{"name": "ROLE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.annotations['role']"}}}],
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "200m", "memory": "32Mi"}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    spec: dict[str, Any] = {
        "containers": [container],
        "restartPolicy": "Never",
        "nodeName": node,
        "tolerations": [{"operator": "Exists"}],
    }
    spec["securityContext"] = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    return {"metadata": {"name": name, "labels": {LEARN_LABEL: cache}, "annotations": {"role": role}}, "spec": spec}


async def teach_and_read(tkm: Installation) -> list[Finding]:
    """The pods run TKM's own image beside an agent, so they need no GPU and no pull."""
    with_gpus = {each.key.name for each in await tkm.client.list(TritonKernelCacheNodeStatus) if each.status.gpus}
    agents = [pod for pod in await tkm.pods("agent") if pod.is_ready]
    if not (agent := max(agents, key=lambda pod: pod.spec["nodeName"] in with_gpus, default=None)):
        return [Finding("failed", "no agent is ready, so no pod can teach", "see the check named agents")]
    name, node, step = f"tkm-doctor-{os.urandom(3).hex()}", agent.spec["nodeName"], "the teacher did not finish"
    try:
        await _run(tkm, probe_pod(f"{name}-teacher", name, agent.image, node))
        step = "the cache did not learn what the teacher wrote"
        async with asyncio.timeout(_STEP_SECONDS):
            while not await _has_learned(tkm, name):  # noqa: ASYNC110
                await asyncio.sleep(0.5)
        step = "the reader did not get what was learned"
        await _run(tkm, probe_pod(f"{name}-reader", name, agent.image, node, "reader"))
    except (TimeoutError, _StepFailed, ApiError) as error:
        fix = f"see `kubectl get events -n {tkm.namespace}`, and the log of {agent.key}"
        return [Finding("failed", f"{step}: {str(error) or f'it took more than {_STEP_SECONDS} s'}", fix)]
    finally:
        with contextlib.suppress(ApiError):
            await tkm.client.delete_all(OwnPod, namespace=tkm.namespace, labels={LEARN_LABEL: name})
            await tkm.client.delete(
                TritonKernelCache(metadata=ObjectMeta(name=name, namespace=tkm.namespace), spec=CacheSpec())
            )
    return [Finding("ok", f"a pod on {node} taught a cache, and the next pod got that")]


class _StepFailed(Exception):
    pass


async def _run(tkm: Installation, pod: dict[str, Any]) -> None:
    await tkm.client.request("POST", f"/api/v1/namespaces/{tkm.namespace}/pods", pod)
    async with asyncio.timeout(_STEP_SECONDS):
        while (
            now := await tkm.client.get(OwnPod, pod["metadata"]["name"], namespace=tkm.namespace)
        ).status.phase != "Succeeded":
            if now.status.phase == "Failed":
                raise _StepFailed(" ".join([line async for line in tkm.client.logs(now)]) or "its pod failed")
            await asyncio.sleep(0.5)


async def _has_learned(tkm: Installation, name: str) -> bool:
    try:
        cache = await tkm.client.get(TritonKernelCache, name, namespace=tkm.namespace)
    except NotFound:
        return False
    if (learning := cache.condition("Learning")) and learning.reason in ("HubDown", "HubFailed", "NotAllowed"):
        raise _StepFailed(learning.message)
    return bool(cache.status and cache.status.learned and cache.status.learned.entries)
