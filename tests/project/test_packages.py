"""The package installs the ways that users try, into new environments outside the checkout."""

import shutil
import subprocess
import sys

import pytest

from harness.generate import ROOT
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


@pytest.mark.parametrize("source", [wheel, git])
def test_all_three_commands_work(tmp_path, source):
    run(sys.executable, "-m", "venv", "new", cwd=tmp_path)
    run("new/bin/pip", "install", "--no-compile", source(tmp_path), cwd=tmp_path)

    for command in ("tkm", "tkm-operator", "tkm-agent"):
        assert run(f"new/bin/{command}", "--version", cwd=tmp_path) == f"{command} {__version__}\n"
    run("new/bin/python", "-P", "-c", "import tkm.cli.push, tkm.cli.pull, tkm.testing", cwd=tmp_path)
    assert next(tmp_path.glob("new/lib/*/site-packages/tkm/py.typed"))
