"""Writes images in the format of GKM's mcv, for clusters that still run it."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tkm._common.errors import TkmError
from tkm._common.files import read_small
from tkm._common.scratch import scratch_directory
from tkm._common.threads import in_thread
from tkm.caches.local import LocalTree
from tkm.caches.server_root import AOT, COMPILED
from tkm.caches.targets import host_cpu
from tkm.images.contents import members_of, summarise
from tkm.images.mcv_read import MCV_KINDS, label, prefix
from tkm.images.model import Blob, Variant
from tkm.images.push import Packing
from tkm.oci.compression import gzip_compressing
from tkm.oci.manifests import (
    DOCKER_CONFIG,
    DOCKER_LAYER,
    DOCKER_MANIFEST,
    Descriptor,
    Manifest,
    RawManifest,
    canonical_json,
)
from tkm.oci.pack import Member, check_limits, write_layer
from tkm.oci.repository import Repository

_LOCATIONS = {"triton": "/cache", "vllm": "/home/kserve/.cache/vllm"}
"""mcv never relocates a cache, so paths are written for the directory where mcv's users mount each kind."""
_IN_RANK = re.compile(r"/(rank_[^/]+)/(?:([^/]+)/)?(artifact_[^/]+|model$)")


async def push_mcv(
    repository: Repository, trees: Sequence[LocalTree], packing: Packing
) -> tuple[RawManifest, list[Variant]]:
    """Pushes the image by digest, without a tag.

    Also returns its variants, which would otherwise have to be found by downloading the image.
    """
    kind, *others = sorted({tree.source.kind.name for tree in trees})
    if others or kind not in MCV_KINDS:
        kinds = " and ".join([kind, *others])
        raise TkmError(
            f"mcv's format holds a triton or a vllm cache, and not {kinds}: push one directory of either kind"
        )
    members, labels = await in_thread(_contents, kind, trees, packing.strip)
    limits = repository.limits
    check_limits(members, replace(limits, unpacked_bytes=min(limits.unpacked_bytes, limits.mcv_bytes)))
    async with scratch_directory() as scratch:
        layer = await write_layer(scratch / "layer", members, DOCKER_LAYER, gzip_compressing, progress=packing.progress)
        await repository.put_blob(layer.descriptor, layer.path)
    config = canonical_json(
        {
            "architecture": next((tree.target.cpu_arch for tree in trees if tree.target.cpu_arch), host_cpu()),
            "os": "linux",
            "config": {"Labels": labels},
            "rootfs": {"type": "layers", "diff_ids": [layer.diff_id]},
        }
    )
    await repository.put_blob(config_descriptor := Descriptor.of(DOCKER_CONFIG, config), config)
    manifest = Manifest(media_type=DOCKER_MANIFEST, config=config_descriptor, layers=(layer.descriptor,)).encode()
    await repository.put_manifest(manifest)
    layers = (Blob.of(layer.descriptor),)
    return manifest, [
        Variant(tree.target, summarise(tree, members_of(tree, "", packing.strip)), layers, prefix(kind))
        for tree in trees
    ]


def _contents(kind: str, trees: Sequence[LocalTree], strip: bool) -> tuple[list[Member], dict[str, str]]:
    by_name = {each.name: each for tree in trees for each in members_of(tree, prefix(kind), strip, _LOCATIONS[kind])}
    members = [by_name[name] for name in sorted(by_name)]
    describe = _kernels if kind == "triton" else _vllm_entries
    entries = [entry for tree in trees for entry in describe(tree)]
    targets = [
        {"backend": target.backend, "arch": target.arch, "warp_size": target.warp_size}
        for target in dict.fromkeys(tree.target.architecture for tree in trees)
    ]
    labels = {
        label(kind, "summary"): canonical_json({"targets": targets}).decode(),
        label(kind, "entry-count"): str(len(entries)),
        label(kind, "cache-size-bytes"): str(sum(member.size for member in members)),
    }
    if kind == "vllm":
        only_aot = all(f"/{AOT}/" in name for name in by_name if f"/{COMPILED}/" in name)
        labels |= {
            label(kind, "format"): ",".join(sorted({entry["cacheFormat"] for entry in entries})),
            "io.kserve.km/framework": "vllm",
            "io.kserve.km/cache-type": "torch-compile",
            "io.kserve.km/cache-hash": ",".join(entry["vllmHash"] for entry in entries),
            "io.kserve.km/cache-mount-subpath": f"{COMPILED}/{AOT}" if only_aot else COMPILED,
            "io.kserve.km/cache-root-env": f"VLLM_CACHE_ROOT={_LOCATIONS[kind]}",
        }
    listing = json.dumps({kind: entries}, indent=2).encode()
    return [*members, Member(f"io.{kind}.manifest/manifest.json", listing, len(listing))], labels


def _kernels(tree: LocalTree, within: str = "") -> list[dict[str, Any]]:
    kernels = []
    for entry in tree.entries:
        if entry.role == "kernel" and within in entry.files[0]:
            metadata = json.loads(read_small(tree.source.root / entry.files[0].replace("/__grp__", "/")))
            options = {name: metadata[name] for name in ("num_stages", "num_warps", "debug") if metadata.get(name)}
            target = {"backend": tree.target.backend, "arch": tree.target.arch, "warp_size": tree.target.warp_size}
            kernels.append({"hash": metadata.get("hash", ""), **options, **target})
    return kernels


def _vllm_entries(tree: LocalTree) -> list[dict[str, Any]]:
    """Omits the environment variables that mcv copies from each factors file, because nothing reads them."""
    entries = []
    for graph in (entry for entry in tree.entries if entry.role == "graph"):
        artifacts: dict[tuple[str, str], set[str]] = {}
        for match in filter(None, map(_IN_RANK.search, graph.files)):
            artifacts.setdefault((match[1], match[2] or ""), set()).add(match[3])
        binary = [
            {"rank": rank, "prefix": part, "artifact_count": len(names), "artifact_names": sorted(names)}
            for (rank, part), names in artifacts.items()
        ]
        listed = {"binary": binary} if binary else {"triton": _kernels(tree, f"/{graph.name}/")}
        entries.append({"vllmHash": graph.name, "cacheFormat": next(iter(listed)), **listed})
    return entries
