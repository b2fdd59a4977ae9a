"""`make serving-check`: starts an installed vLLM cold, on its own warm cache, and on the cache that TKM delivers.

It does so with a pushed image, and then with what the server teaches by its label on real kubelets, which needs root.
"""

import argparse
import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness.checks import warm_start

SERVE = Path(__file__).parents[1] / "workloads/serve.py"
_DESCRIBE = "import importlib.util as u, sys; print(sys.prefix, sys.base_prefix, u.find_spec('vllm').origin, sep='\\n')"
_DOWNLOAD = """
import huggingface_hub, sys
huggingface_hub.snapshot_download(sys.argv[1], allow_patterns=["*.json", "*.txt", "*.model", "*.safetensors"])
"""


def _python_with_vllm():
    program = shutil.which("vllm")
    return program and shutil.which("python3", path=os.path.dirname(program))


def main():
    parser = argparse.ArgumentParser("make serving-check ARGS=", description=__doc__)
    parser.add_argument("--python", default=_python_with_vllm() or "python3", help="the Python that has vLLM")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--rounds", type=int, default=1, help="how many warm starts each median is of")
    parser.add_argument("--only", choices=("image", "learning"), help="leave out the other half")
    parser.add_argument("--savings", action="store_true", help="in the learning half, check the reported saving")
    parser.add_argument("--flashinfer", metavar="PYTHON", help="also learn a module that FlashInfer builds with nvcc")
    options = parser.parse_args()
    python = shutil.which(options.python)
    found = python and subprocess.run([python, "-c", _DESCRIBE], capture_output=True, text=True, check=False)
    if not found or found.returncode:
        sys.exit(f"{options.python} has no vLLM: name a Python that has, with ARGS=--python=PATH")
    *prefixes, package = found.stdout.splitlines()
    (models := Path(os.environ.get("HF_HOME") or Path.home() / ".cache/huggingface")).mkdir(parents=True, exist_ok=True)
    env = {"HF_HOME": str(models), "VLLM_NO_USAGE_STATS": "1", "VLLM_CPU_KVCACHE_SPACE": "1"}
    command = os.path.abspath(python), "-P", SERVE, options.model, options.dtype

    if options.only != "learning":
        asyncio.run(_check_image(command, options.rounds, env, [*prefixes, Path(package).parents[1], models]))
    if options.only != "image":
        # The pods cannot reach a model hub.
        subprocess.run([python, "-c", _DOWNLOAD, options.model], env=os.environ | env, check=True)
        flags = [f"--rounds={options.rounds}", "--vllm", command[0], options.model, options.dtype]
        flags += ["--flashinfer", os.path.abspath(options.flashinfer)] if options.flashinfer else []
        flags += ["--savings"] * options.savings
        sys.exit(subprocess.call([sys.executable, "-m", "e2e", "--learned-start", *flags], env=os.environ | env))


async def _check_image(command, rounds, env, kept):
    async with warm_start.rig(gpu=None) as rig:
        compared = await rig.compare(command, rounds, env, kept)

    print(compared.pushed, compared.explained, warm_start.HEADER, compared.row("vLLM"), sep="\n")
    if len({result["completion"] for result in compared.results}) > 1:
        sys.exit("The completion differs on TKM's cache.")
    if not any(volume.state == "Warm" for volume in compared.report.volumes):
        sys.exit("The pod got no cache.")


main()
