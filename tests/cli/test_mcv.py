import io
import json
import shutil
import subprocess
import tarfile

import pytest

from harness.fakes import vllm_caches
from harness.fakes.images import HandMadeLayout, files_in, mcv_labels
from harness.faults.proxy import is_blob
from harness.servers.registry import crane
from harness.workloads import run_triton, tkm, tkm_json
from tkm.caches.autotuners import root_named_in
from tkm.testing import program

SAMPLES = {
    "vector-add-cache": ({"backend": "cuda", "arch": "75", "warpSize": 32, "cpuArch": "amd64"}, 9),
    "vllm-cache": ({"backend": "hip", "arch": "gfx90a", "warpSize": 64}, 82),
    "qwen-binary-cache": ({"backend": "cuda", "arch": "75", "warpSize": 32, "product": "Tesla T4"}, 32),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_mcvs_images_are_pulled_relocated_and_can_be_repacked(samples, image, tmp_path, name):
    (target, files), out = SAMPLES[name], tmp_path / "out"
    (tree,) = tkm_json("pull", f"oci:{samples}/images/{name}", out)["trees"]

    assert tree["target"] == target
    assert sum(path.is_file() for path in out.rglob("*")) == tree["files"] == files
    assert (named := vllm_caches.paths_named_in(out))
    assert all(path.is_relative_to(out) and path.exists() for path in named)

    (repacked,) = tkm_json("push", image, out)["trees"]
    assert (repacked["target"], repacked["files"]) == (target, files)
    assert repacked["packedSize"] < 19_352_784 / 50


def test_a_graph_that_was_compiled_on_a_gpu_names_the_directory_of_its_autotuners(samples, tmp_path):
    tkm("pull", f"oci:{samples}/images/qwen-binary-cache", tmp_path)
    assert root_named_in(tmp_path.rglob("artifact_*"), is_servers_root=False).startswith("/tmp/torchinductor_")


def test_the_content_wins_over_a_guessed_label(tmp_path):
    vllm_caches.standalone(tmp_path / "vllm")
    layout = HandMadeLayout(tmp_path / "image")
    image = layout.tag(layout.image(mcv_labels("vllm"), ("+gzip", files_in(tmp_path / "vllm", "io.vllm.cache"))))

    done = tkm("check", image, "--gpu", "cuda:90")

    assert "label says cuda:75, but it was compiled for cuda:90" in done.stderr
    tkm("check", image, "--gpu", "cuda:75", status=6)


def test_a_label_is_taken_with_a_warning_where_the_content_says_nothing(tmp_path):
    layout = HandMadeLayout(tmp_path)
    files = {"io.vllm.cache/torch_compile_cache/h/rank_0_0/model": b"pickle"}
    image = layout.tag(layout.image(mcv_labels("vllm", "rocm", "gfx908"), ("", files)))
    assert "mcv may have guessed" in tkm("check", image, "--gpu", "hip:gfx908").stderr
    layout.tag(layout.image({"cache.vllm.image/summary": "null"}, ("", files)))
    assert "neither" in tkm("inspect", image, status=1).stderr


def test_layers_of_every_codec_with_whiteouts_in_a_buildx_index(
    triton_cache, image, registry_proxy, repository, tmp_path
):
    cuda, hip = (files_in(triton_cache(gpu), "io.triton.cache") for gpu in ("cuda:90", "hip:gfx942"))
    whiteouts = {f"io.triton.cache/.wh.{path.split('/')[1]}": b"" for path in hip}
    layout = HandMadeLayout(tmp_path / "image")
    cache = layout.image(mcv_labels("triton", arch="90"), ("", hip), ("+gzip", cuda), ("+zstd", whiteouts))
    attestation = layout.image(mcv_labels("triton"), ("", {})) | {
        "platform": {"os": "unknown", "architecture": "unknown"}
    }
    layout.tag(layout.index(attestation, cache))
    crane("push", layout.path, image)

    done = tkm("pull", f"{registry_proxy.address}/{repository}:v1", tmp_path / "out")

    assert (done.stderr, len(list((tmp_path / "out").iterdir()))) == ("", 2)
    assert run_triton(tmp_path / "out").all_hit
    blobs = [exchange.path for exchange in registry_proxy.seen if is_blob(exchange)]
    assert len(blobs) == len(set(blobs)) == 4


@pytest.mark.parametrize("name", SAMPLES)
def test_what_is_written_in_mcvs_format_is_laid_out_and_labelled_as_its_own(samples, image, tmp_path, name):
    def exported(reference):
        archive = subprocess.check_output([program("crane"), "export", reference, "-"])
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            listing = next(json.load(tar.extractfile(each)) for each in tar if each.name.endswith("/manifest.json"))
            files = {each.name for each in tar if each.isreg()}
        return files, listing, json.loads(crane("config", reference))["config"]["Labels"]

    crane("push", samples / "images" / name, f"{image}-theirs")
    tkm("pull", f"{image}-theirs", tmp_path / "out")
    tkm("push", image, tmp_path / "out", "--format", "mcv")

    (files, listing, labels), (their_files, their_listing, their_labels) = exported(image), exported(f"{image}-theirs")
    assert files == their_files
    ((kind, (entry,)),), (their_entry,) = listing.items(), *their_listing.values()
    assert entry.keys() == their_entry.keys() - {"dummy_key"}
    assert labels.keys() == their_labels.keys() - {"org.opencontainers.image.title"}
    differing = {name for name in labels if labels[name] != their_labels[name]}
    assert differing <= {f"cache.{kind}.image/summary", f"cache.{kind}.image/cache-size-bytes"}


def test_triton_hits_after_a_round_trip_in_mcvs_format(image, triton_cache, inductor_cache, tmp_path):
    assert "and not inductor" in tkm("push", image, inductor_cache, "--format=mcv", status=1).stderr
    sources = triton_cache(), triton_cache("hip:gfx942")
    pushed = tkm_json("push", image, *sources, "--format=mcv")
    assert len(pushed["targets"]) == 2
    assert sorted(pushed["trees"], key=str) == sorted(tkm_json("inspect", image)["trees"], key=str)
    assert "cannot append" in tkm("push", image, sources[0], "--append", status=1).stderr
    for source in sources:
        shutil.rmtree(source)
    tkm("pull", image, tmp_path / "out", "--gpu", "cuda:90", "--gpu", "hip:gfx942")
    assert run_triton(tmp_path / "out").all_hit
