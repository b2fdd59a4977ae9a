"""Durations as Go and Kubernetes write them: 30s, 10m, 1h30m."""

import re
from typing import Annotated

from pydantic import Field

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_TERM = r"([0-9]+(?:\.[0-9]+)?)(ms|s|m|h)"

Duration = Annotated[str, Field(pattern=r"^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$", max_length=16)]


def seconds(duration: str) -> float:
    if duration != "0" and not re.fullmatch(f"(?:{_TERM})+", duration):
        raise ValueError(f"{duration!r} is not a duration: write one like 30s, 10m or 1h30m")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_TERM, duration))
