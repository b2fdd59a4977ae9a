"""Checks the prerequisites, builds the images, and runs the tests in their own Linux namespaces.

Arguments go to pytest, where `-m long` selects the tests that CI has no time for. `--hold` starts the cluster and runs
no test, `--fill-race` and `--learned-start` run a benchmark on it, and `--images-only` only builds the images. To use
an existing cluster, set E2E_KUBECONFIG and E2E_REGISTRY, and E2E_CA_FILE if the registry needs it.
"""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from e2e import cgroups, images
from harness.workloads import jit_python, torch_python
from tkm.testing import SetupError, program

INSTEAD_OF_TESTS = {
    "--hold": "e2e.local_cluster",
    "--fill-race": "benchmarks.fill_race",
    "--learned-start": "benchmarks.learned_start",
}
FOR_IMAGES = {"buildah": "buildah", "debootstrap": "debootstrap", "unshare": "util-linux", "make": "make"}
FOR_NODES = {
    "containerd": "containerd",
    "runc": "runc",
    "/usr/lib/cni/ptp": "containernetworking-plugins",
    "iptables": "iptables",
    "ip": "iproute2",
    "nsenter": "util-linux",
    "docker-registry": "docker-registry",
}


def missing_prerequisites(own_cluster):
    needed = FOR_IMAGES | (FOR_NODES if own_cluster else {})
    if os.geteuid() != 0:
        yield "root: run it with sudo"
    if packages := sorted({package for name, package in needed.items() if not shutil.which(name)}):
        yield f"programs: apt-get install {' '.join(packages)}"
    if own_cluster and not cgroups.hierarchies():
        yield "cgroup v1: on a host with only v2, aim at an existing cluster with E2E_KUBECONFIG and E2E_REGISTRY"
    if not own_cluster and "E2E_REGISTRY" not in os.environ:
        yield "E2E_REGISTRY: a registry that both this host and the cluster's pods can push to"


def main():
    own_cluster = "E2E_KUBECONFIG" not in os.environ
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if missing := list(missing_prerequisites(own_cluster)):
        sys.exit("e2e needs " + "\ne2e needs ".join(missing))
    os.environ["PATH"] = f"{program('kubectl').parent}:{os.environ['PATH']}"
    images.build()
    torch_python(), jit_python()  # The cluster's network cannot reach a package index.
    if "--images-only" in sys.argv:
        return 0

    tests = [
        sys.executable,
        "-m",
        "pytest",
        Path(__file__).parent,
        "--timeout=600",
        "--durations=5",
        "-m",
        "not long",
        *sys.argv[1:],
    ]
    if not own_cluster:
        return subprocess.call(tests)
    command = next(
        (
            [sys.executable, "-m", INSTEAD_OF_TESTS[each], *sys.argv[1:]]
            for each in sys.argv
            if each in INSTEAD_OF_TESTS
        ),
        tests,
    )
    # When PID 1 of the namespace exits, the kernel kills its other processes, which also removes their mounts.
    isolated = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", *command]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with cgroups.own_subtree() as name, images.scratch() as home:
        environment = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
        return subprocess.call(isolated, env=environment | {"E2E_CGROUP": name, "E2E_HOME": home, "TMPDIR": home})


try:
    sys.exit(main())
except SetupError as error:
    sys.exit(f"e2e: {error}")
except KeyboardInterrupt:
    sys.exit("e2e: interrupted")
