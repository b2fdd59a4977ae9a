"""Keeps visible what an image has baked into a compiler's usual directory, which TKM's variable points away from.

A pod with no internet access cannot download FlashInfer's cubins again, and one with no nvcc cannot rebuild DeepGEMM's
kernels. So the agent links to them from the volume. All I/O blocks.
"""

import contextlib
import os
from itertools import islice
from pathlib import Path

from tkm._common.files import resolved_beneath
from tkm.agent.volumes.copier import link_into
from tkm.caches.walk import entries_beneath

_CUBINS = ".cache/flashinfer/cubins"
_DEEP_GEMM = (".deep_gemm/cache", ".dj/cache", ".cache/vllm/deep_gemm/cache")
_KERNELS = {
    "vllm": ("deep_gemm/cache", _DEEP_GEMM),
    "deep-gemm": ("cache", _DEEP_GEMM),
    "sglang": ("deep_gemm/cache", (".cache/sglang/deep_gemm/cache", ".cache/deep_gemm/cache")),
}
"""By tree, its directory of kernels, and the directories in the user's home that may have more."""
_MOST_LINKS = 20_000


def link_baked(process: Path, tree: str, volume: Path, under: str, not_after_ns: int) -> None:
    """`process` is the container's first process in /proc, and `under` is the tree's directory in the volume."""
    if tree != "flashinfer" and tree not in _KERNELS:
        return
    with contextlib.suppress(OSError):  # The process may have ended.
        variables = dict(each.partition(b"=")[::2] for each in (process / "environ").read_bytes().split(b"\0"))
        home, root, links = os.fsdecode(variables.get(b"HOME", b"/root")), process / "root", dict[str, str]()
        if tree == "flashinfer" and _names_in(root, f"{home}/{_CUBINS}"):
            links[_CUBINS] = f"{home}/{_CUBINS}"
        directory, usual = _KERNELS.get(tree, ("", ()))
        for source in (f"{home}/{each}" for each in usual):
            links |= {f"{directory}/{name}": f"{source}/{name}" for name in _names_in(root, source)}
        link_into(volume, {f"{under}/{path}".lstrip("/"): to for path, to in links.items()}, not_after_ns)


def _names_in(root: Path, directory: str) -> list[str]:
    with contextlib.suppress(OSError):
        return [entry.name for entry in islice(entries_beneath(root, resolved_beneath(root, directory)), _MOST_LINKS)]
    return []
