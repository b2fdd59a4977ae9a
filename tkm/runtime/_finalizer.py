"""Adds and removes one finalizer, and never loses or doubles those of others."""

from tkm.kube import Client, Conflict, Invalid, NotFound
from tkm.kube._model import Json
from tkm.kube._resource import R

_PATH = "/metadata/finalizers"


async def add_finalizer(client: Client, obj: R, finalizer: str) -> R:
    # Testing the version also keeps it off an object whose deletion has just begun.
    unchanged = {"op": "test", "path": "/metadata/resourceVersion", "value": obj.metadata.resource_version}
    add = {"op": "add", "path": _PATH, "value": [*obj.metadata.finalizers, finalizer]}
    return await _patch(client, obj, [unchanged, add])


async def remove_finalizer(client: Client, obj: R, finalizer: str) -> None:
    path = f"{_PATH}/{obj.metadata.finalizers.index(finalizer)}"
    same_object = {"op": "test", "path": "/metadata/uid", "value": obj.metadata.uid}
    ours = {"op": "test", "path": path, "value": finalizer}
    try:
        await _patch(client, obj, [same_object, ours, {"op": "remove", "path": path}])
    except NotFound:
        return


async def _patch(client: Client, obj: R, operations: list[Json]) -> R:
    try:
        return await client.patch(obj, operations)
    except Invalid as error:
        if "the server rejected our request" not in error.message:
            raise
        # That is all the server says of a failed test.
        raise Conflict(409, "Conflict", f"{obj.key} changed while its finalizers were edited") from error
