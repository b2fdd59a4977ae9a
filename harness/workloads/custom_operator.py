"""Compiles a function with a custom operator, and prints as JSON its gradient and whether the graph was cached.

The operator's backward function multiplies by the first argument, which torch.compile's key leaves out.
"""

import json
import sys

import torch
from torch._dynamo.utils import counters

torch._inductor.config.compile_threads = 1


@torch.library.custom_op("acme::same", mutates_args=())
def same(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


same.register_fake(torch.empty_like)
same.register_autograd(lambda _, gradient: gradient * int(sys.argv[1]))

if __name__ == "__main__":
    values = torch.ones(4, requires_grad=True)
    torch.compile(lambda x: same(x).sum())(values).backward()
    print(json.dumps({"gradient": values.grad[0].item(), "hits": counters["aot_autograd"]["autograd_cache_hit"]}))
