"""Every way to install is rendered, linted, and dry-run against the real API server."""

import json
import os
import re
import subprocess

import pytest
import yaml

from harness.project.chart import CHART, helm
from harness.project.manifests import MANIFESTS, ROOT, by_name, kustomize, write_overlay
from harness.servers.api import kubeconfig_via
from tkm import __version__
from tkm._config import Config
from tkm.api import TritonKernelCacheNodeStatus, TritonKernelCacheReport
from tkm.api.core import Node
from tkm.api.names import AGENT_LABELS
from tkm.kube import Client, Forbidden, ObjectMeta
from tkm.testing import ControlPlane, SetupError, eventually, program

pytestmark = pytest.mark.integration

COMPONENTS = sorted(path.name for path in (MANIFESTS / "components").iterdir())
WITH_AGENTS = [name for name in COMPONENTS if name != "no-agent"]
OVERLAYS = sorted(path.name for path in (MANIFESTS / "overlays").iterdir())
OTHERS_GROUPS = ("cert-manager.io", "monitoring.coreos.com")
SETTINGS = {"tkm-kubelet": "dir=/data/k", "tkm-proxy": "HTTPS_PROXY=http://proxy:3128", "tkm-ca": "ca.crt=x"}


@pytest.fixture(scope="module")
def installed():
    with ControlPlane() as plane:
        plane.kubectl("apply", "-f", ROOT / "dist/install.yaml")
        plane.install_crds()
        yield plane


def with_components(directory, *components, **more):
    settings = [{"name": name, "namespace": "tkm-system", "literals": [line]} for name, line in SETTINGS.items()]
    return kustomize(write_overlay(directory, *components, configMapGenerator=settings, **more))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return with_components(tmp_path_factory.mktemp("plain"))


def pod_spec(rendered, kind):
    return next(obj for (each, name), obj in by_name(rendered).items() if each == kind and name != "tkm-hub")["spec"][
        "template"
    ]["spec"]


@pytest.fixture(scope="module")
def check(installed):
    """Variants share most of their objects, so the API server is asked about each distinct one once."""
    accepted = []

    def check(rendered):
        objects = by_name(rendered)
        lint(objects)
        served = [obj for obj in objects.values() if obj["apiVersion"].split("/")[0] not in OTHERS_GROUPS]
        if new := [obj for obj in served if obj not in accepted]:
            strictly = "--dry-run=server", "--validate=strict", "--warnings-as-errors"
            installed.kubectl("apply", *strictly, "-f", "-", stdin=yaml.safe_dump_all(new))
            accepted.extend(new)

    return check


def lint(objects):
    for (kind, name), obj in objects.items():
        assert "status" not in obj, name
        assert obj["metadata"].get("annotations") != {}, name
        assert '"*"' not in json.dumps(obj.get("rules", [])), name
        assert {("ServiceAccount", subject["name"]) for subject in obj.get("subjects", [])} <= set(objects), name
        if kind in ("Deployment", "DaemonSet"):
            assert set(obj["spec"]["selector"]["matchLabels"]) == set(AGENT_LABELS), "a selector can never change"
            spec = obj["spec"]["template"]["spec"]
            assert ("ServiceAccount", spec["serviceAccountName"]) in objects
            for volume in spec["volumes"]:
                assert "configMap" not in volume or ("ConfigMap", volume["configMap"]["name"]) in objects
            for container in spec["containers"]:
                assert container["image"] == f"tkm:{__version__}"
                assert {"livenessProbe", "readinessProbe"} < set(container)
                assert set(container["resources"]["requests"]) == {"cpu", "memory"}
                assert container["securityContext"]["readOnlyRootFilesystem"]


@pytest.mark.parametrize("component", COMPONENTS)
def test_each_component_changes_something_and_is_valid(check, plain, tmp_path, component):
    rendered = with_components(tmp_path, component)
    assert rendered != plain
    check(rendered)


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_each_overlay_is_valid(check, overlay):
    check(kustomize(MANIFESTS / "overlays" / overlay))


@pytest.mark.parametrize(
    ("cloud", "expected"),
    [
        ("EKS", {"eks.amazonaws.com/role-arn"}),
        ("AKS", {"azure.workload.identity/client-id", "azure.workload.identity/use"}),
    ],
)
def test_the_recipes_for_cloud_identity_reach_the_operator_and_the_agent(check, tmp_path, cloud, expected):
    page = (ROOT / "docs/security.md").read_text().partition("\n## Cloud identity\n")[2]
    assert Config.model_validate(
        yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.S)[1])
    ).registries.cloud_identity
    recipe = yaml.safe_load(re.search(rf"### {cloud}\n.*?```yaml\n(.*?)```", page, re.S)[1])
    check(rendered := with_components(tmp_path, **recipe))
    objects = list(yaml.safe_load_all(rendered))
    accounts = {each["metadata"]["name"]: each["metadata"] for each in objects if each["kind"] == "ServiceAccount"}
    pods = [each["spec"]["template"] for each in objects if each["kind"] in ("Deployment", "DaemonSet")]
    pods = [pod for pod in pods if pod["spec"]["serviceAccountName"] != "tkm-hub"]
    marks = [{*pod["metadata"]["labels"], *accounts[pod["spec"]["serviceAccountName"]]["annotations"]} for pod in pods]
    assert [each & expected for each in marks] == [expected, expected]


def test_all_components_combine(check, tmp_path):
    rendered = with_components(tmp_path, *WITH_AGENTS)
    check(rendered)
    assert "/var/lib/kubelet" not in rendered
    agent = pod_spec(rendered, "DaemonSet")
    on_host = {volume["name"]: volume["hostPath"]["path"] for volume in agent["volumes"] if "hostPath" in volume}
    inside = {mount["name"]: mount["mountPath"] for mount in agent["containers"][0]["volumeMounts"]}
    for name, path in {"pods": "pods", "plugin": "plugins/csi.tkm.io", "registration": "plugins_registry"}.items():
        assert on_host[name] == inside[name] == f"/data/k/{path}"


def test_all_components_combine_without_agents(tmp_path):
    rendered = with_components(tmp_path, *WITH_AGENTS, "no-agent")
    assert not [name for _, name in by_name(rendered) if name.startswith(("tkm-agent", "csi."))]
    assert "TKM_REGISTRY_CA_FILE" in rendered


def test_the_samples_are_valid(installed):
    installed.kubectl(
        "apply", "--dry-run=server", "--validate=strict", "-f", "-", stdin=kustomize(MANIFESTS / "samples")
    )


def test_the_names_that_users_know_are_kept():
    objects = by_name((ROOT / "dist/install.yaml").read_text())
    kinds = [
        obj["spec"]["names"]["singular"] for (kind, _), obj in objects.items() if kind == "CustomResourceDefinition"
    ]
    roles = ["manager-role", "metrics-auth-role", "metrics-reader"]
    roles += [f"{kind}-{role}-role" for kind in kinds for role in ("editor", "viewer")]
    assert {
        ("Namespace", "tkm-system"),
        ("Deployment", "tkm-operator-controller-manager"),
        ("ServiceAccount", "tkm-operator-controller-manager"),
        ("Service", "tkm-operator-controller-manager-metrics-service"),
        ("Role", "tkm-operator-leader-election-role"),
        ("CSIDriver", "csi.tkm.io"),
        *(("ClusterRole", f"tkm-operator-{role}") for role in roles),
    } <= set(objects)
    assert AGENT_LABELS.items() <= objects["DaemonSet", "tkm-agent"]["spec"]["template"]["metadata"]["labels"].items()


def test_the_operator_passes_restricted_pod_security_where_the_agent_does_not(installed):
    installed.kubectl("create", "namespace", "strict")
    installed.kubectl("label", "namespace", "strict", "pod-security.kubernetes.io/enforce=restricted")

    def admit(kind):
        spec = pod_spec((ROOT / "dist/install.yaml").read_text(), kind)
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": spec}
        installed.kubectl("create", "-n", "strict", "--dry-run=server", "-f", "-", stdin=json.dumps(pod))

    admit("Deployment")
    with pytest.raises(SetupError, match="violates PodSecurity"):
        admit("DaemonSet")


def test_the_shipped_configuration_is_valid_and_an_edit_rolls_the_pods():
    assert Config.load(MANIFESTS / "config/config.yaml").logging.format == "json"
    for kind in ("Deployment", "DaemonSet"):
        volumes = pod_spec((ROOT / "dist/install.yaml").read_text(), kind)["volumes"]
        assert volumes[0]["configMap"]["name"].startswith("tkm-config-")


@pytest.mark.parametrize("image", ["localhost:5000/a/tkm:1.0", f"example.com/tkm@sha256:{'0' * 64}"])
@pytest.mark.parametrize(("components", "workloads"), [((), 3), (("no-agent",), 1)])
def test_img_sets_the_image_whatever_the_overlay_calls_it(tmp_path, image, components, workloads):
    before = with_components(tmp_path, *components, images=[{"name": "tkm", "newName": "own.example.com/renamed"}])
    environment = {**os.environ, "IMG": image, "OVERLAY": tmp_path, "KUBECTL": str(program("kubectl"))}
    rendered = subprocess.check_output([ROOT / "hack/render"], env=environment, text=True)
    assert rendered.count(f"image: {image}\n") == workloads
    assert by_name(rendered) == by_name(before.replace(f"own.example.com/renamed:{__version__}", image))


def test_make_installs_and_uninstalls_the_crds():
    with ControlPlane() as plane:
        for target, crds in (("install", len(list((MANIFESTS / "crd/bases").iterdir()))), ("uninstall", 0)):
            kubectl = (
                f"KUBECTL={program('kubectl')} --kubeconfig={plane.kubeconfig} --cache-dir={plane.directory}/cache"
            )
            subprocess.run(["make", "-s", target, kubectl], cwd=ROOT, check=True, capture_output=True)
            assert len(plane.kubectl("get", "crds", "-o", "name").split()) == crds


@pytest.fixture(params=["kustomize", "helm"])
def any_install(request, installed):
    """Yields a control plane with TKM installed, and TKM's namespace."""
    if request.param == "kustomize":
        yield installed, "tkm-system"
        return
    with ControlPlane() as plane:
        helm("install", "kernels", CHART, "--namespace=ml-platform", "--create-namespace", plane=plane)
        plane.install_crds()
        yield plane, "ml-platform"


async def test_an_agent_writes_only_about_its_own_node_and_removes_only_its_own_taint(any_install, tmp_path):
    installed, namespace = any_install
    taints = [{"key": key, "effect": "NoSchedule"} for key in ("tkm.io/agent-not-ready", "dedicated")]
    async with installed.client() as admin:
        nodes = [
            Node.model_validate({"metadata": {"name": name}, "spec": {"taints": taints}}) for name in ("own", "other")
        ]
        own, other = [await admin.create(node) for node in nodes]
    overrides = json.dumps({"spec": {"nodeName": "own", "serviceAccountName": "tkm-agent"}})
    installed.kubectl("run", "agent", "-n", namespace, "--image=tkm", f"--overrides={overrides}")
    bound = ["--bound-object-kind=Pod", "--bound-object-name=agent"]
    token = installed.kubectl("create", "token", "tkm-agent", "-n", namespace, *bound).strip()
    kubeconfig = kubeconfig_via(installed, tmp_path / "kubeconfig", user={"token": token})

    async def is_refused(write):
        try:
            await write
        except Forbidden as error:
            return "an agent may" in error.message
        return False

    def report(name):
        return agent.apply(TritonKernelCacheNodeStatus(metadata=ObjectMeta(name=name)))

    async with Client.from_environment(field_manager="agent", kubeconfig=kubeconfig) as agent:
        await eventually(lambda: is_refused(report("other")))  # a policy takes a moment to come into force
        await report("own")

        def on_pod(node):
            status = {"pod": "pod", "node": node, "active": True}
            return TritonKernelCacheReport(metadata=ObjectMeta(name=f"of-{node}", namespace="default"), status=status)

        await agent.apply(on_pod("own"))
        assert await is_refused(agent.apply(on_pod("other")))
        rest = [taint for taint in own.spec.taints if "tkm" not in taint["key"]]
        assert await is_refused(agent.patch(other, {"spec": {"taints": rest}}))
        for change in (
            {"spec": {"taints": []}},
            {"spec": {"taints": [*rest, {"key": "new", "effect": "NoExecute"}]}},
            {"spec": {"unschedulable": True}},
            {"metadata": {"labels": {"pool": "secret"}}},
        ):
            assert await is_refused(agent.patch(own, change))
        assert (await agent.patch(own, {"spec": {"taints": rest}})).spec.taints == tuple(rest)


def test_kustomize_moves_everything_to_another_namespace(tmp_path):
    transformer = os.path.relpath(MANIFESTS / "transformers/cert-manager-namespace", tmp_path)
    rendered = with_components(tmp_path, *WITH_AGENTS, namespace="ml-platform", transformers=[transformer])
    moved = by_name(rendered)
    for (kind, _), obj in moved.items():
        if kind.startswith("ValidatingAdmissionPolicy"):  # kustomize takes these to be namespaced, which does no harm.
            obj["metadata"].pop("namespace", None)
    assert moved == by_name(with_components(tmp_path, *WITH_AGENTS).replace("tkm-system", "ml-platform"))


def test_the_overlay_without_agents_has_nothing_privileged():
    rendered = kustomize(MANIFESTS / "overlays/no-agent")
    assert not [word for word in ("privileged", "hostPath", "kind: DaemonSet", "kind: CSIDriver") if word in rendered]


async def test_learn_output_gives_its_author_no_secret_that_they_may_not_read(installed):
    output = {"image": "example.com/learned:release", "pushSecret": {"name": "push"}, "signingKey": {"name": "key"}}
    cache = {"apiVersion": "tkm.io/v1alpha1", "kind": "TritonKernelCache", "metadata": {"name": "signed"}}

    def answer(user, *flags, **learn):
        try:
            manifest = json.dumps(cache | {"spec": {"learn": learn}})
            return installed.kubectl("apply", f"--as={user}", *flags, "-f", "-", stdin=manifest)
        except SetupError as error:
            return str(error)

    def allow(role, *rule, users=("owner",)):
        installed.kubectl("create", "role", role, "--verb=get,create,patch", *rule)
        installed.kubectl("create", "rolebinding", role, f"--role={role}", *(f"--user={each}" for each in users))

    allow("learning-caches", "--resource=tritonkernelcaches", users=("owner", "editor"))
    await eventually(lambda: "created" in answer("editor", output={"image": output["image"]}))
    for name, field in (("push", "pushSecret"), ("key", "signingKey")):
        await eventually(
            lambda field=field: f"{field} must be allowed" in answer("owner", "--dry-run=server", output=output)
        )
        allow(name, "--resource=secrets", f"--resource-name={name}")
    await eventually(lambda: "configured" in answer("owner", output=output))

    assert "configured" in answer("editor", output=output, deny=["WITHDRAWN"])
    assert "must be allowed to get that Secret" in answer("editor", output=output, serviceAccounts=["mine"])


async def test_a_build_gives_its_author_no_new_right(installed):
    build = yaml.safe_load((MANIFESTS / "samples/triton-kernel-cache-build.yaml").read_text())
    build["spec"] |= {"template": None, "workloadRef": {"kind": "StatefulSet", "name": "llama"}}

    def answer(*command, user="author"):
        try:
            return installed.kubectl(*command, f"--as={user}", "-f", "-", stdin=json.dumps(build))
        except SetupError as error:
            return str(error)

    for resource, then in {
        "tritonkernelcachebuilds": "must be allowed to create Jobs",
        "jobs.batch": "must be allowed to create TritonKernelCaches",
        "tritonkernelcaches": "must be allowed to get that workload",
        "statefulsets.apps": "created",
    }.items():
        installed.kubectl("create", "role", resource, "--verb=get,create,patch", f"--resource={resource}")
        installed.kubectl("create", "rolebinding", resource, f"--role={resource}", "--user=author")
        await eventually(lambda then=then: then in answer("create"))

    installed.kubectl("create", "rolebinding", "other", "--role=tritonkernelcachebuilds", "--user=other")
    await eventually(lambda: "annotated" in answer("annotate", "note=1", user="other"))
    assert "must be allowed to create Jobs" in answer("annotate", "tkm.io/retry=1", user="other")
    assert "annotated" in answer("annotate", "tkm.io/retry=1")
