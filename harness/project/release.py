"""Builds everything that one version ships into dist/VERSION. It works on a copy, so no tracked file changes."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.project.bundle import bundle_files
from harness.project.manifests import ROOT
from tkm.testing import program

SOURCES = ("Dockerfile", ".dockerignore", "LICENSE", "README.md", "pyproject.toml", "charts", "requirements", "tkm")


def release(version, image, output):
    repository, _, tag = image.rpartition(":")
    with tempfile.TemporaryDirectory() as directory:
        source = _copy_of_sources(Path(directory))
        _replace(source / "tkm/__init__.py", r'(?<=__version__ = ")[^"]+', version)
        _replace(source / "charts/tkm/values.yaml", r"(?<=repository: )tkm$", repository)
        _run(sys.executable, "-m", "build", "--no-isolation", "--wheel", f"--outdir={output}", source)
        versions = f"--version={version}", f"--app-version={tag}"
        _run(program("helm"), "package", source / "charts/tkm", *versions, f"--destination={output}")
        manifests = _run(ROOT / "hack/render", env={"IMG": image, "KUBECTL": str(program("kubectl"))})
        (output / "install.yaml").write_text(manifests)
        for path, content in bundle_files(manifests, version).items():
            (output / "bundle" / path).parent.mkdir(parents=True, exist_ok=True)
            (output / "bundle" / path).write_text(content)

        revision = subprocess.run(["git", "rev-parse", "HEAD"], cwd=ROOT, capture_output=True, text=True, check=False)
        arguments = {"VERSION": version, "REVISION": revision.stdout.strip(), "BASE_IMAGE": os.getenv("BASE_IMAGE")}
        _build_image(image, source, *(f"--build-arg={name}={value}" for name, value in arguments.items() if value))
    _build_image(bundle_image := f"{repository}-bundle:{tag}", output / "bundle")
    return [*sorted(output.iterdir()), image, bundle_image]


def _copy_of_sources(directory):
    for name in SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy2(ROOT / name, directory / name)
    return directory


def _replace(file, pattern, text):
    changed, count = re.subn(pattern, text, file.read_text(), flags=re.MULTILINE)
    assert count == 1, f"{file} has changed, and {pattern} no longer matches it"
    file.write_text(changed)


def _build_image(image, context, *flags):
    tool, own_flags = (shlex.split(os.environ.get(name, "")) for name in ("CONTAINER_TOOL", "BUILD_FLAGS"))
    _run(*tool or ["docker"], "build", f"--tag={image}", *flags, *own_flags, context)


def _run(*command, env=None):
    try:
        done = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True, check=False)
    except FileNotFoundError:
        sys.exit(f"{command[0]} is not installed. For the images, CONTAINER_TOOL can name another program.")
    if done.returncode:
        sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def main():
    version, image = sys.argv[1].removeprefix("v"), os.environ.get("IMG", "")
    # Python, Helm and OLM each spell a pre-release in their own way.
    if not re.fullmatch(r"(0|[1-9]\d*)(\.(0|[1-9]\d*)){2}", version):
        sys.exit("VERSION must be three numbers: make release VERSION=1.2.3 IMG=registry.example.com/tkm:1.2.3")
    if not re.fullmatch(r"[^@\s]+:\w[\w.-]*", image):
        sys.exit(f"IMG must name the image and its tag: make release VERSION={version} IMG=example.com/tkm:{version}")
    output = ROOT / "dist" / version
    shutil.rmtree(output, ignore_errors=True)
    output.mkdir(parents=True)
    print(*release(version, image, output), sep="\n")


if __name__ == "__main__":
    main()
