"""What informers hold, and what readers may do with it."""

import copy
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ValidationError

from harness.fakes.widgets import QUICK, ConfigMap, Widget, Widgets
from tkm.informers import Cache, Index, Informer, Scope, Timing, UndeclaredKind
from tkm.informers._store import WritableStore
from tkm.kube import Key, LabelSelector, Model, ObjectMeta
from tkm.runtime import Manager
from tkm.testing import eventually

BY_COLOUR = Index(Widget, lambda widget: [widget.spec.colour] if widget.spec.colour else [])


async def test_equal_scopes_share_an_informer_and_others_do_not(client):
    manager, same = Manager(client), lambda obj: obj
    assert manager.informer(Widget, Scope(labels={"a": "1", "b": "2"})) is manager.informer(
        Widget, Scope(labels=LabelSelector(match_labels={"b": "2", "a": "1"}))
    )
    scopes = None, Scope(namespace="a"), Scope(labels={"a": "1"}), Scope(fields={"a": "1"}), Scope(transform=same)
    assert len({manager.informer(Widget, scope) for scope in scopes}) == 5


async def test_handlers_run_in_line_in_order_after_the_store_and_a_late_one_catches_up(widgets, follow, caplog):
    await widgets.put("early")
    informer, changes = await follow()
    late, held = [], []
    informer.subscribe(lambda _: 1 / 0)
    informer.subscribe(lambda change: held.append(informer.store.get(change.key) is change.new))
    unsubscribe = informer.subscribe(late.append)
    assert [(change.key.name, change.old, change.replayed) for change in late] == [("early", None, True)]

    unsubscribe()
    for size in range(10):
        await widgets.put("a", size=size)
    await widgets.delete("a")
    await eventually(lambda: changes[-1].new is None)

    assert [change.new.spec.size for change in changes[1:-1]] == list(range(10))
    assert held == [True] * 12
    assert len(late) == 1
    assert "a handler failed" in caplog.text


async def test_an_async_handler_is_refused_since_nothing_would_await_it(client):
    async def handler(_):
        pass

    with pytest.raises(TypeError, match="plain function"):
        Informer(client, Widget).subscribe(handler)


@given(
    st.lists(st.tuples(st.sampled_from("xy"), st.sampled_from("abc"), st.sampled_from(["red", "blue", None, "gone"])))
)
def test_indexes_follow_the_objects_and_keep_no_empty_buckets(steps):
    store = WritableStore()
    store.add_index(BY_COLOUR)
    for namespace, name, colour in steps:
        widget = Widgets(None, namespace).draft(name, colour=colour)
        if colour != "gone":
            store.put(widget.key, widget)
        elif widget.key in store:
            store.remove(widget.key)
    for colour in ("red", "blue"):
        for namespace in ("x", "y", None):
            expected = {each.key for each in store.list(namespace) if each.spec.colour == colour}
            assert {each.key for each in store.lookup(BY_COLOUR, colour, namespace)} == expected
    assert all(store._indexes[BY_COLOUR].keys.values())


async def test_a_transform_runs_before_anything_sees_an_object(widgets, follow):
    def blank(widget):
        return widget.model_copy(update={"spec": widget.spec.model_copy(update={"colour": None})})

    await widgets.put("listed", colour="secret")
    informer, changes = await follow(scope=Scope(namespace=widgets.namespace, transform=blank))
    await widgets.put("watched", colour="secret")
    await widgets.delete("watched")
    await eventually(lambda: len(changes) == 3)
    assert "secret" not in repr([changes, informer.store.list()])


async def test_a_reader_cannot_change_what_the_cache_holds(widgets, follow):
    await widgets.put("a", {"team": "x"}, extra={"list": [{"deep": 1}]})
    (widget,) = (await follow())[0].store.list()
    for change in (
        lambda: setattr(widget.spec, "size", 1),
        lambda: widget.metadata.labels.update(team="y"),
        lambda: widget.metadata.annotations.setdefault("a", "default's"),
        lambda: widget.spec.extra["list"].append(1),
        lambda: widget.spec.extra["list"][0].pop("deep"),
    ):
        with pytest.raises((TypeError, ValidationError)):
            change()
    copy.deepcopy(widget.spec.extra)["list"][0].clear()
    widget.to_json()["spec"]["extra"]["list"].clear()
    assert widget == await widgets.get("a")


def test_a_model_cannot_hold_a_mutable_one():
    class Loose(BaseModel):
        value: int

    with pytest.raises(TypeError, match=r"must derive from tkm\.kube\.Model"):

        class Holder(Model):
            loose: Loose


async def test_a_resync_replays_the_cache_without_asking_the_server(widgets, api_proxy, follow):
    assert Timing().resync == 10 * 3600
    widget = await widgets.put("a")
    _, changes = await follow(timing=replace(QUICK, resync=0.05))
    await eventually(lambda: len(changes) > 3)
    assert {(change.old, change.new, change.replayed) for change in changes[1:]} == {(widget, widget, True)}
    assert len([exchange for exchange in api_proxy.seen if not exchange.is_watch]) == 1


async def test_reading_what_was_not_declared_says_how_to_declare_it(widgets, follow):
    await widgets.put("a", {"team": "x"})
    await widgets.put("b")
    cache = Cache([(await follow())[0]])
    assert [each.metadata.name for each in cache.list(Widget, labels={"team": "x"})] == ["a"]
    with pytest.raises(UndeclaredKind, match=r"reads\(ConfigMap\)"):
        cache.list(ConfigMap)
    with pytest.raises(LookupError, match=r"indexes\(\)"):
        cache.lookup(BY_COLOUR, "red")
    with pytest.raises(ValueError, match="needs a namespace"):
        cache.get(Widget, "a")


def test_a_misspelt_field_is_refused_from_a_program_and_dropped_from_the_server():
    with pytest.raises(TypeError, match="ObjectMeta has no field namepsace"):
        ObjectMeta(name="a", namepsace="b")
    assert ObjectMeta(generateName="a") == ObjectMeta(generate_name="a")
    assert ObjectMeta.model_validate_json('{"name": "a", "managedFields": []}') == ObjectMeta(name="a")


@pytest.mark.parametrize("value", ["red", Key("red", "paints")])
def test_an_index_function_may_return_one_value(value):
    (store := WritableStore()).add_index(index := Index(Widget, lambda _: value))
    store.put((widget := Widgets(None, "n").draft("a")).key, widget)
    assert (store.lookup(index, value), store.lookup(index, value[0])) == ([widget], [])
