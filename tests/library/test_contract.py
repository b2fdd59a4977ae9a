"""Drives replicas of an operator through seeded faults, and checks what the library promises."""

import asyncio
import contextlib
import random
from collections import Counter

import pytest

from harness.fakes.widgets import QUICK, Widget, WidgetStatus
from harness.faults.proxy import cut_after, reply
from tkm.informers import Scope
from tkm.kube import Condition, Conflict, NotFound
from tkm.runtime import Backoff, Controller, LeadershipLost, Lease, Manager, Requeue
from tkm.testing import eventually

FINALIZER, NAMES = "test.tkm.io/contract", [f"widget-{number}" for number in range(8)]


class Operator:
    """Two controllers that each note what they have seen in a condition, and fail at random while `is_faulty`."""

    def __init__(self, client, namespace, chance):
        self._client, self._namespace, self._chance = client, namespace, chance
        self.is_faulty, self.tally = True, Counter()
        self.running, self.overlaps = {}, []
        self.reconciled, self.cleaned = set(), set()

    async def run_replica(self):
        """Starts again after it has lost the Lease, as a pod would."""
        while True:
            scope, backoff = Scope(namespace=self._namespace, labels={"managed": "true"}), Backoff(limit=0.05)
            first, second = (
                Controller(Widget, self._noting(name), name=name.lower(), workers=3, scope=scope, backoff=backoff)
                for name in ("First", "Second")
            )
            first.finalizes(FINALIZER, self._clean_up)
            lease = Lease("contract", namespace=self._namespace, duration=4, renew_deadline=3, retry_period=0.1)
            with contextlib.suppress(LeadershipLost):
                await Manager(self._client, [first, second], lease=lease, timing=QUICK, grace=0.02).run()

    def _noting(self, name):
        async def reconcile(widget, ctx):
            async with self._at_work(name, widget):
                if name == "First":
                    self.reconciled.add(widget.metadata.uid)
                seen = Condition.of(name, True, "Seen", summary_of(widget))
                await ctx.apply_status(widget, WidgetStatus(conditions=(seen,)))
            return Requeue(after=0.01) if self.is_faulty and self._chance.random() < 0.2 else None

        return reconcile

    async def _clean_up(self, widget, ctx):
        async with self._at_work("First", widget):
            await ctx.apply_status(widget, WidgetStatus(note=f"cleaning {self._chance.random()}"))
        self.cleaned.add(widget.metadata.uid)

    @contextlib.asynccontextmanager
    async def _at_work(self, controller, widget):
        if (key := (controller, widget.key)) in self.running:
            self.overlaps.append(key)
        self.running[key] = asyncio.current_task()
        try:
            await self._maybe_fail()
            yield
            await self._maybe_fail()
        finally:
            self.running.pop(key, None)

    async def _maybe_fail(self):
        await asyncio.sleep(self._chance.random() * 0.01)
        if self.is_faulty and self._chance.random() < 0.15:
            self.tally[fault := self._chance.choice(("exception", "task group", "cancellation"))] += 1
            if fault == "cancellation":
                asyncio.current_task().cancel()
                await asyncio.sleep(0)
            elif fault == "task group":
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._raise())
            await self._raise()

    async def _raise(self):
        raise ValueError("on purpose")


def summary_of(widget):
    return f"{widget.spec.size} {widget.metadata.annotations.get('note')} {widget.status and widget.status.size}"


class User:
    def __init__(self, widgets, chance):
        self._widgets, self._client, self._chance = widgets, widgets.client, chance

    async def act(self):
        name, number = self._chance.choice(NAMES), self._chance.randrange(1000)
        draft, action = self._widgets.draft(name), self._chance.randrange(8)
        with contextlib.suppress(NotFound, Conflict):
            if action < 3:
                await self._widgets.put(name, {"managed": "true"}, size=number)
            elif action == 3:
                await self._client.patch(draft, {"metadata": {"annotations": {"note": str(number)}}})
            elif action in (4, 5):
                await self._client.patch(draft, {"status": {"size": number}}, subresource="status")
            elif action == 6:
                await self._client.patch(draft, {"metadata": {"labels": {"managed": None}}})
            else:
                await self.delete(name)

    async def delete(self, name):
        """Without the precondition, the API server ignores a finalizer that is added while it handles the delete."""
        with contextlib.suppress(NotFound, Conflict):
            widget = await self._widgets.get(name)
            await self._client.delete(widget, if_unchanged=not widget.metadata.finalizers)


def break_connections(proxy, chance):
    fault = chance.choice(("drop", "expire", "lose an answer", "refuse"))
    if fault == "expire":
        proxy.inject(reply(410), lambda exchange: exchange.is_watch, times=2)
    if fault in ("drop", "expire"):
        proxy.sever()
    else:
        proxy.inject(cut_after(1) if fault == "lose an answer" else reply(500), lambda each: each.method == "PATCH")
    return fault


@pytest.mark.parametrize("seed", [1, 2, *(pytest.param(each, marks=pytest.mark.slow) for each in range(3, 6))])
async def test_every_last_state_is_reconciled_no_finalizer_is_left_and_no_reconciles_overlap(
    widgets, proxied, api_proxy, background, seed
):
    chance = random.Random(seed)
    operator, user = Operator(proxied, widgets.namespace, random.Random(seed)), User(widgets, chance)
    replicas = [background(operator.run_replica()) for _ in range(2)]
    for _ in range(300):
        await user.act()
        if (roll := chance.random()) < 0.05:
            operator.tally[break_connections(api_proxy, chance)] += 1
        elif roll < 0.07:
            operator.tally["change of leader"] += 1
            (stopped := replicas.pop(0)).cancel()
            replicas.append(background(operator.run_replica()))
            await asyncio.wait([stopped])
        await asyncio.sleep(chance.random() * 0.02)
    operator.is_faulty = False
    api_proxy.heal()

    async def all_are_up_to_date():
        for widget in await widgets.all():
            assert not widget.metadata.deletion_timestamp
            if "managed" in widget.metadata.labels:
                conditions = widget.status.conditions if widget.status else ()
                assert {each.type: each.message for each in conditions} == dict.fromkeys(
                    ("First", "Second"), summary_of(widget)
                )
        return True

    async def all_are_deleted():
        for name in NAMES:
            await user.delete(name)
        return await widgets.are_gone()

    await eventually(all_are_up_to_date)
    await eventually(all_are_deleted)
    assert operator.reconciled <= operator.cleaned
    assert operator.overlaps == []
    assert not any(each.done() for each in replicas)
    assert {"exception", "task group", "cancellation", "change of leader"} < operator.tally.keys(), operator.tally
