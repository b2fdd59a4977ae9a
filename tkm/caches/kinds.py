"""The kinds of cache that TKM knows."""

from tkm.caches.inductor import Inductor
from tkm.caches.kind import Kind
from tkm.caches.opaque import Opaque
from tkm.caches.triton import Triton
from tkm.caches.vllm import Vllm

COMPILERS: tuple[Kind, ...] = (Vllm(), Inductor(), Triton())
"""In the order to try them in: a kind comes before those that it can contain."""

KINDS: dict[str, Kind] = {kind.name: kind for kind in (*COMPILERS, Opaque())}


def kind_of_tree(name: str) -> Kind:
    """A compiler's tree has its kind's name, and any other is opaque."""
    return KINDS.get(name, KINDS["opaque"])
