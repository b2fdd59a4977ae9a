"""Measures download size and unpack time, compared with `crane export | tar x` and with `tar --zstd`."""

import asyncio
import io
import json
import os
import random
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
import timeit
from pathlib import Path

import uvloop

from harness.project.manifests import ROOT
from harness.servers.registry import crane, crane_registry
from harness.workloads import tkm, tkm_json
from tkm._common.files import remove_tree
from tkm.agent.store.store import TreeStore
from tkm.agent.store.tree import disk_usage
from tkm.images.describe import describe
from tkm.images.fetch import Fetcher, Present
from tkm.oci.client import Registries
from tkm.oci.compression import decompressed
from tkm.oci.network import NetworkOptions
from tkm.oci.reference import parse_reference
from tkm.oci.tar import TarReader
from tkm.testing import program
from tkm.testing._programs import cache_directory

QWEN = ROOT.parent / "shared/data/images/qwen-binary-cache"

FILES_PER_ENTRY = 8

NETWORK = NetworkOptions()
"""The agent loads the system's CAs once, and not for each pull."""

MEASURED_CLI = """
import atexit, sys, tkm.cli
atexit.register(lambda: print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0], file=sys.stderr))
tkm.cli.main()
"""


def with_crane(image, scratch):
    started = time.perf_counter()
    with subprocess.Popen([program("crane"), "export", image, "-"], stdout=subprocess.PIPE) as export:
        subprocess.run(["tar", "x", "-C", scratch], stdin=export.stdout, check=True)
    return time.perf_counter() - started


def downloaded_layers(image, directory):
    name = image.rpartition(":")[0]
    child, *_ = json.loads(crane("manifest", image))["manifests"]
    for number, layer in enumerate(json.loads(crane("manifest", f"{name}@{child['digest']}"))["layers"]):
        with (path := Path(directory, f"layer-{number}")).open("wb") as file:
            subprocess.run([program("crane"), "blob", f"{name}@{layer['digest']}"], stdout=file, check=True)
        yield path


def with_tar(image, scratch):
    """Only unpacks, which no pull can avoid."""
    (layer,) = downloaded_layers(image, scratch)
    started = time.perf_counter()
    subprocess.run(["tar", "--zstd", "-xf", layer, "-C", scratch], check=True)
    return time.perf_counter() - started


def as_the_agent(image, scratch):
    async def pull():
        async with Registries(NETWORK) as registries:
            # The operator does this step, so it is not timed.
            (variant,) = (await describe(Fetcher(registries.open(reference)))).variants
        with (store := TreeStore(Path(scratch))).opened():
            started = time.perf_counter()
            async with Registries(NETWORK) as registries:
                fetch = Fetcher(registries.open(reference)).fetch
                await store.add("key", variant.tree.kind, lambda into: fetch(variant, into, open_to_all=True))
            return time.perf_counter() - started

    reference = parse_reference(image)
    return asyncio.Runner(loop_factory=uvloop.new_event_loop).run(pull())


def compare(name, theirs, directory, rounds):
    """Compares the ways to pull one cache. `theirs` is its image in mcv's format, and `directory` holds its files."""
    tkm("push", f"{theirs}-whole", directory)
    tkm("push", f"{theirs}-stripped", directory, "--strip")
    ways = {
        "crane, mcv's format": (with_crane, theirs),
        "agent, mcv's format": (as_the_agent, theirs),
        "agent, repacked": (as_the_agent, f"{theirs}-whole"),
        "agent, stripped": (as_the_agent, f"{theirs}-stripped"),
        "tar, repacked": (with_tar, f"{theirs}-whole"),
        "tar, stripped": (with_tar, f"{theirs}-stripped"),
    }
    times = {way: [] for way in ways}
    for _ in range(rounds * 3):
        for way, (pull, image) in ways.items():
            with tempfile.TemporaryDirectory() as scratch:
                times[way].append(pull(image, scratch))
    figures = {}
    for way, (_, image) in ways.items():
        (tree,) = tkm_json("inspect", image)["trees"]
        figures[way] = {"bytes": tree["packedSize"], "unpacked": tree["size"], "seconds": statistics.median(times[way])}
    base = figures["crane, mcv's format"]
    print(f"{name}: {tree['kernels']} kernels, {base['unpacked'] / 1e6:.1f} MB")
    for way, each in figures.items():
        smaller, faster = base["bytes"] / each["bytes"], base["seconds"] / each["seconds"]
        print(f"  {way:20} {each['bytes'] / 1e6:6.2f} MB ({smaller:5.1f}x)   {each['seconds']:.3f} s ({faster:4.1f}x)")
    return figures


def parsers(image, scratch):
    """Compares the CPU seconds that TKM's tar parser and tarfile take to read the same archive from memory."""
    (layer,) = downloaded_layers(image, scratch)
    with layer.open("rb") as file:
        chunks = list(decompressed(file, 1 << 30, 2 << 20))
    archive = b"".join(chunks)

    def with_own():
        reader = TarReader(iter(chunks))
        return sum(len(piece) for _ in reader.headers() for piece in reader.content())

    def with_tarfile():
        with tarfile.open(fileobj=io.BytesIO(archive), mode="r|", bufsize=1 << 16) as reader:
            return sum(len(reader.extractfile(each).read()) for each in reader if each.isreg())

    assert with_own() == with_tarfile()
    own, theirs = (min(timeit.repeat(each, timer=time.process_time, number=1)) for each in (with_own, with_tarfile))
    print(f"  TKM's tar parser {own:.3f} s, tarfile {theirs:.3f} s ({theirs / own:.1f}x)")
    return {"own": own, "tarfile": theirs}


def distinct_kernels():
    cache = cache_directory() / "distinct-kernels"
    env = os.environ | {"TRITON_CACHE_DIR": str(cache)}
    subprocess.run([sys.executable, "-m", "benchmarks.many_kernels"], env=env, check=True)
    return cache


def write_entries(source, numbers, kernels, seed):
    """Writes copies of a real kernel's entry. Its files average 20 kB of random hex digits."""
    model = {path.name: path.read_bytes() for path in next(kernels.glob("*/softmax.cubin")).parent.iterdir()}
    noise, share = random.Random(seed), 20_000 * FILES_PER_ENTRY // (FILES_PER_ENTRY - 2)
    assert len(model) == FILES_PER_ENTRY
    for number in numbers:
        (entry := source / f"{number:052}").mkdir(parents=True, exist_ok=True)
        for name, content in model.items():
            is_kept = name.endswith(".json")
            (entry / name).write_bytes(content if is_kept else noise.randbytes(share // 2).hex().encode())


def timed(*command):
    os.sync()  # Otherwise each command would pay for writing the files of the one before it.
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return time.perf_counter() - started, done.stderr


def against_tar(arguments, *tar_runs):
    theirs = sum(timed("tar", *each)[0] for each in tar_runs)
    ours, kilobytes = timed(sys.executable, "-c", MEASURED_CLI, *arguments)
    return {"seconds": ours, "megabytes": int(kilobytes) / 1024, "tar": theirs, "ratio": ours / theirs}


async def cost_of_a_revision(images, scratch):
    """Returns what a node fetches and stores for the second image, in percent of what the first one took."""
    fetched, stored, base = [], [], None
    with (store := TreeStore(scratch)).opened():
        async with Registries(NETWORK) as registries:
            for image in images:
                fetcher, chunks = Fetcher(registries.open(parse_reference(image))), []
                (variant,) = (await describe(fetcher)).variants
                fetcher.progress = chunks.append

                async def fill(into, fetcher=fetcher, variant=variant, base=base):
                    present = base and Present(len(variant.layers) - 1, await store.link_files(base, into))
                    return await fetcher.fetch(variant, into, open_to_all=True, present=present)

                await store.add(key := str(len(fetched)), variant.tree.kind, fill, base=base)
                base = store.get(key)
                fetched.append(sum(chunks))
                stored.append(disk_usage(scratch))
    return {"fetched %": 100 * fetched[1] / fetched[0], "stored %": 100 * (stored[1] - stored[0]) / stored[0]}


def at_size(files, registry, kernels, scratch):
    image, source, layer = f"{registry}/large:{files}", scratch / "source", scratch / "layer"
    write_entries(source, range(entries := files // FILES_PER_ENTRY), kernels, seed=0)
    level = 3 if files * 20_000 >= 1 << 28 else 9  # This is the level that TKM chooses.
    figures = {"push": against_tar(("push", image, source), ("-I", f"zstd -{level}", "-cf", layer, "-C", source, "."))}

    layers = list(downloaded_layers(image, scratch))
    (scratch / "untarred").mkdir()
    extractions = (("--zstd", "-xf", each, "-C", scratch / "untarred") for each in layers)
    figures["pull"] = against_tar(("pull", image, scratch / "pulled"), *extractions)
    for name in ("pulled", "untarred"):
        remove_tree(scratch / name)

    write_entries(source, range(0, entries, 100), kernels, seed=1)
    # The first read fills the page cache, as the peer of a whole push does.
    cold, warm = (timed("sh", "-c", 'tar -cf - -C "$0" . | openssl sha256', source)[0] for _ in range(2))
    seconds, _ = timed(sys.executable, "-m", "tkm.cli", "push", f"{image}-next", source, "--base", image)
    remove_tree(source)
    figures["1% revision"] = asyncio.run(cost_of_a_revision([image, f"{image}-next"], scratch / "store"))
    figures["1% revision"] |= {
        "seconds to push": seconds,
        "seconds for tar | openssl sha256": warm,
        "the same at first": cold,
        "share of a whole push": seconds / figures["push"]["seconds"],
    }
    remove_tree(scratch / "store")
    for work, measured in figures.items():
        print(
            f"{files} files, {work}: {', '.join(f'{name} {value:.2f}' for name, value in measured.items())}", flush=True
        )
    return figures


def run(options):
    figures, kernels = {}, distinct_kernels()
    with tempfile.TemporaryDirectory() as name, crane_registry((scratch := Path(name)) / "registry") as registry:
        if QWEN.is_dir():
            crane("push", QWEN, f"{registry}/qwen:mcv")
            tkm("pull", f"{registry}/qwen:mcv", scratch / "qwen")
            figures["qwen"] = compare("Qwen", f"{registry}/qwen:mcv", scratch / "qwen", options.rounds)
        else:
            print(f"The Qwen sample is not at {QWEN}, and is left out.")
        tkm("push", f"{registry}/distinct:mcv", kernels, "--format=mcv")
        figures["distinct"] = compare("Distinct", f"{registry}/distinct:mcv", kernels, options.rounds)
        figures["parsers"] = parsers(f"{registry}/distinct:mcv-whole", scratch)
        for files in (10_000,) if options.quick else (10_000, 100_000):
            figures[str(files)] = at_size(files, registry, kernels, scratch)
    return figures
