"""Which pods get what a cache has learned. These tests act as the kubelet, and e2e uses real ones."""

import asyncio
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.fakes.gang_pods import leader_worker_set
from harness.faults.roll import Roll
from harness.workloads import MATMULS, WITHOUT_HEADERS, jit_python, made_up, torch_python
from tkm.testing import eventually

BOTH = ["graph", "snapshot"]


def test_the_made_up_workload_and_real_triton_give_wrong_results_on_a_shared_directory(tmp_path):
    def results(release):
        env = {"ACME_RELEASE": release, "ACME_CACHE_DIR": f"{tmp_path}/a", "TRITON_CACHE_DIR": f"{tmp_path}/t"}
        return json.loads(subprocess.check_output([sys.executable, "-P", made_up.__file__, "--triton"], env=env))[
            "results"
        ]

    assert results("1") == results("2")


async def test_through_random_changes_every_pod_computes_its_cold_result_and_a_known_workload_is_warm(fleet, tmp_path):
    await fleet.start()
    roll = Roll(seed=5, code=tmp_path / "code")

    async def run(name, step, node):
        image, options = f"example.com/{step.repository}:{step.tag}", {"host_paths": {"/code": tmp_path / "code"}}
        pod = await fleet.pod(
            name, node, tree="triton acme", image=image, content=step.release, **options, **step.container
        )
        env = {"ACME_RELEASE": str(step.release), "SCALE": str(step.scale), "GPUS": str(step.gpus)}
        roll.check(
            step, await pod.run(sys.executable, tmp_path / "code/made_up.py", "--triton", f"--by={step.by}", env=env)
        )
        await fleet.end(pod)

    for number, step in enumerate(roll.steps(8)):
        nodes = [f"node-{(step.node + replica) % 2 + 1}" for replica in range(step.replicas)]
        await asyncio.gather(*(run(f"pod-{number}-{node}", step, node) for node in nodes))
        await fleet.learned(roll.entries_after(step))
    assert min(roll.tally["warm pods"], roll.tally["new pods"]) >= 3, roll.tally


@pytest.mark.slow
async def test_a_cold_pod_is_told_what_differs_and_the_line_that_it_names_makes_such_pods_share(rig, fleet):
    async def hits_of(name, run_id):
        pod = await fleet.pod(name, "node-1", tree="acme", env=[{"name": "RUN_ID", "value": run_id}])
        return pod, (await pod.run_made_up())["hits"]

    await fleet.start(nodes=1)
    first, _ = await hits_of("first", "1")
    await fleet.learned(2)
    await fleet.spools_are_empty()
    await fleet.end(first)
    assert (await fleet.report(first, lambda report: not report.active)).containers[0].why_cold is None
    second, hits = await hits_of("second", "secret-value")
    await fleet.report(second, lambda report: report.containers[0].nearest)
    explained = fleet.tkm("explain", "second")
    assert (hits, "that of first" in explained, "secret-value" in explained) == ([], True, False)
    assert "differs in env:RUN_ID. If that cannot change what is compiled, add this line" in explained
    await fleet.end(second)

    await fleet.change(ignore=json.loads(explained.partition("`ignore: ")[2].partition("`")[0]))
    await fleet.status(lambda _: True)
    await fleet.end((await hits_of("third", "3"))[0])
    await fleet.learned(6)
    assert (await hits_of("fourth", "4"))[1] == BOTH


@pytest.mark.slow
async def test_a_graph_goes_only_to_the_same_arguments_and_what_a_hit_unpacks_is_not_taught(fleet):
    async def run(name, node, by):
        pod = await fleet.pod(name, node, tree="inductor", args=[by])
        env = {"TORCHINDUCTOR_VEC_ISA_OK": "1", **WITHOUT_HEADERS}
        return pod, await pod.run(torch_python(), "-P", MATMULS.with_name("custom_operator.py"), by, env=env)

    await fleet.start()
    teacher, output = await run("teacher", "node-1", "5")
    assert output == {"gradient": 5, "hits": 0}
    await fleet.end(teacher)
    await fleet.spools_are_empty()

    same, output = await run("same", "node-2", "5")
    assert output == {"gradient": 5, "hits": 1}
    await fleet.end(same)
    report = await fleet.report(same, lambda report: not report.active)
    assert (report.compiled, report.volumes[0].hits.seconds > 0) == (0, True)
    assert fleet.agents["node-2"].metric("tkm_collected_entries_total") == 0
    assert (await run("other", "node-2", "7"))[1] == {"gradient": 7, "hits": 0}


@pytest.mark.slow
async def test_two_teachers_of_different_numba_functions_never_make_a_tree_that_loads_the_wrong_code(fleet, tmp_path):
    script = shutil.copy(MATMULS.with_name("jit.py"), tmp_path)

    async def run(pod, *types):
        output = await pod.run(jit_python(), "-P", script, "numba", *types)
        assert output["results"] == [2.5] * len(types)
        await fleet.end(pod)
        return output["hits"]

    await fleet.start()
    one, other = [await fleet.pod(f"teacher-{node}", node, tree="numba") for node in fleet.agents]
    assert await asyncio.gather(run(one, "int32"), run(other, "float64")) == [0, 0]  # Both write the file 1.nbc.
    await fleet.spools_are_empty()
    assert await run(await fleet.pod("third", "node-1", tree="numba"), "int32", "float64") == 1
    await fleet.spools_are_empty()
    assert await run(await fleet.pod("fourth", "node-2", tree="numba"), "float64", "int32") == 2


@pytest.mark.slow
async def test_a_gangs_ranks_are_all_warm_or_all_cold_even_if_one_node_must_pull(fleet):
    async def rank(run, index, node):
        return await fleet.pod(f"{run}-{index}", node, tree="acme", **leader_worker_set(run, index))

    async def until_it_says(pod, words):
        await fleet.report(pod, lambda report: words in (report.containers[0].why_cold or ""))

    await fleet.start()
    for pod in [await rank("first", index, "node-1") for index in (0, 1)]:
        await pod.run_made_up()
        await fleet.end(pod)
    await fleet.learned(2, timeout=90)

    early = await rank("second", 0, "node-1")
    await until_it_says(early, "waits for the hub to confirm")
    assert early.entries() == set()
    pulling = await rank("second", 1, "node-2")
    await eventually(lambda: early.entries() == pulling.entries() == {"graphs", "1.module"})
    assert [(await pod.run_made_up())["hits"] for pod in (early, pulling)] == [BOTH, BOTH]

    hasty = await rank("third", 0, "node-1")
    assert (await hasty.run_made_up())["hits"] == []
    await until_it_says(hasty, "it began to compile before")
    await until_it_says(late := await rank("third", 1, "node-2"), "not all pods of its gang")
    assert (await late.run_made_up())["hits"] == []


@pytest.mark.slow
async def test_what_is_not_learned_is_named_and_code_past_the_bound_starts_cold(rig, fleet, tmp_path):
    await fleet.start(nodes=1)
    await rig.apply(cacheImage=None, learn={"serviceAccounts": ["default"], "maxSize": "1Mi"})
    pod = await fleet.pod("teacher", "node-1", tree="acme")
    (graph := pod.path / "graphs/large").mkdir(parents=True)
    (graph / "code").write_bytes(b"x" * (2 << 20))
    (graph / "done").touch()
    (pod.path / "link").symlink_to("/etc/passwd")

    assert "acme/graphs/large is not learned, because it has 2.0 MiB" in await rig.note("NotLearned")
    await fleet.report(pod, lambda report: len(report.containers[0].not_learned) == 2)
    assert "acme link only regular files are learned" in fleet.tkm("explain", "teacher")

    with Path(tmp_path, "huge.py").open("w") as file:
        file.truncate(300 << 20)
    await fleet.pod("huge", "node-1", host_paths={"/code": tmp_path}, workingDir="/code")
    assert "/code/ has more than 100000 files or 256 MiB of source" in await rig.note("ColdStart")
