"""Real compilers in labelled pods, each of which has a new home and temporary directory."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from harness.fakes import vllm_caches
from harness.fakes.container import Container
from harness.fakes.labelled_pod import LabelledPod
from harness.workloads import EXTENSION, GRAPHS, MATMULS, SMALL, Compiled, tkm, torch_python
from tkm.testing import eventually

TRITON = sys.executable, "-P", MATMULS, "cuda:90", SMALL


def compiled(container, *command, env=None):
    return Compiled(**json.loads(container.run(*command, env=env).stdout))


def extension(container, name="doubling"):
    return compiled(container, torch_python(), "-P", EXTENSION, name)


def misses(report):
    return {(miss.name, miss.cause): miss.detail for each in report.volumes for miss in each.compilations.misses}


@pytest.fixture
async def start_pod(rig, tmp_path):
    """Starts the operator and an agent the first time, once the image is there."""
    running = {}

    async def start(name, mode="auto", **container):
        if not running:
            rig.start_operator()
            running["agent"] = await rig.start_agent(config={"agent": {"volumeMode": mode}})
            await rig.delivered(cache := await rig.apply())
            running["cache"] = cache
        return await LabelledPod.start(rig.client, *running.values(), name, tmp_path / name, **container)

    start.running = running
    return start


@pytest.mark.parametrize(
    ("holder", "mode"), [("inductor", "auto"), ("inductor", "copy"), ("vllm", "auto"), ("old sglang", "auto")]
)
async def test_kernels_inside_another_cache_hit_where_the_pod_looks(
    rig, start_pod, triton_cache, tmp_path, holder, mode
):
    root, arguments = tmp_path / "root", [tmp_path / "root"]
    if holder == "inductor":  # Its graph is for another product than the node's, which is nothing to a kernel.
        triton_cache(shapes="0", into=root / "triton/0")
        (root / "fxgraph/aa/faa").mkdir(parents=True)
        (root / "fxgraph/aa/faa/1").write_bytes(vllm_caches.compiled_for())
        arguments.append(triton_cache(shapes="1"))
    elif holder == "vllm":
        triton_cache(into=vllm_caches.aot(root) / "inductor_cache/triton/0")
    else:
        triton_cache(into=root / "triton")
        arguments = ["--opaque", f"sglang:SGLANG_CACHE_DIR={root}", "--target=cuda:90"]
    tkm("push", rig.direct_image, *arguments)
    shutil.rmtree(root)

    pod = await start_pod("pod", mode)

    assert compiled(pod.container, *TRITON).all_hit
    assert (await pod.end()).compiled == 0


async def test_a_volume_of_nested_kernels_keeps_its_tree_in_the_store(rig, start_pod, triton_cache, tmp_path):
    triton_cache(into=vllm_caches.aot(tmp_path / "vllm") / "inductor_cache/triton/0")
    tkm("push", rig.direct_image, tmp_path / "vllm")
    pod = await start_pod("pod")
    agent, cache = start_pod.running.values()
    await pod.volumes["tkm-vllm"].unpublish()
    del pod.container.mounts["/var/cache/tkm/vllm"]

    await rig.client.delete(cache)
    await eventually(lambda: not any('"kernels"' in each.read_text() for each in agent.store.glob("catalog/*.json")))

    assert len(agent.trees()) == 1
    assert compiled(pod.container, *TRITON).all_hit
    await pod.end()
    await eventually(lambda: not agent.trees())


@pytest.mark.slow
async def test_torch_compile_with_no_variables_and_no_flags_builds_nothing_in_the_pod(rig, start_pod, tmp_path):
    graphs = torch_python(), "-P", GRAPHS, "4"
    builder = Container(tmp_path / "builder")
    assert compiled(builder, *graphs).hits == 0
    assert "found the inductor-headers cache" in builder.tkm("push", rig.direct_image).stderr
    pod = await start_pod("pod")
    (header,) = pod.volumes["tkm-other-caches"].path.glob("inductor-headers/*/precompiled_headers/*.gch")
    delivered = header.stat().st_mtime_ns

    assert compiled(pod.container, *graphs).all_hit

    assert {each.stat().st_mtime_ns for each in header.parent.glob("*.gch")} == {delivered}
    assert not list(pod.container.on_host("/tmp").rglob("*.gch"))
    report = await pod.end()
    assert [(each.compilations.compiled, each.compilations.unknown) for each in report.volumes] == [(0, 0)] * 4

    # What was delivered and is compiled all the same is a miss with its own cause, and so is another setting.
    pod = await start_pod("second")
    inductor = pod.volumes["tkm-inductor"].path
    next(inductor.glob("??/*.main.so")).unlink()
    compiled(pod.container, *graphs)
    compiled(pod.container, *graphs, env={"TORCHINDUCTOR_SIZE_ASSERTS": "0"})
    found = {cause: detail for (_, cause), detail in misses(await pod.end()).items()}
    assert "holds this module, but the compiler built it again" in found["Recompiled"]
    assert found["OtherFactor"] == "inductor_config[size_asserts] is False here, and True in the cache"


@pytest.mark.parametrize("captured_at", ["tkm env", "the usual directory", "/var/cache/acme/extensions"])
@pytest.mark.slow
async def test_a_torch_extension_hits_at_the_path_that_it_was_built_at(rig, start_pod, tmp_path, captured_at):
    if captured_at == "the usual directory" and Path.home() != Path("/root"):
        pytest.skip("pods get a cache in its usual directory only for the user root")
    builder = Container(tmp_path / "builder")
    if captured_at == "tkm env":
        builder.variables = json.loads(builder.tkm("env", "-o", "json").stdout)
    elif captured_at.startswith("/"):
        builder.variables = {"TORCH_EXTENSIONS_DIR": captured_at}
    assert extension(builder).hits == 0
    builder.tkm("push", rig.direct_image)

    pod = await start_pod("pod")

    assert extension(pod.container).all_hit
    assert (len(pod.volumes), pod.warnings) == (4, [])
    assert pod.volumes["tkm-other-caches"].filesystem() == ("overlay" if os.geteuid() == 0 else None)
    if captured_at == "tkm env":
        assert extension(pod.container, "another").hits == 0
    report = await pod.end()
    assert list(misses(report)) == [("torch-extensions/another", "NewModule")] * (captured_at == "tkm env")


@pytest.mark.slow
async def test_a_torch_extension_that_is_delivered_elsewhere_says_so(rig, start_pod, tmp_path):
    builder = Container(tmp_path / "builder", {"TORCH_EXTENSIONS_DIR": "/tmp/me/extensions"})
    extension(builder)
    assert "/tmp/me/extensions" in builder.tkm("push", rig.direct_image).stderr
    told = "torch-extensions was captured at /tmp/me/extensions, and may be built again at /var/cache/tkm/"

    pod = await start_pod("pod")

    assert extension(pod.container).hits == 0
    assert told in pod.warnings[0]
    assert told in await rig.note("OtherPath")
    assert told in misses(await pod.end())["torch-extensions/doubling", "OtherPath"]


@pytest.mark.slow
async def test_a_tree_for_other_gpus_holds_up_no_pod_and_what_is_unknown_is_counted(rig, triton_cache, tmp_path):
    for arch in ("90", "100"):
        (module := tmp_path / f"jit-{arch}/sm{arch}a/norm").mkdir(parents=True)
        (module / "norm.so").write_text("library")
    env = {"SGLANG_JIT_CACHE_DIR": f"{tmp_path}/jit-90", "TVM_FFI_CACHE_DIR": f"{tmp_path}/jit-100"}
    tkm("push", rig.direct_image, env=env | {"TRITON_CACHE_DIR": str(triton_cache())})
    rig.start_operator()
    agent = await rig.start_agent()
    await rig.delivered(cache := await rig.apply())

    both = await rig.volume(agent, trees="sglang-jit,tvm-ffi", required="true", **await rig.pod("both"))
    neither = await rig.volume(agent, trees="tvm-ffi", required="true")
    (both.path / "unknown").write_text("content")

    assert (sorted(os.listdir(both.path)), os.listdir(neither.path)) == (["sglang-jit", "unknown"], [])
    assert "the tree tvm-ffi is left out: cuda:100 is for another architecture" in await rig.note("Incompatible")
    await rig.status(cache, lambda status: (status.misses.compiled, status.misses.uncertain) == (0, 1))
    assert "may have compiled more" in tkm("status", "--kubeconfig", rig.control_plane.kubeconfig).stdout
