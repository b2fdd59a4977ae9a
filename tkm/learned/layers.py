"""Packs, checks and merges the layers that hold learned entries. Checking and merging never unpack a file."""

import contextlib
import hashlib
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tkm._common.threads import checkpoint, in_thread
from tkm.api.hub import Partition
from tkm.caches.learnable import key_holding, kind_of_part
from tkm.oci import tar
from tkm.oci.compression import CORRUPT, decompressed, zstd_quickly
from tkm.oci.errors import BadImage, LimitExceeded
from tkm.oci.manifests import LAYER_ZSTD, Descriptor
from tkm.oci.pack import Member, PackedLayer, write_archive, write_layer
from tkm.oci.unpack import WHITEOUT

_HEADER_BYTES, _CHUNK = 4096, 256 << 10


@dataclass
class Contents:
    sizes: Counter[str] = field(default_factory=Counter)
    """The bytes of each entry, by its key."""
    file_hashes: list[bytes] = field(default_factory=list)

    @property
    def digest(self) -> bytes:
        """It depends neither on the order of the files nor on their compression."""
        return hashlib.sha256(b"".join(sorted(self.file_hashes))).digest()


class Piece(NamedTuple):
    """Some entries of one layer."""

    layer: Path
    keys: Collection[str]
    """Those of all its entries."""
    kept: Collection[str]


async def pack(partition: Partition, root: Path, paths: Iterable[str], layer: Path) -> tuple[PackedLayer, int]:
    """Writes these files of `root` to `layer`. Also returns their size."""
    keeps_times = kind_of_part(partition.tree, partition.scope).is_opaque

    def member(path: str) -> Member:
        status = os.stat(f"{root}/{path}")
        mtime_ns = status.st_mtime_ns if keeps_times else 0
        return Member(
            f"{partition.tree}/{path}", f"{root}/{path}", status.st_size, bool(status.st_mode & 0o100), mtime_ns
        )

    members = await in_thread(lambda: list(map(member, sorted(paths))))
    packed = await write_layer(layer, members, LAYER_ZSTD, zstd_quickly)
    return packed, sum(each.size for each in members)


def check(tree: str, piece: Piece, most_bytes: int, most_files: int) -> tuple[PackedLayer, Contents]:
    """Raises unless the layer holds only regular files of the piece's entries. This does blocking I/O."""
    contents, archive = Contents(), hashlib.sha256()

    def hashed(chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            archive.update(chunk)
            yield chunk

    with _opened(piece.layer, most_bytes + (most_files + 4) * _HEADER_BYTES) as chunks:
        for _ in _kept_files(tree, whole := hashed(chunks), piece, contents):
            if len(contents.file_hashes) > most_files:
                raise LimitExceeded(f"the layer has more than {most_files} files")
        for _ in whole:
            pass
    with piece.layer.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        descriptor = Descriptor(media_type=LAYER_ZSTD, digest=f"sha256:{digest}", size=file.tell())
    return PackedLayer(piece.layer, descriptor, f"sha256:{archive.hexdigest()}"), contents


def merge(tree: str, pieces: Sequence[Piece], size: int, layer: Path) -> tuple[PackedLayer, Contents]:
    """Writes the kept entries of checked layers to `layer`. They have `size` bytes. This does blocking I/O."""
    contents = Contents()

    def archive() -> Iterator[bytes | memoryview]:
        for piece in pieces:
            with _opened(piece.layer, 1 << 60) as chunks:
                yield from _kept_files(tree, chunks, piece, contents)

    return write_archive(layer, archive(), size, LAYER_ZSTD, zstd_quickly), contents


@contextlib.contextmanager
def _opened(layer: Path, most_bytes: int) -> Iterator[Iterator[bytes]]:
    try:
        with layer.open("rb") as file:
            yield decompressed(file, most_bytes, _CHUNK)
    except CORRUPT as error:
        raise tar.incomplete(error) from None


def _kept_files(tree: str, chunks: Iterator[bytes], piece: Piece, contents: Contents) -> Iterator[bytes | memoryview]:
    """Yields the files of the kept entries as parts of an archive, and notes them in `contents`."""
    reader = tar.TarReader(chunks)
    for header in (each for each in reader.headers() if each.type != tar.DIRECTORY):
        top, _, path = header.name.partition("/")
        is_plain = top == tree and {"", ".", ".."}.isdisjoint(path.split("/")) and f"/{WHITEOUT}" not in header.name
        if not (is_plain and header.type == tar.FILE and (key := key_holding(path, piece.keys))):
            raise BadImage(f"{header.name[:200]!r} in the layer is not a regular file of one of its entries")
        if key in piece.kept:
            hasher = hashlib.sha256(encoded := tar.encode(header))
            yield encoded
            for part in reader.content():
                checkpoint()
                hasher.update(part)
                yield part
            yield tar.padding_after(header.size)
            contents.sizes[key] += header.size
            contents.file_hashes.append(hasher.digest())
