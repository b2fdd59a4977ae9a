"""A tenant whose pods have the label tkm.io/learn, on two nodes with the same kind of GPU."""

import contextlib
import json
import subprocess
from pathlib import Path

from e2e.cluster import until
from e2e.tenant import Tenant
from harness.workloads import MATMULS

LISTEN = ["python3", "-Sc", "import socket\ns = socket.create_server(('', 8000))\nwhile 1: s.accept()[0].close()"]
PROBE = {"tcpSocket": {"port": 8000}, "periodSeconds": 1, "failureThreshold": 1}
"""What a container writes is proved a second later."""


def from_annotation(variable):
    """A variable that is the same in every pod's spec, whatever its value."""
    return {"name": variable, "valueFrom": {"fieldRef": {"fieldPath": f"metadata.annotations['{variable.lower()}']"}}}


@contextlib.contextmanager
def equal_gpus(cluster):
    def give_the_second_node(gpu):
        cluster.kubectl("annotate", "node", cluster.hip_node, f"tkm.io/simulated-gpus={gpu}", "--overwrite")
        arch = f"--for=jsonpath={{.status.gpus[0].arch}}={gpu.partition(':')[2]}"
        cluster.kubectl("wait", arch, f"tkcns/{cluster.hip_node}", "--timeout=60s")

    give_the_second_node("cuda:90")
    yield
    give_the_second_node("hip:gfx942")


class Learner(Tenant):
    label = "tkm.io/learn"

    @property
    def nodes(self):
        return self.cluster.cuda_node, self.cluster.hip_node

    def labelled_template(self, *arguments, **options):
        template = super().labelled_template(*arguments, **options)
        template["spec"]["containers"][0] |= {"command": LISTEN, "readinessProbe": PROBE}
        return template

    def template(self, name, command, node=None, cache="kernels", restart="Never", annotations=(), **container):
        template = super().labelled_template(name, node, restartPolicy=restart)
        template["metadata"]["labels"][self.label] = cache
        template["metadata"]["annotations"] |= annotations
        template["spec"]["containers"][0] |= {"command": list(map(str, command)), **container}
        return template

    def mount(self, template, host_paths, is_read_only=True):
        """Mounts directories of this host, by their paths in the container. The pod then runs as root."""
        self.cluster.kubectl("label", "ns", self.name, "pod-security.kubernetes.io/enforce=privileged", "--overwrite")
        spec, (container,) = template["spec"], template["spec"]["containers"]
        spec["securityContext"] = {}
        for path, source in host_paths.items():
            spec["volumes"].append(
                {"name": (name := f"host-{len(spec['volumes'])}"), "hostPath": {"path": str(source)}}
            )
            container["volumeMounts"].append({"name": name, "mountPath": str(path), "readOnly": is_read_only})
        return template

    def with_host_programs(self, template, *pythons):
        """An image with PyTorch and g++ would take gigabytes, so the pod mounts this host's instead."""
        paths = {"/usr", "/etc/alternatives", MATMULS.parent}
        for python in pythons:
            paths.update(subprocess.check_output([python, "-c", _PREFIXES], text=True).splitlines())
        return self.mount(template, {path: path for path in sorted({Path(each) for each in paths})})

    def start(self, name, template):
        self.apply("v1", "Pod", name, **template)
        return name

    def deploy(self, name, template, replicas=1, kind="Deployment", **more):
        spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template, **more}
        self.apply("apps/v1", kind, name, spec=spec)

    def results_of(self, pod):
        """Waits for the pod to succeed, and returns the JSON lines that it printed."""
        return [json.loads(line) for line in self.output_of(pod).splitlines() if line.startswith('{"')]

    def status(self, cache="kernels"):
        found = self.kubectl("get", "tkc", cache, "--ignore-not-found", "-o", "jsonpath={.status}")
        return json.loads(found or "{}")

    def wait_for_entries(self, count, cache="kernels"):
        until(lambda: self.status(cache).get("learned", {}).get("entries") == count)

    def report_on(self, pod):
        return self.get("tritonkernelcachereport", self.get("pod", pod)["metadata"]["uid"])["status"]

    def wait_until_taught(self, pod):
        """The pod must have ended."""

        def is_published():
            report = self.report_on(pod)
            return not report["active"] and not any(volume.get("unpublished") for volume in report["volumes"])

        until(is_published)


_PREFIXES = "import sys; print(sys.prefix, sys.base_prefix, sep='\\n')"
