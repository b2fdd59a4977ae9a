"""Reads vLLM's cache root in its legacy, standalone or AOT layout. The root may have no compiled model at all."""

import re
from pathlib import Path

from tkm.caches.kind import Work
from tkm.caches.server_root import AOT, COMPILED, ServerRoot

_MODEL_INFO = re.compile(r"modelinfos/[^/.]+\.json")
_OTHER_CACHES = ("deep_gemm", "flashinfer_autotune_cache", "rocm_segmented_attention")
"""A model that runs without torch.compile writes only these directories."""


class Vllm(ServerRoot):
    name = "vllm"
    excluded = {
        **ServerRoot.excluded,
        "assets": "it holds downloaded samples",
        "dummy_cache": "vLLM writes it only to initialise Inductor's cache",
    }

    def work_behind(self, path: str) -> Work | None:
        # Without this file, vLLM inspects the model's class in a process of its own, which takes seconds.
        return Work("module", path) if _MODEL_INFO.fullmatch(path) else super().work_behind(path)

    def detect(self, root: Path) -> bool:
        if any((root / name).is_dir() for name in (COMPILED, *_OTHER_CACHES)):
            return True
        return (root / AOT).is_dir() and root.resolve().name != COMPILED
