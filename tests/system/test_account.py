"""What the status and the CLI say of a pod's start, and how a user steers a cache with them."""

import asyncio
import contextlib
import json

import pytest

from harness.workloads import NEW_SHAPE, run_extension, run_triton
from tkm.testing import eventually


def explained(fleet, pod):
    return json.loads(fleet.tkm("explain", pod, "-o", "json"))


@contextlib.asynccontextmanager
async def eight_claimed_gpus(rig):
    path = f"/apis/resource.k8s.io/v1/namespaces/{rig.namespace}/resourceclaims"
    requests = [{"name": name, "exactly": {"deviceClassName": name, "count": 8}} for name in ("gpu", "nic")]
    claim = await rig.client.request(
        "POST", path, {"metadata": {"name": "gpus"}, "spec": {"devices": {"requests": requests}}}
    )
    drivers = {"gpu": "gpu.nvidia.com", "nic": "dra.net"}
    results = [
        {"request": name, "driver": driver, "pool": "node-1", "device": f"device-{number}"}
        for name, driver in drivers.items()
        for number in range(8)
    ]
    await rig.client.request(
        "PUT", f"{path}/gpus/status", claim | {"status": {"allocation": {"devices": {"results": results}}}}
    )
    yield {"claims": ["gpus"], "resources": {"claims": [{"name": "gpus"}]}}


async def test_the_status_and_explain_give_one_account_and_a_user_can_have_an_entry_learned_anew(rig, fleet):
    await fleet.start(nodes=1)
    await fleet.start_container(teacher := await fleet.pending_pod("teacher", "node-1"), is_ready=False)
    cold = await asyncio.to_thread(run_triton, teacher.path)
    status = await fleet.status(
        lambda s: s.misses.compiled == 2 and s.learned.waiting and s.learned.waiting.for_proof == 2
    )
    assert (status.pods.total, status.learned.entries) == (1, 0)
    assert "2 for their pod to run well" in fleet.tkm("status")
    assert fleet.tkm("explain", "teacher").startswith("teacher: cold, because its cache had nothing for it yet")
    spent = explained(fleet, "teacher")["timeline"]["compiling"]["triton"]
    assert (0 < spent <= cold.seconds, status.savings.compile_seconds) == (True, spent)
    await fleet.end(teacher)
    await fleet.status(lambda status: status.learned.entries == 2 and not status.learned.waiting)

    async with eight_claimed_gpus(rig) as options:
        reader = await fleet.pod("reader", "node-1", label="cache", **options)
    run_triton(reader.path)
    await fleet.status(lambda status: status.savings.hits == 2)
    assert fleet.tkm("explain", "reader").startswith("reader: warm, because it loaded 2 entries")
    run_triton(reader.path, shapes="0", env={"TRITON_ALWAYS_COMPILE": "1"})
    run_triton(reader.path, shapes=NEW_SHAPE)
    savings = (await fleet.status(lambda status: (status.savings.hits, status.savings.misses) == (1, 4))).savings
    told = explained(fleet, "reader")
    (volume,) = told["volumes"]
    assert told["verdict"] == "partly warm"
    assert {each["cause"] for each in volume["compilations"]["misses"]} == {"Recompiled", "NewShape"}
    assert (savings.seconds, savings.gpu_seconds) == (volume["hits"]["seconds"], volume["hits"]["gpuSeconds"])
    assert savings.gpu_seconds == pytest.approx(8 * savings.seconds)

    (workload,) = json.loads(fleet.tkm("workloads", "kernels", "-o", "json"))["workloads"]
    assert (workload["pod"], workload["trees"], workload["entries"]) == ("teacher", ["triton"], 2)
    assert "Dropped 1 entries" in fleet.tkm("forget", "kernels", "--entry", volume["hits"]["taught"][0]["key"])
    assert "Dropped 1 entries" in fleet.tkm("forget", "kernels", "--workload", workload["id"][:5])
    again = await fleet.pod("again", "node-1")
    assert run_triton(again.path).hits == 0
    await fleet.learned(2)


@pytest.mark.slow
async def test_an_extension_saves_plain_seconds_on_a_node_without_a_gpu(fleet):
    await fleet.start(nodes=1, gpu=None)
    cold = run_extension((teacher := await fleet.pod("teacher", "node-1", tree="torch-extensions")).path)
    await fleet.end(teacher)
    await fleet.learned(1)
    reader = await fleet.pod("reader", "node-1", tree="torch-extensions")
    await eventually(reader.entries)
    await fleet.report(reader, lambda report: report.volumes[0].learned)

    (library,) = reader.path.rglob("*.so")
    library.read_bytes()

    savings = (await fleet.status(lambda status: status.savings.hits == 1)).savings
    assert (0 < savings.seconds < cold.seconds, savings.gpu_seconds) == (True, 0)
    assert "GPU-seconds" not in (text := fleet.tkm("explain", "reader"))
    assert f"saved about {savings.seconds:.1f} seconds" in text
    await fleet.status(lambda status: list(status.savings.seconds_by_workload.values()) == [savings.seconds])
