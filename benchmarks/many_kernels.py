"""Compiles distinct Triton kernels for an H100, as autotuning over a few functions would."""

import itertools
import warnings

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from harness.workloads.matmuls import matmul

H100 = GPUTarget("cuda", 90, 32)


@triton.jit
def softmax(source, result, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * n + tl.arange(0, BLOCK)
    row = tl.load(source + at, tl.arange(0, BLOCK) < n).to(tl.float32)
    raised = tl.exp(row - tl.max(row))
    tl.store(result + at, raised / tl.sum(raised), tl.arange(0, BLOCK) < n)


@triton.jit
def rms_norm(source, result, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * n + tl.arange(0, BLOCK)
    row = tl.load(source + at, tl.arange(0, BLOCK) < n).to(tl.float32)
    tl.store(result + at, row * tl.rsqrt(tl.sum(row * row) / n), tl.arange(0, BLOCK) < n)


def compile_all():
    for kernel, dtype, power, warps in itertools.product(
        (softmax, rms_norm), ("*fp16", "*bf16", "*fp32", "*fp64"), range(6, 13), (1, 2, 4, 8)
    ):
        signature = {"source": dtype, "result": dtype, "n": "i32", "BLOCK": "constexpr"}
        triton.compile(ASTSource(kernel, signature, {"BLOCK": 1 << power}), H100, {"num_warps": warps})
    for dtype, m, n, k, warps in itertools.product(
        ("*fp16", "*bf16"), (16, 32, 64), (16, 32, 64), (16, 32, 64), (4, 8)
    ):
        signature = {"a": dtype, "b": dtype, "c": "*fp32", "n": "i32", "k": "i32"} | dict.fromkeys("MNK", "constexpr")
        triton.compile(ASTSource(matmul, signature, {"M": m, "N": n, "K": k}), H100, {"num_warps": warps})


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    compile_all()
