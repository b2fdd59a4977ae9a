"""Other kinds of cache than Triton's, and nodes of several kinds."""

import os

import pytest

from harness.fakes import vllm_caches
from harness.fakes.images import HandMadeLayout, files_in, mcv_labels
from harness.faults.proxy import is_blob
from harness.servers.registry import crane
from harness.workloads import run_triton, tkm
from tkm.api import TritonKernelCacheNodeStatus
from tkm.testing import eventually

H100, H200 = "cuda:90:NVIDIA H100 80GB HBM3", "cuda:90:NVIDIA H200"


async def test_mcvs_images_reach_pods_relocated(rig, samples):
    rig.start_operator()
    agent = await rig.start_agent("cuda:75:Tesla T4,hip:gfx90a:sramecc+:xnack-")
    for name, gpu in {"vector-add-cache": None, "vllm-cache": "hip:gfx90a", "qwen-binary-cache": "cuda:75"}.items():
        crane("push", samples / "images" / name, f"{rig.direct_image}-{name}")
        await rig.delivered(await rig.apply(name, cacheImage=f"{rig.image}-{name}"))

        volume = await rig.volume(agent, name, gpu=gpu)

        assert (named := vllm_caches.paths_named_in(volume.path))
        assert all(path.is_relative_to(volume.path) and path.exists() for path in named)


async def test_the_operator_reads_an_mcv_layer_once_and_tells_of_a_wrong_label(rig, tmp_path):
    vllm_caches.standalone(tmp_path / "vllm")
    layout = HandMadeLayout(tmp_path / "image")
    layout.tag(layout.image(mcv_labels("vllm"), ("+gzip", files_in(tmp_path / "vllm", "io.vllm.cache"))))
    crane("push", layout.path, rig.direct_image)
    rig.start_operator()

    status = await rig.status(await rig.apply(), lambda status: status.targets)
    await rig.status(await rig.apply(pollInterval="1s"), lambda status: status.conditions[0].holds)

    assert [str(target) for target in status.targets] == [H100]
    assert "label says cuda:75" in await rig.note("ImageWarning")
    assert len([each for each in rig.proxy.seen if is_blob(each)]) == 2  # its configuration and its layer


async def test_on_a_node_with_two_kinds_of_gpu_only_triton_trees_are_merged(rig, triton_cache, tmp_path):
    vllm_caches.standalone(tmp_path / "vllm", "aaaaaaaaaa")
    vllm_caches.standalone(tmp_path / "vllm", "bbbbbbbbbb", product="NVIDIA H200")
    vllm_caches.standalone(tmp_path / "vllm", "cccccccccc", arch=80, product="NVIDIA A100")
    tkm("push", rig.direct_image, tmp_path / "vllm", triton_cache(), triton_cache("hip:gfx942"))
    rig.start_operator()
    agent = await rig.start_agent(f"{H100},{H200},hip:gfx942")
    await rig.delivered(await rig.apply())
    assert len(agent.trees()) == 4

    merged = await rig.volume(agent, tree="triton")
    assert run_triton(merged.path).all_hit
    assert run_triton(merged.path, "hip:gfx942").all_hit

    assert os.listdir((await rig.volume(agent, tree="vllm")).path) == []
    assert "tkm.io/gpu" in await rig.note("ColdStart", "AmbiguousGPU")

    await rig.pod("named", annotations={"tkm.io/gpu": H200})
    named = await rig.volume(agent, tree="vllm", pod="named")
    assert os.listdir(named.path / "torch_compile_cache") == ["bbbbbbbbbb"]


async def test_cpu_trees_reach_a_node_without_a_gpu_and_opaque_ones_keep_their_times(rig, inductor_cache, tmp_path):
    (tmp_path / "extra").mkdir()
    (tmp_path / "extra/table").write_text("1")
    os.utime(tmp_path / "extra/table", ns=(1, 1_700_000_000_123_456_789))
    tkm("push", rig.direct_image, inductor_cache, "--opaque", f"extra:EXTRA={tmp_path}/extra")
    rig.start_operator()
    agent = await rig.start_agent(None)

    status = await rig.delivered(await rig.apply())

    assert [(tree.name, tree.path) for tree in status.trees] == [("extra", f"{tmp_path}/extra"), ("inductor", None)]
    assert list((await rig.volume(agent, tree="inductor")).path.glob("fxgraph/*"))
    assert ((await rig.volume(agent, tree="extra")).path / "table").stat().st_mtime_ns == 1_700_000_000_123_456_789


async def test_gpu_feature_discovery_labels_stand_in_for_nvml(rig):
    rig.push()
    rig.start_operator()
    labels = {"nvidia.com/gpu.compute.major": "9", "nvidia.com/gpu.compute.minor": "0"}
    await rig.start_agent(None, labels=labels)
    await eventually(lambda: rig.client.get(TritonKernelCacheNodeStatus, "node-1"))
    if (await rig.client.get(TritonKernelCacheNodeStatus, "node-1")).status.gpu_source not in (None, "labels"):
        pytest.skip("this host has a real GPU")
    await rig.delivered(await rig.apply())
