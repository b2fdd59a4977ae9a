"""Informers that come and go, traces, and the Lease's own connection."""

import asyncio

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from harness.fakes.widgets import ConfigMap, Widget, WidgetStatus
from tkm.api.core import Namespace
from tkm.informers import Cache, Index, Scope
from tkm.kube import ObjectMeta, Resource
from tkm.runtime import Controller, LeadershipLost, Lease, Requeue, SyncTimeout
from tkm.testing import eventually


async def test_an_informer_is_added_and_removed_while_the_manager_runs(widgets, scope, manage, api_proxy, namespace):
    class Absent(Resource, api_version="absent.tkm.io/v1"):
        pass

    def watches():
        return [each for each in list(api_proxy.open_exchanges) if each.is_watch and "configmaps" in each.path]

    added, seen = [], []

    async def reconcile(widget, ctx):
        if added:
            seen.append(len(added[0].store))
            return None
        added.append(await manager.add_informer(ConfigMap, scope))
        api_proxy.watches_paused = True
        await ctx.client.create(ConfigMap(metadata=ObjectMeta(name="map", namespace=namespace)))
        return Requeue(after=0)

    async with manage(Controller(Widget, reconcile, scope=scope), sync_timeout=2) as manager:
        await widgets.put("widget")
        await eventually(lambda: widgets.client.get(ConfigMap, "map", namespace=namespace))
        api_proxy.watches_paused = False
        assert await eventually(lambda: seen) == [1]

        await eventually(watches)
        manager.remove_informer(added[0])
        await eventually(lambda: not watches())
        with pytest.raises(SyncTimeout, match=r"absents\.absent\.tkm\.io is not listed yet"):
            await manager.add_informer(Absent)
    with pytest.raises(RuntimeError, match="not running"):
        await manager.add_informer(ConfigMap)


async def test_a_reconcile_is_a_span_and_its_requests_are_its_children(widgets, scope, manage, api_proxy, namespace):
    async def reconcile(widget, ctx):
        await ctx.apply_status(widget, WidgetStatus(size=1))

    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    await widgets.put("widget")
    options = {"tracer": provider.get_tracer("test"), "lease": Lease("traced", namespace=namespace)}
    async with manage(Controller(Widget, reconcile, scope=scope), **options):
        await eventually(lambda: len(exporter.get_finished_spans()) >= 2)

    request, parent, *later = exporter.get_finished_spans()
    assert (request.name, parent.name, request.parent.span_id) == ("PATCH", "reconcile widget", parent.context.span_id)
    assert {each.name for each in later} <= {"reconcile widget"}
    (sent,) = (each.headers["traceparent"] for each in api_proxy.seen if "traceparent" in each.headers)
    assert f"{parent.context.trace_id:032x}" in sent


async def test_the_leader_keeps_its_lease_when_the_pooled_connections_go_silent(proxied, manage, api_proxy, namespace):
    pooled = set()

    async def silent(exchange):
        await asyncio.Event().wait()

    def port(exchange):
        return exchange.request.protocol

    def renewals():
        return [each for each in api_proxy.seen if each.method == "PUT" and each.status == 200]

    async with manage(lease=Lease("pooled", namespace=namespace, duration=6, renew_deadline=4, retry_period=0.1)):
        await asyncio.gather(*(proxied.list(Namespace) for _ in range(8)))
        pooled |= {port(each) for each in api_proxy.seen if each.path == "/api/v1/namespaces"}
        api_proxy.inject(silent, lambda each: port(each) in pooled, times=None)
        before = len(renewals())
        await eventually(lambda: len(renewals()) > before + 2)


async def test_a_task_that_outlives_its_manager_is_told_the_true_reason(widgets, scope, manage, namespace):
    stopped, tasks = asyncio.Event(), []

    async def write_later():
        await stopped.wait()
        await widgets.put("later")

    async def reconcile(widget, ctx):
        tasks.append(asyncio.create_task(write_later()))

    await widgets.put("widget")
    async with manage(
        Controller(Widget, reconcile, scope=scope), lease=Lease("outlived", namespace=namespace), grace=5
    ):
        await eventually(lambda: tasks)
    stopped.set()
    with pytest.raises(LeadershipLost, match="the manager has stopped"):
        await tasks[0]


async def test_a_lookup_of_a_cluster_scoped_kind_ignores_the_namespace(follow, namespace):
    by_name = Index(Namespace, lambda each: [each.metadata.name])
    informer, _ = await follow(Namespace, Scope())
    informer.store.add_index(by_name)
    assert [each.metadata.name for each in Cache([informer]).lookup(by_name, namespace, namespace="any")] == [namespace]
