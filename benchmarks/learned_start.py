"""Compares on real kubelets a workload's CPU seconds on learned entries with those on its own warm cache.

`make e2e ARGS=--learned-start` measures Triton, torch.compile and a torch extension, and `make serving-check` vLLM and
FlashInfer. One pod teaches by its label alone, and the measured pods run on the other node. With `--savings`, it
compares the saving that TKM reports with the seconds of a cold start minus those of a warm one.
"""

import argparse
import os
import statistics
import sys
from pathlib import Path

from e2e.learner import Learner, equal_gpus
from e2e.local_cluster import local_cluster
from harness.workloads import EXTENSION, GRAPHS, MATMULS, SIX, torch_python

MEASURE = """
import json, resource, subprocess, sys, time
from pathlib import Path
started = time.time()
lines = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
found = {"cpu_seconds": sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), "elapsed": time.time() - started}
files = (file for top in ("/var/cache/tkm", "/tmp") for file in Path(top).rglob("*") if file.suffix in (".so", ".gch"))
found["built"] = [file.name for file in files if file.stat().st_mtime > started]
print(json.dumps(found | json.loads([line for line in lines if line.startswith("{")][-1])))
"""


def runner(learner, name, command, env, host_paths):
    (own := Path(os.environ["E2E_HOME"], name)).mkdir()

    def run(pod, node, is_labelled):
        variables = dict(env) | ({} if is_labelled else {"HOME": "/own", "TMPDIR": "/own"})
        stated = [{"name": key, "value": str(value)} for key, value in variables.items()]
        template = learner.template(name, [command[0], "-c", MEASURE, *command], node, name, env=stated)
        learner.mount(learner.with_host_programs(template, command[0]), {path: path for path in host_paths})
        template["spec"]["volumes"].append({"name": "shm", "emptyDir": {"medium": "Memory"}})
        template["spec"]["containers"][0]["volumeMounts"].append({"name": "shm", "mountPath": "/dev/shm"})
        if not is_labelled:
            del learner.mount(template, {"/own": own}, is_read_only=False)["metadata"]["labels"][learner.label]
        result = learner.results_of(learner.start(f"{name}-{pod}", template))[-1]
        if is_labelled:
            learner.wait_until_taught(f"{name}-{pod}")
        print(f"{name}-{pod}: {result}", flush=True)
        return result

    return run


def compare_savings(learner, name, command, rounds, env=(), host_paths=()):
    """Each round has a cache of its own, so that its teacher is cold."""
    found = []
    for cache in (f"{name}-{number}" for number in range(rounds)):
        run = runner(learner, cache, command, env, host_paths)
        cold, warm = (run(pod, node, True) for pod, node in zip(("cold", "warm"), learner.nodes, strict=True))
        reported = sum(each["hits"]["seconds"] for each in learner.report_on(f"{cache}-warm")["volumes"])
        found.append((reported / (measured := cold["elapsed"] - warm["elapsed"]), reported, measured))
    print(learner.explain(f"{cache}-cold"), learner.explain(f"{cache}-warm"), sep="\n")
    ratio, reported, measured = sorted(found)[rounds // 2]
    print(f"{name}: reported {reported:.1f} s, measured {measured:.1f} s, ratio {ratio:.2f}", flush=True)
    return []


def compare(learner, name, command, rounds, env=(), host_paths=()):
    """Returns the failures, and prints the figures."""
    run, (first, second) = runner(learner, name, command, env, host_paths), learner.nodes
    cold, warm, learned = run("teacher", first, True), [], []
    run("own", second, False)
    for number in range(rounds):  # Alternate the two, so that a slow period on the machine affects both equally.
        learned.append(run(f"learned-{number}", second, True))
        warm.append(run(f"own-{number}", second, False))
    ours, theirs = (statistics.median(each["cpu_seconds"] for each in runs) for runs in (learned, warm))
    print(learner.explain(f"{name}-teacher"), learner.explain(f"{name}-learned-0"), sep="\n")
    seconds = f"cold {cold['cpu_seconds']:.1f}, own warm {theirs:.1f}, learned {ours:.1f}"
    print(f"{name}: {seconds} CPU seconds, which is {ours / theirs:.2f} times its own", flush=True)
    failures = [f"{name} built {', '.join(each['built'])} again." for each in learned if each["built"]]
    return failures + [
        f"{name} gave another text." for each in learned if each.get("completion") != cold.get("completion")
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--learned-start", action="store_true")
    parser.add_argument("--savings", action="store_true")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--vllm", nargs=3, metavar=("PYTHON", "MODEL", "DTYPE"), help="the model must be in $HF_HOME")
    parser.add_argument("--flashinfer", metavar="PYTHON")
    options, workloads = parser.parse_args(), {}
    if options.vllm:
        env = {
            "HF_HOME": os.environ["HF_HOME"],
            "HF_HUB_OFFLINE": 1,
            "VLLM_NO_USAGE_STATS": 1,
            "VLLM_CPU_KVCACHE_SPACE": 1,
        }
        command = options.vllm[0], "-P", GRAPHS.with_name("serve.py"), *options.vllm[1:]
        workloads["vllm"] = command, options.rounds, env, [os.environ["HF_HOME"]]
    if options.flashinfer:
        workloads["flashinfer"] = (options.flashinfer, "-P", GRAPHS.with_name("flashinfer_module.py")), options.rounds
    workloads = workloads or {
        "triton": ((sys.executable, "-P", MATMULS, "cuda:90", SIX), options.rounds),
        "torch-compile": ((torch_python(), "-P", GRAPHS, "4,16,64"), options.rounds),
        "extension": ((torch_python(), "-P", EXTENSION, "doubling", "--torch"), options.rounds),
    }
    with local_cluster() as cluster:
        cluster.deploy("learned")
        learner = Learner(cluster, "learned-start", cluster.push_image("workload", "workload:v1"))
        with equal_gpus(cluster):
            measure = compare_savings if options.savings else compare
            failures = [each for name, workload in workloads.items() for each in measure(learner, name, *workload)]
    sys.exit(" ".join(failures) or 0)


if __name__ == "__main__":
    main()
