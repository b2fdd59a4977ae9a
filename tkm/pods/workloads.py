"""Lists the factors in a pod's spec that decide what one of its containers compiles. It does no I/O."""

import hashlib
import json
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from tkm.caches.relocate import MOUNT_ROOT
from tkm.kube import ObjectMeta
from tkm.pods import gangs
from tkm.pods.containers import Json, gpu_resources

Factors = Mapping[str, str]
"""A hash of each factor's value, by the name that `spec.learn.ignore` takes, such as args or env:RUN_ID."""

NEVER_IGNORED = ("gpu", "cpu")


def hashed(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=dict).encode()).hexdigest()[:16]


def spec_factors(metadata: ObjectMeta, spec: Json, container: Json) -> dict[str, str]:
    """The image is not among them, because its name does not say what it holds."""
    values = dict(_values(metadata, spec, container))
    return {name[:200]: hashed(name, value) for name, value in values.items() if value}


def without_ignored(factors: Factors, ignore: Collection[str]) -> dict[str, str]:
    """A pattern such as env:RUN_* names single factors, and a word such as env names all of that type."""

    def is_ignored(name: str) -> bool:
        return name not in NEVER_IGNORED and any(
            fnmatchcase(name, each) or name.startswith(f"{each}:") for each in ignore
        )

    return {name: value for name, value in factors.items() if not is_ignored(name)}


def differences(one: Factors, other: Factors) -> list[str]:
    return sorted(name for name in {*one, *other} if one.get(name) != other.get(name))


def short_image_name(image: str) -> str:
    """Returns the part of an image's name that a mirror keeps: the digest, or else the last name and the tag."""
    return image.rpartition("@")[2] if "@" in image else image.rpartition("/")[2].removesuffix(":latest")


def _values(metadata: ObjectMeta, spec: Json, container: Json) -> Iterator[tuple[str, Any]]:
    command, arguments = (
        [gangs.without_per_run_flags(metadata, str(each)) for each in container.get(field) or ()]
        for field in ("command", "args")
    )
    yield "command", command
    yield "args", arguments
    yield "workingDir", container.get("workingDir")
    yield "envFrom", container.get("envFrom")
    yield "gpus", _gpus(spec, container)
    yield from _variables(metadata, container)
    yield from _volumes(metadata, spec, container)
    yield from ((f"annotation:{key}", value) for key, value in metadata.annotations.items() if "checksum/" in key)
    # Such a worker names no model: it runs what its leader sends, and this hash covers the leader's template.
    if metadata.labels.get(f"{gangs.LWS}/worker-index", "0") != "0" and re.search(r"\bray", str(command + arguments)):
        yield "leader", metadata.labels.get(f"{gangs.LWS}/template-revision-hash")


def _gpus(spec: Json, container: Json) -> list[Any]:
    claims = {each.get("name"): each for each in spec.get("resourceClaims") or ()}
    used = (container.get("resources") or {}).get("claims") or ()
    return [*sorted(gpu_resources(container).items()), *([claims.get(each.get("name")), each] for each in used)]


def _variables(metadata: ObjectMeta, container: Json) -> Iterator[tuple[str, Any]]:
    by_controllers = (names for label, names in gangs.PER_POD_VARIABLES.items() if label in metadata.labels)
    per_pod = [*gangs.FROM_WEBHOOKS, *(name for names in by_controllers for name in names)]
    for each in container.get("env") or ():
        name, value = each.get("name", ""), each.get("value") or ""
        # TKM's own variables are left out, so that a new row in the table of caches makes no workload cold.
        if not value.startswith(f"{MOUNT_ROOT}/") and not any(fnmatchcase(name, pattern) for pattern in per_pod):
            yield f"env:{name}", [value, each.get("valueFrom")]


def _volumes(metadata: ObjectMeta, spec: Json, container: Json) -> Iterator[tuple[str, Any]]:
    """Names the storage that outlives the pod. The agent reads what a ConfigMap holds from the node's disk."""
    volumes = {each.get("name"): each for each in spec.get("volumes") or ()}
    for mount in container.get("volumeMounts") or ():
        volume, path = volumes.get(mount.get("name"), {}), posixpath.normpath(mount.get("mountPath") or "/")
        part = mount.get("subPath"), mount.get("subPathExpr")
        if claim := volume.get("persistentVolumeClaim"):
            name = claim.get("claimName")
            if metadata.name and name == f"{volume['name']}-{metadata.name}":  # Each pod of a StatefulSet has its own.
                name = f"{volume['name']}-{re.sub('(-[0-9]+)+$', '', metadata.name)}"
            yield f"claim:{path}", [name, part]
        elif source := volume.get("hostPath") or volume.get("nfs") or volume.get("image"):
            yield f"claim:{path}", [source, part]
        elif (csi := volume.get("csi")) and not str(volume["name"]).startswith("tkm-"):
            attributes = csi.get("volumeAttributes") or {}
            yield f"claim:{path}", "cacheName" not in attributes and [csi, part]
