"""Discovers GPUs from a Node's labels, annotations and capacity."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from tkm._common.errors import TkmError
from tkm.caches.targets import Gpu, parse_gpu

if TYPE_CHECKING:
    from tkm.api.core import Node

SIMULATED = "tkm.io/simulated-gpus"

_KIND_GPU_SIM = {"nvidia.com/gpu.present": "cuda:90", "rocm.amd.com/gpu.present": "hip:gfx942"}
_EARLY_LABELS = (
    "nvidia.com/gpu.present",
    "feature.node.kubernetes.io/amd-gpu",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "kubernetes.azure.com/accelerator",
)
"""Labels that a GPU node has before its driver is installed."""
_GPU_RESOURCE = re.compile(r"nvidia\.com/(gpu|mig-).*|amd\.com/(gpu|.px_nps\d)")


def discover(node: Node | None) -> list[Gpu]:
    """Reads the labels of NVIDIA's GPU Feature Discovery, which are the only labels that state an architecture."""
    labels = {key.removeprefix("nvidia.com/"): value for key, value in (node.metadata.labels if node else {}).items()}
    arch = labels.get("gpu.compute.major", "") + labels.get("gpu.compute.minor", "")
    if not (arch.isdecimal() and len(arch) > 1):
        raise TkmError("the node has no labels from GPU Feature Discovery")
    # With mixed MIG the label names the card, and a pod may get any of its slices.
    product = None if labels.get("mig.strategy") == "mixed" else labels.get("gpu.product", "").removesuffix("-SHARED")
    major = labels.get("cuda.runtime-version.major") or labels.get("cuda.runtime.major", "")
    minor = labels.get("cuda.runtime-version.minor") or labels.get("cuda.runtime.minor", "0")
    return [Gpu("cuda", arch, 32, product or None, f"{major}.{minor}" if major.isdecimal() else None)]


def simulated(node: Node | None) -> list[Gpu]:
    if node is None:
        return []
    by_label = (gpu for label, gpu in _KIND_GPU_SIM.items() if node.metadata.labels.get(label) == "true")
    written = node.metadata.annotations.get(SIMULATED) or ",".join(by_label)
    return [parse_gpu(each) for each in written.split(",") if each.strip()]


def advertises_gpus(node: Node | None) -> bool:
    capacity = node.status.capacity if node else {}
    return any(_GPU_RESOURCE.fullmatch(name) and amount != "0" for name, amount in capacity.items())


def expects_gpus(node: Node | None) -> bool:
    """Returns True if the node has GPUs, even if their driver is not installed yet."""
    labels = node.metadata.labels if node else {}
    return advertises_gpus(node) or any(labels.get(name, "false") != "false" for name in _EARLY_LABELS)
