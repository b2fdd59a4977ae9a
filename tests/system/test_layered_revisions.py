"""Revisions that are a layer of changes over an earlier one, on real agents."""

import os

import pytest

from harness.servers.opaque import push_files
from tkm.agent.store.tree import disk_usage
from tkm.testing import eventually

FIRST = {f"{number % 10}/{number}": os.urandom(20_000) for number in range(200)}
SECOND = {name: content for name, content in FIRST.items() if name != "0/0"} | {"1/1": b"changed", "new/file": b"new"}


def files_in(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.glob("*/*")}


async def with_first_revision(rig, spec=None, **options):
    first = await push_files(rig.direct_image, FIRST)
    second = await push_files(f"{rig.direct_image}-next", SECOND, base=first)
    rig.start_operator()
    agent = await rig.start_agent(**options)
    await rig.delivered(await rig.apply(**(spec or {})), first)
    return agent, second


async def test_a_node_fetches_and_stores_only_the_changes_and_a_running_pod_keeps_its_files(rig):
    agent, second = await with_first_revision(rig, {"revisionHistoryLimit": 1})
    running = await rig.volume(agent)
    fetched, stored = agent.metric("tkm_pull_bytes_total"), disk_usage(agent.store / "trees")

    await rig.delivered(await rig.apply(cacheImage=f"{rig.image}-next", revisionHistoryLimit=1), second)

    assert agent.metric("tkm_pull_bytes_total") < 1.01 * fetched
    assert disk_usage(agent.store / "trees") < 1.05 * stored
    assert files_in(running.path) == FIRST
    await running.unpublish()
    await eventually(lambda: len(agent.trees()) == 1, timeout=120)
    assert files_in((await rig.volume(agent)).path) == SECOND


@pytest.mark.slow
async def test_a_damaged_base_is_not_built_upon(rig):
    agent, second = await with_first_revision(rig)
    agent.stop()
    os.truncate(agent.trees()[0] / "files/5/5", 7)
    cache = await rig.apply(cacheImage=f"{rig.image}-next")
    await rig.status(cache, lambda status: status.digest == second)

    agent.start()

    await rig.delivered(cache, second)
    assert files_in((await rig.volume(agent)).path) == SECOND
