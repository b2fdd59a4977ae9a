"""Gives the hub a persistent volume wherever the cluster has a default storage class.

No manifest can depend on that, and Helm, OLM and GitOps tools would undo a change to the hub's Deployment. So the
operator creates the claim, and its webhook puts it into the hub's pod in place of the emptyDir.
"""

import contextlib
import time
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, Literal

from tkm._config import Config
from tkm.api.core import AgentPod
from tkm.api.learning import TritonKernelCacheLearning as Learning
from tkm.api.names import HUB_LABELS
from tkm.informers import Cache, Scope
from tkm.kube import AlreadyExists, Key, KubeError, Model, ObjectMeta, Resource
from tkm.runtime import Admission, Backoff, Context, Controller, Manager, Requeue, Webhook, changed

CLAIM = "tkm-hub"
BINDING_SECONDS = 300
"""A storage class may have no working provisioner. After this long, the hub runs without the claim."""

_GIVEN_UP = "tkm.io/not-bound"
_ADDED = "tkm.io/claim-added"
_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"
_RESTARTS = Backoff(first=30, limit=86400)
"""If the webhook cannot be reached, a new pod lacks the claim too."""
_GROUP = 65532


class _ClaimStatus(Model):
    phase: str = "Pending"


class Claim(Resource, api_version="v1", kind="PersistentVolumeClaim"):
    spec: Mapping[str, Any] = {}
    status: _ClaimStatus | None = None

    @property
    def is_bound(self) -> bool:
        return self.status is not None and self.status.phase == "Bound"

    @property
    def is_usable(self) -> bool:
        return not self.metadata.deletion_timestamp and (self.is_bound or _GIVEN_UP not in self.metadata.annotations)


class StorageClass(Resource, api_version="storage.k8s.io/v1", namespaced=False):
    @property
    def is_default(self) -> bool:
        return any(self.metadata.annotations.get(each) == "true" for each in _DEFAULT_CLASS)


class _Volumes(Model):
    volumes: tuple[Mapping[str, Any], ...] = ()


class _PodVolumes(Resource, api_version="v1", kind="Pod"):
    spec: _Volumes = _Volumes()

    @property
    def has_empty_dir(self) -> bool:
        return any(each["name"] == "data" and "emptyDir" in each for each in self.spec.volumes)


class HubPod(AgentPod):
    pass


def scope_of_claim(namespace: str) -> Scope:
    return Scope(namespace=namespace, fields={"metadata.name": CLAIM})


def why_no_volume(config: Config, claim: Claim | None, classes: Iterable[StorageClass]) -> str:
    if claim and not claim.is_usable:
        return f"the claim {claim.key} was not bound in {BINDING_SECONDS} s (see its Events, and delete it to retry)"
    if claim:
        return f"the hub has yet to restart with the claim {claim.key}"
    if not config.learning.create_claim:
        return "learning.createClaim is false"
    if not any(each.is_default for each in classes):
        return "the cluster has no default storage class, and learning.repository is not set"
    return f"the claim {CLAIM} does not exist yet: see the Events of the hub's pod"


def next_step(
    has_empty_dir: bool, was_given_claim: bool, age: float, claim: Claim | None
) -> Literal["restart", "give up"] | None:
    """Decides about one pod of the hub. A pod whose manifest names a claim itself is left alone."""
    if not (claim and claim.is_usable):
        return "restart" if was_given_claim else None
    if was_given_claim and not claim.is_bound and age > BINDING_SECONDS:
        return "give up"
    return "restart" if has_empty_dir else None


def hub_volume_controller(config: Config, namespace: str) -> Controller[Any]:
    restarts, restart_at = 0, 0.0

    async def reconcile(pod: _PodVolumes, ctx: Context) -> Requeue | None:
        nonlocal restarts, restart_at
        claim, was_given_claim = ctx.cache.get(Claim, CLAIM, namespace=namespace), _ADDED in pod.metadata.annotations
        if pod.metadata.deletion_timestamp:
            return None
        if claim is None and pod.has_empty_dir and _needs_claim(config, ctx.cache):
            return await _create_claim(pod, config.learning.claim_size, ctx)
        age = (datetime.now(UTC) - (pod.metadata.creation_timestamp or datetime.now(UTC))).total_seconds()
        step = next_step(pod.has_empty_dir, was_given_claim, age, claim)
        if claim and step == "give up":
            ctx.event(claim, "NotBound", f"not bound in {BINDING_SECONDS} s, so the hub runs without it", warning=True)
            await ctx.client.patch(claim, {"metadata": {"annotations": {_GIVEN_UP: "true"}}})
        elif step == "restart":
            if pod.has_empty_dir and (wait := restart_at - time.monotonic()) > 0:
                return Requeue(after=wait)
            restarts += pod.has_empty_dir
            restart_at = time.monotonic() + _RESTARTS.after(max(restarts, 1))
            ctx.log.info("restarting the hub", with_claim=pod.has_empty_dir)
            await ctx.client.delete(pod)
        elif was_given_claim:
            restarts, restart_at = 0, 0.0
            return None if claim and claim.is_bound else Requeue(after=BINDING_SECONDS - age + 1)
        return None

    def hub_pods(_: Resource, cluster: Cache) -> list[Key]:
        return [pod.key for pod in cluster.list(_PodVolumes)]

    return (
        Controller(_PodVolumes, reconcile, name="tkm-hub-volume", scope=Scope(namespace=namespace, labels=HUB_LABELS))
        .watches(Claim, hub_pods, scope=scope_of_claim(namespace))
        .watches(StorageClass, hub_pods)
        .watches(Learning, hub_pods, when=changed(lambda each: each.metadata.uid))
    )


def _needs_claim(config: Config, cluster: Cache) -> bool:
    """An installation in which no cache learns pays for no volume."""
    is_wanted = config.learning.create_claim and not config.learning.repository and bool(cluster.list(Learning))
    return is_wanted and any(each.is_default for each in cluster.list(StorageClass))


async def _create_claim(hub: Resource, size: int, ctx: Context) -> Requeue | None:
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": str(size)}}}
    metadata = ObjectMeta(name=CLAIM, namespace=hub.metadata.namespace, labels=HUB_LABELS)
    try:
        with contextlib.suppress(AlreadyExists):
            await ctx.client.create(Claim(metadata=metadata, spec=spec))
    except KubeError as error:
        ctx.event(hub, "NoClaim", f"cannot create the claim {CLAIM}: {error}", warning=True)
        return Requeue(after=60)
    return None


def hub_volume_webhook(manager: Manager, namespace: str) -> Webhook[Any]:
    async def admit(request: Admission[_PodVolumes]) -> None:
        if request.namespace != namespace or not request.object.has_empty_dir:
            return
        # A replica's cache may not yet have the claim that the leader has just created.
        claims = await manager.client.list(Claim, namespace=namespace, fields={"metadata.name": CLAIM})
        if any(claim.is_usable for claim in claims):
            spec, claimed = request.draft["spec"], {"name": "data", "persistentVolumeClaim": {"claimName": CLAIM}}
            spec["volumes"] = [claimed if each["name"] == "data" else each for each in spec["volumes"]]
            spec["containers"][0].setdefault("env", []).append({"name": "TKM_DURABLE", "value": "true"})
            # OpenShift has already assigned a group of its own.
            spec["securityContext"] = {"fsGroup": _GROUP, **spec.get("securityContext", {})}
            request.draft["metadata"].setdefault("annotations", {})[_ADDED] = CLAIM

    return Webhook("/mutate-hub", _PodVolumes, admit, fail_open=True)
