"""Decides at which path a container can get a tree. It edits no pod."""

import posixpath
import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from tkm.caches.kinds import CacheTable
from tkm.caches.known import KnownCache
from tkm.caches.relocate import other_path_warning, usual_location
from tkm.images.model import Tree
from tkm.pods.containers import Json, may_be_root, security_context, stated_variable

_PLAIN_PATH = re.compile(r"(/[\w@+.-]+)+")
_SYSTEM_DIRECTORIES = (
    "bin",
    "boot",
    "dev",
    "etc",
    "home",
    "lib",
    "lib64",
    "proc",
    "run",
    "sbin",
    "sys",
    "usr",
    "var/run",
)
"""A mount under these would hide the image's files, or create directories that its user cannot write to."""


class Site(NamedTuple):
    path: str | None
    """None if the container must not get the tree."""
    sets_variable: bool = True
    warning: str | None = None


def mount_point(path: str, subdirectory: str | None) -> str:
    return f"{path}/{subdirectory}" if subdirectory else path


@dataclass(frozen=True)
class MountRules:
    """Decides where a container's spec allows a mount. Paths that come from a cache image are not trusted."""

    spec: Json
    container: Json

    @property
    def may_be_root(self) -> bool:
        return may_be_root(self.spec, self.container)

    @property
    def user(self) -> str:
        """The name that Inductor gives the user. The spec does not show a name that only the image has."""
        stated = (stated_variable(self.container, name) for name in ("LOGNAME", "USER"))
        number = security_context(self.spec, self.container).get("runAsUser")
        return next(filter(None, stated), f"uid_{number}" if number else "root")

    def site_for(self, row: KnownCache, tree: Tree | None) -> Site:
        """For a container that does not set the row's variable. `tree` is what the cache's image has for the row."""
        usual = usual_location(row.name)
        if tree is None or tree.path is None or tree.path == usual:
            return Site(usual)
        point = mount_point(tree.path, tree.subdirectory)
        is_usual = row.is_usual_for_root(tree.path) and (tree.subdirectory or "") == row.subdirectory
        if is_usual and self.may_be_root and self.is_free(point):
            # With its variable unset, the compiler uses another home if the image's user is not root after all.
            return Site(tree.path, sets_variable=False)
        return Site(tree.path) if self.may_mount_captured_path(point) else self.site_elsewhere(tree, usual)

    def site_elsewhere(self, tree: Tree | None, path: str) -> Site:
        """A graph for a GPU writes to the path where it was captured, and fails in a container that may not."""
        if tree is None or tree.path is None or tree.path == path:
            return Site(path)
        is_read_only = security_context(self.spec, self.container).get("readOnlyRootFilesystem")
        if tree.graphs and (is_read_only or not self.may_be_root):
            why = f"its graphs write to {tree.path}, where they were captured: capture them after `eval $(tkm env)`"
            return Site(None, warning=f"{self.container.get('name')} gets no {tree.name} cache, as {why}")
        return Site(path, warning=other_path_warning(tree.name, tree.path, path))

    def is_free(self, point: str) -> bool:
        """Returns True if the path is a valid mount point that conflicts with none of the container's own mounts."""
        if not _PLAIN_PATH.fullmatch(point) or not {".", ".."}.isdisjoint(point.split("/")):
            return False
        volumes = {each.get("name"): each for each in self.spec.get("volumes") or ()}
        for mount in self.container.get("volumeMounts") or ():
            path, volume = posixpath.normpath(mount["mountPath"]), volumes.get(mount["name"], {})
            is_read_only = mount.get("readOnly") or volume.keys() & {"configMap", "secret", "projected", "downwardAPI"}
            if path == point or (is_read_only and point.startswith(f"{path}/")):
                return False
        return True

    def may_hide_files(self, path: str) -> bool:
        """An image may hold a built cache there, for pods that have no compiler to build it again."""
        mounts = (posixpath.normpath(each["mountPath"]) for each in self.container.get("volumeMounts") or ())
        return not any(f"{path}/".startswith(f"{each}/") for each in ("/tmp", *mounts))

    def may_mount_captured_path(self, point: str) -> bool:
        """Returns True if it is safe to mount at a path that the image chose and the pod did not.

        The container runtime creates missing parent directories as root, so other users cannot write to them.
        """
        parts = PurePosixPath(point).parts[1:]
        if len(parts) < 2 or any(f"{point}/".startswith(f"/{each}/") for each in _SYSTEM_DIRECTORIES):
            return False
        is_root = security_context(self.spec, self.container).get("runAsUser") == 0
        return (is_root or not (parts[0] == "root" or (parts[0] == "tmp" and len(parts) > 2))) and self.is_free(point)


def warnings_about(tree: Tree, table: CacheTable) -> list[str]:
    """Returns the warnings about this tree that a labelled pod with no securityContext would get."""
    site = MountRules({}, {}).site_for(table[tree.name], tree) if tree.name in table else None
    return [site.warning] if site and site.warning else []
