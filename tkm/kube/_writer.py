"""Sends a client's writes under its field manager, and reports each to the controller that made it."""

import contextlib
from functools import cache
from urllib.parse import quote

from pydantic_core import to_json

from tkm.kube._bodies import emptying
from tkm.kube._decode import Receipt, decode_object, receipt_in
from tkm.kube._errors import Conflict, DecodeError, Invalid, NotFound
from tkm.kube._model import Json
from tkm.kube._patches import type_of_patch
from tkm.kube._resource import R, Resource, type_of
from tkm.kube._transport import Transport
from tkm.kube._writes import write_observer

APPLY = "application/apply-patch+yaml"
DRY_RUN = "&dryRun=All"
_STATUS_TRIES, _LONGEST_FIELD_MANAGER = 5, 128


class Writer:
    def __init__(self, transport: Transport, field_manager: str, strict: bool) -> None:
        self._transport, self._field_manager = transport, field_manager
        self._query_as = cache(
            lambda name: f"?fieldManager={quote(name, safe='')}" + "&fieldValidation=Strict" * strict
        )
        self.query = self._query_as(field_manager)

    async def write(self, obj: R, method: str, path: str, body: object, content_type: str, dry_run: bool = False) -> R:
        answer = await self._transport.call(method, path + DRY_RUN * dry_run, None, to_json(body), content_type)
        stored = decode_object(type(obj), answer)
        if not dry_run and (observer := write_observer.get()) is not None:
            observer.wrote(self._transport.server, stored)
        return stored

    async def patch_without_result(self, obj: Resource, path: str, body: object, content_type: str) -> Receipt:
        """Sends a patch without returning the result, so it succeeds even if the object no longer fits its model."""
        answer = await self._transport.call("PATCH", path, None, to_json(body), content_type)

        def stored() -> Resource:
            try:
                return decode_object(type(obj), answer)
            except DecodeError:
                return obj.model_copy(update={"metadata": decode_object(Resource, answer).metadata})

        receipt = receipt_in(answer)
        if (observer := write_observer.get()) is not None:
            observer.wrote_version(self._transport.server, obj, receipt.resource_version, stored)
        return receipt

    async def remove(self, obj: Resource, method: str, path: str, body: Json, dry_run: bool) -> bool:
        try:
            await self._transport.call(method, path, body=to_json(body))
            existed = True
        except NotFound:
            existed = False
        if not dry_run and (observer := write_observer.get()) is not None:
            observer.deleted(self._transport.server, obj)
        return existed

    async def empty(self, obj: Resource, patch: list[Json], subresource: str | None, cause: Invalid) -> None:
        same_object = [{"op": "test", "path": "/metadata/uid", "value": obj.metadata.uid}] * bool(obj.metadata.uid)
        path = path_of(obj) + (f"/{subresource}" if subresource else "") + self.query
        try:
            if patch:
                await self.patch_without_result(obj, path, [*same_object, *patch], type_of_patch(patch))
        except (Invalid, NotFound):  # The apply was invalid for some other reason.
            raise cause from None

    async def apply_status(self, obj: Resource, status: Json) -> None:
        try:
            await self._send_status(obj, status)
        except Invalid as error:
            if (first := emptying({"status": status}, error)) is None:
                raise
            await self.empty(obj, first.patch, "status", error)
            if first.body:
                await self._send_status(obj, first.body["status"])
            await self._send_status(obj, status)

    async def _send_status(self, obj: Resource, status: Json) -> None:
        program, observer = self._field_manager, write_observer.get()
        if observer is None:
            await self._send_status_as(program, obj, obj.metadata.resource_version, status)
            return
        own = f"{program}/{observer.name}"[-_LONGEST_FIELD_MANAGER:]
        receipt = await self._send_status_as(own, obj, observer.latest_version(obj), status)
        if program in receipt.status_appliers:  # An earlier release applied under that name, and its fields would stay.
            with contextlib.suppress(Invalid):  # A required field stays until another controller has applied it.
                await self._send_status_as(program, obj, receipt.resource_version, {})

    async def _send_status_as(self, field_manager: str, obj: Resource, version: str, status: Json) -> Receipt:
        # The server ignores the UID in a status write to a custom object. Only the resource version can keep the write
        # away from a newer object with the same name.
        resource_type, path, tries = obj.resource_type, f"{path_of(obj)}/status", 1
        body: Json = {"apiVersion": resource_type.api_version, "kind": resource_type.kind}
        if status:
            body["status"] = status
        while True:
            body["metadata"] = {"name": obj.metadata.name, "resourceVersion": version}
            try:
                target = f"{path}{self._query_as(field_manager)}&force=true"
                receipt = await self.patch_without_result(obj, target, body, APPLY)
            except Conflict:
                current = decode_object(Resource, await self._transport.call("GET", path)).metadata
                if current.uid != obj.metadata.uid or tries == _STATUS_TRIES:
                    raise
                version, tries = current.resource_version, tries + 1
            else:
                self.report_status_write(obj, version, receipt.resource_version)
                return receipt

    def report_status_write(self, obj: Resource, before: str, after: str) -> None:
        if (observer := write_observer.get()) is not None:
            observer.wrote_status(self._transport.server, obj, before, after)


def path_of(obj: Resource) -> str:
    return type_of(type(obj)).path(obj.metadata.name, obj.metadata.namespace)
