"""Adds a mount and a variable for each tree to a pod's containers, and keeps what their spec already sets."""

import hashlib
import posixpath
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tkm.api.names import CSI_DRIVER
from tkm.caches.known import KnownCache
from tkm.caches.relocate import MOUNT_ROOT, usual_location
from tkm.pods.containers import Json, TreeAt, items, plain_path, set_default, stated_variable
from tkm.pods.kept_trees import kept_trees, kept_trees_warning
from tkm.pods.mount_rules import MountRules
from tkm.pods.other_caches import WITH_OWN_VOLUMES, OtherCaches

SHARED_VOLUME = "tkm-other-caches"


class Placed(NamedTuple):
    tree: TreeAt
    volume: str
    is_shared: bool = False
    """True if the tree is one directory in the volume, rather than the whole volume."""


@dataclass
class Placement:
    """Adds cache volumes to a pod's spec. Serving the same container twice changes nothing.

    `source` returns a volume source for the given CSI attributes. The variables in `kept` are never set, so they keep
    their values from the container's image.
    """

    spec: Json
    caches: OtherCaches
    source: Callable[[Mapping[str, str]], Json]
    kept: Collection[str] = ()
    always: Collection[str] = ()
    """The trees to place even if a container keeps them on a volume of its own, because the cache's image has them."""
    placed: list[Placed] = field(default_factory=list)
    """The trees in the volumes that this placement added."""
    warnings: list[str] = field(default_factory=list)

    def serve(self, container: Json) -> None:
        table = self.caches.table
        own = kept_trees(self.spec, container, table, but_for=self.always)
        self.warnings += filter(None, [kept_trees_warning(container, own, table)])
        rows = [table[name] for name in WITH_OWN_VOLUMES if name not in own]
        for row in rows:
            self._place_where_it_works(container, row)
        for tree in self.caches.declared:
            self._place(container, TreeAt(tree.name, tree.env, posixpath.normpath(tree.path), is_declared=True))
        for variable, value in (setting for row in rows for setting in row.settings.items()):
            if variable not in self.kept:
                set_default(container, variable, value)
        self._place_shared_volume(container, replace(self.caches, left_alone=own))

    def _place_where_it_works(self, container: Json, row: KnownCache) -> None:
        rules, tree = MountRules(self.spec, container), self.caches.shipped.get(row.name)
        stated, captured = plain_path(stated_variable(container, row.env)), tree and tree.path
        if _mounts_of(container).get(str(captured), "").startswith(f"tkm-{row.name}"):  # An earlier call has placed it.
            return
        site = rules.site_elsewhere(tree, stated) if stated else rules.site_for(row, tree)
        self.warnings += filter(None, [site.warning])
        if site.path:
            path = usual_location(row.name) if stated else site.path
            self._place(container, TreeAt(row.name, row.env, path), site.sets_variable)

    def _place(self, container: Json, tree: TreeAt, sets_variable: bool = True) -> None:
        name, mounts = container.get("name"), _mounts_of(container)
        mounted_by_user = (path for path, volume in mounts.items() if self._tree_in(volume) == tree.name)
        path = next(mounted_by_user, tree.path)
        if (stated := stated_variable(container, tree.env)) is not None:
            path = plain_path(stated) or ""
        if not path:
            self.warnings.append(f"{name} gets no {tree.name} cache, as its {tree.env} is not a plain absolute path")
            return
        volume = self._unshared(f"tkm-{tree.name}{_suffix(path) if path != tree.path else ''}", container)
        if path not in mounts:
            items(container, "volumeMounts").append({"name": volume, "mountPath": path})
            if self._add_volume(volume, {"tree": tree.name, "mountPath": path}):
                self.placed.append(Placed(tree._replace(path=path), volume))
        elif mounts[path] != volume and self._tree_in(mounts[path]) not in ("", tree.name):
            self.warnings.append(f"{name} gets no {tree.name} cache, as it mounts {mounts[path]} at {path}")
        if sets_variable and tree.env not in self.kept:
            set_default(container, tree.env, path)

    def _place_shared_volume(self, container: Json, caches: OtherCaches) -> None:
        if mounted := _mounts_of(container).get(MOUNT_ROOT):
            if not mounted.startswith(SHARED_VOLUME) and not self.caches.is_for_build:
                self.warnings.append(
                    f"{container.get('name')} gets no cache but those of {', '.join(WITH_OWN_VOLUMES)}, "
                    f"as it mounts {mounted} at {MOUNT_ROOT}"
                )
            return
        layout = caches.lay_out(self.spec, container, self.kept)
        self.warnings += [warning for warning in layout.warnings if warning not in self.warnings]
        trees = ",".join(
            tree.name if tree.path == usual_location(tree.name) else f"{tree.name}={tree.path}" for tree in layout.trees
        )
        volume = SHARED_VOLUME
        if (first := [each.tree for each in self.placed if each.volume == volume]) and first != layout.trees:
            volume += _suffix(trees)
        volume = self._unshared(volume, container)
        mounts = items(container, "volumeMounts")
        mounts.append({"name": volume, "mountPath": MOUNT_ROOT})
        mounts += [{"name": volume, "mountPath": path, "subPath": part} for path, part in layout.mounts.items()]
        if self._add_volume(volume, {"trees": trees, "mountPath": MOUNT_ROOT}):
            self.placed += [Placed(tree, volume, is_shared=True) for tree in layout.trees]
        for variable, value in layout.variables.items():
            set_default(container, variable, value)

    def _unshared(self, volume: str, container: Json) -> str:
        """Containers that learn get separate volumes, since each has its own workload."""
        every = (*(self.spec.get("containers") or ()), *(self.spec.get("initContainers") or ()))
        others = (each for each in every if each is not container)
        if self.caches.learns and any(volume in _mounts_of(each).values() for each in others):
            return volume[:54] + _suffix(f"{volume}/{container.get('name')}")
        return volume

    def _add_volume(self, name: str, attributes: Mapping[str, str]) -> bool:
        if is_new := not any(each.get("name") == name for each in self.spec.get("volumes") or ()):
            items(self.spec, "volumes").append({"name": name, **self.source(attributes)})
        return is_new

    def _tree_in(self, volume: str) -> str | None:
        """Returns the tree that a volume requests: "" if it names no tree, and None if it is not a TKM volume."""
        csi = (
            next((each.get("csi") for each in self.spec.get("volumes") or () if each.get("name") == volume), None) or {}
        )
        return str((csi.get("volumeAttributes") or {}).get("tree", "")) if csi.get("driver") == CSI_DRIVER else None


def _mounts_of(container: Json) -> dict[str, str]:
    return {posixpath.normpath(each["mountPath"]): each["name"] for each in container.get("volumeMounts") or ()}


def _suffix(text: str) -> str:
    return f"-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
