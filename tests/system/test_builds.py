"""The build controller on a real API server. The tests write what the Job controller, kubelets and Kueue would."""

import json

import pytest

from harness.fakes.kueue import pods_ready
from harness.faults.proxy import reply
from harness.project.gitops import health, install_flux_checks
from harness.servers.api import kubeconfig_via
from harness.workloads import tkm
from tkm.api import TritonKernelCache, TritonKernelCacheBuild
from tkm.kube import AlreadyExists
from tkm.testing import eventually

COMPILED, PUBLISHED = (f"sha256:{digit * 64}" for digit in "12")
MISS = {"compiled": 1, "misses": [{"role": "kernel", "name": "matmul", "count": 1, "cause": "NewShape", "detail": "d"}]}


class Builds:
    def __init__(self, rig):
        self.rig, self.client = rig, rig.client
        self._jobs, self._pods = (
            f"{api}/namespaces/{rig.namespace}/{kind}"
            for api, kind in (("/apis/batch/v1", "jobs"), ("/api/v1", "pods"))
        )

    async def apply(self, container=None, *, preflight=True, **spec):
        """Applies the build and, unless `preflight` is False, lets its preflight pass."""
        template = {"spec": {"containers": [{"name": "main", "image": "app", **(container or {})}]}}
        spec = {"template": template, "targets": [{"name": "a"}], "output": {"image": self.rig.image}, **spec}
        metadata = {"name": "build", "namespace": self.rig.namespace}
        self.build = await self.client.apply(
            TritonKernelCacheBuild.model_validate({"metadata": metadata, "spec": spec})
        )
        if preflight:
            await self.pass_preflight()

    async def pass_preflight(self):
        await self.rig.status(self.build, lambda status: status.conditions[0].reason in ("Preflight", "Queued"))
        await self.only("preflight")
        await self.finish("preflight", {})

    def at(self, phase, reason=None):
        return self.rig.status(
            self.build, lambda status: status.phase == phase and reason in (None, status.conditions[0].reason)
        )

    async def jobs(self):
        return {job["metadata"]["name"][6:-7]: job for job in (await self.client.request("GET", self._jobs))["items"]}

    async def only(self, *steps):
        async def check():
            jobs = await self.jobs()
            assert set(jobs) - {"preflight"} == set(steps) - {"preflight"}
            assert "preflight" in jobs or "preflight" not in steps
            assert steps or not jobs
            return [jobs]

        return (await eventually(check))[0]

    async def exists(self, step):
        async def find():
            return (await self.jobs()).get(step)

        return await eventually(find)

    async def pod(self, step, phase, state, suffix="pod"):
        """Creates or updates a pod of the step's Job, with every container in this state."""
        job = await self.exists(step)
        template, name = job["spec"]["template"], job["metadata"]["name"]
        owner = {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "name": name,
            "uid": job["metadata"]["uid"],
            "controller": True,
        }
        template["metadata"] |= {"name": f"{name}-{suffix}", "ownerReferences": [owner]}
        try:
            pod = await self.client.request("POST", self._pods, template)
        except AlreadyExists:
            pod = await self.client.request("GET", f"{self._pods}/{name}-{suffix}")
        pod["status"] = {"phase": phase}
        for field, containers in (("initContainerStatuses", "initContainers"), ("containerStatuses", "containers")):
            pod["status"][field] = [{"name": each["name"], "state": state} for each in pod["spec"].get(containers, ())]
        await self.client.request("PUT", f"{self._pods}/{name}-{suffix}/status", pod)

    async def set_status(self, step, **status):
        job = await self.exists(step) | {"status": status}
        await self.client.request("PUT", f"{self._jobs}/{job['metadata']['name']}/status", job)

    async def finish(self, step, outcome, seconds=1, exit_code=0):
        times = {"startedAt": "2026-01-01T00:00:00Z", "finishedAt": f"2026-01-01T00:00:{seconds:02}Z"}
        state = {"terminated": {"exitCode": exit_code, "message": json.dumps(outcome), **times}}
        await self.pod(step, "Failed" if exit_code else "Succeeded", state)
        if exit_code:
            failure = {"type": "FailureTarget", "status": "True", "reason": "BackoffLimitExceeded"}
            await self.set_status(step, conditions=[failure])

    async def admit(self, step):
        name = (await self.exists(step))["metadata"]["name"]
        self.rig.control_plane.kubectl(
            "patch", "job", name, "-n", self.rig.namespace, '-p={"spec": {"suspend": false}}'
        )

    async def succeed(self, digest=PUBLISHED, proof=None):
        await self.finish("a-compile", {"digest": COMPILED})
        await self.finish("a-prove", {"compilations": proof or {}})
        await self.finish("publish", {"digest": digest})
        await self.only()
        return await self.at("Succeeded")

    async def cache_is(self, digest):
        async def check():
            return (
                await self.client.get(TritonKernelCache, "kernels", namespace=self.rig.namespace)
            ).spec.cache_image.endswith(digest)

        await eventually(check)


def creates_job(exchange):
    return exchange.method == "POST" and exchange.path.endswith("/jobs")


@pytest.fixture
def builds(rig):
    return Builds(rig)


async def test_a_restart_at_each_step_neither_loses_nor_repeats_work(rig, builds, api_proxy):
    operator = rig.start_operator(
        kubeconfig=kubeconfig_via(rig.control_plane, rig.home / "kubeconfig", server=api_proxy.url)
    )
    output = {"image": rig.image, "pushSecret": {"name": "may-push"}}
    await builds.apply(targets=[{"name": "a"}, {"name": "b"}], cacheName="kernels", output=output)
    await builds.at("Compiling")
    for steps, outcome, seconds, then in (
        (("a-compile", "b-compile"), {"digest": COMPILED, "targets": ["cuda:90"]}, 40, "Proving"),
        (("a-prove", "b-prove"), {"compilations": {}}, 2, "Publishing"),
        (("publish",), {"digest": PUBLISHED}, 1, "Succeeded"),
    ):
        for step in steps:
            await builds.exists(step)
        operator.kill()
        for step in steps:
            await builds.finish(step, outcome, seconds)
        operator.start()
        status = await builds.at(then)

    assert [(each.cold_seconds, each.warm_seconds, each.compiled_for) for each in status.targets] == [
        (40, 2, ("cuda:90",))
    ] * 2
    await builds.cache_is(PUBLISHED)
    assert (await rig.client.get(TritonKernelCache, "kernels", namespace=rig.namespace)).spec.image_pull_secrets == ()
    await builds.only()
    assert len([each for each in api_proxy.seen if creates_job(each) and "dryRun" not in each.query]) == 6


async def test_a_build_succeeds_and_says_what_its_proof_found_outside_or_could_not_see(rig, builds):
    rig.start_operator()
    await builds.apply(targets=[{"name": "a"}, {"name": "b"}])
    for target in "ab":
        await builds.finish(f"{target}-compile", {"digest": COMPILED, "owner": [1000, 0]})
    watcher = (await builds.exists("a-prove"))["spec"]["template"]["spec"]["initContainers"][1]
    await builds.finish("a-prove", {"compilations": {}, "outside": [{"path": "/root/.acme", "files": 3}]})
    await builds.finish("b-prove", {"compilations": {"unknown": 2}, "unseen": "it ended at once"})
    await builds.finish("publish", {"digest": PUBLISHED})

    (verdict,) = (await builds.at("Succeeded")).conditions

    assert (watcher["name"], watcher["securityContext"]["runAsUser"]) == ("tkm-watch", 1000)
    for told in (verdict.message, await rig.note("ProofIncomplete")):
        assert "a: the workload compiled files outside every tree (3 in /root/.acme)" in told
        assert "because it ended at once; the second run wrote 2 files that may or may not be misses" in told


async def test_a_failed_proof_changes_no_cache_and_a_new_spec_builds_again(rig, builds):
    rig.start_operator()
    await builds.apply(cacheName="kernels")
    await builds.succeed()

    await builds.apply({"args": ["new"]}, cacheName="kernels")
    await builds.finish("a-compile", {"digest": COMPILED})
    await builds.finish("a-prove", {"compilations": MISS})
    failed = await builds.at("Failed", "ProofFailed")
    assert "kernel matmul x1 (NewShape" in failed.conditions[0].message
    assert failed.pod == (await builds.only("a-prove"))["a-prove"]["metadata"]["name"] + "-pod"
    await builds.cache_is(PUBLISHED)

    await builds.apply({"args": ["new"]}, cacheName="kernels", allowMisses=True)
    await builds.only("a-compile")
    assert (await builds.succeed(COMPILED, MISS)).targets[0].proof.compiled == 1
    await builds.cache_is(COMPILED)


async def test_a_cache_that_it_did_not_create_is_never_edited(rig, builds):
    rig.start_operator()
    await rig.apply()
    await builds.apply(cacheName="kernels")
    assert "will not be updated" in await rig.note("NotCreatedByBuild")
    await builds.succeed()
    await rig.status(builds.build, lambda status: status.conditions[-1].reason == "NotCreatedByBuild")
    await builds.cache_is(":v1")


async def test_kueue_holds_the_jobs_and_its_edits_stand(rig, builds):
    def as_kueue(**spec):
        rig.control_plane.kubectl("patch", "job", name, "-n", rig.namespace, "--patch", json.dumps({"spec": spec}))

    rig.start_operator()
    await builds.apply(queueName="gpus", priorityClassName="low")
    await builds.at("Queued")
    job = (await builds.only("a-compile"))["a-compile"]
    name, labels = job["metadata"]["name"], job["metadata"]["labels"]
    assert (job["spec"]["suspend"], labels["kueue.x-k8s.io/queue-name"], labels["kueue.x-k8s.io/priority-class"]) == (
        True,
        "gpus",
        "low",
    )

    as_kueue(suspend=False, template={"spec": {"nodeSelector": {"flavor": "spot"}}})
    await builds.at("Compiling")
    as_kueue(suspend=True)  # evicted
    await builds.at("Queued")
    as_kueue(suspend=False)
    await builds.finish("a-compile", {"digest": COMPILED})

    after = (await builds.only("a-compile", "a-prove"))["a-compile"]
    assert (after["metadata"]["uid"], after["spec"]["template"]["spec"]["nodeSelector"]) == (
        job["metadata"]["uid"],
        {"flavor": "spot"},
    )


async def test_a_queued_job_counts_as_ready_for_kueue_once_its_pod_has_started(rig, builds, api_proxy):
    async def is_ready():
        return pods_ready(await builds.exists("a-compile"))

    rig.start_operator(kubeconfig=kubeconfig_via(rig.control_plane, rig.home / "kubeconfig", server=api_proxy.url))
    await builds.apply(queueName="gpus")
    await builds.admit("a-compile")
    await builds.pod("a-compile", "Pending", {"waiting": {"reason": "ErrImagePull"}})
    await builds.at("Compiling", "ErrImagePull")
    assert not await is_ready()

    api_proxy.inject(reply(403, "no such rule"), lambda each: "/jobs/" in each.path, times=None)
    await builds.pod("a-compile", "Pending", {"running": {}})
    assert "Kueue may evict" in await rig.note("StartNotRecorded")
    await builds.at("Compiling", "Compiling")

    api_proxy.heal()
    await builds.pod("a-compile", "Running", {"running": {}})
    await eventually(is_ready)
    job = await builds.exists("a-compile")
    assert job["spec"]["completions"] - job["status"]["succeeded"] == job["spec"]["parallelism"] == 1


async def test_only_jobs_that_are_queued_count_their_start_even_if_the_build_names_no_queue(rig, builds, api_proxy):
    async def as_kueues_webhook(exchange):
        job = json.loads(exchange.body)
        job["spec"]["suspend"] = True
        exchange.body = json.dumps(job).encode()
        return await exchange.forward()

    rig.start_operator(kubeconfig=kubeconfig_via(rig.control_plane, rig.home / "kubeconfig", server=api_proxy.url))
    await builds.apply()
    await builds.exists("a-compile")
    api_proxy.inject(as_kueues_webhook, creates_job, times=None)
    await builds.finish("a-compile", {"digest": COMPILED})
    await builds.finish("a-prove", {"compilations": {}})

    jobs = await builds.only("a-compile", "a-prove", "publish")
    counts = {step: (job["spec"]["completions"], job["status"].get("succeeded")) for step, job in jobs.items()}
    assert counts == {"preflight": (1, None), "a-compile": (1, None), "a-prove": (2, 1), "publish": (1, None)}


async def test_a_queued_job_that_ran_while_the_operator_was_down_is_stopped_from_repeating_the_run(rig, builds):
    operator = rig.start_operator()
    await builds.apply(queueName="gpus")
    await builds.admit("a-compile")
    operator.kill()
    await builds.finish("a-compile", {"digest": COMPILED})
    await builds.set_status("a-compile", succeeded=1)
    await builds.pod("a-compile", "Pending", {"running": {}}, suffix="second")

    operator.start()

    await builds.only("a-prove")
    assert (await builds.at("Queued")).targets[0].digest == COMPILED


async def test_a_failure_has_its_reason(rig, builds):
    rig.start_operator()
    await builds.apply({"ports": [{"containerPort": 0}]}, preflight=False)
    assert "containerPort" in (await builds.at("Failed", "InvalidTemplate")).conditions[0].message
    await builds.apply({"env": "A=b"}, preflight=False)
    await builds.at("Failed", "InvalidTemplate")
    await builds.apply()
    await builds.finish("a-compile", {"reason": "AccessDenied", "message": "may not push"}, exit_code=1)
    assert (
        "a: may not push. See the pod build-a-compile-"
        in (await builds.at("Failed", "AccessDenied")).conditions[0].message
    )


async def test_an_inconclusive_proof_fails_and_a_cache_that_is_refused_shows(rig, builds):
    rig.start_operator()
    await builds.apply()
    await builds.finish("a-compile", {"digest": COMPILED})
    await builds.finish("a-prove", {"compilations": {"unknown": 1, "incomplete": True}})
    await builds.at("Failed", "ProofInconclusive")
    await builds.apply(cacheName="a..b")
    await builds.only("a-compile")
    await builds.succeed()
    await rig.status(builds.build, lambda status: status.conditions[-1].reason == "Refused")


async def test_a_misspelt_field_is_refused_before_any_job_is_made(rig, builds):
    rig.start_operator()
    for path, mistake in {
        "spec.template.spec.containers[0].resource": {"container": {"resource": {"limits": {"nvidia.com/gpu": 1}}}},
        "spec.template.metdata": {"template": {"metdata": {}, "spec": {"containers": [{"name": "a", "image": "a"}]}}},
        "containers[warmup].arg": {"warmup": {"image": "curl", "arg": ["x"]}},
        "containers[main].resources.limit": {"targets": [{"name": "a", "resources": {"limit": {"cpu": 1}}}]},
    }.items():
        await builds.apply(**mistake, preflight=False)
        assert f'unknown field "{path}"' in (await builds.at("Failed", "InvalidTemplate")).conditions[0].message
        assert await builds.jobs() == {}


async def test_a_failed_build_shows_and_a_retry_keeps_what_was_proved(rig, builds):
    def retry(value):
        rig.control_plane.kubectl("annotate", "tkcb/build", "-n", rig.namespace, "--overwrite", f"tkm.io/retry={value}")

    install_flux_checks(rig.control_plane)
    rig.start_operator()
    await builds.apply(targets=[{"name": "a"}, {"name": "b"}], preflight=False)
    await builds.finish("preflight", {"reason": "InvalidKey", "message": "no key"}, exit_code=1)
    await builds.at("Failed", "InvalidKey")
    assert list(await builds.jobs()) == ["preflight"]
    assert await health(rig.client, builds.build) == "Degraded"
    shown = tkm("status", "--check", "--kubeconfig", rig.control_plane.kubeconfig, status=8).stdout
    assert f"{rig.namespace}/build Failed InvalidKey 0/2" in " ".join(shown.split())

    retry(1)
    await builds.pass_preflight()
    await builds.finish("a-compile", {"digest": COMPILED})
    await builds.finish("a-prove", {"compilations": {}})
    retry("while it runs")
    await rig.status(builds.build, lambda status: status.last_retry == "while it runs" and status.targets[0].proof)
    assert await health(rig.client, builds.build) == "Progressing"
    await builds.finish("b-compile", {}, exit_code=1)
    assert (await builds.at("Failed")).reruns == 1

    retry(2)
    await builds.pass_preflight()
    await builds.only("b-compile")
    await builds.finish("b-compile", {"digest": PUBLISHED})
    await builds.finish("b-prove", {"compilations": {}})
    assert COMPILED in str(await builds.exists("publish"))
    await builds.finish("publish", {"digest": PUBLISHED})
    await builds.at("Succeeded")
    assert await health(rig.client, builds.build) == "Healthy"


@pytest.mark.slow
async def test_a_build_waits_for_its_deployment_and_runs_again_for_a_new_image(rig, builds):
    def kubectl(*arguments):
        rig.control_plane.kubectl("-n", rig.namespace, *arguments)

    async def compiled_image():
        pod = (await builds.exists("a-compile"))["spec"]["template"]
        assert "app" not in pod["metadata"]["labels"]
        return pod["spec"]["initContainers"][0]["image"]

    rig.start_operator()
    reference = {"kind": "Deployment", "name": "llama", "rebuildOnImageChange": True}
    await builds.apply(
        template=None, workloadRef=reference, warmup={"image": "curl"}, cacheName="kernels", preflight=False
    )
    await builds.at("Pending", "WorkloadNotFound")
    tkm("status", "--check", "--kubeconfig", rig.control_plane.kubeconfig, status=8)

    kubectl("create", "deployment", "llama", "--image=app:1")
    kubectl("annotate", "tkcb/build", "only=to skip the wait for the next poll")
    await builds.pass_preflight()
    assert await compiled_image() == "app:1"
    assert "selects them: app." in await rig.note("LabelsOmitted")
    await builds.succeed()
    await builds.cache_is(PUBLISHED)

    kubectl("set", "image", "deployment/llama", "app=app:2")
    await builds.pass_preflight()
    assert await compiled_image() == "app:2"
    await builds.succeed(COMPILED)
    await builds.cache_is(COMPILED)
