"""Writes a layer whose bytes depend only on the files in it."""

import hashlib
import io
import os
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import BinaryIO, cast

from isal import isal_zlib

from tkm._common.errors import TkmError
from tkm._common.threads import checkpoint, in_thread
from tkm.oci import tar
from tkm.oci.errors import LimitExceeded
from tkm.oci.limits import Limits
from tkm.oci.manifests import Descriptor
from tkm.oci.unpack import WHITEOUT

_CHUNK = 1 << 20


@dataclass(frozen=True, slots=True)
class Member:
    name: str
    source: str | bytes
    """A file's path, or the content itself."""
    size: int
    executable: bool = False
    mtime_ns: int = 0

    def chunks(self) -> Iterator[bytes]:
        if isinstance(self.source, bytes):
            yield self.source
            return
        file, left = os.open(self.source, os.O_RDONLY), self.size
        try:
            while left > _CHUNK and (chunk := os.read(file, _CHUNK)):
                checkpoint()
                left -= len(chunk)
                yield chunk
            if len(chunk := os.read(file, left + 1)) != left:
                raise TkmError(f"{self.source} changed while it was packed: let the workload finish, then push")
            yield chunk
        finally:
            os.close(file)

    def fingerprint(self) -> str:
        """Returns a hash of all that a layer records of the file, except its name."""
        checkpoint()
        deque(_fingerprinted(self, self.chunks(), found := list[bytes]()), 0)
        return found[0].hex()

    def has_content_of(self, path: str) -> bool:
        """The file at `path` must be of the same size."""
        with open(path, "rb", buffering=0) as other:
            return all(chunk == other.read(len(chunk)) for chunk in self.chunks())


@dataclass(frozen=True)
class PackedLayer:
    path: Path
    descriptor: Descriptor
    diff_id: str


class Duplicates:
    """Finds the identical files of one tree, so that each is stored once and then as hard links, in any later layer."""

    def __init__(self, members: Iterable[Member]) -> None:
        self._sizes = Counter(member.size for member in members if isinstance(member.source, str))
        self._first: dict[object, Member] = {}

    def original_of(self, member: Member, chunks: Iterable[bytes]) -> Member | None:
        """Returns the earlier member with the same content, if there is one."""
        if not (member.size and self._sizes[member.size] > 1 and isinstance(member.source, str)):
            return None
        # A checksum only finds the candidate, because it is many times faster than a hash.
        checksum = reduce(lambda so_far, chunk: isal_zlib.crc32(chunk, so_far), chunks, 0)
        first = self._first.setdefault((checksum, member.size, member.executable, member.mtime_ns), member)
        return first if first is not member and member.has_content_of(str(first.source)) else None


class _HashingWriter(io.RawIOBase):
    """Hashes and counts the bytes that are written through it."""

    def __init__(self, inner: BinaryIO) -> None:
        self._inner = inner
        self._hasher = hashlib.sha256()
        self._written = 0

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._hasher.update(data)
        self._inner.write(data)
        self._written += len(data)
        return len(data)

    def tell(self) -> int:
        return self._written

    @property
    def digest(self) -> str:
        return f"sha256:{self._hasher.hexdigest()}"


def entries_in(names: Collection[str]) -> int:
    """Counts the files and their directories."""
    directories = {""}
    return len(names) + sum(len(_new_parents(name, directories)) for name in names)


def check_limits(members: Sequence[Member], limits: Limits) -> None:
    """Raises for files that an `Unpacker` would refuse or leave out. Each name starts with the tree's directory."""
    for member in members:
        where = member.source if isinstance(member.source, str) else member.name
        if member.name.count("/") > limits.path_depth:
            raise LimitExceeded(f"{where[:200]} is deeper than the limit pathDepth, {limits.path_depth}")
        if f"/{WHITEOUT}" in member.name:
            raise TkmError(f"cannot pack {where}, because a name that starts with {WHITEOUT} is a deletion: rename it")
    if entries_in([member.name for member in members]) > limits.files:
        raise LimitExceeded(f"the tree has more entries than the limit files, {limits.files}")
    if sum(member.size for member in members) > limits.unpacked_bytes:
        raise LimitExceeded(f"the tree is larger than the limit unpackedBytes, {limits.unpacked_bytes}")


async def write_layer(
    path: Path,
    members: Sequence[Member],
    media_type: str,
    compressing: Callable[[BinaryIO, int], BinaryIO],
    *,
    duplicates: Duplicates | None = None,
    progress: Callable[[int], None] | None = None,
    fingerprints: list[bytes] | None = None,
) -> PackedLayer:
    """Writes `members` in order. `fingerprints` gets one for each member, of the very bytes that were written."""
    size = sum(member.size + 1024 for member in members)
    return await in_thread(
        write_archive, path, _archive(members, duplicates, progress, fingerprints), size, media_type, compressing
    )


def write_archive(
    path: Path,
    pieces: Iterable[bytes | memoryview],
    size: int,
    media_type: str,
    compressing: Callable[[BinaryIO, int], BinaryIO],
) -> PackedLayer:
    """Writes the pieces of a tar archive of about `size` bytes, and then its end. This does blocking I/O."""
    with path.open("wb") as file:
        packed = _HashingWriter(file)
        with compressing(cast("BinaryIO", packed), size) as compressor:
            plain = _HashingWriter(compressor)
            for chunk in _joined(pieces):
                plain.write(chunk)
            plain.write(tar.ending_after(plain.tell()))
    return PackedLayer(path, Descriptor(media_type=media_type, digest=packed.digest, size=packed.tell()), plain.digest)


def _joined(pieces: Iterable[bytes | memoryview]) -> Iterator[bytes]:
    batch, size = list[bytes | memoryview](), 0
    for piece in pieces:
        batch.append(piece)
        if (size := size + len(piece)) >= _CHUNK:
            yield b"".join(batch)
            batch, size = [], 0
    yield b"".join(batch)


def _archive(
    members: Sequence[Member],
    duplicates: Duplicates | None,
    progress: Callable[[int], None] | None,
    fingerprints: list[bytes] | None,
) -> Iterator[bytes]:
    directories = {""}
    for member in members:
        checkpoint()
        for parent in _new_parents(member.name, directories):
            yield tar.encode(tar.Header(parent, tar.DIRECTORY, executable=True))
        content = list(member.chunks()) if member.size <= _CHUNK else None
        first = duplicates and duplicates.original_of(member, content or member.chunks())
        chunks: Iterable[bytes] = content or member.chunks()
        if fingerprints is not None:
            chunks = _fingerprinted(member, chunks, fingerprints)
        if first:
            yield tar.encode(tar.Header(member.name, tar.HARD_LINK, 0, member.executable, member.mtime_ns, first.name))
            if fingerprints is not None:
                deque(chunks, 0)
        else:
            yield tar.encode(tar.Header(member.name, tar.FILE, member.size, member.executable, member.mtime_ns))
            yield from chunks
            yield tar.padding_after(member.size)
        if progress:
            progress(member.size)


def _fingerprinted(member: Member, chunks: Iterable[bytes], fingerprints: list[bytes]) -> Iterator[bytes]:
    """Yields the chunks, and then adds their fingerprint."""
    hasher = hashlib.sha256(b"%d %d\n" % (member.executable, member.mtime_ns))
    for chunk in chunks:
        hasher.update(chunk)
        yield chunk
    fingerprints.append(hasher.digest())


def _new_parents(name: str, known: set[str]) -> list[str]:
    """Adds the directories above `name` to `known`, and returns the new ones, outermost first."""
    parents = []
    while (name := name.rpartition("/")[0]) not in known:
        known.add(name)
        parents.append(name)
    return parents[::-1]
