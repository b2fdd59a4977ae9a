"""The kinds of cache that TKM knows."""

from tkm.caches.kind import Kind
from tkm.caches.triton import Triton

KINDS: dict[str, Kind] = {kind.name: kind for kind in (Triton(),)}
"""In the order to try them in: a kind comes before those that it can contain."""
