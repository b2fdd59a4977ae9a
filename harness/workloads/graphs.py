"""A torch.compile workload. It prints as JSON how many graphs it found in Inductor's cache.

Its arguments are a comma-separated list of sizes to compile for, and optionally a device other than the CPU.
"""

import json
import sys
import time

import torch
from torch._dynamo.utils import counters

torch._inductor.config.compile_threads = 1


def model(x):
    return (x.sin() * 2 + x).relu().sum(dim=0)


def run(size, device="cpu"):
    values = torch.linspace(-1, 1, size * 8, device=device).reshape(size, 8)
    torch.testing.assert_close(torch.compile(model, dynamic=False)(values), model(values))


if __name__ == "__main__":
    sizes = [int(size) for size in sys.argv[1].split(",")]
    started = time.perf_counter()
    for size in sizes:
        run(size, *sys.argv[2:])
    hits = counters["inductor"]["fxgraph_cache_hit"]
    print(json.dumps({"hits": hits, "kernels": len(sizes), "seconds": time.perf_counter() - started}))
