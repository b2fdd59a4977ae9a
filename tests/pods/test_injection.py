import copy
import json

import pytest

from tkm.api import TritonKernelCache
from tkm.api._delivery import DeliverySpec
from tkm.pods.helper import Helper
from tkm.pods.injection import Wishes, inject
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


def injected(*containers, cache=None, spec=None, **annotations):
    """Checks on the way that it only adds, and that a second time changes nothing."""
    before = {"containers": [{"name": f"c{at}", "image": "acme/app:v1", **each} for at, each in enumerate(containers)]}
    before, warnings = before | (spec or {}), []
    wishes = Wishes.of(
        {f"tkm.io/{key.replace('_', '-')}": value for key, value in annotations.items()}, "csi", warnings
    )
    arguments = "c", wishes, cache, DELIVERY, Helper("tkm", Reach())
    warnings += inject(after := copy.deepcopy(before), *arguments)
    assert {step["op"] for step in json_patch(before, after)} <= {"add"}
    inject(again := copy.deepcopy(after), *arguments)
    assert again == after
    return after, warnings


def variables(container):
    return {each["name"]: each.get("value") for each in container.get("env", ())}


def mounts(container):
    return {each["mountPath"]: each["name"] for each in container.get("volumeMounts", ())}


def test_the_three_trees_and_the_caches_opaque_ones_are_mounted_and_named():
    spec, warnings = injected({}, cache=CACHE)
    assert variables(spec["containers"][0]) == {
        "TRITON_CACHE_DIR": "/var/cache/tkm/triton",
        "TORCHINDUCTOR_CACHE_DIR": "/var/cache/tkm/inductor",
        "VLLM_CACHE_ROOT": "/var/cache/tkm/vllm",
        "FLASHINFER_WORKSPACE_BASE": "/opt/fi",
        "TRITON_CACHE_AUTOTUNING": "1",
    }
    by_path = {volume["csi"]["volumeAttributes"]["mountPath"]: volume["name"] for volume in spec["volumes"]}
    assert (by_path, len(by_path), warnings) == (mounts(spec["containers"][0]), 4, [])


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
    assert len(spec["volumes"]) == 4
    assert variables(spec["containers"][0])["TRITON_CACHE_AUTOTUNING"] == "0"


def test_a_mount_is_respected():
    by_hand = {
        "name": "mine",
        "csi": {"driver": "csi.tkm.io", "volumeAttributes": {"cacheName": "c", "tree": "triton"}},
    }
    own = [{"name": "mine", "mountPath": "/kernels"}, {"name": "disk", "mountPath": "/var/cache/tkm/vllm"}]
    spec, warnings = injected({"volumeMounts": own}, spec={"volumes": [by_hand, {"name": "disk", "emptyDir": {}}]})
    assert variables(spec["containers"][0])["TRITON_CACHE_DIR"] == "/kernels"
    assert [volume["name"] for volume in spec["volumes"]] == ["mine", "disk", "tkm-inductor"]
    assert warnings == ["c0 gets no vllm cache, as it mounts disk at /var/cache/tkm/vllm"]


@pytest.mark.parametrize("stated", [{"valueFrom": {}}, {"value": "$(HOME)/x"}, {"value": "cache"}, {"value": "/"}])
def test_a_variable_that_is_no_known_path_gets_a_warning_and_no_volume(stated):
    spec, (warning,) = injected({"env": [{"name": "VLLM_CACHE_ROOT", **stated}]})
    assert "VLLM_CACHE_ROOT is not a plain absolute path" in warning
    assert len(spec["volumes"]) == 2


def test_variables_can_be_left_to_the_image():
    assert variables(injected({}, keep_env="true")[0]["containers"][0]) == {}
    assert len(variables(injected({}, keep_env="VLLM_CACHE_ROOT, TRITON_CACHE_AUTOTUNING")[0]["containers"][0])) == 2


def test_an_annotation_that_makes_no_sense_is_ignored_with_a_warning():
    spec, warnings = injected({}, digest="v1", gpu="h100", wait_timeout="30", delivery="post", required="yes")
    assert (spec, len(warnings)) == (injected({})[0], 5)
    assert injected({}, requried="true", warnings="")[1] == [
        "ignoring the unknown annotation tkm.io/requried: check its spelling"
    ]


@pytest.mark.parametrize(
    ("image", "pinned", "digit"),
    [("acme/app:v1", "", "1"), ("acme/app:v3", "", "2"), ("acme/app:v1", f"sha256:{'2' * 64}", "2")],
)
def test_an_init_container_goes_first_with_the_revision_for_the_image(image, pinned, digit):
    theirs = {"initContainers": [{"name": "prepare", **GPU}], "imagePullSecrets": [{"name": "pods"}]}
    spec, _ = injected({"image": image, **GPU}, cache=CACHE, spec=theirs, delivery="init", digest=pinned)
    helper = spec["initContainers"][0]
    assert json.loads(variables(helper)["TKM_PLAN"])["image"] == f"example.com/k@sha256:{digit * 64}"
    assert helper["resources"] == GPU["resources"]
    assert [volume["secret"]["secretName"] for volume in spec["volumes"] if "emptyDir" not in volume] == ["s", "pods"]


def test_an_append_for_a_new_image_leaves_the_old_images_pods_their_revision():
    half_new = revision("3", "docker.io/acme/app:v2")
    half_new["variants"] += revision("3", "docker.io/acme/app:v1")["variants"]
    delivery = DeliverySpec.model_validate({"cache": DELIVERY.cache, "revisions": [half_new, DELIVERY.revisions[1]]})
    assert [delivery.revision_for([f"acme/app:{tag}"]).digest[-1] for tag in ("v1", "v2")] == ["1", "3"]


def test_two_variables_on_one_path_get_a_warning():
    shared = [{"name": name, "value": "/cache"} for name in ("TRITON_CACHE_DIR", "VLLM_CACHE_ROOT")]
    assert "gets no vllm cache" in injected({"env": shared})[1][0]


def test_an_init_container_is_never_one_that_cannot_succeed():
    spec, _ = injected({"resources": {"limits": {"memory": "32Mi"}}}, delivery="init")
    assert spec["initContainers"][0]["resources"]["limits"]["memory"] == "1Gi"
    with pytest.raises(Denied, match="no such trusted revision"):
        injected({}, delivery="init", required="true", digest=f"sha256:{'9' * 64}")
