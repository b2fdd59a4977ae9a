"""The keys of the configuration, from its models."""

import inspect
import json
from collections.abc import Mapping
from typing import Literal, get_args, get_origin

from harness.project.reference.tables import as_code, header, row
from tkm._config import Config
from tkm._config.section import Section

_UNITS = {"Gi": 1 << 30, "Mi": 1 << 20}


def configuration():
    yield (
        "## Configuration\n\nThe operator, the hub and the agents read these keys from "
        "[one file](install.md), and the CLI reads it with `--config`.\n"
    )
    yield header("Key", "Default", "Meaning")
    yield from _keys(Config, "")
    yield ""


def _keys(section, prefix):
    for field in section.model_fields.values():
        key, parts = prefix + field.alias, list(_parts(field.annotation))
        choices = [choice for part in parts if get_origin(part) is Literal for choice in get_args(part)]
        yield row(key, _default(field), (field.description or "") + f" One of {as_code(choices)}." * bool(choices))
        inner = next((part for part in parts if inspect.isclass(part) and issubclass(part, Section)), None)
        if inner and key != "caches":  # The fields of a row are listed with the known caches.
            yield from _keys(inner, key + {tuple: "[].", Mapping: ".NAME."}.get(get_origin(field.annotation), "."))


def _parts(annotation):
    yield annotation
    for argument in get_args(annotation):
        yield from _parts(argument)


def _default(field):
    if field.is_required():
        return "Required"
    if (value := field.default) is None or isinstance(value, Section):
        return "-"
    for unit, size in _UNITS.items():
        if isinstance(value, int) and value >= size and value % size == 0:
            return f"`{value // size}{unit}`"
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"
