"""Settings that add rows to the table of known caches, or override its built-in rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from tkm._config.section import Section
from tkm.caches.kinds import KINDS, CacheTable
from tkm.caches.known import HEADERS, KnownCache
from tkm.images.model import TREE_NAME, VARIABLE_NAME


def _relative(path: str) -> str:
    if "**" in path or not {"", ".", ".."}.isdisjoint(path.split("/")):
        raise ValueError("must be a relative path or pattern, such as cache or *.so, without **")
    return path


def _absolute(path: str) -> str:
    if not path.startswith(("/", "~/", "$")):
        raise ValueError("must start with /, ~/ or a variable, as in ~/.cache/name")
    return path


_Variable = Annotated[str, Field(pattern=f"^{VARIABLE_NAME}$")]
_Relative = Annotated[str, AfterValidator(_relative)]


class CacheSettings(Section):
    """The fields of a `KnownCache`. A field that is left out keeps its built-in value."""

    env: _Variable | None = None
    usual_directory: Annotated[str, AfterValidator(_absolute)] | None = None
    subdirectory: _Relative | None = None
    compiled: tuple[_Relative, ...] | None = None
    debris: tuple[_Relative, ...] | None = None
    bound_to_path: bool | None = None
    keeps_times: bool | None = None
    inject: Literal["always", "shipped", "never"] | None = None
    settings: Mapping[_Variable, str] | None = None
    entries: tuple[_Relative, ...] | None = None
    complete: tuple[Annotated[str, Field(pattern="^[^/]+$")], ...] | None = None
    scope: Literal["image", "workload"] | None = None


def cache_table(settings: Mapping[str, CacheSettings]) -> CacheTable:
    built_in, rows = CacheTable(), []
    for name, changes in settings.items():
        given = {field: value for field, value in changes if value is not None}
        if name in KINDS or (name == HEADERS and given.keys() - {"inject"}):
            raise ValueError(f"{name} is built into TKM, and its row cannot be changed")
        if name not in built_in and not (changes.env and changes.compiled):
            raise ValueError(f"{name} is not a built-in row, so it needs env and compiled, as in compiled: ['*.so']")
        rows.append(replace(built_in[name] if name in built_in else KnownCache(name, ""), **given))
    table, owners = CacheTable(rows), dict[str, str]()
    for row in table:
        if not row.entries and (row.complete or row.scope == "image"):
            raise ValueError(f"{row.name} has complete or scope, so it needs entries, as in entries: ['cache/*']")
        if owners.setdefault(row.env, row.name) != row.name:
            raise ValueError(f"{row.name} and {owners[row.env]} both have the variable {row.env}: change that row")
    return table


def _checked(settings: Mapping[str, CacheSettings]) -> Mapping[str, CacheSettings]:
    cache_table(settings)
    return settings


CacheRows = Annotated[
    Mapping[Annotated[str, Field(pattern=f"^{TREE_NAME}$")], CacheSettings],
    Field(max_length=32),
    AfterValidator(_checked),
]
