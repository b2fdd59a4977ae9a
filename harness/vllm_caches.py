"""vLLM needs a GPU to run, so these lay out its caches as it does, around the bytes that give a target away."""

import ast
import json
import pprint
import zlib
from pathlib import Path

BUILT_AT = "/home/vllm/.cache/vllm"


def compiled_for(arch=90, product="NVIDIA H100 80GB HBM3"):
    target = json.dumps({"target": {"backend": "cuda", "arch": arch, "warp_size": 32}, "triton_version": "3.5.1"})
    return f"\x80{target}\n.version 8.7\n[abc] system_info[device]: {{'name': '{product}'}}\x94".encode("latin-1")


def standalone(root, name="0123456789", env=None, **target):
    """Gives the directory of its one rank."""
    directory = root / f"torch_compile_cache/{name}/rank_0_0/backbone"
    directory.mkdir(parents=True)
    index = {}
    for part in range(2):
        artifact = f"artifact_compile_range_1_2048_subgraph_{part}"
        content = compiled_for(**target) + bytes([part])
        (directory / artifact).write_bytes(zlib.crc32(content).to_bytes(4) + content)
        index[(1, 2048), part, "inductor_standalone"] = artifact, f"{BUILT_AT}/{directory.relative_to(root)}/{artifact}"
    (directory / "vllm_compile_cache.py").write_text(pprint.pformat(index, indent=4))
    factors = {"code_hash": "c0de", "compiler_hash": "c0", "config_hash": name, "env": env or {}}
    (directory / "cache_key_factors.json").write_text(json.dumps(factors))
    return directory


def aot(root, content):
    """Gives the hashed directory."""
    directory = root / "torch_compile_cache/torch_aot_compile" / ("a" * 64)
    (directory / "rank_0_0").mkdir(parents=True)
    (directory / "rank_0_0/model").write_bytes(content)
    return directory


def paths_named_in(root):
    """Every absolute path by which Triton or vLLM would load from the cache at `root`."""
    groups = (json.loads(group.read_text())["child_paths"].values() for group in root.rglob("__grp__*.json"))
    indexes = (ast.literal_eval(index.read_text()).values() for index in root.rglob("vllm_compile_cache.py"))
    return [Path(path) for group in groups for path in group] + [Path(path) for index in indexes for _, path in index]
