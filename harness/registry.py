"""A real registry on loopback."""

import contextlib
import subprocess

from tkm.testing import program
from tkm.testing._process import Process, accepts, free_port


@contextlib.contextmanager
def crane_registry(directory):
    """Gives its host and port."""
    port = free_port()
    (directory / "blobs").mkdir(parents=True)
    command = [program("crane"), "registry", "serve", f"--address=127.0.0.1:{port}", f"--disk={directory / 'blobs'}"]
    process = Process(command, directory / "registry.log")
    try:
        process.wait_until(lambda: accepts(port))
        yield f"127.0.0.1:{port}"
    finally:
        process.kill()


def crane(*arguments):
    done = subprocess.run([program("crane"), *map(str, arguments)], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
