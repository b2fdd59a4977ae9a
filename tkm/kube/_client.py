"""The typed client for the API server."""

import builtins
import contextlib
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self
from urllib.parse import urlencode

from pydantic_core import from_json, to_json

from tkm import __version__
from tkm.kube import _discovery
from tkm.kube._bodies import emptying, with_edits
from tkm.kube._credentials import Cluster
from tkm.kube._decode import decode_object
from tkm.kube._errors import Conflict, DecodeError, Invalid, NotFound
from tkm.kube._go_types import with_go_values
from tkm.kube._listwatch import batches_of_lines, list_all
from tkm.kube._model import Json
from tkm.kube._patches import (
    Propagation,
    delete_options,
    failed_test_as_conflict,
    has_version,
    only_at,
    preconditions,
    replacing_finalizers,
    type_of_patch,
)
from tkm.kube._resource import R, Resource, ResourceWithStatus, S, no_namespace, type_of
from tkm.kube._selectors import Labels, selector_query
from tkm.kube._transport import Transport
from tkm.kube._watching import WatchEvent, changes, decoded
from tkm.kube._writer import APPLY, DRY_RUN, Writer, path_of
from tkm.kube._writes import report_request, write_observer

_SERVER_OWNED = ("resourceVersion", "generation", "creationTimestamp", "deletionTimestamp")


class ClientInternals(NamedTuple):
    """The parts of a client that the informers and the runtime use. This is not a public API."""

    transport: Transport
    apply_status: Callable[[Resource, Json], Awaitable[None]]


class Client:
    """Reads and writes Kubernetes objects. Call `close()` when you are done, or use it in `async with`.

    `apply` and `patch` change only the fields that you pass. With `dry_run=True`, the server checks a write and returns
    its result, but stores nothing. The server's warnings are logged, each once.
    """

    def __init__(self, cluster: Cluster, *, field_manager: str, timeout: float = 30, strict: bool = False) -> None:
        """The constructor is not public. Use `from_environment` or `from_api_client`."""
        self.field_manager = field_manager
        self.namespace = cluster.namespace
        """The namespace of the service account, or of the kubeconfig's context."""
        self._transport = Transport(cluster, f"{field_manager} tkm/{__version__}", timeout)
        self._writer = Writer(self._transport, field_manager, strict)
        self.internal = ClientInternals(self._transport, self._writer.apply_status)

    @classmethod
    def from_environment(
        cls,
        *,
        field_manager: str,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        timeout: float = 30,
        strict: bool = False,
    ) -> Self:
        """Creates a client from the first of: `kubeconfig`, KUBECONFIG, the pod's service account, ~/.kube/config.

        `field_manager` names this program as the owner of the fields that it writes. `context` selects a kubeconfig
        context other than the current one. `timeout` is the time limit of each call, in seconds. With `strict=True`, a
        write with a field that the server does not know fails. Otherwise the server drops the field, with a warning.
        """
        cluster = _discovery.from_environment(kubeconfig, context)
        return cls(cluster, field_manager=field_manager, timeout=timeout, strict=strict)

    @classmethod
    def from_api_client(
        cls,
        api_client: Any,
        *,
        field_manager: str,
        namespace: str = "default",
        timeout: float = 30,
        strict: bool = False,
    ) -> Self:
        """Creates a client with the server and credentials of a kubernetes-asyncio `ApiClient`.

        The caller must still close the `ApiClient`.
        """
        cluster = _discovery.from_api_client(api_client, namespace)
        return cls(cluster, field_manager=field_manager, timeout=timeout, strict=strict)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the client's connections. Calls that are in flight fail."""
        await self._transport.close()

    async def get(self, kind: type[R], name: str, *, namespace: str | None = None) -> R:
        """Reads one object from the API server, not from a cache. Raises `NotFound` if it does not exist."""
        return decode_object(kind, await self._transport.call("GET", type_of(kind).path(name, namespace)))

    async def list(
        self,
        kind: type[R],
        *,
        namespace: str | None = None,
        labels: Labels | None = None,
        fields: Mapping[str, str] | None = None,
    ) -> builtins.list[R]:
        """Lists objects from the API server, in all namespaces unless `namespace` is set.

        `labels` is a label selector, and `fields` is a field selector. Raises `DecodeError` if any object does not fit
        the model.
        """
        page = await list_all(self._transport, kind, namespace, selector_query(labels, fields))
        return [decoded(kind, item) for item in page.items]

    def watch(
        self,
        kind: type[R],
        *,
        namespace: str | None = None,
        labels: Labels | None = None,
        fields: Mapping[str, str] | None = None,
        resource_version: str | None = None,
    ) -> AsyncGenerator[WatchEvent[R], None]:
        """Yields each existing object as ADDED and then every change, or only the changes after `resource_version`.

        It resumes when the server ends the watch, and raises any error, such as `Gone`. An `Informer` recovers instead.
        """
        return changes(self._transport, kind, namespace, selector_query(labels, fields), resource_version)

    async def create(self, obj: R, *, dry_run: bool = False) -> R:
        """Creates the object and returns it as the server stored it. Raises `AlreadyExists` if the name is taken."""
        resource_type = type_of(type(obj))
        if resource_type.namespaced and not obj.metadata.namespace:
            raise no_namespace(resource_type.kind, obj.metadata.name)
        path = resource_type.collection_path(obj.metadata.namespace) + self._writer.query
        return await self._writer.write(obj, "POST", path, obj.to_json(), "application/json", dry_run)

    async def update(self, obj: R, *, dry_run: bool = False) -> R:
        """Replaces the whole object with `obj`, an edited copy of one that was read. It needs `get` and `update`.

        Fields that the model lacks are kept. Raises ValueError if that is impossible because they are in an edited
        item of a list, and `Conflict` if the object has changed since it was read.
        """
        if not obj.metadata.resource_version:
            raise ValueError(
                f"{obj.key} has no resource version: update a copy of an object that you read, or use apply"
            )
        answer = await self._transport.call("GET", path_of(obj))
        body = with_edits(from_json(answer), decode_object(type(obj), answer).to_json(), obj.to_json())
        return await self._writer.write(
            obj, "PUT", path_of(obj) + self._writer.query, body, "application/json", dry_run
        )

    async def apply(self, obj: R, *, force: bool = True, dry_run: bool = False) -> R:
        """Creates or updates the object with server-side apply, and returns it as the server stored it.

        Fields that this field manager applied before and now omits are removed. With `force=False`, it raises
        `FieldConflict` if another field manager has set one of the fields to a different value.
        """
        body = obj.to_json()
        for name in _SERVER_OWNED:
            body["metadata"].pop(name, None)
        path = path_of(obj) + self._writer.query + ("&force=true" if force else "")
        try:
            return await self._writer.write(obj, "PATCH", path, body, APPLY, dry_run)
        except Invalid as error:
            if dry_run or (first := emptying(body, error)) is None:
                raise
            await self._writer.empty(obj, first.patch, None, error)
        if first.body:
            await self._writer.write(obj, "PATCH", path, first.body, APPLY)
        return await self._writer.write(obj, "PATCH", path, body, APPLY)

    async def apply_status(self, obj: ResourceWithStatus[S], status: S) -> None:
        """Writes the object's status with server-side apply. A status that sets nothing clears what was applied before.

        Raises `Conflict` if the object was deleted and another was created with the same name. It needs the RBAC verbs
        `get` and `patch` on the status subresource.
        """
        await self._writer.apply_status(obj, status.to_json())

    async def patch(
        self,
        obj: R,
        patch: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        *,
        subresource: str | None = None,
        if_unchanged: bool = False,
        strategic: bool = False,
        dry_run: bool = False,
    ) -> R:
        """Patches the object and returns the result. A mapping is sent as a merge patch, and a list as a JSON Patch.

        With `if_unchanged=True`, it raises `Conflict` if the object has changed since `obj` was read. Use this when the
        patch replaces a list, so that another writer's entries are not lost. With `strategic=True`, a mapping is sent
        as a strategic merge patch, which merges lists such as a pod's containers by key. Only built-in kinds accept it.
        A dry run on the scale subresource returns the object unchanged.
        """
        patch, version = with_go_values(patch), obj.metadata.resource_version
        path = path_of(obj) + (f"/{subresource}" if subresource else "") + self._writer.query
        content_type = type_of_patch(patch, strategic)
        observer = write_observer.get() if subresource == "status" and not (dry_run or has_version(patch)) else None
        if observer and (before := version if if_unchanged else observer.latest_version(obj)):
            # Only a precondition lets a controller tell its own write from another's, so try with one first.
            with contextlib.nullcontext() if if_unchanged else contextlib.suppress(Conflict):
                stored = await self._writer.write(obj, "PATCH", path, only_at(before, patch), content_type)
                self._writer.report_status_write(obj, before, stored.metadata.resource_version)
                return stored
        if if_unchanged:
            patch = only_at(version, patch)
        if subresource != "scale":
            return await self._writer.write(obj, "PATCH", path, patch, content_type, dry_run)
        # The server answers with a Scale, so the object has to be read.
        await self.request("PATCH", path + DRY_RUN * dry_run, patch, content_type=content_type)
        return await self.get(type(obj), obj.metadata.name, namespace=obj.metadata.namespace)

    async def scale(self, obj: Resource, replicas: int) -> None:
        """Sets the number of replicas through the scale subresource. It needs only `patch` on that subresource."""
        await self.request("PATCH", f"{path_of(obj)}/scale{self._writer.query}", {"spec": {"replicas": replicas}})

    async def add_finalizer(self, obj: R, finalizer: str) -> R:
        """Adds the finalizer if it is missing, and returns the updated object.

        Raises `Conflict` if its finalizers have changed since `obj` was read, or if its deletion has begun.
        """
        if finalizer in obj.metadata.finalizers:
            return obj
        is_live = {"op": "test", "path": "/metadata/deletionTimestamp", "value": None}
        with failed_test_as_conflict(obj):
            return await self.patch(obj, [is_live, *replacing_finalizers(obj, [*obj.metadata.finalizers, finalizer])])

    async def remove_finalizer(self, obj: Resource, finalizer: str) -> None:
        """Removes the finalizer. Does nothing if the finalizer or the object is already gone.

        Raises `Conflict` if the object's finalizers have changed since `obj` was read.
        """
        if finalizer in obj.metadata.finalizers:
            patch = replacing_finalizers(obj, [each for each in obj.metadata.finalizers if each != finalizer])
            with contextlib.suppress(NotFound), failed_test_as_conflict(obj):
                await self._writer.patch_without_result(
                    obj, path_of(obj) + self._writer.query, patch, type_of_patch(patch)
                )

    async def delete(
        self,
        obj: Resource,
        *,
        propagation: Propagation = "Background",
        grace_period: int | None = None,
        if_unchanged: bool = False,
        dry_run: bool = False,
    ) -> bool:
        """Deletes the object. Returns False if it was already gone.

        `propagation` says what happens to its dependents, and `grace_period` is in seconds. Raises `Conflict` if `obj`
        has a UID and its name now belongs to another object, or with `if_unchanged=True` if the object has changed.
        """
        options = delete_options(propagation, grace_period, dry_run) | preconditions(obj, if_unchanged)
        return await self._writer.remove(obj, "DELETE", path_of(obj), options, dry_run)

    async def delete_all(
        self,
        kind: type[Resource],
        *,
        namespace: str | None = None,
        labels: Labels | None = None,
        fields: Mapping[str, str] | None = None,
        propagation: Propagation = "Background",
        grace_period: int | None = None,
        dry_run: bool = False,
    ) -> None:
        """Deletes every object that matches the selectors, in one request. A namespaced kind needs `namespace`."""
        if type_of(kind).namespaced and not namespace:
            raise ValueError(f"deleting all objects of {kind.__name__} needs a namespace")
        query = urlencode(selector_query(labels, fields) | ({"dryRun": "All"} if dry_run else {}))
        path = f"{type_of(kind).collection_path(namespace)}?{query}"
        await self.request("DELETE", path, delete_options(propagation, grace_period, dry_run))

    async def evict(self, pod: Resource, *, grace_period: int | None = None, dry_run: bool = False) -> bool:
        """Deletes a pod if its PodDisruptionBudget allows it, and otherwise raises `TooManyRequests`.

        If the server asks it to, it first tries again until the call's timeout. Returns False if the pod was
        already gone.
        """
        options = delete_options("Background", grace_period, dry_run) | preconditions(pod, if_unchanged=False)
        metadata = {"name": pod.metadata.name, "namespace": pod.metadata.namespace}
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options}
        return await self._writer.remove(pod, "POST", f"{path_of(pod)}/eviction", eviction, dry_run)

    async def logs(
        self,
        pod: Resource,
        *,
        container: str | None = None,
        follow: bool = False,
        previous: bool = False,
        tail_lines: int | None = None,
    ) -> AsyncGenerator[str, None]:
        """Yields the lines of a container's log. With `follow=True`, it goes on until the container ends."""
        options = {"container": container, "follow": follow, "previous": previous, "tailLines": tail_lines}
        query = {name: str(value).lower() for name, value in options.items() if value is not None}
        async with self._transport.stream(
            f"{path_of(pod)}/log", query, idle_limit=None if follow else 90, lifetime=None
        ) as body:
            async for lines, _ in batches_of_lines(body):
                for line in lines:
                    yield line.decode(errors="replace")

    async def download(self, path: str, *, headers: Mapping[str, str] = {}) -> AsyncGenerator[bytes, None]:
        """Yields the body of a GET in chunks, as for a large file behind a Service's or a Pod's proxy."""
        async with self._transport.stream(path, {}, idle_limit=90, lifetime=None, headers=headers) as body:
            async for chunk in body.iter_any():
                yield chunk

    async def request(
        self,
        method: str,
        path: str,
        body: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        *,
        content_type: str | None = None,
    ) -> Any:
        """Sends JSON to any API path. Returns the parsed response, or its text if it is not JSON.

        Use it for APIs that have no stored object, such as reviews and discovery. For PATCH, a mapping is a merge patch
        and a list is a JSON Patch, unless `content_type` names another type.
        """
        content_type = content_type or (type_of_patch(body or {}) if method == "PATCH" else "application/json")
        sent = None if body is None else to_json(with_go_values(body))
        answer = await self._transport.exchange(method, path, None, sent, content_type, accept="application/json, */*")
        if not (answer.body and answer.content_type.startswith("application/json")):
            return answer.body.decode(errors="replace") or None
        try:
            parsed = from_json(answer.body)
        except ValueError as error:
            raise DecodeError(f"the answer to {method} {self._transport.server}{path} is not JSON: {error}") from None
        if method != "GET" and (observer := write_observer.get()) is not None:
            report_request(observer, self._transport.server, method, path, parsed)
        return parsed
