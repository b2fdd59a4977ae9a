"""The rows of the table, through the CLI."""

import json
import os
import shutil
import subprocess

import pytest

from harness.fakes import vllm_caches
from harness.needs import needs
from harness.workloads import run_extension, run_triton, tkm, tkm_json
from tkm.caches.kinds import KINDS, CacheTable
from tkm.caches.known import BUILT_IN, HEADERS
from tkm.caches.targets import host_cpu

UNSET = {row.env: "" for row in BUILT_IN if row.name != HEADERS} | {"XDG_CACHE_HOME": "", "TRITON_HOME": ""}

# Where each compiler's source puts one module, below the home or the temporary directory, and what it leaves beside it.
USUAL_FILES = {
    "torch-extensions": (".cache/torch_extensions/py312_cu130/ext/ext.so", "lock"),
    "flashinfer": (".cache/flashinfer/0.7.8/90a/cached_ops/norm/norm.so", "../tmp/norm.lock"),
    "deep-gemm": (".deep_gemm/cache/kernel.gemm.01/kernel.cubin", "../../tmp/kernel.cubin"),
    "sglang-jit": (".cache/sglang/jit/sm90a/norm/build-1/deps-2/norm.so", "../.staging-3/norm.so"),
    "tilelang": (".tilelang/cache/0.1/0123/kernel_lib.so", "../.staging/kernel_lib.so"),
    "cute-dsl": ("tmp/me/cutlass_python_cache/cute_dsl_01.mlir", "tmp.pid_1/cute_dsl_02.mlir"),
    "flash-attention": ("tmp/me/flash_attention_cute_dsl_cache/01/fwd/23.o", ".45.tmp.o"),
    "quack": ("tmp/me/quack_cache/01/23.o", "23.lock"),
    "tvm-ffi": (".cache/tvm-ffi/add_01/add.so", "lock"),
    "humming": (".humming/cache/01/kernel.cubin", "kernel_tmp.cubin"),
    "minference": (".cache/minfer/fmha_sm100/fwd/fwd.so", ".ninja_lock"),
    "cuda-driver": (".nv/ComputeCache/0/a/1b2c3d", "index.lock"),
    "cupy": (".cupy/kernel_cache/0123.cubin", "tmpab12cd34"),
    "warp": (".cache/warp/1.20.1/wp_main_01/wp_main_01.sm90.ptx", "../wp_main_02_p12_t34/wp_main_02.cu"),
    "miopen": (".cache/miopen/3.5.0/gfx942130.ukdb", "gfx942130.ukdb.lock"),
    "miopen-tuning": (".config/miopen/gfx942130.HIP.3_5_0.ufdb.txt", "gfx942130.lock"),
    "aiter": (".aiter/jit/module_norm.so", "build/lock_module_norm"),
    "flydsl": (".flydsl/cache/gemm_01/23.pkl", "23.lock"),
}


def write(path, content=b"content"):
    path = path.parent.resolve() / path.name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def files_in(directory):
    return {str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def as_user(tmp_path):
    """The variables of a user whose home is `tmp_path`, and who has set none of any compiler's."""
    (tmp_path / "tmp").mkdir()
    return UNSET | {"HOME": str(tmp_path), "TMPDIR": f"{tmp_path}/tmp", "LOGNAME": "me"}


def test_push_finds_every_row_in_its_usual_directory_and_leaves_its_debris(image, tmp_path, as_user, triton_cache):
    assert USUAL_FILES.keys() == {row.name for row in BUILT_IN if row.usual_directory} - {*KINDS, HEADERS}
    for module, debris in USUAL_FILES.values():
        write(tmp_path / module)
        write((tmp_path / module).parent / debris)
    write(tmp_path / ".ssh/id_ed25519")
    triton_cache(into=tmp_path / ".triton/cache")

    trees = {tree["name"]: tree for tree in tkm_json("push", image, env=as_user)["trees"]}
    tkm("pull", image, tmp_path / "out", "--gpu", "cuda:90")

    assert trees.keys() == {"triton", *USUAL_FILES}
    assert run_triton(tmp_path / "out").all_hit, "the main tree no longer fills the directory"
    for name, (module, _) in USUAL_FILES.items():
        (arrived,) = files_in(tmp_path / "out" / name)
        assert module.endswith(arrived)
        assert CacheTable().kind_of(name).work_behind(arrived).role == "module"
    assert {name for name, tree in trees.items() if "path" in tree} == {
        "torch-extensions",
        "flashinfer",
        "tvm-ffi",
        "minference",
    }
    assert (trees["flashinfer"]["path"], trees["flashinfer"]["subdirectory"]) == (str(tmp_path), ".cache/flashinfer")


def test_leftovers_of_other_programs_and_users_neither_fail_a_push_nor_hide_its_caches(
    image, tmp_path, as_user, triton_cache
):
    for gpu in ("cuda:90", "hip:gfx942"):
        cubin = next(triton_cache(gpu, into=tmp_path / ".triton/cache").rglob("*.cubin")).read_bytes()
    for directory in (".cache/vllm/deep_gemm", ".deep_gemm"):
        vllm_caches.deep_gemm(tmp_path / directory, cubin)
    write(tmp_path / ".cache/sglang/flashinfer/autotune/0.7.8/a.json", b"{}")
    for user in ("me", "alice"):
        write(tmp_path / f"tmp/torchinductor_{user}/precompiled_headers/a.h.gch", b"gpch+014")

    pushed = tkm("push", image, "-o", "json", env=as_user)

    trees = {tree["name"]: tree for tree in json.loads(pushed.stdout)["trees"]}
    assert trees.keys() == {"triton", "vllm", "sglang", HEADERS}
    assert (trees[HEADERS]["subdirectory"], trees[HEADERS]["files"]) == ("torchinductor_me", 1)
    assert f"skipped {tmp_path}/.deep_gemm, because it would hide {tmp_path}/.cache/vllm/deep_gemm" in pushed.stderr


def test_a_tree_without_a_row_keeps_files_whose_format_is_unknown(image, tmp_path):
    kept = {"log.json": b"{}\n{}\n", "table.pkl": b"\x80\x04N.raw", "Cargo.lock": b"[[package]]\n" * 10}
    for name, content in (kept | {"empty.so": b"", "build.lock": b"123"}).items():
        write(tmp_path / "acme" / name, content)
    tkm("push", image, f"--opaque=acme:ACME={tmp_path}/acme", "--target=cuda:90")
    tkm("pull", image, tmp_path / "out")
    assert files_in(tmp_path / "out") == kept.keys()


@pytest.mark.parametrize(
    ("tree", "path", "role"),
    [
        ("vllm", "zaya_gfx950/moe-01.so", "module"),
        ("sglang", "rust_extensions/01/_core.so", "module"),
        ("humming", "01/launcher.so", "module"),
        ("inductor", "other/library.so", "undecided"),
    ],
)
def test_a_library_that_no_pattern_expects_is_never_taken_for_a_hit(tree, path, role):
    assert CacheTable().kind_of(tree).work_behind(path).role == role


def test_a_row_from_the_configuration_is_found_and_named_in_the_variables(image, tmp_path, as_user):
    (config := tmp_path / "config.yaml").write_text(
        "caches:\n"
        "  acme: {env: ACME_CACHE, usualDirectory: ~/.acme, compiled: ['*.bin'], debris: ['*.log']}\n"
        "  tilelang: {inject: never}\n"
    )
    write(tmp_path / ".acme/a/kernel.bin")
    write(tmp_path / ".acme/a/build.log")
    assert "there is no cache in" in tkm("push", image, env=as_user, status=1).stderr
    assert "--target" in tkm("push", image, "--config", config, env=as_user, status=1).stderr

    (tree,) = tkm_json("push", image, "--target=cuda:90", env=as_user | {"TKM_CONFIG": str(config)})["trees"]

    assert (tree["name"], tree["env"], tree["files"]) == ("acme", "ACME_CACHE", 1)
    usual, configured = tkm_json("env"), tkm_json("env", "--config", config)
    assert set(usual) ^ set(configured) == {"ACME_CACHE", "TILELANG_CACHE_DIR"}
    assert "export ACME_CACHE=/var/cache/tkm/acme\n" in tkm("env", "--config", config).stdout


def test_a_stale_lock_and_a_cut_library_of_a_real_torch_extension_are_left_out(image, tmp_path):
    needs(shutil.which("ninja"), "Debian's package ninja-build")
    run_extension(cache := tmp_path / "extensions")
    shutil.copytree(cache / "doubling", cache / "cut")
    os.truncate(cache / "cut/doubling.so", 5000)
    (cache / "doubling/lock").touch()

    pushed = tkm("push", image, cache, env={"TORCH_EXTENSIONS_DIR": str(cache)})

    assert f"{cache}/doubling/lock: it is the lock of a build" in pushed.stderr
    assert f"{cache}/cut/doubling.so: it is cut short" in pushed.stderr
    assert f"cpu:{host_cpu()}" in pushed.stdout
    shutil.rmtree(cache)
    tkm("pull", image, cache)
    assert os.listdir(cache) == ["doubling"]
    assert run_extension(cache).all_hit


@pytest.mark.parametrize(
    ("built", "fits"),
    [
        ("100f", {"100": True, "103": True, "101": False, "120": False, "90": False}),
        ("103f", {"100": False, "103": True}),
        ("100a", {"100": True, "103": False}),
    ],
)
def test_code_for_a_family_fits_its_later_members(image, tmp_path, as_user, built, fits):
    module = tmp_path / f".cache/flashinfer/0.7.8/{built}/cached_ops/norm"
    write(module / "norm.so")
    write(module / "build.ninja", f"cuda_cflags = -gencode=arch=compute_{built},code=sm_{built}\n".encode())
    tkm("push", image, tmp_path / ".cache/flashinfer", env=as_user)

    results = tkm_json("check", image, *(f"--gpu=cuda:{arch}" for arch in fits), status=6)["results"]

    assert {each["gpu"]["arch"]: each["fits"] for each in results} == fits


@pytest.mark.parametrize(("gpu", "binary"), [("cuda:90", "*.cubin"), ("hip:gfx942", "*.hsaco")])
def test_a_rows_target_is_read_from_its_gpu_binaries(triton_cache, tmp_path, gpu, binary):
    real = next(triton_cache(gpu).rglob(binary))
    write(tmp_path / "tilelang/01/kernel_lib.so")
    write(tmp_path / f"tilelang/01/kernel{real.suffix}", real.read_bytes())
    (target,) = tkm_json("inspect", tmp_path / "tilelang", env={"TILELANG_CACHE_DIR": f"{tmp_path}/tilelang"})[
        "targets"
    ]
    assert f"{target['backend']}:{target['arch']}" == gpu


def test_sglangs_root_is_a_kind_whose_other_caches_reach_their_own_variables(image, triton_cache, inductor_cache):
    root = inductor_cache.with_name("root")
    cubin = next(triton_cache(into=root / "triton").rglob("*.cubin")).read_bytes()
    shutil.move(inductor_cache, root / "inductor")
    vllm_caches.deep_gemm(root / "deep_gemm", cubin)
    for path in ("nv/0/a/1b2c", "cute_aot/01.o", ".cache/flashinfer/1/90a/cached_ops/a/a.so", "gpu_p2p_access_cache_0"):
        write(root / path)
    write(root / "flashinfer/autotune/0.7.8/01.json", b"{}")

    pushed = tkm("push", image, root)
    shutil.rmtree(root)
    trees = tkm_json("pull", image, out := root.with_name("out"), "--gpu", "cuda:90")["trees"]

    assert "gpu_p2p_access_cache_0: it describes the GPUs of one machine" in pushed.stderr
    assert {tree["name"]: (tree["kind"], tree["env"]) for tree in trees} == {
        "sglang": ("sglang", "SGLANG_CACHE_DIR"),
        "inductor": ("inductor", "TORCHINDUCTOR_CACHE_DIR"),
        "cuda-driver": ("opaque", "CUDA_CACHE_PATH"),
        "flashinfer": ("opaque", "FLASHINFER_WORKSPACE_BASE"),
    }
    assert sorted(os.listdir(out / "sglang")) == ["cute_aot", "deep_gemm", "flashinfer", "triton"]
    assert run_triton(out / "sglang/triton").all_hit
    tkm("pull", image, out / "kernels", "--gpu", "cuda:90", "--tree", "triton")
    assert run_triton(out / "kernels").all_hit


def test_a_real_cubin_for_a_family_says_so(tmp_path):
    if not shutil.which("nvcc"):
        pytest.skip("it needs nvcc, which CI does not install")
    (module := tmp_path / "cache/01").mkdir(parents=True)
    (module / "kernel.cu").write_text("__global__ void nothing() {}")
    subprocess.run(["nvcc", "-cubin", "-arch=sm_100f", "kernel.cu"], cwd=module, check=True)
    (target,) = tkm_json("inspect", tmp_path / "cache", env={"HUMMING_CACHE_DIR": f"{tmp_path}/cache"})["targets"]
    assert (target["arch"], target["family"]) == ("100", True)
