"""The little that is read from ELF headers: GPU binaries and host modules both have one."""

import os
import struct
from pathlib import Path

CPUS = {62: "amd64", 183: "arm64", 21: "ppc64le", 22: "s390x"}
_MAGIC = b"\x7fELF"
_TABLES = "32x QQ 6x HHHH"
"""Of a 64-bit file: where its two tables start, then the size and number of each one's entries."""


def elf_cpu(header: bytes) -> str | None:
    if header[:4] != _MAGIC or len(header) < 20:
        return None
    return CPUS.get(int.from_bytes(header[18:20], "little" if header[5] == 1 else "big"))


def is_cut_short(path: Path) -> bool:
    """Compilers put a table last, so a file that holds both of its tables is whole."""
    with path.open("rb") as file:
        header, size = file.read(64), os.fstat(file.fileno()).st_size
    if not _MAGIC.startswith(header[:4]):
        return False
    if len(header) < 64:
        return True
    segments_at, sections_at, *sizes = struct.unpack_from(("<" if header[5] == 1 else ">") + _TABLES, header)
    return header[4] == 2 and size < max(segments_at + sizes[0] * sizes[1], sections_at + sizes[2] * sizes[3])
