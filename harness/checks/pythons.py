"""`make test-pythons`: runs the library's tests on the other versions of Python. Its arguments go to pytest."""

import subprocess
import sys
import zlib

from harness.project.manifests import ROOT
from tkm.testing._programs import cache_directory, installed

VERSIONS = "3.11", "3.12", "3.13", "3.14"


def python_of(version):
    """The library's tests run no compiler, so the environment lacks Triton."""
    pins = [each for each in (ROOT / "requirements/dev.txt").read_text().splitlines() if not each.startswith("triton")]
    home = cache_directory() / f"python-{version}-{zlib.crc32(repr((ROOT, pins)).encode()):08x}"
    if not (home / "complete").exists():
        subprocess.run([installed((f"python {version}.*",)) / "python", "-m", "venv", "--clear", home], check=True)
        install = [home / "bin/pip", "install", "-qq", "--no-deps", "--no-compile"]
        subprocess.run([*install, *pins], check=True)
        subprocess.run([*install, "--no-build-isolation", "--editable", ROOT], check=True)
        (home / "complete").touch()
    return home / "bin/python"


def passes_on(version):
    selection = sys.argv[1:] or ["tests/library"]
    return not subprocess.call([python_of(version), "-m", "pytest", "-q", "-n2", "-m", "not slow", *selection])


others = [each for each in VERSIONS if each != f"{sys.version_info.major}.{sys.version_info.minor}"]
failed = [each for each in others if not passes_on(each)]
sys.exit(f"The tests failed on Python {', '.join(failed)}." if failed else 0)
