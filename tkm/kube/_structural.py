"""Rewrites a model's JSON Schema as the structural schema of a CRD, and refuses a type that a CRD cannot express."""

import copy
import inspect
import re
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from tkm.kube._go_types import DURATION_PATTERN, with_go_values
from tkm.kube._meta import ObjectMeta
from tkm.kube._model import Json
from tkm.kube._resource import Resource

_INEXPRESSIBLE = {
    "oneOf": "a discriminated union",
    "prefixItems": "a tuple of fixed length",
    "patternProperties": "a map with restricted keys",
    "propertyNames": "a map with restricted keys",
}
_UNCHECKED_FORMATS = ("time", "regex", "name-email", "ipvanyaddress", "ipvanynetwork", "ipv4network", "ipv6network")
_TEXTS = {"type": "object", "additionalProperties": {"type": "string"}}
_EMBEDDED_METADATA = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "generateName": {"type": "string"},
        "namespace": {"type": "string"},
        "labels": _TEXTS,
        "annotations": _TEXTS,
        "finalizers": {"type": "array", "items": {"type": "string"}},
    },
}


class _Generator(GenerateJsonSchema):
    def bytes_schema(self, schema: core_schema.BytesSchema) -> JsonSchemaValue:
        # The server's format "byte" would reject an empty value.
        return {"type": "string", "pattern": "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"}

    def timedelta_schema(self, schema: core_schema.TimedeltaSchema) -> JsonSchemaValue:
        # The format alone would also admit "5 days".
        return {"type": "string", "format": "duration", "pattern": DURATION_PATTERN}

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        is_text = (
            self.generate_inner(schema.get("keys_schema", core_schema.any_schema())).get("type", "string") == "string"
        )
        return super().dict_schema(schema) | ({} if is_text else {"propertyNames": {}})

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        # The server fills in none of an embedded object's metadata, so it has only the fields that a user sets.
        return copy.deepcopy(_EMBEDDED_METADATA) if schema["cls"] is ObjectMeta else super().model_schema(schema)

    def encode_default(self, dft: Any) -> Any:
        # An empty map in a default would be stored, and can mean something else than none.
        return _without_empty_maps(super().encode_default(dft if isinstance(dft, BaseModel) else with_go_values(dft)))


def root_schema(kind: type[Resource]) -> Json:
    schema = kind.model_json_schema(schema_generator=_Generator)
    definitions = schema.pop("$defs", {})
    own = {name: field for name, field in schema["properties"].items() if name != "metadata"}
    header = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": {"type": "object"}}
    root = _structural({**schema, "properties": header | own}, definitions, ())
    root["properties"]["metadata"] = {"type": "object"}  # The server rejects a fuller schema for metadata.
    root["required"] = [name for name in root["required"] if name != "metadata"]
    if not root["required"]:
        del root["required"]
    return root


_SUPPORTED_KEYWORDS = """description type format default enum pattern minLength maxLength minimum maximum multipleOf
minItems maxItems minProperties maxProperties required""".split()


def _structural(schema: Json, definitions: Json, within: tuple[str, ...]) -> Json:
    """Rewrites JSON Schema into the subset that Kubernetes accepts, which has no references, unions or nulls."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        if name in within:
            raise TypeError(f"{name} contains itself, which a CRD cannot express: use dict[str, Any] there")
        return _structural(_overlay(definitions[name], schema, "$ref"), definitions, (*within, name))
    if "anyOf" in schema:
        choices = [choice for choice in schema["anyOf"] if choice.get("type") != "null"]
        if len(choices) == 1:
            return _structural(_overlay(choices[0], schema, "anyOf"), definitions, within)
        if {choice.get("type") for choice in choices} != {"integer", "string"}:
            raise TypeError(f"{schema.get('title')} is a union, and a CRD can express only int | str")
        schema = {**_limits_of(choices), **schema, "x-kubernetes-int-or-string": True}

    unchecked = [what for keyword, what in _INEXPRESSIBLE.items() if keyword in schema]
    if unchecked or schema.get("format") in _UNCHECKED_FORMATS:
        what = unchecked[0] if unchecked else f"in the format {schema['format']}"
        raise TypeError(
            f"{schema.get('title', 'a field')} is {what}, which a CRD cannot check, so the server would store objects "
            "that the model cannot read: use a plain type or optional fields, with a Rule"
        )

    schema = {**schema, "default": _without_nulls(schema.get("default"))}
    result = {key: schema[key] for key in _SUPPORTED_KEYWORDS if schema.get(key) not in (None, [], {}, "")}
    result |= {key: value for key, value in schema.items() if key.startswith("x-kubernetes-")}
    if "x-kubernetes-int-or-string" in result:
        result["anyOf"] = [{"type": "integer"}, {"type": "string"}]
    if "x-stated-default" in schema:  # Unlike a model's default, this is kept even if it is empty.
        result["default"] = schema["x-stated-default"]
    if "description" in result:
        result["description"] = " ".join(inspect.cleandoc(result["description"]).split())
    if "const" in schema:
        result["enum"] = [schema["const"]]
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if exclusive in schema:
            result |= {bound: schema[exclusive], exclusive: True}

    if schema.get("type") == "array":
        result["items"] = _structural(schema.get("items", {}), definitions, within)
        if _is_condition(result["items"]) and "x-kubernetes-list-type" not in result:
            # In a list with no key, each controller's conditions would replace those of the others.
            result |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
    elif "properties" in schema:
        result["properties"] = {
            name: _structural(field, definitions, within) for name, field in schema["properties"].items()
        }
    elif isinstance(values := schema.get("additionalProperties"), dict):
        result["additionalProperties"] = _structural(values, definitions, within)
    elif schema.get("type", "object") == "object" and "x-kubernetes-int-or-string" not in result:
        result["x-kubernetes-preserve-unknown-fields"] = True
    return result


def _is_condition(schema: Json) -> bool:
    return {"type", "status"} <= set(schema.get("required", ())) and "lastTransitionTime" in schema["properties"]


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _overlay(base: Json, outer: Json, without: str) -> Json:
    return {**base, **{key: value for key, value in outer.items() if key != without}}


def _limits_of(choices: list[Json]) -> Json:
    """Merges the limits of an int and a str. Each keyword applies to only one of the two types."""
    limits = {key: each for choice in choices for key, each in choice.items() if key not in ("type", "enum", "const")}
    for choice in choices:
        if values := choice.get("enum") or ([choice["const"]] if "const" in choice else []):
            if choice["type"] == "integer":
                raise TypeError("a union of str and literal numbers is a type which a CRD cannot check: use a Rule")
            limits["pattern"] = f"^({'|'.join(map(re.escape, values))})$"
    return limits


def _without_empty_maps(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _without_empty_maps(each) for key, each in value.items() if each != {}}
