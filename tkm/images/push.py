"""Packs local caches into an image in TKM's format."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, groupby

from tkm._common.scratch import scratch_directory
from tkm._common.threads import in_thread
from tkm._common.waiting import one_behind
from tkm.caches.kind import BadCache
from tkm.caches.kinds import KINDS
from tkm.caches.local import LocalTree
from tkm.caches.targets import Target
from tkm.images import native
from tkm.images.contents import kernel_milliseconds, members_of, summarise
from tkm.images.delta import MOST_LAYERS, Base, NoDelta, push_changes, unpacked
from tkm.images.describe import NotACache, image_manifests
from tkm.images.listing import LISTED_FROM_BYTES, Listing, key_of, listings_in, push_listing, push_manifest_of
from tkm.images.model import Variant
from tkm.images.native import PackedTree
from tkm.oci.compression import LARGE, zstd_compressing
from tkm.oci.errors import LimitExceeded
from tkm.oci.manifests import LAYER_ZSTD, RawManifest
from tkm.oci.pack import Duplicates, Member, PackedLayer, check_limits, entries_in, write_layer
from tkm.oci.repository import OnBytes, Repository

_LAYER_BYTES = LARGE // 2
"""A large tree is split into layers of at least this size, so that one travels while the next is packed or unpacked."""


@dataclass(frozen=True, kw_only=True)
class Packing:
    strip: bool = False
    built_for: str | None = None
    progress: OnBytes | None = None
    record_times: bool = False
    """With this, the image's digest depends on more than its content. Its layers do not."""
    base: Base | None = None
    note: Callable[[str], None] = lambda _: None
    """This is told why a tree does not share the layers of `base`."""


async def push_trees(repository: Repository, trees: Sequence[LocalTree], packing: Packing) -> list[PackedTree]:
    _reject_duplicates(trees)
    most_layers = _most_layers(repository, [tree.source.name for tree in trees], packing.base)
    return [await _push_tree(repository, local, packing, most_layers) for local in trees]


async def copy_trees(
    source: Repository, repository: Repository, trees: Sequence[PackedTree], packing: Packing
) -> list[PackedTree]:
    """Copies trees that are already packed. Of a large one, only what differs from `packing.base` is sent."""
    most_layers, copies = _most_layers(repository, [each.tree.name for each in trees], packing.base), []
    for tree in trees:
        copy = None
        if packing.base and tree.listing:
            async with scratch_directory() as scratch:
                members, _ = await unpacked(source, tree, scratch / "tree")
                copy = await _push_over_base(repository, tree, members, packing, most_layers)
        for layer in () if copy else (*tree.layers, *(tree.listing or ())[:1]):
            await repository.copy_blob(layer, source)
        copies.append(copy or tree)
    return copies


def _most_layers(repository: Repository, names: Sequence[str], base: Base | None) -> int:
    """Shares a manifest's layers between its trees."""
    trees = len({*names, *(each.tree.name for each in (base.trees if base else ()))})
    return min(MOST_LAYERS, repository.limits.layers // max(trees, 1))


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
    listings = await listings_in(repository, root)
    return [replace(each, listing=listings.get(key_of(each.layers))) for each in trees]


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
    if changed := await _push_over_base(repository, packed, members, packing, most_layers):
        return changed
    return await _push_whole(repository, packed, members, packing, most_layers // 2)  # The rest is left for changes.


async def _push_over_base(
    repository: Repository, packed: PackedTree, members: Sequence[Member], packing: Packing, most_layers: int
) -> PackedTree | None:
    if not (base := packing.base):
        return None
    try:
        async with scratch_directory() as scratch:
            new, listing = await push_changes(repository, base, _base_of(packed, base), members, most_layers, scratch)
    except NoDelta as why:
        packing.note(f"packed the tree {packed.tree.name} for {packed.target} whole, because {why}")
        return None
    return await _listed(repository, replace(packed, layers=new.layers, diff_ids=new.diff_ids), listing)


async def _push_whole(
    repository: Repository, packed: PackedTree, members: Sequence[Member], packing: Packing, most_layers: int
) -> PackedTree:
    size = sum(member.size + 1024 for member in members)
    duplicates = None if KINDS[packed.tree.kind].is_opaque else Duplicates(members)
    fingerprints = list[bytes]() if packed.tree.size >= LISTED_FROM_BYTES else None

    async def upload(layer: PackedLayer) -> None:
        await repository.put_blob(layer.descriptor, layer.path)
        await in_thread(layer.path.unlink)

    async with scratch_directory() as scratch, one_behind() as start:
        for number, part in enumerate(_split(members, max(min(size // _LAYER_BYTES, most_layers), 1))):
            layer = await write_layer(
                scratch / str(number),
                part,
                LAYER_ZSTD,
                lambda file, _: zstd_compressing(file, size),
                duplicates=duplicates,
                progress=packing.progress,
                fingerprints=fingerprints,
            )
            await start(partial(upload, layer))
            packed = replace(
                packed, layers=(*packed.layers, layer.descriptor), diff_ids=(*packed.diff_ids, layer.diff_id)
            )
    return await _listed(repository, packed, _listing_of(members, fingerprints)) if fingerprints else packed


def _split(members: Sequence[Member], count: int) -> list[list[Member]]:
    """Returns at most `count` runs of about equal size."""
    ends = list(accumulate(member.size + 1 for member in members))
    runs = groupby(zip(members, ends, strict=True), key=lambda each: (each[1] - 1) * count // ends[-1])
    return [[member for member, _ in run] for _, run in runs] or [[]]


async def _listed(repository: Repository, packed: PackedTree, listing: Listing) -> PackedTree:
    is_large = packed.tree.size >= LISTED_FROM_BYTES
    return replace(packed, listing=await push_listing(repository, listing, packed.layers) if is_large else None)


def _listing_of(members: Sequence[Member], fingerprints: Sequence[bytes]) -> Listing:
    files = {each.name: fingerprint.hex() for each, fingerprint in zip(members, fingerprints, strict=True)}
    return Listing(files=files, entries=entries_in(files), size=sum(each.size for each in members))


def _base_of(new: PackedTree, base: Base) -> PackedTree:
    for old in base.trees:
        if replaces(new, old) and new.tree.kind == old.tree.kind:
            return old
    raise NoDelta("the base has no such tree")
