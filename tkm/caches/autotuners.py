"""Finds the directory to which a graph for a GPU is bound. Nothing is unpickled.

Inductor pickles each kernel's autotuner into the graph, with the absolute path of its source file. On a hit it reads
and writes the tuning result beside that path, and fails if it may not.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from tkm.caches.evidence import overlapping_chunks
from tkm.caches.server_root import COMPILED

_PICKLED_SOURCE_PATH = re.compile(rb"\x8c.(/[ -~]{1,196}?)/[a-z2-7]{2}/c[a-z2-7]{51}\.py\x94", re.DOTALL)


def root_named_in(graphs: Iterable[Path], is_servers_root: bool) -> str | None:
    for chunk in (chunk for graph in graphs for chunk in overlapping_chunks(graph)):
        if found := _PICKLED_SOURCE_PATH.search(chunk):
            root, is_inside_server, _ = found[1].decode().partition(f"/{COMPILED}/")
            return root if bool(is_inside_server) == is_servers_root else None
    return None
