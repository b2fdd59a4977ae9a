"""Shows a pod that compiles, and a pod on another node that then does not. Run `make demo`."""

import argparse
import asyncio
import contextlib
import signal
import sys
from pathlib import Path

from harness.servers.learning import Fleet
from harness.servers.registry import crane_registry
from harness.workloads import SIX, run_triton, tkm
from tkm.testing import SetupError, program

CACHE = """
apiVersion: tkm.io/v1alpha1
kind: TritonKernelCache
metadata: {{name: from-image}}
spec:
  cacheImage: {image}
"""


def step(text):
    print(f"\n== {text}", flush=True)


async def demo(keep):
    step("Starting etcd, kube-apiserver, the operator, the hub and two nodes' agents on loopback")
    async with Fleet.on_new_cluster() as fleet:  # There is no kubelet, so the demo makes the CSI calls itself.
        cluster = fleet.plane

        step("A pod with the label tkm.io/learn compiles six matmul kernels for an H100 with real Triton")
        first = await fleet.pod("first", "node-1")
        runs = {"first pod, cold": run_triton(first.path, shapes=SIX)}
        await fleet.learned(6)

        step("A second pod starts on the other node")
        second = await fleet.pod("second", "node-2")
        runs["second pod, learned"] = run_triton(second.path, shapes=SIX)
        await fleet.status(lambda status: status.savings.hits == 6)
        for command in (["status"], ["explain", "second"]):
            print(f"\n$ tkm {' '.join(command)}\n{tkm(*command, '--kubeconfig', cluster.kubeconfig).stdout}", end="")

        image = f"{fleet.stack.enter_context(crane_registry(fleet.home / 'registry'))}/demo/matmuls:v1"
        step(f"The same cache as an image: tkm push {image}, and a TritonKernelCache that names it")
        print(tkm("push", image, first.path).stdout, end="")
        await fleet.end(first)
        print("The first pod has now been deleted, and a volume with no Pod object stands in for the third.")
        print(cluster.kubectl("apply", "-f", "-", stdin=CACHE.format(image=image)), end="")
        cluster.kubectl("wait", "--for=jsonpath={.status.nodes.ready}=2", "tkc/from-image", "--timeout=60s")
        third = await fleet.agents["node-2"].volume("from-image").publish()
        runs["third pod, image"] = run_triton(third.path, shapes=SIX)

        print(f"\n{'START':<22}{'HITS':<8}SECONDS")
        for name, run in runs.items():
            print(f"{name:<22}{f'{run.hits}/{run.kernels}':<8}{run.seconds:.2f}")
        if [run.all_hit for run in runs.values()] != [False, True, True]:
            sys.exit(f"\nA warm pod had to compile. Its agent's log:\n{fleet.agents['node-2'].log()}")
        if keep:
            step("A pod with another container image gets nothing that the first one taught")
            changed = await fleet.pod("changed", "node-1", image="app:v2")
            run_triton(changed.path, shapes=SIX)
            await fleet.report(changed, lambda report: report.compiled == 6 and report.containers[0].nearest)
            step("The cluster stays up until Ctrl-C. In another shell:")
            print(f"export KUBECONFIG={cluster.kubeconfig}")
            print(f"export PATH={program('kubectl').parent}:{Path(sys.executable).parent}:$PATH")
            print("tkm explain second\ntkm explain changed\nkubectl describe tkc kernels")
            print(f"tkm inspect {image}\nls {second.path}", flush=True)
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Future()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", action="store_true", help="leave the cluster up until Ctrl-C")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        asyncio.run(demo(parser.parse_args().keep))
    except SetupError as error:
        sys.exit(f"demo: {error}")
    except KeyboardInterrupt:
        sys.exit("demo: interrupted")


if __name__ == "__main__":
    main()
