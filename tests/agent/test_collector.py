"""Taking finished entries out of a volume that a pod is still writing to."""

import asyncio
import fcntl
import os
import random
import resource
import shutil
import sys
import time

import pytest
from prometheus_client import CollectorRegistry

from harness.fakes import vllm_caches
from harness.workloads import killable_compiler
from tests.caches.test_integrity import load_every_file
from tkm.agent.learning import collector as collecting
from tkm.agent.learning.collector import Collector
from tkm.agent.learning.places import Place
from tkm.agent.learning.spool import Spool, Teacher
from tkm.agent.learning.teaching import Lesson, Teaching
from tkm.agent.metrics import AgentMetrics
from tkm.agent.volumes.hits import seconds_saved
from tkm.api.hub import MAX_ENTRY_BYTES, Partition, Source
from tkm.caches.kind import Work
from tkm.caches.kinds import KINDS, CacheTable
from tkm.caches.learnable import SNAPSHOT, Layout
from tkm.caches.relocate import relocated_files
from tkm.caches.targets import cpu_target


def collector_of(tree, root, since_ns=0):
    return Collector(Place("id", Layout(CacheTable()[tree]), "", str(root), root, root, since_ns))


def collect(collector, into, has_ended=True):
    """Adds the new whole entries to the directory `into`, and returns their scopes by their keys."""
    scopes, scratch = {}, into.with_name(f"{into.name}-scratch")
    for opened in collector.open_finished(has_ended, MAX_ENTRY_BYTES):
        if entry := collector.copy(opened, scratch):
            scopes[entry.key] = entry.scope
            for path in entry.files:
                os.renames(scratch / path, into / path)
        opened.close()
    return scopes


def write(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text("{}")


@pytest.mark.parametrize("damage", ["symlink", "pipe", "huge", "cut short", "empty", "linked directory"])
def test_a_kernel_with_an_unsuitable_file_is_named_and_the_others_are_taken(triton_cache, tmp_path, damage):
    bad, good = sorted((root := triton_cache()).iterdir())
    file = next(bad.glob("*.ptx" if damage == "empty" else "*.cubin"))
    outside = (bad if damage == "linked directory" else file).rename(tmp_path / "outside")
    match damage:
        case "symlink":
            file.symlink_to(outside)
        case "pipe":
            os.mkfifo(file)
        case "linked directory":
            bad.symlink_to(outside)
        case _:
            os.truncate(outside.rename(file), {"huge": MAX_ENTRY_BYTES + 1, "cut short": 1000, "empty": 0}[damage])
    os.mkfifo(good / "unrelated")
    collector = collector_of("triton", root)

    assert collect(collector, tmp_path / "learned") == {good.name: "image"}
    assert bad.name in collector.not_learned
    assert not (tmp_path / "learned" / good.name / "unrelated").exists()
    assert collect(collector, tmp_path / "learned") == {}


def test_a_kernel_that_was_cut_short_is_taken_once_it_is_written_whole(triton_cache, tmp_path):
    cubin = next((root := triton_cache(shapes="0")).glob("*/*.cubin"))
    whole, collector = cubin.read_bytes(), collector_of("triton", root)
    cubin.write_bytes(whole[:1000])
    assert collect(collector, tmp_path / "learned", has_ended=False) == {}

    cubin.write_bytes(whole)

    assert (list(collect(collector, tmp_path / "learned", has_ended=False)), collector.not_learned) == (
        [cubin.parent.name],
        {},
    )


def test_a_kernel_waits_for_its_group_file_and_a_delivered_one_is_never_taken(triton_cache, tmp_path):
    delivered, new = sorted((root := triton_cache()).iterdir())
    for file in delivered.iterdir():
        os.utime(file, ns=(5, 5))
    hidden = (group := next(new.glob("__grp__*"))).rename(tmp_path / "group")
    collector = collector_of("triton", root, since_ns=5)
    assert collect(collector, tmp_path / "learned") == {}

    hidden.rename(group)

    assert list(collect(collector, tmp_path / "learned")) == [new.name]


@pytest.mark.parametrize("lock", ["module/lock", "module.lock"])
def test_a_snapshot_waits_for_quiet_and_for_locks_and_keeps_times_and_dotted_names(tmp_path, monkeypatch, lock):
    write(root := tmp_path / "volume", "module/.ninja_log", "module/given.cpp")
    os.utime(root / "module/given.cpp", ns=(5, 5))
    collector, learned = collector_of("torch-extensions", root, since_ns=5), tmp_path / "learned"
    assert collect(collector, learned, has_ended=False) == {}
    monkeypatch.setattr(collecting, "QUIET_SECONDS", 0)
    with (root / lock).open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert collect(collector, learned, has_ended=False) == {}
        assert collector.unfinished == {SNAPSHOT: f"its compiler holds {lock}"}
    (root / "module/lock").unlink(missing_ok=True)

    assert collect(collector, learned, has_ended=False) == {SNAPSHOT: "snapshot"}
    times = {str(file.relative_to(learned)): file.stat().st_mtime_ns for file in learned.glob("*/*")}
    assert times == {path: (root / path).stat().st_mtime_ns for path in ("module/.ninja_log", "module/given.cpp")}


@pytest.mark.parametrize(("tree", "kills"), [("triton", 190), ("inductor", 10)])
@pytest.mark.slow
async def test_all_that_is_collected_from_a_compiler_that_is_killed_loads(tmp_path, tree, kills):
    async with killable_compiler(tree, tmp_path) as run:
        changes, taken = (await run(tmp_path / "whole"))["changes"], []
        for seed in range(kills):
            volume, learned = tmp_path / f"volume-{seed}", tmp_path / f"learned-{seed}"
            collector = collector_of(tree, volume)
            compiling = asyncio.create_task(run(volume, random.Random(seed).randint(1, changes + 2)))
            while not (await asyncio.wait([compiling], timeout=0.02))[0]:
                collect(collector, learned, has_ended=False)
            collect(collector, learned)
            if learned.exists():
                taken.append(seed)
                for path, content in list(relocated_files(KINDS[tree], learned, str(learned))):
                    (learned / path).write_bytes(content)
                load_every_file(learned)
                assert (await run(learned))["code"] == 0, f"seed {seed}"
    assert taken
    assert len(taken) < kills or tree == "inductor", "the kills must fall both before and after a kernel is finished"


def test_a_draft_model_is_taken_only_once_it_has_its_index(tmp_path):
    backbone = vllm_caches.standalone(root := tmp_path / "volume")
    head = shutil.copytree(backbone, backbone.with_name("eagle_head"))
    index = (head / "vllm_compile_cache.py").rename(tmp_path / "index")
    collector = collector_of("vllm", root)
    assert list(collect(collector, tmp_path / "learned")) == [str(backbone.relative_to(root))]

    index.rename(head / "vllm_compile_cache.py")

    assert list(collect(collector, tmp_path / "learned")) == [str(head.relative_to(root))]


@pytest.mark.parametrize("server", ["vllm", "sglang"])
def test_all_of_a_servers_root_is_learned_or_named(triton_cache, tmp_path, server):
    root, inductors = tmp_path / "volume", "torch_compile_cache/hash/rank_0_0/inductor_cache/fxgraph/ab/key/graph.py"
    vllm_caches.deep_gemm(root / "deep_gemm", next(triton_cache().rglob("*.cubin")).read_bytes())
    (kernel,) = (str(each.relative_to(root)) for each in root.glob("deep_gemm/cache/*"))
    write(root, inductors, "modelinfos/gpt2.json", "new/deep/in/the/tree.json", "gpu_p2p_access_cache_for_0.json")
    write(root, "lora/adapter/weights.safetensors")
    collector = collector_of(server, root)

    assert collect(collector, learned := tmp_path / "learned") == {
        kernel: "image",
        inductors: "workload",
        SNAPSHOT: "snapshot",
    }
    assert sorted(os.listdir(learned)) == ["deep_gemm", "modelinfos", "new", "torch_compile_cache"]
    assert collector.not_learned == {
        "gpu_p2p_access_cache_for_0.json": "it describes the GPUs of one machine",
        "lora/adapter/weights.safetensors": "it is not compiler output",
    }


def test_the_layout_that_tilelang_writes_is_split_into_its_kernels_and_its_binaries():
    layout, kernel, binary = (
        Layout(CacheTable()["tilelang"]),
        "0.1.16/linux-x86_64/kernels/91",
        "0.1.16/cuda-binaries/25",
    )
    for key, names, scope in (
        (kernel, ("executable.so", "manifest.json"), "host"),
        (binary, ("metadata.json", "kernel.cubin"), "image"),
    ):
        paths = [f"{key}/{name}" for name in names]
        assert (layout.key_of(paths[0]), layout.scope_of(key, paths)) == (key, scope)
        assert (layout.is_complete(paths[:1]), layout.is_complete(paths)) == (False, True)


def test_a_model_of_200_mb_is_learned(tmp_path):
    write(root := tmp_path / "volume", model := "torch_compile_cache/torch_aot_compile/hash/rank_0_0/weights.bin")
    os.truncate(root / model, 200_000_000)
    assert list(collect(collector_of("vllm", root), tmp_path / "learned")) == [model]


def test_ranks_that_compiled_side_by_side_save_the_time_of_the_slowest():
    graphs = {Work("graph", f"x/rank_{rank}_0/artifact_{part}"): 60 + rank for rank in range(8) for part in range(3)}
    assert seconds_saved(graphs | {Work("kernel", "a"): 1, Work("kernel", "b"): 1}) == 69


def test_entries_with_more_files_than_the_process_may_open_are_all_taken_and_forgotten_once_gone(tmp_path):
    (root := tmp_path / "tree").mkdir()
    for number in range(600):
        (root / f"{number}.py").write_text("x")
    collector, limits = collector_of("inductor", root), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        assert len(collect(collector, tmp_path / "learned", has_ended=True)) == 600
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    for file in root.iterdir():
        file.unlink()
    assert (collect(collector, tmp_path / "learned", has_ended=True), collector._seen) == ({}, {})


def test_a_librarys_build_is_timed_from_its_source_even_if_that_was_copied_earlier(tmp_path):
    stem, now = tmp_path / "volume/ab" / f"c{'a' * 51}.main", time.time()
    place = collector_of("inductor", tmp_path / "volume").place
    teaching = Teaching(spool := Spool(tmp_path / "spool"), [place], AgentMetrics(CollectorRegistry()))
    partition = Partition(tree="inductor", target=cpu_target("amd64"), environment="0" * 16, scope="workload")
    source = Source(workload="0" * 16, expected_for="0" * 16, env="CACHE", pod="pod", image="image", location="/")
    lesson = Lesson(
        Teacher(pod="pod", service_account="default", id="uid/main"), {(place, "workload"): (partition, source)}, {}
    )

    stem.parent.mkdir(parents=True)
    for suffix, at in ((".cpp", now - 7), (".so", now)):
        os.utime(shutil.copy(sys.executable, f"{stem}{suffix}"), (at, at))
        teaching.collect(True, MAX_ENTRY_BYTES, lambda: True)
        teaching.spool_proved(float("inf"), lesson)

    assert sorted(each.seconds for batch in spool.batches.values() for each in batch.origins.values()) == [0, 7]
