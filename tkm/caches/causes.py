"""Finds the likely cause of a miss, by comparing what was compiled with what was shipped."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tkm._files import read_beneath
from tkm._text import listed, printable
from tkm.caches import vllm
from tkm.caches.evidence import Evidence
from tkm.caches.kind import Work
from tkm.caches.shipment import KernelFacts, Shipment, factors_at

CAUSES = (
    "NoCache",
    "Recompiled",
    "OtherGPU",
    "OtherTritonVersion",
    "OtherVariable",
    "OtherFactor",
    "NewKernel",
    "NewShape",
    "NewGraph",
    "Unknown",
)

_Why = tuple[str, str]
_NO_CACHE = "NoCache", "the pod was given nothing of this kind"


class Miss(NamedTuple):
    role: str
    name: str
    cause: str
    detail: str


def explain(work: Work, root: Path, path: str, shipped: Shipment | None) -> Miss:
    """`root` is the pod's to write, so all that is read from it is untrusted."""
    name = path.rpartition("/")[2].removeprefix("__grp__").partition(".")[0]
    why = _NO_CACHE
    if work.role == "kernel":
        if shipped:
            why = _of_kernel(work, KernelFacts.beside(root, path), shipped)
    elif work.role == "graph":
        name = work.key.rpartition("/")[2]
        if shipped:
            why = _of_graph(root, path, shipped)
    elif shipped:
        may_differ = "tuning key, configurations or Triton" if work.role == "autotune" else "source, Python or host"
        why = "Unknown", f"the cache has none for this {may_differ}"
    return Miss(work.role, printable(name, 80), why[0], printable(why[1], 240))


def _of_kernel(work: Work, new: KernelFacts | None, shipped: Shipment) -> _Why:
    if work.key in shipped.keys:
        return (
            "Recompiled",
            "the cache holds this very kernel: is it mounted at its mountPath, and TRITON_ALWAYS_COMPILE unset?",
        )
    if new is None:
        return "Unknown", "its description cannot be read"
    targets = {each.target for each in shipped.kernels} | set(map(str, shipped.bundles.architectures))
    if targets and new.target not in targets:
        return "OtherGPU", f"compiled for {new.target}, and the cache is for {listed(targets)}"
    versions = {each.version for each in shipped.kernels if each.version}
    if new.version and versions and new.version not in versions:
        return "OtherTritonVersion", f"compiled by Triton {new.version}, and the cache by {listed(versions)}"
    namesakes = [each for each in shipped.kernels if (each.name, each.target) == (new.name, new.target)]
    if not namesakes:
        return "NewKernel", "the cache has no kernel of this name"
    if difference := _least_difference(dict(new.variables), (dict(each.variables) for each in namesakes)):
        return "OtherVariable", difference
    return "NewShape", (
        "the cache has this kernel for the same GPU, version and variables: "
        "its shape, options or source differ, or the build of Triton"
    )


def _of_graph(root: Path, path: str, shipped: Shipment) -> _Why:
    new, old = Evidence(), shipped.bundles
    new.search(read_beneath(root, path, 8 << 20))
    for ours, theirs in ((new.architectures, old.architectures), (new.products, old.products)):
        if ours and theirs and ours.isdisjoint(theirs):
            return "OtherGPU", f"compiled for {listed(ours)}, and the cache is for {listed(theirs)}"
    if new.version and old.version and new.version != old.version:
        return "OtherTritonVersion", f"compiled by {new.version}, and the cache by {old.version}"
    factors = factors_at(root, f"{path.rpartition('/artifact_')[0]}/{vllm.FACTORS}")
    if factors and shipped.factors and (difference := _least_difference(factors, shipped.factors)):
        return "OtherFactor", difference
    return "NewGraph", "the cache has no such graph: the model, a shape, a setting or the build of PyTorch differs"


def _least_difference(new: Mapping[str, Any], candidates: Iterable[Mapping[str, Any]]) -> str:
    def shown(value: Any) -> str:
        return "unset" if value is None else printable(value, 32)

    def differences(old: Mapping[str, Any]) -> list[str]:
        names = sorted(name for name in {*new, *old} if new.get(name) != old.get(name))
        return [f"{name} is {shown(new.get(name))} here, and {shown(old.get(name))} in the cache" for name in names]

    fewest = min(sorted(map(differences, candidates)), key=len)
    return "; ".join(fewest)
