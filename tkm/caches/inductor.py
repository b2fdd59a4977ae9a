"""Reads TorchInductor's cache: pickled graphs, generated code, and often a nested Triton cache."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from tkm.caches import triton
from tkm.caches.evidence import Evidence
from tkm.caches.integrity import damage_in
from tkm.caches.kind import UNDECIDED, Entry, Scan, Work
from tkm.caches.targets import cpu_target

_GRAPH = re.compile(r"fxgraph/[^/]+/([^/]+)/[^/.]+$")
_CODE = re.compile(r"/(c[a-z2-7]{51})(?:\.main)?\.(py|so)$")
_PICKLE = re.compile(r"(.*/)?(fxgraph/.+|aotautograd/.+|rank_[^/]+/model)")
_SOURCE = re.compile(r"(.*/)?[a-z2-7]{52}\..*")
_NESTED_TRITON = re.compile(r"(.*/)?(triton_cache|triton/\d+)")
_DEBRIS = re.compile(
    r"locks?|precompiled_headers|tmp[._].*|tmp[a-z0-9_]{8}|\.(?!committed$).*|.*\.(lock|tmp)|__pycache__|lost\+found"
)
_TRITON_KEY = re.compile(r"[A-Z2-7]{52}|[0-9a-f]{64}")
"""A top-level directory with such a name belongs to a Triton cache that shares Inductor's root."""


class Inductor(triton.HoldsTriton):
    name = "inductor"

    def detect(self, root: Path) -> bool:
        return (
            (root / "fxgraph").is_dir() or (root / "aotautograd").is_dir() or any(root.glob("??/c" + "?" * 51 + ".py"))
        )

    def scan(self, root: Path) -> Scan:
        scan, files = separate_triton(root, "")
        groups: dict[tuple[str, str], list[str]] = defaultdict(list)
        for path in files:
            graph = _GRAPH.fullmatch(path)
            groups[("graph", graph[1]) if graph else ("support", path)].append(path)
        found = {key: evidence_in(root, paths) for key, paths in groups.items()}
        kernels = {entry.target for entry in scan.entries if entry.target}
        architectures = kernels.union(*(evidence.architectures for evidence in found.values()))
        for (role, name), evidence in found.items():
            # A graph that only calls libraries records its product, but not its architecture.
            if evidence.products and len(architectures) == 1:
                evidence.architectures |= architectures
            scan.entries += entries_from(evidence, role, name, groups[role, name])
        scan.products = {product for evidence in found.values() for product in evidence.named_products}
        target_the_cpu_if_no_gpu_is_named(scan)
        return scan

    def work_behind(self, path: str) -> Work | None:
        if graph := _GRAPH.search(path):
            return Work("graph", graph[1])
        if code := _CODE.search(path):  # A hit rewrites a missing Python file, but never builds a library.
            return Work("host module", code[0].lstrip("/")) if code[2] == "so" else Work(UNDECIDED, code[1])
        return super().work_behind(path)

    def is_bundle(self, path: str) -> bool:
        return "fxgraph/" in path or "aotautograd/" in path


def target_the_cpu_if_no_gpu_is_named(scan: Scan) -> None:
    """Sets CPU targets only if no GPU is named: when a GPU is visible, even a CPU graph's key has its name."""
    if not scan.products and not any(entry.target for entry in scan.entries):
        scan.entries = [
            replace(each, target=cpu_target(each.cpu_arch)) if each.cpu_arch else each for each in scan.entries
        ]


def separate_triton(root: Path, under: str, skip: Callable[[str], bool] = lambda _: False) -> tuple[Scan, list[str]]:
    """Returns the entries of the Triton caches in `root/under`, and the paths of the other intact files there.

    Locks and temporary files are skipped, and so is each file or directory for which `skip` returns True.
    """
    scan, files, pending = Scan(), [], [under]
    while pending:
        directory = pending.pop()
        if _is_triton_cache(root, directory):
            scan.include(triton.scan_under(root, directory))
            continue
        with os.scandir(root / directory) as children:
            for child in children:
                path = f"{directory}/{child.name}" if directory else child.name
                if is_debris(child.name) or _TRITON_KEY.fullmatch(path) or skip(path):
                    continue
                if child.is_dir(follow_symlinks=False):
                    pending.append(path)
                elif not child.is_file(follow_symlinks=False):
                    scan.leave_out(root / path, "only regular files are packed, not links or special files")
                elif damage := damage_in_file(root, path):
                    scan.leave_out_damaged(root / path, damage)
                else:
                    files.append(path)
    return scan, sorted(files)


def _is_triton_cache(root: Path, directory: str) -> bool:
    """Inductor's `triton` directory holds one cache per device. In a server's root, it is itself a cache."""
    if directory.rpartition("/")[2] == "triton":
        return triton.Triton().detect(root / directory)
    return bool(_NESTED_TRITON.fullmatch(directory))


def is_debris(name: str) -> bool:
    return bool(_DEBRIS.fullmatch(name))


def damage_in_file(root: Path, path: str) -> str | None:
    if _SOURCE.fullmatch(path) and not (root / path).stat().st_size:  # Inductor never overwrites such a file.
        return "is empty"
    return damage_in(root / path, is_pickle=bool(_PICKLE.fullmatch(path)))


def evidence_in(root: Path, paths: list[str]) -> Evidence:
    evidence = Evidence()
    for path in paths:
        evidence.read(root / path)
    return evidence


def entries_from(evidence: Evidence, role: str, name: str, files: list[str]) -> list[Entry]:
    """Returns one entry for each target that the files hold code for."""
    return [
        Entry(role, name, files, target, evidence.cpu_arch, evidence.version, evidence.cuda_major)
        for target in evidence.targets() or (None,)
    ]
