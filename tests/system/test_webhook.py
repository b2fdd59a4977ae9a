"""The shipped webhook configuration, called by the real API server."""

import asyncio
import json
import subprocess

import pytest
import yaml

from harness.faults.proxy import Gate
from harness.project.manifests import ROOT
from tkm.api.core import Node
from tkm.testing import eventually, program
from tkm.testing._process import free_port

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
HOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


@pytest.fixture
async def operator(rig, request):
    configuration = yaml.safe_load((ROOT / "manifests/webhook/configuration.yaml").read_text())
    address = f"127.0.0.1:{free_port()}"
    for hook in configuration["webhooks"]:
        hook["clientConfig"] = {"url": f"https://{address}{hook['clientConfig']['service']['path']}"}
    await rig.client.request("POST", HOOKS, configuration)
    operator = rig.start_operator(f"--webhook-bind-address={address}", config=getattr(request, "param", None))

    async def answers():
        return (await admitted(rig))["spec"].get("volumes")

    await eventually(answers)
    yield operator
    await rig.client.request("DELETE", f"{HOOKS}/{configuration['metadata']['name']}")


def admitted(rig, labels=None, more=None, **annotations):
    restricted = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    metadata = {"generateName": "pod-", "labels": {"tkm.io/cache": "kernels"} if labels is None else labels}
    metadata["annotations"] = {f"tkm.io/{key}": value for key, value in annotations.items()}
    spec = {"containers": [{"name": "main", "image": "app", "securityContext": restricted}]}
    spec["securityContext"] = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    spec |= more or {}
    return rig.client.request(
        "POST", f"/api/v1/namespaces/{rig.namespace}/pods?dryRun=All", {"metadata": metadata, "spec": spec}
    )


async def test_labelled_pods_pass_restricted_in_both_modes_and_start_without_the_operator(rig, operator):
    rig.control_plane.kubectl("label", "namespace", rig.namespace, "pod-security.kubernetes.io/enforce=restricted")
    early = (await admitted(rig))["spec"]["volumes"]
    assert [volume["csi"]["volumeAttributes"].get("tree") for volume in early] == ["triton", "inductor", "vllm", None]
    assert "volumes" not in (await admitted(rig, labels={}))["spec"]

    assert (
        "sever, which the pod lacks"
        in (await admitted(rig, containers="sever"))["metadata"]["annotations"]["tkm.io/warnings"]
    )

    digest = rig.push()
    gate = rig.proxy.inject(Gate())
    await rig.apply(trees=[{"name": "extra", "env": "EXTRA", "path": "/opt/extra"}])
    await eventually(lambda: gate.waiting)
    before_its_cache = asyncio.create_task(admitted(rig, delivery="init"))
    gate.open()
    (helper,) = (await before_its_cache)["spec"]["initContainers"]
    plan = json.loads(helper["env"][0]["value"])
    assert (plan["image"].partition("@")[2], plan["places"][3]["location"]) == (digest, "/opt/extra")

    operator.stop()
    assert "volumes" not in (await admitted(rig))["spec"]


def sources(pod):
    return {key for volume in pod["spec"]["volumes"] for key in volume} - {"name"}


@pytest.mark.parametrize("operator", [{"delivery": "fill"}], indirect=True)
async def test_fill_can_be_the_default_and_gives_plain_volumes_that_do_not_block_scale_down(rig, operator):
    pod = await admitted(rig)
    names, annotations = [volume["name"] for volume in pod["spec"]["volumes"]], pod["metadata"]["annotations"]
    assert (sources(pod), pod["metadata"]["labels"]["tkm.io/fill"]) == ({"emptyDir"}, "true")
    assert list(json.loads(annotations["tkm.io/fill-volumes"])) == names
    assert annotations[SAFE_TO_EVICT] == ",".join(names)

    pod["metadata"]["annotations"][SAFE_TO_EVICT] = "mine"
    copy = await rig.client.request("POST", f"/api/v1/namespaces/{rig.namespace}/pods?dryRun=All", pod)
    assert copy["spec"] == pod["spec"]
    assert copy["metadata"]["annotations"] == annotations | {SAFE_TO_EVICT: ",".join(["mine", *names])}

    by_init = await admitted(rig, more={"volumes": [{"name": "tkm-mine", "emptyDir": {}}]}, delivery="init")
    assert by_init["metadata"]["annotations"][SAFE_TO_EVICT] == ",".join([*names, "tkm-helper-scratch"])
    assert sources(await admitted(rig, labels={"tkm.io/learn": "new"})) == {"emptyDir"}
    assert sources(await admitted(rig, required="true")) == sources(await admitted(rig, delivery="csi")) == {"csi"}
    assert (
        "never waits" in (await admitted(rig, **{"wait-timeout": "1m"}))["metadata"]["annotations"]["tkm.io/warnings"]
    )


async def test_a_pod_that_may_be_scheduled_where_no_agent_runs_gets_no_csi_volume(rig, operator):
    await rig.start_agent()
    taint = {"key": "virtual-kubelet.io/provider", "effect": "NoSchedule"}
    await rig.client.apply(Node.model_validate({"metadata": {"name": "virtual"}, "spec": {"taints": [taint]}}))
    tolerant = {"tolerations": [{"operator": "Exists"}]}

    async def only_the_virtual_node_lacks_an_agent():
        insistent = await admitted(rig, more=tolerant, required="true")
        return "cannot start if it is scheduled to virtual" in insistent["metadata"]["annotations"]["tkm.io/warnings"]

    await eventually(only_the_virtual_node_lacks_an_agent)
    assert sources(await admitted(rig)) == {"csi"}
    assert sources(await admitted(rig, more=tolerant)) == {"emptyDir"}
    assert sources(await admitted(rig, more={"schedulerName": "fargate-scheduler"})) == {"emptyDir"}
    own_users = (await admitted(rig, more={"hostUsers": False}))["spec"]["volumes"]
    assert {volume["csi"]["volumeAttributes"]["copy"] for volume in own_users} == {"true"}


def workload(kind, metadata, of_pods):
    selector = {"app": "llama"}
    pod = {"containers": [{"name": "main", "image": "app"}], **({"restartPolicy": "Never"} if "Job" in kind else {})}
    template = {"metadata": of_pods | {"labels": selector | of_pods.get("labels", {})}, "spec": pod}
    api_version, spec = {
        "Pod": ("v1", pod),
        "Job": ("batch/v1", {"template": template}),
        "CronJob": ("batch/v1", {"schedule": "@daily", "jobTemplate": {"spec": {"template": template}}}),
    }.get(kind, ("apps/v1", {"selector": {"matchLabels": selector}, "template": template}))
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "llama", **metadata}, "spec": spec}


async def test_kubectl_shows_a_warning_where_a_label_or_a_name_is_written_wrongly(rig, operator):
    def warnings(obj):
        command = [program("kubectl"), "create", "--dry-run=server", "-n", rig.namespace, "-f", "-"]
        command += [f"--kubeconfig={rig.control_plane.kubeconfig}", f"--cache-dir={rig.home}/kubectl"]
        return subprocess.run(command, input=json.dumps(obj), capture_output=True, text=True, check=True).stderr

    await rig.apply(cacheImage=None, learn={})
    right, misspelt = {"tkm.io/cache": "kernels"}, {"tkm.io/cache": "kernls"}
    for kind in ("Deployment", "StatefulSet", "Job", "CronJob"):
        assert warnings(workload(kind, {"labels": right}, {"labels": right})) == ""
        assert "no cache named kernls" in warnings(workload(kind, {}, {"labels": misspelt}))
        assert "is an annotation" in warnings(workload(kind, {}, {"annotations": right}))
        assert "move it to the pod template" in warnings(workload(kind, {"labels": right}, {}))
    assert "is an annotation" in warnings(workload("Pod", {"annotations": right}, {}))
    assert warnings(workload("Deployment", {}, {"labels": {"tkm.io/learn": "new"}})) == ""
    assert "tkm.io/requried" in warnings(
        workload("Job", {}, {"labels": right, "annotations": {"tkm.io/requried": "1"}})
    )

    def custom(kind, name, spec):
        return {"apiVersion": "tkm.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}

    build = {"template": {}, "targets": [{"name": "a"}], "output": {"image": "a:1"}, "cacheName": "x" * 64}
    assert "at most 63 characters" in warnings(custom("TritonKernelCacheBuild", "build", build))
    assert "at most 63 characters" in warnings(custom("TritonKernelCache", "x" * 64, {"cacheImage": "a"}))
    assert warnings(custom("TritonKernelCache", "x" * 63, {"cacheImage": "a"})) == ""


async def test_a_namespaces_label_gives_each_service_accounts_gpu_pods_a_cache_unless_they_opt_out(rig, operator):
    async def cache_of(labels=(), gpus=1, **more):
        containers = [{"name": "main", "image": "app", "resources": {"limits": {"nvidia.com/gpu": gpus}}}]
        pod = await admitted(rig, dict(labels), {"containers": containers, **more})
        name = pod["metadata"].get("labels", {}).get("tkm.io/learn")
        assert ("volumes" in pod["spec"]) == bool(name)
        return name

    assert await cache_of() is None
    rig.control_plane.kubectl("label", "namespace", rig.namespace, "tkm.io/learn=true")

    assert await eventually(cache_of) == "account-default"
    assert await cache_of(serviceAccountName="trainer") == "account-trainer"
    assert await cache_of({"tkm.io/learn": "shared"}) == "shared"
    assert [await cache_of(gpus=0), await cache_of({"tkm.io/skip": "true"})] == [None, None]
