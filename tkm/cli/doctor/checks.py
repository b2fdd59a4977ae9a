"""The checks of `tkm doctor`. None of them changes anything."""

import re
from collections.abc import Awaitable, Callable

from tkm._config import BadConfig
from tkm.api import TritonKernelCache, TritonKernelCacheCluster, TritonKernelCacheNodeStatus, crds
from tkm.api.cache import AnyCache
from tkm.api.core import Node
from tkm.api.names import API_VERSION, LEARN_LABEL
from tkm.cli.doctor.finding import Finding, some_of
from tkm.cli.doctor.installation import Installation, OwnPod
from tkm.cli.doctor.probe import probe_pod
from tkm.controllers.learning.decisions import LearningPolicy
from tkm.controllers.learning.hub_volume import Claim, StorageClass, why_no_volume
from tkm.gpus.labels import SIMULATED, expects_gpus
from tkm.kube import ApiError, NotFound, Resource

_OLDEST_KUBERNETES = 1, 32
_POLICIES = "tkm-build-author", "tkm-output-author"
_APPLY_AGAIN = "apply the manifests of one release again, or run `helm upgrade`"


class _Binding(
    Resource, api_version="admissionregistration.k8s.io/v1", kind="ValidatingAdmissionPolicyBinding", namespaced=False
):
    pass


async def _installation(tkm: Installation) -> list[Finding]:
    try:
        served = {each["name"] for each in (await tkm.client.request("GET", f"/apis/{API_VERSION}"))["resources"]}
    except NotFound:
        return [Finding("failed", "TKM is not installed in this cluster", "check kubectl's context, or install it")]
    if missing := {crd["spec"]["names"]["plural"] for crd in crds()} - served:
        return [Finding("failed", f"these CRDs are missing: {some_of(missing)}", _APPLY_AGAIN)]
    return [Finding("ok", "every CRD is installed")]


async def _versions(tkm: Installation) -> list[Finding]:
    version = (await tkm.client.request("GET", "/version"))["gitVersion"]
    images = {pod.image for component in ("operator", "hub", "agent") for pod in await tkm.pods(component)}
    found = []
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_KUBERNETES:
        found.append(Finding("failed", f"Kubernetes is {version}, and TKM needs 1.32", "upgrade the cluster"))
    if len(images) > 1:
        found.append(Finding("failed", f"TKM's pods run {some_of(images)}", f"wait for the rollout, or {_APPLY_AGAIN}"))
    return found or [Finding("ok", f"Kubernetes {version}, and {some_of(images) or 'no pod of TKM'}")]


def _readiness(component: str, pods: list[OwnPod]) -> Finding:
    if ready := sum(pod.is_ready for pod in pods):
        return Finding("ok", f"{ready} of {len(pods)} pods are ready")
    if not pods:
        return Finding("failed", f"no pod of the {component} exists", f"scale its Deployment up, or {_APPLY_AGAIN}")
    fix = f"see `kubectl describe pod -n {pods[0].key.namespace} {pods[0].key.name}`, and the pod's log"
    return Finding("failed", f"the {component} is not ready: {pods[0].why_not_ready}", fix)


async def _operator(tkm: Installation) -> list[Finding]:
    return [_readiness("operator", await tkm.pods("operator"))]


async def _webhook(tkm: Installation) -> list[Finding]:
    pod = probe_pod("tkm-doctor", "tkm-doctor", "tkm", None)
    try:
        admitted = await tkm.client.request("POST", f"/api/v1/namespaces/{tkm.namespace}/pods?dryRun=All", pod)
    except ApiError as error:
        return [
            Finding("unknown", f"a dry run of a pod was refused: {error.message}", "name another namespace with -n")
        ]
    if any(each["name"].startswith("tkm-") for each in admitted["spec"].get("volumes", ())):
        return [Finding("ok", f"a pod with {LEARN_LABEL} in {tkm.namespace} gets its volumes")]
    fix = (
        "check that tkm-operator-mutating-webhook-configuration exists, and that the API server may reach port 9443 of "
        "the operator's pods. The webhook leaves out kube-system and TKM's own namespace"
    )
    return [Finding("failed", f"a pod with {LEARN_LABEL} in {tkm.namespace} gets no cache", fix)]


async def _gpu_nodes(tkm: Installation) -> set[str]:
    nodes = await tkm.client.list(Node)
    return {node.key.name for node in nodes if expects_gpus(node) or SIMULATED in node.metadata.annotations}


async def _agents(tkm: Installation) -> list[Finding]:
    nodes, pods = await _gpu_nodes(tkm), await tkm.pods("agent")
    if not (pods or await tkm.pods("hub")):
        return [Finding("warning", "no agent runs, so caches cannot learn", "install TKM with its agents")]
    if lacking := nodes - {pod.spec.get("nodeName") for pod in pods if pod.is_ready}:
        fix = "see `kubectl describe daemonset tkm-agent`: check its selector, its tolerations and Pod Security"
        return [Finding("failed", f"these GPU nodes have no ready agent: {some_of(lacking)}", fix)]
    return [Finding("ok", f"each of the {len(nodes)} GPU nodes has a ready agent")]


async def _gpus(tkm: Installation) -> list[Finding]:
    nodes = await _gpu_nodes(tkm)
    reports = {each.key.name: each.status for each in await tkm.client.list(TritonKernelCacheNodeStatus)}
    if blind := {name for name in nodes & reports.keys() if not reports[name].gpus}:
        why = reports[min(blind)].gpu_problem or "it has no driver yet"
        fix = "wait for the GPU's driver, or add the driver's root to agent.driverRoots in the configuration"
        return [Finding("failed", f"the agent has found no GPU on {some_of(blind)}: {why}", fix)]
    if kinds := {str(gpu) for report in reports.values() for gpu in report.gpus}:
        return [Finding("ok", f"the agents have found {some_of(kinds)}")]
    return [Finding("warning", "no node has a GPU now", "run this again once the pool has a node")]


async def _hub(tkm: Installation) -> list[Finding]:
    if not (pods := await tkm.pods("hub")) and not await tkm.pods("agent"):
        return []
    if (ready := _readiness("hub", pods)).state != "ok":
        return [ready]
    conditions = (cache.condition("Learning") for cache in await tkm.client.list(TritonKernelCache))
    if problem := next((each.message for each in conditions if each and each.reason == "HubFailed"), None):
        return [Finding("failed", problem, "free or enlarge its volume, or check learning.repository and its Secret")]
    try:
        config = await tkm.config()
    except BadConfig:
        return [ready]
    if config.learning.repository or "persistentVolumeClaim" in pods[0].volume("data"):
        return [Finding("ok", f"it is ready, and keeps what is learned in {config.learning.repository or 'its claim'}")]
    claims = await tkm.client.list(Claim, namespace=pods[0].key.namespace, fields={"metadata.name": "tkm-hub"})
    classes = await tkm.client.list(StorageClass)
    if not claims and config.learning.create_claim and any(each.is_default for each in classes):
        return [Finding("ok", "it is ready, and gets a claim once a cache learns")]
    why = why_no_volume(config, next(iter(claims), None), classes)
    return [Finding("warning", f"it is not durable: {why}", "add a default storage class, or set learning.repository")]


async def _policy(tkm: Installation) -> list[Finding]:
    found = []
    try:
        if refusal := LearningPolicy(await tkm.config()).refusal(tkm.namespace):
            found.append(Finding("failed", *refusal.split(": ", 1)))
    except BadConfig as error:
        problem = str(error).partition("config.yaml")[2].lstrip(": ")
        found.append(Finding("failed", f"the configuration is invalid: {problem}", "correct config.yaml"))
    if missing := set(_POLICIES) - {each.key.name for each in await tkm.client.list(_Binding)}:
        found.append(Finding("failed", f"these admission policies are not bound: {some_of(missing)}", _APPLY_AGAIN))
    return found or [Finding("ok", f"{tkm.namespace} may learn, and the admission policies are bound")]


async def _registry(tkm: Installation) -> list[Finding]:
    caches: list[AnyCache] = [
        *await tkm.client.list(TritonKernelCache),
        *await tkm.client.list(TritonKernelCacheCluster),
    ]
    fix = "check the image's name, its Secret, its signers, and the CA and the proxy in TKM's configuration"
    found = [
        Finding("failed", f"the cache {cache.key} has {each.reason}: {each.message}", fix)
        for cache in caches
        for each in filter(None, (cache.condition("Degraded"), cache.condition("Exported")))
        if each.holds == (each.type == "Degraded") and each.reason != "Exporting"
    ]
    return found or [Finding("ok", f"{sum(bool(cache.spec.cache_image) for cache in caches)} caches have their images")]


CHECKS: dict[str, Callable[[Installation], Awaitable[list[Finding]]]] = {
    "installation": _installation,
    "versions": _versions,
    "operator": _operator,
    "webhook": _webhook,
    "agents": _agents,
    "gpus": _gpus,
    "hub": _hub,
    "policy": _policy,
    "registry": _registry,
}
