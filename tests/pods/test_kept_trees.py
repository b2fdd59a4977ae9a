"""What the webhook gives a pod that learns, and what it leaves alone."""

import pytest

from tests.pods.test_injection import CACHE, GPU, injected, mounts, variables
from tkm.api import TritonKernelCache

LEARNS = {"cache": TritonKernelCache.model_validate({"metadata": {}, "spec": {"learn": {}}}), "shipped": None}
CLAIM, EMPTY = {"persistentVolumeClaim": {"claimName": "c"}}, {"emptyDir": {}}


def with_volume(path, source=CLAIM, env=(), spec=(), options=LEARNS, **container):
    """Returns the variables that TKM has not set, the container, and the warnings."""
    stated = [{"name": name, "value": value} for name, value in dict(env).items()]
    container |= {"env": stated, "volumeMounts": [{"name": "own", "mountPath": path}]}
    after, warnings = injected(container, spec={"volumes": [{"name": "own", **source}], **dict(spec)}, **options)
    (usual,), (served,) = injected({}, **options)[0]["containers"], after["containers"]
    return variables(usual).keys() - variables(served).keys(), served, warnings


@pytest.mark.parametrize("path", ["/root/.cache", "/home/app/.cache", "/.cache"])
def test_a_claim_at_the_users_cache_directory_keeps_what_lies_there(path):
    unset, _, (warning,) = with_volume(path)
    assert {"VLLM_CACHE_ROOT", "TORCH_EXTENSIONS_DIR", "FLASHINFER_WORKSPACE_BASE", "DG_JIT_CACHE_DIR"} < unset
    assert not unset & {"TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"}
    assert warning.startswith("c0 keeps vllm, sglang, torch-extensions, flashinfer, ")


def test_a_servers_root_inside_a_host_path_is_not_mounted_over_and_keeps_what_the_server_puts_there():
    own = {"hostPath": {"path": "/cache"}}, {"VLLM_CACHE_ROOT": "/var/cache/vllm/root"}
    unset, container, _ = with_volume("/var/cache/vllm", *own, image="vllm/vllm-openai")
    assert "/var/cache/vllm/root" not in mounts(container)
    assert {"TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"} < unset
    assert variables(container)["DG_JIT_CACHE_DIR"] == "/var/cache/vllm/root/deep_gemm"


@pytest.mark.parametrize(
    ("path", "source"),
    [("/root/.cache/huggingface", CLAIM), ("/home/data", CLAIM), ("/root/.cache", EMPTY), ("/tmp", EMPTY)],
)
def test_a_volume_that_holds_no_cache_from_before_changes_nothing(path, source):
    assert with_volume(path, source)[::2] == (set(), [])


def test_what_an_init_container_may_have_filled_is_kept_and_a_tree_of_the_image_is_still_delivered():
    init = {"initContainers": [{"name": "restore", "volumeMounts": [{"name": "own", "mountPath": "/to"}]}]}
    assert "TRITON_CACHE_DIR" in with_volume("/root/.triton", EMPTY, spec=init)[0]
    assert with_volume("/root/.triton", options={"cache": CACHE})[::2] == (set(), [])


@pytest.mark.parametrize(("context", "user"), [({}, "root"), ({"runAsUser": 1234}, "uid_1234")])
def test_a_pod_that_learns_gets_a_mount_for_inductors_headers_and_keeps_its_tmpdir(context, user):
    (container,) = injected({"securityContext": context}, **LEARNS)[0]["containers"]
    assert (f"/tmp/torchinductor_{user}" in mounts(container), "TMPDIR" in variables(container)) == (True, False)


def test_a_directory_that_the_pod_names_is_learned_unless_a_mount_could_hide_what_the_image_has_there():
    _, container, (warning,) = with_volume(
        "/data", env={"NUMBA_CACHE_DIR": "/tmp/numba", "FLASHINFER_WORKSPACE_BASE": "/fi"}
    )
    assert ("/tmp/numba" in mounts(container), "c0 learns no flashinfer cache" in warning) == (True, True)


def test_an_inductor_cache_that_the_image_has_is_not_hidden_by_the_mount_for_headers():
    (container,) = injected({}, keep_env="TORCHINDUCTOR_CACHE_DIR", **LEARNS)[0]["containers"]
    assert "/tmp/torchinductor_root" not in mounts(container)


def test_containers_that_learn_share_no_volume():
    spec, _ = injected(GPU, spec={"initContainers": [{"name": "warm-up", **GPU}]}, **LEARNS)
    one, other = (set(mounts(each).values()) for each in (*spec["containers"], *spec["initContainers"]))
    assert (len(one), len(other), one & other) == (4, 4, set())
