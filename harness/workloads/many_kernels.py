"""A Triton workload that needs no GPU: compiles many small kernels, and prints as JSON how many were in the cache.

Its arguments are the number of kernels, and optionally the number of the first.
"""

import json
import sys
import time
import warnings

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def shift(values, BY: tl.constexpr):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(values + at, tl.load(values + at) + BY)


def compile_kernel(number):
    source = ASTSource(shift, {"values": "*fp32", "BY": "constexpr"}, {"BY": number})
    triton.compile(source, target=GPUTarget("cuda", 90, 32))


def main(count, first=0):
    hits = []
    triton.knobs.compilation.listener = lambda *, cache_hit, **_: hits.append(cache_hit)
    started = time.perf_counter()
    for number in range(first, first + count):
        compile_kernel(number)
    print(json.dumps({"hits": sum(hits), "kernels": len(hits), "seconds": time.perf_counter() - started}))


warnings.simplefilter("ignore")
if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
