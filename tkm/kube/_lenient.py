"""Reads an object that does not fit its model, for a webhook that may be about to correct it."""

from functools import cache
from typing import Any, TypeVar, get_args

from pydantic import TypeAdapter, ValidationError

from tkm.kube._model import Json, Model

M = TypeVar("M", bound=Model)


def read_leniently(model: type[M], data: Json) -> M:
    """A field that is invalid keeps its value from the JSON, and one that is required and missing stays unset."""
    try:
        return model.model_validate(data)
    except ValidationError:
        given = {name: data[key] for name, field in model.model_fields.items() if (key := field.alias or name) in data}
        return model.model_construct(**{name: _field(model, name, each) for name, each in given.items()})


def _field(model: type[Model], name: str, value: Any) -> Any:
    try:
        return _adapter(model, name).validate_python(value)
    except ValidationError:
        return _part(model.model_fields[name].annotation, value)


def _part(annotation: Any, value: Any) -> Any:
    if isinstance(annotation, type) and issubclass(annotation, Model):
        return read_leniently(annotation, value) if isinstance(value, dict) else value
    arguments = get_args(annotation)
    if isinstance(value, list) and arguments[1:] in ((), (...,)) and arguments:
        return tuple(_part(arguments[0], each) for each in value)
    if isinstance(value, dict) and arguments[:1] == (str,):
        return {key: _part(arguments[-1], each) for key, each in value.items()}
    return _part(arguments[0], value) if arguments else value  # It is optional or annotated.


@cache
def _adapter(model: type[Model], name: str) -> TypeAdapter[Any]:
    return TypeAdapter(model.model_fields[name].rebuild_annotation())
