"""Builds one of FlashInfer's modules with nvcc, which needs no GPU, and prints as JSON whether it was already built."""

import json
import os
import time

os.environ["FLASHINFER_CUDA_ARCH_LIST"] = "9.0a"

from flashinfer.jit.quantization import gen_quantization_module

started = time.time()
(module := gen_quantization_module()).build(verbose=False)
print(json.dumps({"hits": int(module.jit_library_path.stat().st_mtime < started), "kernels": 1}))
