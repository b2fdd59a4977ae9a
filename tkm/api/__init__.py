"""The kinds of `tkm.io/v1alpha1`, as models."""

from tkm.api._build import BuildSpec, BuildStatus, TritonKernelCacheBuild
from tkm.api._cache import (
    CacheSpec,
    CacheStatus,
    ClusterCacheSpec,
    TritonKernelCache,
    TritonKernelCacheCluster,
)
from tkm.api._crds import crds
from tkm.api._delivery import TritonKernelCacheDelivery
from tkm.api._node_status import TritonKernelCacheNodeStatus
from tkm.api._report import TritonKernelCacheReport
from tkm.api._signer import Signer

__all__ = [
    "BuildSpec",
    "BuildStatus",
    "CacheSpec",
    "CacheStatus",
    "ClusterCacheSpec",
    "Signer",
    "TritonKernelCache",
    "TritonKernelCacheBuild",
    "TritonKernelCacheCluster",
    "TritonKernelCacheDelivery",
    "TritonKernelCacheNodeStatus",
    "TritonKernelCacheReport",
    "crds",
]
