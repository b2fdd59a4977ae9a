"""Runs a real registry on a loopback address."""

import contextlib
import json
import shutil
import subprocess

from harness.needs import needs
from tkm.testing import program
from tkm.testing._process import Process, accepts, free_port


@contextlib.contextmanager
def crane_registry(directory):
    """Runs crane's registry, and yields its host and port."""
    port = free_port()
    (directory / "blobs").mkdir(parents=True)
    command = [program("crane"), "registry", "serve", f"--address=127.0.0.1:{port}", f"--disk={directory / 'blobs'}"]
    process = Process(command, directory / "registry.log")
    try:
        process.wait_until(lambda: accepts(port))
        yield f"127.0.0.1:{port}"
    finally:
        process.kill()


@contextlib.contextmanager
def docker_registry(directory, address, *, tls=None, env=None, **sections):
    """Runs the distribution project's registry. `tls` is a directory with tls.crt and tls.key.

    `sections` are added to its configuration, such as `auth`, or `proxy` for a pull-through cache.
    """
    needs(shutil.which("docker-registry"), "Debian's package docker-registry")
    directory.mkdir(parents=True, exist_ok=True)
    http = {"addr": address} | ({"tls": {"certificate": f"{tls}/tls.crt", "key": f"{tls}/tls.key"}} if tls else {})
    storage = {"filesystem": {"rootdirectory": str(directory / "data")}, "delete": {"enabled": True}}
    config = {"version": "0.1", "http": http, "storage": storage, **sections}
    (directory / "config.json").write_text(json.dumps(config))
    process = Process(["docker-registry", "serve", directory / "config.json"], directory / "registry.log", env)
    try:
        process.wait_until(lambda: "listening on" in process.log.read_text())
        yield address
    finally:
        process.kill()


def crane(*arguments):
    return _run("crane", *arguments)


def oras(*arguments):
    return _run("oras", *arguments)


def skopeo(*arguments):
    return _run("skopeo", "--insecure-policy", *arguments)


def layers_of(image):
    child, *_ = json.loads(crane("manifest", image))["manifests"]
    manifest = json.loads(crane("manifest", f"{image.rpartition(':')[0]}@{child['digest']}"))
    return manifest["annotations"]["io.tkm.format"], [layer["digest"] for layer in manifest["layers"]]


def _run(name, *arguments):
    done = subprocess.run([program(name), *map(str, arguments)], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
