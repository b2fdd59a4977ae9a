"""`tkm gpus`"""

from tkm.cli import output
from tkm.cli.session import Session
from tkm.gpus.discovery import discover
from tkm.images.model import to_json


async def run(session: Session) -> None:
    found = discover()
    if session.wants_json:
        gpus = [to_json(gpu) for gpu in found.host.gpus]
        output.json({"gpus": gpus, "cpuArch": found.host.cpu, "source": found.source, "problem": found.why_none})
    elif found.host.gpus:
        rows = ((gpu, gpu.warp_size, gpu.cuda_version, found.source) for gpu in found.host.gpus)
        output.table(("GPU", "WARP", "CUDA", "SOURCE"), rows)
    else:
        print(f"This host has no GPU that TKM can see: {found.why_none}")
