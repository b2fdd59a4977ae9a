"""No failure ends a worker or loses a change, and a reconcile's own writes do not cause a hot loop."""

import asyncio
import itertools

import pytest

from harness.fakes.widgets import ConfigMap, Widget, WidgetStatus
from harness.faults.proxy import reply
from tkm.informers import Scope
from tkm.kube import Condition, Key, ObjectMeta
from tkm.runtime import Backoff, Controller, Manager, Predicate, Requeue, TerminalError, _sources, generation_changed
from tkm.testing import eventually, running


async def fail():
    raise ValueError("a child failed")


async def in_a_task_group():
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(fail())


async def cancelling_itself():
    asyncio.current_task().cancel()
    await asyncio.sleep(0)


@pytest.mark.parametrize("failure", [in_a_task_group, cancelling_itself])
async def test_a_reconcile_that_leaves_its_task_cancelled_is_an_error_like_any_other(widgets, scope, manage, failure):
    runs = []

    async def reconcile(widget, _):
        runs.append(widget)
        if len(runs) < 3:
            await failure()

    await widgets.put("a")
    async with manage(Controller(Widget, reconcile, scope=scope, timeout=30)) as manager:
        await eventually(lambda: manager.count("controller_runtime_reconcile_total", result="success"))
        assert manager.count("controller_runtime_reconcile_errors_total") == 2


async def test_a_task_whose_task_group_has_failed_is_still_cancelled_on_shutdown(client):
    steps = []

    async def task():
        with pytest.raises(ExceptionGroup):
            await in_a_task_group()
        steps.append("waits")
        try:
            await asyncio.Event().wait()
        finally:
            steps.append("cancelled")

    (manager := Manager(client, grace=0)).add_task(task)
    async with running(manager):
        await eventually(lambda: steps)
    assert steps == ["waits", "cancelled"]


async def test_a_task_that_something_else_cancels_stops_the_manager(client):
    (manager := Manager(client)).add_task(cancelling_itself)
    with pytest.raises(RuntimeError, match=r"has cancelled the task .*cancelling_itself"):
        await manager.run()


async def apply_status(widget, ctx, note):
    await ctx.apply_status(widget, WidgetStatus(note=note))


async def patch_status(widget, ctx, note):
    await ctx.client.patch(widget, {"status": {"note": note}}, subresource="status")


async def patch_status_twice(widget, ctx, note):
    for each in ("working", note):
        await patch_status(widget, ctx, each)


async def annotate(widget, ctx, note):
    await ctx.client.patch(widget, {"metadata": {"annotations": {"note": note}}})


async def replace_child(widget, ctx, note):
    child = ConfigMap(metadata=ObjectMeta(name="child", namespace=widget.metadata.namespace), data={"note": note})
    await ctx.client.delete(await ctx.client.apply(child.owned_by(widget)))


class Marker:
    """Tells when a controller with one worker has dealt with all changes so far, by adding one behind them."""

    def __init__(self, widgets):
        self._widgets, self._seen, self._numbers = widgets, set(), itertools.count()

    def before(self, reconcile):
        async def filtered(widget, ctx):
            if not widget.metadata.name.startswith("marker"):
                return await reconcile(widget, ctx)
            return self._seen.add(widget.metadata.name)

        return filtered

    async def passed(self):
        for _ in range(2):  # The second comes after the changes that were held back, and those of other kinds.
            await self._widgets.put(name := f"marker-{next(self._numbers)}")
            await eventually(lambda name=name: name in self._seen)


@pytest.fixture
def marker(widgets):
    return Marker(widgets)


@pytest.mark.parametrize("error", [ValueError, TerminalError])
@pytest.mark.parametrize("write", [apply_status, patch_status, annotate, replace_child])
async def test_the_backoff_holds_whatever_a_failing_reconcile_writes(widgets, scope, manage, marker, write, error):
    runs = []

    async def reconcile(widget, ctx):
        await write(widget, ctx, f"failure {len(runs)}")
        runs.append(widget)
        raise error

    await widgets.put("a")
    controller = Controller(Widget, marker.before(reconcile), scope=scope, backoff=Backoff(first=3600, limit=3600))
    async with manage(controller.owns(ConfigMap, scope=scope)):
        await eventually(lambda: runs)
        await marker.passed()
        assert len(runs) == 1
        await widgets.put("a", size=1)
        await eventually(lambda: runs[-1].spec.size == 1)


@pytest.mark.parametrize("write", [apply_status, patch_status, patch_status_twice])
async def test_its_own_status_write_does_not_wake_a_controller_but_anothers_does(widgets, scope, manage, marker, write):
    runs = []

    async def reconcile(widget, ctx):
        await write(widget, ctx, f"run {len(runs)}")
        runs.append(widget)

    widget = await widgets.put("a")
    async with manage(Controller(Widget, marker.before(reconcile), scope=scope)):
        await eventually(lambda: runs)
        await marker.passed()
        assert len(runs) == 1
        await widgets.client.apply_status(widget, WidgetStatus(size=7))
        await eventually(lambda: runs[-1].status and runs[-1].status.size == 7)


@pytest.mark.parametrize("write", [apply_status, patch_status])
@pytest.mark.parametrize("seen_by", ["watch", "list"])
async def test_an_edit_just_before_its_own_write_is_not_taken_for_that_write(
    widgets, scope, manage, api_proxy, write, seen_by
):
    sizes = []

    async def reconcile(widget, ctx):
        sizes.append(widget.spec.size)
        if len(sizes) == 1:
            if seen_by == "list":
                api_proxy.silence_watches()
            await widgets.put("a", size=1)
            await widgets.client.apply_status(widget, WidgetStatus(note="same"))  # Its own write changes no value.
            await write(widget, ctx, "same")
            if seen_by == "list":
                api_proxy.inject(reply(410), lambda exchange: exchange.is_watch)
                api_proxy.sever()

    async with manage(Controller(Widget, reconcile, scope=scope)):
        await eventually(lambda: any(each.is_watch for each in api_proxy.open_exchanges))
        await widgets.put("a")
        await eventually(lambda: sizes[-1:] == [1])


def setting(condition, scope, **options):
    async def reconcile(widget, ctx):
        await ctx.apply_status(widget, with_condition(condition))

    return Controller(Widget, reconcile, name=condition.lower(), scope=scope, **options)


def with_condition(type, message=""):
    return WidgetStatus(conditions=(Condition.of(type, True, "Fine", message),))


async def has_conditions(widgets, types):
    status = (await widgets.get("a")).status
    return status and {each.type for each in status.conditions} == set(types)


async def test_controllers_tasks_and_managers_of_one_program_each_keep_their_condition(widgets, scope, manage, proxied):
    async def task():
        await proxied.apply_status(widget, with_condition("T"))

    widget, other = await widgets.put("a"), Manager(proxied, [setting("C", scope)])
    other.add_task(task)
    async with manage(setting("A", scope), setting("B", scope)) as manager, running(other):
        await eventually(lambda: has_conditions(widgets, "ABCT"))
        settled = manager.count("controller_runtime_reconcile_total")
        await widgets.put("a", size=1)
        await eventually(lambda: manager.count("controller_runtime_reconcile_total") >= settled + 2)
        assert await has_conditions(widgets, "ABCT")


@pytest.mark.parametrize("earlier", ["A", "Old"])
async def test_what_was_applied_under_the_plain_name_stays_only_if_a_controller_wants_it(
    widgets, scope, manage, proxied, earlier
):
    await proxied.apply_status(await widgets.put("a"), with_condition(earlier))
    async with manage(*(setting(each, scope, when=generation_changed) for each in "AB")):
        await eventually(lambda: has_conditions(widgets, "AB"))
        await eventually(lambda: has_appliers(widgets, {"proxied/a", "proxied/b"}))
        assert await has_conditions(widgets, "AB")


async def has_appliers(widgets, names):
    stored = await widgets.client.request("GET", Widget.resource_type.path("a", widgets.namespace))
    return {each["manager"] for each in stored["metadata"]["managedFields"] if each.get("subresource")} == names


async def test_two_controllers_that_fail_do_not_keep_waking_each_other(widgets, scope, manage, marker):
    runs = []

    def failing(name):
        async def reconcile(widget, ctx):
            runs.append(name)
            await ctx.apply_status(widget, with_condition(name, f"failure {len(runs)}"))
            raise ValueError

        return Controller(Widget, marker.before(reconcile), name=name, scope=scope, backoff=Backoff(3600, 3600))

    await widgets.put("a")
    async with manage(failing("a"), failing("b")):
        await eventually(lambda: has_conditions(widgets, "ab"))
        for _ in range(5):
            await marker.passed()
    assert len(runs) <= 5


@pytest.mark.parametrize("change", ["spec", "deletion"])
async def test_a_users_change_during_a_failing_reconcile_does_not_wait_for_the_backoff(widgets, scope, manage, change):
    async def reconcile(widget, ctx):
        if not runs:
            await (widgets.put("a", size=1) if change == "spec" else asyncio.sleep(0))
        runs.append(widget.spec.size)
        await ctx.client.patch(widget, {"metadata": {"labels": {}}})  # This changes nothing.
        await ctx.client.delete(ConfigMap(metadata=ObjectMeta(name="a", namespace=widgets.namespace)))
        raise ValueError

    async def gone(*_):
        runs.append(1)

    runs = []
    await widgets.put("a")
    controller = Controller(Widget, reconcile, scope=scope, gone=gone, backoff=Backoff(3600, 3600))
    async with manage(controller.owns(ConfigMap, scope=scope)) as manager:
        await eventually(lambda: manager.count("controller_runtime_reconcile_errors_total"))
        if change == "deletion":
            await widgets.delete("a")
        await eventually(lambda: 1 in runs, timeout=20)


async def test_what_a_reconciles_task_writes_later_wakes_the_controller(widgets, scope, manage):
    async def later(widget, ctx):
        await eventually(lambda: len(notes) == 2)
        await ctx.client.apply_status(await widgets.get("a"), WidgetStatus(note="done"))
        has_written.set()

    async def reconcile(widget, ctx):
        notes.append(widget.status and widget.status.note)
        if len(notes) == 1:
            tasks.append(asyncio.create_task(later(widget, ctx)))
            return Requeue(after=0)
        return await has_written.wait() and None

    notes, tasks, has_written = [], [], asyncio.Event()
    await widgets.put("a")
    async with manage(Controller(Widget, reconcile, scope=scope)):
        await eventually(lambda: notes[-1:] == ["done"])


async def test_objects_that_keep_a_worker_busy_do_not_starve_those_of_the_start(widgets, scope, manage):
    seen, go = set(), asyncio.Event()

    async def reconcile(widget, _):
        seen.add(widget.metadata.name)
        await go.wait()
        await asyncio.sleep(0.01)
        return Requeue(after=0) if widget.spec.size else None

    for name in "abcdef":
        await widgets.put(name)
    async with manage(Controller(Widget, reconcile, scope=scope)) as manager:
        for name in "xy":
            await widgets.put(name, size=1)
        await eventually(lambda: manager.count("workqueue_depth", priority="0") == 2)
        go.set()
        await eventually(lambda: seen == set("abcdefxy"))


@pytest.mark.parametrize("failures", [1, 1000])
@pytest.mark.parametrize("part", ["mapper", "predicate"])
async def test_a_change_whose_mapper_or_predicate_raises_is_not_lost(
    widgets, scope, manage, monkeypatch, caplog, part, failures
):
    monkeypatch.setattr(_sources, "_MAPPER_TRIES", 3)
    seen, calls = [], itertools.count()

    def answer(where, result):
        if where == part and next(calls) < failures:
            raise KeyError("not yet")
        return result

    async def reconcile(_, ctx):
        seen.append(len(ctx.cache.list(ConfigMap)))

    await widgets.put("a")
    controller = Controller(Widget, reconcile, scope=scope).watches(
        ConfigMap,
        lambda *_: answer("mapper", Key("a", widgets.namespace)),
        when=Predicate(lambda _: answer("predicate", True)),
        scope=Scope(namespace=widgets.namespace, labels={"a": "b"}),
    )
    async with manage(controller) as manager:
        await eventually(lambda: seen)
        await widgets.client.create(ConfigMap(metadata=widgets.draft("map", {"a": "b"}).metadata))
        await eventually(lambda: seen == [0, 1])
        assert manager.count("controller_runtime_reconcile_panics_total") == 1
    assert "KeyError: 'not yet'" in caplog.text
