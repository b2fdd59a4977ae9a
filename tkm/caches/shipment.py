"""What a tree held when it was handed over, as far as telling a miss and its cause needs."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tkm._files import read_beneath, walk_files
from tkm.caches import vllm
from tkm.caches.evidence import Evidence, overlapping_chunks
from tkm.caches.kind import Kind

_KEY_LENGTH = 52
_KEY = re.compile(rb"[A-Za-z0-9]{%d,}" % _KEY_LENGTH)
_BUNDLE_BYTES, _BUNDLED_KEYS, _KERNELS, _FACTORS = 1 << 30, 200_000, 10_000, 16


class KernelFacts(NamedTuple):
    """The parts of a Triton kernel's key that its description shows."""

    name: str
    target: str
    version: str | None
    variables: tuple[tuple[str, str], ...]

    @classmethod
    def beside(cls, root: Path, group: str) -> "KernelFacts | None":
        try:
            stated = json.loads(read_beneath(root, group.replace("/__grp__", "/"), 1 << 16))
            target = f"{stated['target']['backend']}:{stated['target']['arch']}"
            version = stated.get("triton_version")
            variables = sorted((name, str(value)) for name, value in stated.items() if name.isupper())
            return cls(str(stated["name"]), target, str(version) if version else None, tuple(variables))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return None


def factors_at(root: Path, path: str) -> dict[str, Any]:
    """Flat, and without secrets."""
    factors = vllm.read_factors(read_beneath(root, path, 1 << 18))
    variables = factors.pop("env", None)
    return factors | variables if isinstance(variables, dict) else factors


@dataclass
class Shipment:
    keys: set[str] = field(default_factory=set)
    kernels: set[KernelFacts] = field(default_factory=set)
    factors: list[dict[str, Any]] = field(default_factory=list)
    bundles: Evidence = field(default_factory=Evidence)
    bundled: set[bytes] = field(default_factory=set)
    """The end of each word in the bundles that is long enough to be a key."""
    complete: bool = True

    @classmethod
    def of(cls, kind: Kind, roots: Sequence[Path], until_ns: int | None = None, bounded: bool = True) -> "Shipment":
        """Blocks. With `until_ns`, what was written there after that is left out."""
        shipment = cls()
        searched = set[int]()
        bytes_left = _BUNDLE_BYTES if bounded else float("inf")
        for root, (path, entry) in ((each, found) for each in roots for found in walk_files(each)):
            status = entry.stat(follow_symlinks=False)
            if not entry.is_file(follow_symlinks=False) or (until_ns and status.st_mtime_ns > until_ns):
                continue
            if work := kind.work_behind(path):
                shipment.keys.add(work.key)
                if (
                    work.role == "kernel"
                    and len(shipment.keys) < _KERNELS
                    and (facts := KernelFacts.beside(root, path))
                ):
                    shipment.kernels.add(facts)
            if entry.name == vllm.FACTORS and len(shipment.factors) < _FACTORS:
                shipment.factors.append(factors_at(root, path))
            if kind.is_bundle(path) and status.st_ino not in searched:
                searched.add(status.st_ino)
                if (bytes_left := bytes_left - status.st_size) < 0:
                    shipment.complete = False
                else:
                    shipment._search(root / path)
        return shipment

    def unpacks(self, key: str) -> bool:
        return key[-_KEY_LENGTH:].encode(errors="replace") in self.bundled

    def _search(self, bundle: Path) -> None:
        for chunk in overlapping_chunks(bundle):
            if len(self.bundled) > _BUNDLED_KEYS:
                self.complete = False
                return
            self.bundles.search(chunk)
            self.bundled.update(word[-_KEY_LENGTH:] for word in _KEY.findall(chunk))  # a pickle's length may lead it
