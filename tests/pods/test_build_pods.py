import pytest
import yaml

from harness.project.manifests import ROOT
from tkm._config import Config
from tkm.api import BuildSpec
from tkm.pods import platforms
from tkm.pods.build_pods import BadTemplate, BuildPods
from tkm.pods.helper import Helper
from tkm.pods.plans import Plan, Reach
from tkm.pods.workload_template import template_for_build

SAMPLE = yaml.safe_load((ROOT / "manifests/samples/triton-kernel-cache-build.yaml").read_text())["spec"]
DIGEST = f"sha256:{'0' * 64}"


def pods_of(config=None, **changes):
    spec = BuildSpec.model_validate(SAMPLE | changes)
    accelerators = Config.model_validate(config or {}).accelerators
    pods = BuildPods(spec, Helper("tkm", Reach()), accelerators)
    return pods.compiling(spec.targets[0]), pods.proving(spec.targets[0], DIGEST), pods.publishing([DIGEST])


def containers(pod):
    return {each["name"]: each for each in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"])}


@pytest.mark.parametrize("key", [None, {"name": "cosign"}])
def test_the_push_step_knows_its_target_and_whether_the_image_will_be_signed(key):
    compiling, _, _ = pods_of(output=SAMPLE["output"] | {"signingKey": key})
    variables = {each["name"]: each["value"] for each in containers(compiling)["tkm-push"]["env"]}
    plan = Plan.model_validate_json(variables["TKM_PLAN"])
    assert (plan.target_name, plan.will_be_signed) == (SAMPLE["targets"][0]["name"], bool(key))


def test_secrets_reach_only_containers_that_never_see_what_the_workload_wrote():
    def holders(pod):
        secrets = {
            volume["name"]: volume["secret"]["secretName"] for volume in pod["spec"]["volumes"] if "secret" in volume
        }
        return {
            name: [secrets[mount["name"]] for mount in container.get("volumeMounts", ()) if mount["name"] in secrets]
            for name, container in containers(pod).items()
        }

    compiling, proving, publishing = pods_of()
    assert list(holders(compiling).items()) == [
        ("vllm", []),
        ("warmup", []),
        ("tkm-pack", []),
        ("tkm-push", ["registry"]),
    ]
    assert list(holders(proving).items()) == [
        ("tkm-cache", ["registry"]),
        ("tkm-watch", []),
        ("vllm", []),
        ("warmup", []),
        ("tkm-check", []),
    ]
    assert holders(publishing) == {"tkm-publish": ["registry", "cosign"]}
    assert "tkm-triton" not in str(containers(compiling)["tkm-push"])


@pytest.mark.parametrize(
    "spec",
    [
        {"shareProcessNamespace": True},
        {
            "containers": [
                {"name": "a", "image": "b", "volumeMounts": [{"name": "tkm-helper-logins-0", "mountPath": "/x"}]}
            ]
        },
        {"containers": [{"name": "a"}]},
        {"containers": []},
    ],
)
def test_a_template_that_is_unsafe_or_incomplete_is_refused(spec):
    with pytest.raises(BadTemplate):
        pods_of(template={"spec": SAMPLE["template"]["spec"] | spec})


def test_only_the_proof_shares_its_processes_and_its_watcher_runs_as_the_workload():
    def proving(**pod):
        spec = BuildSpec.model_validate(SAMPLE | {"template": {"spec": SAMPLE["template"]["spec"] | pod}})
        return BuildPods(spec, Helper("tkm", Reach()), {}).proving(spec.targets[0], DIGEST, (1000, 2000))

    def identity(pod):
        context = containers(pod)["tkm-watch"]["securityContext"]
        return context.get("runAsUser"), context.get("runAsGroup")

    assert [pod["spec"].get("shareProcessNamespace") for pod in pods_of()] == [None, True, None]
    assert identity(proving()) == (1000, 2000)
    assert identity(proving(securityContext={"runAsUser": 5, "fsGroup": 2000})) == (None, None)
    assert "tkm-watch" not in containers(proving(shareProcessNamespace=False))


def test_autoscalers_leave_a_running_build_alone_unless_its_template_says_otherwise():
    evictable, undisturbed = "cluster-autoscaler.kubernetes.io/safe-to-evict", {"karpenter.sh/do-not-disrupt": "true"}
    allowing = SAMPLE["template"] | {"metadata": {"annotations": {evictable: "true"}}}
    for pods, value in ((pods_of(), "false"), (pods_of(template=allowing), "true")):
        assert [pod["metadata"]["annotations"] for pod in pods] == [{evictable: value, **undisturbed}] * 3


def test_a_server_keeps_running_and_the_warm_up_waits_until_it_is_ready():
    server = containers(pods_of()[0])["vllm"]
    assert (server["restartPolicy"], server["startupProbe"]["httpGet"]["path"]) == ("Always", "/health")
    assert not {"restartPolicy", "readinessProbe", "startupProbe"} & set(containers(pods_of(warmup=None)[0])["vllm"])


def test_the_runtime_proxy_ca_and_accelerators_reach_the_containers_that_need_them():
    library = {"name": "lib", "hostPath": "/home/kubernetes/bin/nvidia", "mountPath": "/usr/local/nvidia"}
    config = {
        "accelerators": {
            "nvidia.com/gpu": {"volumes": [library], "env": [{"name": "LD", "value": "/usr/local/nvidia"}]}
        }
    }
    pod = pods_of(config, runtimeClassName="nvidia", proxy={"httpsProxy": "http://p:3128"}, caConfigMap={"name": "ca"})[
        0
    ]

    def with_(text):
        return [name for name, container in containers(pod).items() if text in str(container)]

    assert pod["spec"]["runtimeClassName"] == "nvidia"
    assert with_("/usr/local/nvidia") == with_("'LD'") == ["vllm"]
    assert with_("HTTPS_PROXY") == with_("https_proxy") == with_("/ca'") == ["vllm", "warmup", "tkm-push"]


@pytest.mark.parametrize(
    ("label", "scc", "enforced", "platform", "has_seccomp"),
    [
        ("vsphere-tanzu", None, "", "Tanzu", True),
        ("node.openshift.io/os_id", None, "", "OpenShift", True),
        ("node.openshift.io/os_id", "nonroot", "restricted", "OpenShift", False),
        ("cloud.google.com/gke-nodepool", "nonroot", "", "GKE", False),
        ("eks.amazonaws.com/nodegroup", None, "restricted", "EKS", True),
        ("kubernetes.azure.com/cluster", None, "", "AKS", False),
        ("oke.oraclecloud.com/cluster", None, "", "OKE", False),
        ("ezmeral.hpe.com/cluster", None, "", "Ezmeral", False),
        ("rke.cattle.io/version", None, "", "RKE", False),
        ("kubernetes.io/os", None, "", "Kubernetes", False),
    ],
)
def test_each_platform_gets_what_it_demands_and_no_uid(label, scc, enforced, platform, has_seccomp):
    assert platforms.detect([{}, {label: ""}]) == platform
    for pod in pods_of():
        platforms.shape(pod, platform, scc, {"pod-security.kubernetes.io/enforce": enforced})
        assert ("seccompProfile" in str(pod), "runAsUser" in str(pod)) == (has_seccomp, False)


def all_pods(**changes):
    spec = BuildSpec.model_validate(SAMPLE | changes)
    return [BuildPods(spec, Helper("tkm", Reach()), {}).preflight(), *pods_of(**changes)]


def test_no_pod_of_a_build_has_a_label_that_production_could_select():
    labels = {
        "app": "llama",
        "tier": "gpu",
        "tkm.io/learn": "a",
        "job-name": "j",
        "azure.workload.identity/use": "true",
    }
    pods = all_pods(template=SAMPLE["template"] | {"metadata": {"labels": labels}}, podLabels={"team": "ml"})
    kept = {"sidecar.istio.io/inject": "false", "azure.workload.identity/use": "true", "team": "ml"}
    assert [pod["metadata"]["labels"] for pod in pods] == [kept] * 4


def test_the_preflight_needs_no_gpu_and_every_secret_and_key_that_the_other_pods_need():
    main = {
        "name": "main",
        "image": "app",
        "resources": {"limits": {"nvidia.com/gpu": 1}},
        "env": [
            {"name": "A", "valueFrom": {"secretKeyRef": {"name": "hf", "key": "token"}}},
            {"name": "B", "valueFrom": {"secretKeyRef": {"name": "spare", "key": "b", "optional": True}}},
        ],
        "envFrom": [{"configMapRef": {"name": "settings"}}],
        "volumeMounts": [{"name": "both", "mountPath": "/both"}],
    }
    volumes = [
        {
            "name": "both",
            "projected": {"sources": [{"secret": {"name": "hf", "items": [{"key": "user", "path": "u"}]}}]},
        },
        {"name": "unused", "secret": {"secretName": "unused"}},
    ]
    output = SAMPLE["output"] | {"pullSecret": {"name": "read-only"}}
    preflight = all_pods(template={"spec": {"containers": [main], "volumes": volumes}}, output=output)[0]

    sources = [each.get("secret") or each.get("configMap") for each in preflight["spec"]["volumes"]]
    needed = {
        each.get("name") or each["secretName"]: [item["key"] for item in each.get("items", ())]
        for each in filter(None, sources)
    }
    assert needed == {"registry": [], "cosign": [], "read-only": [], "settings": [], "hf": ["token", "user"]}
    assert list(containers(preflight)) == ["tkm-preflight"]
    assert "nvidia.com/gpu" not in str(preflight)


def test_a_statefulset_is_built_without_productions_claims_or_cache_and_ends_when_it_is_ready():
    mounts = [{"name": "models", "mountPath": "/models"}, {"name": "kernels", "mountPath": "/cache"}]
    server = {"name": "server", "image": "app", "resources": {"limits": {"nvidia.com/gpu": 1}}, "volumeMounts": mounts}
    pod = {
        "containers": [{"name": "proxy", "image": "proxy"}, server],
        "volumes": [{"name": "kernels", "csi": {"driver": "csi.tkm.io"}}],
    }
    claim = {"accessModes": ["ReadWriteOnce"]}
    workload = {"template": {"spec": pod}, "volumeClaimTemplates": [{"metadata": {"name": "models"}, "spec": claim}]}
    reference = {"workloadRef": {"kind": "StatefulSet", "name": "llama"}, "warmup": None}

    with pytest.raises(BadTemplate, match="server has no readinessProbe"):
        pods_of(template=template_for_build(workload, None), **reference)
    with pytest.raises(BadTemplate, match="has only proxy, server"):
        template_for_build(workload, "sever")
    server["readinessProbe"] = {"tcpSocket": {"port": 8000}}
    compiling, _, _ = pods_of(template=template_for_build(workload, None), **reference)

    assert list(containers(compiling)) == ["proxy", "server", "warmup", "tkm-pack", "tkm-push"]
    assert containers(compiling)["warmup"]["command"] == ["true"]
    assert {"name": "models", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}} in compiling["spec"]["volumes"]
    assert "kernels" not in str(compiling["spec"]["volumes"] + containers(compiling)["server"]["volumeMounts"])
