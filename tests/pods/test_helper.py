"""The helper's steps, on directories in place of volumes."""

import json
import os
import subprocess
import sys

import pytest

from harness.signing import PASSWORD
from harness.workloads import NEW_SHAPE, run_triton, tkm, tkm_json


class Pod:
    def __init__(self, home):
        self.home, self.triton = home, home / "triton"
        for name in ("scratch", "triton", "vllm"):
            (home / name).mkdir(parents=True)

    def helper(self, step, status=0, **plan):
        trees = {"triton": "TRITON_CACHE_DIR", "vllm": "VLLM_CACHE_ROOT"}
        places = [
            {"tree": tree, "env": env, "directory": (at := f"{self.home}/{tree}"), "location": at}
            for tree, env in trees.items()
        ]
        plan |= {"step": step, "places": places, "files": str(self.home), "outcome": f"{self.home}/outcome"}
        command = [sys.executable, "-m", "tkm.helper"]
        env = os.environ | {"TKM_PLAN": json.dumps(plan)}
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        assert (done.returncode, done.stderr) == (status, "")
        return json.loads((self.home / "outcome").read_text())


def test_a_cache_is_packed_proved_and_only_then_published_signed(image, triton_cache, cosign, tmp_path):
    digests = []
    for gpu in ("cuda:90", "hip:gfx942"):
        first = Pod(tmp_path / gpu.replace(":", ""))
        assert first.helper("pack", status=1)["reason"] == "NothingCompiled"
        triton_cache(gpu, into=first.triton)
        first.helper("pack", builtFor="example.com/app:v1")
        pushed = first.helper("push", image=image)
        assert pushed["targets"] == [gpu]
        digests.append(pushed["digest"])
    tkm("inspect", image, status=3)

    second = Pod(tmp_path / "second")
    assert second.helper("deliver", image=f"{image}@{digests[0]}", required=True)["trees"] == ["triton"]
    assert run_triton(second.triton).all_hit
    assert second.helper("check") == {"compilations": {}}
    run_triton(second.triton, shapes=NEW_SHAPE)
    assert [(each["name"], each["cause"]) for each in second.helper("check")["compilations"]["misses"]] == [
        ("matmul", "NewShape")
    ]

    last = Pod(tmp_path / "last")
    (last.home / "key").mkdir()
    (last.home / "key/cosign.key").write_text(cosign.key().read_text())
    assert "set cosign.password" in last.helper("publish", status=1, image=image, digests=digests)["message"]
    tkm("inspect", image, status=3)
    (last.home / "key/cosign.password").write_text(f"{PASSWORD}\n")
    published = last.helper("publish", image=image, digests=digests)
    cosign.verify(image)
    described = tkm_json("inspect", image)
    assert (described["digest"], [tree["builtFor"] for tree in described["trees"]]) == (
        published["digest"],
        ["example.com/app:v1"] * 2,
    )


@pytest.mark.parametrize(("required", "status"), [(False, 0), (True, 1)])
def test_a_failed_delivery_stops_the_pod_only_if_the_cache_is_required(image, tmp_path, required, status):
    assert Pod(tmp_path).helper("deliver", status, image=image, required=required)["reason"] == "ImageNotFound"


def test_two_targets_of_one_architecture_are_published_with_the_kernels_of_both(image, triton_cache, tmp_path):
    digests = []
    for shapes in ("0,1", NEW_SHAPE):
        triton_cache(shapes=shapes, into=(pod := Pod(tmp_path / shapes)).triton)
        pod.helper("pack")
        digests.append(pod.helper("push", image=image)["digest"])
    Pod(tmp_path / "last").helper("publish", image=image, digests=digests)
    tkm("pull", image, tmp_path / "out")
    assert run_triton(tmp_path / "out", shapes=f"0,1,{NEW_SHAPE}").all_hit
