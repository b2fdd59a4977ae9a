import contextlib
import json
import os
import pty
import shutil
import signal
import subprocess
import sys

import pytest

from harness.faults.proxy import Gate, corrupt, is_blob
from harness.servers.registry import crane
from harness.workloads import NEW_SHAPE, run_triton, tkm, tkm_json
from tkm.testing import eventually


def snapshot(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.parametrize(("gpu", "flags"), [("cuda:90", ()), ("hip:gfx942", ("--strip",))])
def test_a_pulled_cache_hits_where_a_copy_does_not(image, triton_cache, tmp_path, gpu, flags):
    source = triton_cache(gpu)
    destination = tmp_path / "ядра 内核/my cache"
    tkm("push", image, source, *flags)
    assert run_triton(source, gpu, "0").hits == 0
    shutil.rmtree(source)

    assert f"TRITON_CACHE_DIR='{destination}'" in tkm("pull", image, destination).stdout
    assert run_triton(destination, gpu).all_hit
    assert bool(list(destination.glob("*/*.ttir"))) == (not flags)


def test_without_times_the_digest_depends_on_the_content_alone(image, triton_cache, tmp_path):
    one, other = triton_cache(), triton_cache()
    for path in other.rglob("*"):
        os.utime(path, (1, 1))
        path.chmod(path.stat().st_mode & 0o700)
    untimed = "--no-record-times"
    digest = tkm_json("push", image, one, untimed)["digest"]
    assert tkm_json("push", image, one, untimed)["digest"] == digest == crane("digest", image)
    assert tkm_json("push", f"oci:{tmp_path}/layout", other, untimed)["digest"] == digest
    tkm("pull", image, tmp_path / "pulled")
    assert tkm_json("push", image, tmp_path / "pulled", untimed)["digest"] == digest


def test_a_push_with_no_flags_records_the_compile_time_and_has_the_same_layers(image, tmp_path):
    run_triton(tmp_path / "cache")

    def pushed(*flags):
        (tree,) = tkm_json("push", image, tmp_path / "cache", *flags)["trees"]
        (entry,) = json.loads(crane("manifest", image))["manifests"]
        layers = json.loads(crane("manifest", f"{image}@{entry['digest']}"))["layers"]
        return tree.get("kernelMilliseconds", 0) > 0, [layer["digest"] for layer in layers]

    (is_timed, layers), untimed = pushed(), pushed("--no-record-times")
    assert (is_timed, untimed) == (True, (False, layers))


def test_other_tools_can_check_and_move_an_image(image, triton_cache, tmp_path):
    digest = tkm_json("push", f"oci:{tmp_path}/layout:v1", triton_cache("cuda:90"), triton_cache("hip:gfx942"))[
        "digest"
    ]
    crane("push", tmp_path / "layout", image)
    for manifest in json.loads(crane("manifest", image))["manifests"]:
        assert manifest["annotations"]["io.tkm.format"] == "1"
    crane("copy", image, f"{image}-copy")

    described = tkm_json("inspect", f"{image}-copy")
    assert described["digest"] == digest
    assert described["targets"] == [
        {"backend": "cuda", "arch": "90", "warpSize": 32},
        {"backend": "hip", "arch": "gfx942", "warpSize": 64},
    ]


def test_inspect_lists_a_directorys_kernels(triton_cache):
    (tree,) = tkm_json("inspect", cache := triton_cache())["trees"]
    assert (tree["kernels"], tree["entries"]) == (2, [{"role": "kernel", "name": "matmul", "count": 2}])
    assert tree["versions"][0].startswith("triton 3.")
    assert "cuda:90" in tkm("inspect", cache).stdout


def test_several_targets_need_a_gpu_that_fits(image, triton_cache, tmp_path):
    tkm("push", image, triton_cache("cuda:90"), triton_cache("hip:gfx942"))
    assert "another architecture" in tkm("pull", image, tmp_path / "out", "--gpu", "cuda:80", status=6).stderr
    assert not (tmp_path / "out").exists()

    tkm("pull", image, tmp_path / "out", "--gpu", "hip:gfx942", "--mount-path", tmp_path / "mounted")
    assert not list((tmp_path / "out").glob("*/*.cubin"))
    assert run_triton((tmp_path / "out").rename(tmp_path / "mounted"), "hip:gfx942").all_hit


def test_a_pull_into_a_used_cache_keeps_what_is_there(image, triton_cache, tmp_path):
    tkm("push", image, triton_cache())
    run_triton(used := tmp_path / "used", shapes=f"0,{NEW_SHAPE}")
    before = snapshot(used)
    tkm("pull", image, used)
    assert before.items() <= snapshot(used).items()
    assert run_triton(used, shapes=f"0,1,{NEW_SHAPE}").all_hit


async def test_a_refused_or_interrupted_pull_leaves_the_destination_as_it_was(
    image, repository, registry_proxy, triton_cache
):
    tkm("push", image, triton_cache())
    used = triton_cache("hip:gfx942")
    proxied = f"{registry_proxy.address}/{repository}:v1"
    before = snapshot(used)

    registry_proxy.inject(corrupt, is_blob)
    assert "is damaged" in tkm("pull", proxied, used, status=1).stderr
    assert snapshot(used) == before

    for number in (signal.SIGINT, signal.SIGTERM):
        gate = registry_proxy.inject(Gate(), is_blob)
        heeding = "env", "--default-signal=INT"  # a shell's background jobs inherit an ignored one
        with subprocess.Popen(
            [*heeding, sys.executable, "-m", "tkm.cli", "pull", proxied, used], stderr=subprocess.PIPE
        ) as pull:
            await eventually(lambda gate=gate: gate.waiting)
            pull.send_signal(number)
            assert (pull.stderr.read(), pull.wait()) == (b"tkm: interrupted\n", 130)
        assert snapshot(used) == before


def test_bad_input_is_named_with_the_way_out(image, registry, triton_cache, tmp_path):
    cache = triton_cache(into=tmp_path / "parent/cache")
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/todo.txt").touch()
    crane("append", "--oci-empty-base", "-f", os.devnull, "-t", f"{registry}/plain:v1")
    cases = [
        (("push", image, tmp_path / "absent"), 1, "absent does not exist"),
        (("push", image, tmp_path / "empty"), 1, "empty is empty: run the workload"),
        (("push", image, tmp_path / "notes"), 1, "notes holds no cache"),
        (("push", image, cache.parent), 1, f"but {cache} is"),
        (("push", image, next(cache.iterdir())), 1, f"but {cache} is"),
        (("push", image, cache, triton_cache()), 1, "both hold the tree triton for cuda:90"),
        (("push", f"oci:{tmp_path}/notes", cache), 2, "is not an OCI layout"),
        (("push", cache, image), 2, "the reference comes first"),
        (("pull", tmp_path / "out", image), 2, "the reference comes first"),
        (("push", tmp_path / "layout", cache), 2, "for a directory, write oci:"),
        (("pull", image, tmp_path / "out"), 3, "does not exist"),
        (("pull", f"{registry}/plain:v1", tmp_path / "out"), 1, "is not a cache image"),
        (("inspect", "mistyped-directory"), 1, "mistyped-directory does not exist"),
    ]
    for arguments, status, complaint in cases:
        assert complaint in tkm(*arguments, status=status).stderr


def test_a_pull_into_a_cache_that_was_moved_makes_it_hit_again(triton_cache, tmp_path):
    tkm("push", f"oci:{tmp_path}/image", triton_cache())
    tkm("pull", f"oci:{tmp_path}/image", tmp_path / "before")
    (tmp_path / "before").rename(tmp_path / "after")

    tkm("pull", f"oci:{tmp_path}/image", tmp_path / "after")

    assert run_triton(tmp_path / "after").all_hit


def test_an_empty_argument_is_not_the_current_directory(tmp_path):
    assert "it is empty" in tkm("pull", "oci:image", "", status=2, cwd=tmp_path).stderr


def test_progress_is_shown_on_a_terminal_alone(triton_cache, tmp_path):
    def on_terminal(*arguments):
        screen, terminal = pty.openpty()
        command, shown = [sys.executable, "-m", "tkm.cli", *arguments], b""
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal, env=os.environ | {"TERM": "xterm"}):
            os.close(terminal)
            with open(screen, "rb", buffering=0) as file, contextlib.suppress(OSError):  # Linux's way to end it
                while chunk := file.read(4096):
                    shown += chunk
        return shown.decode()

    image = f"oci:{tmp_path}/image"
    assert "Pushing" in on_terminal("push", image, triton_cache())
    assert "Pulling" in on_terminal("pull", image, tmp_path / "one")
    assert tkm("pull", image, tmp_path / "other").stderr == ""
