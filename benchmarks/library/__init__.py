"""Compares three controllers that each write a status to many objects, and measures an informer of many pods."""

import asyncio
import json
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.library import pods
from benchmarks.library.model import Item, ItemSpec
from harness.servers.api import admin_token
from tkm.kube import ObjectMeta, generate_crd
from tkm.testing import ControlPlane

PEERS = ("bare", "tkm", "kopf")


async def fill(plane, count):
    async def create(numbers):
        for number in numbers:
            metadata = ObjectMeta(name=f"item-{number}", namespace="default", labels={"app": "bench"})
            await client.create(Item(metadata=metadata, spec=ItemSpec(image=f"example.com/item:{number}", size=number)))

    async with plane.client() as client:
        await asyncio.gather(*(create(range(start, count, 8)) for start in range(8)))


def measure(plane, peer, count, stamp):
    """Runs one controller. Each run writes a different `stamp`, so that every object needs a write."""
    account = plane.directory / "account"
    account.mkdir(exist_ok=True)
    for name, text in {
        "token": admin_token(plane),
        "ca.crt": plane.ca_file.read_text(),
        "namespace": "default",
    }.items():
        (account / name).write_text(text)
    # Run it as a script. As a module it would import this package, and so load TKM's library into every controller.
    script = Path(__file__).with_name(f"with_{peer}.py")
    command = [sys.executable, script, plane.url, account, str(count), stamp]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    result = json.loads(done.stdout)
    print(f"  {peer:5} {count} objects: {result}", flush=True)
    return result


def on_objects(count, peers, rounds):
    with ControlPlane() as plane:
        plane.install_crds(generate_crd(Item))
        asyncio.run(fill(plane, count))
        if rounds > 1:
            # A warm-up run gives every object a status, so that all measured runs start from the same state.
            measure(plane, "bare", count, "warm-up")
        runs = [{peer: measure(plane, peer, count, f"{peer}-{number}") for peer in peers} for number in range(rounds)]
    return {
        peer: {figure: statistics.median(run[peer][figure] for run in runs) for figure in runs[0][peer]}
        for peer in peers
    }


def on_pods(count=5000):
    figures = {}
    with ControlPlane() as plane:
        for namespace, workloads in {"replicas": 50, "distinct": count}.items():
            print(f"{namespace}: each pod has {asyncio.run(pods.fill(plane, namespace, count, workloads))} bytes")
            figures[namespace] = {
                peer: measure(plane, "pods", count, f"{peer}:{namespace}") for peer in ("dicts", "tkm")
            }
    return figures


def run(options):
    usual = on_objects(5000, options.peers or PEERS, options.rounds)
    large = {} if options.quick else on_objects(50_000, ["tkm"], 1)
    for peer, figures in usual.items():
        cpu, megabytes = figures["cpu"], figures["megabytes"]
        print(f"{peer:5} {cpu:6.2f} s {megabytes:5.0f} MB   tkm takes {usual['tkm']['cpu'] / cpu:.3f} times its CPU")
    return {"5000": usual, "50000": large, "pods": {} if options.quick else on_pods()}
