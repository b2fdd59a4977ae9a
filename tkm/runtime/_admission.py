"""Admission webhooks. A handler edits or denies an object, and this module handles the AdmissionReview protocol."""

import base64
import copy
import json
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic

from aiohttp import web
from pydantic import ValidationError

from tkm.kube import Logger
from tkm.kube.internal import Json, R, describe_invalid, read_leniently
from tkm.runtime._conversion import ConversionWebhook
from tkm.runtime._metrics import Metrics
from tkm.runtime._own_certificate import OwnCertificate

_BODY_LIMIT = 7 << 20
_CONVERSION_BODY_LIMIT = 256 << 20
"""One review holds all the objects of a list."""

_log = Logger("tkm.runtime")


class Denied(Exception):
    """Raised by a webhook's handler to refuse the request. The user sees the message."""


class Admission(Generic[R]):
    """One request to admit an object.

    An object need not fit its model yet, since the handler may be about to correct `draft`. An invalid field then has
    its value from the JSON, and reading a missing one raises AttributeError. The request is denied unless `draft` fits
    in the end, or has only faults that the stored object had too.
    """

    def __init__(self, kind: type[R], request: Json) -> None:
        old = request.get("oldObject")
        self.operation: str = request["operation"]
        """The operation, which is CREATE, UPDATE, DELETE or CONNECT."""
        self.namespace: str | None = request.get("namespace") or None
        self.user: Json = request.get("userInfo", {})
        """The UserInfo of the user who made the request, with keys such as `username` and `groups`."""
        self.dry_run: bool = request.get("dryRun", False)
        self.object: R = read_leniently(kind, request.get("object") or old or {})
        """The object that is about to be stored or, for a DELETE, the object that is about to be deleted."""
        self.old_object: R | None = read_leniently(kind, old) if old else None
        self.draft: Json = copy.deepcopy(request.get("object") or {})
        """The whole object as JSON, unknown fields included. A mutating webhook edits it."""
        self.warnings: list[str] = []
        """Warnings to return to the client. kubectl prints each one."""


@dataclass(frozen=True)
class Webhook(Generic[R]):
    """An admission webhook that calls `handler` for each request to `path`.

    If the handler raises anything other than `Denied`, the request is rejected, or admitted unchanged if `fail_open` is
    True.
    """

    path: str
    kind: type[R]
    handler: Callable[[Admission[R]], Awaitable[None]]
    _: KW_ONLY
    fail_open: bool = False


@dataclass(frozen=True)
class WebhookServer:
    """The settings of a manager's HTTPS server for admission and conversion webhooks.

    It serves `tls.crt` and `tls.key` from `cert_dir`, and reloads them when they change. Without `cert_dir`, it manages
    its own `certificate`.
    """

    webhooks: Sequence[Webhook[Any] | ConversionWebhook] = ()
    _: KW_ONLY
    cert_dir: Path | None = None
    certificate: OwnCertificate | None = None
    address: str = ":9443"

    def __post_init__(self) -> None:
        if not (self.cert_dir or self.certificate):
            raise ValueError("a WebhookServer needs a cert_dir, or a certificate of its own")


def webhooks_app(webhooks: Sequence[Webhook[Any] | ConversionWebhook], metrics: Metrics) -> web.Application:
    converts = any(isinstance(webhook, ConversionWebhook) for webhook in webhooks)
    app = web.Application(client_max_size=_CONVERSION_BODY_LIMIT if converts else _BODY_LIMIT)
    for webhook in webhooks:
        app.router.add_post(webhook.path, partial(_serve, webhook, metrics))
    return app


async def _serve(
    webhook: Webhook[Any] | ConversionWebhook, metrics: Metrics, http_request: web.Request
) -> web.Response:
    started, code = time.monotonic(), 200
    is_admission = isinstance(webhook, Webhook)
    group, kind = ("admission", "AdmissionReview") if is_admission else ("apiextensions", "ConversionReview")
    try:
        with metrics.webhooks_in_flight.labels(webhook.path).track_inprogress():
            try:
                request = (await http_request.json())["request"]
                uid = request["uid"]
            except (ValueError, LookupError, TypeError):
                raise web.HTTPBadRequest(text=f"the body is not a valid {kind}\n") from None
            answer = await (
                _decide(webhook, request, metrics) if isinstance(webhook, Webhook) else webhook.internal(request)
            )
            return web.json_response(
                {"apiVersion": f"{group}.k8s.io/v1", "kind": kind, "response": {"uid": uid, **answer}}
            )
    except web.HTTPException as error:
        code = error.status
        raise
    finally:
        metrics.webhook_requests.labels(webhook.path, str(code)).inc()
        metrics.webhook_seconds.labels(webhook.path).observe(time.monotonic() - started)


async def _decide(webhook: Webhook[Any], request: Json, metrics: Metrics) -> Json:
    def refusal(code: int, message: str) -> Json:
        if webhook.fail_open and code != 403:
            return {"allowed": True, "warnings": [message]}
        return {"allowed": False, "status": {"code": code, "message": message}}

    try:
        admission = Admission(webhook.kind, request)
        await webhook.handler(admission)
        if problem := _new_misfit(webhook.kind, admission.draft, request.get("oldObject")):
            return refusal(400, problem)
        response: Json = {"allowed": True, "warnings": admission.warnings}
        if patch := list(json_patch(request.get("object") or {}, admission.draft)):
            response |= {
                "patchType": "JSONPatch",
                "patch": base64.b64encode(json.dumps(patch).encode()).decode(),
            }
    except Denied as denial:
        return refusal(403, str(denial))
    except Exception as error:
        if problem := _new_misfit(webhook.kind, request.get("object"), None):  # The handler is not to blame.
            is_harmless = _only_removes_finalizers(request.get("object"), request.get("oldObject"))
            return {"allowed": True} if is_harmless else refusal(400, problem)
        metrics.webhook_panics.inc()
        _log.exception("a webhook raised", webhook=webhook.path)
        return refusal(500, f"the webhook failed with {type(error).__name__}: see its log")
    return response


def _new_misfit(kind: type[R], new: Json | None, old: Json | None) -> str | None:
    """Describes why `new` does not fit the model, unless `old` had all of those faults too.

    A stored object that a newer rule refuses must still be able to get a label, or to lose a finalizer.
    """
    if (error := _error_in(kind, new)) is None:
        return None
    earlier = _error_in(kind, old)
    return None if earlier and _faults(error) <= _faults(earlier) else describe_invalid(error)


def _error_in(kind: type[R], data: Json | None) -> ValidationError | None:
    try:
        if data:
            kind.model_validate(data)
    except ValidationError as error:
        return error
    return None


def _faults(error: ValidationError) -> set[object]:
    """The input of some errors is a whole object, whose other fields may well change."""
    return {
        (each["loc"], each["msg"], isinstance(each["input"], dict) or repr(each["input"])) for each in error.errors()
    }


def _only_removes_finalizers(new: Json | None, old: Json | None) -> bool:
    if not (new and old and set(new["metadata"].get("finalizers", ())) < set(old["metadata"].get("finalizers", ()))):
        return False
    ignored = dict.fromkeys(("finalizers", "managedFields"))
    return new | {"metadata": new["metadata"] | ignored} == old | {"metadata": old["metadata"] | ignored}


def json_patch(old: Any, new: Any, path: str = "") -> Iterator[Json]:
    """Yields the JSON Patch operations that turn `old` into `new`, and leave equal parts alone."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            step = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in new:
                yield {"op": "remove", "path": step}
            elif key not in old:
                yield {"op": "add", "path": step, "value": new[key]}
            else:
                yield from json_patch(old[key], new[key], step)
    elif isinstance(old, list) and isinstance(new, list):
        grown = len(new) - len(old)
        if grown > 0 and old and _identities(new[grown:]) == _identities(old):
            yield from ({"op": "add", "path": f"{path}/{at}", "value": new[at]} for at in range(grown))
            for at, (before, after) in enumerate(zip(old, new[grown:], strict=True), grown):
                yield from json_patch(before, after, f"{path}/{at}")
            return
        for at, (before, after) in enumerate(zip(old, new, strict=False)):
            yield from json_patch(before, after, f"{path}/{at}")
        yield from ({"op": "add", "path": f"{path}/-", "value": item} for item in new[len(old) :])
        yield from ({"op": "remove", "path": f"{path}/{len(new)}"} for _ in old[len(new) :])
    elif old != new or type(old) is not type(new):
        yield {"op": "replace", "path": path, "value": new}


def _identities(items: list[Any]) -> str:
    """Identifies list items by name, so that prepending a container becomes an insert instead of a rewrite."""
    return json.dumps([item.get("name", item) if isinstance(item, dict) else item for item in items])
