"""The kinds of `tkm.io/v1alpha1`, as models."""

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
from tkm.api._signer import Signer

__all__ = [
    "CacheSpec",
    "CacheStatus",
    "ClusterCacheSpec",
    "Signer",
    "TritonKernelCache",
    "TritonKernelCacheCluster",
    "TritonKernelCacheDelivery",
    "TritonKernelCacheNodeStatus",
    "crds",
]
