"""TKM's own image format: an index with one manifest per target, which lists the layers of each tree.

`io.tkm.target` holds a `Target` and `io.tkm.tree` a `Tree`, as JSON with camelCase names. A reader ignores unknown
fields, but refuses an unknown kind or format. A manifest's annotations are repeated on its entry in the index.

A layer is a tar archive with the tree in a directory of its name, and has no symbolic link or device. Entries are
sorted, owners and times are zero, modes are 644 or 755, and paths inside files are rewritten to /var/cache/tkm/NAME.
Only a tree of `--opaque`, or a known cache with `keepsTimes`, keeps its times. Except in an opaque tree, identical
files are hard links, which may point into an earlier layer. The zstd window is up to 128 MiB. A tree of 256 MiB or more
is compressed at level 3, with a window of 64 MiB.

In format 1 a tree is one layer. Format 2 is written only if a tree has more, so that earlier releases read the rest.
Its layers are applied in order, with OCI's whiteouts, and the last one has `io.tkm.tree`, which describes the result.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from tkm.caches.kinds import KINDS
from tkm.caches.targets import Target
from tkm.images.model import TREE_NAME, VARIABLE_NAME, Blob, Tree, Variant, from_json, to_json
from tkm.oci.errors import BadImage
from tkm.oci.manifests import CONFIG, INDEX, MANIFEST, Descriptor, Manifest, RawManifest, canonical_json

FORMAT_VERSION = 2
LEARNED_FORMAT = "learned-1"
"""Marks the index of all that a cache has learned. It mixes workloads, so no pod may get it whole."""

FORMAT = "io.tkm.format"
_TARGET = "io.tkm.target"
_TREE = "io.tkm.tree"
_BASE_OF = "io.tkm.base-of"
"""Each layer of a tree but the last has the tree's name in this annotation."""
ZSTD = "io.github.containers.compression.zstd"
"""skopeo and Podman add this annotation to an entry that lacks it, which would change the index's digest."""


class UnsupportedFormat(BadImage):
    reason = "UnsupportedFormat"


@dataclass(frozen=True)
class PackedTree:
    target: Target
    tree: Tree
    layers: tuple[Descriptor, ...]
    diff_ids: tuple[str, ...]
    listing: tuple[Descriptor, str] | None = None
    """The layer that lists its files, and that layer's diff ID."""

    @property
    def digests(self) -> tuple[str, ...]:
        return tuple(layer.digest for layer in self.layers)

    @property
    def variant(self) -> Variant:
        return Variant(self.target, self.tree, tuple(map(Blob.of, self.layers)), self.tree.name)


def is_native(manifest: Manifest) -> bool:
    version = manifest.annotation(FORMAT)
    if version == LEARNED_FORMAT:
        raise UnsupportedFormat("the image holds all that a cache has learned: use that cache's learn.output instead")
    if version is not None and version not in map(str, range(1, FORMAT_VERSION + 1)):
        raise UnsupportedFormat(
            f"the image is in TKM's format {version[:20]}, and this release reads up to {FORMAT_VERSION}: upgrade TKM"
        )
    return version is not None


def is_learned(root: RawManifest) -> bool:
    return root.parsed.annotation(FORMAT) == LEARNED_FORMAT


def variants_of(manifest: Manifest) -> list[Variant]:
    try:
        target = from_json(Target, manifest.annotation(_TARGET) or "null")
        trees = [(from_json(Tree, each[-1].annotation(_TREE) or "null"), each) for each in _layers_by_tree(manifest)]
    except ValidationError as error:
        raise BadImage(f"the image's io.tkm annotations are damaged: {error.errors()[0]['msg']}") from None
    for tree, layers in trees:
        if any(layer.annotation(_BASE_OF) != tree.name for layer in layers[:-1]):
            raise BadImage("the image's io.tkm annotations are damaged: the layers of two trees are mixed")
        if tree.kind not in KINDS:
            raise UnsupportedFormat(f"the image holds a cache of kind {tree.kind[:40]!r}: upgrade TKM")
        if not re.fullmatch(TREE_NAME, tree.name):
            raise BadImage(f"the image names a tree {tree.name[:40]!r}, which is not a valid name")
        if not re.fullmatch(VARIABLE_NAME, tree.env):
            raise BadImage(f"the image names a variable {tree.env[:40]!r}, which is not a valid name")
    if any(len(canonical_json(to_json(part))) > 2048 for part in (target, *(tree for tree, _ in trees))):
        raise BadImage("the image's io.tkm annotations are too long")
    return [Variant(target, tree, tuple(map(Blob.of, layers)), tree.name) for tree, layers in trees]


def _layers_by_tree(manifest: Manifest) -> list[tuple[Descriptor, ...]]:
    trees: list[tuple[Descriptor, ...]] = []
    for layer in manifest.layers or ():
        is_continued = trees and trees[-1][-1].annotation(_BASE_OF) is not None
        trees.append((*trees.pop(), layer) if is_continued else (layer,))
    return trees


def packed_trees(manifest: Manifest, config: bytes) -> list[PackedTree]:
    diff_ids = diff_ids_of(manifest, config)
    return [
        PackedTree(variant.target, variant.tree, layers, tuple(diff_ids[layer.digest] for layer in layers))
        for variant, layers in zip(variants_of(manifest), _layers_by_tree(manifest), strict=True)
    ]


def diff_ids_of(manifest: Manifest, config: bytes) -> dict[str, str]:
    """Returns each layer's diff ID, by its digest."""
    try:
        diff_ids = map(str, json.loads(config)["rootfs"]["diff_ids"])
        return dict(zip((each.digest for each in manifest.layers or ()), diff_ids, strict=True))
    except (ValueError, LookupError, TypeError, RecursionError):
        raise BadImage("the image's configuration does not match its layers") from None


def build_manifest(
    target: Target, trees: Sequence[PackedTree], annotations: Mapping[str, str] = {}
) -> tuple[RawManifest, bytes]:
    """Returns the manifest and its config. The config is a standard one, so every registry and tool accepts it."""
    trees = sorted(trees, key=lambda packed: packed.tree.name)
    config = canonical_json(
        {
            **_platform(target),
            "config": {},
            "rootfs": {"type": "layers", "diff_ids": [diff_id for packed in trees for diff_id in packed.diff_ids]},
        }
    )
    layers = tuple(layer for packed in trees for layer in _annotated_layers(packed))
    manifest = Manifest(
        media_type=MANIFEST,
        config=Descriptor.of(CONFIG, config),
        layers=layers,
        annotations={FORMAT: "1" if len(layers) == len(trees) else "2", _TARGET: _text(target), **annotations},
    )
    return manifest.encode(), config


def _annotated_layers(packed: PackedTree) -> list[Descriptor]:
    annotations = [*({_BASE_OF: packed.tree.name} for _ in packed.layers[1:]), {_TREE: _text(packed.tree)}]
    pairs = zip(packed.layers, annotations, strict=True)
    return [layer.model_copy(update={"annotations": each}) for layer, each in pairs]


def build_index(
    manifests: Sequence[RawManifest], annotations: Mapping[str, str] = {}, others: Sequence[Descriptor] = ()
) -> RawManifest:
    """`others` are further entries, which hold no trees."""
    entries = sorted(map(_index_entry, manifests), key=lambda entry: entry.annotation(_TARGET) or "")
    version = max((entry.annotation(FORMAT) or "1" for entry in entries), default="1")
    return Manifest(
        media_type=INDEX, manifests=(*entries, *others), annotations={FORMAT: version, **annotations}
    ).encode()


def _index_entry(manifest: RawManifest) -> Descriptor:
    """Adds a platform, which Pulp and older releases of Quay require."""
    platform = _platform(from_json(Target, manifest.parsed.annotation(_TARGET) or "null"))
    annotations = {name: manifest.parsed.annotation(name) or "" for name in (FORMAT, _TARGET)} | {ZSTD: "true"}
    return manifest.descriptor.model_copy(update={"platform": platform, "annotations": annotations})


def _platform(target: Target) -> dict[str, str]:
    """Returns the platform for other tools. TKM itself reads only the target.

    A target with no CPU code is listed as amd64, because with "unknown", `skopeo inspect` would find no image.
    """
    return {"architecture": target.cpu_arch or "amd64", "os": "linux"}


def _text(value: object) -> str:
    return canonical_json(to_json(value)).decode()
