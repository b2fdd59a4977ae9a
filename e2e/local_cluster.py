"""Runs a control plane, a registry and two nodes. It must run in the Linux namespaces that `python -m e2e` creates."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

from e2e.cluster import Cluster
from e2e.node import GATEWAY, Node, ip
from harness.servers.registry import docker_registry
from tkm import __version__
from tkm._common.certificates import issue
from tkm.testing import ControlPlane, SetupError, program
from tkm.testing._process import Process


class ControlPlaneForNodes(ControlPlane):
    _HOSTS = ("127.0.0.1", GATEWAY, "10.96.0.1")
    _SETTING = (
        f"--advertise-address={GATEWAY}",
        "--kubelet-preferred-address-types=InternalIP",
        # No kube-proxy runs next to the API server, so it must call webhooks at their pods' addresses.
        "--enable-aggregator-routing",
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",  # OpenShift enables this plugin.
    )


@contextlib.contextmanager
def local_cluster():
    if os.getpid() != 1:
        raise SetupError("this would change the host's network and mounts: run it by `make e2e`")
    home = Path(os.environ["E2E_HOME"])
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)
    for step in ("link set lo up", "link add cluster up type bridge", f"addr add {GATEWAY}/24 dev cluster"):
        ip(step)
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")  # This affects only the current network namespace.

    authority = issue("e2e registry CA")
    ca_file = authority.write(home / "ca") / "tls.crt"
    tls = issue("registry", [GATEWAY], issuer=authority).write(home / "registry-tls")
    with ControlPlaneForNodes() as plane, docker_registry(home / "registry", f"{GATEWAY}:5000", tls=tls) as registry:
        common = [f"--kubeconfig={plane.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        accounts = [
            f"--service-account-private-key-file={plane.directory}/accounts/tls.key",
            f"--root-ca-file={plane.ca_file}",
        ]
        _controllers = [
            Process([program("kube-controller-manager"), *common, *accounts], home / "controller-manager.log"),
            Process([program("kube-scheduler"), *common], home / "scheduler.log"),
        ]
        cluster = Cluster(plane.kubeconfig, registry, ca_file)
        cluster.push_image("base", "base:latest")
        cluster.push_image("tkm", f"library/tkm:{__version__}")

        kubeconfig = plane.kubeconfig.read_text().replace("127.0.0.1", GATEWAY)
        for number, label in enumerate(("nvidia.com/gpu.present", "rocm.amd.com/gpu.present"), 1):
            node = Node(home, number, label, kubeconfig, registry, ca_file)
            node.join()
            cluster.machines[node.name] = node
        cluster.cuda_node, cluster.hip_node = cluster.machines
        for name in cluster.machines:
            cluster.kubectl("wait", "--for=create", f"node/{name}", "--timeout=120s")
            cluster.kubectl("wait", "--for=condition=Ready", f"node/{name}", "--timeout=120s")
        yield cluster


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), local_cluster() as held:
        print("The cluster is up until Ctrl-C. To reach it:")
        print("nsenter --net=/proc/$(pgrep -nf e2e.local_cluster)/ns/net env", end=" ")
        print(f"E2E_KUBECONFIG={held.kubeconfig} KUBECONFIG={held.kubeconfig}", end=" ")
        print(f"E2E_REGISTRY={held.registry} E2E_CA_FILE={held.ca_file} $SHELL", flush=True)
        signal.pause()
