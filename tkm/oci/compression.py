"""Compresses and decompresses layers with gzip and zstd."""

import gzip
import os
import sys
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

from isal import igzip, isal_zlib

from tkm.oci.errors import LimitExceeded

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CORRUPT: tuple[Any, ...] = (zstd.ZstdError, isal_zlib.error, zlib.error, igzip.BadGzipFile, EOFError)

_LONGEST_WINDOW = 27  # 128 MiB is the largest window that other decoders accept by default.
_PACKED_BYTES = 1 << 20
LARGE = 1 << 28


def decompressed(file: BinaryIO, limit: int, chunk_size: int) -> Iterator[bytes]:
    """Detects the codec by magic bytes, because media types are often wrong. Reads every gzip member or zstd frame."""
    file.seek(0)
    magic = file.read(4)
    file.seek(0)
    if magic == b"\x28\xb5\x2f\xfd" or magic[1:] == b"\x2a\x4d\x18":  # A zstd frame, normal or skippable.
        chunks = _zstd_chunks(file, chunk_size)
    else:
        stream = igzip.IGzipFile(fileobj=file, mode="rb") if magic[:2] == b"\x1f\x8b" else file  # type: ignore[no-untyped-call]
        chunks = iter(lambda: stream.read(chunk_size), b"")
    for chunk in chunks:
        if (limit := limit - len(chunk)) < 0:
            raise LimitExceeded("the layer unpacks to more than its stated size, or the limit unpackedBytes")
        yield chunk


def _zstd_chunks(file: BinaryIO, chunk_size: int) -> Iterator[bytes]:
    """ZstdFile takes its input in small pieces, and after each one it waits for the other threads to yield the GIL."""
    frame = zstd.ZstdDecompressor()
    while True:
        if frame.eof:
            if not (packed := frame.unused_data or file.read(_PACKED_BYTES)):
                return
            frame = zstd.ZstdDecompressor()
        elif not frame.needs_input:
            packed = b""
        elif not (packed := file.read(_PACKED_BYTES)):
            raise EOFError("it ends in the middle of a zstd frame")
        if chunk := frame.decompress(packed, chunk_size):
            yield chunk


def zstd_quickly(file: BinaryIO, size: int) -> BinaryIO:
    """Takes little CPU time, and at most 16 MiB for its window on either side."""
    return zstd_compressing(file, min(size, (16 << 20) - 1), level=3)


def zstd_compressing(file: BinaryIO, size: int, level: int = 9) -> BinaryIO:
    """Uses a window of about `size` bytes, because similar compiled files can be far apart in the archive."""
    parameter = zstd.CompressionParameter
    options: dict[int, int] = {
        parameter.compression_level: level,
        parameter.enable_long_distance_matching: 1,
        parameter.window_log: min(max(size.bit_length(), 20), _LONGEST_WINDOW),
    }
    if size >= LARGE:
        options |= {
            parameter.compression_level: 3,  # Level 9 would take minutes on gigabytes.
            parameter.window_log: 26,
            parameter.ldm_hash_rate_log: 11,  # This still finds repeats of a few KiB, for a quarter less CPU time.
            parameter.nb_workers: min(os.cpu_count() or 1, 4),  # The output is the same for any number from one up.
            parameter.job_size: 8 << 20,
        }
    return cast("BinaryIO", zstd.ZstdFile(file, "w", options=options))


def gzip_compressing(file: BinaryIO, size: int) -> BinaryIO:
    return cast("BinaryIO", gzip.GzipFile(filename="", mode="wb", compresslevel=6, fileobj=file, mtime=0))
