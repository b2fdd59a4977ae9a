"""Reads and edits parts of a pod's spec, as plain JSON."""

import posixpath
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

Json = dict[str, Any]

_GPU_RESOURCE = re.compile(r"nvidia\.com/.+|amd\.com/.+|.+/v?gpu([-.].*)?")


class TreeAt(NamedTuple):
    name: str
    env: str
    path: str
    """The path at which the container sees the tree."""
    is_declared: bool = False
    """True if a cache or a build lists the tree in `spec.trees`."""


def items(parent: Json, key: str) -> list[Any]:
    """Returns the list at `parent[key]`, and creates it if it is absent or null."""
    if parent.get(key) is None:
        parent[key] = []
    found: list[Any] = parent[key]
    return found


def resource_names(container: Json) -> set[str]:
    resources = container.get("resources") or {}
    asked = {**(resources.get("requests") or {}), **(resources.get("limits") or {})}
    return {name for name, amount in asked.items() if str(amount) != "0"}


def asks_for_gpu(container: Json) -> bool:
    """Any resource claim counts as a GPU, because a pod's spec does not show which device a claim is for."""
    claims = (container.get("resources") or {}).get("claims")
    return bool(claims) or any(map(_GPU_RESOURCE.fullmatch, resource_names(container)))


def gpu_resources(container: Json) -> dict[str, str]:
    limits = (container.get("resources") or {}).get("limits") or {}
    return {name: str(amount) for name, amount in limits.items() if _GPU_RESOURCE.fullmatch(name)}


def gpu_count(container: Json) -> int:
    """Counts whole NVIDIA and AMD GPUs, since other resources have units of their own."""
    limits = (container.get("resources") or {}).get("limits") or {}
    amounts = (str(limits.get(name, 0)) for name in ("nvidia.com/gpu", "amd.com/gpu"))
    return sum(int(amount) for amount in amounts if amount.isdecimal())


def security_context(spec: Json, container: Json) -> Json:
    return {**(spec.get("securityContext") or {}), **(container.get("securityContext") or {})}


def may_be_root(spec: Json, container: Json) -> bool:
    context = security_context(spec, container)
    return not context.get("runAsUser") and not context.get("runAsNonRoot")


def stated_variable(container: Json, variable: str) -> str | None:
    """Returns the variable's value in the container's spec: None if it is not set, and "" if it uses valueFrom."""
    stated = [each for each in container.get("env") or () if each.get("name") == variable]
    return str(stated[-1].get("value") or "") if stated else None


def plain_path(value: str | None) -> str | None:
    """Returns the normalised path, or None if it is relative, is not a valid mount path, or contains a $(VARIABLE)."""
    path = posixpath.normpath(value or ".")
    return path if re.fullmatch(r"/[^/:][^:]{0,1000}", path) and "$(" not in path else None


def set_default(container: Json, variable: str, value: str) -> None:
    if stated_variable(container, variable) is None:
        items(container, "env").append({"name": variable, "value": value})


def without_nulls(value: Any) -> Any:
    """Returns a mutable deep copy without null fields."""
    if isinstance(value, Mapping):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(without_nulls, value)) if isinstance(value, list | tuple) else value
