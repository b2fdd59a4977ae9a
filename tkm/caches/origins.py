"""Where each learned entry came from, and which of two versions of an entry a cache keeps."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter

from tkm._common.files import read_small

ORIGINS_FILE = ".tkm-origins.json"
"""In the root of a segment, this file has the origin of each entry, by its key."""
MOST_ORIGINS_BYTES = 128 << 20

_MUCH_FASTER = 0.9

_Name = Annotated[str, Field(max_length=512)]
_Time = Annotated[float, Field(ge=0, le=1e11)]


@dataclass(frozen=True, slots=True)
class Origin:
    pod: _Name = ""
    image: _Name = ""
    node: _Name = ""
    seconds: Annotated[float, Field(ge=0, le=86400)] = 0
    """How long the entry took to compile."""
    version: _Name = ""
    """A hash of the entry's files."""
    teacher: _Name = ""
    """The pod's UID and the container's name."""
    written_at: _Time = 0
    """When the agent took the entry, by the node's clock."""
    learned_at: _Time = 0
    """When the hub accepted the entry, by the hub's clock."""
    based_on: _Time = 0
    """The `learned_at` of the version that the teacher had been given, if any."""
    best_timing: Annotated[float, Field(gt=0, le=1e11)] | None = None
    """For a tuning result, the time that its best choice took."""
    size: Annotated[int, Field(ge=0)] = 0
    """The bytes of the entry's files, as the hub has counted them."""

    def replaces(self, current: "Origin | None") -> bool:
        """A teacher may replace only its own version, or the one that it started from.

        So pods that compile one entry at the same time change nothing, and a snapshot only moves forward.
        """
        if current is None:
            return True
        if current.version == self.version:
            return False
        if self.best_timing and current.best_timing:
            return self.best_timing < _MUCH_FASTER * current.best_timing
        if current.teacher == self.teacher:
            return self.written_at > current.written_at
        return 0 < current.learned_at <= self.based_on


_ORIGINS = TypeAdapter(dict[str, Origin])


def read_origins(root: Path) -> dict[str, Origin]:
    """Returns no origins if the file is missing or invalid. This does blocking I/O."""
    try:
        return decode_origins(read_small(root / ORIGINS_FILE, MOST_ORIGINS_BYTES))
    except (OSError, ValueError):
        return {}


def decode_origins(content: bytes) -> dict[str, Origin]:
    return _ORIGINS.validate_json(content)


def encode_origins(origins: Mapping[str, Origin]) -> bytes:
    return _ORIGINS.dump_json(dict(sorted(origins.items())), exclude_defaults=True)
