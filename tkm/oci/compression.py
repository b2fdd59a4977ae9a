"""Compresses and decompresses layers with gzip and zstd."""

import gzip
import os
import sys
import zlib
from typing import Any, BinaryIO, cast

from isal import igzip, isal_zlib

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CORRUPT: tuple[Any, ...] = (zstd.ZstdError, isal_zlib.error, zlib.error, igzip.BadGzipFile, EOFError)

_LONGEST_WINDOW = 27  # 128 MiB is the largest window that other decoders accept by default.
_LARGE = 1 << 28


def decompressing(file: BinaryIO) -> BinaryIO:
    """Detects the codec by magic bytes, because media types are often wrong. Reads every gzip member or zstd frame."""
    magic = file.read(4)
    file.seek(0)
    if magic[:2] == b"\x1f\x8b":
        return cast("BinaryIO", igzip.IGzipFile(fileobj=file, mode="rb"))  # type: ignore[no-untyped-call]
    if magic == b"\x28\xb5\x2f\xfd" or magic[1:] == b"\x2a\x4d\x18":  # A zstd frame, normal or skippable.
        return cast("BinaryIO", zstd.ZstdFile(file))
    return file


def zstd_quickly(file: BinaryIO, size: int) -> BinaryIO:
    """Takes little CPU time, and at most 16 MiB for its window on either side."""
    return zstd_compressing(file, min(size, (16 << 20) - 1), level=3)


def zstd_compressing(file: BinaryIO, size: int, level: int = 9) -> BinaryIO:
    """Uses a window of about `size` bytes, because similar compiled files can be far apart in the archive."""
    parameter = zstd.CompressionParameter
    options: dict[int, int] = {
        parameter.compression_level: level if size < _LARGE else 3,  # Level 9 would take minutes on gigabytes.
        parameter.enable_long_distance_matching: 1,
        parameter.window_log: min(max(size.bit_length(), 20), _LONGEST_WINDOW),
    }
    if size >= _LARGE:  # The output is the same for any number of workers from one up.
        options |= {parameter.nb_workers: min(os.cpu_count() or 1, 4), parameter.job_size: 16 << 20}
    return cast("BinaryIO", zstd.ZstdFile(file, "w", options=options))


def gzip_compressing(file: BinaryIO, size: int) -> BinaryIO:
    return cast("BinaryIO", gzip.GzipFile(filename="", mode="wb", compresslevel=6, fileobj=file, mtime=0))
