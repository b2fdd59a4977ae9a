"""Measures what a large cache costs to learn and to deliver, beside `tkm push` and `tkm pull` of the same files."""

import asyncio
import base64
import os
import random
import resource
import time

from harness.servers.learning import Fleet
from harness.servers.registry import crane_registry
from harness.workloads import run_triton, tkm
from tkm.testing import eventually

QUIET_SECONDS, KERNEL_BYTES = 8, 100_000


def new_key():
    return base64.b32encode(os.urandom(32)).decode().rstrip("=")


def write_variants(kernel, root, count):
    """Writes copies of a real kernel whose numbers differ, so that they compress no better than distinct kernels."""
    files = {
        file.name: file.read_bytes() for file in sorted(kernel.iterdir(), key=lambda f: f.name.startswith("__grp"))
    }
    texts = [name for name in files if not name.endswith((".cubin", ".json"))]
    excess = sum(map(len, files.values())) / KERNEL_BYTES
    share = 1 - (excess - 1) * KERNEL_BYTES / sum(len(files[name]) for name in texts)
    files |= {name: files[name][: int(share * len(files[name]))] for name in texts}
    for _ in range(count):
        (directory := root / new_key()).mkdir(parents=True)
        digits = bytes.maketrans(b"0123456789", bytes(random.sample(b"0123456789", 10)))
        for name, content in files.items():
            if name.endswith(".cubin"):
                (directory / name).write_bytes(content + os.urandom(len(content) // 8))
            elif name.endswith(".json"):
                (directory / "tmp.part").write_bytes(content.replace(bytes(kernel), bytes(directory)))
                (directory / "tmp.part").rename(directory / name)
            else:
                (directory / name).write_bytes(content.translate(digits))


def cost_of_cli(*arguments):
    def cpu_seconds():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    cpu, started = cpu_seconds(), time.monotonic()
    tkm(*arguments)
    return cpu_seconds() - cpu, time.monotonic() - started


async def cpu_seconds_of(work, programs):
    """Includes what the programs do afterwards, such as scanning the volume and removing the spool."""
    before = [each.cpu_seconds() for each in programs]
    await work()
    await asyncio.sleep(QUIET_SECONDS)
    return [each.cpu_seconds() - earlier for each, earlier in zip(programs, before, strict=True)]


async def measure(entries):
    async with Fleet.on_new_cluster() as fleet:
        run_triton(fleet.home / "kernel", shapes="2")
        (kernel,), programs, total = (fleet.home / "kernel").iterdir(), (fleet.agents["node-1"], fleet.hub), 0
        teacher = await fleet.pod("teacher", "node-1")

        async def teach(count=1):
            nonlocal total
            await asyncio.to_thread(write_variants, kernel, teacher.path, count)
            await fleet.learned(total := total + count, timeout=900)
            await fleet.spools_are_empty(timeout=900)

        await cpu_seconds_of(teach, programs)
        first = await cpu_seconds_of(teach, programs)
        learning = await cpu_seconds_of(lambda: teach(entries), programs)
        peaks = [each.megabytes("VmHWM") for each in programs]
        await asyncio.sleep(QUIET_SECONDS)
        # An agent also walks each volume now and then, which takes at most 1% of a core.
        one_more = sorted([await cpu_seconds_of(teach, programs) for _ in range(3)])[1]

        image = f"{fleet.stack.enter_context(crane_registry(fleet.home / 'registry'))}/kernels:v1"
        push, _ = cost_of_cli("push", image, teacher.path)
        await fleet.end(teacher)
        os.sync()
        _, pull = cost_of_cli("pull", image, fleet.home / "pulled", "--gpu=cuda:90")
        os.sync()
        started = time.monotonic()
        reader = await fleet.pod("reader", "node-2", label="cache")
        await eventually(lambda: len(reader.entries()) == total, timeout=900)
        delivery = time.monotonic() - started
        figures = {
            "MB": (await fleet.learned(total)).learned.bytes / 1e6,
            "agent CPU": learning[0],
            "hub CPU": learning[1],
            "tkm push CPU": push,
            "learning / push": sum(learning) / push,
            "agent peak MB": peaks[0],
            "hub peak MB": peaks[1],
            "agent CPU for a kernel in an empty cache": first[0],
            "agent CPU for one more kernel": one_more[0],
            "hub CPU for a kernel in an empty cache": first[1],
            "hub CPU for one more kernel": one_more[1],
            "seconds until a new node's pod has all": delivery,
            "tkm pull seconds": pull,
            "delivery / pull": delivery / pull,
        }
    return {name: round(value, 2) for name, value in figures.items()}
