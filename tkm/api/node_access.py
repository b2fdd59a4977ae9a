"""TritonKernelCacheNodeAccess, with which the operator tells the hub what one node may do."""

from collections.abc import Mapping
from typing import Annotated

from tkm.api.names import API_VERSION
from tkm.kube import Atomic, Model, Resource


class CacheAccess(Model):
    """A node's right to read one epoch of one cache, because a pod with one of the cache's labels runs or ran there."""

    epoch: int = 0
    """The epoch of the cache."""
    teachers: tuple[str, ...] = ()
    """The service accounts of the teachers among those pods. The node may add entries while one of them may teach."""


class NodeAccessSpec(Model):
    """The learning caches that a node's agent may use."""

    caches: Annotated[Mapping[str, CacheAccess], Atomic()] = {}
    """The node's rights, by the UID of the cache."""


class TritonKernelCacheNodeAccess(Resource, api_version=API_VERSION, namespaced=False):
    """What the hub lets one node do. It has the name of the Node, and only the operator writes it."""

    spec: NodeAccessSpec = NodeAccessSpec()
