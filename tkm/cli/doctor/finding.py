"""What a check reports."""

from collections.abc import Collection
from typing import Literal, NamedTuple

_NAMED = 5


class Finding(NamedTuple):
    state: Literal["ok", "warning", "failed", "unknown"]
    message: str
    fix: str | None = None


def some_of(names: Collection[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(sorted(names)[:_NAMED]) + more
