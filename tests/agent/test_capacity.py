"""Which trees the store admits and evicts."""

import asyncio
import errno
import os

import pytest
from prometheus_client import CollectorRegistry

from tkm.agent.metrics import AgentMetrics
from tkm.agent.store import capacity
from tkm.agent.store.capacity import Capacity, NoSpace, StatedSize, TreeUsage, choose_evictions
from tkm.agent.store.store import TreeStore
from tkm.agent.store.tree import disk_usage

BLOCK = 4096
TREES = [
    TreeUsage("current-recent", 10, last_used=4, is_current=True, in_use=False),
    TreeUsage("current-idle", 10, last_used=1, is_current=True, in_use=False),
    TreeUsage("old-recent", 10, last_used=3, is_current=False, in_use=False),
    TreeUsage("old-idle", 10, last_used=2, is_current=False, in_use=False),
    TreeUsage("mounted", 10, last_used=0, is_current=False, in_use=True),
]


@pytest.mark.parametrize(
    ("shortfall", "evicted"),
    [
        (0, []),
        (10, ["old-idle"]),
        (11, ["old-idle", "old-recent"]),
        (30, ["old-idle", "old-recent", "current-idle"]),
        (1000, ["old-idle", "old-recent", "current-idle", "current-recent"]),
    ],
)
def test_old_revisions_are_evicted_first_then_the_least_recently_used_and_never_a_mounted_tree(shortfall, evicted):
    assert [tree.key for tree in choose_evictions(TREES, shortfall)] == evicted


class Node:
    """A store with a limit of ten blocks, which records each download."""

    def __init__(self, store):
        self.store, self.current, self.downloads = store, {"a", "b"}, []
        self.restart(limit=10 * BLOCK)

    def restart(self, limit):
        self.capacity = Capacity(self.store, limit, lambda: self.current, set, AgentMetrics(CollectorRegistry()))

    async def pull(self, key, blocks, stated=0, error=None):
        """Each file is a little smaller than the block that it takes."""

        async def fill(directory):
            self.downloads.append(key)
            sizes = {str(each): (directory / str(each)).write_bytes(os.urandom(3000)) for each in range(blocks)}
            if error:
                raise error
            return sizes

        await self.capacity.add(key, "triton", StatedSize(stated, downloads=BLOCK), fill)

    async def refusal(self, *arguments, **options):
        with pytest.raises(NoSpace) as refused:
            await self.pull(*arguments, **options)
        return refused.value.reason

    def stored(self):
        keys = sorted(tree.record.key for tree in self.store.trees())
        assert len(os.listdir(self.store.root / "trees")) == len(keys)
        return keys

    def put_on_disk_of(self, blocks, monkeypatch):
        monkeypatch.setattr(capacity, "spare_bytes", lambda root: blocks * BLOCK - disk_usage(root / "trees"))


@pytest.fixture
def node(tmp_path):
    with (store := TreeStore(tmp_path)).opened():
        yield Node(store)


@pytest.mark.parametrize("stated", [12 * 3000, 1, 0, -1])
async def test_a_tree_that_turns_out_too_large_is_downloaded_once(node, stated):
    assert [await node.refusal("a", 12, stated) for _ in range(3)] == ["StoreFull"] * 3
    assert (node.downloads, node.stored()) == (["a"], [])


async def test_a_tree_that_states_too_large_a_size_is_not_downloaded_and_evicts_nothing(node):
    await node.pull("old", 2)
    assert await node.refusal("a", 1, stated=11 * BLOCK) == "StoreFull"
    assert (node.downloads, node.stored()) == (["old"], ["old"])


async def test_a_refused_tree_is_downloaded_again_once_another_may_be_evicted(node):
    await node.pull("a", 6)
    assert [await node.refusal("b", 6) for _ in range(2)] == ["StoreFull"] * 2
    node.current.remove("a")
    await node.pull("b", 6)
    assert (node.downloads, node.stored()) == (["a", "b", "b"], ["b"])


async def test_a_waiting_pod_evicts_a_current_tree_which_is_then_not_prefetched_again(node):
    await node.pull("a", 6)
    with node.store.pinned(["b"]):
        await node.pull("b", 6)
    assert await node.refusal("a", 6) == "StoreFull"
    assert (node.downloads, node.stored()) == (["a", "b"], ["b"])


async def test_parallel_pulls_cannot_exceed_the_limit_together(node):
    results = await asyncio.gather(node.pull("a", 6), node.pull("b", 6), return_exceptions=True)
    assert {type(result) for result in results} == {type(None), NoSpace}
    assert len(node.stored()) == 1


async def test_a_tree_that_is_trimmed_under_a_lower_limit_is_not_downloaded_again(node):
    await node.pull("a", 8)
    node.restart(limit=7 * BLOCK)
    await node.capacity.trim()
    assert await node.refusal("a", 8, stated=8 * 3000) == "StoreFull"
    assert (node.downloads, node.stored()) == (["a"], [])


async def test_a_tree_that_turns_out_to_take_the_disks_margin_is_downloaded_once(node, monkeypatch):
    node.put_on_disk_of(5, monkeypatch)
    assert [await node.refusal("a", 8) for _ in range(2)] == ["DiskFull"] * 2
    assert (node.downloads, node.stored()) == (["a"], [])


async def test_a_pull_that_filled_the_disk_is_not_repeated_until_the_disk_has_more_room(node, monkeypatch):
    node.put_on_disk_of(5, monkeypatch)
    with pytest.raises(OSError, match="No space"):
        await node.pull("a", 5, error=OSError(errno.ENOSPC, "No space left on device"))
    assert await node.refusal("a", 8) == "DiskFull"
    node.put_on_disk_of(20, monkeypatch)
    await node.pull("a", 8)
    assert (node.downloads, node.stored()) == (["a", "a"], ["a"])
