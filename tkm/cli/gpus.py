"""`tkm gpus`"""

from collections.abc import Sequence

from tkm.agent.gpus.inventory import discover
from tkm.caches.targets import host_cpu, parse_gpu
from tkm.cli.session import Session
from tkm.images.choose import Host
from tkm.images.model import to_json


async def run(session: Session) -> None:
    found = discover()
    if session.wants_json:
        gpus = [to_json(gpu) for gpu in found.host.gpus]
        session.json({"gpus": gpus, "cpuArch": found.host.cpu, "source": found.source, "problem": found.why_none})
    elif found.host.gpus:
        rows = ((gpu, gpu.warp_size, gpu.cuda_version, found.source) for gpu in found.host.gpus)
        session.table(("GPU", "WARP", "CUDA", "SOURCE"), rows)
    else:
        print(f"This host has no GPU that TKM can see: {found.why_none}")


def host_with(gpus: Sequence[str]) -> Host:
    """With none named, this host's own."""
    return Host(tuple(dict.fromkeys(map(parse_gpu, gpus))), host_cpu()) if gpus else discover().host
