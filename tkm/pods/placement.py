"""Gives a pod's containers a volume and a variable for each tree, around what their spec already says."""

import hashlib
import posixpath
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tkm.api._cache import OpaqueTree
from tkm.api._names import CSI_DRIVER
from tkm.caches.kinds import COMPILERS
from tkm.caches.relocate import usual_location

Json = dict[str, Any]

AUTOTUNING = "TRITON_CACHE_AUTOTUNING"
_GPU_RESOURCE = re.compile(r"nvidia\.com/.+|amd\.com/.+|.+/v?gpu([-.].*)?")


class TreeAt(NamedTuple):
    name: str
    env: str
    path: str


def trees_with(opaque: Sequence[OpaqueTree]) -> list[TreeAt]:
    usual = [TreeAt(kind.name, kind.env, usual_location(kind.name)) for kind in reversed(COMPILERS)]
    return [*usual, *(TreeAt(tree.name, tree.env, posixpath.normpath(tree.path)) for tree in opaque)]


def items(parent: Json, key: str) -> list[Any]:
    """The list to add to, made if it is absent or null."""
    if parent.get(key) is None:
        parent[key] = []
    found: list[Any] = parent[key]
    return found


def resource_names(container: Json) -> set[str]:
    resources = container.get("resources") or {}
    asked = {**(resources.get("requests") or {}), **(resources.get("limits") or {})}
    return {name for name, amount in asked.items() if str(amount) != "0"}


def asks_for_gpu(container: Json) -> bool:
    """What a claim is for cannot be seen from the pod, so any counts."""
    claims = (container.get("resources") or {}).get("claims")
    return bool(claims) or any(map(_GPU_RESOURCE.fullmatch, resource_names(container)))


def set_default(container: Json, variable: str, value: str) -> None:
    if not any(each.get("name") == variable for each in container.get("env") or ()):
        items(container, "env").append({"name": variable, "value": value})


@dataclass
class Placement:
    """`source` makes a tree's volume. The variables in `kept` are left to the image. Placing twice changes nothing."""

    spec: Json
    source: Callable[[TreeAt], Json]
    kept: Collection[str] = ()
    volumes: dict[str, TreeAt] = field(default_factory=dict)
    """Those that it added."""
    warnings: list[str] = field(default_factory=list)

    def serve(self, container: Json, trees: Sequence[TreeAt]) -> None:
        for tree in trees:
            self._place(container, tree)
        if AUTOTUNING not in self.kept:
            set_default(container, AUTOTUNING, "1")

    def _place(self, container: Json, tree: TreeAt) -> None:
        name = container.get("name")
        mounts = {posixpath.normpath(each["mountPath"]): each["name"] for each in container.get("volumeMounts") or ()}
        by_hand = (path for path, volume in mounts.items() if self._tree_in(volume) == tree.name)
        path = next(by_hand, tree.path)
        if stated := [each for each in container.get("env") or () if each.get("name") == tree.env]:
            path = posixpath.normpath(stated[-1].get("value") or ".")
            if not re.fullmatch(r"/[^/:][^:]{0,1000}", path) or "$(" in path:
                self.warnings.append(
                    f"{name} gets no {tree.name} cache, as its {tree.env} is not a plain absolute path"
                )
                return
        volume = f"tkm-{tree.name}" + ("" if path == tree.path else f"-{hashlib.sha256(path.encode()).hexdigest()[:8]}")
        if path not in mounts:
            items(container, "volumeMounts").append({"name": volume, "mountPath": path})
            if not any(each.get("name") == volume for each in self.spec.get("volumes") or ()):
                self.volumes[volume] = tree._replace(path=path)
                items(self.spec, "volumes").append({"name": volume, **self.source(self.volumes[volume])})
        elif mounts[path] != volume and self._tree_in(mounts[path]) not in ("", tree.name):
            self.warnings.append(f"{name} gets no {tree.name} cache, as it mounts {mounts[path]} at {path}")
        if tree.env not in self.kept:
            set_default(container, tree.env, path)

    def _tree_in(self, volume: str) -> str | None:
        """Empty for a volume of TKM's that names none, and None for another's."""
        csi = (
            next((each.get("csi") for each in self.spec.get("volumes") or () if each.get("name") == volume), None) or {}
        )
        return str((csi.get("volumeAttributes") or {}).get("tree", "")) if csi.get("driver") == CSI_DRIVER else None
