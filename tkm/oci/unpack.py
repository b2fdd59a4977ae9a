"""Unpacks untrusted layers.

Only directories, ordinary files and hard links to those files are ever created. With no symbolic link on disk,
checking names is enough to keep every write inside the destination.
"""

import contextlib
import errno
import os
from collections import deque
from collections.abc import Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

from tkm._common.files import remove_tree
from tkm._common.threads import checkpoint
from tkm.oci import tar
from tkm.oci.compression import CORRUPT, decompressed
from tkm.oci.errors import BadImage, LimitExceeded
from tkm.oci.file_writer import FileWriter
from tkm.oci.limits import Limits

WHITEOUT = ".wh."
"""A layer removes a path of the layers below it with an empty file whose name has this prefix."""

_OPAQUE = ".wh..wh..opq"
_CHUNK = 2 << 20
_CHUNKS_AHEAD = 6


def _decompressed(layer: BinaryIO, limit: int) -> Generator[bytes, None, None]:
    """Decompresses in a second thread, while the caller creates files."""
    chunks = decompressed(layer, limit, _CHUNK)
    with ThreadPoolExecutor(1, thread_name_prefix="decompress") as thread:
        ahead = deque(thread.submit(next, chunks, b"") for _ in range(_CHUNKS_AHEAD))
        while chunk := ahead.popleft().result():
            checkpoint()
            ahead.append(thread.submit(next, chunks, b""))
            yield chunk


class Unpacker:
    """Applies layers in order to an empty directory, and extracts only the entries under `prefix`.

    With `open_to_all`, any user may change the result. Owners, setuid bits and xattrs are never kept.
    """

    def __init__(
        self, destination: Path, prefix: str, limits: Limits, *, open_to_all: bool = False, keep_mtimes: bool = False
    ) -> None:
        self._root = str(destination)
        self._prefix = f"{prefix}/" if prefix else ""
        self._deepest = limits.path_depth + self._prefix.count("/")
        self._limits = limits
        self._open_to_all, self._keep_mtimes = open_to_all, keep_mtimes
        self._layer = self._entries = self._bytes = 0
        self._files: dict[str, tuple[int, int]] = {}  # For each path: the layer that wrote it, and its size.
        self._directories: dict[str, int] = {"": 0}

    def adopt(self, sizes: Mapping[str, int]) -> None:
        """Takes the files that the destination already has as the lowest layer. They are never written in place."""
        self._files = {path: (0, size) for path, size in sizes.items()}
        for path in sizes:
            directory = path
            while (directory := directory.rpartition("/")[0]) not in self._directories:
                self._directories[directory] = 0
        self._count(len(self._files) + len(self._directories) - 1, sum(sizes.values()))

    def apply(self, layer: BinaryIO) -> None:
        self._layer += 1
        limit = self._limits.unpacked_bytes + 2048 * self._limits.files  # Allow for the tar headers too.
        try:
            with contextlib.closing(_decompressed(layer, limit)) as chunks, ThreadPoolExecutor(1, "unpack") as thread:
                reader, self._writer = tar.TarReader(chunks), FileWriter(thread, self._open_to_all, self._keep_mtimes)
                for header in reader.headers():
                    self._apply_one(header, reader)
                self._writer.flush()
        except CORRUPT as error:
            raise tar.incomplete(error) from None
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                raise BadImage("a layer holds a file name that is too long") from None
            raise

    def sizes(self) -> dict[str, int]:
        """Returns the size of each file in the destination, by path."""
        return {path: size for path, (_, size) in self._files.items()}

    @property
    def entries_counted(self) -> int:
        """What has counted towards the limit on files."""
        return self._entries

    @property
    def bytes_written(self) -> int:
        """The size of all the files of all layers, including those that a later layer replaced or removed."""
        return self._bytes

    def _apply_one(self, header: tar.Header, reader: tar.TarReader) -> None:
        name = self._normalised(header.name)
        if WHITEOUT in name and name.rpartition("/")[2].startswith(WHITEOUT):
            self._count(entries=1)
            self._white_out(name)
            return
        path = self._inside(name)
        if path is None or (header.type == tar.DIRECTORY and path in self._directories):
            self._count(entries=1)
        if path is None:
            return
        if header.type == tar.DIRECTORY:
            self._make_directory(path)
            return
        if not path or header.type not in (tar.FILE, tar.HARD_LINK):
            what = "a symbolic link" if header.type == tar.SYMBOLIC_LINK else "not an ordinary file"
            raise BadImage(f"{header.name!r} in the layer is {what}, which a cache may not hold")
        self._make_directory(path.rpartition("/")[0])
        self._remove(path)
        if header.type == tar.HARD_LINK:
            original = self._inside(self._normalised(header.link))
            if original is None or original not in self._files:
                raise BadImage(f"{header.name!r} in the layer links to {header.link!r}, which is not in its tree")
            size = self._files[original][1]
            self._count(1, size)  # In a copied volume, each hard link becomes a full copy.
            self._writer.link(f"{self._root}/{original}", f"{self._root}/{path}")
        else:
            size = header.size
            self._count(1, size)
            self._writer.write(f"{self._root}/{path}", header, reader.content())
        self._files[path] = self._layer, size

    def _make_directory(self, path: str) -> None:
        if path and self._directories.get(path) != self._layer:
            self._make_directory(path.rpartition("/")[0])
            if path not in self._directories:
                self._count(entries=1)
                self._remove(path)
                os.mkdir(f"{self._root}/{path}")
                if self._open_to_all:
                    os.chmod(f"{self._root}/{path}", 0o777)
            self._directories[path] = self._layer

    def _white_out(self, name: str) -> None:
        parent, _, marker = name.rpartition("/")
        hidden = marker.removeprefix(WHITEOUT)
        if hidden in ("", ".", ".."):
            raise BadImage(f"{name!r} in the layer is a whiteout that names nothing")
        target = parent if marker == _OPAQUE else f"{parent}/{hidden}".lstrip("/")
        path = "" if not target or self._prefix.startswith(f"{target}/") else self._inside(target)
        if path is not None:
            self._hide_lower(path)

    def _hide_lower(self, path: str) -> None:
        """Removes what earlier layers put at `path`. This layer's entries stay, even if they precede the whiteout."""
        if path in self._files:
            if self._files[path][0] < self._layer:
                self._remove(path)
        elif path in self._directories:
            self._writer.flush()
            for name in os.listdir(f"{self._root}/{path}"):
                self._count(entries=1)
                self._hide_lower(f"{path}/{name}" if path else name)
            if path and self._directories[path] < self._layer:
                self._remove(path)

    def _remove(self, path: str) -> None:
        if self._files.pop(path, None):
            checkpoint()
            self._writer.flush()
            os.unlink(f"{self._root}/{path}")
        elif path in self._directories:
            self._writer.flush()
            for name in os.listdir(f"{self._root}/{path}"):
                self._remove(f"{path}/{name}")
            del self._directories[path]
            remove_tree(Path(self._root, path))

    def _normalised(self, name: str) -> str:
        if name.startswith((".", "/")) or name.endswith("/") or "/." in name or "//" in name or "\0" in name:
            parts = [part for part in name.split("/") if part not in ("", ".")]
            if ".." in parts or "\0" in name:
                raise BadImage(f"{name!r} in the layer points out of its directory")
            name = "/".join(parts)
        if name.count("/") >= self._deepest:
            raise LimitExceeded(f"{name[:60]!r}... in the layer is deeper than the limit pathDepth")
        return name

    def _inside(self, name: str) -> str | None:
        return name[len(self._prefix) :] if f"{name}/".startswith(self._prefix) else None

    def _count(self, entries: int = 0, size: int = 0) -> None:
        self._entries += entries
        self._bytes += size
        if self._entries > self._limits.files:
            raise LimitExceeded(f"the tree has more entries than the limit files, {self._limits.files}")
        if self._bytes > self._limits.unpacked_bytes:
            raise LimitExceeded(f"the tree is larger than the limit unpackedBytes, {self._limits.unpacked_bytes}")
