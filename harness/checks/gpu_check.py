"""`make gpu-check`: runs the checks that need a host with a real GPU. Its arguments may name some of them."""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from harness.checks import warm_start
from harness.servers.learning import Fleet
from harness.workloads import GRAPHS, Compiled, run_on_gpu, tkm, tkm_json, torch_python

TRAINING_STEP = torch_python(), "-P", GRAPHS.with_name("training_step.py"), "cuda"
LAUNCH = torch_python(), GRAPHS.with_name("launch.py")


def show(name, run):
    print(f"{name:<28} {run.hits}/{run.kernels} hits   {run.seconds:.2f} s")


async def pulled():
    """Triton launches kernels from a cache that was pushed, stripped, and pulled to another path."""
    with tempfile.TemporaryDirectory() as scratch:
        built, copy, image = Path(scratch, "built"), Path(scratch, "pulled"), f"oci:{scratch}/image"
        show("Triton, cold", cold := run_on_gpu(built))
        print(tkm("push", image, built, "--strip").stdout)
        shutil.rmtree(built)
        print(tkm("check", image).stdout)
        tkm("pull", image, copy)
        show("Triton, pulled", warm := run_on_gpu(copy))
    return warm.all_hit and not cold.hits


async def delivered():
    """An agent delivers an image of what torch.compile wrote."""
    async with warm_start.rig(gpu=None) as rig:
        compared = await rig.compare(TRAINING_STEP, rounds=2)
    print(compared.pushed, compared.explained, warm_start.HEADER, compared.row("torch.compile"), sep="\n")
    runs = [Compiled(each["hits"], each["kernels"], each["seconds"]) for each in compared.results]
    for number, run in enumerate(runs):
        show(f"torch.compile, {'delivered' if number else 'cold'}", run)
    return all(run.all_hit for run in runs[1:]) and not compared.report.compiled


async def learned():
    """A labelled pod teaches both workloads, and a pod on another agent gets them."""
    async with Fleet.on_new_cluster(gpu=None) as fleet:
        for name, node in (("cold", "node-1"), ("learned", "node-2")):
            pod = await fleet.pod(name, node, tree="triton inductor")
            if name == "learned":
                await fleet.report(pod, lambda report: all(each.learned for each in report.volumes))
            results = [await pod.run(*LAUNCH), await pod.run(*TRAINING_STEP)]
            runs = [Compiled(each["hits"], each["kernels"], each["seconds"]) for each in results]
            await fleet.exit(pod, 0)
            await pod.unpublish()
            report = await fleet.report(
                pod, lambda report: not report.active and not any(each.unpublished for each in report.volumes)
            )
            await fleet.spools_are_empty()
            print(tkm("explain", name, "-n", fleet.namespace, "--kubeconfig", fleet.plane.kubeconfig).stdout)
            show(f"Triton, {name}", runs[0])
            show(f"torch.compile, {name}", runs[1])
    return all(run.all_hit for run in runs) and not report.compiled


CHECKS = {check.__name__: check for check in (pulled, delivered, learned)}

if __name__ == "__main__":
    if not (found := tkm_json("gpus"))["gpus"]:
        sys.exit(f"This check needs a GPU, and none was found: {found['problem']}")
    print(tkm("gpus").stdout)
    failed = [name for name in sys.argv[1:] or CHECKS if not asyncio.run(CHECKS[name]())]
    sys.exit(f"Not every kernel and graph hit in: {', '.join(failed)}" if failed else 0)
