"""Runs real compilers and the real CLI, each in a fresh process."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

MATMULS = Path(__file__).with_name("matmuls.py")
SMALL, NEW_SHAPE, SIX = "0,1", "6", "0,1,2,3,4,5"


class Compiled(NamedTuple):
    hits: int
    kernels: int
    seconds: float

    @property
    def all_hit(self):
        return self.hits == self.kernels > 0


def run_triton(cache, gpu="cuda:90", shapes=SMALL, env=None):
    done = subprocess.run(
        [sys.executable, "-P", MATMULS, gpu, shapes],
        env={**os.environ, "TRITON_CACHE_DIR": str(cache), **(env or {})},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return Compiled(**json.loads(done.stdout))


def tkm(*arguments, status=0, env=None, cwd=None):
    """Whatever the status, there must be no traceback."""
    done = subprocess.run(
        [sys.executable, "-m", "tkm.cli", *map(str, arguments)],
        env={**os.environ, "DOCKER_CONFIG": os.devnull, **(env or {})},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, f"tkm {arguments} gave {done.returncode}: {done.stderr}"
    return done


def tkm_json(*arguments, **options):
    return json.loads(tkm(*arguments, "-o", "json", **options).stdout)
