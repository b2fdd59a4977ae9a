"""The helper's steps, on directories in place of volumes."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from harness.fakes.clouds import HOSTS
from harness.fakes.container import Container
from harness.faults.hosted_registries import Harbor, Quay
from harness.faults.proxy import FaultProxy
from harness.servers.private_registry import auth
from harness.servers.registry import crane, layers_of
from harness.servers.signing import PASSWORD
from harness.workloads import EXTENSION, NEW_SHAPE, run_triton, tkm, tkm_json, torch_python
from tkm._config import Config
from tkm.api import BuildSpec
from tkm.pods.build_pods import BuildPods
from tkm.pods.helper import Helper
from tkm.testing import eventually


class Pod:
    def __init__(self, home):
        self.home, self.triton = home, home / "triton"
        for name in ("scratch", "triton", "vllm"):
            (home / name).mkdir(parents=True)

    def helper(self, step, status=0, env=None, **plan):
        trees = {"triton": "TRITON_CACHE_DIR", "vllm": "VLLM_CACHE_ROOT"}
        places = [
            {"tree": tree, "env": env, "directory": (at := f"{self.home}/{tree}"), "location": at}
            for tree, env in trees.items()
        ]
        plan |= {"step": step, "places": places, "files": str(self.home), "outcome": f"{self.home}/outcome"}
        command = [sys.executable, "-m", "tkm.helper"]
        env = os.environ | (env or {}) | {"TKM_PLAN": json.dumps(plan)}
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        assert (done.returncode, done.stderr) == (status, "")
        return json.loads((self.home / "outcome").read_text())


@pytest.mark.slow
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
    assert second.helper("check")["compilations"] == {}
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


def push_part(pod, cache, image, **plan):
    cache(into=pod.triton)
    pod.helper("pack")
    return pod.helper("push", image=image, **plan)["digest"]


@pytest.mark.slow
@pytest.mark.parametrize("will_be_signed", [False, True])
def test_a_large_build_sends_only_what_it_adds_and_keeps_nothing_that_it_has_lost(
    image, triton_cache, tmp_path, will_be_signed
):
    next((cache := triton_cache()).glob("*/*.ttir")).write_bytes(bytes(17 << 20))

    def build(name):
        pod, copy = Pod(tmp_path / name), lambda into: shutil.copytree(cache, into, dirs_exist_ok=True)
        pod.helper("publish", image=image, digests=[push_part(pod, copy, image, willBeSigned=will_be_signed)])
        tkm("pull", image, pulled := tmp_path / f"{name}-pulled")
        assert sorted(os.listdir(pulled)) == sorted(os.listdir(cache))
        return layers_of(image)[1]

    (first,), before = build("first"), set(cache.iterdir())
    run_triton(cache, shapes=NEW_SHAPE)
    assert build("more")[:-1] == [first]
    shutil.rmtree(*set(cache.iterdir()) - before)
    assert build("less") == [first]


@pytest.mark.slow
def test_on_quay_a_part_lasts_until_it_is_published(registry_proxy, repository, triton_cache, tmp_path):
    quay, image = registry_proxy.inject(Quay(), times=None), f"{registry_proxy.address}/{repository}:v1"
    digests = [
        push_part(Pod(tmp_path / name), partial(triton_cache, gpu), image, targetName=name)
        for name, gpu in {"nvidia": "cuda:90", "amd": "hip:gfx942"}.items()
    ]
    quay.pass_an_hour()

    for run in ("first", "after-its-pod-was-lost"):
        published = Pod(tmp_path / run).helper("publish", image=image, digests=digests)
        assert quay.tags == {"v1": published["digest"]}
    quay.pass_an_hour()
    assert "is gone" in Pod(tmp_path / "late").helper("publish", status=1, image=image, digests=digests)["message"]


@pytest.mark.slow
def test_harbor_serves_a_part_to_its_proof_and_no_cluster_trusts_it(
    distribution, repository, triton_cache, cosign, tmp_path
):
    with FaultProxy(f"http://{distribution}") as proxy:
        proxy.inject(Harbor(), times=None)
        image = f"{proxy.address}/{repository}:v1"
        digest = push_part(Pod(tmp_path / "first"), triton_cache, image, willBeSigned=True)
        assert Pod(tmp_path / "proof").helper("deliver", image=f"{image}@{digest}", required=True)["trees"]
        tkm("verify", f"{image}@{digest}", "--key", cosign.public(), status=7)

        ((last := Pod(tmp_path / "last")).home / "key").mkdir()
        shutil.copy(cosign.key(), last.home / "key/cosign.key")
        (last.home / "key/cosign.password").write_text(PASSWORD)
        last.helper("publish", image=image, digests=[digest])

        tkm("pull", image, tmp_path / "out", "--key", cosign.public())
        assert [tag for tag in crane("ls", image.removesuffix(":v1")).split() if "sha256-" not in tag] == ["v1"]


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


@pytest.mark.parametrize(
    "way", ["irsa", *(pytest.param(way, marks=pytest.mark.slow) for way in HOSTS if way != "irsa")]
)
def test_a_build_and_an_init_container_use_their_pods_cloud_identity(clouds, way, repository, triton_cache, tmp_path):
    reach = {"ca": clouds.ca_file.read_text()}
    common = {"image": f"{HOSTS[way]}/{repository}:v1", "reach": reach}
    triton_cache(into=(first := Pod(tmp_path / "first")).triton)
    first.helper("pack")
    digest = first.helper("push", env=clouds.env(way), **common)["digest"]
    Pod(tmp_path / "last").helper("publish", env=clouds.env(way), digests=[digest], **common)

    pod = Pod(tmp_path / "pod")
    assert pod.helper("deliver", env=clouds.env(way, "puller"), **common)["trees"] == ["triton"]
    assert clouds.logins == ["pusher", "pusher", "puller"]


class BuildPod:
    """The real spec of a build's pod, with a directory for each volume. Its containers run here, in turn."""

    def __init__(self, home, template):
        self.home, self.spec = home, template["spec"]
        self.containers = {each["name"]: each for each in (*self.spec["initContainers"], *self.spec["containers"])}

    def container(self, name):
        """Each has a home and a temporary directory of its own."""
        mounts = {}
        for mount in self.containers[name]["volumeMounts"]:
            source = self.home / "volumes" / mount["name"] / mount.get("subPath", "")
            source.mkdir(parents=True, exist_ok=True)
            mounts[mount["mountPath"].replace("/var/run/", "/var/cache/run/")] = source
        variables = {each["name"]: each["value"] for each in self.containers[name]["env"]}
        if plan := variables.get("TKM_PLAN"):
            plan = json.loads(plan.replace("$$", "$").replace("/var/run/", "/var/cache/run/"))
            variables["TKM_PLAN"] = json.dumps(plan | {"files": "/var/cache/run/tkm", "outcome": "/tmp/outcome"})
            variables["TMPDIR"] = "/tmp"
        return Container(self.home / name, variables, mounts)

    def helper(self, name):
        return json.loads(self.container(name).run(sys.executable, "-m", "tkm.helper").stdout.splitlines()[-1])


@pytest.mark.slow
async def test_a_build_captures_and_proves_every_row_and_notices_what_no_row_covers(image, home):
    def compile_c(directory, name):
        return f"mkdir -p {directory} && echo 'int x;' | g++ -shared -x c++ - -o {directory}/{name}"

    workload = {"name": "main", "image": "example.com/app:v1"}
    spec = BuildSpec(template={"spec": {"containers": [workload]}}, targets=[{"name": "a"}], output={"image": image})
    config = Config.model_validate({"caches": {"acme": {"env": "ACME_CACHE", "compiled": ["*.so"]}}})
    pods = BuildPods(spec, Helper.like_this_process("tkm", config), {})
    extension = f"{torch_python()} -P {EXTENSION} doubling"
    strays = compile_c("~/.cache/secret-jit/a", "a.so"), compile_c("$TMPDIR/jit", "b")

    first = BuildPod(home / "first", pods.compiling(spec.targets[0]))
    first.container("main").run("sh", "-ec", strays[1])
    with pytest.raises(AssertionError, match=r"NothingCompiled.*it compiled 1 files in /var/cache/tkm/tmp/jit"):
        first.helper("tkm-pack")
    first.container("main").run("sh", "-ec", f"{extension}; {compile_c('$ACME_CACHE', 'first.so')}")
    assert first.helper("tkm-pack")["owner"] == [os.getuid(), os.getgid()]
    digest = first.helper("tkm-push")["digest"]

    second = BuildPod(home / "second", pods.proving(spec.targets[0], digest))
    assert second.helper("tkm-cache")["trees"] == ["torch-extensions", "acme"]
    watcher = second.container("tkm-watch")
    with subprocess.Popen(watcher.command(sys.executable, "-m", "tkm.helper"), env=watcher.environment()) as process:
        try:
            await eventually((home / "second/volumes/tkm-helper-scratch/watch.sock").exists)
            assert "ended at once" in second.helper("tkm-check")["unseen"]
            script = "; ".join([extension, compile_c("$ACME_CACHE", "second.so"), *strays])
            assert '"hits": 1' in second.container("main").run("sh", "-ec", script).stdout
            checked = second.helper("tkm-check")
        finally:
            process.terminate()

    assert [(each["name"], each["cause"]) for each in checked["compilations"]["misses"]] == [
        ("acme/second", "NewModule")
    ]
    # The host's own files are in sight here, and other processes may have compiled there meanwhile.
    outside = {each["path"]: each["files"] for each in checked["outside"]}
    assert {path: files for path, files in outside.items() if "jit" in path or path.startswith("/var/cache")} == {
        f"{Path.home()}/.cache/secret-jit": 1,
        "/var/cache/tkm/tmp/jit": 1,
    }
    assert "unseen" not in checked


def test_two_targets_of_one_architecture_are_published_with_the_modules_of_both(image, tmp_path):
    digests = []
    for name in ("first", "second"):
        (module := tmp_path / name / "sm90a" / name).mkdir(parents=True)
        (module / f"{name}.so").write_text("library")
        digests.append(tkm_json("push", f"{image}-{name}", env={"TVM_FFI_CACHE_DIR": str(tmp_path / name)})["digest"])
    Pod(tmp_path / "last").helper("publish", image=image, digests=digests)
    (tree,) = tkm_json("pull", image, tmp_path / "out")["trees"]
    assert (sorted(os.listdir(tmp_path / "out/sm90a")), tree["files"]) == (["first", "second"], 2)
    assert tree["path"] == f"{tmp_path}/first"


@pytest.mark.slow
@pytest.mark.parametrize("private", ["basic", "token"], indirect=True)
def test_the_preflight_finds_what_would_fail_after_the_gpu_runs(private, repository, cosign, tmp_path):
    pod = Pod(tmp_path)
    plan = {"image": f"{private.host}/{repository}:v1", "reach": {"ca": private.ca_file.read_text()}}

    def mount(directory, name, content):
        (tmp_path / directory).mkdir(parents=True, exist_ok=True)
        (tmp_path / directory / name).write_text(content)

    def login(directory, host, entry):
        mount(directory, ".dockerconfigjson", json.dumps({"auths": {host: entry}}))

    def problem():
        return pod.helper("preflight", status=1, **plan)["message"]

    mount("key", "key.pem", "")
    assert "no key named cosign.key" in problem()
    mount("key", "cosign.key", Path(cosign.key()).read_text())
    assert "cosign.password" in problem()
    mount("key", "cosign.password", PASSWORD)
    login("logins/0", "other.example.com", auth())
    assert "output.pushSecret has no entry that matches" in problem()
    login("logins/0", private.host, auth("wr0ng"))
    assert pod.helper("preflight", status=1, **plan)["reason"] == "AccessDenied"
    login("logins/0", private.host, auth())
    mount("pull-login", "password", "")
    assert "output.pullSecret is not a Docker-config Secret" in problem()
    login("pull-login", private.host, auth())
    assert pod.helper("preflight", **plan) == {}


def test_an_init_container_takes_an_older_revision_if_only_that_fits(image, triton_cache, tmp_path):
    old, new = (f"{image}@{tkm_json('push', image, triton_cache(gpu))['digest']}" for gpu in ("hip:gfx942", "cuda:90"))
    pod = Pod(tmp_path / "pod")

    outcome = pod.helper("deliver", image=new, otherRevisions=[old], gpu="hip:gfx942")

    assert (outcome["digest"], outcome["reason"]) == (old.partition("@")[2], "OlderRevision")
    assert run_triton(pod.triton, "hip:gfx942").all_hit
