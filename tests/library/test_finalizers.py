"""An object with a controller's finalizer is always cleaned up, and can always be deleted."""

import asyncio
import itertools
from typing import Literal

import pytest

from harness.fakes.widgets import Recording, Widget, WidgetStatus
from harness.faults.proxy import reply
from tkm.informers import Scope
from tkm.kube import Model, ResourceWithStatus
from tkm.runtime import Controller, Requeue, generation_changed
from tkm.testing import eventually

OURS = "test.tkm.io/ours"


def writes(proxy):
    return [exchange for exchange in proxy.seen if exchange.method != "GET"]


async def test_a_finalizer_comes_first_and_goes_only_after_the_clean_up(widgets, scope, manage):
    stored_first = []
    cleanup = Recording(ValueError("not yet"), Requeue(after=0.01), None)

    async def reconcile(widget, _):
        stored_first.append(widget.metadata.finalizers == (await widgets.get("a")).metadata.finalizers != ())

    controller = Controller(Widget, reconcile, scope=scope, when=generation_changed)
    async with manage(controller.finalizes(OURS, cleanup)):
        await widgets.put("a")
        await eventually(lambda: stored_first == [True])
        await widgets.delete("a")
        await eventually(widgets.are_gone)
    assert len(cleanup) == 3


@pytest.mark.parametrize("seen_by", ["watch", "list"])
async def test_an_object_that_no_longer_fits_gets_an_event_and_is_cleaned_up_as_it_last_was(
    widgets, scope, manage, api_proxy, seen_by
):
    class RedSpec(Model):
        colour: Literal["red"]

    class Red(ResourceWithStatus[WidgetStatus], api_version="test.tkm.io/v1", kind="Widget"):
        spec: RedSpec

    async def cleanup(widget, ctx):
        await ctx.apply_status(widget, WidgetStatus(size=1))
        cleaned.append(widget.spec.colour)

    async def warnings():
        path = f"/apis/events.k8s.io/v1/namespaces/{widgets.namespace}/events"
        return [each for each in (await widgets.client.request("GET", path))["items"] if each["type"] == "Warning"]

    cleaned, seen = [], Recording()
    widget = await widgets.put("a", colour="red")
    async with manage(Controller(Red, seen, scope=scope).finalizes(OURS, cleanup)) as manager:
        await eventually(lambda: seen)
        if seen_by == "list":
            api_proxy.inject(reply(410), lambda exchange: exchange.is_watch, times=None)
            api_proxy.sever()
        await widgets.put("a", colour="blue")
        (event,) = await eventually(warnings)
        await widgets.delete("a")
        await eventually(widgets.are_gone)
        assert manager.count("controller_runtime_reconcile_panics_total") == 0

    assert (event["reason"], event["regarding"]["uid"]) == ("InvalidObject", widget.metadata.uid)
    assert "spec.colour: Input should be 'red'" in event["note"]
    assert set(cleaned) == {"red"}


async def test_the_finalizers_of_others_survive_a_race(widgets, scope, manage, api_proxy, control_plane):
    def race(finalizers):
        async def fault(exchange):
            patch = f'{{"metadata": {{"finalizers": {finalizers}}}}}'
            control_plane.kubectl("patch", "widget/a", "-n", widgets.namespace, "--type=merge", "-p", patch)
            return await exchange.forward()

        api_proxy.inject(fault, lambda exchange: exchange.method == "PATCH")

    async def finalizers_are(*expected):
        return (await widgets.get("a")).metadata.finalizers == expected

    seen = Recording()
    await widgets.put("a")
    race('["a.io/x", "a.io/y"]')
    async with manage(Controller(Widget, seen, scope=scope).finalizes(OURS, Recording())) as manager:
        await eventually(lambda: finalizers_are("a.io/x", "a.io/y", "test.tkm.io/ours"))
        race('["a.io/y", "test.tkm.io/ours"]')
        await widgets.delete("a")
        await eventually(lambda: finalizers_are("a.io/y"))
        assert manager.count("controller_runtime_reconcile_errors_total") == 0


async def test_a_finalizer_is_not_added_during_deletion_and_a_404_ends_its_removal(widgets, scope, manage, api_proxy):
    for name, finalizer in (("theirs", "a.io/x"), ("ours", "test.tkm.io/ours")):
        await widgets.client.patch(await widgets.put(name), {"metadata": {"finalizers": [finalizer]}})
        await widgets.delete(name)
    api_proxy.inject(reply(404, '{"kind": "Status"}'), lambda exchange: exchange.method == "PATCH")
    seen, cleanup = Recording(), Recording()
    async with manage(Controller(Widget, seen, scope=scope).finalizes(OURS, cleanup)) as manager:
        await eventually(lambda: manager.count("controller_runtime_reconcile_total", result="success") == 2)
    assert (seen, cleanup, len(writes(api_proxy))) == ([], ["ours"], 1)


async def test_it_comes_and_goes_whoever_else_keeps_writing(widgets, scope, manage, api_proxy, control_plane):
    numbers = itertools.count()

    async def after_anothers_write(exchange):
        note = "--overwrite", f"note={next(numbers)}"
        await asyncio.to_thread(control_plane.kubectl, "annotate", "widget/a", "-n", widgets.namespace, *note)
        return await exchange.forward()

    async def cleanup(widget, ctx):
        await ctx.apply_status(widget, WidgetStatus(note=f"step {next(numbers)}"))

    seen = Recording()
    await widgets.put("a")
    api_proxy.inject(after_anothers_write, lambda each: each.method == "PATCH" and each.path.endswith("/a"), None)
    async with manage(Controller(Widget, seen, scope=scope).finalizes(OURS, cleanup)):
        await eventually(lambda: seen)
        await widgets.delete("a")
        await eventually(widgets.are_gone)


def shard(widgets, name, seen, cleanup, gone=None):
    scope = Scope(namespace=widgets.namespace, labels={"shard": name})
    return Controller(Widget, seen, name=name, scope=scope, gone=gone).finalizes(OURS, cleanup)


async def relabel(widgets, labels):
    await widgets.client.patch(widgets.draft("a"), {"metadata": {"labels": labels}})


@pytest.mark.parametrize(
    ("labels", "is_running"), [({"shard": None}, True), ({"shard": None}, False), (None, True)], ids=str
)
async def test_an_object_that_has_left_the_scope_is_cleaned_up_once_it_is_deleted(widgets, manage, labels, is_running):
    async def note_gone(key, _):
        gone.append(key)

    seen, cleanup, gone = Recording(), Recording(Requeue(after=0.01)), []
    await widgets.put("a", {"shard": "one"})
    async with manage(shard(widgets, "one", seen, cleanup, note_gone)):
        await eventually(lambda: seen)
        if is_running:
            await relabel(widgets, labels)
            await eventually(lambda: gone)
            assert not cleanup
            await widgets.delete("a")
            await eventually(widgets.are_gone)
    if not is_running:
        await relabel(widgets, labels)
        await widgets.delete("a")
        async with manage(shard(widgets, "one", seen, cleanup)):
            await eventually(widgets.are_gone)
    assert len(cleanup) >= 2


async def test_of_two_shards_with_one_finalizer_only_the_last_that_had_an_object_cleans_it_up(widgets, manage):
    seen, cleanups = ({name: Recording() for name in ("one", "two")} for _ in range(2))
    await widgets.put("a", {"shard": "one"})
    async with manage(*(shard(widgets, name, seen[name], cleanups[name]) for name in seen)):
        await eventually(lambda: seen["one"])
        await relabel(widgets, {"shard": "two"})
        await eventually(lambda: seen["two"])
        await widgets.delete("a")
        await eventually(widgets.are_gone)
    assert (cleanups["one"], set(cleanups["two"])) == ([], {"a"})


async def test_a_cleanup_outside_the_scope_is_not_woken_by_its_own_status(widgets, manage):
    async def cleanup(widget, ctx):
        runs.append(widget.metadata.name)
        await ctx.apply_status(widget, WidgetStatus(note=f"step {len(runs)}"))
        return Requeue(after=3600) if widget.metadata.name == "a" else None

    async def leave_and_delete(name):
        await widgets.put(name, {"shard": "one"})
        await eventually(lambda: name in seen)
        await widgets.put(name)
        await widgets.delete(name)
        await eventually(lambda: name in runs)

    seen, runs = Recording(), []
    async with manage(shard(widgets, "one", seen, cleanup)):
        for name in "abcd":
            await leave_and_delete(name)
    assert runs.count("a") <= 3  # Each watch may report the departure or the deletion.
