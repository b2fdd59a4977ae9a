"""`make deploy` on a real API server."""

import os
import subprocess

import pytest

from harness.project import last_release
from harness.project.manifests import ROOT, write_overlay
from tkm.testing import ControlPlane, program

pytestmark = pytest.mark.slow


@pytest.fixture
def plane():
    with ControlPlane() as plane:
        yield plane


def deploy(plane, source=ROOT, **variables):
    kubectl = f"{program('kubectl')} --kubeconfig={plane.kubeconfig} --cache-dir={plane.directory}/cache"
    environment = os.environ | {"KUBECTL": kubectl, "IMG": "example.com/tkm:1"} | variables
    done = subprocess.run(["make", "-s", "deploy"], cwd=source, env=environment, capture_output=True, check=False)
    return done.returncode == 0, done.stderr.decode()


def test_an_upgrade_without_the_overlay_changes_nothing_and_names_what_it_would_lose(plane, tmp_path):
    def operator():
        return plane.kubectl("get", "deployment/tkm-operator-controller-manager", "-n", "ml-platform", "-o", "yaml")

    (tmp_path / "config.yaml").write_text(
        "logging: {format: json}\r\ntrust:\r\n  allowedRegistries: [quay.io/acme]\r\n"
    )
    generators = [
        {"name": "tkm-ca", "namespace": "tkm-system", "literals": ["ca.crt=x"]},
        {"name": "tkm-config", "namespace": "tkm-system", "behavior": "replace", "files": ["config.yaml"]},
    ]
    overlay = write_overlay(tmp_path, "custom-ca", configMapGenerator=generators, namespace="ml-platform")
    assert deploy(plane, OVERLAY=overlay) == (True, "")

    succeeded, told = deploy(plane, IMG="example.com/tkm:2")
    assert not succeeded
    assert [
        word for word in ("allowedRegistries: [quay.io/acme]", "TKM_REGISTRY_CA_FILE", "OVERLAY") if word not in told
    ] == []
    assert "example.com/tkm:1" in operator()

    assert deploy(plane, IMG="example.com/tkm:2", OVERLAY=overlay) == (True, "")
    write_overlay(tmp_path, configMapGenerator=generators[1:], namespace="ml-platform")
    succeeded, told = deploy(plane, IMG="example.com/tkm:2", OVERLAY=overlay)
    assert (succeeded, "TKM_REGISTRY_CA_FILE" in told, "allowedRegistries" in told) == (True, True, False)
    assert "TKM_REGISTRY_CA_FILE" not in operator()


def test_a_default_install_of_the_last_release_upgrades_without_a_question(plane, tmp_path):
    if not last_release.check_out(tmp_path):
        pytest.skip("a shallow clone lacks the last release")
    assert deploy(plane, tmp_path) == (True, "")
    assert deploy(plane, IMG="example.com/tkm:2") == (True, "")
    assert "image=example.com/tkm:2" in deploy(plane, IMG="")[1]
