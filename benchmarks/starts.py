"""Compares a pod that starts on TKM's cache with one that starts on its own warm cache.

The pod on TKM's cache starts with an empty home and temporary directory.
"""

import asyncio
import sys

from harness.checks import warm_start
from harness.workloads import EXTENSION, GRAPHS, MATMULS, SIX, torch_python


async def main(rounds):
    commands = {
        "Triton": (sys.executable, "-P", MATMULS, "cuda:90", SIX),
        "torch.compile": (torch_python(), "-P", GRAPHS, "4,16,64"),
        "torch extension": (torch_python(), "-P", EXTENSION, "doubling", "--torch"),
    }
    figures = {}
    print(warm_start.HEADER)
    async with warm_start.rig("cuda:90") as rig:
        for name, command in commands.items():
            compared = await rig.compare(command, rounds)
            assert all(each["hits"] == each["kernels"] for each in compared.results[1:]), compared.explained
            assert not compared.report.compiled, compared.explained
            print(compared.row(name), flush=True)
            figures[name] = {"cold": compared.cold, "own warm": compared.own, "TKM": compared.tkm}
    return figures


def run(options):
    return asyncio.run(main(options.rounds * 3))
