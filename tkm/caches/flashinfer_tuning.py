"""Recognises the files of FlashInfer's tuning that can hang a server with several ranks.

Only the first rank saved its results in such a file, under keys that hold its own number. At the next start that rank
hits and skips the tuning, while the others miss and wait for it until they time out.
"""

import re

WHY_WITHHELD = "only one rank would hit in this tuning file of FlashInfer's, and the others would wait for it"
NO_RESULTS = b"{}"

_TUNING = re.compile(r"(flashinfer_autotune_cache|flashinfer/autotune)/(.*/)?[^/]+\.json")
_FOR_EVERY_RANK = re.compile(r"/managed/|/autotune_configs_dp\d+_rank\d+\.json$")
_VERSION = re.compile(r"/(\d+)\.(\d+)\.(\d+)(?:\.post(\d+))?[^/]*/")
_FIRST_WITHOUT_RANKS_IN_KEYS = (0, 7, 6, 1)


def may_hang_ranks(path: str) -> bool:
    """`path` is in vLLM's or SGLang's root."""
    if not _TUNING.fullmatch(path) or _FOR_EVERY_RANK.search(path):
        return False
    version = tuple(int(part or 0) for part in found.groups()) if (found := _VERSION.search(path)) else ()
    return version < _FIRST_WITHOUT_RANKS_IN_KEYS or "/pcie_ipc_" in path
