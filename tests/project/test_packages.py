"""The package installs the ways that users try, into a new environment outside the checkout."""

import shutil
import subprocess
import sys

import pytest

from harness.project.manifests import ROOT
from tkm import __version__


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(directory):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", directory, cwd=ROOT)
    return next(directory.glob("*.whl"))


def git(_):
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("this is no git checkout")
    return f"git+file://{ROOT}"


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """Shared, so that the dependencies are fetched and compiled once."""
    directory = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", ".", cwd=directory)
    return directory


@pytest.mark.parametrize("source", [wheel, git])
@pytest.mark.slow
def test_all_three_commands_work(venv, tmp_path, source, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    run("bin/pip", "uninstall", "--yes", "triton-kernel-manager", cwd=venv)
    assert not list(venv.glob("lib/*/site-packages/tkm"))
    run("bin/pip", "install", "--no-compile", source(tmp_path), cwd=venv)

    for command in ("tkm", "tkm-operator", "tkm-agent"):
        assert run(f"bin/{command}", "--version", cwd=venv) == f"{command} {__version__}\n"
    run("bin/python", "-P", "-c", "import tkm.cli.push, tkm.cli.pull, tkm.testing", cwd=venv)
    assert next(venv.glob("lib/*/site-packages/tkm/py.typed"))
