"""Reads YAML as kubectl does."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

_DEEPEST = 200


class TooDeep(yaml.YAMLError):
    def __init__(self) -> None:
        super().__init__(f"it is nested more than {_DEEPEST} levels deep")


class _Loader(yaml.CSafeLoader):
    """Has the plain values of Go's parser, to which `=`, a date and `1:30` are text, and `y` and `1e3` are not."""

    yaml_implicit_resolvers: dict[Any, Any] = {}


for _tag, _pattern in {
    "null": r"|~|null|Null|NULL",
    "bool": r"[yYnN]|yes|Yes|YES|no|No|NO|true|True|TRUE|false|False|FALSE|on|On|ON|off|Off|OFF",
    "int": r"[-+]?(0b[01_]+|0[0-7_]*|[1-9][0-9_]*|0x[0-9a-fA-F_]+)",
    "float": r"[-+]?(\.[0-9]+|[0-9][0-9_]*(\.[0-9_]*)?)([eE][-+]?[0-9]+)?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)
_Loader.bool_values = {**_Loader.bool_values, "y": True, "n": False}
# Only as a key does << merge two maps.
_Loader.add_constructor("tag:yaml.org,2002:merge", lambda _loader, _node: "<<")


def documents_in(text: str | bytes) -> Iterator[Any]:
    check_depth(text)
    return yaml.load_all(text, _Loader)


def check_depth(document: str | bytes) -> None:
    """PyYAML's loaders recurse, and the one in C would crash."""
    depth = 0
    try:
        for event in yaml.parse(document, yaml.CSafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _DEEPEST:
                raise TooDeep
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml reads ahead, and so can reach its own limit first.
            raise TooDeep from None
        raise
