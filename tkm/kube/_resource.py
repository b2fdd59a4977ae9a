"""Resources: models that know where the API serves them."""

import re
from dataclasses import astuple, dataclass
from functools import cache, cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar
from urllib.parse import quote

from pydantic import ConfigDict

from tkm.kube._meta import Condition, Key, ObjectMeta, OwnerReference, find_condition
from tkm.kube._model import Json, Model


@dataclass(frozen=True)
class ResourceType:
    """The API version, kind, plural and scope of a resource. Each `Resource` class has one as `resource_type`."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool

    @cached_property
    def group(self) -> str:
        """The API group, which is empty for the core group."""
        return self.api_version.rpartition("/")[0]

    @property
    def version(self) -> str:
        """The API version without the group, such as v1."""
        return self.api_version.rpartition("/")[2]

    @cached_property
    def _root(self) -> str:
        return f"/apis/{self.api_version}" if self.group else f"/api/{self.api_version}"

    def collection_path(self, namespace: str | None) -> str:
        """Returns the URL path of the objects in `namespace`, or in all namespaces if it is None."""
        if namespace and self.namespaced:
            return f"{self._root}/namespaces/{_segment(namespace)}/{self.plural}"
        return f"{self._root}/{self.plural}"

    def path(self, name: str, namespace: str | None) -> str:
        """Returns the URL path of one object."""
        if self.namespaced and not namespace:
            raise no_namespace(self.kind, name)
        return f"{self.collection_path(namespace)}/{_segment(name)}"

    def is_of(self, owner: OwnerReference) -> bool:
        """Returns True if the owner reference points to this kind, in any API version."""
        return (owner.api_version.rpartition("/")[0], owner.kind) == (self.group, self.kind)

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural


def no_namespace(kind: str, name: str) -> ValueError:
    return ValueError(f"{kind} {name!r} needs a namespace: give one, or declare the class with namespaced=False")


_is_plain = re.compile(r"[a-z0-9][a-z0-9.-]*").fullmatch


def _segment(name: str) -> str:
    if _is_plain(name):
        return name
    if name in ("", ".", "..") or "/" in name:
        # These would address the whole collection, or another object.
        raise ValueError(f"{name!r} is not the name of an object")
    return quote(name, safe="")


def plural_of(kind: str) -> str:
    word = kind.lower()
    if re.search(r"[^aeiou]y$", word):
        return word[:-1] + "ies"
    return word + ("es" if word.endswith(("s", "x", "ch", "sh")) else "s")


class Resource(Model):
    """The base class for a kind of Kubernetes object: `class Job(Resource, api_version="batch/v1")`.

    The class also takes `kind`, which defaults to the class name, `plural`, which defaults to the English plural of the
    kind, and `namespaced`, which defaults to True.
    """

    resource_type: ClassVar[ResourceType]

    metadata: ObjectMeta

    def __init_subclass__(
        cls,
        *,
        api_version: str | None = None,
        kind: str | None = None,
        plural: str | None = None,
        namespaced: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init_subclass__(**kwargs)
        if api_version is not None:
            kind = kind or cls.__name__
            cls.resource_type = ResourceType(api_version, kind, plural or plural_of(kind), namespaced)

    @property
    def key(self) -> Key:
        """The object's name and namespace."""
        return Key(self.metadata.name, self.metadata.namespace)

    def controller_of_kind(self, kind: "type[Resource]") -> OwnerReference | None:
        """Returns the reference to this object's controlling owner if that owner is of `kind`, and otherwise None."""
        return next(
            (owner for owner in self.metadata.owner_references if owner.controller and type_of(kind).is_of(owner)), None
        )

    def to_json(self) -> Json:
        """Returns the fields that were set, under their JSON names, along with `apiVersion` and `kind`."""
        resource_type = self.resource_type
        return {"apiVersion": resource_type.api_version, "kind": resource_type.kind, **super().to_json()}

    def owned_by(self, owner: "Resource", *, controller: bool = True, block_owner_deletion: bool = False) -> Self:
        """Returns a copy with an owner reference to `owner`, so that Kubernetes deletes it when `owner` is deleted.

        With `block_owner_deletion`, a foreground deletion of `owner` waits for this object.

        Raises ValueError if `owner` has no UID, if it is namespaced and this object is not in its namespace, or if the
        object would have two controllers.
        """
        owner_type = owner.resource_type
        if not owner.metadata.uid:
            raise ValueError(f"{owner_type.kind} {owner.key} has no UID: an owner must come from the server")
        if owner_type.namespaced and (
            not self.resource_type.namespaced or owner.metadata.namespace != self.metadata.namespace
        ):
            raise ValueError(
                f"{owner_type.kind} {owner.key} cannot own {self.resource_type.kind} {self.key}: "
                "a namespaced owner owns only objects in its own namespace"
            )
        others = [other for other in self.metadata.owner_references if other.uid != owner.metadata.uid]
        if controller and any(other.controller for other in others):
            raise ValueError(f"{self.resource_type.kind} {self.key} already has another controller")
        reference = OwnerReference(
            api_version=owner_type.api_version,
            kind=owner_type.kind,
            name=owner.metadata.name,
            uid=owner.metadata.uid,
            controller=controller,
        )
        if block_owner_deletion:
            reference = reference.model_copy(update={"block_owner_deletion": True})
        metadata = self.metadata.model_copy(update={"owner_references": (*others, reference)})
        return self.model_copy(update={"metadata": metadata})


R = TypeVar("R", bound=Resource)
S = TypeVar("S", bound=Model)


class ResourceWithStatus(Resource, Generic[S]):
    """A kind with a status subresource: `class Quota(ResourceWithStatus[QuotaStatus], api_version=...)`."""

    status: S | None = None

    def condition(self, type: str) -> Condition | None:
        """Returns the condition of the given type from `status.conditions`, or None if there is none."""
        return find_condition(getattr(self.status, "conditions", None) or (), type)

    def holds(self, type: str) -> bool:
        """Returns True if the condition of the given type exists and its status is True."""
        return (condition := self.condition(type)) is not None and condition.holds


def type_of(kind: type[Resource]) -> ResourceType:
    try:
        return kind.resource_type
    except AttributeError:
        name = kind.__name__
        raise TypeError(f'{name} names no API: write class {name}(Resource, api_version="...")') from None


@cache
def kind_for(resource_type: ResourceType) -> type[Resource]:
    """Returns a model for a kind that has none. It keeps every field."""
    api_version, kind, plural, namespaced = astuple(resource_type)

    class AnyKind(Resource, api_version=api_version, kind=kind, plural=plural, namespaced=namespaced):
        model_config = ConfigDict(extra="allow", use_attribute_docstrings=False)

    return AnyKind
