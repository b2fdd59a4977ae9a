"""What a node does when an update or its own disk lets it down."""

import shutil

import pytest

from harness.faults.proxy import hang, is_blob, reply
from harness.workloads import NEW_SHAPE, run_triton
from tkm.testing import eventually


@pytest.mark.slow
async def test_a_corrected_image_does_not_wait_for_a_stalled_pull_of_the_same_content(rig):
    rig.push()
    rig.proxy.inject(hang, is_blob, times=None)
    rig.start_operator()
    await rig.start_agent(config={"agent": {"parallelPulls": 1}})
    await rig.apply()
    await eventually(lambda: any(map(is_blob, rig.proxy.seen)))

    await rig.delivered(await rig.apply(cacheImage=rig.direct_image))

    await eventually(lambda: not rig.proxy.open_exchanges)
    assert len(list(filter(is_blob, rig.proxy.seen))) == 1, "it was dropped before it timed out"


@pytest.mark.slow
async def test_a_revision_that_cannot_be_pulled_leaves_pods_the_one_before(rig):
    old = rig.push()
    rig.start_operator()
    agent = await rig.start_agent()
    await rig.delivered(await rig.apply())
    new = rig.push(shapes=NEW_SHAPE)
    rig.proxy.inject(reply(404), is_blob, times=None)
    await rig.condition(await rig.apply(revisionHistoryLimit=2), "Degraded", "InvalidImage")

    assert run_triton((await rig.volume(agent)).path).all_hit
    assert old in await rig.note("OlderRevision")
    assert list((await rig.volume(agent, digest=new)).path.iterdir()) == []


@pytest.mark.parametrize("damage", ["directory", "file", "file, while the agent is down"])
@pytest.mark.slow
async def test_a_damaged_tree_is_fetched_again(rig, damage):
    rig.push()
    rig.start_operator()
    agent = await rig.start_agent()
    await rig.delivered(await rig.apply())
    (tree,) = agent.trees()

    if "down" in damage:
        agent.kill()
    if damage == "directory":
        shutil.rmtree(tree / "files")
    else:
        next(tree.glob("files/*/*.cubin")).write_bytes(b"")
    if "down" in damage:
        agent.start()
        await eventually(lambda: not tree.exists() and agent.trees())

    assert run_triton((await rig.volume(agent)).path).all_hit
    await eventually(lambda: not tree.exists())


@pytest.mark.slow
async def test_nodes_pull_through_a_mirror_and_go_on_after_refusing_an_image_over_a_limit(rig, registry):
    config = {"registries": {"mirrors": {rig.proxy.address: [registry]}}, "limits": {"files": 16}}
    rig.push()
    rig.start_operator(config=config)
    await rig.status(cache := await rig.apply(), lambda status: status.digest)
    rig.proxy.stop()
    agent = await rig.start_agent(config=config)
    assert "limit files" in (await rig.condition(cache, "Degraded", "LimitExceeded")).message

    rig.proxy.start()
    small = rig.push(shapes="0")
    await rig.delivered(await rig.apply(cacheImage=f"{rig.image}@{small}"), small)
    assert run_triton((await rig.volume(agent)).path, shapes="0").all_hit
