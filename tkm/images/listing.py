"""Lists a large tree's files with their hashes, so that a later push can compare with it and download no layer.

The listings of an image are the layers of one more manifest in its index. Its platform is unknown, as that of buildx's
attestations is, so every reader of cache images skips it. Each layer holds one `Listing` as files.json, and its
`io.tkm.files-of` is the `key_of` that tree's layers. A file's fingerprint is the SHA-256 of its executable bit and its
time in nanoseconds, as a line such as "0 0", and then its content.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel

from tkm._common.files import read_small
from tkm._common.scratch import scratch_directory
from tkm._common.threads import in_thread
from tkm.images.native import ZSTD, diff_ids_of
from tkm.oci.compression import zstd_quickly
from tkm.oci.errors import BadImage
from tkm.oci.manifests import (
    CONFIG,
    LAYER_ZSTD,
    MANIFEST,
    Descriptor,
    Manifest,
    RawManifest,
    canonical_json,
    digest_of,
)
from tkm.oci.pack import Member, write_layer
from tkm.oci.repository import Repository
from tkm.oci.unpack import Unpacker

LISTED_FROM_BYTES = 16 << 20
"""A smaller tree is as quickly downloaded."""

_FILE, _LARGEST_BYTES = "files.json", 256 << 20
_FILES_OF, _LISTINGS = "io.tkm.files-of", "io.tkm.listings"
_PLATFORM = {"architecture": "unknown", "os": "unknown"}


class Listing(BaseModel):
    files: dict[str, str]
    """Each file's fingerprint, by its name in the layers."""
    entries: int
    size: int
    """These two count all the layers, as the limits of an unpack do."""


def key_of(layers: Sequence[Descriptor]) -> str:
    return digest_of(" ".join(each.digest for each in layers).encode())


async def push_listing(
    repository: Repository, listing: Listing, layers: Sequence[Descriptor]
) -> tuple[Descriptor, str]:
    """Returns its layer, and that layer's diff ID."""
    content = json.dumps(dict(listing)).encode()  # Unlike pydantic, this takes a name that is not UTF-8.
    member = Member(_FILE, content, len(content))
    async with scratch_directory() as scratch:
        layer = await write_layer(scratch / "listing", [member], LAYER_ZSTD, zstd_quickly)
        await repository.put_blob(layer.descriptor, layer.path)
    return layer.descriptor.model_copy(update={"annotations": {_FILES_OF: key_of(layers)}}), layer.diff_id


async def push_manifest_of(repository: Repository, listings: Sequence[tuple[Descriptor, str]]) -> Descriptor:
    """Returns the entry for the index."""
    layers, diff_ids = zip(*sorted(listings, key=lambda each: each[1]), strict=True)
    config = canonical_json({**_PLATFORM, "config": {}, "rootfs": {"type": "layers", "diff_ids": diff_ids}})
    await repository.put_blob(descriptor := Descriptor.of(CONFIG, config), config)
    await repository.put_manifest(manifest := Manifest(media_type=MANIFEST, config=descriptor, layers=layers).encode())
    return manifest.descriptor.model_copy(update={"platform": _PLATFORM, "annotations": {_LISTINGS: "1", ZSTD: "true"}})


async def listings_in(repository: Repository, root: RawManifest) -> Mapping[str, tuple[Descriptor, str]]:
    """Returns each listing's layer and diff ID, by the `key_of` the layers that it describes."""
    entry = next((each for each in root.parsed.manifests or () if each.annotation(_LISTINGS) == "1"), None)
    if not (entry and (manifest := (await repository.manifest(entry.digest)).parsed).config):
        return {}
    diff_ids = diff_ids_of(manifest, await repository.read(manifest.config))
    return {layer.annotation(_FILES_OF) or "": (layer, diff_ids[layer.digest]) for layer in manifest.layers or ()}


async def read_listing(repository: Repository, layer: Descriptor, scratch: Path) -> Listing:
    (directory := scratch / "listed").mkdir()
    with (scratch / layer.digest).open("w+b") as file:
        await repository.download(layer, file)
        await in_thread(Unpacker(directory, "", repository.limits).apply, file)
    try:
        return Listing.model_validate(json.loads(read_small(directory / _FILE, _LARGEST_BYTES)))
    except (OSError, ValueError, RecursionError):
        raise BadImage(f"the list of files in {repository.reference} is damaged: push without --base") from None
