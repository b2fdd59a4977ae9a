"""Defines the development tasks. The Makefile creates .venv from the locked requirements, and runs them in it."""

import os
import sys
from pathlib import Path

import nox

nox.options.default_venv_backend = "none"
nox.options.sessions = ["lint", "tests"]


def python(session, *arguments, **options):
    # The long timeouts give an interrupted process time to clean up.
    session.run(sys.executable, *arguments, interrupt_timeout=60, terminate_timeout=10, **options)


def become(*arguments):
    """Replaces nox with a Python command that runs a cluster.

    nox does not forward SIGTERM to its children, so the cluster would otherwise be left running.
    """
    os.execv(sys.executable, [sys.executable, *arguments])


@nox.session
def lint(session):
    """Runs ruff, strict mypy, and the import contracts."""
    python(session, "-m", "ruff", "check", ".")
    python(session, "-m", "ruff", "format", "--check", ".")
    python(session, "-m", "mypy")
    session.run(Path(sys.executable).with_name("lint-imports"), env={"PYTHONPATH": "."})


def pytest(session, selection, *options, **variables):
    """Runs the tests whose markers match `selection`. Arguments after -- go to pytest."""
    # Compile the bytecode once, because hundreds of processes import these packages.
    python(session, "-m", "compileall", "-q", "tkm", "harness")
    python(session, "-m", "pytest", "-m", selection, *options, *session.posargs, env=variables)


def install_torch(session):
    """Installs PyTorch before the tests start, so that the download does not count against a test's timeout."""
    python(session, "-c", "from harness.workloads import torch_python; torch_python()")


@nox.session(name="test-unit")
def test_unit(session):
    # With no cache directory, a test that tries to start a server or PyTorch fails.
    pytest(session, "not integration and not slow", "tests", "--numprocesses=2", XDG_CACHE_HOME=os.devnull)


@nox.session
def tests(session):
    install_torch(session)
    pytest(session, "not slow", "--numprocesses=3", "--dist=loadfile")


@nox.session(name="test-slow")
def test_slow(session):
    install_torch(session)
    python(session, "-c", "from harness.workloads import jit_python; jit_python()")
    pytest(session, "slow", "--numprocesses=3")


@nox.session(name="test-pythons")
def test_pythons(session):
    python(session, "-m", "harness.checks.pythons", *session.posargs)


@nox.session
def demo(session):
    become("-m", "examples.demo", *session.posargs)


@nox.session
def e2e(session):
    become("-m", "e2e", *session.posargs)


@nox.session
def bench(session):
    python(session, "-m", "benchmarks", *session.posargs)


@nox.session
def chaos(session):
    python(session, "-m", "harness.faults.chaos", *session.posargs)


@nox.session
def fuzz(session):
    options = "--hypothesis-profile=long", "--hypothesis-seed=1", "--timeout=0", "--numprocesses=2"
    pytest(session, "", "tests/fuzz", *options)


@nox.session(name="gpu-check")
def gpu_check(session):
    python(session, "-m", "harness.checks.gpu_check", *session.posargs)


@nox.session(name="serving-check")
def serving_check(session):
    python(session, "-m", "harness.checks.serving_check", *session.posargs)


@nox.session
def build(session):
    python(session, "-m", "build", "--no-isolation")


@nox.session
def release(session):
    python(session, "-m", "harness.project.release", *session.posargs)


@nox.session
def generate(session):
    """Regenerates the files that are derived from the source."""
    protos = sorted(map(str, Path("tkm/agent").glob("*/*.proto")))
    python(session, "-m", "grpc_tools.protoc", "-I.", "--python_out=.", "--pyi_out=.", *protos)
    python(session, "-m", "harness.project.generate")


@nox.session
def lock(session):
    """Pins the dependencies. Pass -- --upgrade to upgrade them."""
    compile_ = (
        "-m uv pip compile pyproject.toml --quiet --universal --python-version=3.11 --no-header --no-annotate".split()
    )
    in_image = ["--extra=cloud", "--extra=keyless"]
    python(session, *compile_, *in_image, "--generate-hashes", "-o", "requirements/runtime.txt", *session.posargs)
    everything = ["--all-extras", "--group=dev", "--constraint=requirements/runtime.txt"]
    python(session, *compile_, *everything, "-o", "requirements/dev.txt", *session.posargs)
