"""Names that the operator, the agent and the CLI share."""

import hashlib

from tkm.kube import Key

API_VERSION = "tkm.io/v1alpha1"
CSI_DRIVER = "csi.tkm.io"
CACHE_LABEL = "tkm.io/cache"
LEARN_LABEL = "tkm.io/learn"
SKIP_LABEL = "tkm.io/skip"
"""Keeps a pod out of the learning that its namespace's label turns on."""
FOLLOWER_GATE = "tkm.io/hold-follower"
GPU_ANNOTATION = "tkm.io/gpu"
CREATED_ANNOTATION = "tkm.io/created-for"
"""On a cache that the operator created, the pod whose label named it."""
RETRY_ANNOTATION = "tkm.io/retry"
WARNINGS_ANNOTATION = "tkm.io/warnings"
WORKLOAD_ANNOTATION = "tkm.io/workload"
"""On a pod that `learn.holdFollowers` applies to, a hash of what its spec says about its workload."""
FILL_LABEL = "tkm.io/fill"
"""Marks a pod whose emptyDir volumes the agent fills, so that the agent need not watch other pods."""
FILL_ANNOTATION = "tkm.io/fill-volumes"
"""A JSON object that maps the name of each such volume to the attributes that it would have as a CSI volume."""
AGENT_LABELS = {"app.kubernetes.io/name": "tkm", "app.kubernetes.io/component": "agent"}
HUB_LABELS = {**AGENT_LABELS, "app.kubernetes.io/component": "hub"}


def bounded_name(name: str, limit: int = 253) -> str:
    """Shortens a name that exceeds the limit, and ends it in a hash so that it stays unique."""
    if len(name) <= limit:
        return name
    return f"{name[: limit - 17].rstrip('.-')}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def delivery_name(cache: Key) -> str:
    """Returns the name of a cache's Delivery. It is unique, because a namespace's name cannot contain a dot."""
    return bounded_name(f"ns.{cache.namespace}.{cache.name}" if cache.namespace else f"cluster.{cache.name}")
