"""Gives a built-in model that a CRD embeds the schema that controller-gen would write.

The models themselves require no field and have Go's zero values as defaults, so that an apply can set any few.
"""

import copy
import json
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tkm.kube._model import Json

_NUMBER = r"(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))"
_QUANTITY = rf"^{_NUMBER}(([KMGTPE]i)|[numkMGTPE]|([eE]{_NUMBER}))?$"
_TEXT = {"type": "string"}
_ATOMIC_LIST = {"type": "array", "x-kubernetes-list-type": "atomic"}
_REQUIREMENT = {
    "type": "object",
    "properties": {
        "key": _TEXT,
        "operator": _TEXT | {"enum": ["In", "NotIn", "Exists", "DoesNotExist"]},
        "values": _ATOMIC_LIST | {"items": _TEXT},
    },
    "required": ["key", "operator"],
}
_SPECIAL_TYPES: dict[str, Json] = {
    "Quantity": {"anyOf": [{"type": "integer"}, _TEXT], "pattern": _QUANTITY},
    # The model's own schema has a CEL rule, which inside a pod's unbounded lists would exceed the server's budget.
    "LabelSelector": {
        "type": "object",
        "properties": {
            "matchLabels": {"type": "object", "additionalProperties": _TEXT},
            "matchExpressions": _ATOMIC_LIST | {"items": _REQUIREMENT},
        },
        "x-kubernetes-map-type": "atomic",
    },
}


def constrain(schema: Json, model: type[BaseModel]) -> None:
    """Edits the JSON Schema of `model`, or of a subclass, whose own fields stay as they are."""
    own = dict(_constraints().get(f"{model.__module__.rpartition('.')[2]}.{model.__name__}", {}))
    fields, names = own.pop("fields", {}), {field.alias for field in model.model_fields.values()}
    own["required"] = [*own.get("required", ()), *(each for each in schema.get("required", ()) if each not in names)]
    schema |= own
    for name in names & schema["properties"].keys():
        field, more = schema["properties"][name], dict(fields.get(name, {}))
        field.pop("default", None)
        value = field.get("items") or field.get("additionalProperties") or field
        if special := _SPECIAL_TYPES.get(more.pop("type", "")):
            value.clear()
            value |= copy.deepcopy(special)
        if "format" in more:
            value["format"] = more.pop("format")
        if "default" in more:
            field["x-stated-default"] = more.pop("default")
        field |= more


@cache
def _constraints() -> Any:
    return json.loads(Path(__file__).with_name("constraints.json").read_bytes())
