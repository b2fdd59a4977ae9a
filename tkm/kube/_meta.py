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
"""A datetime with a time zone. It is serialized in whole seconds, as the Kubernetes API does."""


def micro_time() -> str:
    """Returns the current time in the MicroTime format of Events and Leases."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Key(NamedTuple):
    """The name and namespace that identify an object of a given kind."""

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
    """The type of the condition, such as Ready."""
    status: Literal["True", "False", "Unknown"]
    """Whether the condition is True, False or Unknown."""
    reason: str = ""
    """The reason for the status, as one CamelCase word for programs to read."""
    message: str = ""
    """The reason for the status, as a sentence for people to read."""
    observed_generation: int | None = None
    """The generation of the object that the condition is based on."""
    last_transition_time: Time | None = None
    """When the status last changed."""

    @classmethod
    def of(cls, type: str, holds: bool | None, reason: str, message: str = "") -> Self:
        """Creates a condition whose status is True or False according to `holds`, or Unknown if `holds` is None."""
        status: Literal["True", "False", "Unknown"] = "Unknown" if holds is None else "True" if holds else "False"
        return cls(type=type, status=status, reason=reason, message=message)

    @property
    def holds(self) -> bool:
        """Whether the condition's status is True."""
        return self.status == "True"


def find_condition(conditions: Iterable[Model], type: str) -> Condition | None:
    """Returns the condition of the given type, or None if there is none.

    The conditions may be of any model that has `type` and `status`, as those of a Job or a Pod are.
    """
    found = next((each for each in conditions if getattr(each, "type") == type), None)  # noqa: B009
    if found is None or isinstance(found, Condition):
        return found
    fields = found.to_json()
    return Condition.model_validate(
        fields if fields.get("status") in ("True", "False") else fields | {"status": "Unknown"}
    )


def stamp_conditions(
    conditions: Iterable[Condition], *, previous: Iterable[Condition], generation: int
) -> tuple[Condition, ...]:
    """Returns the conditions with `observed_generation` and `last_transition_time` filled in.

    A condition keeps its transition time from `previous` unless its status has changed.
    """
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
