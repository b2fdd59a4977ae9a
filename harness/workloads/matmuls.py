"""A Triton workload that needs no GPU: compiles matmul kernels, and prints as JSON how many were in the cache."""

import argparse
import json
import time
import warnings

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

SHAPES = [(16, 16, 16), (32, 32, 16), (64, 64, 32), (128, 64, 32), (128, 128, 32), (128, 128, 64), (16, 32, 16)]


@triton.jit
def matmul(a, b, c, n, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows = tl.program_id(0) * M + tl.arange(0, M)
    columns = tl.program_id(1) * N + tl.arange(0, N)
    total = tl.zeros((M, N), tl.float32)
    for start in range(0, k, K):
        inner = start + tl.arange(0, K)
        left = tl.load(a + rows[:, None] * k + inner[None, :])
        right = tl.load(b + inner[:, None] * n + columns[None, :])
        total += tl.dot(left, right)
    tl.store(c + rows[:, None] * n + columns[None, :], total)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpu", help="cuda:90 or hip:gfx942")
    parser.add_argument("shapes", help="indexes into SHAPES, such as 0,1,2")
    flags = parser.parse_args()
    backend, arch = flags.gpu.split(":")
    target = GPUTarget("cuda", int(arch), 32) if backend == "cuda" else GPUTarget("hip", arch, 64)
    signature = {"a": "*fp16", "b": "*fp16", "c": "*fp32", "n": "i32", "k": "i32"} | dict.fromkeys("MNK", "constexpr")

    warnings.simplefilter("ignore")
    hits = []
    triton.knobs.compilation.listener = lambda *, cache_hit, **_: hits.append(cache_hit)
    triton.runtime.cache.triton_key()  # This hashes Triton's own files, which no cache speeds up, so it is not timed.
    started = time.perf_counter()
    for index in flags.shapes.split(","):
        triton.compile(ASTSource(matmul, signature, dict(zip("MNK", SHAPES[int(index)], strict=True))), target=target)
    print(json.dumps({"hits": sum(hits), "kernels": len(hits), "seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main()
