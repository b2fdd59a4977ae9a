"""What all Kubernetes objects share: metadata, keys, times and conditions."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AwareDatetime, PlainSerializer, WithJsonSchema

from tkm.kube._model import Model


def _to_seconds(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


Time = Annotated[
    AwareDatetime,
    PlainSerializer(_to_seconds, when_used="json"),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]
"""A moment, written in whole seconds as the API does."""


def micro_time() -> str:
    """Now, as Events and Leases write it."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Key(NamedTuple):
    """Names an object among those of its kind."""

    name: str
    namespace: str | None = None

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class OwnerReference(Model):
    """An entry of `metadata.ownerReferences`. `Resource.owned_by` makes one."""

    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False
    block_owner_deletion: bool = False


class ObjectMeta(Model):
    """An object's `metadata`, without its managed fields."""

    name: str = ""
    generate_name: str | None = None
    namespace: str | None = None
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()


class Condition(Model):
    """One aspect of an object's state."""

    type: str
    """Which aspect, such as Ready."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str = ""
    """Why, in one CamelCase word for programs."""
    message: str = ""
    """Why, for people."""
    observed_generation: int | None = None
    """The generation of the object that this was judged on."""
    last_transition_time: Time | None = None
    """When the status last changed."""

    @classmethod
    def of(cls, type: str, holds: bool | None, reason: str, message: str = "") -> Self:
        """With `holds=None` its status is Unknown."""
        status: Literal["True", "False", "Unknown"] = "Unknown" if holds is None else "True" if holds else "False"
        return cls(type=type, status=status, reason=reason, message=message)

    @property
    def holds(self) -> bool:
        """Whether its status is True."""
        return self.status == "True"


def find_condition(conditions: Iterable[Condition], type: str) -> Condition | None:
    """The one of that type, or None."""
    return next((condition for condition in conditions if condition.type == type), None)


def stamp_conditions(
    conditions: Iterable[Condition], *, previous: Iterable[Condition], generation: int
) -> tuple[Condition, ...]:
    """Adds the generation and the transition time, which moves only when a status does."""
    since = {(old.type, old.status): old.last_transition_time for old in previous}
    now = datetime.now(UTC).replace(microsecond=0)
    return tuple(
        new.model_copy(
            update={
                "observed_generation": generation,
                "last_transition_time": since.get((new.type, new.status)) or now,
            }
        )
        for new in conditions
    )
