"""Tells from a pod's spec whether the pod could be scheduled to a node. It ignores free capacity and other pods."""

from collections.abc import Container, Mapping
from typing import Any

from tkm.api.core import Node
from tkm.kube import LabelRequirement
from tkm.pods.containers import Json, resource_names

_CLASS = "deviceclass.resource.kubernetes.io/"


def is_for_fargate(spec: Json) -> bool:
    """EKS creates a Fargate node only after the pod, so no existing node shows where such a pod goes."""
    return spec.get("schedulerName") == "fargate-scheduler"


def may_run_on(spec: Json, node: Node, through_dra: Container[str] = ()) -> bool:
    """`through_dra` has the extended resources that a DeviceClass serves, which no node's capacity shows."""
    if spec.get("nodeName"):
        return bool(spec["nodeName"] == node.metadata.name)
    needed = (name for container in spec.get("containers") or () for name in resource_names(container) if "/" in name)
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    terms = (affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}).get("nodeSelectorTerms")
    return (
        all(name in node.status.capacity or name in through_dra or name.startswith(_CLASS) for name in needed)
        and (spec.get("nodeSelector") or {}).items() <= node.metadata.labels.items()
        and (terms is None or any(_selects(term, node) for term in terms))
        and all(_is_tolerated(taint, spec.get("tolerations") or []) for taint in node.spec.taints)
    )


def _selects(term: Json, node: Node) -> bool:
    sources = {"matchExpressions": node.metadata.labels, "matchFields": {"metadata.name": node.metadata.name}}
    results = [_is_met(each, values) for key, values in sources.items() for each in term.get(key) or ()]
    return bool(results) and all(results)


def _is_met(requirement: Json, labels: Mapping[str, str]) -> bool:
    try:
        if requirement["operator"] in ("Gt", "Lt"):
            actual, bound = int(labels[requirement["key"]]), int(requirement["values"][0])
            return actual > bound if requirement["operator"] == "Gt" else actual < bound
        return LabelRequirement.model_validate(requirement).matches(labels)
    except (ValueError, LookupError):  # The label is missing or no number, or the API server will reject the pod.
        return False


def _is_tolerated(taint: Mapping[str, Any], tolerations: list[Json]) -> bool:
    return taint.get("effect") == "PreferNoSchedule" or any(
        each.get("key", "") in ("", taint["key"])
        and each.get("effect", "") in ("", taint.get("effect"))
        and (each.get("operator") == "Exists" or each.get("value", "") == taint.get("value", ""))
        for each in tolerations
    )
