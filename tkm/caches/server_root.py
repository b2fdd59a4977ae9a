"""The layout that vLLM's and SGLang's cache roots share: a hashed directory per compiled model, and other caches."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from isal import isal_zlib

from tkm._common.files import read_small
from tkm.caches import flashinfer_tuning
from tkm.caches.evidence import Evidence
from tkm.caches.factors import FACTORS, without_secrets
from tkm.caches.graph_index import INDEXES, absent_artifacts, parse_index, relocated_index
from tkm.caches.inductor import Inductor, entries_from, evidence_in, separate_triton, target_the_cpu_if_no_gpu_is_named
from tkm.caches.kind import UNDECIDED, Entry, Scan, Work
from tkm.caches.known import BUILT_IN
from tkm.caches.opaque import Opaque

COMPILED, AOT = "torch_compile_cache", "torch_aot_compile"

_ARTIFACT = re.compile(r".*/rank_[^/]+/([^/]+/)?artifact_[^/]+")
_SAVED_GRAPH = re.compile(r".*/rank_[^/]+/(([^/]+/)?artifact_[^/]+|model$)")
_TUNING = re.compile(r"(flashinfer_autotune_cache|flashinfer/autotune|rocm_segmented_attention)/(.*/)?[^/.]+\.json")
_DEEP_GEMM = Opaque(next(row for row in BUILT_IN if row.name == "deep-gemm"))
_NOT_A_CACHE = "it is not compiler output"


@dataclass
class _Model:
    """One hashed directory, which was compiled for one GPU."""

    directory: str
    files: list[str]
    kernels: list[Entry]
    evidence: Evidence

    @property
    def holds_only_factors(self) -> bool:
        """The AOT layout keeps a model's factors file in a separate directory, which has a different hash."""
        return any(path.endswith(FACTORS) for path in self.files) and not self.evidence.architectures


class ServerRoot(Inductor):
    """Packs everything in the root, except files that are known to be useless on another machine."""

    excluded: Mapping[str, str] = {
        "gpu_p2p_access_cache_*": "it describes the GPUs of one machine",
        "huggingface": _NOT_A_CACHE,
        "*.safetensors": _NOT_A_CACHE,
    }
    """Patterns for the paths that are neither packed nor learned, each with its reason. A `*` also matches slashes."""
    packed_separately: Collection[str] = ()
    """Top-level names that are packed as trees of their own."""
    modules: Mapping[str, Opaque] = {"deep_gemm": _DEEP_GEMM}
    """Top-level directories that belong to other compilers."""

    def scan(self, root: Path) -> Scan:
        scan = Scan()
        models = [model for directory in _hashed_directories(root) if (model := _read_model(root, directory, scan))]
        _share_evidence(models)
        for model in models:
            for entry in entries_from(model.evidence, "graph", model.directory.rpartition("/")[2], model.files):
                scan.entries += [entry, *(replace(each, target=entry.target) for each in model.kernels)]
        scan.products = {product for model in models for product in model.evidence.named_products}
        self._add_other_files(root, scan)
        target_the_cpu_if_no_gpu_is_named(scan)
        return scan

    def why_excluded(self, path: str) -> str | None:
        """A compiled model's own files are never excluded."""
        excluded = {} if path.startswith((f"{COMPILED}/", f"{AOT}/")) else self.excluded
        return next((why for pattern, why in excluded.items() if fnmatchcase(path, pattern)), None)

    def _add_other_files(self, root: Path, scan: Scan) -> None:
        def skip(path: str) -> bool:
            if why := self.why_excluded(path):
                scan.leave_out(root / path, why)
                return True
            if flashinfer_tuning.may_hang_ranks(path):
                scan.leave_out(root / path, flashinfer_tuning.WHY_WITHHELD)
                return True
            is_module = path in self.modules and not (root / path).is_symlink()
            return is_module or path in (COMPILED, AOT, *self.packed_separately)

        for hidden in sorted({*root.glob(".*/"), *root.glob("tmp_*/")}):
            if hidden.name not in self.packed_separately:
                scan.leave_out(hidden, "its name marks it as hidden or temporary")
        has_targets = any(entry.target for entry in scan.entries)
        kernels, files = separate_triton(root, "", skip)
        scan.include(kernels)
        for name, kind in self.modules.items():
            if (root / name).is_dir() and not (root / name).is_symlink():
                found = kind.scan(root / name)
                scan.warnings += found.warnings
                for entry in found.entries:
                    target = None if has_targets or not entry.target else entry.target.architecture
                    scan.entries.append(replace(entry, files=[f"{name}/{path}" for path in entry.files], target=target))
        # If nothing was compiled, the other files are worth packing only if they include tuning results.
        if scan.entries or any(map(_TUNING.fullmatch, files)):
            scan.entries += [Entry("support", root.name, files)] if files else []

    def work_behind(self, path: str) -> Work | None:
        if saved := _SAVED_GRAPH.match(path):
            return Work("graph", saved[0])
        name, _, within = path.partition("/")
        if name in self.modules:
            return self.modules[name].work_behind(within)
        work = super().work_behind(path)
        # Both servers also build libraries of their own, in directories that change from one release to the next.
        if path.endswith(".so") and name not in (COMPILED, AOT) and (work is None or work.role == UNDECIDED):
            return Work("module", path)
        return work or (Work("autotune", path) if _TUNING.fullmatch(path) else None)

    def is_bundle(self, path: str) -> bool:
        return self.is_saved_graph(path) or super().is_bundle(path)

    def is_saved_graph(self, path: str) -> bool:
        return bool(_SAVED_GRAPH.fullmatch(path))

    def rewrites(self, path: str) -> bool:
        is_own = path.rpartition("/")[2] in (*INDEXES, FACTORS) or flashinfer_tuning.may_hang_ranks(path)
        return is_own or super().rewrites(path)

    def rewrite(self, path: str, content: bytes, location: str, files: Collection[str]) -> bytes:
        directory, _, name = path.rpartition("/")
        if flashinfer_tuning.may_hang_ranks(path):  # An earlier release packed these files.
            return flashinfer_tuning.NO_RESULTS
        if name == FACTORS:
            return without_secrets(content)
        if name in INDEXES:
            return relocated_index(content, directory, location, files)
        return super().rewrite(path, content, location, files)

    def combine(self, path: str, existing: bytes, incoming: bytes, location: str, files: Collection[str]) -> bytes:
        name = path.rpartition("/")[2]
        if name in INDEXES:
            both = (parse_index(existing) or {}) | (parse_index(incoming) or {})
            return self.rewrite(path, repr(both).encode(), location, files)
        return existing if name == FACTORS else super().combine(path, existing, incoming, location, files)


def _hashed_directories(root: Path) -> list[str]:
    found = (path for parent in (COMPILED, f"{COMPILED}/{AOT}", AOT) for path in root.glob(f"{parent}/*"))
    real = (path for path in found if path.name != AOT and path.is_dir())
    return sorted(str(path.relative_to(root)) for path in real)


def _read_model(root: Path, directory: str, scan: Scan) -> _Model | None:
    if (root / directory).is_symlink():
        scan.warnings.append(f"skipped {root / directory}, which is a symbolic link: replace it with a copy")
        return None
    nested, found = separate_triton(root, directory)
    scan.warnings += nested.warnings
    # Most layers of a model compile to identical bytes, so search each distinct artifact only once.
    files, distinct = [], dict[object, str]()
    for path in found:
        identity = _checksum(root / path) if _ARTIFACT.fullmatch(path) else path
        if identity is None:
            scan.leave_out_damaged(root / path, "fails its checksum")
        elif path.endswith(INDEXES) and parse_index(read_small(root / path)) is None:
            scan.leave_out_damaged(root / path, "is half-written or damaged")
        else:
            files.append(path)
            distinct[identity] = path
    for path in (path for path in files if path.endswith(INDEXES)):
        absent = absent_artifacts(parse_index(read_small(root / path)) or {}, path.rpartition("/")[0], found)
        if name := next(iter(absent.values()), None):
            scan.warnings.append(f"{root / path} names {name}, which is not there: pods will compile that part")
    evidence = evidence_in(root, list(distinct.values()))
    evidence.architectures |= {entry.target for entry in nested.entries if entry.target}
    return _Model(directory, files, nested.entries, evidence) if files or nested.entries else None


def is_damaged_artifact(root: Path, path: str) -> bool:
    return bool(_ARTIFACT.fullmatch(path)) and _checksum(root / path) is None


def _checksum(artifact: Path) -> tuple[int, int] | None:
    """Returns a binary artifact's CRC-32 and size, or None if the CRC does not match its first four bytes. vLLM crashes
    when it loads such an artifact.
    """
    with artifact.open("rb") as file:
        stated, actual = file.read(4), 0
        while chunk := file.read(1 << 20):
            actual = isal_zlib.crc32(chunk, actual)
        size = os.fstat(file.fileno()).st_size
    return (actual, size) if stated == actual.to_bytes(4) and size > 4 else None


def _share_evidence(models: list[_Model]) -> None:
    """Completes the targets in the AOT layout.

    A model's directory records only the architecture, and the sibling directory with its factors records only the
    product.
    """
    siblings = [model for model in models if model.holds_only_factors]
    compiled = [model for model in models if AOT in model.directory.split("/")]
    for model in compiled:
        if not model.evidence.named_products:
            model.evidence.products = {product for sibling in siblings for product in sibling.evidence.products}
    for sibling in siblings:
        for model in compiled:
            if sibling.evidence.products & model.evidence.named_products:
                sibling.evidence.architectures |= model.evidence.architectures
