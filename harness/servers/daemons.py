"""Runs the operator, the hub and agents as separate processes."""

import json
import os
import socket
import sys
import urllib.request
from pathlib import Path

from harness.fakes.kubelet import pod_volume
from harness.servers.scrape import total
from tkm._common.files import remove_tree
from tkm.agent.csi.driver import socket_path
from tkm.agent.volumes.mounts import unmount
from tkm.testing._process import Process, accepts, free_port

CRDS = Path(__file__).parents[2] / "manifests/crd/bases"


class Daemon:
    def __init__(self, module, home, kubeconfig, flags=(), config=None, env=None):
        self.home = home
        self.kubeconfig = kubeconfig
        self.flags = list(flags)
        self.config = config
        self.env = env
        self._module, self._metrics_port = module, free_port()
        self.process = None
        home.mkdir(parents=True, exist_ok=True)

    def start(self):
        (self.home / "config.yaml").write_text(json.dumps(self.config or {}))
        flags = [
            f"--kubeconfig={self.kubeconfig}",
            f"--config={self.home / 'config.yaml'}",
            "--health-probe-bind-address=0",
            f"--metrics-bind-address=127.0.0.1:{self._metrics_port}",
            "--metrics-secure=false",
        ]
        self.process = Process([sys.executable, "-m", self._module, *flags, *self.flags], self.home / "log", self.env)
        self.process.wait_until(self._is_up)
        return self

    def _is_up(self):
        return accepts(self._metrics_port)

    def stop(self):
        return self.process.stop()

    def kill(self):
        self.process.kill()

    def log(self):
        return self.process.log.read_text()

    def metrics(self):
        with urllib.request.urlopen(f"http://127.0.0.1:{self._metrics_port}/metrics") as response:
            return response.read().decode()

    def metric(self, name, **labels):
        return total(self.metrics(), name, **labels)

    def reconciles(self, controller):
        return self.metric("controller_runtime_reconcile_total", controller=controller, result="success")

    def cpu_seconds(self):
        return sum(map(int, self._proc("stat").rpartition(")")[2].split()[11:13])) / os.sysconf("SC_CLK_TCK")

    def megabytes(self, field="VmRSS"):
        return int(self._proc("status").partition(f"{field}:")[2].split()[0]) / 1024

    def open_files(self):
        return sorted(str(each.resolve()) for each in Path(f"/proc/{self.process.pid}/fd").iterdir())

    def _proc(self, name):
        return Path(f"/proc/{self.process.pid}/{name}").read_text()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


class Operator(Daemon):
    def __init__(self, home, kubeconfig, flags=(), **options):
        super().__init__("tkm.operator", home, kubeconfig, flags, **options)


class Hub(Daemon):
    def __init__(self, home, kubeconfig, flags=(), **options):
        self.data, self.port = home / "data", free_port()
        super().__init__(
            "tkm.hub", home, kubeconfig, [f"--data-dir={self.data}", f"--port={self.port}", *flags], **options
        )


def hub_token(plane, namespace, node, account="tkm-agent", audience="tkm-hub"):
    """Returns a token like the one that the kubelet gives the agent on `node`."""
    manifest = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account, "namespace": namespace}}
    plane.kubectl("apply", "-f", "-", stdin=json.dumps(manifest))
    bound = ["--bound-object-kind=Node", f"--bound-object-name={node}"] if node else []
    return plane.kubectl("create", "token", account, "-n", namespace, f"--audience={audience}", *bound).strip()


class Agent(Daemon):
    def __init__(self, home, kubeconfig, node, gpu, flags=(), **options):
        self.node, self.store, self.kubelet_dir = node, home / "store", home / "kubelet"
        own = [f"--node-name={node}", f"--store-dir={self.store}", f"--kubelet-dir={self.kubelet_dir}"]
        simulate = [f"--simulate-gpu={gpu}"] if gpu else []
        super().__init__("tkm.agent", home, kubeconfig, [*own, *simulate, *flags], **options)

    def _is_up(self):
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(socket_path(self.kubelet_dir))) == 0 and super()._is_up()

    def volume(self, cache, **options):
        return pod_volume(self.kubelet_dir, cache, **options)

    def watched_directories(self):
        inotify = next(
            each for each in Path(f"/proc/{self.process.pid}/fd").iterdir() if "inotify" in os.readlink(each)
        )
        return self._proc(f"fdinfo/{inotify.name}").count("inotify wd:")

    def trees(self):
        return list((self.store / "trees").iterdir())

    def drop_mounts(self):
        for pattern in ("pods/*/volumes/*/*/mount", "pods/*/plugins/csi.tkm.io"):
            for target in self.kubelet_dir.glob(pattern):
                unmount(target)

    def __exit__(self, *_):
        self.kill()
        self.drop_mounts()
        remove_tree(self.store)
