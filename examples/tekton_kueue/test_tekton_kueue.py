"""The program with its shipped RBAC, on a real API server. The tests write what Kueue and Tekton would."""

import itertools
import json
import re
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from harness.needs import sample_data
from tkm.testing import ControlPlane, SetupError, eventually
from tkm.testing._process import Process, free_port

HERE = Path(__file__).parent
REQUESTS, QUEUE = "kueue.konflux-ci.dev/requests-", "kueue.x-k8s.io/queue-name"
SINCE = {"lastTransitionTime": "2026-01-01T00:00:00Z", "message": "so it is"}

_numbers = itertools.count()


@pytest.fixture(scope="module")
def plane():
    crds = [yaml.load(path.read_text(), yaml.CSafeLoader) for path in sample_data().glob("crds/*.yaml")]
    for crd in crds:
        crd["spec"].pop("conversion", None)  # it is by a webhook of Tekton's
    with ControlPlane() as plane:
        plane.install_crds(*crds)
        plane.kubectl("apply", "--warnings-as-errors", "-k", HERE / "manifests")
        plane.kubectl("apply", "--validate=strict", "-f", HERE / "samples/queues.yaml")
        address = f"127.0.0.1:{free_port()}"
        here = {
            "op": "replace",
            "path": "/webhooks/0/clientConfig",
            "value": {"url": f"https://{address}/mutate-tekton-dev-v1-pipelinerun"},
        }
        plane.kubectl("patch", "mutatingwebhookconfiguration", "tekton-kueue", "--type=json", "-p", json.dumps([here]))
        command = [
            sys.executable,
            "-m",
            "examples.tekton_kueue",
            f"--webhook-address={address}",
            "--probe-address=127.0.0.1:0",
        ]
        env = {"KUBECONFIG": str(plane.kubeconfig_for("tekton-kueue", "tekton-kueue"))}
        operator = Process(command, plane.directory / "operator.log", env)

        def holds_runs():
            with suppress(SetupError):
                return "PipelineRunPending" in plane.kubectl(
                    "create", "--dry-run=server", "-oyaml", "-f", HERE / "samples/pipeline-run.yaml"
                )

        try:
            operator.wait_until(holds_runs)
            yield plane
        finally:
            operator.kill()
        assert "ERROR" not in operator.log.read_text()


class Run:
    def __init__(self, plane, namespace="pipelines", spec=None, **metadata):
        self.name = f"run-{next(_numbers)}"
        self._plane = plane
        self._namespace = namespace
        run = {"apiVersion": "tekton.dev/v1", "kind": "PipelineRun", "metadata": {"name": self.name, **metadata}}
        self.kubectl(
            "create", "-f", "-", stdin=json.dumps(run | {"spec": {"pipelineRef": {"name": "p"}, **(spec or {})}})
        )
        self.uid = self.get()["metadata"]["uid"]

    def kubectl(self, *arguments, stdin=None):
        return self._plane.kubectl("-n", self._namespace, *arguments, stdin=stdin)

    def get(self):
        return json.loads(self.kubectl("get", "pipelinerun", self.name, "-ojson"))

    def workloads(self):
        return json.loads(self.kubectl("get", "workloads", "-l", f"kueue.x-k8s.io/job-uid={self.uid}", "-ojson"))[
            "items"
        ]

    async def workload(self, where=lambda _: True):
        return await eventually(lambda: next(filter(where, self.workloads()), None))

    async def becomes(self, status):
        await eventually(lambda: self.get()["spec"].get("status") == status)

    async def as_kueue(self, **reasons):
        conditions = [{"type": type, "status": "True", "reason": reason, **SINCE} for type, reason in reasons.items()]
        status = {
            "admission": {"clusterQueue": "q", "podSetAssignments": [{"name": "pod-set-1"}]},
            "conditions": conditions,
        }
        self._write_status("workload", (await self.workload())["metadata"]["name"], status)

    async def admitted(self, **more):
        await self.as_kueue(QuotaReserved="QuotaReserved", Admitted="Admitted", **more)

    def as_tekton(self, succeeded):
        conditions = [{"type": "Succeeded", "status": succeeded, "reason": "Any", **SINCE}]
        self._write_status(
            "pipelinerun", self.name, {"startTime": SINCE["lastTransitionTime"], "conditions": conditions}
        )

    def _write_status(self, kind, name, status):
        self.kubectl("patch", kind, name, "--subresource=status", "--type=merge", "-p", json.dumps({"status": status}))


def requests_of(workload):
    return workload["spec"]["podSets"][0]["template"]["spec"]["containers"][0]["resources"]["requests"]


def conditions_of(workload):
    return {each["type"]: (each["status"], each["reason"]) for each in workload.get("status", {}).get("conditions", ())}


@pytest.mark.parametrize(("succeeded", "reason"), [("True", "Succeeded"), ("False", "Failed")])
async def test_a_run_waits_for_admission_and_its_end_finishes_the_workload(plane, succeeded, reason):
    run = Run(plane, annotations={f"{REQUESTS}cpu": "500m", f"{REQUESTS}nvidia.com_gpu": "1"})
    workload = await run.workload()
    assert (run.get()["spec"]["status"], workload["spec"]["queueName"]) == ("PipelineRunPending", "pipelines-queue")
    assert requests_of(workload) == {"memory": "1Gi", "cpu": "500m", "nvidia.com/gpu": "1"}

    await run.admitted()
    await run.becomes(None)
    run.as_tekton(succeeded)

    finished = await run.workload(lambda workload: "finalizers" not in workload["metadata"])
    assert conditions_of(finished)["Finished"] == ("True", reason)
    assert "Admitted" in conditions_of(finished)


async def test_a_run_that_tekton_has_started_counts_as_ready_so_that_kueue_does_not_evict_it(plane):
    await (run := Run(plane)).admitted()
    await run.becomes(None)
    assert "PodsReady" not in conditions_of(await run.workload())

    run.as_tekton("Unknown")
    ready = await run.workload(lambda workload: "PodsReady" in conditions_of(workload))
    assert conditions_of(ready)["PodsReady"] == ("True", "Started")
    assert "admission" in ready["status"]

    run.as_tekton("True")
    finished = await run.workload(lambda workload: "Finished" in conditions_of(workload))
    assert set(conditions_of(finished)) == {"QuotaReserved", "Admitted", "PodsReady", "Finished"}


async def test_a_namespace_that_is_not_selected_is_left_alone(plane):
    outside = Run(plane, "default", labels={QUEUE: "any"})
    await Run(plane).workload()
    assert (outside.get()["spec"].get("status"), outside.workloads()) == (None, [])


async def test_eviction_stops_a_started_run_which_keeps_its_quota_until_it_ends(plane):
    await (run := Run(plane)).admitted()
    await run.becomes(None)
    run.as_tekton("Unknown")
    await run.admitted(Evicted="Preempted")
    await run.becomes("StoppedRunFinally")
    assert "admission" in (await run.workload())["status"]
    run.as_tekton("False")
    await run.workload(lambda workload: "Finished" in conditions_of(workload))


async def test_a_run_that_is_evicted_while_pending_waits_again(plane):
    await (run := Run(plane)).admitted(Evicted="Preempted")
    requeued = await run.workload(lambda workload: "admission" not in workload["status"])
    assert conditions_of(requeued)["Requeued"] == ("True", "Preempted")
    assert run.get()["spec"]["status"] == "PipelineRunPending"
    await run.admitted()
    await run.becomes(None)


async def test_deletion_frees_the_quota_and_a_run_cannot_jump_the_queue(plane):
    deleted, impatient = Run(plane), Run(plane)
    await deleted.admitted()
    deleted.kubectl("delete", "pipelinerun", deleted.name)
    impatient.kubectl("patch", "pipelinerun", impatient.name, "--type=merge", "-p", '{"spec": {"status": null}}')
    await eventually(lambda: deleted.workloads() == [])
    await impatient.becomes("StoppedRunFinally")


async def test_a_bad_quantity_gives_one_event_and_edits_are_followed(plane):
    run = Run(plane, labels={QUEUE: "other"}, annotations={f"{REQUESTS}storage": "5 GB"})

    def events():
        found = json.loads(run.kubectl("get", "events", "--field-selector=reason=NotQueued", "-ojson"))["items"]
        return [event for event in found if event["involvedObject"]["name"] == run.name]

    await eventually(events)
    await Run(plane).workload()  # time enough for retries, which start after milliseconds
    (event,) = events()
    assert (f"{REQUESTS}storage" in event["message"], "series" in event, run.workloads()) == (True, False, [])

    for amount in ("5G", "6G"):
        run.kubectl("annotate", "--overwrite", "pipelinerun", run.name, f"{REQUESTS}storage={amount}")
        workload = await run.workload(lambda workload, amount=amount: requests_of(workload)["storage"] == amount)
    assert workload["spec"]["queueName"] == "other"
    run.kubectl("label", "--overwrite", "pipelinerun", run.name, f"{QUEUE}=Not_A_Queue")
    await eventually(lambda: run.workloads() == [] and len(events()) > 1)


async def test_the_priority_comes_from_the_label_or_else_the_pod_template(plane):
    template = {"taskRunTemplate": {"podTemplate": {"priorityClassName": "system-cluster-critical"}}}
    labelled = Run(plane, spec=template, labels={"kueue.x-k8s.io/priority-class": "urgent"})
    assert (await Run(plane, spec=template).workload())["spec"]["priority"] == 2_000_000_000
    assert labelled.workloads() == []

    urgent = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "WorkloadPriorityClass", "metadata": {"name": "urgent"}}
    plane.kubectl("create", "-f", "-", stdin=json.dumps(urgent | {"value": 7}))

    spec = (await labelled.workload())["spec"]
    assert (spec["priority"], spec["priorityClassRef"]["kind"]) == (7, "WorkloadPriorityClass")


def test_it_uses_only_the_librarys_public_names():
    source = "".join(path.read_text() for path in HERE.glob("*.py") if not path.name.startswith("test_"))
    assert set(re.findall(r"from (tkm\S*)", source)) == {"tkm.kube", "tkm.informers", "tkm.runtime"}
    assert not re.findall(r"\._[a-z]", source)


def test_kueue_may_read_the_runs_that_own_its_workloads(plane):
    kueue = "--as=system:serviceaccount:kueue-system:kueue-controller-manager"
    for verb in ("get", "list", "watch"):
        assert plane.kubectl("auth", "can-i", verb, "pipelineruns.tekton.dev", "-A", kueue).strip() == "yes"
