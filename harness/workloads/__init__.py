"""Runs real compilers and the real CLI, each in a fresh process."""

import asyncio
import contextlib
import fcntl
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from tkm.caches.known import BUILT_IN, HEADERS
from tkm.testing._programs import cache_directory

MATMULS = Path(__file__).with_name("matmuls.py")
GRAPHS = Path(__file__).with_name("graphs.py")
EXTENSION = Path(__file__).with_name("extension.py")
WITHOUT_HEADERS = {"TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0"}
"""Turns off Inductor's precompiled headers, which take longer than a test's graph and are written outside the cache."""
TORCH = "torch==2.13.0"
JIT_COMPILERS = "jax==0.10.2", "numba==0.68.1"
_OF_THIS_USER = "DOCKER_CONFIG", *(row.env for row in BUILT_IN if row.name != HEADERS)
SMALL, NEW_SHAPE, SIX = "0,1", "6", "0,1,2,3,4,5"


class Compiled(NamedTuple):
    hits: int
    kernels: int
    seconds: float

    @property
    def all_hit(self):
        return self.hits == self.kernels > 0


def run_triton(cache, gpu="cuda:90", shapes=SMALL, env=None):
    return _compile([sys.executable, "-P", MATMULS, gpu, shapes], {"TRITON_CACHE_DIR": str(cache), **(env or {})})


def run_inductor(cache, sizes="4", env=None):
    # Skip Inductor's probe of the CPU's vector instructions, whose test builds take longer than the graph.
    variables = {
        "TORCHINDUCTOR_CACHE_DIR": str(cache),
        "TORCHINDUCTOR_VEC_ISA_OK": "1",
        **WITHOUT_HEADERS,
        **(env or {}),
    }
    return _compile([torch_python(), "-P", GRAPHS, sizes], variables)


def run_extension(cache, name="doubling"):
    return _compile([torch_python(), "-P", EXTENSION, name], {"TORCH_EXTENSIONS_DIR": str(cache)})


def run_on_gpu(cache):
    return _compile([torch_python(), MATMULS.with_name("launch.py")], {"TRITON_CACHE_DIR": str(cache)})


def _compile(command, env):
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return Compiled(**json.loads(done.stdout))


@contextlib.asynccontextmanager
async def killable_compiler(workload, temporary):
    """Yields a function that compiles into a directory, and kills the compiler after `kill_after` writes."""
    python = sys.executable if workload == "triton" else torch_python()
    compiler = await asyncio.create_subprocess_exec(
        *(python, MATMULS.with_name("killed_compiler.py"), workload),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(temporary)},
    )

    async def run(cache, kill_after=None):
        cache.mkdir(exist_ok=True)
        compiler.stdin.write(json.dumps([str(cache), kill_after]).encode() + b"\n")
        return json.loads(await asyncio.wait_for(compiler.stdout.readline(), 300))

    try:
        yield run
    finally:
        compiler.stdin.close()
        await compiler.wait()


def torch_python():
    """Returns a Python that has PyTorch. PyTorch pins its own Triton, so it is installed in a separate environment."""
    if importlib.util.find_spec("torch"):
        return Path(sys.executable)
    return _python_with(TORCH, "numpy")


def jit_python():
    return _python_with(*JIT_COMPILERS)


def _python_with(*packages):
    home = cache_directory() / packages[0].replace("==", "-")
    home.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{home}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "complete").exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
            subprocess.run([home / "bin/pip", "install", "-qq", *packages], check=True)
            (home / "complete").touch()
    return home / "bin/python"


def start_tkm(*arguments, env=None, cwd=None):
    """Starts the CLI. `env` needs a TMPDIR of its own, which keeps the CLI from finding this user's real caches."""
    return subprocess.Popen(
        [sys.executable, "-m", "tkm.cli", *map(str, arguments)],
        env={**os.environ, **dict.fromkeys(_OF_THIS_USER, os.devnull), **env},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish_tkm(process, status=0):
    """Waits for the CLI, and checks that it exits with `status` and prints no traceback."""
    try:
        stdout, stderr = process.communicate()
    finally:
        process.kill()
    assert "Traceback" not in stderr, stderr
    assert process.returncode == status, f"tkm {process.args[3:]} gave {process.returncode}: {stderr}"
    return subprocess.CompletedProcess(process.args, status, stdout, stderr)


def tkm(*arguments, status=0, env=None, cwd=None):
    with tempfile.TemporaryDirectory() as empty:
        return finish_tkm(start_tkm(*arguments, env={"TMPDIR": empty, **(env or {})}, cwd=cwd), status)


def tkm_json(*arguments, **options):
    return json.loads(tkm(*arguments, "-o", "json", **options).stdout)
