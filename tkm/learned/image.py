"""The format of a learned image: an index with one manifest for each segment.

A segment is a cache image of one tree in two layers. The first has the files of some entries, and the second says where
each entry came from. So the hub stores an agent's layer as it is, and reads only the second when it starts. A
manifest's `io.tkm.segment` says which pods may get its entries. The index has the format `native.LEARNED_FORMAT`, and
its `io.tkm.usage` says when each workload last ran.
"""

import hashlib
import io
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from tkm.api.delivery import Segment
from tkm.api.hub import Partition, Source
from tkm.caches.kinds import CacheTable
from tkm.caches.learnable import kind_of_part
from tkm.caches.origins import MOST_ORIGINS_BYTES, ORIGINS_FILE, Origin, decode_origins, encode_origins
from tkm.images import native
from tkm.images.model import Tree, Variant
from tkm.images.native import PackedTree
from tkm.kube import Model
from tkm.learned.layers import Contents
from tkm.oci import tar
from tkm.oci.compression import decompressed, zstd_quickly
from tkm.oci.errors import BadImage
from tkm.oci.manifests import LAYER_ZSTD, Descriptor, RawManifest, digest_of
from tkm.oci.pack import PackedLayer
from tkm.oci.repository import Repository

_SEGMENT, _USAGE = "io.tkm.segment", "io.tkm.usage"
_BUILT_IN = CacheTable()


class _Annotation(Model):
    partition: Partition
    source: Source | None = None
    content: str


@dataclass(frozen=True, eq=False)
class SegmentRecord:
    partition: Partition
    source: Source | None
    """Where the newest entries came from."""
    entries: Mapping[str, Origin]
    content: str
    tree: PackedTree
    """Until the segment is stored, this has only the first layer."""
    manifest: RawManifest | None = None

    @cached_property
    def segment(self) -> Segment:
        assert self.manifest is not None
        source = self.source
        return Segment(
            digest=self.manifest.digest,
            variant=self.tree.variant,
            content=self.content,
            environment=self.partition.environment,
            scope=self.partition.scope,
            expected_for=source.expected_for if source else None,
            workload=source.workload if source else None,
            location=source.location if source else "",
            learned_at=self.learned_at,
            entries=len(self.entries),
        )

    @cached_property
    def learned_at(self) -> float:
        return max(origin.learned_at for origin in self.entries.values())

    @property
    def files(self) -> Variant:
        """The segment without its second layer."""
        return replace(self.tree.variant, layers=self.tree.variant.layers[:1])

    @property
    def blobs(self) -> list[str]:
        config = self.manifest and self.manifest.parsed.config
        return [self.manifest.digest, config.digest, *self.tree.digests] if self.manifest and config else []


def new_record(
    partition: Partition, source: Source | None, origins: Mapping[str, Origin], layer: PackedLayer, contents: Contents
) -> SegmentRecord:
    name, entries = partition.tree, {key: replace(origins[key], size=size) for key, size in contents.sizes.items()}
    tree = Tree(
        name=name,
        kind=kind_of_part(name, partition.scope).name,
        env=source.env if source else _BUILT_IN[name].env if name in _BUILT_IN else "CACHE_DIR",
        files=len(contents.file_hashes),
        size=contents.sizes.total(),
        built_for=source.image or None if source else None,
    )
    content = hashlib.sha256(contents.digest + encode_origins(entries)).hexdigest()
    packed = PackedTree(partition.target, tree, (layer.descriptor,), (layer.diff_id,))
    return SegmentRecord(partition, source, entries, content, packed)


async def put_segment(repository: Repository, record: SegmentRecord) -> SegmentRecord:
    """Stores all of a new segment but its first layer."""
    origins = encode_origins(record.entries)
    archive = tar.encode(tar.Header(f"{record.partition.tree}/{ORIGINS_FILE}", tar.FILE, len(origins))) + origins
    archive += tar.padding_after(len(origins))
    archive += tar.ending_after(len(archive))
    with zstd_quickly(buffer := io.BytesIO(), len(archive)) as compressor:
        compressor.write(archive)
    await repository.put_blob(layer := Descriptor.of(LAYER_ZSTD, buffer.getvalue()), buffer.getvalue())
    tree = replace(
        record.tree, layers=(*record.tree.layers, layer), diff_ids=(*record.tree.diff_ids, digest_of(archive))
    )
    annotation = _Annotation(partition=record.partition, source=record.source, content=record.content)
    manifest, config = native.build_manifest(tree.target, [tree], {_SEGMENT: json.dumps(annotation.to_json())})
    assert manifest.parsed.config is not None
    await repository.put_blob(manifest.parsed.config, config)
    await repository.put_manifest(manifest)
    return replace(record, tree=tree, manifest=manifest)


async def read_segment(repository: Repository, digest: str) -> SegmentRecord:
    manifest = await repository.manifest(digest)
    try:
        annotation = _Annotation.model_validate_json(manifest.parsed.annotation(_SEGMENT) or "")
        (variant,), (files, origins) = native.variants_of(manifest.parsed), manifest.parsed.layers or ()
        archive = decompressed(io.BytesIO(await repository.read(origins)), MOST_ORIGINS_BYTES, 1 << 20)
        next((reader := tar.TarReader(archive)).headers())
        entries = decode_origins(b"".join(reader.content()))
    except ValueError:
        raise BadImage(f"{digest} is not a segment of a learned image") from None
    tree = PackedTree(variant.target, variant.tree, (files, origins), ())
    return SegmentRecord(annotation.partition, annotation.source, entries, annotation.content, tree, manifest)


def build_index(records: Iterable[SegmentRecord], usage: str) -> RawManifest:
    manifests = sorted(filter(None, (record.manifest for record in records)), key=lambda each: each.digest)
    return native.build_index(manifests, {native.FORMAT: native.LEARNED_FORMAT, _USAGE: usage})


def segments_in(index: RawManifest) -> list[str]:
    return [entry.digest for entry in index.parsed.manifests or ()]


def usage_in(index: RawManifest) -> str:
    return index.parsed.annotation(_USAGE) or "{}"
