"""The client's less usual reads and writes, with the generated models of the built-in kinds."""

import asyncio
import contextlib

import pytest

from harness.fakes.widgets import Widget
from harness.faults.proxy import reply
from tkm.kube import (
    ApiError,
    Conflict,
    FieldConflict,
    Model,
    NotFound,
    ObjectMeta,
    Resource,
    TooManyRequests,
    TransportError,
)
from tkm.kube.builtin import apps_v1, core_v1, policy_v1
from tkm.runtime import Controller, Requeue
from tkm.testing import eventually

LABELS = {"app": "a"}
POD_SPEC = core_v1.PodSpec(containers=[core_v1.Container(name=name, image="old") for name in ("main", "side")])


@pytest.fixture
def named(namespace):
    return lambda name="a": ObjectMeta(name=name, namespace=namespace, labels=LABELS)


def deployment(metadata):
    template = core_v1.PodTemplateSpec(metadata=ObjectMeta(labels=LABELS), spec=POD_SPEC)
    return apps_v1.Deployment(metadata=metadata, spec={"selector": {"matchLabels": LABELS}, "template": template})


async def test_an_update_keeps_what_its_model_lacks_or_refuses(client, named):
    class Named(Model):
        name: str

    class Spec(Model):
        containers: tuple[Named, ...]

    class Partial(Resource, api_version="v1", kind="Pod"):
        spec: Spec

    stored = await client.create(deployment(named()))
    edited = stored.model_copy(update={"spec": stored.spec.model_copy(update={"replicas": 3})})

    assert (await client.update(edited, dry_run=True)).metadata.resource_version == stored.metadata.resource_version
    assert (await client.update(edited)).spec == edited.spec
    with pytest.raises(Conflict):
        await client.update(edited)

    pod = await client.create(core_v1.Pod(metadata=named(), spec=POD_SPEC))
    partial = await client.get(Partial, "a", namespace=pod.key.namespace)
    await client.update(partial.model_copy(update={"metadata": partial.metadata.model_copy(update={"labels": {}})}))
    updated = await client.get(core_v1.Pod, "a", namespace=pod.key.namespace)
    assert (updated.spec, updated.metadata.labels) == (pod.spec, {})
    with pytest.raises(ValueError, match=r"would erase \.spec\.containers\[]\.image"):
        await client.update(partial.model_copy(update={"spec": Spec(containers=[Named(name="renamed")])}))
    with pytest.raises(ValueError, match="no resource version"):
        await client.update(deployment(named()))


async def test_scaling_and_a_strategic_patch(client, named):
    stored = await client.create(deployment(named()))
    await client.scale(stored, 4)
    one_image = {"spec": {"template": {"spec": {"containers": [{"name": "side", "image": "new"}]}}}}

    patched = await client.patch(stored, one_image, strategic=True)

    assert (patched.spec.replicas, [each.image for each in patched.spec.template.spec.containers]) == (
        4,
        ["old", "new"],
    )
    assert (await client.patch(stored, {"spec": {"replicas": 2}}, subresource="scale")).spec.replicas == 2


async def test_a_dry_run_stores_nothing(client, named, namespace):
    kept = await client.create(core_v1.Pod(metadata=named(), spec=POD_SPEC))
    other = core_v1.Pod(metadata=named("other"), spec=POD_SPEC)

    assert (await client.create(other, dry_run=True)).spec.restart_policy == "Always"
    await client.apply(other, dry_run=True)
    await client.patch(kept, {"metadata": {"labels": None}}, dry_run=True)
    assert await client.delete(kept, dry_run=True)
    assert await client.evict(kept, dry_run=True)
    await client.delete_all(core_v1.Pod, namespace=namespace, dry_run=True)

    assert await client.list(core_v1.Pod, namespace=namespace) == [kept]


async def test_deleting_with_options_and_by_selector(widgets, client, namespace):
    owner, stale = await widgets.put("owner"), await widgets.put("stale", LABELS)
    child = await client.create(widgets.draft("child", LABELS).owned_by(owner, block_owner_deletion=True))
    await widgets.put("stale", LABELS, size=1)

    with pytest.raises(Conflict):
        await client.delete(stale, if_unchanged=True)
    await client.delete(owner, propagation="Foreground")
    await client.delete_all(Widget, namespace=namespace, labels=LABELS)

    assert child.metadata.owner_references[0].block_owner_deletion
    assert [(each.key.name, each.metadata.finalizers) for each in await widgets.all()] == [
        ("owner", ("foregroundDeletion",))
    ]
    with pytest.raises(ValueError, match="needs a namespace"):
        await client.delete_all(Widget)


async def test_an_eviction_respects_the_disruption_budget(client, named):
    pod = await client.create(core_v1.Pod(metadata=named(), spec=POD_SPEC.model_copy(update={"node_name": "node"})))
    await client.apply_status(pod, core_v1.PodStatus(phase="Running", conditions=[{"type": "Ready", "status": "True"}]))
    spec = {"minAvailable": 1, "selector": {"matchLabels": LABELS}}
    budget = await client.create(policy_v1.PodDisruptionBudget(metadata=named(), spec=spec))
    await client.apply_status(budget, policy_v1.PodDisruptionBudgetStatus(observed_generation=1, disruptions_allowed=0))

    with pytest.raises(TooManyRequests, match="disruption budget"):
        await client.evict(pod)
    await client.delete(budget)
    assert [await client.evict(pod, grace_period=0), await client.evict(pod)] == [True, False]


async def test_a_watch_yields_what_exists_and_then_each_change(widgets, client, namespace):
    first = await widgets.put("first")
    async with contextlib.aclosing(client.watch(Widget, namespace=namespace)) as events:
        seen = [await anext(events)]
        await widgets.put("first", size=1)
        await widgets.delete("first")
        seen += [await anext(events), await anext(events)]
    assert [(each.type, each.object.spec.size) for each in seen] == [("ADDED", 0), ("MODIFIED", 1), ("DELETED", 1)]

    later = client.watch(Widget, namespace=namespace, resource_version=first.metadata.resource_version)
    async with contextlib.aclosing(later):
        assert (await anext(later)).type == "MODIFIED"


async def test_a_bare_request_patches_and_reads_text(widgets, client, namespace):
    await widgets.put("widget")
    path = Widget.resource_type.path("widget", namespace)
    assert (await client.request("PATCH", path, {"spec": {"size": 1}}))["spec"]["size"] == 1
    assert (await client.request("PATCH", path, [{"op": "add", "path": "/spec/size", "value": 2}]))["spec"]["size"] == 2
    assert await client.request("GET", "/healthz") == "ok"
    with pytest.raises(NotFound, match=r"GET https://.*/apis/absent.tkm.io/v1"):
        await client.request("GET", "/apis/absent.tkm.io/v1")


@pytest.mark.parametrize(("status", "error"), [(404, ApiError), (502, ApiError), (200, TransportError)])
async def test_a_proxys_page_is_not_taken_for_the_api_servers_answer(proxied, api_proxy, status, error):
    page = "<html><style>p {}</style><h1>Sign in\x1b[0m</h1></html>"
    api_proxy.inject(reply(status, page, Content_Type="text/html"))
    with pytest.raises(error, match=rf"GET {api_proxy.url}/api/v1/pods.* Sign in") as raised:
        await proxied.list(core_v1.Pod)
    assert (type(raised.value), str(status) in str(raised.value)) == (error, True)
    assert not set("<{\x1b") & set(str(raised.value))


async def test_a_conflict_with_another_field_manager_is_logged_and_counted(widgets, scope, manage, caplog):
    async def reconcile(widget, ctx):
        await ctx.client.apply(widgets.draft("widget", size=2), force=False)

    await widgets.put("widget", size=1)
    async with manage(Controller(Widget, reconcile, scope=scope)) as manager:
        await eventually(lambda: manager.count("controller_runtime_reconcile_errors_total"))
    assert isinstance(caplog.records[0].msg.fields["error"], FieldConflict)


def path_of(obj):
    return obj.resource_type.path(obj.key.name, obj.key.namespace)


WRITES = {
    "update": lambda client, obj: client.update(
        obj.model_copy(update={"spec": obj.spec.model_copy(update={"replicas": 2})})
    ),
    "scale": lambda client, obj: client.scale(obj, 2),
    "strategic": lambda client, obj: client.patch(obj, {"spec": {"replicas": 2}}, strategic=True),
    "request": lambda client, obj: client.request("PATCH", path_of(obj), {"spec": {"replicas": 2}}),
    "delete by request": lambda client, obj: client.request("DELETE", path_of(obj)),
    "delete_all": lambda client, obj: client.delete_all(type(obj), namespace=obj.key.namespace),
    "evict": lambda client, obj: client.evict(obj),
}


@pytest.mark.parametrize("write", WRITES)
async def test_after_any_write_a_reconcile_does_not_see_what_was_there_before(
    client, named, scope, manage, api_proxy, write
):
    obj = await client.create(core_v1.Pod(metadata=named(), spec=POD_SPEC) if write == "evict" else deployment(named()))
    seen, written = [], asyncio.Event()

    async def reconcile(current, ctx):
        seen.append(current)
        if len(seen) == 1:
            api_proxy.watches_paused = True
            await WRITES[write](ctx.client, current)
            written.set()
            return Requeue(after=0)
        return None

    async def gone(key, ctx):
        seen.append(None)

    async with manage(Controller(type(obj), reconcile, scope=scope, gone=gone)):
        await written.wait()
        await client.list(type(obj))  # A reconcile that did not wait for the watch would run during this request.
        api_proxy.watches_paused = False
        await eventually(lambda: len(seen) > 1)
    assert seen[1] != seen[0]
