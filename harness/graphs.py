"""A torch.compile workload for the CPU: prints as JSON how many graphs were in Inductor's cache."""

import json
import sys
import time

import torch
from torch._dynamo.utils import counters

torch._inductor.config.compile_threads = 1
torch._inductor.config.cpp_cache_precompile_headers = False  # they are kept outside the cache


def model(x):
    return (x.sin() * 2 + x).relu().sum(dim=0)


sizes = [int(size) for size in sys.argv[1].split(",")]
compiled = torch.compile(model, dynamic=False)
started = time.perf_counter()
for size in sizes:
    values = torch.linspace(-1, 1, size * 8).reshape(size, 8)
    torch.testing.assert_close(compiled(values), model(values))
hits = counters["inductor"]["fxgraph_cache_hit"]
print(json.dumps({"hits": hits, "kernels": len(sizes), "seconds": time.perf_counter() - started}))
