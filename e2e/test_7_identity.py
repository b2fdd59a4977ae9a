"""Tests that the label alone keeps what each compiler writes, and gives it only to the pods that it is right for."""

import os
import shlex
from pathlib import Path

import pytest

from e2e.cluster import until
from harness.fakes.gang_pods import CONTROLLERS
from harness.faults.roll import Roll
from harness.workloads import EXTENSION, GRAPHS, jit_python, torch_python

MADE_UP = ["python3", "/files/made_up.py"]
BOTH = ["graph", "snapshot"]


def test_every_compiler_is_warm_in_a_pod_on_the_other_node(machines, learner):
    torch, jit, script = torch_python(), jit_python(), GRAPHS.with_name("jit.py")
    programs = [
        [torch, "-P", GRAPHS, "4"],
        [torch, "-P", EXTENSION, "doubling"],
        [jit, "-P", script, "jax"],
        [jit, "-P", script, "numba", "int32"],
        [torch, "-P", GRAPHS.with_name("made_up.py")],
    ]
    old_headers = "find /tmp -name '*.gch' ! -newer /tmp/started | wc -l"
    steps = ["touch /tmp/started", *(shlex.join(map(str, each)) for each in programs)]
    command = ["sh", "-ec", "; ".join([*steps, f'echo {{\\"hits\\": $({old_headers})}}'])]

    def hits_on(node):
        template = learner.template(node, command, node, env=[{"name": "TORCHINDUCTOR_VEC_ISA_OK", "value": "1"}])
        results = learner.results_of(learner.start(node, learner.with_host_programs(template, torch, jit)))
        learner.wait_until_taught(node)
        assert "NOT LEARNED" not in (explained := learner.explain(node)), explained
        return [each["hits"] for each in results], results[2]["kernels"]

    assert hits_on(learner.nodes[0])[0] == [0, 0, 0, 0, [], 0]
    hits, jax_programs = hits_on(learner.nodes[1])
    assert hits == [1, 1, jax_programs, 1, BOTH, 1]


@pytest.mark.parametrize("changes", [6, pytest.param(200, marks=[pytest.mark.long, pytest.mark.timeout(3600)])])
def test_through_random_changes_every_pod_computes_its_cold_result_and_a_known_workload_is_warm(
    cluster, machines, learner, changes
):
    roll = Roll(seed=changes, code=(code := Path(os.environ["E2E_HOME"], f"code-{changes}")))
    for node in learner.nodes:
        patch = '--patch={"status": {"capacity": {"example.com/gpu": "64"}}}'
        cluster.kubectl("patch", "node", node, "--subresource=status", "--type=merge", patch)
    for number, step in enumerate(roll.steps(changes)):
        image, pods = f"{cluster.registry}/{step.repository}:{step.tag}", []
        cluster.run("crane", "mutate", learner.image, f"--env=ACME_RELEASE={step.release}", f"--tag={image}")
        for node in (learner.nodes[(step.node + replica) % 2] for replica in range(step.replicas)):
            options = {"image": image, "imagePullPolicy": "Always", "annotations": {"gpus": str(step.gpus)}}
            template = learner.template("rolled", node=node, **step.container, **options)
            pods.append(learner.start(f"pod-{number}-{node}", learner.mount(template, {"/code": code})))
        for pod in pods:
            roll.check(step, *learner.results_of(pod))
        learner.wait_for_entries(roll.entries_after(step))
        learner.kubectl("delete", "pod", *pods, "--wait=false")
    print(dict(roll.tally))


def test_a_cache_that_a_pod_keeps_on_its_own_volume_is_left_alone(machines, learner):
    (own := Path(os.environ["E2E_HOME"], "own-cache")).mkdir()
    command = ["python3", "/files/many_kernels.py", "1"]
    template = learner.mount(learner.template("keeper", command, learner.nodes[0]), {"/root/.triton": own}, False)

    assert learner.results_of(learner.start("keeper", template))[0]["hits"] == 0

    assert len(list(own.glob("cache/*"))) == 1
    assert "main keeps triton on its own volume host-1" in learner.explain("keeper")


def test_cubins_and_kernels_that_are_baked_into_an_image_stay_visible(cluster, learner, tmp_path):
    baked = {".cache/flashinfer/cubins/a.cubin": "$FLASHINFER_WORKSPACE_BASE/.cache/flashinfer/cubins/a.cubin"}
    baked[".deep_gemm/cache/kernel.x/kernel.cubin"] = "$DG_JIT_CACHE_DIR/cache/kernel.x/kernel.cubin"
    for path in baked:
        (file := tmp_path / "opt/home" / path).parent.mkdir(parents=True)
        file.write_text("baked\n")
    cluster.run("tar", "-C", tmp_path, "-cf", tmp_path / "layer.tar", "opt")
    image = f"{cluster.registry}/baked:v1"
    cluster.run(
        "crane", "mutate", learner.image, f"--append={tmp_path}/layer.tar", "--env=HOME=/opt/home", f"--tag={image}"
    )
    command = ["sh", "-c", f"python3 -c 'import triton'; sleep 1; cat {' '.join(baked.values())}"]

    assert (
        learner.output_of(learner.start("baked", learner.template("baked", command, image=image))).split()
        == ["baked"] * 2
    )


@pytest.mark.long
def test_the_pods_of_a_stateful_set_and_of_other_controllers_share_entries_across_runs(learner):
    command = ["sh", "-c", f"sleep 8; {shlex.join(MADE_UP)}"]  # Real ranks wait for each other before they compile.

    def run(name):
        pods = []
        for number, shape in enumerate(CONTROLLERS):
            for rank, node in enumerate(learner.nodes if name == "second" else learner.nodes[:1] * 2):
                own = shape(f"{name}-{number}", rank)
                template = learner.template(
                    name, command, node, f"cache-{number}", annotations=own["annotations"], env=own["env"]
                )
                template["metadata"]["labels"] |= own["labels"]
                pods.append(learner.start(f"{name}-{number}-{rank}", template))
        return [learner.results_of(pod)[0]["hits"] for pod in pods]

    assert run("first") == [[]] * 6
    for number in range(len(CONTROLLERS)):
        learner.wait_for_entries(2, f"cache-{number}")
    assert run("second") == [BOTH] * 6

    served = [*command[:2], f"{command[2]} --serve"]
    template = learner.template("set", served, restart="Always", readinessProbe={"tcpSocket": {"port": 8000}})
    learner.deploy("set", template, kind="StatefulSet")
    learner.wait_for_entries(2)
    learner.deploy("set", template, replicas=2, kind="StatefulSet")
    learner.kubectl("rollout", "status", "statefulset/set", "--timeout=120s")
    assert '"hits": ["graph", "snapshot"]' in until(lambda: learner.kubectl("logs", "set-1"))
    learner.kubectl("delete", "statefulset", "set")
