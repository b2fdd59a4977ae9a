"""An informer follows a real API server through whatever the network does."""

import asyncio
import json
import random
import socket
import time
import urllib.request
from dataclasses import replace
from typing import Literal

import pytest

from harness.fakes.widgets import QUICK, ConfigMap, Widget, Widgets
from harness.faults.proxy import FaultProxy, Gate, cut_after, reply, reset
from harness.servers.api import kubeconfig_via
from tkm.informers import Scope, Timing
from tkm.informers._reflector import WatchBackoff
from tkm.kube import Client, Key, Model, ObjectMeta, Resource, _listwatch, generate_crd
from tkm.testing import ControlPlane, eventually


def is_watch(exchange):
    return exchange.is_watch


def watches(proxy):
    return [exchange for exchange in proxy.seen if exchange.is_watch]


def lists(proxy):
    return [exchange for exchange in proxy.seen if exchange.is_list]


def names(informer):
    return sorted(obj.metadata.name for obj in informer.store.list())


async def watching(proxy):
    return await eventually(
        lambda: [each for each in list(proxy.open_exchanges) if each.is_watch and each.status == 200]
    )


@pytest.fixture(scope="module")
def fragile():
    """A control plane to compact and restart. With no watch cache, etcd's history is all that there is."""
    with ControlPlane(flags=["--watch-cache=false"]) as plane:
        plane.install_crds(generate_crd(Widget))
        yield plane


@pytest.fixture
async def fragile_rig(fragile, tmp_path, namespace):
    fragile.kubectl("create", "namespace", namespace)
    with FaultProxy(fragile.url, fragile.ca_file) as proxy:
        kubeconfig = kubeconfig_via(fragile, tmp_path / "fragile", proxy.url)
        async with fragile.client() as direct, Client.from_environment(field_manager="t", kubeconfig=kubeconfig) as via:
            yield Widgets(direct, namespace), proxy, via


def compact(plane, latest):
    body = json.dumps({"revision": latest.metadata.resource_version, "physical": True}).encode()
    urllib.request.urlopen(f"{plane._etcd}/v3/kv/compaction", body).close()


async def test_it_lists_in_pages_and_watches_from_the_lists_version(widgets, api_proxy, follow, monkeypatch):
    assert _listwatch.PAGE_SIZE == 500
    monkeypatch.setattr(_listwatch, "PAGE_SIZE", 2)
    made = [await widgets.put(name) for name in "abcde"]

    informer, changes = await follow()
    (watch,) = await watching(api_proxy)

    assert names(informer) == list("abcde")
    assert all(change.replayed and change.old is None for change in changes)
    assert ["continue" in page.query for page in lists(api_proxy)] == [False, True, True]
    assert not any("resourceVersion" in page.query for page in lists(api_proxy))
    assert int(watch.query["resourceVersion"]) >= int(made[-1].metadata.resource_version)
    assert watch.query["allowWatchBookmarks"] == "true"
    assert 300 <= int(watch.query["timeoutSeconds"]) < 600


async def test_a_clean_close_resumes_from_a_bookmark_that_no_handler_hears_of(widgets, api_proxy, follow):
    _, changes = await follow(timing=replace(QUICK, min_watch=4))  # the server sends one just before the end
    await watching(api_proxy)  # a watch that opens after the write gets no bookmark for it
    elsewhere = await Widgets(widgets.client, "default").put(widgets.namespace)

    await eventually(
        lambda: int(watches(api_proxy)[-1].query["resourceVersion"]) >= int(elsewhere.metadata.resource_version),
        timeout=60,
    )

    assert len(lists(api_proxy)) == 1
    assert changes == []


async def test_an_expired_page_token_starts_the_list_again(fragile, fragile_rig, follow, monkeypatch):
    widgets, proxy, client = fragile_rig
    monkeypatch.setattr(_listwatch, "PAGE_SIZE", 2)
    for name in "abc":
        await widgets.put(name)
    gate = proxy.inject(Gate(), lambda exchange: "continue" in exchange.query)
    informer, changes = await follow(client=client, wait=False)
    await eventually(lambda: gate.waiting)
    assert (len(informer.store), changes) == (0, []), "half a list"

    await widgets.delete("a")
    compact(fragile, await widgets.put("d"))
    gate.open()
    await informer.synced()

    assert 410 in [page.status for page in lists(proxy)]
    assert [change.key.name for change in changes] == list("bcd")


async def test_after_a_compaction_it_lists_again_and_tells_what_it_missed(fragile, fragile_rig, follow):
    widgets, proxy, client = fragile_rig
    old = {name: await widgets.put(name) for name in ("kept", "reborn", "vanished")}
    informer, changes = await follow(client=client)
    await watching(proxy)
    proxy.stop()
    changes.clear()
    await widgets.put("added")
    await widgets.delete("vanished")
    await widgets.delete("reborn")
    compact(fragile, await widgets.put("reborn"))

    proxy.start()
    await eventually(lambda: names(informer) == ["added", "kept", "reborn"])

    told = [(each.key.name, each.old, bool(each.new), each.final_state_unknown, each.replayed) for each in changes]
    assert told == [
        ("vanished", old["vanished"], False, True, False),
        ("added", None, True, False, False),
        ("kept", old["kept"], True, False, True),
        ("reborn", old["reborn"], False, True, False),
        ("reborn", None, True, False, False),
    ]


async def test_it_outlives_a_restart_of_the_server(fragile, fragile_rig, follow):
    widgets, _, _ = fragile_rig
    informer, _ = await follow(client=widgets.client)

    fragile.stop_api_server()
    await eventually(lambda: informer.failure)
    await asyncio.to_thread(fragile.start_api_server)
    await asyncio.to_thread(fragile.install_crds)
    await widgets.put("after")

    await eventually(lambda: names(informer) == ["after"] and informer.failure is None)


@pytest.mark.parametrize(
    ("fault", "relists"),
    [
        (reply(410), True),
        (reply(500, "{}"), True),
        (reply(403), True),
        (reply(429, "Too many requests, please try again later."), False),
        (reply(200, "<html>a captive portal</html>\n"), False),
        (reset, False),
        (cut_after(40), False),
    ],
    ids=["410", "500", "403", "429 in plain text", "not JSON", "reset", "cut in mid-line"],
)
async def test_a_failed_watch_resumes_or_lists_again_and_loses_nothing(widgets, api_proxy, follow, fault, relists):
    api_proxy.inject(fault, is_watch, times=2)
    informer, changes = await follow()
    await widgets.put("a")

    await eventually(lambda: len(watches(api_proxy)) > 2 and names(informer) == ["a"])

    assert (len(lists(api_proxy)) > 1) == relists
    assert len([change for change in changes if not change.replayed]) == 1


async def test_a_refused_connection_resumes_from_the_same_version(widgets, api_proxy, follow):
    informer, _ = await follow()
    await watching(api_proxy)
    api_proxy.stop()
    await eventually(lambda: informer.failure)
    await widgets.put("a")
    api_proxy.start()

    await eventually(lambda: names(informer) == ["a"])
    assert len(lists(api_proxy)) == 1


@pytest.mark.parametrize("status", [200, 503])
async def test_watches_that_end_at_once_are_backed_off(widgets, api_proxy, follow, status):
    asked_at = []
    api_proxy.inject(reply(status), lambda exchange: exchange.is_watch and not asked_at.append(time.monotonic()), None)
    await follow()
    await eventually(lambda: len(asked_at) >= 5)
    assert asked_at[4] - asked_at[0] >= 0.02 + 0.04 + 0.08 + 0.16


def test_backoff_doubles_to_a_cap_with_jitter_and_starts_over_after_two_quiet_minutes():
    backoff, now = WatchBackoff(Timing()), 0.0
    for least in (0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30, 30):
        now += (pause := backoff.pause(now))
        assert least <= pause <= 2 * least
    assert backoff.pause(now + 120) <= 1.6


async def test_a_silent_connection_is_noticed_and_resumed(widgets, api_proxy, proxied, follow):
    informer, _ = await follow(timing=replace(QUICK, idle_limit=1))
    await watching(api_proxy)
    api_proxy.silence_watches()
    await widgets.put("unheard")

    await eventually(lambda: names(informer) == ["unheard"])
    assert len(watches(api_proxy)) > 1
    assert len(lists(api_proxy)) == 1
    (watch,) = await eventually(lambda: proxied._transport._sessions[False].connector._acquired)
    assert watch.transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


async def test_a_busy_watch_that_the_server_never_ends_has_a_deadline(widgets, api_proxy, follow):
    async def endless(exchange):
        exchange.request = exchange.request.clone(rel_url=exchange.rel_url.update_query(timeoutSeconds="600"))
        return await exchange.forward()

    async def write_until_it_watches_again():
        await widgets.put("busy", size=random.randrange(10**9))
        return len(watches(api_proxy)) > 1

    api_proxy.inject(endless, is_watch)
    await follow(timing=replace(QUICK, min_watch=1, idle_limit=1))
    await eventually(write_until_it_watches_again)


async def test_the_largest_object_arrives_by_watch_and_by_list(widgets, follow):
    informer, _ = await follow()
    large = await widgets.put("large", colour="x" * 1_500_000)
    await eventually(lambda: informer.store.list() == [large])
    assert (await follow())[0].store.list() == [large]


async def test_an_object_that_does_not_fit_is_skipped_and_not_taken_for_deleted(widgets, api_proxy, follow, caplog):
    class RedSpec(Model):
        colour: Literal["red"]

    class Red(Resource, api_version="test.tkm.io/v1", kind="Widget"):
        spec: RedSpec

    await widgets.put("listed", colour="blue")
    await widgets.put("turns", colour="red")
    informer, changes = await follow(Red)
    last = await widgets.put("turns", colour="blue")
    await eventually(lambda: informer.skipped == 2)
    api_proxy.sever()

    await eventually(lambda: watches(api_proxy)[-1].query["resourceVersion"] == last.metadata.resource_version)
    assert names(informer) == ["turns"]
    assert all(change.new for change in changes)
    assert 'turns problem="spec.colour' in caplog.text

    await widgets.delete("turns")
    await eventually(lambda: not names(informer))


@pytest.mark.parametrize("seed", range(6))
async def test_after_any_writes_and_faults_the_store_equals_a_fresh_list(widgets, api_proxy, follow, seed):
    chance, wanted = random.Random(seed), {"shown": "yes"}
    scope = Scope(namespace=widgets.namespace, labels=wanted)
    informer, changes = await follow(scope=scope, timing=replace(QUICK, idle_limit=0.5))
    for step in range(100):
        name = f"w{chance.randrange(8)}"
        if chance.random() < 0.3:
            await widgets.delete(name)
        else:
            await widgets.put(name, {"shown": chance.choice(["yes", "yes", "no"])}, size=step)
        if chance.random() < 0.15:
            fault = chance.choice([reply(410), reply(429), reply(500), reset, cut_after(chance.randrange(1, 3000))])
            api_proxy.inject(fault, chance.choice([is_watch, lambda _: True]))
            chance.choice([api_proxy.sever, api_proxy.sever, api_proxy.silence_watches])()
    api_proxy.heal()
    api_proxy.sever()

    fresh = {obj.key: obj for obj in await widgets.client.list(Widget, namespace=widgets.namespace, labels=wanted)}
    await eventually(lambda: {obj.key: obj for obj in informer.store.list()} == fresh)

    told = {}
    for change in changes:
        assert (change.old and change.old.metadata.uid) == (told.get(change.key) and told[change.key].metadata.uid)
        told[change.key] = change.new
    assert {key: obj for key, obj in told.items() if obj} == fresh


async def test_built_in_kinds_and_field_selectors(client, namespace, follow):
    informer, _ = await follow(ConfigMap, Scope(namespace=namespace, fields={"metadata.name": "wanted"}))
    for name in ("other", "wanted"):
        await client.create(ConfigMap(metadata=ObjectMeta(name=name, namespace=namespace), data={"a": "é"}))
    assert (await eventually(lambda: informer.store.get(Key("wanted", namespace)))).data == {"a": "é"}
    assert len(informer.store) == 1


STREAMING = replace(QUICK, streaming_lists=True)


async def test_a_server_that_can_stream_a_list_is_not_asked_for_pages(fragile_rig, follow):
    widgets, proxy, via = fragile_rig
    for name in "abc":
        await widgets.put(name)

    informer, changes = await follow(client=via, timing=STREAMING)
    assert (names(informer), lists(proxy)) == (["a", "b", "c"], [])
    await widgets.delete("b")

    await eventually(lambda: names(informer) == ["a", "c"])
    assert [each.replayed for each in changes] == [True, True, True, False]


@pytest.mark.parametrize("server", ["has an old etcd", "ignores the option"])
async def test_a_server_that_cannot_stream_a_list_is_asked_only_once(widgets, follow, api_proxy, monkeypatch, server):
    async def as_a_plain_watch(exchange):
        exchange.request = exchange.request.clone(
            rel_url=exchange.rel_url.with_query(watch="true", resourceVersion="0")
        )
        return await exchange.forward()

    await widgets.put("a")
    if server == "ignores the option":
        monkeypatch.setattr(_listwatch, "_INITIAL_EVENTS_IDLE_SECONDS", 0.3)
        api_proxy.inject(as_a_plain_watch, is_watch)

    informers = [(await follow(timing=STREAMING))[0] for _ in range(2)]

    assert ([names(each) for each in informers], len(lists(api_proxy))) == ([["a"], ["a"]], 2)
    assert len([each for each in watches(api_proxy) if "sendInitialEvents" in each.query]) <= 1


async def test_a_scope_of_several_namespaces_lists_each_apart(fragile, fragile_rig, follow):
    first, proxy, via = fragile_rig
    second, outside = (Widgets(first.client, f"{first.namespace}-{suffix}") for suffix in ("second", "outside"))
    for widgets in (second, outside):
        fragile.kubectl("create", "namespace", widgets.namespace)
    for name, widgets in {"a": first, "b": second, "c": outside}.items():
        await widgets.put(name)
    proxy.inject(reply(500), lambda each: each.is_watch and second.namespace in each.path)

    informer, changes = await follow(client=via, scope=Scope(namespaces=[first.namespace, second.namespace]))
    await second.put("d")

    await eventually(lambda: names(informer) == ["a", "b", "d"])
    assert [each for each in changes if each.new is None] == []
    assert sorted(second.namespace in each.path for each in lists(proxy)) == [False, True, True]
    with pytest.raises(ValueError, match="at least one"):
        Scope(namespaces=[])
