import json
import os
import re
import shutil
import time

import pytest

from harness.fakes import vllm_caches
from harness.workloads import tkm
from tkm.caches.kinds import KINDS
from tkm.caches.misses import scanner
from tkm.caches.misses.baseline import Baseline
from tkm.caches.misses.scanner import MissScanner


def watching(kind, root, *others):
    """As in copy mode. `others` are the shipments of the pod's other volumes."""
    root.mkdir(exist_ok=True)
    for path in root.rglob("*"):
        os.utime(path, (1, 1))
    own = Baseline.of(KINDS[kind], [root])
    return MissScanner(KINDS[kind], root, time.time_ns() - 10**9, lambda: (own if own.keys else None, [own, *others]))


def write(path, content=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def causes(watch):
    return {miss.cause: miss.detail for miss in watch.look().misses}


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"triton_version": "9.0"}, "OtherTritonVersion"), ({"name": "softmax"}, "NewKernel"), ({"target": 1}, "Unknown")],
)
def test_a_kernels_description_tells_the_cause(triton_cache, change, cause):
    stated = json.loads(next((cache := triton_cache()).glob("*/matmul.json")).read_text())
    watch = watching("triton", cache)
    write(cache / "NEW/matmul.json", json.dumps(stated | change).encode())
    assert causes(watch) == {}, "it is not whole yet"
    write(cache / "NEW/__grp__matmul.json")
    assert list(causes(watch)) == [cause]


def test_a_vllm_factor_that_differs_is_named_and_a_secret_is_not(tmp_path):
    vllm_caches.standalone(tmp_path, env={"VLLM_ATTENTION_BACKEND": "FLASH_ATTN"})
    watch = watching("vllm", tmp_path)
    vllm_caches.standalone(
        tmp_path, "9876543210", env={"VLLM_ATTENTION_BACKEND": "FLASHINFER", "VLLM_API_KEY": "s3cret"}
    )
    vllm_caches.standalone(tmp_path, "aaaaaaaaaa", product="NVIDIA H200")

    found = causes(watch)

    assert "VLLM_ATTENTION_BACKEND is FLASHINFER here, and FLASH_ATTN in the cache" in found["OtherFactor"]
    assert "s3cret" not in found["OtherFactor"]
    assert "compiled for NVIDIA H200" in found["OtherGPU"]


@pytest.mark.parametrize(
    ("change", "detail"),
    [
        ({"config": {"cache": {"block_size": 32}}}, "config.cache.block_size is 32 here, and 16 in the cache"),
        ({"env": {"VLLM_USE_DEEP_GEMM": True}}, "VLLM_USE_DEEP_GEMM is True here, and unset in the cache"),
        (
            {"product": "NVIDIA H200"},
            "compiler.inductor.device.name is NVIDIA H200 here, and NVIDIA H100 80GB HBM3 in the cache",
        ),
    ],
)
def test_a_miss_in_the_aot_layout_names_the_leaf_that_differs_in_its_sibling(tmp_path, change, detail):
    vllm_caches.aot(tmp_path)
    watch = watching("vllm", tmp_path)
    vllm_caches.aot(tmp_path, "b", **change)
    assert causes(watch) == {"OtherFactor": detail}


def test_a_layout_without_factors_names_what_its_model_records(tmp_path):
    model = (vllm_caches.aot(tmp_path, product=None) / "rank_0_0/model").read_bytes()
    watch = watching("vllm", tmp_path)
    write(tmp_path / "torch_compile_cache/torch_aot_compile/b/rank_0_0/model", model.replace(b"3.12.3", b"3.13.1"))
    assert causes(watch) == {"OtherFactor": "python_version is 3.13.1 here, and 3.12.3 in the cache"}


def test_a_part_that_was_delivered_and_compiled_again_is_a_miss(tmp_path, inductor_cache):
    vllm_caches.aot(tmp_path / "vllm")
    vllm, inductor = watching("vllm", tmp_path / "vllm"), watching("inductor", inductor_cache)
    graph = next(inductor_cache.glob("fxgraph/*/*/*"))
    graph.write_bytes(graph.read_bytes())
    assert causes(inductor) == {}, "a hit may write the same entry again"

    vllm_caches.aot(tmp_path / "vllm")
    inductor = watching("inductor", inductor_cache)
    write(graph.with_name("another"), graph.read_bytes())

    assert list(causes(vllm)) == list(causes(inductor)) == ["Recompiled"]


def test_what_a_real_artifact_unpacks_into_other_volumes_is_no_miss(samples, tmp_path):
    tkm("pull", f"oci:{samples}/images/qwen-binary-cache", tmp_path / "vllm")
    for artifact in sorted(tmp_path.rglob("artifact_*"))[1:]:
        artifact.unlink()
    content = next(tmp_path.rglob("artifact_*")).read_bytes()
    kernel = re.search(rb"kernel_hash.{1,8}?([A-Z2-7]{52})\x94", content, re.S)[1].decode()
    graph = re.search(rb"_fx_graph_cache_key.{1,8}?(f[a-z2-7]{51})", content, re.S)[1].decode()
    vllm = Baseline.of(KINDS["vllm"], [tmp_path / "vllm"])
    triton, inductor = (watching(kind, tmp_path / kind, vllm) for kind in ("triton", "inductor"))

    write(tmp_path / f"triton/{kernel}/__grp__fused.json")
    write(tmp_path / f"inductor/fxgraph/{graph[1:3]}/{graph}/entry")
    assert causes(triton) == causes(inductor) == {}

    write(tmp_path / f"triton/{kernel[::-1]}/__grp__fused.json")
    assert list(causes(triton)) == ["NoCache"]


def test_a_write_to_an_opaque_tree_is_unknown(tmp_path):
    write(tmp_path / "old.o")
    watch = watching("opaque", tmp_path)
    assert watch.look().unknown == 0
    write(tmp_path / "old.o", b"again")
    assert (watch.look().unknown, causes(watch)) == (1, {})


def test_nothing_that_a_pod_leaves_is_followed_or_waited_for(triton_cache, monkeypatch):
    watch = watching("triton", cache := triton_cache())
    outside = triton_cache("hip:gfx942")
    (cache / "LINKED").symlink_to(entry := next(outside.iterdir()))
    for name, make in {"A": os.mkfifo, "B": lambda path: path.symlink_to(entry / "matmul.json"), "C": os.mkdir}.items():
        write(cache / name / "__grp__matmul.json")
        make(cache / name / "matmul.json")
    write(cache / os.fsdecode(b"D/__grp__\x1b[2J\xff.json"))
    write(cache.joinpath(*"deep" * 10, "file"))

    found = watch.look()

    assert {(miss.name, miss.cause): count for miss, count in found.misses.items()} == {
        ("matmul", "Unknown"): 3,
        ("?[2J?", "Unknown"): 1,
    }
    assert found.hidden
    shutil.rmtree(cache / "d")
    assert watch.look().complete
    monkeypatch.setattr(scanner, "MOST_ENTRIES", 5)
    assert not watch.look().complete
