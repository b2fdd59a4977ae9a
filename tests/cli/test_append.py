"""No push loses a kernel in silence, and no append loses one at all."""

import asyncio
import random
import shutil

import pytest

from harness.fakes import vllm_caches
from harness.faults.proxy import Gate
from harness.servers.registry import crane
from harness.workloads import finish_tkm, run_inductor, run_triton, tkm, tkm_json
from tkm.testing import eventually


def kernels_in(image):
    return {tree["target"]["arch"]: tree["kernels"] for tree in tkm_json("inspect", image)["trees"]}


def test_two_appends_for_one_gpu_keep_the_kernels_of_both_and_repeating_one_changes_nothing(
    image, triton_cache, tmp_path
):
    tkm("push", image, "--append", triton_cache(shapes="0"))
    both = tkm_json("push", image, "--append", second := triton_cache(shapes="1"))

    assert tkm_json("push", image, "--append", second)["digest"] == both["digest"]
    tkm("pull", image, tmp_path / "pulled", "--gpu=cuda:90")
    assert run_triton(tmp_path / "pulled", shapes="0,1").all_hit


@pytest.mark.slow
def test_the_graphs_of_two_appends_both_hit(image, tmp_path):
    for size in ("4", "16"):
        run_inductor(tmp_path / size, size)
        assert "replaced" not in tkm("push", image, "--append", tmp_path / size).stderr
        shutil.rmtree(tmp_path / size)
    tkm("pull", image, tmp_path / "pulled")
    assert run_inductor(tmp_path / "pulled", "4,16").all_hit


def test_the_ranks_of_a_jobs_pods_are_merged_and_a_tree_that_conflicts_is_replaced_aloud(tmp_path):
    image = f"oci:{tmp_path}/image"
    for rank in "01":
        vllm_caches.aot(pod := tmp_path / f"pod-{rank}")
        for directory in list(pod.glob("**/rank_0_0")):
            directory.rename(directory.with_name(f"rank_{rank}_0"))
        assert "replaced" not in tkm("push", image, "--append", pod).stderr
    tkm("pull", image, tmp_path / "pulled", "--tree=vllm", f"--gpu=cuda:90:{vllm_caches.H100}")
    assert {each.parent.name for each in tmp_path.glob("pulled/**/model")} == {"rank_0_0", "rank_1_0"}

    (data := tmp_path / "data").mkdir()
    for content in ("one", "another"):
        (data / "index").write_text(content)
        said = tkm("push", image, "--append", f"--opaque=data:DATA={data}", "--target=cuda:90").stderr
    assert "replaced the 1 files of the tree data for cuda:90, because both have a different index" in said


def test_a_plain_push_names_what_the_tag_loses_and_no_later_append_brings_it_back(image, triton_cache):
    tkm("push", image, "--append", triton_cache("hip:gfx942"))
    earlier = tkm_json("push", image, "--append", triton_cache(shapes="0"))["digest"]

    said = " ".join(tkm("push", image, triton_cache(shapes="1")).stderr.split())

    assert "no longer has triton for hip:gfx942, which --append would have kept" in said
    assert earlier in said
    assert "no longer" not in tkm("push", image, triton_cache(shapes="1")).stderr
    tkm("push", image, "--append", triton_cache(shapes="1"))
    assert kernels_in(image) == {"90": 1}


@pytest.mark.parametrize("held", ["/manifests/sha256:", "/manifests/v1"], ids=["before the check", "at the write"])
async def test_a_slow_append_keeps_those_that_ended_meanwhile(
    triton_cache, image, proxied, registry_proxy, start, held
):
    gate = registry_proxy.inject(Gate(), lambda each: each.method == "PUT" and held in each.path)
    slow = start("push", proxied, triton_cache(shapes="0"), "--append")
    await eventually(lambda: gate.waiting)
    for other in (triton_cache(shapes="1"), triton_cache("hip:gfx942")):
        tkm("push", image, other, "--append")

    gate.open()
    finish_tkm(slow)

    assert kernels_in(image) == {"90": 2, "gfx942": 2}


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
async def test_none_of_many_appends_is_lost_whatever_their_timing(
    image, proxied, registry_proxy, start, triton_cache, seed
):
    chance = random.Random(seed)

    async def delayed(exchange):
        await asyncio.sleep(chance.expovariate(2))
        return await exchange.forward()

    registry_proxy.inject(delayed, lambda each: each.path.endswith("/v1") or "tkm-append" in each.path, times=None)
    caches = [triton_cache(shapes=str(number)) for number in range(6)]
    for each in [start("push", proxied, "--append", cache) for cache in caches]:
        finish_tkm(each)

    assert kernels_in(image) == {"90": 6}


def test_receipts_that_no_append_can_still_need_are_deleted(image, triton_cache):
    def receipts():
        return [tag for tag in crane("ls", repository).split() if tag.startswith("tkm-append-")]

    repository = image.removesuffix(":v1")
    tkm("push", image, "--append", triton_cache(shapes="0"))
    (first,) = receipts()
    crane("tag", f"{repository}:{first}", old := f"{first.rsplit('-', 2)[0]}-1000-00")

    tkm("push", image, "--append", triton_cache(shapes="1"))

    assert old not in receipts()
    assert kernels_in(image) == {"90": 2}
