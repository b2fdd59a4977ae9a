"""A Triton workload for a real GPU. It launches the matmul kernels, checks their output, and prints how many hit."""

import json
import time

import torch
import triton
from matmuls import SHAPES, matmul

SIZE = 256

hits = []
triton.knobs.compilation.listener = lambda *, cache_hit, **_: hits.append(cache_hit)
left, right = (torch.randn(SIZE, SIZE, dtype=torch.float16, device="cuda") for _ in range(2))
expected = left.float() @ right.float()
torch.cuda.synchronize()
started = time.perf_counter()
for m, n, k in SHAPES:
    product = torch.zeros(SIZE, SIZE, device="cuda")
    matmul[SIZE // m, SIZE // n](left, right, product, SIZE, SIZE, m, n, k)
    torch.testing.assert_close(product, expected, atol=0.05, rtol=0.01)
print(json.dumps({"hits": sum(hits), "kernels": len(hits), "seconds": time.perf_counter() - started}))
