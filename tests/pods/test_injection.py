import copy
import json

import pytest

from tkm.api import TritonKernelCache
from tkm.api.delivery import DeliverySpec, Revision, ranked_by_image
from tkm.caches.known import BUILT_IN
from tkm.pods.helper import Helper
from tkm.pods.injection import PodOptions, inject
from tkm.pods.plans import Reach
from tkm.runtime import Denied
from tkm.runtime._admission import json_patch

GPU = {"resources": {"limits": {"nvidia.com/gpu": "1"}}}
TREES = [{"name": "flashinfer", "env": "FLASHINFER_WORKSPACE_BASE", "path": "/opt/fi"}]
CACHE = TritonKernelCache.model_validate(
    {
        "metadata": {"name": "c", "namespace": "n"},
        "spec": {"cacheImage": "x", "trees": TREES, "imagePullSecrets": [{"name": "s"}]},
    }
)


def revision(digit, built_for):
    tree = {"name": "triton", "kind": "triton", "env": "X", "builtFor": built_for}
    variant = {"target": {"backend": "cuda", "arch": "90"}, "tree": tree, "layers": [], "prefix": ""}
    return {"repository": "example.com/k", "digest": f"sha256:{digit * 64}", "variants": [variant]}


DELIVERY = DeliverySpec.model_validate(
    {
        "cache": {"name": "c", "uid": "u"},
        "revisions": [revision("2", "docker.io/acme/app:v2"), revision("1", "docker.io/acme/app:v1")],
    }
)


def injected(*containers, cache=None, spec=None, shipped=DELIVERY, **annotations):
    """Checks on the way that it only adds, and that a second time changes nothing."""
    before = {"containers": [{"name": f"c{at}", "image": "acme/app:v1", **each} for at, each in enumerate(containers)]}
    before, warnings = before | (spec or {}), []
    options = PodOptions.of(
        {f"tkm.io/{key.replace('_', '-')}": value for key, value in annotations.items()}, "csi", warnings
    )
    arguments = "c", options, cache, shipped, Helper("tkm", Reach())
    warnings += inject(after := copy.deepcopy(before), *arguments)
    assert {step["op"] for step in json_patch(before, after)} <= {"add"}
    inject(again := copy.deepcopy(after), *arguments)
    assert again == after
    return after, warnings


def variables(container):
    return {each["name"]: each.get("value") for each in container.get("env", ())}


def mounts(container):
    return {each["mountPath"]: each["name"] for each in container.get("volumeMounts", ())}


def attributes(spec):
    return {volume["name"]: volume["csi"]["volumeAttributes"] for volume in spec["volumes"] if "csi" in volume}


def test_every_known_cache_has_a_variable_and_all_but_three_share_a_volume():
    spec, warnings = injected({}, cache=CACHE)
    assert (
        variables(spec["containers"][0]).items()
        >= {
            "TRITON_CACHE_DIR": "/var/cache/tkm/triton",
            "TORCHINDUCTOR_CACHE_DIR": "/var/cache/tkm/inductor",
            "VLLM_CACHE_ROOT": "/var/cache/tkm/vllm",
            "FLASHINFER_WORKSPACE_BASE": "/opt/fi",
            "TRITON_CACHE_AUTOTUNING": "1",
            "SGLANG_CACHE_DIR": "/var/cache/tkm/sglang",
            "DG_JIT_CACHE_DIR": "/var/cache/tkm/vllm/deep_gemm",
            "FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED": "1",
        }.items()
    )
    assert {row.env for row in BUILT_IN} - set(variables(spec["containers"][0])) == {
        row.env for row in BUILT_IN if row.inject == "shipped"
    }
    by_path = {each["mountPath"]: name for name, each in attributes(spec).items()}
    assert (by_path, len(by_path), warnings) == (mounts(spec["containers"][0]), 5, [])
    assert "flashinfer" not in attributes(spec)["tkm-other-caches"]["trees"].split(",")


def shipping(name, **tree):
    variant = revision("1", None)["variants"][0] | {"tree": {"name": name, "kind": "opaque", "env": "X", **tree}}
    revisions = [revision("1", None) | {"variants": [variant]}]
    return DeliverySpec.model_validate({"cache": DELIVERY.cache, "revisions": revisions})


def test_a_variable_that_hides_a_default_is_set_only_for_a_tree_that_the_image_has():
    for name, variable in (("flashinfer-cubins", "FLASHINFER_CUBIN_DIR"), ("deep-gemm", "DG_JIT_CACHE_DIR")):
        assert variables(injected({}, shipped=shipping(name))[0]["containers"][0])[variable] == f"/var/cache/tkm/{name}"
    assert "tree extra: list it in the cache's spec.trees" in injected({}, shipped=shipping("extra"))[1][0]


NON_ROOT = {"securityContext": {"runAsNonRoot": True}}
READ_ONLY = {"volumeMounts": [{"name": "models", "mountPath": "/opt", "readOnly": True}]}


@pytest.mark.parametrize(
    ("captured_at", "container", "is_mounted", "variable"),
    [
        ("/opt/fi", {}, True, "/opt/fi"),
        ("/opt/fi", READ_ONLY, False, "/var/cache/tkm/flashinfer"),
        ("/root", {}, True, None),
        ("/root", NON_ROOT, False, "/var/cache/tkm/flashinfer"),
        ("/root/other", {}, False, "/var/cache/tkm/flashinfer"),
        ("/root/other", {"securityContext": {"runAsUser": 0}}, True, "/root/other"),
        ("/home/me", {}, False, "/var/cache/tkm/flashinfer"),
        ("/home/me", {"env": [{"name": "FLASHINFER_WORKSPACE_BASE", "value": "/home/me"}]}, True, "/home/me"),
        ("/usr/lib", {}, False, "/var/cache/tkm/flashinfer"),
        ("/opt/../usr", {}, False, "/var/cache/tkm/flashinfer"),
        ("/opt/$(HOME),x=/", {}, False, "/var/cache/tkm/flashinfer"),
    ],
)
def test_a_bound_tree_goes_to_the_path_of_its_capture_where_that_cannot_harm_the_pod(
    captured_at, container, is_mounted, variable
):
    spec, warnings = injected(
        container, shipped=shipping("flashinfer", path=captured_at, subdirectory=".cache/flashinfer")
    )
    (served,) = spec["containers"]
    mount = {"name": "tkm-other-caches", "mountPath": f"{captured_at}/.cache/flashinfer"}
    assert [each for each in served["volumeMounts"] if "subPath" in each] == [
        mount | {"subPath": "flashinfer/.cache/flashinfer"}
    ] * is_mounted
    assert variables(served).get("FLASHINFER_WORKSPACE_BASE") == variable
    assert [f"captured at {captured_at}" in each for each in warnings] == [True] * (not is_mounted)
    assert len(spec["volumes"]) == 4


def test_what_flashinfer_built_in_sglangs_usual_root_is_mounted_there_with_that_root():
    root = "/root/.cache/sglang"
    spec, warnings = injected({}, shipped=shipping("flashinfer", path=root, subdirectory=".cache/flashinfer"))
    (served,) = spec["containers"]
    assert {each["mountPath"]: each["subPath"] for each in served["volumeMounts"] if "subPath" in each} == {
        root: "sglang",
        f"{root}/.cache/flashinfer": "flashinfer/.cache/flashinfer",
    }
    assert (variables(served).keys() & {"SGLANG_CACHE_DIR", "FLASHINFER_WORKSPACE_BASE"}, warnings) == (set(), [])
    assert attributes(spec)["tkm-other-caches"]["trees"].startswith(f"sglang={root},flashinfer={root},")


def test_a_pods_own_directory_for_another_compiler_is_left_alone_if_the_image_has_nothing_for_it():
    spec, warnings = injected({"env": [{"name": "TILELANG_CACHE_DIR", "value": "/data/tilelang"}]})
    assert ("/data/tilelang" not in mounts(spec["containers"][0]), warnings) == (True, [])


@pytest.mark.parametrize(
    ("containers", "annotations", "served"),
    [
        ([{}, {}], {}, [True, True]),
        ([{}, GPU], {}, [False, True]),
        (
            [{"resources": {"claims": [{"name": "gpu"}]}}, {"resources": {"limits": {"amd.com/gpu": "0"}}}],
            {},
            [True, False],
        ),
        ([{"resources": {"limits": {"nvidia.com/mig-1g.5gb": "1"}}}, {}], {}, [True, False]),
        ([{}, GPU], {"containers": "c0"}, [True, False]),
    ],
)
def test_which_containers_are_served(containers, annotations, served):
    spec, _ = injected(*containers, **annotations)
    assert [bool(mounts(each)) for each in spec["containers"]] == served


def test_a_variable_is_respected_with_a_volume_for_each_distinct_path():
    def at(path):
        return {"env": [{"name": "TRITON_CACHE_DIR", "value": path}, {"name": "TRITON_CACHE_AUTOTUNING", "value": "0"}]}

    spec, _ = injected(at("/a/"), at("/b"), at("/a"))
    one, two, three = (mounts(each) for each in spec["containers"])
    assert one["/a"] == three["/a"] != two["/b"]
    assert len(spec["volumes"]) == 5
    assert variables(spec["containers"][0])["TRITON_CACHE_AUTOTUNING"] == "0"


def test_a_mount_is_respected():
    by_hand = {
        "name": "mine",
        "csi": {"driver": "csi.tkm.io", "volumeAttributes": {"cacheName": "c", "tree": "triton"}},
    }
    own = [{"name": "mine", "mountPath": "/kernels"}, {"name": "disk", "mountPath": "/var/cache/tkm/vllm"}]
    spec, warnings = injected({"volumeMounts": own}, spec={"volumes": [by_hand, {"name": "disk", "emptyDir": {}}]})
    assert variables(spec["containers"][0])["TRITON_CACHE_DIR"] == "/kernels"
    assert [volume["name"] for volume in spec["volumes"]] == ["mine", "disk", "tkm-inductor", "tkm-other-caches"]
    assert warnings == ["c0 gets no vllm cache, as it mounts disk at /var/cache/tkm/vllm"]


@pytest.mark.parametrize("stated", [{"valueFrom": {}}, {"value": "$(HOME)/x"}, {"value": "cache"}, {"value": "/"}])
def test_a_variable_that_is_no_known_path_gets_a_warning_and_no_volume(stated):
    spec, (warning,) = injected({"env": [{"name": "VLLM_CACHE_ROOT", **stated}]})
    assert "VLLM_CACHE_ROOT is not a plain absolute path" in warning
    assert len(spec["volumes"]) == 3


def test_variables_can_be_left_to_the_image():
    assert variables(injected({}, keep_env="true")[0]["containers"][0]) == {}
    usual, kept = (
        variables(injected({}, keep_env=names)[0]["containers"][0])
        for names in ("", "VLLM_CACHE_ROOT, TRITON_CACHE_AUTOTUNING, CUDA_CACHE_PATH")
    )
    # DeepGEMM's place is in vLLM's root, which is then unknown.
    assert set(usual) - set(kept) == {
        "VLLM_CACHE_ROOT",
        "TRITON_CACHE_AUTOTUNING",
        "CUDA_CACHE_PATH",
        "DG_JIT_CACHE_DIR",
    }


def test_an_annotation_that_makes_no_sense_is_ignored_with_a_warning():
    spec, warnings = injected({}, digest="v1", gpu="h100", wait_timeout="30", delivery="post", required="yes")
    assert (spec, len(warnings)) == (injected({})[0], 5)
    assert injected({}, requried="true", warnings="")[1] == [
        "ignoring the unknown annotation tkm.io/requried: check its spelling"
    ]


@pytest.mark.parametrize(
    ("image", "pinned", "digit"),
    [("acme/app:v1", "", "1"), ("acme/app:v2", "", "2"), ("acme/app:v1", f"sha256:{'2' * 64}", "2")],
)
def test_an_init_container_goes_first_with_the_revision_for_the_image(image, pinned, digit):
    theirs = {"initContainers": [{"name": "prepare", **GPU}], "imagePullSecrets": [{"name": "pods"}]}
    spec, _ = injected({"image": image, **GPU}, cache=CACHE, spec=theirs, delivery="init", digest=pinned)
    helper = spec["initContainers"][0]
    assert json.loads(variables(helper)["TKM_PLAN"])["image"] == f"example.com/k@sha256:{digit * 64}"
    assert helper["resources"] == GPU["resources"]
    assert [volume["secret"]["secretName"] for volume in spec["volumes"] if "emptyDir" not in volume] == ["s", "pods"]


def test_an_init_container_is_told_only_of_the_revisions_that_suit_its_pods_image():
    def plan_and_warnings(image, **options):
        spec, warnings = injected({"image": image}, cache=CACHE, delivery="init", **options)
        return json.loads(variables(spec["initContainers"][0])["TKM_PLAN"]), warnings

    plan, warnings = plan_and_warnings("acme/app:v3")
    assert (plan.keys() & {"image", "otherRevisions"}, "and not for acme/app:v3" in warnings[0]) == (set(), True)
    for_any = DELIVERY.model_copy(update={"revisions": (*DELIVERY.revisions, Revision(**revision("0", None)))})
    plan, warnings = plan_and_warnings("acme/app:v1", shipped=for_any)
    assert ([each[-1] for each in (plan["image"], *plan["otherRevisions"])], warnings) == (["1", "0"], [])


def test_an_append_for_a_new_image_leaves_the_old_images_pods_their_revision():
    half_new = revision("3", "docker.io/acme/app:v2")
    half_new["variants"] += revision("3", "docker.io/acme/app:v1")["variants"]
    delivery = DeliverySpec.model_validate({"cache": DELIVERY.cache, "revisions": [half_new, DELIVERY.revisions[1]]})
    best = [ranked_by_image(delivery.revisions, [f"acme/app:{tag}"])[0] for tag in ("v1", "v2")]
    assert [each.digest[-1] for each in best] == ["1", "3"]


def test_two_variables_on_one_path_get_a_warning():
    shared = [{"name": name, "value": "/cache"} for name in ("TRITON_CACHE_DIR", "VLLM_CACHE_ROOT")]
    assert "gets no vllm cache" in injected({"env": shared})[1][0]


def test_an_init_container_is_never_one_that_cannot_succeed():
    spec, _ = injected({"resources": {"limits": {"memory": "32Mi"}}}, delivery="init")
    assert spec["initContainers"][0]["resources"]["limits"]["memory"] == "1Gi"
    with pytest.raises(Denied, match="no such trusted revision"):
        injected({}, delivery="init", required="true", digest=f"sha256:{'9' * 64}")


@pytest.mark.parametrize(
    ("captured", "context", "path", "variable"),
    [
        ("/root/.cache/vllm", {}, "/root/.cache/vllm", None),
        ("/opt/vllm", {"runAsUser": 1000}, "/opt/vllm", "/opt/vllm"),
        ("/home/ci/vllm", {}, "/var/cache/tkm/vllm", "/var/cache/tkm/vllm"),
        ("/home/ci/vllm", {"readOnlyRootFilesystem": True}, None, None),
        ("/root/.cache/vllm", {"runAsUser": 1000}, None, None),
    ],
)
def test_graphs_for_a_gpu_are_mounted_where_they_were_captured_or_withheld_from_a_pod_that_would_fail(
    captured, context, path, variable
):
    shipped = revision("1", None)
    shipped["variants"][0]["tree"] |= {"name": "vllm", "kind": "vllm", "graphs": 1, "path": captured}
    delivery = DeliverySpec.model_validate({"cache": DELIVERY.cache, "revisions": [shipped]})

    spec, warnings = injected({"securityContext": context}, shipped=delivery)

    (container,) = spec["containers"]
    assert next((at for at, volume in mounts(container).items() if volume == "tkm-vllm"), None) == path
    assert (variables(container).get("VLLM_CACHE_ROOT"), not warnings) == (variable, path == captured)
