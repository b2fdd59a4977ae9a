"""Operates the cluster under test as a platform team would: with kubectl, kustomize and make."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from e2e import images
from harness.workloads import made_up

ROOT = Path(__file__).parent.parent
OPERATOR = "deployment/tkm-operator-controller-manager"
_CONFIG = {"logging": {"format": "json"}, "caches": {"acme": made_up.ROW}}


def _config_map(sections):
    literal = f"config.yaml={json.dumps(_CONFIG | dict(sections))}"
    return {"name": "tkm-config", "namespace": "tkm-system", "behavior": "merge", "literals": [literal]}


def until(check, timeout=180):
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"still not so after {timeout} s"
        time.sleep(0.3)
    return result


class Cluster:
    def __init__(self, kubeconfig, registry, ca_file):
        self.kubeconfig, self.registry, self.ca_file = kubeconfig, registry, ca_file
        self.machines = {}  # The nodes that the tests started, by name.
        self.cuda_node = self.hip_node = None

    def run(self, *command, stdin=None, check=True):
        trust = {"SSL_CERT_FILE": str(self.ca_file)} if self.ca_file else {}
        done = subprocess.run(
            list(map(str, command)),
            input=stdin,
            env={
                **os.environ,
                "KUBECONFIG": str(self.kubeconfig),
                "KUBECACHEDIR": tempfile.gettempdir() + "/kubectl",
                **trust,
            },
            cwd=ROOT,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0 or not check, f"{command}:\n{done.stdout}{done.stderr}"
        return done

    def kubectl(self, *arguments, stdin=None):
        return self.run("kubectl", *arguments, stdin=stdin).stdout

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def apply(self, *objects):
        self.kubectl("apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))

    def push_image(self, layout, name):
        self.run("crane", "push", images.layout(layout), f"{self.registry}/{name}")
        return f"{self.registry}/{name}"

    def adopt_nodes(self):
        """Picks two untainted nodes of an existing cluster, and annotates each with a simulated GPU."""
        names = [node["metadata"]["name"] for node in self.get("nodes")["items"] if not node["spec"].get("taints")]
        assert len(names) >= 2, "e2e needs two untainted nodes"
        self.cuda_node, self.hip_node = names[:2]
        for name, gpu in zip(names, ("cuda:90", "hip:gfx942"), strict=False):
            self.kubectl("annotate", "node", name, f"tkm.io/simulated-gpus={gpu}", "--overwrite")

    def deploy(self, tag, *, layout="tkm", source=ROOT, config=(), **more):
        """Deploys the shipped manifests with simulated GPUs and the registry's CA.

        `config` extends TKM's configuration, and `more` the kustomization.
        """
        self.tkm_image = self.push_image(layout, f"tkm:{tag}")
        with tempfile.TemporaryDirectory() as overlay:
            manifests = os.path.relpath(source / "manifests", overlay)
            kustomization = {
                "resources": [f"{manifests}/default"],
                "components": [f"{manifests}/components/kind-gpu-sim"],
                "configMapGenerator": [_config_map(config)] if source == ROOT else [],
            }
            if self.ca_file:
                Path(overlay, "ca.crt").write_bytes(Path(self.ca_file).read_bytes())
                kustomization["components"].append(f"{manifests}/components/custom-ca")
                kustomization["configMapGenerator"] += [
                    {"name": "tkm-ca", "namespace": "tkm-system", "files": ["ca.crt"]}
                ]
            Path(overlay, "kustomization.yaml").write_text(json.dumps(kustomization | more))
            self.run("make", "-C", source, "deploy", f"IMG={self.tkm_image}", f"OVERLAY={overlay}")
        self.rolled_out()

    def rolled_out(self, namespace="tkm-system"):
        for workload in self.kubectl("get", "deployments,daemonsets", "-n", namespace, "-o", "name").split():
            self.kubectl("rollout", "status", "-n", namespace, workload, "--timeout=240s")

    def tkm_pods(self, component):
        pods = self.get("pods", "-n", "tkm-system", "-l", f"app.kubernetes.io/component={component}")["items"]
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def tkm_logs(self):
        selector = "app.kubernetes.io/name=tkm"
        return self.run(
            "kubectl", "logs", "-n", "tkm-system", "-l", selector, "--prefix", "--tail=-1", check=False
        ).stdout
