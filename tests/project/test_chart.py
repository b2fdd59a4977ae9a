"""The Helm chart gives the same objects as kustomize."""

import json
import re

import pytest
import yaml

from harness.project.chart import CHART, HELMS, helm
from harness.project.manifests import MANIFESTS, ROOT, by_name, render
from tkm import __version__
from tkm._config import Config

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


@pytest.mark.parametrize("version", HELMS)
@pytest.mark.parametrize(
    "config",
    [None, {"logging": None}, {"trust": None}, {"learning": {"maxSize": None}}],
    ids=["all", "a shipped section", "a section", "a key"],
)
def test_what_is_emptied_in_the_configuration_takes_its_default(template, tmp_path, version, config):
    rendered = by_name(template({"config": config, "global": {"any": 1}}, version=version))
    (tmp_path / "config.yaml").write_text(rendered["ConfigMap", "tkm-config"]["data"]["config.yaml"])
    assert Config.load(tmp_path / "config.yaml").model_dump(exclude={"logging"}) == Config().model_dump(
        exclude={"logging"}
    )


def test_helm_3_renders_what_helm_4_does(template):
    values = {key: value for each in VALUES.values() for key, value in each.items()} | {"agent": {"enabled": True}}
    assert by_name(template(values, version="helm3")) == by_name(template(values))


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"agnet": {}}, "agnet"),
        ({"config": {"trust": {"rule": []}}}, "rule"),
        ({"config": {"agent": {"storeSize": "50 GB"}}}, "storeSize"),
        ({"image": {"tag": 1.1}}, "tag"),
        ({"image": {"repository": "example.com:5000/tkm:0.2.0"}}, "repository"),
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
