"""Packs local caches into an image in TKM's format."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from tkm._common.scratch import scratch_directory
from tkm._common.threads import in_thread
from tkm.caches.kind import BadCache
from tkm.caches.local import LocalTree
from tkm.caches.targets import Target
from tkm.images import native
from tkm.images.contents import kernel_milliseconds, members_of, summarise
from tkm.images.delta import MOST_LAYERS, Base, NoDelta, push_changes
from tkm.images.describe import NotACache, image_manifests
from tkm.images.listing import LISTED_FROM_BYTES, Listing, push_listing, push_manifest_of
from tkm.images.model import Variant
from tkm.images.native import PackedTree
from tkm.oci.compression import zstd_compressing
from tkm.oci.errors import LimitExceeded
from tkm.oci.manifests import LAYER_ZSTD, RawManifest
from tkm.oci.pack import Member, check_limits, entries_in, write_layer
from tkm.oci.repository import OnBytes, Repository


@dataclass(frozen=True)
class Packing:
    strip: bool = False
    built_for: str | None = None
    progress: OnBytes | None = None
    record_times: bool = False
    """With this, the image's digest depends on more than its content. Its layers do not."""
    base: Base | None = None
    note: Callable[[str], None] = lambda _: None
    """This is told why a tree does not share the layers of `base`."""
    lists_files: bool = False
    """With this, a large tree gets a listing, for a later push that has this image as its base."""


async def push_trees(repository: Repository, trees: Sequence[LocalTree], packing: Packing) -> list[PackedTree]:
    _reject_duplicates(trees)
    names = {tree.source.name for tree in trees} | {
        each.tree.name for each in (packing.base.trees if packing.base else ())
    }
    most_layers = min(MOST_LAYERS, repository.limits.layers // max(len(names), 1))
    return [await _push_tree(repository, local, packing, most_layers) for local in trees]


async def push_index(
    repository: Repository, trees: Sequence[PackedTree], annotations: Mapping[str, str] = {}
) -> RawManifest:
    """Pushes the index by digest. The caller moves the tag last, so a failed push leaves the tag unchanged."""
    by_target: dict[Target, list[PackedTree]] = defaultdict(list)
    for tree in trees:
        by_target[tree.target].append(tree)
    limits, manifests = repository.limits, []
    if len(trees) > limits.manifests:
        raise LimitExceeded(f"the image would hold more trees than the limit manifests, {limits.manifests}")
    for target, packed in by_target.items():
        manifest, config = native.build_manifest(target, packed)
        if len(manifest.parsed.layers or ()) > limits.layers:
            raise LimitExceeded(f"the trees for {target} have more layers than the limit layers, {limits.layers}")
        assert manifest.parsed.config is not None
        await repository.put_blob(manifest.parsed.config, config)
        await repository.put_manifest(manifest)
        manifests.append(manifest)
    listings = [tree.listing for tree in trees if tree.listing]
    index = native.build_index(
        manifests, annotations, [await push_manifest_of(repository, listings)] if listings else []
    )
    await repository.put_manifest(index)
    return index


async def trees_in(repository: Repository, root: RawManifest) -> list[PackedTree]:
    trees = []
    for manifest in await image_manifests(repository, root):
        if not (native.is_native(manifest) and manifest.config):
            raise NotACache(
                f"cannot append to {repository.reference} or use it as a base, since it is not in TKM's format: "
                "pull it, and push both directories to a new tag"
            )
        trees += native.packed_trees(manifest, await repository.read(manifest.config))
    return trees


def replaces(new: PackedTree | Variant, old: PackedTree | Variant) -> bool:
    """A new tree replaces an old one with the same name and GPU, unless the two are for different CPUs."""
    cpus = {new.target.cpu_arch, old.target.cpu_arch} - {None}
    gpus = {str(replace(each.target, family=None)) for each in (new, old)}
    return new.tree.name == old.tree.name and len(gpus) == 1 and len(cpus) < 2


def _reject_duplicates(trees: Sequence[LocalTree]) -> None:
    first: dict[tuple[str, Target], LocalTree] = {}
    for tree in trees:
        if (earlier := first.setdefault((tree.source.name, tree.target), tree)) is not tree:
            raise BadCache(
                f"{earlier.source.root} and {tree.source.root} both hold the tree {tree.source.name} "
                f"for {tree.target}: push one of them, or copy one into the other"
            )


async def _push_tree(repository: Repository, local: LocalTree, packing: Packing, most_layers: int) -> PackedTree:
    members = await in_thread(members_of, local, local.source.name, packing.strip)
    check_limits(members, repository.limits)
    milliseconds = kernel_milliseconds(local) if packing.record_times else None
    tree = replace(summarise(local, members), built_for=packing.built_for, kernel_milliseconds=milliseconds)
    packed = PackedTree(local.target, tree, (), ())
    is_listed = packing.lists_files and tree.size >= LISTED_FROM_BYTES
    async with scratch_directory() as scratch:
        listing = None
        if packing.base:
            try:
                old = _base_of(packed, packing.base)
                changed, listing = await push_changes(repository, packing.base, old, members, most_layers, scratch)
                packed = replace(packed, layers=changed.layers, diff_ids=changed.diff_ids)
            except NoDelta as why:
                packing.note(f"packed the tree {tree.name} for {local.target} whole, because {why}")
        if listing is None:
            fingerprints = list[bytes]() if is_listed else None
            layer = await write_layer(
                scratch / "layer",
                members,
                LAYER_ZSTD,
                zstd_compressing,
                link_duplicates=not local.source.kind.is_opaque,
                progress=packing.progress,
                fingerprints=fingerprints,
            )
            await repository.put_blob(layer.descriptor, layer.path)
            packed = replace(packed, layers=(layer.descriptor,), diff_ids=(layer.diff_id,))
            listing = _listing_of(members, fingerprints) if fingerprints else None
        if listing and is_listed:
            return replace(packed, listing=await push_listing(repository, listing, packed.layers, scratch))
    return packed


def _listing_of(members: Sequence[Member], fingerprints: Sequence[bytes]) -> Listing:
    files = {each.name: fingerprint.hex() for each, fingerprint in zip(members, fingerprints, strict=True)}
    return Listing(files=files, entries=entries_in(files), size=sum(each.size for each in members))


def _base_of(new: PackedTree, base: Base) -> PackedTree:
    for old in base.trees:
        if replaces(new, old) and new.tree.kind == old.tree.kind:
            return old
    raise NoDelta("the base has no such tree")
