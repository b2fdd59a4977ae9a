"""Detects truncated and half-written files. All code that packs a cache checks its files here."""

import json
import os
import pickletools
import re
from pathlib import Path
from typing import BinaryIO

from tkm._common.files import read_small
from tkm._common.threads import checkpoint
from tkm.caches.elf import is_cut_short
from tkm.caches.walk import regular_file_beneath

_BINARY = re.compile(r".*\.(so(\.\d+)*|o|cubin|hsaco|co)")
_JSON = (".json", ".best_config")
_LARGEST_JSON = 64 << 20
_FRAMED_PICKLES = (b"\x80\x04", b"\x80\x05")
_UNFRAMED_PICKLES = (b"\x80\x02", b"\x80\x03")
_LENGTH_BYTES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}


def is_binary(name: str) -> bool:
    return bool(_BINARY.fullmatch(name))


def damage_in(path: Path | str, is_pickle: bool = False, name: str = "") -> str | None:
    """Describes the damage to a file, such as "is cut short".

    Returns None if the file is intact, or if its type cannot be checked.
    """
    checkpoint()
    name = name or os.path.basename(path)
    is_pickle = is_pickle or name.endswith(".pkl")
    if not (is_binary(name) or is_pickle or name.endswith((*_JSON, ".gch"))):
        return None
    with open(path, "rb") as file:
        start, size = file.read(4), os.fstat(file.fileno()).st_size
        if not start:
            return "is empty"
        # Linkers and GCC write the header last, and a host crash can leave any file filled with zeros.
        if not any(start) or (name.endswith(".gch") and start not in (b"gpch", b"CPCH")):
            return "is half-written"
        if (is_binary(name) and is_cut_short(path)) or (is_pickle and not _is_complete_pickle(file, start[:2], size)):
            return "is cut short"
    if name.endswith(_JSON) and size <= _LARGEST_JSON and not _is_json(read_small(path, _LARGEST_JSON)):
        return "is not valid JSON"
    return None


def damage_beneath(root: Path, path: str) -> str | None:
    """Checks a library or a header in a directory that an untrusted process is writing to."""
    if not (is_binary(name := os.path.basename(path)) or name.endswith(".gch")):
        return None
    with regular_file_beneath(root, path) as file:
        return damage_in(file, name=name) if file else None


def _is_json(content: bytes) -> bool:
    try:
        json.loads(content)
    except (ValueError, RecursionError):
        return False
    return True


def _is_complete_pickle(file: BinaryIO, protocol: bytes, size: int) -> bool:
    """Checks a pickle without unpickling it, by seeking past each frame and large value to the final STOP."""
    if protocol not in (*_FRAMED_PICKLES, *_UNFRAMED_PICKLES):
        return size > 1
    position = 0 if protocol in _FRAMED_PICKLES else size
    # This bound is enough: a frame or a large value is at least 64 KiB, with only a few opcodes in between.
    for _ in range(size // 1024 + 16):
        if position >= size:
            break
        file.seek(position)
        if (opcode := _OPCODES.get(file.read(1))) is None:
            return False
        width = opcode.arg.n if opcode.arg else 0
        if width in _LENGTH_BYTES or opcode.name == "FRAME":
            width = _LENGTH_BYTES.get(width, width)
            width += int.from_bytes(file.read(width), "little")
        position += 1 + max(width, 0)
    file.seek(size - 1)
    return position == size and file.read(1) == b"."
