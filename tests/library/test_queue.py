"""The work queue, in virtual time."""

import asyncio
import random
import time

import pytest
from prometheus_client import CollectorRegistry

from harness.fakes.virtual_time import in_virtual_time
from tkm.runtime import Backoff
from tkm.runtime._metrics import Metrics, QueueMetrics
from tkm.runtime._queue import QueueShutDown, WorkQueue


def new_queue():
    return WorkQueue(QueueMetrics(Metrics(CollectorRegistry()), "test"), Backoff())


async def drain(queue):
    """Each delivery of the next day, with its time."""
    delivered = []
    while True:
        try:
            key, _ = await asyncio.wait_for(queue.get(), 86400)
        except TimeoutError:
            return delivered
        delivered.append((key, round(time.monotonic(), 6)))
        queue.done(key)


@in_virtual_time
async def test_many_adds_of_a_waiting_key_give_one_delivery():
    queue = new_queue()
    for key in "abaab":
        queue.add(key)
    assert await drain(queue) == [("a", 0), ("b", 0)]


@in_virtual_time
async def test_adds_while_a_key_is_held_give_one_more_delivery_after_it_is_done():
    queue = new_queue()
    queue.add("a")
    await queue.get()
    for _ in range(3):
        queue.add("a")
    assert await drain(queue) == []
    queue.done("a")
    assert len(await drain(queue)) == 1


@pytest.mark.parametrize(("delays", "due"), [([0], 0), ([-1], 0), ([5, 9], 5), ([9, 5], 5), ([9, 0], 0), ([0, 9], 0)])
@in_virtual_time
async def test_of_several_delays_the_earliest_wins(delays, due):
    queue = new_queue()
    for delay in delays:
        queue.add("a", after=delay)
    assert await drain(queue) == [("a", due)]


@in_virtual_time
async def test_retries_back_off_for_each_key_until_it_is_forgotten():
    queue, waits = new_queue(), []
    for attempt in range(21):
        if attempt == 20:
            queue.forget("a")
        failed_at = time.monotonic()
        queue.retry("a", 0)
        queue.done((await queue.get())[0])
        waits.append(time.monotonic() - failed_at)
    assert waits == pytest.approx([0.005 * 2**n for n in range(18)] + [1000, 1000, 0.005])
    assert Backoff().after(10**6) == 1000


@in_virtual_time
async def test_no_shared_bucket_slows_the_retries_of_many_keys():
    queue = new_queue()
    for key in range(500):
        queue.retry(key, 0)
    assert {at for _, at in await drain(queue)} == {0.005}


@in_virtual_time
async def test_higher_priority_goes_first_and_is_kept_by_a_re_add_and_a_retry():
    queue = new_queue()
    for key, priority in (("old", -100), ("edited", -100), ("new", 0), ("edited", 0), ("new", -100)):
        queue.add(key, priority=priority)
    assert [key for key, _ in await drain(queue)] == ["new", "edited", "old"]
    queue.retry("old", -100)
    assert await queue.get() == ("old", -100)


@in_virtual_time
async def test_after_shutdown_adds_are_ignored_and_held_keys_can_finish():
    queue = new_queue()
    queue.add("held")
    await queue.get()
    waiting = asyncio.create_task(queue.get())
    await asyncio.sleep(1)
    queue.shut_down()
    queue.add("late")
    queue.done("held")
    with pytest.raises(QueueShutDown):
        await waiting
    assert sum(queue.depths().values()) == 0


@in_virtual_time
async def test_cancelling_a_worker_that_was_just_woken_loses_no_key():
    queue = new_queue()
    first = asyncio.create_task(queue.get())
    second = asyncio.create_task(queue.get())
    await asyncio.sleep(1)
    queue.add("a")
    first.cancel()
    assert await second == ("a", 0)


@pytest.mark.parametrize("seed", range(20))
@in_virtual_time
async def test_no_key_is_held_twice_and_no_add_is_lost(seed):
    chance = random.Random(seed)
    queue = new_queue()
    held = set()
    owed = set()

    async def work():
        while True:
            key, priority = await queue.get()
            assert key not in held
            held.add(key)
            owed.discard(key)
            await asyncio.sleep(chance.random())
            if chance.random() < 0.2:
                owed.add(key)
                queue.retry(key, priority)
            held.remove(key)
            queue.done(key)

    async with asyncio.TaskGroup() as tasks:
        workers = [tasks.create_task(work()) for _ in range(4)]
        for _ in range(300):
            owed.add(key := chance.randrange(6))
            queue.add(key, after=chance.choice([0, 0, 2]), priority=chance.choice([0, -100]))
            await asyncio.sleep(chance.random() / 4)
        await asyncio.sleep(86400)
        for worker in workers:
            worker.cancel()
    assert owed == held == set()
