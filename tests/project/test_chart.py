"""The Helm chart gives the same objects as kustomize, and upgrades safely on a real API server."""

import json
import re
import shutil
import subprocess

import pytest
import yaml

from harness.project.chart import CHART, helm
from harness.project.manifests import MANIFESTS, ROOT, by_name, render
from harness.workloads import tkm
from tkm import __version__
from tkm._config import Config
from tkm.testing import ControlPlane, program

pytestmark = pytest.mark.integration

VALUES = {
    "cert-manager": {"certManager": {"enabled": True}},
    "custom-ca": {"caBundle": "x"},
    "gke": {"platform": "gke"},
    "hub-volume": {"hub": {"persistence": {"enabled": True}}},
    "kind-gpu-sim": {"agent": {"simulateGpus": True}},
    "kubelet-dir": {"agent": {"kubeletDir": "/data/k/"}},
    "monitoring": {"monitoring": {"enabled": True}},
    "network-policy": {"networkPolicy": {"enabled": True}},
    "no-agent": {"agent": {"enabled": False}},
    "nvidia-runtime": {"agent": {"runtimeClassName": "nvidia"}},
    "openshift": {"platform": "openshift"},
    "proxy": {"proxy": {"httpsProxy": "http://proxy:3128", "noProxy": "a"}},
    "tanzu": {"platform": "tanzu"},
}
SETTINGS = {
    "custom-ca": ("tkm-ca", ["ca.crt=x"]),
    "kubelet-dir": ("tkm-kubelet", ["dir=/data/k"]),
    "proxy": ("tkm-proxy", ["HTTPS_PROXY=http://proxy:3128", "NO_PROXY=a"]),
}
OF_THE_TOOL = re.compile(r"app.kubernetes.io/(managed-by|instance)|helm.sh/.*|argocd.argoproj.io/.*|checksum/config")


@pytest.fixture
def template(tmp_path):
    def render_chart(values, *flags, **options):
        (tmp_path / "values.json").write_text(json.dumps(values))
        return helm("template", "kernels", CHART, "-f", tmp_path / "values.json", *flags, **options)

    return render_chart


def comparable(rendered):
    """Leaves out what only one of the tools needs, and the order of lists whose items have names."""

    def normal(value):
        if isinstance(value, list):
            is_named = all(isinstance(each, dict) and "name" in each for each in value)
            return [normal(each) for each in (sorted(value, key=lambda each: each["name"]) if is_named else value)]
        if not isinstance(value, dict):
            return value
        kept = {key: normal(each) for key, each in value.items() if not OF_THE_TOOL.fullmatch(key)}
        kept |= {"config.yaml": yaml.safe_load(kept["config.yaml"])} if "config.yaml" in kept else {}
        return {key: each for key, each in kept.items() if (key, each) != ("annotations", {})}

    objects = normal(list(by_name(re.sub(r"(tkm-(config|ca|proxy|kubelet))-\w{10}\b", r"\1", rendered)).values()))
    for obj in objects:
        for label in ("name", "part-of"):  # kustomize does not label what a component adds.
            obj["metadata"].setdefault("labels", {}).pop(f"app.kubernetes.io/{label}", None)
    own = ("tkm-kubelet", "tkm-values", "tkm-uninstall-check")
    return {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects if obj["metadata"]["name"] not in own}


@pytest.mark.parametrize("component", sorted(path.name for path in (MANIFESTS / "components").iterdir()))
def test_the_chart_equals_each_kustomize_component(template, component):
    name, literals = SETTINGS.get(component, (None, None))
    generators = [{"name": name, "namespace": "tkm-system", "literals": literals}] if name else []
    expected = render(component, configMapGenerator=generators).replace("tkm-system", "ml-platform")
    rendered = template(VALUES[component] | {"namespace": {"manage": True}}, "--namespace=ml-platform")
    assert comparable(rendered) == comparable(expected)


def test_two_renders_are_identical_and_the_version_is_the_packages(template):
    values = {key: value for each in VALUES.values() for key, value in each.items()}
    assert template(values, "--namespace=123") == template(values, "--namespace=123")
    assert by_name(template({}, "--namespace=123"))["DaemonSet", "tkm-agent"]["metadata"]["namespace"] == "123"
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__
    helm("lint", "--strict", CHART)


def test_the_documented_configuration_reaches_the_programs_unchanged(template, tmp_path):
    documented = re.search(r"These are the defaults:\s+```yaml\n(.*?)```", (ROOT / "docs/install.md").read_text(), re.S)
    rendered = by_name(template({"config": yaml.safe_load(documented[1]), "global": {"any": 1}}))
    (tmp_path / "config.yaml").write_text(rendered["ConfigMap", "tkm-config"]["data"]["config.yaml"])
    assert Config.load(tmp_path / "config.yaml").model_dump() == Config().model_dump()


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"agnet": {}}, "agnet"),
        ({"config": {"trust": {"rule": []}}}, "rule"),
        ({"config": {"agent": {"storeSize": "50 GB"}}}, "storeSize"),
        ({"image": {"tag": 1.1}}, "tag"),
        ({"image": {"repository": "example.com:5000/tkm:0.1.0"}}, "repository"),
        ({"platform": "OpenShift"}, "openshift"),
    ],
)
def test_a_mistake_in_the_values_is_named(template, values, named):
    assert named in template(values, fails=True)


def test_a_tag_of_digits_and_emptied_values_render(template):
    emptied = {"tolerations": None, "nodeSelector": None, "env": None}
    rendered = template({"image": {"repository": "example.com:5000/tkm", "tag": 20261229}, "operator": emptied})
    assert rendered.count("example.com:5000/tkm:20261229") == 4


def test_the_recipes_set_the_pull_secret_and_the_agents_nodes_in_both_ways(template):
    recipes = (ROOT / "docs/install.md").read_text().partition("## Recipes")[2].partition("\n## ")[0]
    blocks = [yaml.safe_load(block) for block in re.findall(r"```yaml\n(.*?)```", recipes, re.S)]
    values = {key: value for block in blocks[0::2] for key, value in block.items()}
    patches = [patch for block in blocks[1::2] for patch in block["patches"]]

    rendered = comparable(template(values | {"namespace": {"manage": True}}, "--namespace=tkm-system"))

    assert rendered == comparable(render(patches=patches))
    agent = rendered["DaemonSet", "tkm-agent"]["spec"]["template"]["spec"]
    assert agent["imagePullSecrets"] == [{"name": "registry"}]
    assert agent["nodeSelector"] == {"kubernetes.io/os": "linux", "nvidia.com/gpu.present": "true"}


@pytest.mark.slow
def test_an_upgrade_upgrades_the_crds_and_drops_no_setting_in_silence(tmp_path):
    def upgrade(*flags, chart=CHART, **options):
        release = "kernels", chart, "--install", "--namespace=ml-platform", "--create-namespace"
        return helm("upgrade", *release, *flags, plane=plane, **options)

    def stored(*what):
        return plane.kubectl("get", "--namespace=ml-platform", *what, "-o", "yaml")

    older = shutil.copytree(CHART, tmp_path / "older")
    (older / "base/crds.yaml").write_text((CHART / "base/crds.yaml").read_text().replace("revisionPolicy:", "before:"))
    settings = (
        '--set-json=config={"trust": {"allowedRegistries": ["quay.io/acme"]}, "learning": {"namespaces": []}}',
        "--set=caBundle=x,image.repository=example.com/tkm",
        "--set=operator.replicas=3",
    )
    with ControlPlane() as plane:
        upgrade(*settings, chart=older)
        assert "revisionPolicy:" not in stored("crd/tritonkernelcaches.tkm.io")

        refusal = upgrade("--set=image.tag=new", fails=True)
        assert (
            "remove image.repository, config.learning.namespaces, config.trust.allowedRegistries, caBundle." in refusal
        )
        assert "these values: image.tag." in upgrade("--set=image.tag=new", "--reset-then-reuse-values")
        assert "revisionPolicy:" in stored("crd/tritonkernelcaches.tkm.io")
        assert "quay.io/acme" in stored("configmap/tkm-config")

        assert "these values: image.tag, operator.replicas." in upgrade(*settings[:2])
        assert "caBundle, config.learning.namespaces" in upgrade("--set=acceptDroppedSettings=true")
        helm("rollback", "kernels", "--namespace=ml-platform", plane=plane)
        assert "quay.io/acme" in stored("configmap/tkm-config")

        helm("uninstall", "kernels", "--namespace=ml-platform", "--no-hooks", plane=plane)
        assert "revisionPolicy:" in stored("crd/tritonkernelcaches.tkm.io")


@pytest.mark.slow
def test_helm_takes_over_from_kustomize_as_documented_and_can_then_change_every_object(tmp_path):
    documented = re.search(r"helm install .*?(--take-ownership[^#\n]*)", (ROOT / "docs/upgrading.md").read_text())[1]
    newer = shutil.copytree(CHART, tmp_path / "newer")
    (newer / "base/crds.yaml").write_text((CHART / "base/crds.yaml").read_text().replace("revisionPolicy:", "later:"))
    with ControlPlane() as plane:
        plane.kubectl("apply", "-f", ROOT / "dist/install.yaml")
        helm("install", "tkm", CHART, "--namespace=tkm-system", *documented.split(), plane=plane)

        changes = "--set=agent.kubeletDir=/data,agent.nodeSelector.pool=gpu"
        helm("upgrade", "tkm", newer, "--namespace=tkm-system", changes, plane=plane)

        assert "later:" in plane.kubectl("get", "crd/tritonkernelcaches.tkm.io", "-o", "yaml")
        assert "/data/pods" in plane.kubectl("get", "daemonset/tkm-agent", "-n", "tkm-system", "-o", "yaml")
        kubectl = f"KUBECTL={program('kubectl')} --kubeconfig={plane.kubeconfig} --cache-dir={plane.directory}/cache"
        for target in ("deploy", "undeploy"):
            refused = subprocess.run(["make", target, kubectl], cwd=ROOT, capture_output=True, text=True, check=False)
            assert "with Helm" in refused.stderr
        helm("uninstall", "tkm", "--namespace=tkm-system", "--no-hooks", plane=plane)
        assert "NoOperator" in tkm("status", "--check", "--kubeconfig", plane.kubeconfig, status=8).stderr
