"""`make deploy` on a real API server."""

import os
import subprocess

import pytest

from harness.project.manifests import ROOT, write_overlay
from tkm.testing import ControlPlane, program

pytestmark = pytest.mark.slow


@pytest.fixture
def plane():
    with ControlPlane() as plane:
        yield plane


def deploy(plane, **variables):
    kubectl = f"{program('kubectl')} --kubeconfig={plane.kubeconfig} --cache-dir={plane.directory}/cache"
    environment = os.environ | {"KUBECTL": kubectl, "IMG": "example.com/tkm:1"} | variables
    done = subprocess.run(["make", "-s", "deploy"], cwd=ROOT, env=environment, capture_output=True, check=False)
    return done.returncode == 0, done.stderr.decode()


def test_an_upgrade_replaces_the_image_and_removes_what_the_overlay_no_longer_sets(plane, tmp_path):
    def operator():
        return plane.kubectl("get", "deployment/tkm-operator-controller-manager", "-n", "ml-platform", "-o", "yaml")

    generators = [{"name": "tkm-ca", "namespace": "tkm-system", "literals": ["ca.crt=x"]}]
    overlay = write_overlay(tmp_path, "custom-ca", configMapGenerator=generators, namespace="ml-platform")
    assert deploy(plane, OVERLAY=overlay) == (True, "")
    assert "TKM_REGISTRY_CA_FILE" in operator()

    write_overlay(tmp_path, namespace="ml-platform")
    assert deploy(plane, IMG="example.com/tkm:2", OVERLAY=overlay) == (True, "")
    assert "image: example.com/tkm:2" in operator()
    assert "TKM_REGISTRY_CA_FILE" not in operator()
