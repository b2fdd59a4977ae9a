"""Runs commands as if in a new container: with this host's programs, but an empty home and temporary directory."""

import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from harness.needs import needs
from tkm.caches.known import BUILT_IN
from tkm.testing._programs import cache_directory

ROOT = Path(__file__).parents[2]
_OF_THIS_USER = {"XDG_CACHE_HOME", "TRITON_HOME", "DOCKER_CONFIG", "TKM_CONFIG", *(row.env for row in BUILT_IN)}


class Run(NamedTuple):
    stdout: str
    stderr: str
    cpu_seconds: float


class Container:
    """A sandbox whose home, /tmp and /var/cache are stored in `files`, and persist from one command to the next.

    `mounts` maps container paths to host paths. The host paths in `kept` stay visible, even below those directories.
    """

    def __init__(self, files, variables=None, mounts=None, kept=()):
        needs(shutil.which("bwrap"), "Debian's package bubblewrap")
        self.variables = dict(variables or {})
        own = {"/tmp": files / "tmp", "/var/cache": files / "cache", str(Path.home()): files / "home"}
        for directory in own.values():
            directory.mkdir(parents=True, exist_ok=True)
        programs = (sys.prefix, sys.base_prefix, ROOT, cache_directory(), *kept)
        self.mounts = own | {str(path): path for path in programs if os.path.exists(path)} | dict(mounts or {})

    def on_host(self, path):
        point = max((each for each in self.mounts if Path(path).is_relative_to(each)), key=len)
        return Path(self.mounts[point], Path(path).relative_to(point))

    def command(self, *command):
        binds = (part for point in sorted(self.mounts) for part in ("--bind", self.mounts[point], point))
        return list(map(str, ("bwrap", "--die-with-parent", "--dev-bind", "/", "/", *binds, "--chdir", ROOT, *command)))

    def environment(self, more=None):
        inherited = {name: value for name, value in os.environ.items() if name not in _OF_THIS_USER}
        return inherited | self.variables | (more or {})

    def run(self, *command, env=None):
        before = _children_cpu_seconds()
        done = subprocess.run(
            self.command(*command), env=self.environment(env), capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
        return Run(done.stdout, done.stderr, _children_cpu_seconds() - before)

    def tkm(self, *arguments):
        return self.run(sys.executable, "-m", "tkm.cli", *arguments)


def _children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
