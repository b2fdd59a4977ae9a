"""What calls for a reconcile, and what follows from its outcome."""

import asyncio
import itertools

import pytest

from harness.fakes.widgets import QUICK, ConfigMap, Recording, Widget, WidgetStatus
from tkm.api.core import Namespace
from tkm.informers import Change, Index, Scope
from tkm.kube import Condition, Conflict, Key, ObjectMeta, Resource, generate_crd
from tkm.runtime import (
    Backoff,
    Controller,
    Manager,
    Requeue,
    SyncTimeout,
    TerminalError,
    Trigger,
    annotations_changed,
    generation_changed,
    labels_changed,
    resource_version_changed,
)
from tkm.testing import eventually


def config_map(namespace, name, **data):
    return ConfigMap(metadata=ObjectMeta(name=name, namespace=namespace), data=data)


def writes(proxy):
    return [exchange for exchange in proxy.seen if exchange.method != "GET"]


async def test_workers_wait_for_every_source_even_a_crd_that_is_yet_to_come(
    widgets, scope, control_plane, proxied, background
):
    class Latecomer(Resource, api_version="test.tkm.io/v1"):
        pass

    await widgets.put("a")
    with pytest.raises(SyncTimeout, match=r"latecomers\.test\.tkm\.io is not listed yet"):
        await Manager(proxied, [Controller(Latecomer, Recording())], sync_timeout=0.2).run()

    seen = Recording()
    manager = Manager(proxied, [Controller(Widget, seen, scope=scope).reads(Latecomer)], timing=QUICK)
    missing = manager.informer(Latecomer)
    present = manager.informer(Widget, scope)
    background(manager.run())
    await eventually(lambda: missing.failure and present.has_synced)
    assert seen == []
    control_plane.install_crds(generate_crd(Latecomer))
    await eventually(lambda: seen == ["a"])


@pytest.mark.parametrize(("options", "most"), [({}, 1), ({"workers": 3}, 3)])
async def test_as_many_run_at_once_as_there_are_workers(widgets, scope, manage, options, most):
    async def reconcile(*_):
        await asyncio.Future()

    for name in "abcde":
        await widgets.put(name)
    async with manage(Controller(Widget, reconcile, scope=scope, **options)) as manager:
        await eventually(lambda: manager.count("controller_runtime_active_workers") == most)
        assert manager.count("workqueue_depth", priority="-100") == 5 - most
        assert manager.count("controller_runtime_max_concurrent_reconciles") == most


async def test_names_are_unique(client):
    with pytest.raises(ValueError, match="already a controller named widget"):
        Manager(client, [Controller(Widget, Recording()), Controller(Widget, Recording())])


async def test_a_fresh_edit_overtakes_the_backlog_of_a_start(widgets, scope, manage):
    seen, go = [], asyncio.Event()

    async def reconcile(widget, _):
        seen.append(widget.metadata.name)
        await go.wait()

    for name in "abcd":
        await widgets.put(name)
    async with manage(Controller(Widget, reconcile, scope=scope)) as manager:
        await widgets.put("d", size=1)
        await eventually(lambda: manager.count("workqueue_depth", priority="0"))
        go.set()
        await eventually(lambda: seen == list("adbc"))


async def test_errors_back_off_and_a_requeue_starts_that_over(widgets, scope, manage, caplog):
    cancelled = asyncio.CancelledError()
    raced = Conflict(409, "Conflict", "raced")
    seen = Recording(ValueError("bug"), cancelled, raced, Requeue(after=0.1), None)
    await widgets.put("a")
    controller = Controller(Widget, seen, scope=scope, backoff=Backoff(first=0.05))
    async with manage(controller) as manager:
        await eventually(lambda: len(seen) == 5)
        results = {"error": 2, "requeue": 1, "requeue_after": 1, "success": 1}
        assert {each: manager.count("controller_runtime_reconcile_total", result=each) for each in results} == results
        assert manager.count("controller_runtime_reconcile_panics_total") == 2
        assert manager._metrics.queues["widget"]._failures == {}
    for (earlier, later), least in zip(itertools.pairwise(seen.times), (0.05, 0.1, 0.2, 0.1), strict=True):
        assert later - earlier >= least * 0.9
    assert "ValueError: bug" in caplog.text
    assert "raced" not in caplog.text


@pytest.mark.parametrize("outcome", [TerminalError("hopeless"), True])
async def test_a_terminal_error_waits_for_the_next_change(widgets, scope, manage, outcome):
    seen = Recording(outcome)
    await widgets.put("a")
    async with manage(Controller(Widget, seen, scope=scope)) as manager:
        await eventually(lambda: manager.count("controller_runtime_terminal_reconcile_errors_total"))
        assert manager.count("workqueue_retries_total") == 0
        await widgets.put("a", size=1)
        await eventually(lambda: seen == ["a", "a"])


async def test_a_timeout_is_counted_and_retried_and_each_run_logs_its_own_id(widgets, scope, manage, caplog):
    async def reconcile(*_):
        await asyncio.Future()

    await widgets.put("a")
    async with manage(Controller(Widget, reconcile, scope=scope, timeout=0.01)) as manager:
        await eventually(lambda: manager.count("controller_runtime_reconcile_timeouts_total") >= 2)
    first, second = (record.msg.fields for record in caplog.records[:2])
    assert (first["controller"], first["namespace"], first["name"]) == ("widget", widgets.namespace, "a")
    assert first["reconcile_id"] != second["reconcile_id"]


@pytest.mark.parametrize(("any_owner", "expected"), [(False, {"boss"}), (True, {"boss", "friend"})])
async def test_owners_are_matched_by_group_and_kind(widgets, scope, manage, any_owner, expected):
    boss, friend, namesake, _ = [await widgets.put(name) for name in ("boss", "friend", "namesake", "last")]
    owned = config_map(widgets.namespace, "owned").owned_by(boss).owned_by(friend, controller=False)
    owned = owned.owned_by(namesake, controller=False).to_json()
    owned["metadata"]["ownerReferences"][0]["apiVersion"] = "test.tkm.io/v2"
    owned["metadata"]["ownerReferences"][2]["apiVersion"] = "other.example/v1"
    seen = Recording()
    async with manage(Controller(Widget, seen, scope=scope).owns(ConfigMap, scope=scope, any_owner=any_owner)):
        await eventually(lambda: len(seen) == 4)
        await widgets.client.create(ConfigMap.model_validate(owned))
        await widgets.client.create(config_map(widgets.namespace, "marker").owned_by(await widgets.get("last")))
        await eventually(lambda: "last" in seen[4:])
    assert set(seen[4:]) == expected | {"last"}


async def test_a_cluster_scoped_owner_and_owners_that_cannot_be(widgets, scope, manage):
    owner = await widgets.client.get(Namespace, widgets.namespace)
    widget = await widgets.put("a")
    seen = Recording()
    only = Scope(fields={"metadata.name": widgets.namespace})
    async with manage(Controller(Namespace, seen, scope=only).owns(ConfigMap, scope=scope)):
        await eventually(lambda: seen)
        await widgets.client.create(config_map(widgets.namespace, "owned").owned_by(owner))
        await eventually(lambda: len(seen) == 2)
    for stranger in (config_map("default", "elsewhere"), owner):
        with pytest.raises(ValueError, match="cannot own"):
            stranger.owned_by(widget)
    with pytest.raises(ValueError, match="cannot own"):
        Controller(Widget, seen).owns(Namespace)


async def test_an_update_maps_the_old_object_and_the_new(widgets, scope, manage):
    by_colour = Index(Widget, lambda widget: [widget.spec.colour])
    seen = Recording()
    for colour in ("red", "blue", "green"):
        await widgets.put(colour, colour=colour)
    await widgets.client.apply(config_map(widgets.namespace, "paint", colour="red"))
    controller = Controller(Widget, seen, scope=scope).indexes(by_colour)
    async with manage(
        controller.watches(ConfigMap, lambda paint, cache: cache.lookup(by_colour, paint.data["colour"]), scope=scope)
    ):
        await eventually(lambda: len(seen) == 3)
        await widgets.client.apply(config_map(widgets.namespace, "paint", colour="blue"))
        await eventually(lambda: seen[3:] == ["red", "blue"])


@pytest.mark.parametrize(
    ("edit", "passed_by"),
    [
        ({}, ""),
        ({"generation": 2}, "g"),
        ({"uid": "reborn"}, "g"),
        ({"deletion_timestamp": "2030-01-01T00:00:00Z"}, "g"),
        ({"labels": {"a": "b"}}, "l"),
        ({"annotations": {"a": "b"}, "resource_version": "2"}, "av"),
    ],
)
def test_predicates(edit, passed_by):
    old, new = (Widget(metadata=ObjectMeta(name="a", **fields)) for fields in ({}, edit))
    each = {"g": generation_changed, "l": labels_changed, "a": annotations_changed, "v": resource_version_changed}
    change = Change(old.key, old, new)
    assert "".join(name for name, predicate in each.items() if predicate(change)) == passed_by
    assert (generation_changed | labels_changed)(change) == (passed_by in ("g", "l"))
    assert (annotations_changed & ~labels_changed)(change) == (passed_by == "av")
    assert all(predicate(Change(old.key, old, None)) for predicate in each.values())


async def test_a_predicate_filters_only_its_own_source_and_a_trigger_passes(widgets, scope, manage):
    seen, gone, trigger = Recording(), [], Trigger()

    async def note(key, _):
        gone.append(key.name)

    controller = Controller(Widget, seen, scope=scope, when=generation_changed, gone=note).triggered_by(trigger)
    async with manage(controller.watches(ConfigMap, lambda obj, _: [obj.key], scope=scope)):
        await widgets.put("a")
        await eventually(lambda: seen)
        await widgets.put("a", {"only": "labels"})
        await widgets.put("b")
        await eventually(lambda: seen == ["a", "b"])
        for count, value in enumerate("xy", 2):
            await widgets.client.apply(config_map(widgets.namespace, "a", value=value))
            await eventually(lambda count=count: seen.count("a") == count)
        trigger.fire(Key("b", widgets.namespace))
        await eventually(lambda: seen.count("b") == 2)
        await widgets.delete("a")
        await eventually(lambda: gone == ["a"])


@pytest.mark.parametrize("write", ["status", "create", "delete"])
async def test_a_reconcile_never_sees_a_cache_older_than_its_own_last_write(widgets, scope, manage, api_proxy, write):
    await widgets.put("writer")
    await widgets.put("bystander")
    await widgets.client.create(config_map(widgets.namespace, "old"))
    views, bystander_runs = [], []

    async def reconcile(widget, ctx):
        if widget.metadata.name == "bystander":
            bystander_runs.append(len(views))
            return Requeue(after=0.01)
        views.append((widget.status, [each.metadata.name for each in ctx.cache.list(ConfigMap)]))
        if len(views) > 1:
            return None
        api_proxy.watches_paused = True
        if write == "status":
            await ctx.apply_status(widget, WidgetStatus(size=1))
        elif write == "create":
            await ctx.client.create(config_map(widgets.namespace, "new"))
        else:
            await ctx.client.delete(ctx.cache.list(ConfigMap)[0])
        return Requeue(after=0)

    async with manage(Controller(Widget, reconcile, scope=scope, workers=2).reads(ConfigMap, scope=scope)):
        await eventually(lambda: writes(api_proxy) and bystander_runs.count(1) > 20)
        assert len(views) == 1
        api_proxy.watches_paused = False
        await eventually(lambda: len(views) > 1)
    expected = {"status": (WidgetStatus(size=1), ["old"]), "create": (None, ["old", "new"]), "delete": (None, [])}
    assert views[1] == expected[write]


async def test_a_status_that_would_change_nothing_is_not_sent_even_beside_another_managers(
    widgets, scope, manage, api_proxy
):
    runs = []

    async def reconcile(widget, ctx):
        ready = (Condition.of("Ready", True, "Fine"),)
        await ctx.apply_status(widget, WidgetStatus(size=widget.spec.size, note=widget.spec.colour, conditions=ready))
        runs.append(widget)
        return Requeue(after=0.01)

    async def settled():
        mark = len(runs)
        await eventually(lambda: len(runs) > mark + 20)
        return len(writes(api_proxy))

    widget = await widgets.put("a", colour="red")
    async with manage(Controller(Widget, reconcile, scope=scope)):
        assert await settled() == 1
        await widgets.client.apply_status(widget, WidgetStatus(conditions=(Condition.of("Theirs", True, "Fine"),)))
        await eventually(lambda: len(runs[-1].status.conditions) == 2)
        before = await settled()
        assert await settled() == before <= 2
        await widgets.put("a")
        await eventually(lambda: runs[-1].status.note is None)
    assert {each.type for each in runs[-1].status.conditions} == {"Ready", "Theirs"}
