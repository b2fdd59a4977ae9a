import json

import pytest

from harness.fakes.vllm_caches import compiled_for
from tkm.caches.discovery import sources_in
from tkm.caches.local import NoTarget, read_trees
from tkm.caches.targets import Target, cpu_target, host_cpu

MI300 = b"DeviceProperties(type='hip', index=0, multi_processor_count=304, cc='gfx942', major=9, warp_size=64)"


def write(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content)
    return {tree.target: tree.files() for tree in read_trees(sources_in(root), [])}


def test_a_real_cpu_cache_is_for_this_cpu_and_has_no_locks(inductor_cache):
    ((target, files),) = write(inductor_cache, {"ab/.123.456.tmp": b"half"}).items()
    assert target == cpu_target(host_cpu())
    assert {path.split("/")[0] for path in files} >= {"fxgraph", "aotautograd"}
    assert not [path for path in files if path.endswith((".lock", ".tmp"))]


def test_graphs_are_split_by_product_and_code_by_architecture(tmp_path):
    rocm = MI300 + b"system_info[device]: {'name': 'gfx942:sramecc+:xnack-'}"
    files = {
        "fxgraph/aa/faa/1": compiled_for(),
        "fxgraph/bb/fbb/1": compiled_for(product="NVIDIA H200"),
        "fxgraph/cc/fcc/1": rocm,
        "dd/cdd.py": MI300,
        "dd/dd.best_config": b"{}",
    }
    assert write(tmp_path, files) == {
        Target("cuda", "90", 32, "NVIDIA H100 80GB HBM3"): ["dd/dd.best_config", "fxgraph/aa/faa/1"],
        Target("cuda", "90", 32, "NVIDIA H200"): ["dd/dd.best_config", "fxgraph/bb/fbb/1"],
        Target("hip", "gfx942", 64, "gfx942:sramecc+:xnack-"): ["dd/cdd.py", "dd/dd.best_config", "fxgraph/cc/fcc/1"],
    }


def test_the_product_is_also_read_from_the_autotune_cache(tmp_path):
    system = json.dumps({"system": {"device": {"name": "gfx942:sramecc+:xnack-"}}}, indent=4).encode()
    (target,) = write(tmp_path, {"fxgraph/aa/faa/1": MI300, "cache/0123": system})
    assert str(target) == "hip:gfx942:sramecc+:xnack-"


def test_a_cpu_graph_that_was_keyed_by_a_gpu_is_not_offered_to_every_node(inductor_cache):
    with pytest.raises(NoTarget):
        write(inductor_cache, {"fxgraph/aa/faa/1": b"system_info[device]: {'name': 'Tesla T4'}"})
