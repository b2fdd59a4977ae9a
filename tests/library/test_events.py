import pytest

from harness.fakes.widgets import Widgets
from harness.faults.proxy import reply
from tkm.kube import Client, ObjectMeta
from tkm.kube.builtin.rbac_v1 import Role
from tkm.runtime import Lease, Manager, _events
from tkm.runtime._events import Correlator, Occurrence
from tkm.testing import eventually, running

MINUTE = 60


def occurrence(note="note", name="a"):
    return Occurrence.of(Widgets(None, "n").draft(name), "Reason", note, warning=False)


@pytest.fixture
def stored(client, namespace):
    async def read():
        return (await client.request("GET", f"/apis/events.k8s.io/v1/namespaces/{namespace}/events"))["items"]

    return read


async def test_repeats_make_one_series_and_long_text_is_cut_by_bytes(widgets, manage, stored):
    widget = await widgets.put("a")
    async with manage() as manager:
        manager.recorder.event(widget, "R" * 200, "é" * 2000, warning=True)
        await eventually(stored)
        manager.recorder.event(widget, "R" * 200, "é" * 2000, warning=True)
    (event,) = await stored()
    assert (event["series"]["count"], event["type"], event["regarding"]["uid"]) == (2, "Warning", widget.metadata.uid)
    assert (event["reason"], event["note"]) == ("R" * 128, "é" * 512)


async def test_recording_outlasts_an_outage_and_drops_what_does_not_fit(
    widgets, manage, stored, api_proxy, monkeypatch, caplog
):
    monkeypatch.setattr(_events, "_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(_events, "_BACKLOG", 2)
    api_proxy.inject(reply(503), times=11)
    async with manage() as manager:
        for name in "abc":
            manager.recorder.event(widgets.draft(name), "Reason", "note")
        await eventually(lambda: len(api_proxy.seen) == 13)
    assert len(await stored()) == 2
    assert "dropping one" in caplog.text


async def test_a_graceful_stop_writes_every_event_before_it_releases_the_lease(
    widgets, manage, stored, namespace, api_proxy
):
    async with manage(lease=Lease("lock", namespace=namespace)) as manager:
        await manager.leading()
        for _ in range(2):
            manager.recorder.event(widgets.draft("repeated"), "Reason", "note")
        await eventually(stored)
        for name in (*"abcdefghij", "repeated"):
            manager.recorder.event(widgets.draft(name), "Reason", "note")

    counts = {event["regarding"]["name"]: event.get("series", {}).get("count", 1) for event in await stored()}
    assert counts == dict.fromkeys("abcdefghij", 1) | {"repeated": 3}
    assert (api_proxy.seen[-1].method, api_proxy.seen[-1].path.rpartition("/")[2]) == ("PUT", "lock")


def test_a_series_is_refreshed_every_half_hour_and_closed_when_idle():
    correlator, written = Correlator(), []
    for minute in range(60):
        due = [correlator.occur(occurrence(), minute * MINUTE)] if minute < 40 else []
        for series in filter(None, [*due, *correlator.due(minute * MINUTE)]):
            series.written_count = series.count
            written.append((minute, series.count))
    assert written == [(0, 1), (1, 2), (30, 31), (45, 40)]
    assert correlator.occur(occurrence(), 61 * MINUTE).count == 1


def test_an_object_gets_25_events_and_then_one_every_five_minutes():
    correlator = Correlator()
    assert sum(bool(correlator.occur(occurrence(str(n)), 0)) for n in range(40)) == 25
    assert correlator.occur(occurrence(name="another"), 0)
    assert sum(bool(correlator.occur(occurrence(f"later {n}"), 5 * MINUTE)) for n in range(5)) == 1
    for number in range(5000):
        correlator.occur(occurrence(name=str(number)), 6 * MINUTE)
    assert len(correlator._series) == len(correlator._allowance) == 4096


@pytest.mark.parametrize("program", ["My Operator", "Example.COM/my operator!", "é" * 60, "a/b/c"])
async def test_events_are_recorded_whatever_the_names_of_the_program_and_the_object(
    control_plane, namespace, stored, program
):
    role = Role(metadata=ObjectMeta(name="Team A:..Admins_", namespace=namespace))
    client = Client.from_environment(field_manager=program, kubeconfig=control_plane.kubeconfig)
    async with client, running(Manager(client)) as manager:
        manager.recorder.event(role, "Seen", "a note")
    assert [each["regarding"]["name"] for each in await stored()] == [role.metadata.name]
