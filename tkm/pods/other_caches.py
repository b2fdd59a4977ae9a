"""Lays out the shared volume, which holds every known cache that has no volume of its own. It edits no pod."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from tkm.api.cache import OpaqueTree
from tkm.caches.kinds import CacheTable
from tkm.caches.known import HEADERS, KnownCache
from tkm.caches.relocate import usual_location
from tkm.images.model import Tree
from tkm.pods.containers import Json, TreeAt, plain_path, stated_variable
from tkm.pods.mount_rules import MountRules, mount_point

WITH_OWN_VOLUMES = ("triton", "inductor", "vllm")
BUILD_TMPDIR = usual_location("tmp")


@dataclass
class VolumeLayout:
    trees: list[TreeAt] = field(default_factory=list)
    """The trees in the volume. Each is stored in a directory named after it."""
    mounts: dict[str, str] = field(default_factory=dict)
    """Additional mounts of the volume, as a map from mountPath to subPath."""
    variables: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class OtherCaches:
    table: CacheTable
    declared: Sequence[OpaqueTree] = ()
    """The trees in `spec.trees`. Each has its own volume, and overrides any known cache of that name or variable."""
    shipped: Mapping[str, Tree] = field(default_factory=dict)
    """The trees of the revision that the pod is likely to get."""
    is_for_build: bool = False
    learns: bool = False
    """True if the pod may teach the cache, or get what it has learned."""
    left_alone: Collection[str] = ()
    """The trees that the container keeps on volumes of its own."""

    def rows(self) -> list[KnownCache]:
        taken = {
            *WITH_OWN_VOLUMES,
            *self.left_alone,
            *(name for each in self.declared for name in (each.name, each.env)),
        }
        return [row for row in self.table if row.inject != "never" and taken.isdisjoint((row.name, row.env))]

    def unplaced(self) -> list[str]:
        """Returns the image's trees that no pod gets, because they are neither known nor declared."""
        known = {*(each.name for each in self.declared), *(row.name for row in self.table)}
        return sorted(self.shipped.keys() - known)

    def lay_out(self, spec: Json, container: Json, kept: Collection[str]) -> VolumeLayout:
        layout, rules = VolumeLayout(), MountRules(spec, container)
        placed = self._place_in_sglangs_usual_root(rules, layout)
        for row in (row for row in self.rows() if row.name not in placed):
            if row.name == HEADERS:
                self._place_headers(
                    row, rules, layout, is_kept=not {row.env, self.table["inductor"].env}.isdisjoint(kept)
                )
            elif stated_variable(container, row.env) is None:
                self._place(row, rules, layout, is_kept=row.env in kept)
            else:
                self._place_at_stated_path(row, rules, layout)
        layout.variables = {name: value for name, value in layout.variables.items() if name not in kept}
        return layout

    def _place_in_sglangs_usual_root(self, rules: MountRules, layout: VolumeLayout) -> Collection[str]:
        """Mounts SGLang's root and FlashInfer's cache at SGLang's default path, if FlashInfer's was built there.

        SGLang points FlashInfer into its own root, so both variables stay unset. Returns the rows that it placed.
        """
        rows = {row.name: row for row in self.rows() if row.name in ("sglang", "flashinfer")}
        tree = self.shipped.get("flashinfer")
        if not (len(rows) == 2 and tree and tree.path and tree.subdirectory and rules.may_be_root):
            return ()
        mounts = {tree.path: "sglang", f"{tree.path}/{tree.subdirectory}": f"flashinfer/{tree.subdirectory}"}
        is_stated = any(stated_variable(rules.container, row.env) is not None for row in rows.values())
        if is_stated or not rows["sglang"].is_usual_for_root(tree.path) or not all(map(rules.is_free, mounts)):
            return ()
        layout.mounts |= mounts
        layout.trees += [TreeAt(row.name, row.env, tree.path) for row in rows.values()]
        return rows

    def _place(self, row: KnownCache, rules: MountRules, layout: VolumeLayout, is_kept: bool) -> None:
        tree, path = self.shipped.get(row.name), usual_location(row.name)
        if tree is None and row.inject == "shipped":
            return
        if tree is None and row.inside:
            if outer := plain_path(stated_variable(rules.container, self.table[row.inside[0]].env)):
                layout.variables[row.env] = f"{outer}/{row.inside[1]}"
            return
        site = rules.site_for(row, tree)
        layout.warnings += [site.warning] if site.warning and not is_kept else []
        if site.path:
            layout.variables |= {**({row.env: site.path} if site.sets_variable else {}), **row.settings}
            if tree and site.path != path:
                layout.mounts[mount_point(site.path, tree.subdirectory)] = mount_point(row.name, tree.subdirectory)
            layout.trees.append(TreeAt(row.name, row.env, site.path))

    def _place_at_stated_path(self, row: KnownCache, rules: MountRules, layout: VolumeLayout) -> None:
        """Handles a variable that the pod sets. Mounts over its directory only to deliver or to capture a tree."""
        tree = self.shipped.get(row.name)
        path = plain_path(stated_variable(rules.container, row.env))
        subdirectory = tree.subdirectory if tree else row.subdirectory
        if path and (site := rules.site_elsewhere(tree, path)).path is None:
            layout.warnings += filter(None, [site.warning])
            return
        if path == usual_location(row.name):
            layout.trees.append(TreeAt(row.name, row.env, path))
        elif not (tree or ((self.is_for_build or self.learns) and row.inject == "always")):
            return
        elif not (tree or self.is_for_build) and path and rules.may_hide_files(path):
            layout.warnings.append(
                f"{rules.container.get('name')} learns no {row.name} cache, as a mount at its {row.env} would hide "
                f"what the image has there: unset the variable, or set it to {usual_location(row.name)}"
            )
            return
        elif path and "," not in path and rules.is_free(point := mount_point(path, subdirectory)):
            layout.mounts[point] = mount_point(row.name, subdirectory)
            layout.trees.append(TreeAt(row.name, row.env, path))
        else:
            if tree or self.learns:
                why = f"its {row.env} is not a plain absolute path, or it mounts a volume there"
                layout.warnings.append(f"{rules.container.get('name')} gets no {row.name} cache, as {why}")
            return
        layout.variables |= row.settings

    def _place_headers(self, row: KnownCache, rules: MountRules, layout: VolumeLayout, is_kept: bool) -> None:
        """Mounts all of TMPDIR in a build, so that TKM can read it. Other pods get only Inductor's subdirectory."""
        stated, tree = stated_variable(rules.container, row.env), self.shipped.get(row.name)
        subdirectory = tree.subdirectory if tree else self.learns and not is_kept and f"torchinductor_{rules.user}"
        if self.is_for_build and stated is None:
            layout.variables[row.env], layout.mounts[BUILD_TMPDIR] = BUILD_TMPDIR, row.name
            layout.trees.append(TreeAt(row.name, row.env, BUILD_TMPDIR))
        elif re.fullmatch(r"torchinductor_[\w@.-]+", subdirectory or ""):
            path = "/tmp" if stated is None else plain_path(stated)
            if path and "," not in path and rules.is_free(point := f"{path}/{subdirectory}"):
                layout.mounts[point] = f"{row.name}/{subdirectory}"
                layout.trees.append(TreeAt(row.name, row.env, path))
