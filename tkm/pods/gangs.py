"""What the controllers of multi-pod workloads write into a pod, and which pods start together. It does no I/O."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from tkm.kube import ObjectMeta
from tkm.pods.containers import Json, stated_variable

LWS = "leaderworkerset.sigs.k8s.io"
_RAY = "ray.io/is-ray-node"
_RENDEZVOUS = ("RANK", "MASTER_ADDR", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_RDZV_ENDPOINT", "PET_RDZV_ID")

PER_POD_VARIABLES: Mapping[str, tuple[str, ...]] = {
    "batch.kubernetes.io/job-name": ("JOB_COMPLETION_INDEX",),
    "jobset.sigs.k8s.io/jobset-name": (*_RENDEZVOUS, "JAX_COORDINATOR_ADDRESS", "KUBEFLOW_TRAINER_SERVER_URL"),
    f"{LWS}/name": ("LWS_WORKER_INDEX", "LWS_LEADER_ADDRESS"),
    "training.kubeflow.org/operator-name": _RENDEZVOUS,
    _RAY: (
        "FQ_RAY_IP",
        "RAY_IP",
        "RAY_ADDRESS",
        "RAY_AUTH_TOKEN",
        "RAY_USAGE_STATS_EXTRA_TAGS",
        "RAY_external_storage_namespace",
        "KUBERAY_GEN_RAY_START_CMD",
    ),
    "volcano.sh/job-name": (*_RENDEZVOUS, "V[CK]_TASK_INDEX", "VC_*_HOSTS", "VC_*_NUM", "TF_CONFIG", "MPI_HOST"),
    "serving.knative.dev/revision": ("K_REVISION", "K_CONFIGURATION", "K_SERVICE"),
}
"""By a label that marks a controller's pods, the variables that differ between them or between runs.

Those that state the number of ranks are not listed, because code is compiled for that number.
"""
FROM_WEBHOOKS = ("OTEL_RESOURCE_ATTRIBUTES*", "OTEL_SERVICE_NAME")
"""OpenTelemetry's operator writes the names of the pod and its owners into these."""

_GANG_LABELS = (
    f"{LWS}/group-key",
    "jobset.sigs.k8s.io/jobset-uid",
    "training.kubeflow.org/job-name",
    "ray.io/cluster",
    "volcano.sh/job-name",
    "kueue.x-k8s.io/pod-group-name",
)
_RAYS_OWN_FLAGS = re.compile(r"(?<=\s)--(address|memory|num-cpus)=\S+")


class Gang(NamedTuple):
    """Pods whose ranks may wait for each other while they compile."""

    name: str
    size: int | None
    """The number of pods, if they state it."""


def gang_of(metadata: ObjectMeta, container: Json) -> Gang | None:
    owner = next((each for each in metadata.owner_references if each.controller), None)
    name = next((f"{label}={metadata.labels[label]}" for label in _GANG_LABELS if label in metadata.labels), None)
    is_indexed = "batch.kubernetes.io/job-completion-index" in metadata.annotations
    if name is None and owner and (owner.kind == "StatefulSet" or is_indexed):
        name = owner.uid
    # An elastic job states its least and its greatest size.
    stated = metadata.annotations.get(f"{LWS}/size") or (stated_variable(container, "PET_NNODES") or "").split(":")[0]
    size = int(stated) if re.fullmatch("[0-9]{1,6}", stated) else None
    return Gang(name[:253], size) if name and size != 1 else None


def without_per_run_flags(metadata: ObjectMeta, argument: str) -> str:
    """KubeRay puts the head's address and the container's resources into the command line that it generates."""
    before, start, flags = argument.partition("ray start ")
    return before + start + _RAYS_OWN_FLAGS.sub("", flags) if _RAY in metadata.labels else argument
