"""Builds a torch extension with ninja on the CPU, and prints as JSON whether it was already built."""

import ctypes
import json
import os
import sys
import time

import torch
from torch.utils.cpp_extension import load_inline

WITH_TORCH = "torch::Tensor twice(torch::Tensor x) { return x * 2; }"
PLAIN = 'extern "C" int twice(int x) { return x * 2; }'


def build(name, uses_torch=False):
    """Returns the library's path. With `uses_torch`, PyTorch's headers make the build a hundred times slower."""
    if uses_torch:
        module = load_inline(name, WITH_TORCH, functions=["twice"])
        assert module.twice(torch.tensor(21)) == 42
        return module.__file__
    path = load_inline(name, PLAIN, is_python_module=False, no_implicit_headers=True)
    assert ctypes.CDLL(path).twice(21) == 42
    return path


if __name__ == "__main__":
    started = time.time()
    built = os.stat(build(sys.argv[1], uses_torch="--torch" in sys.argv)).st_mtime
    print(json.dumps({"hits": int(built < started), "kernels": 1, "seconds": time.time() - started}))
