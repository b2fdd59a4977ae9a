"""The models of the custom resources in `tkm.io/v1alpha1`."""

from tkm.api._crds import crds
from tkm.api.build import BuildSpec, BuildStatus, TritonKernelCacheBuild
from tkm.api.cache import (
    CacheSpec,
    CacheStatus,
    ClusterCacheSpec,
    LearnSpec,
    TritonKernelCache,
    TritonKernelCacheCluster,
)
from tkm.api.delivery import TritonKernelCacheDelivery
from tkm.api.learning import TritonKernelCacheLearning
from tkm.api.node_access import TritonKernelCacheNodeAccess
from tkm.api.node_status import TritonKernelCacheNodeStatus
from tkm.api.report import TritonKernelCacheReport
from tkm.api.signer import Signer

__all__ = [
    "BuildSpec",
    "BuildStatus",
    "CacheSpec",
    "CacheStatus",
    "ClusterCacheSpec",
    "LearnSpec",
    "Signer",
    "TritonKernelCache",
    "TritonKernelCacheBuild",
    "TritonKernelCacheCluster",
    "TritonKernelCacheDelivery",
    "TritonKernelCacheLearning",
    "TritonKernelCacheNodeAccess",
    "TritonKernelCacheNodeStatus",
    "TritonKernelCacheReport",
    "crds",
]
