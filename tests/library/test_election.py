"""Election among our own managers, and against client-go."""

import asyncio
import contextlib
import json
import socket
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from harness.fakes.widgets import Widget, WidgetStatus
from harness.faults.proxy import hang, reply
from tkm.runtime import Controller, LeadershipLost, Lease, Manager, _tasks
from tkm.testing import eventually, program
from tkm.testing._process import Process


@pytest.fixture
def brief(namespace):
    return Lease("lock", namespace=namespace, duration=4, renew_deadline=3, retry_period=0.2)


@pytest.fixture
def patient(namespace):
    """It is not polled again, and does not expire, within a test."""
    return Lease("lock", namespace=namespace, duration=3000, renew_deadline=2000, retry_period=1000)


@pytest.fixture
def record(client, namespace):
    async def read():
        return (await client.request("GET", f"{leases(namespace)}/lock"))["spec"]

    return read


@pytest.fixture
def contend(client, background):
    def start(lease, *controllers, client=client, **options):
        manager = Manager(client, controllers, lease=lease, **options)
        return manager, background(manager.run())

    return start


def leases(namespace):
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"


def on_lease(proxy):
    return [each.method for each in proxy.seen if each.path.endswith("/leases/lock")]


async def stop(task):
    task.cancel()
    await asyncio.wait([task])


def test_the_defaults_and_times_that_cannot_work():
    lease = Lease("lock")
    assert (lease.duration, lease.renew_deadline, lease.retry_period) == (15, 10, 2)
    for times in ({"duration": 10}, {"retry_period": 9}, {"retry_period": 0}):
        with pytest.raises(ValueError, match="duration > renew_deadline"):
            Lease("lock", **times)


async def test_a_standby_watches_the_lease_and_takes_over_without_polling(
    contend, patient, record, proxied, api_proxy, scope, widgets
):
    leader, leading = contend(patient)
    await leader.leading()
    first = await record()
    assert first["holderIdentity"].startswith(f"{socket.gethostname()}_")

    standby = Manager(proxied, lease=patient)
    warm = standby.informer(Widget, scope)
    waiting = asyncio.create_task(standby.run())
    await eventually(lambda: on_lease(api_proxy) and warm.has_synced)
    assert not standby._leading.is_set()
    await stop(leading)
    await standby.leading()

    second = await record()
    assert (second["leaseTransitions"], first.get("leaseTransitions", 0)) == (1, 0)
    assert second["holderIdentity"] != first["holderIdentity"]
    await stop(waiting)
    released = await record()
    assert (released["holderIdentity"], released["leaseDurationSeconds"]) == ("", 1)


@pytest.mark.parametrize("skew", [1, -1])
async def test_expiry_is_timed_on_our_own_clock_by_the_records_duration(client, namespace, contend, patient, skew):
    renewed = (datetime.now(UTC) + timedelta(hours=skew)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": "another", "leaseDurationSeconds": 1, "renewTime": renewed}
    await client.request("POST", leases(namespace), {"metadata": {"name": "lock"}, "spec": spec})
    started = time.monotonic()
    await asyncio.wait_for(contend(replace(patient, retry_period=0.2))[0].leading(), 60)
    assert time.monotonic() - started >= 1


async def test_a_renewal_is_one_put_and_survives_a_hung_call_and_anothers_edit(
    contend, brief, proxied, api_proxy, control_plane
):
    manager, running = contend(replace(brief, duration=10, renew_deadline=8), client=proxied)
    await manager.leading()
    api_proxy.seen.clear()
    await eventually(lambda: len(on_lease(api_proxy)) >= 2)
    assert set(on_lease(api_proxy)) == {"PUT"}

    def slow_renewals():
        return manager.registry.get_sample_value("leader_election_slowpath_total", {"name": "lock"})

    api_proxy.inject(hang, lambda exchange: exchange.method == "PUT")
    await eventually(lambda: "GET" in on_lease(api_proxy) and on_lease(api_proxy)[-2:] == ["PUT", "PUT"])
    before = slow_renewals()
    await asyncio.to_thread(control_plane.kubectl, "label", "lease/lock", "-n", brief.namespace, "edited=yes")
    await eventually(lambda: slow_renewals() > before > 0 and on_lease(api_proxy)[-2:] == ["PUT", "PUT"])
    assert not running.done()


async def test_a_leader_that_cannot_renew_cancels_its_work_at_once_and_raises(
    contend, brief, proxied, api_proxy, widgets, scope
):
    working = asyncio.Event()

    async def reconcile(*_):
        working.set()
        await asyncio.Future()

    await widgets.put("a")
    manager, running = contend(brief, Controller(Widget, reconcile, scope=scope), client=proxied, grace=3600)
    await working.wait()
    api_proxy.inject(reply(500), times=None)

    with pytest.raises(LeadershipLost, match="not renewed"):
        await running
    assert manager.registry.get_sample_value("leader_election_master_status", {"name": "lock"}) == 0


async def test_a_leader_whose_loop_stalled_past_its_lease_writes_no_more(
    contend, namespace, proxied, api_proxy, widgets, scope
):
    lease = Lease("lock", namespace=namespace, duration=3, renew_deadline=2, retry_period=0.2)

    async def reconcile(widget, ctx):
        time.sleep(lease.renew_deadline + 0.1)
        api_proxy.seen.clear()
        with contextlib.suppress(LeadershipLost):
            await ctx.apply_status(widget, WidgetStatus(size=1))
        await widgets.put("through-another-client")

    await widgets.put("a")
    with pytest.raises(LeadershipLost):
        await contend(lease, Controller(Widget, reconcile, scope=scope), client=proxied)[1]
    assert [(each.metadata.name, each.status) for each in await widgets.all()] == [("a", None)]
    assert "PATCH" not in [each.method for each in api_proxy.seen]


@pytest.mark.parametrize("work_stops", [True, False])
async def test_the_lease_is_renewed_while_work_stops_and_released_only_if_it_does(
    contend, brief, record, widgets, scope, monkeypatch, work_stops
):
    monkeypatch.setattr(_tasks, "_UNWIND_SECONDS", 0.1)
    working, finish = asyncio.Event(), asyncio.Event()

    async def reconcile(*_):
        working.set()
        while not finish.is_set():
            with contextlib.suppress(asyncio.CancelledError):
                await finish.wait()

    await widgets.put("a")
    _, running = contend(brief, Controller(Widget, reconcile, scope=scope), grace=60 if work_stops else 0.1)
    await working.wait()
    running.cancel()
    if work_stops:
        renewals = set()

        async def renewed_twice():
            renewals.add((await record())["renewTime"])
            return len(renewals) > 2

        await eventually(renewed_twice)
        finish.set()
    await asyncio.wait([running])
    finish.set()
    assert ((await record())["holderIdentity"] == "") == work_stops


async def test_a_full_pool_of_calls_does_not_hold_up_renewals(contend, brief, proxied, api_proxy, background):
    manager, running = contend(brief, client=proxied)
    await manager.leading()
    api_proxy.inject(hang, lambda exchange: exchange.path == "/version", times=None)
    for _ in range(120):
        background(proxied.request("GET", "/version"))
    await eventually(lambda: len(api_proxy.open_exchanges) >= 100)
    api_proxy.seen.clear()
    await eventually(lambda: len(on_lease(api_proxy)) >= 3)
    assert not running.done()


@pytest.mark.slow
async def test_it_contends_with_kube_scheduler_in_both_directions(
    control_plane, contend, brief, namespace, record, tmp_path
):
    times = {"lease-duration": "4s", "renew-deadline": "3s", "retry-period": "200ms"}
    lock = {"resource-name": "lock", "resource-namespace": namespace}
    flags = [f"--leader-elect-{name}={value}" for name, value in (times | lock).items()]
    command = [program("kube-scheduler"), f"--kubeconfig={control_plane.kubeconfig}", "--secure-port=0", *flags]

    async def holds_beyond_one_duration(holds):
        until = time.monotonic() + brief.duration + 1

        async def still():
            if not holds(found := await record()):
                pytest.fail(f"the lease was taken: {json.dumps(found)}")
            return time.monotonic() > until

        await eventually(still)

    first, leading = contend(brief)
    await first.leading()
    scheduler = Process(command, tmp_path / "scheduler.log")
    try:
        await eventually(lambda: "attempting to acquire leader lease" in scheduler.log.read_text().lower(), timeout=90)
        await holds_beyond_one_duration(lambda found: found["holderIdentity"] == first._election.identity)
        await stop(leading)
        await eventually(lambda: "successfully acquired lease" in scheduler.log.read_text().lower())

        second, _ = contend(brief)
        await holds_beyond_one_duration(lambda found: found["leaseTransitions"] == 1)
        assert not second._leading.is_set()
    finally:
        scheduler.kill()
    await second.leading()
    assert (await record())["leaseTransitions"] == 2
