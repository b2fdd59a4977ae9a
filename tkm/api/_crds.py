"""The CustomResourceDefinitions of TKM's kinds."""

from typing import Any

from tkm.api.build import TritonKernelCacheBuild
from tkm.api.cache import TritonKernelCache, TritonKernelCacheCluster
from tkm.api.delivery import TritonKernelCacheDelivery
from tkm.api.learning import TritonKernelCacheLearning
from tkm.api.node_access import TritonKernelCacheNodeAccess
from tkm.api.node_status import TritonKernelCacheNodeStatus
from tkm.api.report import TritonKernelCacheReport
from tkm.kube import Column, generate_crd


def _condition(type: str, field: str = "status") -> str:
    return f'.status.conditions[?(@.type=="{type}")].{field}'


_CACHE_COLUMNS = (
    Column("Image", ".spec.cacheImage"),
    Column("Resolved", _condition("Resolved")),
    Column("Verified", _condition("Verified")),
    Column("Ready", _condition("Ready")),
    Column("Reason", _condition("Ready", "reason")),
    Column("Warm", ".status.nodes.ready", "integer"),
    Column("Nodes", ".status.nodes.total", "integer"),
    Column("Pods", ".status.pods.total", "integer"),
    Column("Outdated", ".status.pods.outdated", "integer"),
    Column("Cold", ".status.pods.cold", "integer", wide=True),
    Column("Compiled", ".status.misses.compiled", "integer", wide=True),
    Column("Digest", ".status.digest", wide=True),
    Column("Learned", ".status.learned.entries", "integer", wide=True),
    Column("Up-to-date", _condition("UpToDate")),
)
_BUILD_COLUMNS = (
    Column("Image", ".spec.output.image"),
    Column("Phase", ".status.phase"),
    Column("Reason", _condition("Succeeded", "reason")),
    Column("Digest", ".status.digest", wide=True),
)
_NODE_COLUMNS = (
    Column("Backend", ".status.gpus[0].backend"),
    Column("Arch", ".status.gpus[0].arch"),
    Column("Product", ".status.gpus[0].product"),
    Column("Source", ".status.gpuSource"),
)
_REPORT_COLUMNS = (
    Column("Pod", ".status.pod"),
    Column("Node", ".status.node"),
    Column("Active", ".status.active", "boolean"),
    Column("Compiled", ".status.compiled", "integer"),
)
_DELIVERY_COLUMNS = (Column("Digest", ".spec.revisions[0].digest"), Column("Problem", ".spec.problem", wide=True))


def crds() -> list[dict[str, Any]]:
    """Returns the CustomResourceDefinition of each of TKM's kinds, as JSON."""
    return [
        generate_crd(TritonKernelCache, short_names=["tkc"], categories=["tkm"], columns=_CACHE_COLUMNS),
        generate_crd(TritonKernelCacheCluster, short_names=["tkcc"], categories=["tkm"], columns=_CACHE_COLUMNS),
        generate_crd(TritonKernelCacheBuild, short_names=["tkcb"], categories=["tkm"], columns=_BUILD_COLUMNS),
        generate_crd(TritonKernelCacheNodeStatus, short_names=["tkcns"], columns=_NODE_COLUMNS),
        generate_crd(TritonKernelCacheDelivery, short_names=["tkcd"], columns=_DELIVERY_COLUMNS),
        generate_crd(TritonKernelCacheReport, short_names=["tkcr"], columns=_REPORT_COLUMNS),
        generate_crd(TritonKernelCacheLearning, short_names=["tkcl"], columns=[Column("Hub", ".status.hub.address")]),
        generate_crd(TritonKernelCacheNodeAccess, short_names=["tkcna"]),
    ]
