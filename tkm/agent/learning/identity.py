"""Decides which learned entries suit a container. A compiler's own key is not enough, since each leaves things out."""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from tkm.caches.learnable import WORKLOAD_SCOPES, Scope
from tkm.caches.targets import Target, cpu_target
from tkm.images.choose import Host
from tkm.pods.workloads import Factors, hashed

_IN_SCOPE = {"image": ("image", "code", "gpu"), "host": ("image", "code", "gpu", "cpu")}
_INSTRUCTIONS = re.compile(r"s?sse|avx|amx|fma|f16c|bmi|abm|adx|aes|vaes|sha|gfni|movbe|popcnt|v?pclmul|xop|3dnow")
"""Of an x86 CPU's flags, those that a compiler may use. The others change with the kernel and the microcode."""


@dataclass(frozen=True, eq=False)
class Identity:
    factors: Factors

    @cached_property
    def workload(self) -> str:
        return hashed(self.factors)

    def environment(self, scope: Scope, cache_image: str | None) -> str:
        """Returns the hash that a teacher and a reader must share.

        A snapshot includes the files that its tree got from `cache_image`, so it fits only on top of the same ones.
        """
        if scope in WORKLOAD_SCOPES:
            return hashed(scope, self.workload, cache_image if scope == "snapshot" else None)
        return hashed(scope, [self.factors.get(name) for name in _IN_SCOPE[scope]])


def hardware_factors(host: Host, named_gpu: str | None) -> dict[str, str]:
    """Compilers build host code for the very CPU that they run on."""
    return {
        "gpu": hashed(sorted(map(str, host.gpus)), len(host.gpus) > 1 and named_gpu),
        "cpu": hashed(host.cpu, _cpu_features()),
    }


def target_of(host: Host) -> Target:
    if not host.gpus:
        return cpu_target(host.cpu)
    gpu = host.gpus[0]
    return Target(gpu.backend, gpu.arch, gpu.warp_size, gpu.product, host.cpu)


@cache
def _cpu_features() -> list[str]:
    found = re.search(r"^(flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (
        sorted(each for each in found[2].split() if found[1] != "flags" or _INSTRUCTIONS.match(each)) if found else []
    )
