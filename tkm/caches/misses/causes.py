"""Finds the likely cause of a miss, by comparing what the pod compiled with the cache that it received."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tkm._common.files import read_beneath
from tkm._common.text import listed, printable
from tkm.caches.evidence import Evidence
from tkm.caches.factors import FACTORS, is_summary
from tkm.caches.kind import Work
from tkm.caches.misses.baseline import Baseline, KernelFacts, factors_at, settings_at
from tkm.caches.opaque import module_name

CAUSES = (
    "NoCache",
    "Recompiled",
    "LateFill",
    "OtherPath",
    "OtherGPU",
    "OtherTritonVersion",
    "OtherVariable",
    "OtherFactor",
    "NewKernel",
    "NewShape",
    "NewGraph",
    "NewModule",
    "Unknown",
)

_Cause = tuple[str, str]
_NO_CACHE = "NoCache", "the pod received no cache of this kind"


class Miss(NamedTuple):
    role: str
    name: str
    cause: str
    detail: str


LATE_FILL = "LateFill", "the cache holds this, but the pod had begun to compile it before the agent had copied it"


@dataclass(frozen=True)
class Causes:
    """Explains the misses in one volume. The pod can write to `root`, so everything read from it is untrusted."""

    root: Path
    baseline: Baseline | None
    new_factors: Sequence[str] = ()
    """The vLLM factors files that the pod wrote, newest first."""
    misplaced: Mapping[str, str] = field(default_factory=dict)
    """A warning for each tree that hits only at its original path, and is mounted at a different one."""

    def explain(self, work: Work, path: str) -> Miss:
        name = path.rpartition("/")[2].removeprefix("__grp__").partition(".")[0]
        if work.role == "graph":
            name = work.key.rpartition("/")[2]
        elif work.role == "module":
            name = f"{work.key.partition('/')[0]}/{module_name(path)}"
        cause, detail = self._cause(work, path)
        return Miss(work.role, printable(name, 80), cause, printable(detail, 240))

    def _cause(self, work: Work, path: str) -> _Cause:
        baseline = self.baseline
        if baseline is None or (work.tree and work.tree not in baseline.trees):
            return _NO_CACHE
        if work.role == "kernel":
            return _kernel_cause(work, KernelFacts.from_group(self.root, path), baseline)
        if work.role == "graph":
            return self._graph_cause(work, path, baseline)
        if work.tree in self.misplaced:
            return "OtherPath", self.misplaced[work.tree]
        if work.key in baseline.keys:
            return "Recompiled", (
                "the cache holds this module, but the compiler built it again: "
                "its sources, their modification times, its flags or the toolchain differ"
            )
        if work.role == "module":
            return "NewModule", "the cache has no such module: a shape, a setting or the library's version differs"
        if work.role == "autotune":
            return "Unknown", "the cache has no such result: the tuning key, the configurations or Triton differ"
        return "Unknown", "the cache has no such entry: its source, the Python version or the host differs"

    def _graph_cause(self, work: Work, path: str, baseline: Baseline) -> _Cause:
        difference = _least_difference(self._factors_of(path), baseline.factors) or _least_difference(
            settings_at(self.root, path), baseline.settings
        )
        if work.key in baseline.keys:
            why = difference or "no recorded factor differs, so its guards failed or it could not be loaded"
            return "Recompiled", f"the cache holds this graph, but it was compiled again: {why}"
        new, old = Evidence(), baseline.bundles
        new.search(read_beneath(self.root, path, 8 << 20) + read_beneath(self.root, path, 1 << 12, from_end=True))
        for ours, theirs in ((new.architectures, old.architectures), (new.named_products, old.named_products)):
            if ours and theirs and ours.isdisjoint(theirs):
                return "OtherGPU", f"compiled for {listed(ours)}, and the cache is for {listed(theirs)}"
        if new.version and old.version and new.version != old.version:
            return "OtherTritonVersion", f"compiled by {new.version}, and the cache by {old.version}"
        if difference:
            return "OtherFactor", difference
        return "NewGraph", (
            "the cache has no such graph, and no recorded factor differs: "
            "the model, a shape, a setting or the PyTorch build must have changed"
        )

    def _factors_of(self, path: str) -> dict[str, Any]:
        """Returns the vLLM factors of the graph at `path`.

        The factors file is next to an artifact. In the other layouts, use the newest file that the pod wrote,
        preferably in the same model directory.
        """
        if "/artifact_" in path and (factors := factors_at(self.root, f"{path.rpartition('/artifact_')[0]}/{FACTORS}")):
            return factors
        model_directory = path.partition("/rank_")[0]
        nearest = sorted(self.new_factors, key=lambda each: not each.startswith(f"{model_directory}/"))
        return factors_at(self.root, nearest[0]) if nearest else {}


def _kernel_cause(work: Work, new: KernelFacts | None, baseline: Baseline) -> _Cause:
    if work.key in baseline.keys:
        return (
            "Recompiled",
            "the cache holds this kernel: check that it is mounted at its mountPath and TRITON_ALWAYS_COMPILE is unset",
        )
    if new is None:
        return "Unknown", "the kernel's metadata file cannot be read"
    targets = {each.target for each in baseline.kernels} | set(map(str, baseline.bundles.architectures))
    if targets and new.target not in targets:
        return "OtherGPU", f"compiled for {new.target}, and the cache is for {listed(targets)}"
    versions = {each.version for each in baseline.kernels if each.version}
    if new.version and versions and new.version not in versions:
        return "OtherTritonVersion", f"compiled by Triton {new.version}, and the cache by {listed(versions)}"
    same_name = [each for each in baseline.kernels if (each.name, each.target) == (new.name, new.target)]
    if not same_name:
        return "NewKernel", "the cache has no kernel of this name"
    if difference := _fewest_differences(dict(new.variables), (dict(each.variables) for each in same_name)):
        return "OtherVariable", difference
    return "NewShape", (
        "the cache has this kernel for the same GPU, version and variables: "
        "its shape, options, source or Triton build differs"
    )


def _least_difference(new: Mapping[str, Any], candidates: Sequence[Mapping[str, Any]]) -> str:
    """Describes how `new` differs from the closest candidate. Returns "" if there is nothing to compare."""
    comparable = [each for each in candidates if each.keys() & new.keys()]
    return _fewest_differences(new, comparable) if comparable else ""


def _fewest_differences(new: Mapping[str, Any], candidates: Iterable[Mapping[str, Any]]) -> str:
    def shown(value: Any) -> str:
        return "unset" if value is None else printable(value, 32)

    def differences(old: Mapping[str, Any]) -> list[str]:
        names = sorted(name for name in {*new, *old} if new.get(name) != old.get(name))
        names = [name for name in names if not is_summary(name)] or names
        return [f"{name} is {shown(new.get(name))} here, and {shown(old.get(name))} in the cache" for name in names]

    fewest = min(sorted(map(differences, candidates)), key=len)
    return "; ".join(fewest)
