import pytest

from tkm._errors import TkmError
from tkm.agent import stored_tree
from tkm.agent.store import Store


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "store")
    with store.opened():
        yield store


async def add(store, key):
    async with store.adding(key, "triton") as directory:
        (directory / "file").write_text(key)
    return store.get(key)


def on_disk(store):
    return sorted(file.read_text() for file in store.root.glob("trees/*/files/file"))


async def test_a_tree_appears_whole_or_not_at_all(store):
    async def fail_half_way():
        async with store.adding("key", "triton") as directory:
            (directory / "file").write_text("half")
            assert store.get("key") is None
            raise ConnectionError

    with pytest.raises(ConnectionError):
        await fail_half_way()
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
    views = [await store.view(tree, f"/path/{number}") for number in range(10)]
    await store.trim_views(lambda: {views[0]})
    assert [view for view in views if view.exists()] == [views[0], *views[-4:]]


async def test_a_reboot_drops_the_trees_that_had_not_reached_the_disk(tmp_path, monkeypatch):
    with (store := Store(tmp_path)).opened():
        await add(store, "synced")
        await store.make_durable()
        await add(store, "unsynced")
    with (store := Store(tmp_path)).opened():
        assert store.get("unsynced")
    monkeypatch.setattr(stored_tree, "boot_id", lambda: "the next boot")
    with (store := Store(tmp_path)).opened():
        await store.collect({"synced", "unsynced"}, set())
        assert on_disk(store) == ["synced"]


@pytest.mark.parametrize(("name", "complaint"), [("format", "run a newer agent"), ("thesis.tex", "holds other files")])
def test_a_newer_store_or_a_strange_directory_is_left_alone(tmp_path, name, complaint):
    (tmp_path / name).write_text("2\n")
    with pytest.raises(TkmError, match=complaint), Store(tmp_path).opened():
        pass
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_two_agents_cannot_share_a_store(store):
    with pytest.raises(TkmError, match="another agent"), Store(store.root).opened():
        pass
