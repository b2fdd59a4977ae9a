"""vLLM's cache root, in its legacy, standalone and AOT layouts. Each hashed directory was compiled for one GPU."""

import ast
import json
import os
import pprint
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from isal import isal_zlib

from tkm._files import read_small
from tkm.caches.inductor import Inductor, entries_from, evidence_in, separate_triton
from tkm.caches.kind import BadCache, Entry, Scan, Work

INDEX, FACTORS = "vllm_compile_cache.py", "cache_key_factors.json"
COMPILED, AOT = "torch_compile_cache", "torch_aot_compile"
REDACTED = "<redacted>"

_ALSO_KEPT = ("modelinfos", "deep_gemm")
_ARTIFACT = re.compile(r".*/rank_[^/]+/([^/]+/)?artifact_[^/]+")
_COMPILED_GRAPH = re.compile(r".*/rank_[^/]+/(([^/]+/)?artifact_[^/]+|model$)")
_SECRET = re.compile(r"(^|_)((API)?KEY|SECRET|TOKEN|PASSWORD|PASSWD|CREDENTIAL|AUTH)S?(_|$)", re.IGNORECASE)
_COUNT = re.compile(r"TOKENS(_|$)")
_URL_SECRET = re.compile(r"(?<=://)\S+(?=@)|(?<=\?)\S+")
_LONGEST_INDEX = 1 << 20
"""Parsing takes a hundred times its input in memory. Real ones have tens of kilobytes."""


class Vllm(Inductor):
    name = "vllm"
    env = "VLLM_CACHE_ROOT"

    def usual_directory(self) -> Path:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "vllm")

    def detect(self, root: Path) -> bool:
        return (root / COMPILED).is_dir() or ((root / AOT).is_dir() and root.resolve().name != COMPILED)

    def scan(self, root: Path) -> Scan:
        scan = Scan()
        for directory in hashed_directories(root):
            if (root / directory).is_symlink():
                scan.warnings.append(f"skipped {root / directory}, which is a link: copy what it points at")
            else:
                _read_hashed(root, directory, scan)
        for name in _ALSO_KEPT if scan.entries else ():
            if (root / name).is_dir() and not (root / name).is_symlink():
                scan.entries.append(Entry("support", name, separate_triton(root, name)[1]))
        return scan

    def work_behind(self, path: str) -> Work | None:
        compiled = _COMPILED_GRAPH.match(path)
        return Work("graph", compiled[0]) if compiled else super().work_behind(path)

    def is_bundle(self, path: str) -> bool:
        return bool(_COMPILED_GRAPH.fullmatch(path)) or super().is_bundle(path)

    def rewrites(self, path: str) -> bool:
        return path.rpartition("/")[2] in (INDEX, FACTORS) or super().rewrites(path)

    def rewrite(self, path: str, content: bytes, location: str, files: Collection[str]) -> bytes:
        directory, _, name = path.rpartition("/")
        if name == FACTORS:
            return _without_secrets(content)
        if name == INDEX:
            return _relocated_index(content, directory, location, files)
        return super().rewrite(path, content, location, files)

    def combine(self, path: str, held: bytes, arriving: bytes, location: str, files: Collection[str]) -> bytes:
        if path.endswith(f"/{INDEX}"):
            both = (_parse_index(held) or {}) | (_parse_index(arriving) or {})
            return self.rewrite(path, repr(both).encode(), location, files)
        return held if path.endswith(f"/{FACTORS}") else super().combine(path, held, arriving, location, files)


def hashed_directories(root: Path) -> list[str]:
    found = (path for parent in (COMPILED, f"{COMPILED}/{AOT}", AOT) for path in root.glob(f"{parent}/*"))
    real = (path for path in found if path.name != AOT and path.is_dir())
    return sorted(str(path.relative_to(root)) for path in real)


def _read_hashed(root: Path, directory: str, scan: Scan) -> None:
    nested, files = separate_triton(root, directory)
    if not files and not nested.entries:
        return
    # A model's layers mostly compile to the same bytes, which need searching only once.
    distinct = {_checksum(root / path) if _ARTIFACT.fullmatch(path) else path: path for path in files}
    evidence = evidence_in(root, list(distinct.values()))
    evidence.architectures |= {entry.target for entry in nested.entries if entry.target}
    for entry in entries_from(evidence, "graph", directory.rpartition("/")[2], files):
        scan.entries += [entry, *(replace(each, target=entry.target) for each in nested.entries)]
    scan.warnings += nested.warnings
    for path in files:
        if path.endswith(f"/{INDEX}"):
            index = _parse_index(read_small(root / path))
            if index is None:
                raise BadCache(
                    f"{root / path} is half-written or damaged: delete {root / directory}, and run vLLM again"
                )
            if absent := _absent_artifacts(index, path.rpartition("/")[0], files):
                name = next(iter(absent.values()))
                scan.warnings.append(f"{root / path} names {name}, which is not there: vLLM will compile that part")


def _checksum(artifact: Path) -> tuple[int, int]:
    """A binary artifact starts with the CRC-32 of the rest. vLLM does not survive loading a bad one."""
    with artifact.open("rb") as file:
        stated, actual = file.read(4), 0
        while chunk := file.read(1 << 20):
            actual = isal_zlib.crc32(chunk, actual)
        if stated != actual.to_bytes(4):
            raise BadCache(f"{artifact} fails its checksum, so it is half-written or damaged: delete it")
        return actual, file.tell()


def _parse_index(content: bytes) -> dict[Any, Any] | None:
    try:
        index = ast.literal_eval(content.decode()) if len(content) <= _LONGEST_INDEX else None
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return index if isinstance(index, dict) else None


def _absent_artifacts(index: dict[Any, Any], directory: str, files: Collection[str]) -> dict[Any, str]:
    beside = {path[len(directory) + 1 :].partition("/")[0] for path in files if path.startswith(f"{directory}/")}
    named = {key: re.search(r"(?<=')artifact_\w+(?=')", repr(value)) for key, value in index.items()}
    return {key: name[0] for key, name in named.items() if name and name[0] not in beside}


def _relocated_index(content: bytes, directory: str, location: str, files: Collection[str]) -> bytes:
    """What cannot be loaded is left out: vLLM compiles what its index lacks, and crashes on what it cannot open."""
    hashed = "/" + directory.partition("/rank_")[0] + "/"

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: moved(each) for key, each in value.items()}
        if isinstance(value, tuple | list):
            return type(value)(map(moved, value))
        if isinstance(value, str) and hashed in value and ".." not in value.rpartition(hashed)[2].split("/"):
            return location.rstrip("/") + hashed + value.rpartition(hashed)[2]
        return value

    index = _parse_index(content) or {}
    absent = _absent_artifacts(index, directory, files)
    kept = {key: moved(value) for key, value in index.items() if key not in absent}
    return pprint.pformat(kept, width=1 << 16, sort_dicts=False).encode()


def read_factors(content: bytes) -> dict[str, Any]:
    """What went into a directory's name, without the secrets that vLLM records among its variables."""

    def redacted(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: redacted(key, each) for key, each in value.items()}
        if isinstance(value, list):
            return [redacted(name, each) for each in value]
        if isinstance(value, str) and value:  # numbers such as a TOKEN_THRESHOLD are no secret
            if _SECRET.search(name) and not (_COUNT.search(name) and value.isdecimal()):
                return REDACTED
            return _URL_SECRET.sub(REDACTED, value) if "://" in value else value
        return value

    try:
        factors = redacted("", json.loads(content))
    except (ValueError, RecursionError):
        return {}
    return factors if isinstance(factors, dict) else {}


def _without_secrets(content: bytes) -> bytes:
    """vLLM never reads this file back."""
    return json.dumps(read_factors(content), indent=2, sort_keys=True).encode()
