"""The manual's Helm commands, with Helm 3 and Helm 4, on a real API server."""

import json
import re
import shlex
import shutil
import subprocess

import pytest

from harness.project.chart import CHART, HELMS, helm
from harness.project.manifests import ROOT
from harness.workloads import tkm
from tkm import __version__
from tkm.testing import ControlPlane, program

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("version", HELMS)]


@pytest.fixture
def plane():
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def documented(plane, version, tmp_path, monkeypatch):
    """Returns a function that runs the command of docs/install.md that matches a pattern, in a copy of the chart."""
    shutil.copytree(CHART, tmp_path / "charts/tkm")
    monkeypatch.chdir(tmp_path)
    lines = re.findall(r"^helm .*", (ROOT / "docs/install.md").read_text(), re.MULTILINE)
    for_the_other = "# Helm 4" if version == "helm3" else "# Helm 3"

    def run(pattern, *flags, **values):
        (line,) = [line for line in lines if re.match(f"helm {pattern}", line) and for_the_other not in line]
        (tmp_path / "values.yaml").write_text(json.dumps(values))
        return helm(*shlex.split(line, comments=True)[1:], *flags, plane=plane, version=version)

    return run


def test_helm_takes_over_upgrades_rolls_back_uninstalls_and_installs(plane, documented, tmp_path):
    """The steps share one API server, because each is the state that the next one starts from."""

    def stored(name):
        return plane.kubectl("get", "--namespace=tkm-system", name, "-o", "yaml")

    kept = {"learning": {"namespaces": ["kept"]}}
    config = kept | {"trust": {"allowedRegistries": ["quay.io/acme"]}}
    plane.kubectl("apply", "-f", ROOT / "dist/install.yaml")
    documented("install .*--take-ownership", config=config, caBundle="x")
    before = stored("daemonset/tkm-agent")
    assert ("TKM_REGISTRY_CA_FILE" in before, "quay.io/acme" in stored("configmap/tkm-config")) == (True, True)
    kubectl = f"KUBECTL={program('kubectl')} --kubeconfig={plane.kubeconfig} --cache-dir={plane.directory}/cache"
    for target in ("deploy", "undeploy"):
        refused = subprocess.run(["make", target, kubectl], cwd=ROOT, capture_output=True, text=True, check=False)
        assert "with Helm" in refused.stderr

    # The upgrade changes fields that kubectl set, and removes settings. Like Flux, it uses none of the earlier values.
    crds = tmp_path / "charts/tkm/base/crds.yaml"
    crds.write_text(crds.read_text().replace("revisionPolicy:", "later:"))
    documented("upgrade", "--reset-values", config=kept, agent={"kubeletDir": "/data", "nodeSelector": {"pool": "gpu"}})
    config, agent = stored("configmap/tkm-config"), stored("daemonset/tkm-agent")
    assert ("kept" in config, "quay.io/acme" in config) == (True, False)
    assert ("/data/pods" in agent, "TKM_REGISTRY_CA_FILE" in agent) == (True, False)
    assert re.search("checksum/config: .*", before)[0] not in agent
    assert "later:" in stored("crd/tritonkernelcaches.tkm.io")

    documented("rollback")
    assert "quay.io/acme" in stored("configmap/tkm-config")

    documented("uninstall", "--no-hooks")  # No kubelet is there to run the hook.
    assert "revisionPolicy:" in stored("crd/tritonkernelcaches.tkm.io")
    assert "NoOperator" in tkm("status", "--check", "--kubeconfig", plane.kubeconfig, status=8).stderr

    plane.kubectl("delete", "crds", "-l", "app.kubernetes.io/name=tkm")
    documented("install (?!.*--take-ownership)")
    assert f"image: registry.example.com/tkm:{__version__}" in stored("daemonset/tkm-agent")
