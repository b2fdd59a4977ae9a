"""Builds the images with buildah, as OCI layouts. The base and workload images are cached between runs."""

import contextlib
import hashlib
import os
import shutil
import ssl
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path

from harness.project import last_release
from tkm._common.files import remove_tree
from tkm.testing import SetupError
from tkm.testing._programs import cache_directory

ROOT = Path(__file__).parent.parent
CACHE = cache_directory() / "e2e"
BUILDAH = ["unshare", "--mount", "buildah", f"--root={CACHE}/storage", f"--runroot={CACHE}/run"]
BASE = "localhost/tkm-e2e-base:bookworm"
LAST_RELEASE = f"released-{last_release.COMMIT[:12]}"
NEXT_VERSION = "999.0.0"
"""The version that `make release` builds for the tests."""
NEXT_IMAGE = f"example.com/tkm:{NEXT_VERSION}"


def run(*command):
    environment = {**os.environ, "BUILDAH_ISOLATION": "chroot"}
    done = subprocess.run(
        list(map(str, command)), env=environment, cwd=ROOT, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise SetupError(f"{' '.join(map(str, command))} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout.strip()


@contextlib.contextmanager
def scratch():
    directory = tempfile.mkdtemp(prefix="tkm-e2e-")
    os.chmod(directory, 0o755)
    try:
        yield directory
    finally:
        remove_tree(Path(directory))


def layout(name):
    return CACHE / "layouts" / name


def build():
    (CACHE / "layouts").mkdir(parents=True, exist_ok=True)
    if not run(*BUILDAH, "images", "--quiet", f"--filter=reference={BASE}"):
        build_base()
    flags = build_flags()
    triton = f"triton=={version('triton')}"
    recipe = ROOT / "e2e/workload.Dockerfile"
    stamp = CACHE / "workload.stamp"
    wanted = hashlib.sha256(recipe.read_bytes() + triton.encode()).hexdigest()
    if not stamp.exists() or stamp.read_text() != wanted:
        print("Building the workload's image", flush=True)
        arguments = [f"--build-arg=BASE_IMAGE={BASE}", f"--build-arg=TRITON={triton}"]
        run(*BUILDAH, "build", *flags, *arguments, "--tag=workload", f"--file={recipe}", recipe.parent)
        export("workload")
        stamp.write_text(wanted)
    print("Building the Dockerfile", flush=True)
    tool = f"CONTAINER_TOOL={' '.join(BUILDAH)}"
    flags = f"BUILD_FLAGS=--layers {' '.join(flags)}"
    run("make", "docker-build", "IMG=tkm", f"BASE_IMAGE={BASE}", tool, flags)
    export("tkm")
    export("base", BASE)
    print("Building a release", flush=True)
    run("make", "release", f"VERSION={NEXT_VERSION}", f"IMG={NEXT_IMAGE}", f"BASE_IMAGE={BASE}", tool, flags)
    export("next", NEXT_IMAGE)
    with scratch() as source:
        if not layout(LAST_RELEASE).exists() and last_release.check_out(source):
            print("Building the last release", flush=True)
            run("make", "-C", source, "docker-build", "IMG=tkm-released", f"BASE_IMAGE={BASE}", tool, flags)
            export(LAST_RELEASE, "tkm-released")


def build_base():
    print("Building a Debian base with debootstrap", flush=True)
    with scratch() as root:
        run(
            "unshare", "--mount", "debootstrap", "--variant=minbase", "--include=python3,python3-venv", "bookworm", root
        )
        for unneeded in ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale"):
            shutil.rmtree(Path(root, unneeded))
        container = run(*BUILDAH, "from", "scratch")
        run(*BUILDAH, "add", container, root, "/")
        # The command lets the image also serve as the pod sandbox (pause) image.
        run(*BUILDAH, "config", '--cmd=["sleep", "infinity"]', "--env=PATH=/usr/bin:/bin", container)
        run(*BUILDAH, "commit", "--rm", container, BASE)


def build_flags():
    """Returns flags that let the build use this host's package index and CAs. Neither is stored in the image."""
    settings = ["[global]", "timeout = 180"]
    flags = [f"--volume={CACHE}/pip.conf:/etc/pip.conf:ro"]
    if bundle := os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile:
        settings.append("cert = /etc/pip-ca.crt")
        flags.append(f"--volume={bundle}:/etc/pip-ca.crt:ro")
    if index := os.environ.get("PIP_INDEX_URL"):
        settings.append(f"index-url = {index}")
    (CACHE / "pip.conf").write_text("\n".join(settings))
    return flags


def export(name, image=None):
    remove_tree(layout(name))
    run(*BUILDAH, "push", "--disable-compression", image or name, f"oci:{layout(name)}")
