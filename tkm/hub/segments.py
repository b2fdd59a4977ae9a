"""Checks the entries of an upload, and packs entries as a segment."""

from collections.abc import Mapping
from pathlib import Path

from tkm._common.files import walk_files
from tkm._common.threads import in_thread
from tkm.api.hub import MAX_ENTRY_BYTES, Partition, Source
from tkm.caches.kinds import CacheTable
from tkm.caches.learnable import SNAPSHOT, damage_in_entry, files_by_key, kind_of_part
from tkm.caches.origins import ORIGINS_FILE, Origin, encode_origins, read_origins
from tkm.images.model import Tree
from tkm.images.native import PackedTree
from tkm.oci.compression import zstd_compressing
from tkm.oci.manifests import LAYER_ZSTD
from tkm.oci.pack import Member, write_layer
from tkm.oci.repository import Repository


def whole_entries(partition: Partition, root: Path) -> dict[str, tuple[int, Origin]]:
    """Returns the size and origin of each entry that passes the agent's checks again. This does blocking I/O."""
    origins, kind = read_origins(root), kind_of_part(partition.tree, partition.scope)
    sizes = {path: entry.stat().st_size for path, entry in walk_files(root)}
    return {
        key: (size, origins[key])
        for key, paths in files_by_key(origins, sizes).items()
        if (key == SNAPSHOT) == (partition.scope == "snapshot")
        and (size := sum(sizes[path] for path in paths)) <= MAX_ENTRY_BYTES
        and not damage_in_entry(kind, root, paths)
    }


async def pack_segment(
    repository: Repository,
    partition: Partition,
    source: Source | None,
    root: Path,
    origins: Mapping[str, Origin],
    layer_file: Path,
) -> PackedTree:
    """Stores a layer with the files of the entries in `origins`."""
    name, kind = partition.tree, kind_of_part(partition.tree, partition.scope)
    members = await in_thread(_members, name, root, origins, kind.is_opaque)
    layer = await write_layer(layer_file, members, LAYER_ZSTD, zstd_compressing, link_duplicates=not kind.is_opaque)
    await repository.put_blob(layer.descriptor, layer.path)
    table = CacheTable()
    tree = Tree(
        name=name,
        kind=kind.name,
        env=source.env if source else table[name].env if name in table else "CACHE_DIR",
        files=len(members),
        size=sum(member.size for member in members),
        built_for=source.image if source else None,
    )
    return PackedTree(partition.target, tree, (layer.descriptor,), (layer.diff_id,))


def _members(prefix: str, root: Path, origins: Mapping[str, Origin], keeps_times: bool) -> list[Member]:
    statuses = {path: entry.stat() for path, entry in walk_files(root)}
    members = []
    for path in sorted(path for paths in files_by_key(origins, statuses).values() for path in paths):
        status = statuses[path]
        is_executable, mtime_ns = bool(status.st_mode & 0o100), status.st_mtime_ns if keeps_times else 0
        members.append(Member(f"{prefix}/{path}", f"{root}/{path}", status.st_size, is_executable, mtime_ns))
    return [*members, Member(f"{prefix}/{ORIGINS_FILE}", content := encode_origins(origins), len(content))]
