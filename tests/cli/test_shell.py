"""The commands that need no image."""

import json
import subprocess
import sys

from harness.workloads import tkm
from tkm.caches.targets import host_cpu


def test_gpus_answers_with_or_without_one():
    found = json.loads(tkm("gpus", "-o", "json").stdout)
    assert found["cpuArch"] == host_cpu()
    assert bool(found["gpus"]) != bool(found["problem"])


def test_the_shell_completes_commands():
    assert "_TKM_COMPLETE=bash_complete" in tkm("completion", "bash").stdout
    asked = {"_TKM_COMPLETE": "bash_complete", "COMP_WORDS": "tkm pu", "COMP_CWORD": "1"}
    assert tkm(env=asked).stdout.split() == ["plain,pull", "plain,push"]


def test_help_imports_nothing_heavy():
    script = "import sys, tkm.cli; print(list({'aiohttp', 'pydantic', 'rich', 'asyncio'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
