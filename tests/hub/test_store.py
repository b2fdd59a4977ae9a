"""One cache's segments on disk, made of kernels that real Triton compiled."""

import json
import os
import shutil

import pytest

from tkm.api.hub import Partition
from tkm.caches.origins import ORIGINS_FILE, Origin, encode_origins
from tkm.caches.targets import gpu_target
from tkm.hub.compaction import Bounds, Rewrite, plan
from tkm.hub.store import CacheStore

KERNELS = Partition(tree="triton", target=gpu_target("cuda", 90), environment="0" * 16, scope="image")


async def add(store, root, partition=KERNELS, keys=None, **origin):
    (root / ORIGINS_FILE).write_bytes(encode_origins(dict.fromkeys(keys or os.listdir(root), Origin(**origin))))
    return await store.add(partition, None, root, (), "node")


async def test_a_damaged_segment_or_record_is_dropped_and_can_be_learned_again(tmp_path, triton_cache):
    store = CacheStore(tmp_path / "store")
    assert await add(store, triton_cache()) == 2
    assert await add(store, triton_cache()) == 0
    await store.drop_damaged_segments()
    (record,) = store.records.values()
    store.blob(record.segment.variant.layers[0].digest).write_bytes(b"damaged")

    await store.drop_damaged_segments()

    assert await add(store, triton_cache()) == 2
    (store.directory / "records/other.json").write_text("{")
    assert CacheStore(store.directory).records == store.records


@pytest.mark.parametrize("change", [{"triton_version": "\ud800"}, {"warp_size": 2**70}])
async def test_odd_metadata_never_reaches_the_api_server(tmp_path, triton_cache, change):
    file = next((root := triton_cache()).glob("*/matmul.json"))
    metadata = json.loads(file.read_text())
    file.write_text(json.dumps(metadata | change | {"target": metadata["target"] | change}))
    store = CacheStore(tmp_path / "store")

    assert await add(store, root) == 2
    (record,) = store.records.values()
    assert (record.segment.variant.target, record.segment.variant.tree.versions) == (KERNELS.target, ())


async def test_a_file_and_a_directory_of_one_name_do_not_stop_a_merge(tmp_path):
    store, partition = (
        CacheStore(tmp_path / "store"),
        KERNELS.model_copy(update={"tree": "inductor", "scope": "workload"}),
    )
    for path in ("ab/x/y", "ab/x"):
        (root := tmp_path / "upload").joinpath(path).parent.mkdir(parents=True)
        (root / path).write_text("content")
        await add(store, root, partition, [path])
        shutil.rmtree(root)

    await store.rewrite(Rewrite({name: set(each.entries) for name, each in store.records.items()}))

    assert len(store.records) == 1


async def test_a_snapshot_only_moves_forward_and_is_never_mixed_with_another(tmp_path):
    store, partition = CacheStore(tmp_path / "store"), KERNELS.model_copy(update={"tree": "numba", "scope": "snapshot"})

    async def teach(teacher, based_on):
        (root := tmp_path / teacher).mkdir()
        (root / f"{teacher}.nbi").write_text(teacher)
        return await add(store, root, partition, ["."], version=teacher, teacher=teacher, based_on=based_on)

    assert (await teach("first", 0), await teach("rival", 0)) == (1, 0)
    (first,) = (record.segment.learned_at for record in store.records.values())
    assert (await teach("second", first), await teach("late", first)) == (1, 0)
    for rewrite in plan(store.records, store.usage, Bounds(frozenset(), 1 << 30, 0)):
        await store.rewrite(rewrite)

    (record,) = store.records.values()
    store.unpack(record, tmp_path / "unpacked")
    assert os.listdir(tmp_path / "unpacked") == ["second.nbi"]


@pytest.mark.parametrize(("timing", "replaces"), [(0.33, True), (0.95, False), (3.0, False)])
def test_only_a_clearly_better_measurement_replaces_a_tuning_result(timing, replaces):
    busy = Origin(version="a", teacher="busy", best_timing=1.0, learned_at=1)
    assert Origin(version="b", teacher="other", best_timing=timing).replaces(busy) is replaces
