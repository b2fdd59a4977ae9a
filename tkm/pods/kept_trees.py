"""Finds the caches that a container already keeps on a volume of its own. TKM must not take those away. No I/O."""

import posixpath
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase

from tkm.api.names import CSI_DRIVER
from tkm.caches.kinds import CacheTable
from tkm.caches.known import KnownCache
from tkm.caches.sglang import OTHER_TREES
from tkm.pods.containers import Json, may_be_root, plain_path, stated_variable

_NESTED = {"vllm": ("triton", "inductor"), "sglang": ("triton", *OTHER_TREES)}
"""The caches that each server puts into its own root, unless their variables are set."""
_WITHOUT_CACHES = ("configMap", "secret", "projected", "downwardAPI")
_OTHER_HOME = "/home/*"


def kept_trees(spec: Json, container: Json, table: CacheTable, but_for: Collection[str] = ()) -> dict[str, str]:
    """Returns the name of the volume that holds each such tree."""
    kept = {row.name: volume for row in table if (volume := _volume_with(spec, container, row))}
    words = str([container.get(field) for field in ("image", "command", "args")]).lower()
    for server in (name for name in _NESTED if name in kept and name in words):
        kept |= {name: kept[server] for name in _NESTED[server] if stated_variable(container, table[name].env) is None}
    return {name: volume for name, volume in kept.items() if name not in but_for}


def kept_trees_warning(container: Json, kept: dict[str, str], table: CacheTable) -> str | None:
    if not (names := [name for name in kept if table[name].inject == "always"]):
        return None
    volumes = " and ".join(dict.fromkeys(kept[name] for name in names))
    return (
        f"{container.get('name')} keeps {', '.join(names)} on its own volume {volumes}, so those are left alone: "
        "to have one shared between nodes instead, set its variable to a directory outside of that volume"
    )


def _volume_with(spec: Json, container: Json, row: KnownCache) -> str | None:
    mounts = {posixpath.normpath(each["mountPath"]): each["name"] for each in container.get("volumeMounts") or ()}
    for directory, least_depth in _directories(spec, container, row):
        parts = f"{directory}/{row.subdirectory}".strip("/").split("/")
        related = [path for path in mounts if all(map(fnmatchcase, path[1:].split("/"), parts))]
        related = [path for path in related if path.count("/") >= least_depth]
        holding = max((path for path in related if path.count("/") <= len(parts)), key=len, default=None)
        inside = [path for path in related if path.count("/") > len(parts)]
        for path in filter(None, (holding, *inside)):
            if _has_content_at_start(spec, mounts[path], path):
                return str(mounts[path])
    return None


def _directories(spec: Json, container: Json, row: KnownCache) -> Iterator[tuple[str, int]]:
    """Yields patterns for where the compiler writes without TKM, each with the least depth of a mount that counts.

    A spec seldom names the user's home. A volume at /home/data is taken for one only if the user is not root.
    """
    if (stated := stated_variable(container, row.env)) is not None:
        yield from [(path, 1)] if (path := plain_path(stated)) else ()
        return
    names = "HOME", "XDG_CACHE_HOME", "TRITON_HOME", "TMPDIR"
    given = {name: path for name in names if (path := plain_path(stated_variable(container, name)))}
    for home in [given["HOME"]] if "HOME" in given else ["/root", _OTHER_HOME, ""]:
        usual = {"HOME": home, "XDG_CACHE_HOME": f"{home}/.cache", "TRITON_HOME": home, "TMPDIR": "/tmp", "USER": "*"}
        if (directory := row.expanded_with(usual | given)) is not None:
            is_guess = directory.startswith(_OTHER_HOME)
            yield directory, 3 if is_guess and may_be_root(spec, container) else 1


def _has_content_at_start(spec: Json, name: str, path: str) -> bool:
    volume: Json = next((each for each in spec.get("volumes") or () if each.get("name") == name), {"emptyDir": {}})
    is_tkms = name.startswith("tkm-") or (volume.get("csi") or {}).get("driver") == CSI_DRIVER
    if is_tkms or volume.keys() & _WITHOUT_CACHES:
        return False
    if volume.keys() & {"emptyDir", "ephemeral"}:  # An init container may fill it, unless it is everyone's /tmp.
        mounts = (mount for each in spec.get("initContainers") or () for mount in each.get("volumeMounts") or ())
        return path != "/tmp" and any(mount["name"] == name for mount in mounts)
    return True
