"""Writes imitations of vLLM's and SGLang's GPU caches, with the real layouts and the bytes that identify a target.

The layouts, the structure of the factors and the end of an AOT model follow what vLLM 0.36 wrote on a CPU. The location
of the GPU's name follows PyTorch's source code.
"""

import ast
import json
import pickle
import pprint
import zlib
from pathlib import Path

BUILT_AT = "/home/vllm/.cache/vllm"
H100 = "NVIDIA H100 80GB HBM3"


def compiled_for(arch=90, product=H100):
    """Returns a pickle with a kernel's metadata, and with Inductor's debug line unless `product` is None."""
    target = json.dumps({"target": {"backend": "cuda", "arch": arch, "warp_size": 32}, "triton_version": "3.5.1"})
    debug_lines = [f"[{'a' * 51}] system_info[device]: {{'name': '{product}'}}"] if product else []
    return pickle.dumps([target, ".version 8.7", debug_lines], protocol=4)


def factors(name, product=H100, env=None, config=None):
    system = [["device", [["name", product]]], ["hash", f"{zlib.crc32(product.encode()):x}"]]
    recorded = {
        "code": {"files": [{"hash": "c0de", "path": "/opt/vllm/model_executor/models/qwen3.py"}]},
        "compiler": {"inductor": [system, "d34d1007", [["max_autotune", False], ["size_asserts", True]]]},
        "config": config or {"cache": {"block_size": 16}},
        "env": env or {},
    }
    hashes = {"code_hash": "c0de", "compiler_hash": system[1][1], "config_hash": name}
    return json.dumps(recorded | hashes, indent=2, sort_keys=True)


def standalone(root, name="0123456789", env=None, arch=90, product=H100):
    """Writes a model in the standalone layout, and returns the directory of its only rank."""
    directory = root / f"torch_compile_cache/{name}/rank_0_0/backbone"
    directory.mkdir(parents=True)
    index = {}
    for part in range(2):
        artifact = f"artifact_compile_range_1_2048_subgraph_{part}"
        content = compiled_for(arch, product) + bytes([part])
        (directory / artifact).write_bytes(zlib.crc32(content).to_bytes(4) + content)
        handle = artifact, f"{BUILT_AT}/{directory.relative_to(root)}/{artifact}"
        index[(1, 2048), part, "inductor_standalone"] = {"cache_key": f"a{part}", "graph_handle": handle}
    (directory / "vllm_compile_cache.py").write_text(pprint.pformat(index, indent=4))
    (directory / "cache_key_factors.json").write_text(factors(name, product, env))
    return directory


def aot(root, letter="a", arch=90, product=H100, gpu_name=None, **recorded):
    """Writes a model in the AOT layout, which is vLLM's default, and returns its hashed directory.

    The sibling directory with the factors is written only if `product` is set.
    """
    directory = root / "torch_compile_cache/torch_aot_compile" / (letter * 64)
    (directory / "rank_0_0").mkdir(parents=True, exist_ok=True)
    if product:
        (sibling := root / f"torch_compile_cache/{letter * 10}/rank_0_0/backbone").mkdir(parents=True, exist_ok=True)
        (sibling / "cache_key_factors.json").write_text(factors(letter, product, **recorded))
        (sibling / "computation_graph.py").write_text("class GraphModule: ...")
    system = {"python_version": "3.12.3", "toolkit_version": "13.0", "triton_version": (3, 5), "gpu_name": gpu_name}
    model = {"compiled_fn": compiled_for(arch, None) if arch else b"", "system_info": system}
    (directory / "rank_0_0/model").write_bytes(pickle.dumps(model, protocol=4))
    return directory


def deep_gemm(directory, cubin):
    """Writes one kernel, with the lock file and the temporary file that DeepGEMM leaves behind."""
    for path, content in {
        "cache/kernel.fp8_gemm.0123/kernel.cu": b"// source",
        "cache/kernel.fp8_gemm.0123/kernel.cubin": cubin,
        "cache/kernel.fp8_gemm.0123/.committed": b"",
        "tmp/4567/kernel.cubin": b"",
        "locks/0123": b"",
    }.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_bytes(content)


def paths_named_in(root):
    """Returns every absolute path that Triton or vLLM would load from the cache at `root`."""
    groups = (json.loads(group.read_text())["child_paths"].values() for group in root.rglob("__grp__*.json"))
    indexes = (ast.literal_eval(index.read_text()).values() for index in root.rglob("*_compile_cache.py"))
    handles = (each["graph_handle"] if isinstance(each, dict) else each for index in indexes for each in index)
    return [Path(path) for group in groups for path in group] + [Path(path) for _, path in handles]
