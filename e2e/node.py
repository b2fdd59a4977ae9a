"""Runs a real kubelet and containerd in their own Linux namespaces, attached to the cluster's network bridge."""

import json
import os
import subprocess
import sys
from pathlib import Path

from e2e import cgroups
from tkm.testing._process import Process

GATEWAY = "10.99.0.1"


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


class Node:
    def __init__(self, home, number, label, kubeconfig, registry, ca_file):
        self.name = f"node-{number}"
        self.home, self._label = home / self.name, label
        self._address = f"10.99.0.{10 + number}"
        pods = f"10.244.{number}.0/24"
        for directory in ("var-lib", "cni"):
            (self.home / directory).mkdir(parents=True)

        ip(f"netns add {self.name}")
        ip(f"link add {self.name} master cluster up type veth peer name eth0 netns {self.name}")
        for step in (
            f"addr add {self._address}/24 dev eth0",
            "link set eth0 up",
            "link set lo up",
            f"route add default via {GATEWAY}",
        ):
            ip(f"-n {self.name} {step}")
        ip(f"route add {pods} via {self._address}")

        ipam = {"type": "host-local", "subnet": pods, "routes": [{"dst": "0.0.0.0/0"}]}
        network = {"cniVersion": "0.4.0", "name": "e2e", "plugins": [{"type": "ptp", "ipam": ipam}]}
        (self.home / "cni/e2e.conflist").write_text(json.dumps(network))
        (self.home / "kubeconfig").write_text(kubeconfig)
        (self.home / "kubelet.json").write_text(json.dumps(_KUBELET))
        (self.home / "containerd.toml").write_text(_CONTAINERD.format(home=self.home, registry=registry, ca=ca_file))

    def join(self, taint=None, label=None):
        flags = f"--node-ip={self._address} --node-labels={label or f'{self._label}=true'}"
        (self.home / "kubelet.flags").write_text(flags + (f" --register-with-taints={taint}" if taint else ""))
        command = ["nsenter", f"--net=/run/netns/{self.name}", sys.executable, "-m", "e2e.node_init", self.home]
        self._process = Process(command, self.home / "init.log")
        self._process.wait_until((self.home / "kubelet.pid").exists)

    def destroy(self):
        """Kills the node and discards its state, as when a cloud deletes a VM.

        Only its container images are kept, to avoid pulling them again.
        """
        self._process.kill()
        # A new kubelet spends seconds on each cgroup of a dead container, and with many it never registers.
        cgroups.remove(f"{os.environ['E2E_CGROUP']}/{self.name}")
        (self.home / "kubelet.pid").unlink()
        for state in ("kubelet", "tkm"):
            (self.home / "var-lib" / state).rename(self.home / f"old-{state}-{self._process.pid}")

    def run(self, *command):
        first = Path(f"/proc/{self._process.pid}/task/{self._process.pid}/children").read_text().split()[-1]
        return subprocess.check_output(["nsenter", f"--target={first}", "--mount", "--pid", *command], text=True)

    def restart_kubelet(self):
        before = (self.home / "kubelet.pid").read_text()
        self.run("sh", "-c", f"kill -KILL {before}")
        self._process.wait_until(lambda: (self.home / "kubelet.pid").read_text() not in (before, ""))

    def tkm_mounts(self):
        mounts = self.run("cat", "/proc/self/mounts").splitlines()
        return [line for line in mounts if line.startswith(("tkm ", "/dev/loop")) and " /var/lib/kubelet/" in line]

    def in_store(self, directory):
        return list((self.home / "var-lib/tkm" / directory).iterdir())


_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    # Anonymous access is safe, because the kubelet is reachable only inside the cluster's network namespace.
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    # The kubelet shares this host, and must not manage the host's resources.
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "evictionHard": {"memory.available": "0%"},
    "failCgroupV1": False,
    "failSwapOn": False,
    "imageGCHighThresholdPercent": 100,
    "oomScoreAdj": 0,
    "resolvConf": "",
    "serializeImagePulls": False,
}

# Docker Hub is mirrored so that the shipped manifests find their image, unchanged.
_CONTAINERD = """
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{registry}/base:latest"
  disable_apparmor = true
  disable_hugetlb_controller = true
  restrict_oom_score_adj = true
  cni.bin_dir = "/usr/lib/cni"
  cni.conf_dir = "{home}/cni"
  registry.mirrors."docker.io".endpoint = ["https://{registry}"]
  registry.configs."{registry}".tls.ca_file = "{ca}"
"""
