"""Discovers the host's GPUs from the best available source."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tkm._common.errors import TkmError
from tkm.caches.targets import Gpu, host_cpu, parse_gpu
from tkm.gpus import kfd, labels
from tkm.gpus.drivers import DriverSearch
from tkm.images.choose import Host

if TYPE_CHECKING:  # The Kubernetes models would double the time that `tkm pull` takes to start.
    from tkm.api.core import Node

FROM_NODE = "from-node"


@dataclass(frozen=True)
class Discovery:
    host: Host
    source: str | None = None
    why_none: str | None = None


def discover(node: Node | None = None, simulate: Sequence[str] = (), drivers: DriverSearch | None = None) -> Discovery:
    """Asks NVML and kfd, and the Node's labels if NVML finds nothing. This does blocking I/O."""
    found: dict[str, list[Gpu]] = {}
    problems = []

    def ask(source: str, find: Callable[[], list[Gpu]]) -> None:
        try:
            if gpus := find():
                found[source] = gpus
        except TkmError as error:
            problems.append(str(error))

    if simulate:
        ask("simulation", lambda: labels.simulated(node) if FROM_NODE in simulate else list(map(parse_gpu, simulate)))
    if not found:
        ask("NVML", (drivers or DriverSearch()).discover)
        ask("kfd", kfd.discover)
        if node is not None and "NVML" not in found:
            ask("labels", lambda: labels.discover(node))
    host = Host(tuple(dict.fromkeys(gpu for gpus in found.values() for gpu in gpus)), host_cpu())
    return (
        Discovery(host, ", ".join(found)) if found else Discovery(host, None, "; ".join(problems) or "no GPU was found")
    )


def host_with(gpus: Sequence[str]) -> Host:
    """Returns a host with the named GPUs, or with the discovered ones if none is named. This does blocking I/O."""
    return Host(tuple(dict.fromkeys(map(parse_gpu, gpus))), host_cpu()) if gpus else discover().host
