"""Installs the real programs that tests run, from conda-forge, with no conda and no root."""

import asyncio
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

PINNED = (
    "kubernetes-server ==1.34.3",
    "kubernetes-node ==1.34.3",
    "kubernetes-client ==1.34.3",
    "etcd ==3.4.16",
    "kustomize ==5.8.1",
    "cosign ==3.0.4",
    "crane ==0.21.6",
)
_ON_DEMAND = {
    "helm": ("kubernetes-helm ==4.2.0",),
    "helm3": ("kubernetes-helm ==3.19.0",),
    "lua": ("lua ==5.5.0",),
    "oras": ("oras ==1.2.3",),
    "skopeo": ("skopeo ==1.22.0",),
}
"""Programs that few tests need. Each is installed on its own."""
_FILE_NAMES = {"helm3": "helm"}


class SetupError(Exception):
    """A program is missing, or did not start."""


def program(name: str) -> Path:
    """Returns the path of a program such as `etcd`, `kube-apiserver` or `kubectl`, and installs it on first use.

    With TKM_PROGRAMS=path in the environment, the programs on PATH are used and nothing is installed.
    """
    if os.environ.get("TKM_PROGRAMS") == "path":
        if found := shutil.which(name):
            return Path(found)
        raise SetupError(f"{name} is not on PATH: install it, or unset TKM_PROGRAMS to use a pinned one")
    path = installed(_ON_DEMAND.get(name, PINNED)) / _FILE_NAMES.get(name, name)
    if not path.exists():
        raise SetupError(f"{name} is not among the pinned programs in {path.parent}")
    return path


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tkm"


def installed(packages: tuple[str, ...] = PINNED) -> Path:
    cache = cache_directory()
    prefix = cache / f"programs-{hashlib.sha256(repr(packages).encode()).hexdigest()[:12]}"
    complete = prefix / "complete"
    if not complete.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Parallel test processes must not install at the same time.
            if not complete.exists():
                # Install in a subprocess, because the caller may already be running an event loop.
                command = [sys.executable, "-P", __file__, str(prefix), *packages]
                done = subprocess.run(command, capture_output=True, text=True, check=False)
                if done.returncode and not complete.exists():
                    raise SetupError(
                        f"could not install the test programs: {done.stderr.strip().splitlines()[-1:]}. Check that "
                        "triton-kernel-manager[testing] is installed and conda-forge is reachable, or put them on "
                        "PATH and set TKM_PROGRAMS=path"
                    )
    return prefix / "bin"


async def _install(prefix: Path, packages: list[str]) -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, cache_dir=prefix.parent / "packages", show_progress=False)
    (prefix / "complete").touch()


if __name__ == "__main__":
    asyncio.run(_install(Path(sys.argv[1]), sys.argv[2:]))
