"""Each kind of cache, through push and pull."""

import os
import shutil
import subprocess

from harness.fakes import vllm_caches
from harness.needs import needs
from harness.workloads import run_inductor, run_triton, tkm, tkm_json
from tkm.caches.targets import host_cpu
from tkm.oci.compression import decompressed


def test_torch_compile_hits_after_push_and_pull(image, inductor_cache, tmp_path):
    (target,) = tkm_json("push", image, inductor_cache)["targets"]
    assert target == {"backend": "cpu", "arch": host_cpu(), "cpuArch": host_cpu()}
    shutil.rmtree(inductor_cache)
    tkm("check", image, "--gpu", "hip:gfx942")

    tkm("pull", image, tmp_path / "pulled")

    assert run_inductor(tmp_path / "pulled").all_hit


def test_pulling_the_triton_tree_gives_the_kernels_of_every_tree(image, triton_cache, tmp_path):
    (graph := tmp_path / "inductor/fxgraph/aa/faa/1").parent.mkdir(parents=True)
    graph.write_bytes(vllm_caches.compiled_for())
    triton_cache(shapes="0", into=tmp_path / "inductor/triton/0")
    tkm("push", image, tmp_path / "inductor")
    tkm("pull", image, tmp_path / "nested", "--tree", "triton")
    assert run_triton(tmp_path / "nested", shapes="0").all_hit

    tkm("push", image, "--append", triton_cache(shapes="1"))
    tkm("pull", image, tmp_path / "both", "--tree", "triton", "--gpu", "cuda:90:NVIDIA H200")

    assert run_triton(tmp_path / "both").all_hit
    assert len(os.listdir(tmp_path / "both")) == 2


def test_appending_another_products_cache_keeps_the_first_ones_model_and_kernels(image, triton_cache, tmp_path):
    shapes = {vllm_caches.H100: "0", "NVIDIA H200": "1"}
    for product, shape in shapes.items():
        vllm_caches.aot(tmp_path / product, product=product)
        targets = tkm_json("push", image, "--append", tmp_path / product, triton_cache(shapes=shape))["targets"]
    assert {target.get("product") for target in targets} == {*shapes, None}
    tkm("pull", image, tmp_path / "out", "--tree", "triton", "--gpu", f"cuda:90:{vllm_caches.H100}")
    assert run_triton(tmp_path / "out").all_hit

    for_another_image = tkm("push", image, "--append", tmp_path / product, triton_cache(shapes="1"), "--for", "app:v2")
    assert "of the tree triton for cuda:90, because their --for image was not stated" in for_another_image.stderr


def test_the_ranks_of_several_pods_are_pushed_from_one_directory(image, triton_cache, tmp_path):
    for rank in "01":
        model = vllm_caches.aot(pod := tmp_path / f"pod-{rank}")
        for directory in list(pod.glob("**/rank_0_0")):
            directory.rename(directory.with_name(f"rank_{rank}_0"))
        shutil.copytree(pod, tmp_path / "all/vllm", dirs_exist_ok=True)
        triton_cache(shapes=rank, into=tmp_path / "all/triton")

    tkm("push", image, tmp_path / "all/vllm", tmp_path / "all/triton")

    for tree in ("vllm", "triton"):
        tkm("pull", image, tmp_path / tree, "--tree", tree, "--gpu", f"cuda:90:{vllm_caches.H100}")
    assert sorted(os.listdir(tmp_path / "vllm" / model.relative_to(pod))) == ["rank_0_0", "rank_1_0"]
    assert run_triton(tmp_path / "triton").all_hit


def test_no_secret_of_vllms_is_pushed(tmp_path):
    vllm_caches.standalone(tmp_path / "vllm", env={"VLLM_API_KEY": "sk-very-secret", "K_SCALE_CONSTANT": 200})
    for format in ("tkm", "mcv"):
        tkm("push", f"oci:{tmp_path}/{format}", tmp_path / "vllm", "--format", format)
    blobs = b"".join(
        chunk for blob in tmp_path.glob("*/blobs/sha256/*") for chunk in decompressed(blob.open("rb"), 1 << 30, 1 << 20)
    )
    assert blobs.count(b"K_SCALE_CONSTANT") == 2
    assert b"sk-very-secret" not in blobs


def test_ninja_has_no_work_after_push_and_pull(image, tmp_path):
    def ninja():
        return subprocess.check_output(["ninja", "-C", workspace], text=True)

    needs(shutil.which("ninja"), "Debian's package ninja-build")
    (workspace := tmp_path / "workspace").mkdir()
    (tmp_path / "kernel.cu").write_text("kernel")
    rule = "rule copy\n  command = cp $in $out # -gencode=arch=compute_90a,code=sm_90a\n"
    (workspace / "build.ninja").write_text(f"{rule}build a.o: copy {tmp_path}/kernel.cu\nbuild b.o: copy a.o\n")
    assert "no work" not in ninja()
    times = {path.name: path.stat().st_mtime_ns for path in workspace.iterdir()}

    (tree,) = tkm_json("push", image, "--opaque", f"flashinfer:FLASHINFER_WORKSPACE_BASE={workspace}")["trees"]
    assert (tree["path"], tree["target"]["arch"]) == (str(workspace), "90")
    shutil.rmtree(workspace)
    assert "FLASHINFER_WORKSPACE_BASE=" in tkm("pull", image, workspace).stdout

    assert {path.name: path.stat().st_mtime_ns for path in workspace.iterdir()} == times
    assert "no work to do" in ninja()
    assert f"was captured at {workspace}" in tkm("pull", image, tmp_path / "elsewhere").stderr


def test_an_opaque_tree_takes_a_declared_target_or_that_of_its_companions(image, triton_cache, tmp_path):
    (tmp_path / "extra").mkdir()
    (tmp_path / "extra/table").write_text("1")
    opaque = "--opaque", f"extra:EXTRA={tmp_path}/extra"
    assert "--target" in tkm("push", image, *opaque, status=1).stderr
    assert "NAME:VAR=DIR" in tkm("push", image, "--opaque", tmp_path / "extra", status=2).stderr
    assert tkm_json("push", image, *opaque, "--target", "hip:gfx90a")["targets"][0]["arch"] == "gfx90a"
    assert {tree["target"]["arch"] for tree in tkm_json("push", image, triton_cache(), *opaque)["trees"]} == {"90"}


def test_push_finds_the_usual_caches(image, triton_cache, tmp_path):
    unset = dict.fromkeys(("TRITON_CACHE_DIR", "TRITON_HOME", "VLLM_CACHE_ROOT", "XDG_CACHE_HOME"), "")
    env = unset | {"HOME": str(tmp_path), "TORCHINDUCTOR_CACHE_DIR": os.devnull}
    assert f"{tmp_path}/.triton/cache" in tkm("push", image, env=env, status=1).stderr
    triton_cache(into=tmp_path / ".triton/cache")
    vllm_caches.standalone(tmp_path / ".cache/vllm")

    tkm("push", image, env=env)

    pulled = tkm_json("pull", image, tmp_path / "out", "--gpu", "cuda:90")
    assert {tree["location"] for tree in pulled["trees"]} == {f"{tmp_path}/out/triton", f"{tmp_path}/out/vllm"}
    assert run_triton(tmp_path / "out/triton").all_hit


def test_check_fails_unless_every_tree_fits_every_gpu(image, triton_cache, tmp_path):
    vllm_caches.standalone(tmp_path / "vllm")
    tkm("push", image, triton_cache(), tmp_path / "vllm")
    h100, h200 = "cuda:90:NVIDIA H100 80GB HBM3", "cuda:90:NVIDIA H200"
    assert tkm_json("check", image, "--gpu", h100)["fits"]
    tkm("check", image, "--gpu", h200, "--tree", "triton")

    results = tkm_json("check", image, "--gpu", h100, "--gpu", h200, status=6)["results"]

    assert [each["fits"] for each in results] == [True, True, True, False]
    assert "another product" in results[3]["reason"]


def test_a_pull_into_a_used_cache_joins_indexes_mends_what_was_cut_short_and_tells_of_the_rest(image, tmp_path):
    shipped = vllm_caches.standalone(tmp_path / "shipped")
    used = vllm_caches.standalone(tmp_path / "used", arch=80, env={"A": "mine"})
    own = used / "artifact_compile_range_1_2048_subgraph_1"
    own.rename(own.with_name("artifact_own"))
    index = (used / "vllm_compile_cache.py").read_text()
    (used / "vllm_compile_cache.py").write_text(index.replace(own.name, "artifact_own").replace("2048), 1", "2048), 9"))
    own.write_bytes((shipped / own.name).read_bytes()[:10])
    tkm("push", image, tmp_path / "shipped")

    assert "kept 1 files that differ" in tkm("pull", image, tmp_path / "used").stderr

    assert [path.parent == used and path.exists() for path in vllm_caches.paths_named_in(tmp_path / "used")] == [
        True
    ] * 3
    assert own.read_bytes() == (shipped / own.name).read_bytes()
    assert "mine" in (used / "cache_key_factors.json").read_text()


def test_triton_and_inductor_in_one_directory_are_two_trees_and_what_is_found_empty_is_passed_over(
    image, triton_cache, tmp_path
):
    (both := triton_cache()).joinpath("fxgraph/aa/faa").mkdir(parents=True)
    (both / "fxgraph/aa/faa/1").write_bytes(vllm_caches.compiled_for())
    (tmp_path / "vllm/torch_compile_cache").mkdir(parents=True)
    for name in "ab":
        (tmp_path / "vllm" / name).write_text("twins")
    assert {tree["name"]: tree["kernels"] or tree["files"] for tree in tkm_json("push", image, both)["trees"]} == {
        "inductor": 1,
        "triton": 2,
    }

    env = {"TRITON_CACHE_DIR": str(both), "VLLM_CACHE_ROOT": f"{tmp_path}/vllm"}
    assert [
        tree["name"] for tree in tkm_json("push", image, f"--opaque=extra:EXTRA={tmp_path}/vllm", env=env)["trees"]
    ] == ["extra", "triton"]
    tkm("pull", image, tmp_path / "out")
    assert (tmp_path / "out/extra/a").stat().st_nlink == 1


def test_tritons_entries_in_the_root_of_vllms_cache_are_a_tree_too(triton_cache):
    vllm_caches.standalone(both := triton_cache())
    assert [tree["name"] for tree in tkm_json("inspect", both)["trees"]] == ["vllm", "triton"]
