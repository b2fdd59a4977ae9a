"""Decodes the server's JSON into models. An object that does not fit its model does not affect the others."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Generic, Literal, NamedTuple, NotRequired

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from tkm.kube._errors import DecodeError, TransportError, describe_invalid, error_from_status
from tkm.kube._meta import Key, ObjectMeta
from tkm.kube._model import share_fields_set
from tkm.kube._resource import R, Resource


@dataclass(frozen=True)
class Undecodable:
    """An object that does not fit its model."""

    metadata: ObjectMeta
    problem: str

    @property
    def key(self) -> Key:
        return Key(self.metadata.name, self.metadata.namespace)


class Page(NamedTuple, Generic[R]):
    items: list[R | Undecodable]
    resource_version: str
    continue_token: str | None


class Bookmark(NamedTuple):
    resource_version: str
    ends_initial_events: bool = False


WatchEvent = tuple[Literal["ADDED", "MODIFIED", "DELETED"], R | Undecodable]


class _Event(TypedDict, Generic[R]):
    type: Literal["ADDED", "MODIFIED", "DELETED"]
    object: R


class _List(TypedDict, Generic[R]):
    metadata: dict[str, Any]
    items: list[R]


class _Owner(TypedDict, total=False):
    manager: str
    operation: str
    subresource: str


class _WrittenMetadata(TypedDict):
    resourceVersion: str
    managedFields: NotRequired[list[_Owner]]


class _Written(TypedDict):
    metadata: _WrittenMetadata


class Receipt(NamedTuple):
    """What matters in the answer to a write whose result is not needed."""

    resource_version: str
    status_appliers: list[str]
    """The field managers that have applied parts of the status."""


_read_written = TypeAdapter(_Written).validator.validate_json


def receipt_in(body: bytes) -> Receipt:
    try:
        metadata = _read_written(body)["metadata"]
    except ValidationError:
        raise TransportError(f"the answer is not an API server's: it starts with {body[:60]!r}") from None
    appliers = [
        each.get("manager", "")
        for each in metadata.get("managedFields", ())
        if each.get("subresource") == "status" and each.get("operation") == "Apply"
    ]
    return Receipt(metadata["resourceVersion"], appliers)


@cache
def _validator(envelope: Any, kind: Any) -> Any:
    kind.model_rebuild()
    return TypeAdapter(envelope[kind]).validator.validate_json


def decode_object(kind: type[R], body: bytes) -> R:
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        raise DecodeError(f"the server's object is no {kind.__name__}: {describe_invalid(error)}") from None


def decode_page(kind: type[R], body: bytes) -> Page[R]:
    try:
        page = _validator(_List, kind)(body)
    except Exception:  # A model's own validators may raise any exception.
        page = _loads(body, "metadata")
        page["items"] = [_decode_alone(kind, item) for item in page.get("items") or ()]
    return Page(
        list(map(_compacted, page["items"])),
        page["metadata"].get("resourceVersion", ""),
        page["metadata"].get("continue"),
    )


def decode_event(kind: type[R], line: bytes) -> WatchEvent[R] | Bookmark:
    """Decodes one line of a watch. For an ERROR event, it raises the error in the event."""
    try:
        event = _validator(_Event, kind)(line)
        return event["type"], _compacted(event["object"])
    except Exception:  # The event is a bookmark or an error, or its object does not fit the model.
        event = _loads(line, "object")
    body = event["object"]
    if event["type"] == "ERROR":
        raise error_from_status(body.get("code", 500), body)
    if event["type"] == "BOOKMARK":
        annotations = body["metadata"].get("annotations") or {}
        return Bookmark(body["metadata"]["resourceVersion"], annotations.get("k8s.io/initial-events-end") == "true")
    return event["type"], _decode_alone(kind, body)


def _compacted(obj: Any) -> Any:
    """An informer may keep the object for long."""
    for part in (obj, *obj.__dict__.values()):
        if hasattr(type(part), "__pydantic_fields_set__"):  # This is several times as quick as isinstance.
            share_fields_set(part)
    metadata = obj.metadata.__dict__
    if "labels" in metadata:  # A kind may have a model of its own for its metadata.
        metadata["labels"] = _equal_labels(metadata["labels"])
    return obj


@lru_cache(1024)
def _equal_labels(labels: Mapping[str, str]) -> Mapping[str, str]:
    return labels


def prepare_decoding(kind: type[Resource]) -> None:
    """A validator that is built only when it is needed would stall the event loop in the first list."""
    kind.model_rebuild(raise_errors=False)
    for envelope in (_List, _Event) if kind.__pydantic_complete__ else ():
        _validator(envelope, kind)


def _loads(body: bytes, needed: str) -> Any:
    try:
        parsed = json.loads(body)
        parsed[needed]
    except (ValueError, LookupError, TypeError):
        raise TransportError(f"the answer is not an API server's: it starts with {body[:60]!r}") from None
    return parsed


def _decode_alone(kind: type[R], item: Any) -> R | Undecodable:
    try:
        return kind.model_validate_json(json.dumps(item))
    except Exception as error:
        problem = describe_invalid(error) if isinstance(error, ValidationError) else repr(error)
        return Undecodable(ObjectMeta.model_validate_json(json.dumps(item["metadata"])), problem)
