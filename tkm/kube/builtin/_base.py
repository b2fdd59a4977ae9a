"""What the generated models share."""

import hashlib
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, TypeVar, get_args
from weakref import WeakValueDictionary

from pydantic import AfterValidator, AwareDatetime, ConfigDict, Field, GetJsonSchemaHandler, PlainSerializer

from tkm.kube._model import Json, Model, share_fields_set
from tkm.kube.builtin._constraints import constrain

M = TypeVar("M", bound=Model)


def _to_microseconds(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


MicroTime = Annotated[AwareDatetime, PlainSerializer(_to_microseconds, when_used="json")]

_in_use: WeakValueDictionary[bytes, Model] = WeakValueDictionary()


def _shared(value: Any) -> Any:
    """Returns an equal model that is already in memory, if there is one.

    Models are immutable, and most parts of a pod are the same in every replica.
    """
    if type(value) is tuple:
        return tuple(map(_shared, value))
    if not isinstance(value, Model):
        return value
    content = value.__pydantic_serializer__.to_json(value, exclude_unset=True)
    key = hashlib.blake2b(content, digest_size=16, person=id(type(value)).to_bytes(8)).digest()
    if (equal := _in_use.get(key)) is not None:
        return equal
    share_fields_set(value)
    _in_use[key] = value
    return value


_SHARE = AfterValidator(_shared)


def _models_in(annotation: Any) -> list[type[Model]]:
    if isinstance(annotation, type) and issubclass(annotation, Model):
        return [annotation]
    return [model for argument in get_args(annotation) for model in _models_in(argument)]


class Builtin(Model):
    model_config = ConfigDict(defer_build=True, use_attribute_docstrings=False)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        for name, field in cls.__pydantic_fields__.items():
            if name not in ("metadata", "spec", "status") and _models_in(field.annotation):
                field.metadata = [*field.metadata, _SHARE]

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> Json:
        schema = handler.resolve_ref_schema(reference := handler(core_schema))
        for model in cls.__mro__:
            if model.__module__.startswith(f"{__package__}.") and model is not Builtin:
                constrain(schema, model)
                break
        return reference

    @classmethod
    def model_rebuild(cls, **options: Any) -> bool | None:
        """Builds the parts first, so that every model that contains one reuses its validator."""
        if not cls.__pydantic_complete__:
            for model in (
                model for field in cls.__pydantic_fields__.values() for model in _models_in(field.annotation)
            ):
                model.model_rebuild()
        return super().model_rebuild(**options)


def empty(model: Callable[[], M]) -> M:
    """A field's default: one shared instance with no field set, which is created when it is first needed."""
    return Field(default_factory=cache(model))
