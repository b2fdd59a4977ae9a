"""One cache's image, made of kernels that real Triton compiled."""

import json
import os
import subprocess
import tarfile
from types import SimpleNamespace

import pytest

from harness.servers.hub_store import checked_layer, files_of, opened_store, origins_in
from harness.servers.registry import crane
from tkm.api.hub import Partition, Upload
from tkm.api.learning import LearningSpec
from tkm.caches.kinds import CacheTable
from tkm.caches.origins import Origin
from tkm.caches.targets import gpu_target
from tkm.hub.compaction import Bounds, plan
from tkm.hub.export import Exports
from tkm.hub.migration import move_from_directory
from tkm.hub.places import InRegistry
from tkm.hub.store import CacheStore
from tkm.images.push import trees_in
from tkm.learned import layers
from tkm.oci.client import Registries
from tkm.oci.errors import BadImage
from tkm.oci.reference import parse_reference
from tkm.testing import program

KERNELS = Partition(tree="triton", target=gpu_target("cuda", 90), environment="0" * 16, scope="image")


async def add(store, root, partition=KERNELS, keys=None, **origin):
    origins = dict.fromkeys(keys or os.listdir(root), Origin(**origin))
    upload = Upload(epoch=0, partition=partition, origins=origins, size=0)
    added = await store.add(upload, *await checked_layer(store, partition, root, origins), (), "node")
    await store.commit(list(store.records))
    return added


async def merge_all(store):
    await store.rewrite({name: set(each.entries) for name, each in store.records.items()})
    await store.commit(list(store.records))


async def test_the_image_is_all_that_a_new_hub_needs(tmp_path, triton_cache):
    store, root = await opened_store(tmp_path), triton_cache()
    first, second = os.listdir(root)
    assert (await add(store, root, keys=[first]), await add(store, root), await add(store, root)) == (1, 1, 0)
    await merge_all(store)
    await store.place.clean_up(store.committed, 0)

    (record,) = (reopened := await opened_store(tmp_path)).stored

    assert (record.segment, record.entries) == (store.stored[0].segment, store.stored[0].entries)
    assert record.entries[second].size == sum(file.stat().st_size for file in (root / second).iterdir())
    assert await files_of(reopened, record, tmp_path / "out") == {
        str(file.relative_to(root)): file.read_bytes() for file in root.glob("*/*")
    }
    assert len(list(tmp_path.glob("image/blobs/*/*"))) == len(record.blobs) + 1
    assert os.listdir(store.scratch) == []


@pytest.mark.parametrize("index", ["", '{"manifests": []}'])
async def test_an_index_that_is_gone_is_made_again_from_the_published_segments(tmp_path, triton_cache, index):
    await add(store := await opened_store(tmp_path), triton_cache())
    published = [each.segment for each in store.stored]
    (tmp_path / "image/index.json").write_text(index)

    await (await opened_store(tmp_path, published)).commit([])

    assert [each.segment for each in (await opened_store(tmp_path)).stored] == published


@pytest.mark.parametrize("part", range(4))
async def test_a_damaged_segment_is_lost_until_a_node_gives_back_the_very_same_entries(tmp_path, triton_cache, part):
    await add(store := await opened_store(tmp_path), triton_cache())
    (record,) = store.stored
    await files_of(store, record, held := tmp_path / "held", with_origins=True)
    store.place.blob(record.blobs[part]).write_bytes(b"damaged")
    store = await opened_store(tmp_path, [record.segment])
    await store.drop_damaged_segments()
    assert (store.stored, list(store.lost)) == ([], [record.content])
    assert [store.grant_restoration(record.content, node) for node in "ab"] == [True, False]

    async def restore(origins):
        store.restore(record.content, origins, *await checked_layer(store, KERNELS, held, origins))

    with pytest.raises(BadImage, match="differ from those"):
        await restore(dict.fromkeys(record.entries, Origin()))
    (cubin := next(held.glob("*/*.cubin"))).write_bytes((right := cubin.read_bytes())[::-1])
    with pytest.raises(BadImage, match="differ from those"):
        await restore(origins_in(held))
    cubin.write_bytes(right)
    await restore(origins_in(held))
    await store.commit(list(store.records))
    assert ([each.segment for each in (await opened_store(tmp_path)).stored], store.lost) == ([record.segment], {})


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *(
            (name, tarfile.REGTYPE)
            for name in ("triton/key/../../x", "other/key/x", "triton/else/x", "triton/key/.wh.x")
        ),
        *(("triton/key/x", kind) for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE)),
    ],
)
def test_a_layer_may_hold_only_regular_files_of_its_entries(tmp_path, name, kind):
    (info := tarfile.TarInfo(name)).type = kind
    with tarfile.open(tmp_path / "layer", "w") as archive:
        archive.addfile(info)
    with pytest.raises(BadImage, match="not a regular file of one of its entries"):
        layers.check("triton", layers.Piece(tmp_path / "layer", ["key"], ["key"]), 1 << 20, 10)


async def test_a_file_and_a_directory_of_one_name_do_not_stop_a_merge(tmp_path):
    store = await opened_store(tmp_path)
    partition = KERNELS.model_copy(update={"tree": "inductor", "scope": "workload"})
    for number, path in enumerate(("ab/x/y", "ab/x")):
        (root := tmp_path / str(number)).joinpath(path).parent.mkdir(parents=True)
        (root / path).write_text("content")
        await add(store, root, partition, [path])

    await merge_all(store)

    assert await files_of(store, *store.stored, tmp_path / "out") == {"ab/x": b"content"}


async def test_a_snapshot_only_moves_forward_and_is_never_mixed_with_another(tmp_path):
    store, partition = await opened_store(tmp_path), KERNELS.model_copy(update={"tree": "numba", "scope": "snapshot"})

    async def teach(teacher, based_on):
        (root := tmp_path / teacher).mkdir()
        (root / f"{teacher}.nbi").write_text(teacher)
        return await add(store, root, partition, ["."], version=teacher, teacher=teacher, based_on=based_on)

    assert (await teach("first", 0), await teach("rival", 0)) == (1, 0)
    (first,) = (record.learned_at for record in store.stored)
    assert (await teach("second", first), await teach("late", first)) == (1, 0)
    for rewrite in plan(store.records, store.usage, Bounds(frozenset(), 1 << 30, 0)):
        await store.rewrite(rewrite)

    assert await files_of(store, *store.stored, tmp_path / "out") == {"second.nbi": b"second"}


async def test_an_image_moves_into_a_registry_where_replaced_manifests_are_deleted(
    tmp_path, triton_cache, registry, repository
):
    root, name = triton_cache(), f"{registry}/{repository}"
    for key in os.listdir(root):
        await add(await opened_store(tmp_path), root, keys=[key])

    def exists(digest):
        return (
            subprocess.run(
                [program("crane"), "manifest", f"{name}@{digest}"], capture_output=True, check=False
            ).returncode
            == 0
        )

    async with Registries() as registries:

        async def open_repository():
            return registries.open_remote(parse_reference(f"{name}:tag"))

        await move_from_directory(tmp_path, store := CacheStore(InRegistry(open_repository), tmp_path / "scratch"))
        before = [each.segment.digest for each in store.stored]
        assert (list(map(exists, before)), (tmp_path / "image").exists()) == ([True, True], False)
        await merge_all(store)
        await store.place.clean_up(store.committed, 0)
        (merged,) = (each["digest"] for each in json.loads(crane("manifest", f"{name}:tag"))["manifests"])
        assert list(map(exists, [*before, merged])) == [False, False, True]
        await store.place.remove()
        assert not exists(merged)


@pytest.mark.parametrize(("timing", "replaces"), [(0.33, True), (0.95, False), (3.0, False)])
def test_only_a_clearly_better_measurement_replaces_a_tuning_result(timing, replaces):
    busy = Origin(version="a", teacher="busy", best_timing=1.0, learned_at=1)
    assert Origin(version="b", teacher="other", best_timing=timing).replaces(busy) is replaces


async def test_a_large_export_adds_a_layer_for_new_entries_and_is_whole_again_once_one_is_withdrawn(
    tmp_path, triton_cache
):
    store, exports, root = await opened_store(tmp_path), Exports(CacheTable()), triton_cache()
    spec = LearningSpec.model_construct(export=True, cache=SimpleNamespace(uid="uid"))
    first, second = os.listdir(root)
    (root / first / "matmul.ttir").write_bytes(bytes(17 << 20))

    async def exported_layers():
        digest, _ = await exports.update(spec, store)
        layout = await exports.places_of(spec)[-1].open()
        (tree,) = await trees_in(layout, await layout.manifest(digest))
        assert all([await layout.has_blob(each) for each in tree.layers])
        return tree.digests

    await add(store, root, keys=[first])
    (base,) = await exported_layers()
    await add(store, root, keys=[second])
    assert (await exported_layers())[:-1] == (base,)
    await store.rewrite({name: {first} & set(each.entries) for name, each in store.records.items()})
    await store.commit(list(store.records))
    assert await exported_layers() == (base,)
