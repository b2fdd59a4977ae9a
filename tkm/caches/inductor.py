"""TorchInductor's cache: pickled graphs, generated code, and often a Triton cache within."""

import getpass
import os
import re
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from tkm.caches import triton
from tkm.caches.evidence import Evidence
from tkm.caches.kind import UNDECIDED, Entry, Scan, Work
from tkm.caches.targets import Target, cpu_target

_GRAPH = re.compile(r"fxgraph/[^/]+/([^/]+)/[^/.]+$")
_CODE = re.compile(r"/(c[a-z2-7]{51})(?:\.main)?\.(py|so)$")
_NESTED_TRITON = re.compile(r"(.*/)?(triton_cache|triton/\d+)")
_DEBRIS = re.compile(r"locks|precompiled_headers|tmp[._].*|tmp[a-z0-9_]{8}|\..*|.*\.lock|__pycache__|lost\+found")
_TRITON_KEY = re.compile(r"[A-Z2-7]{52}|[0-9a-f]{64}")
"""At the top, such a directory is of a Triton cache that shares the root."""


class Inductor(triton.HoldsTriton):
    name = "inductor"
    env = "TORCHINDUCTOR_CACHE_DIR"

    def usual_directory(self) -> Path:
        try:
            user = re.sub(r'[\\/:*?"<>|]', "_", getpass.getuser())
        except (KeyError, OSError):
            user = f"uid_{os.getuid()}"
        return Path(tempfile.gettempdir(), f"torchinductor_{user}")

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
            if evidence.products and len(architectures) == 1:  # a graph of library calls alone names only its product
                evidence.architectures |= architectures
            scan.entries += entries_from(evidence, role, name, groups[role, name])
        if not architectures and not any(evidence.products for evidence in found.values()):
            # With a GPU in sight, even a CPU graph's key holds that GPU's name.
            scan.entries = [replace(each, target=_cpu_of(each)) for each in scan.entries]
        return scan

    def work_behind(self, path: str) -> Work | None:
        if graph := _GRAPH.search(path):
            return Work("graph", graph[1])
        if code := _CODE.search(path):  # a hit writes the Python again if it is absent, and never builds a library
            return Work("host module", code[0].lstrip("/")) if code[2] == "so" else Work(UNDECIDED, code[1])
        return super().work_behind(path)

    def is_bundle(self, path: str) -> bool:
        return "fxgraph/" in path or "aotautograd/" in path


def _cpu_of(entry: Entry) -> Target | None:
    return cpu_target(entry.cpu_arch) if entry.cpu_arch else None


def separate_triton(root: Path, under: str) -> tuple[Scan, list[str]]:
    """The entries of the Triton caches within `root/under`, and its other files, without debris."""
    scan, files, pending = Scan(), [], [under]
    while pending:
        directory = pending.pop()
        if _NESTED_TRITON.fullmatch(directory):
            nested = triton.scan_under(root, directory)
            scan.entries += nested.entries
            scan.warnings += nested.warnings
            continue
        with os.scandir(root / directory) as children:
            for child in children:
                if not _DEBRIS.fullmatch(child.name) and (directory or not _TRITON_KEY.fullmatch(child.name)):
                    path = f"{directory}/{child.name}" if directory else child.name
                    if child.is_dir(follow_symlinks=False):
                        pending.append(path)
                    elif child.is_file(follow_symlinks=False):
                        files.append(path)
                    else:
                        scan.warnings.append(f"skipped {root / path}: only ordinary files are packed, and no links")
    return scan, sorted(files)


def evidence_in(root: Path, paths: list[str]) -> Evidence:
    evidence = Evidence()
    for path in paths:
        evidence.read(root / path)
    return evidence


def entries_from(evidence: Evidence, role: str, name: str, files: list[str]) -> list[Entry]:
    """One for each target that the files hold code for."""
    return [
        Entry(role, name, files, target, evidence.cpu_arch, evidence.version, evidence.cuda_major)
        for target in evidence.targets() or (None,)
    ]
