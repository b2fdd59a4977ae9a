"""Reconciles builds: runs a preflight, a compile step and a proof step for each target, and publishes the result.

Each step is a Job whose name is derived from the spec. Its result is written to the status before the Job is deleted,
so the operator can restart at any point.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from tkm._common.errors import TkmError
from tkm._config import Config
from tkm.api.build import BuildStatus, TargetStatus
from tkm.api.build import TritonKernelCacheBuild as Build
from tkm.api.cache import TritonKernelCache
from tkm.api.core import Namespace, Node, events_of, mount_failure
from tkm.api.names import RETRY_ANNOTATION
from tkm.controllers.build.cache import keep_cache, warn_if_taken
from tkm.controllers.build.jobs import BUILD_LABEL, BuildPod, Job, JobProgress, NewJob, job_name, new_job, progress_of
from tkm.controllers.build.pods_ready import record_start, with_start_as_completion
from tkm.controllers.build.runs import needs_workload, next_run
from tkm.controllers.build.status import (
    awaits_preflight,
    caveats_of,
    next_target_status,
    overall_status,
    status_before_targets,
    step_of,
    unfinished_steps,
)
from tkm.controllers.build.templates import check_fields, check_job, read_template
from tkm.informers import Cache, Scope
from tkm.kube import (
    AlreadyExists,
    ApiError,
    Forbidden,
    Key,
    LabelRequirement,
    LabelSelector,
    NotFound,
)
from tkm.oci.reference import parse_reference
from tkm.pods import platforms
from tkm.pods.build_pods import BadTemplate, BuildPods
from tkm.pods.containers import Json
from tkm.pods.helper import Helper
from tkm.runtime import Context, Controller, Requeue, changed

_WORKLOAD_NOT_FOUND = "WorkloadNotFound"
_NEXT_STEP = Requeue(after=0)
"""Each step starts from the stored status, so that an operator that restarts in between takes the same one."""
_POLL = Requeue(after=3)
_POLL_WORKLOAD = Requeue(after=10)
"""Few workloads have a build, so reading those costs less than watching all."""
_WITH_BUILD_LABEL = Scope(
    labels=LabelSelector(match_expressions=(LabelRequirement(key=BUILD_LABEL, operator="Exists"),))
)


class BuildReconciler:
    def __init__(self, config: Config, helper: Helper) -> None:
        self._config, self._helper = config, helper

    async def reconcile(self, build: Build, ctx: Context) -> Requeue | None:
        present, obstacle = await _present_template(build, ctx)
        if first_status := next_run(build, present):
            await ctx.apply_status(build, first_status)
            return _NEXT_STEP
        assert build.status is not None
        if (asked := build.metadata.annotations.get(RETRY_ANNOTATION)) != build.status.last_retry:
            # There is nothing to retry now, and the request must not apply to a later failure.
            await ctx.apply_status(build, build.status.model_copy(update={"last_retry": asked}))
            return _NEXT_STEP
        await _delete_unneeded_jobs(build, build.status, ctx)
        if build.status.finished_at or build.metadata.deletion_timestamp:
            if obstacle and obstacle.reason != _WORKLOAD_NOT_FOUND:
                ctx.event(build, "WorkloadNotFollowed", obstacle.message or "", warning=True)
            requeue = await keep_cache(build, build.status, ctx)
        else:
            requeue = await self._continue(build, build.status, obstacle, ctx)
        return requeue or (_POLL_WORKLOAD if needs_workload(build) else None)

    async def _continue(
        self, build: Build, status: BuildStatus, obstacle: JobProgress | None, ctx: Context
    ) -> Requeue | None:
        before, needs_polling = status, False
        try:
            if obstacle and status.template is None:
                status = status_before_targets(build, obstacle)
            else:
                status, needs_polling = await self._advance(build, status, ctx)
        except TkmError as error:
            status = status_before_targets(build, JobProgress("Failed", error.reason, str(error)))
        await ctx.apply_status(build, status)
        if status.finished_at:
            succeeded = status.conditions[0]
            ctx.event(build, succeeded.reason, succeeded.message, warning=not succeeded.holds)
            if succeeded.holds and (caveats := caveats_of(status.targets)):
                ctx.event(build, "ProofIncomplete", caveats, warning=True)
        if status.to_json() != before.to_json():
            return _NEXT_STEP
        return _POLL if needs_polling else None

    async def _advance(self, build: Build, status: BuildStatus, ctx: Context) -> tuple[BuildStatus, bool]:
        """Starts or checks each due Job. Returns the new status, and whether any of the Jobs needs polling."""
        spec = build.spec.model_copy(update={"template": build.spec.template or status.template})
        pods = BuildPods(spec, self._helper, self._config.accelerators)
        seen = list[JobProgress]()
        parse_reference(build.spec.output.image)

        async def run(step: str, template: Callable[[], Json]) -> JobProgress:
            seen.append(await self._run(build, step, template, ctx))
            return seen[-1]

        async def advance(target: TargetStatus) -> TargetStatus:
            if target.phase == "Proved":
                return target
            wanted = next(each for each in build.spec.targets if each.name == target.name)
            digest = target.digest
            owner = target.workload_user, target.workload_group
            progress = await run(
                step_of(target), lambda: pods.proving(wanted, digest, owner) if digest else pods.compiling(wanted)
            )
            return next_target_status(target, progress, pods.run_names, build.spec.allow_misses)

        if awaits_preflight(status.targets):
            if not ctx.cache.get(Job, job_name(build, "preflight"), namespace=build.metadata.namespace):
                await self._check_pods(build, pods, ctx)
            if (preflight := await run("preflight", pods.preflight)).state != "Done":
                return status_before_targets(build, preflight), preflight.needs_polling
        if all(target.phase == "Proved" for target in status.targets):
            publishing = await run(
                "publish", lambda: pods.publishing([target.digest or "" for target in status.targets])
            )
            status = overall_status(build, status.targets, publishing)
        else:
            status = overall_status(build, [await advance(target) for target in status.targets], None)
        return status, any(each.needs_polling for each in seen)

    async def _run(self, build: Build, step: str, template: Callable[[], Json], ctx: Context) -> JobProgress:
        job = ctx.cache.get(Job, job_name(build, step), namespace=build.metadata.namespace)
        if job is None:
            return await self._start(build, step, template, ctx)
        if job not in ctx.cache.owned(Job, build):
            return JobProgress("Failed", "JobNameTaken", f"the Job {job.metadata.name} has another owner: delete it")
        progress = progress_of(job, ctx.cache.owned(BuildPod, job))
        if progress.pod and progress.state != "Failed":
            try:
                await record_start(job, progress.pod, ctx.client)
            except Forbidden as error:
                advice = "Kueue may evict the running build, so give the operator this release's RBAC"
                ctx.event(build, "StartNotRecorded", f"{advice}: {error.message[:800]}", warning=True)
        if progress.reason == "PodGone" and not await ctx.client.list(
            BuildPod, namespace=job.metadata.namespace, labels={"batch.kubernetes.io/controller-uid": job.metadata.uid}
        ):
            await ctx.client.delete(job)  # The result was lost with the pod, so the step must run again.
        elif progress == JobProgress("Running"):  # Only an Event shows that admission rejected the Job's pod.
            if refusals := await events_of(ctx.client, job, "FailedCreate"):
                return JobProgress("Running", "PodRefused", refusals[0].message[:1000])
        elif progress.pod and (failure := await mount_failure(ctx.client, progress.pod, progress.pod.status)):
            return JobProgress("Running", "FailedMount", failure[:1000], progress.pod)
        return progress

    async def _check_pods(self, build: Build, pods: BuildPods, ctx: Context) -> None:
        await check_fields(ctx.client, build)
        for target in build.spec.targets:
            job = self._job(build, f"{target.name}-compile", partial(pods.compiling, target), ctx)
            await check_job(ctx.client, job, target.name)
        warn_if_taken(build, ctx)
        if omitted := pods.omitted_labels:
            note = f"the build's pods lack these labels, so that no Service selects them: {', '.join(omitted)}"
            ctx.event(build, "LabelsOmitted", f"{note}. List any that they need in podLabels")

    def _job(self, build: Build, step: str, template: Callable[[], Json], ctx: Context) -> NewJob:
        settings = self._config.platform
        namespace = ctx.cache.get(Namespace, build.metadata.namespace or "")
        platform = settings.name
        if platform == "auto":
            platform = platforms.detect(node.metadata.labels for node in ctx.cache.list(Node))
        try:
            platforms.shape(
                pod := template(), platform, settings.openshift_scc, namespace.metadata.labels if namespace else {}
            )
        except (TypeError, AttributeError, LookupError):  # The API server has not validated the template yet.
            raise BadTemplate("the template, the warmup or a target does not match the schema of a pod") from None
        return new_job(build, step, pod)

    async def _start(self, build: Build, step: str, template: Callable[[], Json], ctx: Context) -> JobProgress:
        try:
            await ctx.client.create(await with_start_as_completion(self._job(build, step, template, ctx), ctx.client))
            ctx.log.info("started a Job", step=step)
        except AlreadyExists:
            pass
        except Forbidden as error:  # The cause may be temporary, such as a full quota.
            return JobProgress("Running", "JobRefused", error.message[:1000])
        except ApiError as error:
            if error.code not in (400, 422):
                raise
            return JobProgress("Failed", BadTemplate.reason, error.message[:1000])
        return (
            JobProgress("Queued", "Queued", "waiting for its queue")
            if build.spec.queue_name
            else JobProgress("Running")
        )


async def _present_template(build: Build, ctx: Context) -> tuple[Json | None, JobProgress | None]:
    """Returns the referenced workload's template if it is needed, or else what stands in the way of reading it."""
    if not ((reference := build.spec.workload_ref) and needs_workload(build)):
        return None, None
    try:
        return await read_template(ctx.client, reference, build.metadata.namespace), None
    except NotFound:
        return None, JobProgress("Running", _WORKLOAD_NOT_FOUND, f"waiting for the {reference.kind} {reference.name}")
    except Forbidden as error:
        advice = f"give the operator this release's RBAC: {error.message[:800]}"
        return None, JobProgress("Running", "WorkloadUnreadable", advice)
    except BadTemplate as error:
        return None, JobProgress("Failed", error.reason, str(error))


async def _delete_unneeded_jobs(build: Build, status: BuildStatus, ctx: Context) -> None:
    """Deletes the Jobs of earlier runs. Once the build ends, deletes all Jobs but the one that owns `status.pod`.

    It also deletes a Job that repeats a finished step. A queued Job does so if its whole run passes while the operator
    is down, because its start is then not recorded as a completion.
    """
    steps = [
        "preflight",
        "publish",
        *(f"{target.name}-{step}" for target in status.targets for step in ("compile", "prove")),
    ]
    kept = set() if status.finished_at else {job_name(build, step) for step in steps}
    unfinished = {job_name(build, step) for step in unfinished_steps(status.targets)}
    for job in ctx.cache.owned(Job, build):
        name, pods = job.metadata.name, ctx.cache.owned(BuildPod, job)
        repeats = name not in unfinished and any(pod.status.phase in ("Pending", "Running") for pod in pods)
        if (repeats or name not in kept) and not any(pod.metadata.name == status.pod for pod in pods):
            await ctx.client.delete(job)


def build_controller(config: Config, helper: Helper) -> Controller[Any]:
    def build_of_pod(pod: BuildPod, cluster: Cache) -> list[Key]:
        owner = pod.controller_of_kind(Job)
        namespace = pod.metadata.namespace
        job = owner and cluster.get(Job, owner.name, namespace=namespace)
        return [Key(build.name, namespace)] if job and (build := job.controller_of_kind(Build)) else []

    def builds_naming(cache: TritonKernelCache, cluster: Cache) -> list[Build]:
        return [
            each
            for each in cluster.list(Build, namespace=cache.metadata.namespace)
            if each.spec.cache_name == cache.metadata.name
        ]

    return (
        Controller(Build, BuildReconciler(config, helper).reconcile, workers=4)
        .owns(Job, scope=_WITH_BUILD_LABEL)
        .watches(BuildPod, build_of_pod, scope=_WITH_BUILD_LABEL)
        .watches(TritonKernelCache, builds_naming, when=changed(lambda cache: cache.metadata.uid))
        .reads(Node)
        .reads(Namespace)
    )
