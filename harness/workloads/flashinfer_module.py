"""Builds one of FlashInfer's modules with nvcc, which needs no GPU, and prints as JSON whether it was already built."""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

with tempfile.TemporaryDirectory() as stubs:
    Path(stubs, "libcuda.a").write_text("!<arch>\n")  # A machine with no GPU has no driver to link against.
    os.environ.setdefault("CUDA_HOME", "/usr/local/cuda")
    os.environ.update(FLASHINFER_CUDA_ARCH_LIST="9.0a", LIBRARY_PATH=stubs)
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    from flashinfer.jit.quantization import gen_quantization_module

    started = time.time()
    (module := gen_quantization_module()).build(verbose=False)
print(json.dumps({"hits": int(module.jit_library_path.stat().st_mtime < started), "kernels": 1}))
