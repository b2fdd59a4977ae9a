"""The OLM bundle holds every object of the manifests. The test installs it in the way that OLM does."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from harness.project.bundle import OPERATOR, OTHER_OBJECTS, bundle_files, install_as_olm
from harness.project.manifests import by_name, render
from harness.servers.api import kubeconfig_via
from tkm.testing import ControlPlane, SetupError, eventually

pytestmark = pytest.mark.slow


async def test_the_bundle_and_its_installer_make_a_whole_installation_in_any_namespace(tmp_path):
    rendered = render("openshift")
    files = bundle_files(rendered, "1.2.3")
    objects = [yaml.safe_load(text) for path, text in files.items() if path.startswith("manifests/")]
    others = next(obj for obj in objects if obj["metadata"]["name"] == OTHER_OBJECTS)["data"]["objects.json"]
    (tmp_path / "objects.json").write_text(others)

    with ControlPlane() as plane:
        install_as_olm(plane, objects, "operators")
        token = plane.kubectl("create", "token", OPERATOR, "-n", "operators").strip()
        kubeconfig = kubeconfig_via(plane, tmp_path / "kubeconfig", user={"token": token})
        plane.kubectl("config", "set-context", "--current", "--namespace=operators", f"--kubeconfig={kubeconfig}")

        def installs():
            command = [sys.executable, "-m", "tkm._install", "apply", tmp_path / "objects.json"]
            done = subprocess.run(
                command, env=os.environ | {"KUBECONFIG": kubeconfig}, capture_output=True, check=False
            )
            assert done.returncode == 0, done.stderr
            return True

        await eventually(installs)
        installs()

        elsewhere = ("Namespace", "ClusterRoleBinding", "ConfigMap")
        wanted = [f"{kind}/{name}" for kind, name in by_name(rendered) if kind not in elsewhere]
        stored = plane.kubectl("get", "-n", "operators", *wanted, "-o", "json")
        assert (len(json.loads(stored)["items"]), "tkm-system" in stored) == (len(wanted), False)
        as_operator = f"--as=system:serviceaccount:operators:{OPERATOR}"
        assert plane.kubectl("auth", "can-i", "create", "leases", "-n", "operators", as_operator) == "yes\n"
        with pytest.raises(SetupError):
            plane.kubectl("auth", "can-i", "create", "daemonsets", "-n", "operators", as_operator)
