import contextlib
import json
import os
import shutil
from pathlib import Path

import pytest

from tkm._common.errors import TkmError
from tkm.agent import inotify
from tkm.agent.store import tree as stored_tree
from tkm.agent.store.store import TreeStore
from tkm.agent.store.tree import Damaged, View


@pytest.fixture
def store(tmp_path):
    store = TreeStore(tmp_path / "store")
    with store.opened():
        yield store


async def add(store, key, files=None, then=lambda directory: None):
    async def fill(directory):
        for path, content in files.items():
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / path).write_text(content)
        then(directory)
        return {path: len(content) for path, content in files.items()}

    files = files or {"file": key}
    await store.add(key, "triton", fill)
    return store.get(key)


def on_disk(store):
    return sorted(file.read_text() for file in store.root.glob("trees/*/files/file"))


async def test_a_tree_appears_whole_or_not_at_all(store):
    def fail_half_way(_):
        assert store.get("key") is None
        raise ConnectionError

    with pytest.raises(ConnectionError):
        await add(store, "key", then=fail_half_way)
    assert store.get("key") is None
    await store.collect({"key"}, set())
    assert on_disk(store) == []


async def test_only_what_is_neither_wanted_nor_mounted_nor_pinned_is_collected(store):
    trees = {key: await add(store, key) for key in ("wanted", "mounted", "pinned", "unused")}
    with store.pinned(["pinned"]):
        await store.collect({"wanted"}, {trees["mounted"].files})
    assert on_disk(store) == ["mounted", "pinned", "wanted"]
    await store.collect(set(), set())
    assert on_disk(store) == []


async def test_unused_views_are_trimmed_to_the_last_few(store):
    tree = await add(store, "key")
    views = [await store.view(tree, View(f"/path/{number}")) for number in range(10)]
    await store.trim_views(lambda: {views[0]})
    assert [view for view in views if view.exists()] == [views[0], *views[-4:]]
    assert watches(store) == 1 + 5


MANY = {f"{number}/inner/file": "whole" for number in range(300)}
MANY |= {"7/__grp__k.json": json.dumps({"child_paths": {"k.cubin": "/old/7/k.cubin"}}), "7/k.cubin": ""}


async def used_tree(store, key="key"):
    await store.view(tree := await add(store, key, MANY), View("/cache"))
    return tree


def watches(store):
    return Path(f"/proc/self/fdinfo/{store._watcher._watches.inotify.fileno()}").read_text().count("inotify wd:")


DAMAGE = {
    "cut short": lambda files: os.truncate(files / "7/inner/file", 1),
    "deleted": lambda files: (files / "7/inner/file").unlink(),
    "added": lambda files: (files / "7/inner/other").touch(),
    "moved away": lambda files: (files / "7").rename(files.parent / "7"),
    "all moved away": lambda files: files.rename(files.parent / "elsewhere"),
    "all deleted": lambda files: shutil.rmtree(files.parent),
}


@pytest.mark.parametrize("damage", ["cut short", "deleted", "added", "moved away"])
async def test_damage_done_during_a_pull_is_not_recorded_as_right(store, damage):
    with pytest.raises(Damaged):
        await add(store, "key", MANY, then=DAMAGE[damage])
    assert store.get("key") is None


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("watches_allowed", [100_000, 100])
async def test_a_damaged_tree_is_never_served_with_or_without_watches(tmp_path, monkeypatch, damage, watches_allowed):
    (tmp_path / "limit").write_text(str(watches_allowed))
    monkeypatch.setattr(inotify, "_USERS_LIMIT", tmp_path / "limit")
    with (store := TreeStore(tmp_path / "store")).opened():
        tree = await used_tree(store)
        assert watches(store) == (601 + 2 if watches_allowed > 100 else 2)
        DAMAGE[damage](tree.files)
        with pytest.raises(Damaged):
            await store.view(tree, View("/cache"))
        await store.collect({"key"}, set())
        assert (store.get("key"), watches(store), tree.directory.exists()) == (None, 0, False)


@pytest.mark.parametrize(
    "damage", [os.unlink, lambda file: os.truncate(file, 5), lambda file: shutil.rmtree(file.parents[1])]
)
@pytest.mark.parametrize("restart", [False, True])
async def test_a_damaged_view_is_never_served(tmp_path, damage, restart):
    with contextlib.ExitStack() as running:
        running.enter_context((store := TreeStore(tmp_path)).opened())
        view = await store.view(await used_tree(store), View("/cache"))
        if restart:
            running.close()
            running.enter_context((store := TreeStore(tmp_path)).opened())
            assert await store.view(store.get("key"), View("/cache")) == view
            running.close()
        damage(view / "7/__grp__k.json")
        if restart:
            running.enter_context((store := TreeStore(tmp_path)).opened())
        try:
            served = await store.view(store.get("key"), View("/cache"))
        except Damaged:
            served = await store.view(await used_tree(store), View("/cache"))
        assert json.loads((served / "7/__grp__k.json").read_text()) == {"child_paths": {"k.cubin": "/cache/7/k.cubin"}}


async def test_a_tree_is_walked_only_after_a_change(store, monkeypatch):
    tree, walks, survey = await used_tree(store), [], stored_tree._survey
    monkeypatch.setattr(stored_tree, "_survey", lambda root: walks.append(root) or survey(root))
    (tree.files / "7/inner/file").read_text()
    await store.view(tree, View("/cache"))
    await store.scrub()
    assert walks == []

    (tree.files / "passing").touch()
    (tree.files / "passing").unlink()
    for _ in range(2):
        await store.view(tree, View("/cache"))
    assert walks == [tree.files]


async def test_damage_is_found_without_a_pod_even_among_more_changes_than_the_kernel_keeps(store):
    noisy, damaged = await used_tree(store, "noisy"), await used_tree(store, "damaged")
    for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2 + 1):
        (noisy.files / "passing").touch()
        (noisy.files / "passing").unlink()
    DAMAGE["deleted"](damaged.files)
    await store.scrub()
    assert store.trees() == [noisy]


async def test_a_reboot_drops_the_trees_that_had_not_reached_the_disk(tmp_path, monkeypatch):
    with (store := TreeStore(tmp_path)).opened():
        await add(store, "synced")
        await store.make_durable()
        await add(store, "unsynced")
    with (store := TreeStore(tmp_path)).opened():
        assert store.get("unsynced")
    monkeypatch.setattr(stored_tree, "boot_id", lambda: "the next boot")
    with (store := TreeStore(tmp_path)).opened():
        await store.collect({"synced", "unsynced"}, set())
        assert on_disk(store) == ["synced"]


@pytest.mark.parametrize(("name", "complaint"), [("format", "run a newer agent"), ("thesis.tex", "holds other files")])
def test_a_newer_store_or_a_strange_directory_is_left_alone(tmp_path, name, complaint):
    (tmp_path / name).write_text("2\n")
    with pytest.raises(TkmError, match=complaint), TreeStore(tmp_path).opened():
        pass
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_two_agents_cannot_share_a_store(store):
    with pytest.raises(TkmError, match="another agent"), TreeStore(store.root).opened():
        pass
