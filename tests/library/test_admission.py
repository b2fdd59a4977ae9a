"""Webhooks, called by the real API server."""

import asyncio
import base64
import contextlib
import copy
import json
import ssl
from datetime import timedelta
from functools import partial
from typing import Annotated

import aiohttp
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry
from pydantic import Field

from harness.fakes.widgets import Widget
from tkm._common.certificates import issue
from tkm.kube import ApiError, Forbidden, Model, Resource
from tkm.runtime import Denied, OwnCertificate, Webhook, WebhookServer, _http
from tkm.runtime._admission import _decide, json_patch
from tkm.runtime._metrics import metrics_in
from tkm.testing import eventually
from tkm.testing._process import free_port

HOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


class BareWidget(Resource, api_version="test.tkm.io/v1", kind="Widget"):
    pass


async def admit(request):
    if request.object.metadata.name == "denied":
        raise Denied("not that name")
    if request.object.metadata.name == "bug":
        raise ZeroDivisionError("a secret")
    request.draft["metadata"].setdefault("labels", {})["test.tkm.io/by"] = request.user["username"]


@pytest.fixture
def serve(manage, tmp_path):
    @contextlib.asynccontextmanager
    async def serving(pair):
        address = f"127.0.0.1:{free_port()}"
        server = WebhookServer([Webhook("/admit", BareWidget, admit)], cert_dir=pair.write(tmp_path), address=address)
        async with manage(webhooks=server) as manager:
            yield manager, f"https://{address}/admit"

    return serving


async def post(url, trusting, **options):
    trust = ssl.create_default_context(cadata=trusting.certificate.decode())
    async with aiohttp.ClientSession() as session, session.post(url, ssl=trust, **options) as response:
        return response.status


@contextlib.asynccontextmanager
async def called_for(widgets, url, pair, *operations):
    hook = {
        "name": "widgets.test.tkm.io",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": url, "caBundle": base64.b64encode(pair.certificate).decode()},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": widgets.namespace}},
        "rules": [{"apiGroups": ["test.tkm.io"], "apiVersions": ["*"], "resources": ["*"], "operations": operations}],
    }
    await widgets.client.request("POST", HOOKS, {"metadata": {"name": widgets.namespace}, "webhooks": [hook]})
    yield
    await widgets.client.request("DELETE", f"{HOOKS}/{widgets.namespace}")


async def test_it_mutates_keeps_unknown_fields_denies_and_survives_a_bug(widgets, client, serve):
    pair = issue("hooks", ["127.0.0.1"])
    async with serve(pair) as (manager, url), called_for(widgets, url, pair, "*"):

        async def labelled():
            await widgets.delete("a")
            return (await widgets.put("a", size=5, colour="x" * 1_400_000)).metadata.labels

        assert await eventually(labelled) == {"test.tkm.io/by": "admin"}
        assert (await client.get(Widget, "a", namespace=widgets.namespace)).spec.size == 5
        with pytest.raises(Forbidden, match="not that name"):
            await widgets.put("denied")
        with pytest.raises(ApiError, match="denied the request: the webhook failed with ZeroDivisionError: see"):
            await widgets.put("bug")
        assert manager.count("controller_runtime_webhook_panics_total") == 1
        assert (await post(url, pair, data="[]"), await post(url, pair, data=b" " * (7 << 20 | 1))) == (400, 413)


class SizedSpec(Model):
    size: Annotated[int, Field(le=10)]
    colour: str


class Sized(Resource, api_version="test.tkm.io/v1", kind="Widget"):
    spec: SizedSpec


async def test_a_webhook_may_correct_an_object_and_a_stored_one_that_no_longer_fits_may_be_corrected(
    widgets, manage, tmp_path
):
    async def default(request):
        old_sizes.append(request.old_object and request.old_object.spec.size)
        if request.object.metadata.name != "left-alone":
            request.draft["spec"].setdefault("colour", "red")

    async def is_defaulted():
        await widgets.delete("new")
        return (await widgets.put("new", size=1)).spec.colour == "red"

    pair, address, old_sizes = issue("hooks", ["127.0.0.1"]), f"127.0.0.1:{free_port()}", []
    await widgets.put("stored", size=50, colour="blue")
    server = WebhookServer([Webhook("/admit", Sized, default)], cert_dir=pair.write(tmp_path), address=address)
    async with (
        manage(webhooks=server) as manager,
        called_for(widgets, f"https://{address}/admit", pair, "CREATE", "UPDATE"),
    ):
        await eventually(is_defaulted)
        await widgets.put("stored", {"still": "too-large"}, size=50, colour="blue")
        for name, spec, problem in (("stored", {"size": 51}, "spec.size"), ("left-alone", {"size": 1}, "spec.colour")):
            with pytest.raises(ApiError, match=f"denied the request: {problem}"):
                await widgets.put(name, **spec)
        assert (await widgets.put("stored", size=5)).spec.size == 5
        assert (old_sizes[-1], manager.count("controller_runtime_webhook_panics_total")) == (50, 0)


async def test_a_new_certificate_is_served_and_a_mismatched_pair_is_not(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(_http, "CERTIFICATE_POLL_SECONDS", 0.02)
    old = issue("old", ["127.0.0.1"])
    new = issue("new", ["127.0.0.1"])
    async with serve(old) as (manager, url):
        (tmp_path / "tls.crt").write_bytes(new.certificate)
        await eventually(lambda: manager.count("certwatcher_read_certificate_errors_total"))
        assert await post(url, old) == 400

        async def serves_the_new_one():
            return await asyncio.gather(post(url, new), return_exceptions=True) == [400]

        new.write(tmp_path)
        await eventually(serves_the_new_one)


def patched(document, operations):
    root = {"": copy.deepcopy(document)}
    for operation in operations:
        *parents, last = [step.replace("~1", "/").replace("~0", "~") for step in operation["path"].split("/")]
        holder = root
        for step in parents:
            holder = holder[int(step) if isinstance(holder, list) else step]
        at = last if isinstance(holder, dict) else len(holder) if last == "-" else int(last)
        if operation["op"] == "remove":
            del holder[at]
        elif operation["op"] == "add" and isinstance(holder, list):
            holder.insert(at, operation["value"])
        else:
            holder[at] = operation["value"]
    return root[""]


documents = st.recursive(
    st.sampled_from([None, True, 1, 0, "a"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "b/c", "~1", ""]), inner),
    max_leaves=10,
)


@given(documents, documents)
def test_a_patch_turns_the_old_into_the_new(old, new):
    as_json = partial(json.dumps, sort_keys=True)  # to Python, True equals 1
    assert as_json(patched(old, json_patch(old, new))) == as_json(new)
    assert list(json_patch(old, old)) == []


async def test_replicas_share_a_certificate_that_is_trusted_all_through_its_rotation(widgets, client, manage):
    name = widgets.namespace
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    hook = {"name": "a.test.tkm.io", "admissionReviewVersions": ["v1"], "sideEffects": "None"}
    hook["clientConfig"] = {"url": f"https://{addresses[0]}/admit"}
    await client.request("POST", HOOKS, {"metadata": {"name": name}, "webhooks": [hook]})
    own = OwnCertificate(
        service="hooks", secret="tls", mutating=name, namespace=name, rotate_every=timedelta(seconds=4)
    )

    async def served():
        bundle = (await client.request("GET", f"{HOOKS}/{name}"))["webhooks"][0]["clientConfig"].get("caBundle", "")
        trust = ssl.create_default_context(cadata=base64.b64decode(bundle).decode() or None)
        seen = set()
        for address in addresses:
            try:
                _, writer = await asyncio.open_connection(*address.split(":"), ssl=trust)
            except ssl.SSLError:
                return None
            seen.add(writer.get_extra_info("peercert")["serialNumber"])
            writer.close()
        return seen

    async with contextlib.AsyncExitStack() as stack:
        for address in addresses:
            await stack.enter_async_context(manage(webhooks=WebhookServer(certificate=own, address=address)))
        serials = await eventually(served)

        async def has_rotated_twice():
            serials.update(await served() or pytest.fail("a replica was not trusted"))
            return len(serials) >= 3

        await eventually(has_rotated_twice, timeout=60)
        await client.request("DELETE", f"/api/v1/namespaces/{name}/secrets/tls")

        async def anew():
            return (await served() or set()) - serials

        await eventually(anew)
    await client.request("DELETE", f"{HOOKS}/{name}")


async def test_a_webhook_that_fails_open_passes_what_its_bug_cannot_handle():
    metrics = metrics_in(CollectorRegistry())
    request = {"operation": "CREATE", "object": {"metadata": {"name": "bug"}}}
    webhook = Webhook("/admit", BareWidget, admit, fail_open=True)
    assert (await _decide(webhook, request, metrics))["allowed"]
    request["object"]["metadata"]["name"] = "denied"
    assert not (await _decide(webhook, request, metrics))["allowed"]


@pytest.mark.parametrize(("labels", "is_allowed"), [({}, True), ({"new": "label"}, False)])
async def test_a_finalizer_can_go_although_the_handler_reads_a_field_that_the_object_lacks(labels, is_allowed):
    async def read_colour(request):
        request.object.spec.colour.lower()

    old = {"metadata": {"name": "a", "labels": {}, "finalizers": ["a.io/b"]}, "spec": {"size": 1}}
    request = {"operation": "UPDATE", "oldObject": old, "object": old | {"metadata": {"name": "a", "labels": labels}}}
    answer = await _decide(Webhook("/", Sized, read_colour), request, metrics_in(CollectorRegistry()))
    assert answer["allowed"] == is_allowed
