"""A manager's order of work, its probes and metrics, and its manners as a guest."""

import asyncio
import logging
import signal
import ssl
import subprocess
import sys

import pytest
from kubernetes_asyncio import config
from prometheus_client import REGISTRY, CollectorRegistry, generate_latest

from harness.fakes.widgets import QUICK, Widget, WidgetStatus
from harness.faults.proxy import Gate, reply
from harness.servers.scrape import fetch
from tkm._common.certificates import issue
from tkm.kube import Client, ConfigError
from tkm.runtime import Controller, Lease, Manager, MetricsServer, Webhook, WebhookServer, _manager, _metrics_server
from tkm.testing import eventually, running
from tkm.testing._process import accepts, free_port


async def copy_size(widget, ctx):
    await ctx.apply_status(widget, WidgetStatus(size=widget.spec.size))


async def has_size(widgets, name, size):
    return (await widgets.get(name)).status == WidgetStatus(size=size)


async def test_it_starts_and_stops_in_order(proxied, api_proxy, widgets, scope, tmp_path, background):
    ports, steps = [free_port() for _ in range(3)], []
    manager = Manager(
        proxied,
        lease=Lease("lock", namespace=widgets.namespace),
        probes=f"127.0.0.1:{ports[0]}",
        metrics=MetricsServer(f"127.0.0.1:{ports[1]}"),
        webhooks=WebhookServer([], cert_dir=issue("hooks").write(tmp_path), address=f"127.0.0.1:{ports[2]}"),
    )
    informer = manager.informer(Widget, scope)

    def task(name):
        async def run():
            steps.append(f"{name} starts")
            try:
                await asyncio.Future()
            finally:
                await widgets.put(name)
                await eventually(lambda: name in [each.metadata.name for each in informer.store.list()])
                holds = manager.registry.get_sample_value("leader_election_master_status", {"name": "lock"})
                steps.append(f"{name} stops" if holds and all(map(accepts, ports)) else "too late")

        return run

    manager.add_task(task("leader"))
    manager.add_task(task("everyone"), leader_only=False)
    listing = api_proxy.inject(Gate(), lambda exchange: exchange.path.endswith("/widgets"))
    electing = api_proxy.inject(Gate(), lambda exchange: "/leases/" in exchange.path)
    run = background(manager.run())

    await eventually(lambda: listing.waiting)
    assert all(map(accepts, ports))
    assert (await fetch(f"http://127.0.0.1:{ports[0]}/readyz"))[0] == 500
    assert steps == []
    listing.open()
    await eventually(lambda: electing.waiting)
    assert steps == ["everyone starts"]
    assert await fetch(f"http://127.0.0.1:{ports[0]}/readyz") == (200, "ok"), "a standby is ready"
    electing.open()
    await manager.leading()
    run.cancel()
    await asyncio.wait([run])

    assert steps == ["everyone starts", "leader starts", "everyone stops", "leader stops"]
    assert not any(map(accepts, ports))


@pytest.mark.parametrize("hurried", [False, True])
async def test_a_stop_lets_the_reconcile_in_hand_finish_unless_it_is_cancelled_again(
    proxied, widgets, scope, background, hurried
):
    started, go = [], asyncio.Event()

    async def reconcile(widget, ctx):
        started.append(widget.metadata.name)
        await go.wait()
        await copy_size(widget, ctx)

    await widgets.put("a")
    await widgets.put("b")
    manager = Manager(proxied, [Controller(Widget, reconcile, scope=scope)], grace=3600)
    run = background(manager.run())
    await eventually(lambda: started)
    run.cancel()
    await eventually(lambda: manager._metrics.queues["widget"].is_shut_down)
    (run.cancel if hurried else go.set)()
    await asyncio.wait([run])
    assert (started, await has_size(widgets, "a", 0)) == (["a"], not hurried)


async def test_a_tasks_error_stops_it_and_it_cannot_run_again(client):
    async def broken():
        raise ZeroDivisionError

    manager = Manager(client)
    manager.add_task(broken)
    with pytest.raises(ZeroDivisionError):
        await manager.run()
    with pytest.raises(RuntimeError, match="cannot be changed or run again"):
        await manager.run()


@pytest.mark.parametrize(("address", "complaint"), [("8081", "write HOST:PORT"), ("192.0.2.1:1", "cannot listen")])
async def test_a_bad_address_is_named(client, address, complaint):
    with pytest.raises(ConfigError, match=complaint):
        await Manager(client, probes=address).run()


@pytest.mark.parametrize("status", [403, 503])
async def test_a_forbidden_or_dead_watch_shows_in_the_named_checks(
    widgets, scope, manage, api_proxy, monkeypatch, status
):
    monkeypatch.setattr(_manager, "DEAD_WATCH_SECONDS", 0.3 if status == 503 else 3600)
    address = f"127.0.0.1:{free_port()}"

    async def answers(path, expected):
        return (await fetch(f"http://{address}{path}"))[0] == expected

    async with manage(Controller(Widget, copy_size, scope=scope), probes=address) as manager:
        manager.add_health_check("mine", lambda: None)
        api_proxy.inject(reply(status), lambda exchange: exchange.is_watch, times=None)
        api_proxy.sever()
        await eventually(lambda: answers("/healthz", 500))
        report = (await fetch(f"http://{address}/healthz"))[1]
        assert "[-]watches failed: cannot watch widgets.test.tkm.io" in report
        assert "[+]mine ok" in report
        for path, expected in (("/watches", 500), ("/mine", 200), ("?exclude=watches", 200), ("/other", 404)):
            assert await answers(f"/healthz{path}", expected)
        api_proxy.heal()
        await eventually(lambda: answers("/healthz", 200))


async def test_it_serves_controller_runtimes_metrics(widgets, scope, manage, tmp_path):
    async def admit(_):
        pass

    address = f"127.0.0.1:{free_port()}"
    hooks = f"127.0.0.1:{free_port()}"
    webhooks = WebhookServer([Webhook("/admit", Widget, admit)], cert_dir=issue("hooks").write(tmp_path), address=hooks)
    options = {"metrics": MetricsServer(address), "lease": Lease("lock", namespace=widgets.namespace)}
    async with manage(Controller(Widget, copy_size, scope=scope), webhooks=webhooks, **options):
        text = (await fetch(f"http://{address}/metrics"))[1]
    families = {
        "controller_runtime_": "reconcile_total reconcile_errors_total terminal_reconcile_errors_total "
        "reconcile_panics_total reconcile_timeouts_total reconcile_time_seconds max_concurrent_reconciles "
        "active_workers",
        "workqueue_": "depth adds_total retries_total queue_duration_seconds work_duration_seconds "
        "unfinished_work_seconds longest_running_processor_seconds",
        "controller_runtime_webhook_": "requests_total latency_seconds requests_in_flight panics_total",
        "leader_election_": "master_status slowpath_total",
        "certwatcher_read_certificate_": "total errors_total",
        "": "rest_client_requests_total event_loop_lag_seconds",
    }
    for name in (prefix + each for prefix, names in families.items() for each in names.split()):
        assert f"# TYPE {name} " in text
    assert 'workqueue_depth{controller="widget",name="widget",priority="0"}' in text
    assert 'rest_client_requests_total{code="200",host="127.0.0.1:' in text


async def test_metrics_behind_the_clusters_own_rbac(control_plane, namespace, manage, api_proxy, tmp_path, monkeypatch):
    monkeypatch.setattr(_metrics_server, "_REVIEW_TRIES", 2)
    tokens = {}
    for account in ("allowed", "denied", "unlucky"):
        control_plane.kubectl("create", "serviceaccount", account, "-n", namespace)
        tokens[account] = control_plane.kubectl("create", "token", account, "-n", namespace).strip()
    control_plane.kubectl("create", "clusterrole", namespace, "--verb=get", "--non-resource-url=/metrics")
    control_plane.kubectl(
        "create", "clusterrolebinding", namespace, f"--clusterrole={namespace}", f"--serviceaccount={namespace}:allowed"
    )
    address = f"127.0.0.1:{free_port()}"
    server = MetricsServer(address, cert_dir=issue("metrics", ["127.0.0.1"]).write(tmp_path), authorize=True)

    async def scrape(token):
        trust = ssl.create_default_context(cafile=tmp_path / "tls.crt")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return (await fetch(f"https://{address}/metrics", ssl=trust, headers=headers))[0]

    async with manage(metrics=server):
        api_proxy.inject(reply(503))
        assert [await scrape(each) for each in (tokens["allowed"], tokens["denied"], "made-up", None)] == [
            200,
            403,
            401,
            401,
        ]
        api_proxy.inject(reply(503), times=None)
        assert [await scrape(tokens[each]) for each in tokens] == [200, 403, 500], "answers are remembered"


async def test_two_managers_share_a_process_and_leave_the_host_as_it_was(client, widgets, scope):
    def host():
        root = logging.getLogger()
        handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
        return asyncio.all_tasks(), handlers, list(root.handlers), root.level, set(REGISTRY._names_to_collectors)

    async def note(widget, ctx):
        ctx.event(widget, "Seen", "seen")

    registry = CollectorRegistry()
    bystander = asyncio.create_task(asyncio.Event().wait())
    before = host()
    one = Manager(client, [Controller(Widget, copy_size, scope=scope)], registry=registry, timing=QUICK)
    other = Manager(client, [Controller(Widget, note, name="other", scope=scope)], registry=registry)
    async with running(one):
        async with running(other):
            await widgets.put("a", size=1)
            await eventually(lambda: has_size(widgets, "a", 1))
        await widgets.put("a", size=2)
        await eventually(lambda: has_size(widgets, "a", 2))

    assert host() == before
    assert b'controller="other"' in generate_latest(registry)
    assert bystander.cancel()


async def test_a_host_hands_over_its_api_client_and_keeps_it(control_plane, widgets, scope):
    async with await config.new_client_from_config(str(control_plane.kubeconfig)) as hosts:
        async with (
            Client.from_api_client(hosts, field_manager="guest") as client,
            running(Manager(client, [Controller(Widget, copy_size, scope=scope)])),
        ):
            await widgets.put("a", size=3)
            await eventually(lambda: has_size(widgets, "a", 3))
        assert not hosts.rest_client.pool_manager.closed


ABANDONS_HANDSHAKES = """
import asyncio, ssl
from tkm.runtime import run_until_signalled

class SSLProtocol:
    def connection_made(self):
        raise RuntimeError("the handler is closed")

async def main():
    loop = asyncio.get_running_loop()
    # What uvloop does in a race that only a long chaos run meets.
    loop.create_future().set_exception(ssl.SSLError())
    loop.call_soon(SSLProtocol().connection_made)
    loop.call_soon(lambda: 1 / 0)
    await asyncio.sleep(0)

run_until_signalled(main())
"""


def test_a_cancelled_tls_handshake_logs_nothing_and_a_bug_does():
    logged = subprocess.run(
        [sys.executable, "-c", ABANDONS_HANDSHAKES], capture_output=True, text=True, check=True
    ).stderr
    assert (logged.count("Traceback"), "ZeroDivisionError" in logged) == (1, True), logged
