"""Finds on the node the volumes that a container mounts. All I/O blocks.

A link is followed only within the container's own volumes, so a pod cannot make the agent read the node's files.
"""

import contextlib
import os
import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from tkm._common.files import resolved_beneath
from tkm.caches.walk import entries_beneath

TOP_NAMES = 2000
"""How many names are read of a directory that may well hold only data."""
_WITHOUT_CODE = ("secret", "downwardAPI")
_MOST_LINKS = 8


class Mount(NamedTuple):
    path: str
    volume: str
    root: Path | None
    """A directory that holds the volume, or None if the agent cannot find it."""
    top: str
    """The path in `root` of what is mounted."""
    is_config_map: bool

    def has(self, path: str) -> bool:
        return bool(self.root and os.path.lexists(self.root / resolved_beneath(self.root, f"{self.top}/{path}")))

    def has_python_in(self, directory: str) -> bool:
        with contextlib.suppress(OSError):
            if self.root:
                entries = entries_beneath(self.root, resolved_beneath(self.root, f"{self.top}/{directory}"))
                return any(entry.name.endswith(".py") for entry in islice(entries, TOP_NAMES))
        return False

    def absolute_link_in(self, path: str) -> str | None:
        """If `path` passes through an absolute link, returns the path in the container that it leads to."""
        parts = path.split("/")
        for depth in range(len(parts) if self.root else 0):
            assert self.root is not None
            parent = resolved_beneath(self.root, "/".join([self.top, *parts[:depth]]))
            with contextlib.suppress(OSError):
                if (target := os.readlink(self.root / parent / parts[depth])).startswith("/"):
                    return "/".join([target, *parts[depth + 1 :]])
        return None


def find(mounts: Sequence[Mount], path: str) -> tuple[Mount, str] | None:
    """Returns the mount that holds a path of the container, and the path in it."""
    for _ in range(_MOST_LINKS):
        path = posixpath.normpath(path)
        holding = (mount for mount in mounts if f"{path}/".startswith(f"{mount.path}/"))
        if (mount := max(holding, key=lambda each: len(each.path), default=None)) is None:
            break
        within = path[len(mount.path) :].lstrip("/")
        if (target := mount.absolute_link_in(within) if within else None) is None:
            return mount, within
        path = target
    return None


class PodVolumes(NamedTuple):
    host_root: Path
    pod_dir: Path
    spec: Mapping[str, Any]
    host_paths: Mapping[str, str]
    """What the container runtime has said of each mount."""

    def mounts_of(self, container: Mapping[str, Any], but_for: Collection[str]) -> Iterator[Mount]:
        volumes = {each["name"]: each for each in self.spec.get("volumes", ())}
        for mount in container.get("volumeMounts", ()):
            volume, path = volumes.get(name := mount["name"], {}), posixpath.normpath(mount["mountPath"])
            sources = [kind for each in volume.get("projected", {}).get("sources", ()) for kind in each]
            is_config_map = "configMap" in volume or ("configMap" in sources and "serviceAccountToken" not in sources)
            if name in but_for or volume.keys() & _WITHOUT_CODE or ("projected" in volume and not is_config_map):
                continue
            own = next(self.pod_dir.glob(f"volumes/kubernetes.io~*/{name}"), None)
            on_node, part = self.host_paths.get(mount["mountPath"]), mount.get("subPath", "")
            if not on_node and "hostPath" in volume:
                on_node = f"{volume['hostPath']['path']}/{part}"
            if own and "csi" not in volume and not mount.get("subPathExpr"):
                yield Mount(path, name, own, part, is_config_map)
            elif on_node:
                found = self.host_root / resolved_beneath(self.host_root, on_node)
                root, top = (found, "") if found.is_dir() else (found.parent, found.name)
                yield Mount(path, name, root, top, is_config_map)
            else:
                yield Mount(path, name, None, "", is_config_map)
