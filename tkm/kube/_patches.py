"""The content types and the preconditions of patches and deletes."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from tkm.kube._errors import Conflict, Invalid
from tkm.kube._model import Json
from tkm.kube._resource import Resource

Patch = Mapping[str, Any] | Sequence[Mapping[str, Any]]
Propagation = Literal["Background", "Foreground", "Orphan"]


def only_at(version: str, patch: Patch) -> Patch:
    if isinstance(patch, Mapping):
        return {**patch, "metadata": {**patch.get("metadata", {}), "resourceVersion": version}}
    return [*patch, {"op": "replace", "path": "/metadata/resourceVersion", "value": version}]


def has_version(patch: Patch) -> bool:
    if isinstance(patch, Mapping):
        return "resourceVersion" in (patch.get("metadata") or {})
    return any(each.get("path") == "/metadata/resourceVersion" for each in patch)


def replacing_finalizers(obj: Resource, finalizers: list[str]) -> list[Json]:
    """Its only preconditions are the UID and the list itself, so writes to the rest of the object cannot hold it up."""
    return [
        {"op": "test", "path": "/metadata/uid", "value": obj.metadata.uid},
        {"op": "test", "path": "/metadata/finalizers", "value": obj.metadata.finalizers or None},
        {"op": "add", "path": "/metadata/finalizers", "value": finalizers},
    ]


@contextlib.contextmanager
def failed_test_as_conflict(obj: Resource) -> Iterator[None]:
    """When a JSON Patch's test fails, the server answers 422 too, but names neither the object nor a field."""
    try:
        yield
    except Invalid as error:
        if "rejected our request due to an error in our request" not in error.message:
            raise
        raise Conflict(409, "Conflict", f"the finalizers or the deletion of {obj.key} have changed meanwhile") from None


def type_of_patch(patch: object, strategic: bool = False) -> str:
    if not isinstance(patch, Mapping):
        return "application/json-patch+json"
    return "application/strategic-merge-patch+json" if strategic else "application/merge-patch+json"


def delete_options(propagation: Propagation, grace_period: int | None, dry_run: bool) -> Json:
    options: Json = {"propagationPolicy": propagation}
    options |= {} if grace_period is None else {"gracePeriodSeconds": grace_period}
    return options | ({"dryRun": ["All"]} if dry_run else {})


def preconditions(obj: Resource, if_unchanged: bool) -> Json:
    wanted = {"uid": obj.metadata.uid} if obj.metadata.uid else {}
    wanted |= {"resourceVersion": obj.metadata.resource_version} if if_unchanged else {}
    return {"preconditions": wanted} if wanted else {}
