"""The base class of all models. A model is deeply immutable, and uses camelCase in JSON."""

import copy
from collections.abc import Collection
from datetime import timedelta
from enum import Enum
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, NoReturn, cast, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    GetCoreSchemaHandler,
    SecretBytes,
    SecretStr,
    ValidationError,
    WrapSerializer,
)
from pydantic.alias_generators import to_camel
from pydantic_core import core_schema, from_json, to_json

from tkm.kube._go_types import FOR_SERVER, GoTypes, reveal_for_server

Json = dict[str, Any]


def _refuse(*_args: object, **_kwargs: object) -> NoReturn:
    raise TypeError("this value is shared with other readers and cannot change: edit a copy of it")


class _Frozen:
    __slots__ = ()

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        return core_schema.any_schema()  # This lets a JSON schema show a frozen default.


class _FrozenDict(_Frozen, dict[Any, Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # A copy is mutable, because callers copy in order to edit.


class _FrozenList(_Frozen, list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def _freeze(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return _FrozenDict({key: item if type(item) is str else _freeze(item) for key, item in value.items()})
    if kind is list:
        return _FrozenList(map(_freeze, value))
    if kind is tuple:
        return tuple(map(_freeze, value))
    return frozenset(value) if kind is set else value


def _may_be_mutable(annotation: Any) -> bool:
    origin = get_origin(annotation) or annotation
    if origin is Literal:
        return False
    if origin is Any or origin is object or origin is tuple is annotation:
        return True
    if isinstance(origin, type):
        if issubclass(origin, BaseModel) and not issubclass(origin, Model):
            raise TypeError(f"{origin.__name__} must derive from tkm.kube.Model, or readers could change it")
        if issubclass(origin, Collection) and not issubclass(origin, str | bytes | tuple | Enum):
            return True
    return any([_may_be_mutable(argument) for argument in get_args(annotation)])  # noqa: C419 - each may raise


def _holds(annotation: Any, types: tuple[type, ...], aliases: tuple[object, ...] = ()) -> bool:
    """Returns True if the annotation has one of the types, even behind a NewType or a type alias."""
    if inner := getattr(annotation, "__supertype__", None) or getattr(annotation, "__value__", None):
        return annotation not in aliases and _holds(inner, types, (*aliases, annotation))
    return annotation in types or any(_holds(each, types, aliases) for each in get_args(annotation))


def _adapt_fields(model: type[BaseModel]) -> bool:
    """Marks the fields that need more than pydantic does by default. Returns True if any was not yet marked."""
    is_changed = False
    for field in model.__pydantic_fields__.values():
        if _GO_TYPES not in field.metadata and _holds(field.annotation, (bytes, timedelta)):
            field.metadata, is_changed = [*field.metadata, _GO_TYPES], True
        if _REVEAL not in field.metadata and _holds(field.annotation, (SecretStr, SecretBytes)):
            field.metadata, is_changed = [*field.metadata, _REVEAL], True
        # pydantic's `frozen` is shallow. Deep freezing costs time, so only fields that can be mutable get it.
        if _FREEZE not in field.metadata and _may_be_mutable(field.annotation):
            field.metadata, is_changed = [*field.metadata, _FREEZE], True
            field.default = _freeze(field.default)
            if field.default_factory is not None:
                field.validate_default = True
    return is_changed


def _drop_nulls(data: Any, error: ValidationError) -> bool:
    """Removes the nulls that failed validation, so that their fields get their defaults. Returns True if it found any.

    Go writes an empty list or map as null. Looking for nulls only after a failure costs other objects nothing.
    """
    has_dropped = False
    for problem in (each for each in error.errors(include_url=False) if each["input"] is None):
        parent = data
        for step in problem["loc"]:  # A step that is not in the data names a member of a union.
            if isinstance(parent, dict) and parent.get(step, ...) is None:
                del parent[step]
                has_dropped = True
                break
            if (isinstance(parent, dict) and step in parent) or (isinstance(parent, list) and isinstance(step, int)):
                parent = cast(Any, parent)[step]
    return has_dropped


def _refuse_misspelt(model: type[BaseModel], given: Collection[str]) -> None:
    """Rejects unknown constructor arguments, which are likely typos. Unknown fields from the server are dropped."""
    known = {spelling for name, field in model.model_fields.items() for spelling in (name, field.alias)}
    if (unknown := sorted(set(given) - known)) and model.model_config.get("extra") is None:
        raise TypeError(f"{model.__name__} has no field {unknown[0]}: for an object as JSON, use model_validate()")


def share_fields_set(model: BaseModel) -> None:
    """The set of the fields that were given takes as much memory as their values, and few different sets occur."""
    object.__setattr__(model, "__pydantic_fields_set__", _set_of(frozenset(model.__pydantic_fields_set__)))


@lru_cache(4096)
def _set_of(names: frozenset[str]) -> set[str]:
    return set(names)


class Model(BaseModel):
    """The base class for any part of a Kubernetes object. Declare only the fields that you use; others are dropped.

    Models are immutable, including the lists and dicts in them, because all readers of a cache share one instance. A
    docstring under a field becomes its description in the CRD.
    """

    model_config = ConfigDict(
        frozen=True,
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
    )

    if not TYPE_CHECKING:  # Type checkers derive the signature from the fields.

        def __init__(self, /, **fields):
            if not fields.keys() <= self.__pydantic_fields__.keys():
                _refuse_misspelt(type(self), fields)
            super().__init__(**fields)

        # Without this, pydantic would also call it to decode the server's objects.
        __init__.__pydantic_base_init__ = True

        @classmethod
        def model_validate(cls, obj, **options):
            try:
                return super().model_validate(obj, **options)
            except ValidationError as error:
                if not (isinstance(obj, dict) and _drop_nulls(obj := copy.deepcopy(obj), error)):
                    raise
            return super().model_validate(obj, **options)

        @classmethod
        def model_validate_json(cls, json_data, **options):
            try:
                return cls.__pydantic_validator__.validate_json(json_data, **options)
            except ValidationError as error:
                if error.errors()[0]["type"] == "json_invalid" or not _drop_nulls(data := from_json(json_data), error):
                    raise
            return super().model_validate_json(to_json(data), **options)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        if cls.__pydantic_fields_complete__:
            _adapt_fields(cls)
        return handler(source)

    @classmethod
    def __pydantic_on_complete__(cls) -> None:
        if _adapt_fields(cls):  # This happens only if the fields had forward references.
            cls.model_rebuild(force=True)

    def to_json(self) -> Json:
        """Returns the fields that were set, under their JSON names.

        Defaults are left out, because applying them would claim ownership of those fields.
        """
        fields: Json = self.__pydantic_serializer__.to_python(
            self, mode="json", exclude_unset=True, exclude_none=True, context=FOR_SERVER
        )
        return fields


_FREEZE = AfterValidator(_freeze)
_GO_TYPES = GoTypes()
_REVEAL = WrapSerializer(reveal_for_server, when_used="json")
