"""How large an image may be. Each limit is well above any real cache."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    manifest_bytes: int = 4 << 20
    """Of one manifest, image configuration or signature."""
    manifests: int = 256
    """In one image, nested indexes included."""
    nesting: int = 4
    """Of indexes within indexes."""
    layers: int = 64
    """In one manifest."""
    files: int = 1_000_000
    """In one tree, directories included."""
    path_depth: int = 64
    """Of directories within a tree."""
    unpacked_bytes: int = 32 << 30
    """Of one tree, and of each of its layers."""
    mcv_bytes: int = 4 << 30
    """Of an image in mcv's format, unpacked: it is read whole to learn its targets."""
