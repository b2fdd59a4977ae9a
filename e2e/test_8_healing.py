"""Tests that a workload recovers from a bad entry with nobody's help, and loses nothing through a fault of its own."""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.cluster import until
from e2e.learner import PROBE, from_annotation
from harness.workloads import GRAPHS, WITHOUT_HEADERS, torch_python


def made_up(learner, name, *flags, poison="", node=None, restart=None):
    serves = "--serve" in flags
    container = {"env": [from_annotation("POISON")], **({"readinessProbe": PROBE} if serves else {})}
    command, restart = ["python3", "/files/made_up.py", *flags], restart or ("Always" if serves else "Never")
    return learner.template(name, command, node, name, restart, {"poison": poison}, **container)


def teach(learner, name, *flags, poison=""):
    learner.start(f"{name}-teacher", made_up(learner, name, *flags, poison=poison, node=learner.nodes[0]))
    learner.wait_for_entries(2 + ("--triton" in flags), name)
    learner.kubectl("delete", "pod", f"{name}-teacher")


def containers_of(learner, name):
    pods = learner.get("pods", "-l", f"app={name}")["items"]
    return [status for pod in pods for status in pod["status"].get("containerStatuses", ())]


def wait_for_verdict(learner, name, state):
    until(lambda: [each["state"] for each in learner.status(name).get("trials", ())] == [state], 300)


def failed_starts_of_deployment(learner, name, template, replicas=1):
    learner.deploy(name, template, replicas)
    learner.kubectl("rollout", "status", f"deployment/{name}", "--timeout=400s")
    return sum(each["restartCount"] for each in containers_of(learner, name))


def failed_starts_of_job(learner, name, template):
    learner.apply("batch/v1", "Job", name, spec={"template": template})
    learner.kubectl("wait", "--for=condition=Complete", f"job/{name}", "--timeout=400s")
    return learner.get("job", name)["status"].get("failed", 0)


def test_a_deployment_and_a_job_each_recover_from_a_poisoned_kernel_graph_and_snapshot(learner):
    def recover(kind, poison):
        name, flags = f"{kind}-{poison}", ["--triton"] * (poison == "kernel") + ["--serve"] * (kind == "deployment")
        teach(learner, name, *flags, poison=poison)
        run = failed_starts_of_job if kind == "job" else failed_starts_of_deployment
        failed = run(learner, name, made_up(learner, name, *flags, node=learner.nodes[1]))
        wait_for_verdict(learner, name, "Healed")
        learner.start(later := f"{name}-later", made_up(learner, name, *flags, node=learner.nodes[0], restart="Never"))
        until(lambda: learner.get("pod", later)["status"]["phase"] != "Pending")
        return failed, poison in json.loads(until(lambda: learner.kubectl("logs", later)))["hits"]

    cases = [(kind, poison) for kind in ("deployment", "job") for poison in ("kernel", "graph", "snapshot")]
    with ThreadPoolExecutor(len(cases)) as pool:
        assert dict(zip(cases, pool.map(lambda case: recover(*case), cases), strict=True)) == dict.fromkeys(
            cases, (2, True)
        )


@pytest.mark.long
@pytest.mark.parametrize("poison", ["kernel", "graph", "snapshot"])
def test_no_replica_of_twenty_fails_once_a_trial_has_run_well(learner, poison):
    flags = ["--serve", *["--triton"] * (poison == "kernel")]
    teach(learner, "herd", *flags, poison=poison)

    failed = failed_starts_of_deployment(learner, "herd", made_up(learner, "herd", *flags), replicas=20)

    every = learner.get("pods", "-l", "app=herd")["items"]
    pods = [pod for pod in every if learner.events(pod["metadata"]["name"], "ColdTrial")]
    first_ready = min(
        each["lastTransitionTime"] for pod in pods for each in pod["status"]["conditions"] if each["type"] == "Ready"
    )
    ends = [each["lastState"]["terminated"] for each in containers_of(learner, "herd") if each["restartCount"]]
    print(f"{failed} failed starts in 20 replicas")
    assert [each for each in ends if each["startedAt"] > first_ready] == []
    assert max(each["restartCount"] for each in containers_of(learner, "herd")) <= 2
    wait_for_verdict(learner, "herd", "Healed")


@pytest.mark.long
def test_a_job_recovers_from_a_damaged_library_of_a_real_graph(machines, learner):
    compile = shlex.join(map(str, [torch_python(), "-P", GRAPHS, "4"]))
    zero = "dd if=/dev/zero bs=4096 seek=1 count=2 conv=notrunc of={}"
    damaged = f"TORCHINDUCTOR_CACHE_DIR=/tmp/own {compile}; find /tmp/own -name '*.main.so' -exec {zero} ';'"
    script = f'if [ "$POISON" ]; then {damaged}; cp -r /tmp/own/* $TORCHINDUCTOR_CACHE_DIR; else {compile}; fi'
    variables = {"TORCHINDUCTOR_VEC_ISA_OK": "1", **WITHOUT_HEADERS}
    env = [from_annotation("POISON"), *({"name": name, "value": value} for name, value in variables.items())]

    def template(poison=""):
        own = learner.template("graph", ["sh", "-ec", script], annotations={"poison": poison}, env=env)
        return learner.with_host_programs(own, torch_python())

    learner.results_of(learner.start("teacher", template("graph")))
    learner.wait_until_taught("teacher")

    assert failed_starts_of_job(learner, "graph", template()) == 2
    wait_for_verdict(learner, "kernels", "Healed")
    assert learner.results_of(learner.start("later", template()))[0]["hits"] == 1


@pytest.mark.long
def test_a_workload_that_crashes_by_itself_or_is_evicted_or_rolled_out_stays_warm(cluster, learner):
    def template(crash=""):
        script = 'if [ "$CRASH" ]; then python3 /files/made_up.py --exit=1; else python3 /files/made_up.py --serve; fi'
        options = {"annotations": {"crash": crash}, "env": [from_annotation("CRASH")], "readinessProbe": PROBE}
        return learner.template("crashing" if crash else "app", ["sh", "-c", script], restart="Always", **options)

    learner.deploy("app", template())
    learner.wait_for_entries(2)
    learning = "tkcl", f"ns.{learner.name}.kernels"
    segments = cluster.get(*learning)["status"]["segments"]
    learner.start("crashing", template("yes"))
    wait_for_verdict(learner, "kernels", "Cleared")
    for _ in range(2):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": (pod := learner.pod_of("app"))}}
        path = f"/api/v1/namespaces/{learner.name}/pods/{pod}/eviction"
        cluster.kubectl("create", "--raw", path, "-f", "-", stdin=json.dumps(eviction))
        learner.kubectl("wait", "--for=delete", f"pod/{pod}", "--timeout=60s")
        learner.kubectl("rollout", "restart", "deployment/app")
        assert json.loads(learner.kubectl("logs", learner.pod_of("app")))["hits"] == ["graph", "snapshot"]
    assert cluster.get(*learning)["status"]["segments"] == segments


@pytest.mark.long
def test_a_long_run_restarts_warm_and_a_start_that_its_probe_kills_gets_further_each_time(learner):
    training = ["sh", "-c", "python3 /files/many_kernels.py 1; sleep 65; exit 1"]
    learner.start("training", learner.template("training", training, cache="training", restart="Always"))
    compiling = [
        "sh",
        "-c",
        "for n in 0 1 2 3 4 5 6 7; do python3 /files/many_kernels.py 1 $n | grep 'hits.: 1' || sleep 6; done",
    ]
    compiling[2] += "; exec python3 /files/made_up.py --serve"
    probe = {"tcpSocket": {"port": 8000}, "periodSeconds": 2, "failureThreshold": 10}
    learner.start("probed", learner.template("probed", compiling, restart="Always", startupProbe=probe))

    learner.kubectl("wait", "--for=condition=Ready", "pod/probed", "--timeout=400s")
    assert containers_of(learner, "probed")[0]["restartCount"] >= 2
    until(lambda: containers_of(learner, "training")[0]["restartCount"] >= 2, 300)
    assert json.loads(until(lambda: learner.kubectl("logs", "training")))["hits"] == 1
    assert not learner.status("training").get("trials")


@pytest.mark.long
def test_a_pod_that_only_reads_recovers_on_a_learning_cache_and_on_an_image(cluster, learner):
    teach(learner, "learned", "--triton", "--serve", poison="kernel")
    image = f"{cluster.registry}/poisoned:v1"
    poisoning = ["env", "POISON=kernel", "ACME_CACHE_DIR=/tmp/acme", "python3", "/files/made_up.py", "--triton"]
    learner.push_cache("builder", image, command=poisoning)
    learner.cache(image, "image")
    learner.label = "tkm.io/cache"

    for name, suspect in (("learned", "from learned-teacher"), ("image", "the image sha256:")):
        assert failed_starts_of_deployment(learner, name, made_up(learner, name, "--triton", "--serve")) == 2
        wait_for_verdict(learner, name, "Bypassed")
        (condition,) = (each for each in learner.status(name)["conditions"] if each["type"] == "Suspect")
        assert (condition["status"], suspect in condition["message"]) == ("True", True)
    assert learner.status("learned")["learned"]["entries"] == 3
