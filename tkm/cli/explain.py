"""`tkm explain`"""

import contextlib
from pathlib import Path

from tkm.api import TritonKernelCache, TritonKernelCacheCluster
from tkm.api.cache import AnyCache, CacheStatus
from tkm.api.core import events_of, mount_failure
from tkm.api.names import CACHE_LABEL, FILL_LABEL, LEARN_LABEL, WARNINGS_ANNOTATION, delivery_name
from tkm.api.report import PodReport, TritonKernelCacheReport
from tkm.cli import output
from tkm.cli.cluster import connected
from tkm.cli.containers import about_container
from tkm.cli.pods import Pod, pods_named
from tkm.cli.revisions import why_not_current
from tkm.cli.session import Session
from tkm.cli.timeline import timeline_of
from tkm.cli.verdict import verdict_on
from tkm.kube import Client, Forbidden, Key, NotFound
from tkm.pods.label_mistakes import misplaced_labels
from tkm.pods.plans import Outcome


async def run(
    session: Session,
    name: str,
    after_kind: str | None,
    namespace: str | None,
    kubeconfig: Path | None,
    context: str | None,
) -> None:
    async with connected(kubeconfig, context) as client:
        pods = await pods_named(client, f"{name}/{after_kind}" if after_kind else name, namespace or client.namespace)
        pod, report = await _worst(client, pods)
        name, failure, pulls = pod.metadata.name, None, []
        with contextlib.suppress(Forbidden):
            failure = await mount_failure(client, pod, pod.status)
            pulls = await events_of(client, pod, "Pulled")
        statuses = await _cache_statuses(client, pod, report) if report else {}
    about_revisions = filter(None, (why_not_current(report, *each) for each in statuses.items() if report))
    trials = [trial for status in statuses.values() for trial in status.trials]
    if len(pods) > 1:
        output.note([f"found {len(pods)} pods, and none of the others did worse than {name}"])
    outcome = pod.init_outcome
    summary = (
        _summarise_report(report) if report else _summarise_init_container(outcome) if outcome else _summarise_pod(pod)
    )
    is_unpublished = any(volume.unpublished for volume in (report.volumes if report else ()))
    about_containers = [
        line
        for each in (report.containers if report else ())
        for line in about_container(each, trials, is_unpublished, pod.image_of(each.name))
    ]
    summary = " ".join([summary, *about_revisions, *about_containers])
    if failure:
        summary += f" It is waiting for a volume: {failure}"
    warnings = pod.metadata.annotations.get(WARNINGS_ANNOTATION, "").splitlines()
    verdict, timeline = verdict_on(pod, report), timeline_of(pod, report, pulls)
    if session.wants_json:
        details = report.model_dump(mode="json", exclude_none=True) if report else outcome.to_json() if outcome else {}
        details.pop("announced", None)
        details["warnings"] = warnings
        delivery = "fill" if FILL_LABEL in pod.metadata.labels else "csi" if report else outcome and "init"
        output.json(
            {
                **details,
                "pod": name,
                "delivery": delivery,
                "summary": summary,
                **verdict.to_json(),
                "timeline": timeline.to_json(),
            }
        )
        return
    output.say(f"{name}: {verdict}")
    print()
    if timeline.steps:
        output.table(("SECONDS", "STEP"), timeline.rows())
        print()
    for line in (*timeline.conclusion(), summary, *(f"When it was created: {warning}." for warning in warnings)):
        output.say(line)
    if report:
        _show_volumes(report)


async def _worst(client: Client, pods: list[Pod]) -> tuple[Pod, PodReport | None]:
    """Returns a pod that failed with its cache, or else a cold one, or the one that compiled most, or the newest."""
    namespace, found = pods[0].metadata.namespace, list[TritonKernelCacheReport]()
    with contextlib.suppress(NotFound):
        if len(pods) == 1:
            found = [await client.get(TritonKernelCacheReport, pods[0].metadata.uid, namespace=namespace)]
        else:
            found = await client.list(TritonKernelCacheReport, namespace=namespace)
    reports = {each.metadata.name: each.status for each in found}

    def badness(pod: Pod) -> tuple[object, ...]:
        report = reports.get(pod.metadata.uid)
        is_cold = bool(pod.why_cold(report)) or pod.status.awaits_volumes
        has_failed = report and any(each.failures or each.trial for each in report.containers)
        return bool(has_failed), is_cold, report.compiled if report else 0, pod.metadata.creation_timestamp

    pod = max(pods, key=badness)
    return pod, reports.get(pod.metadata.uid)


async def _cache_statuses(client: Client, pod: Pod, report: PodReport) -> dict[str, CacheStatus]:
    statuses = {}
    for name, delivery in sorted({(each.cache_name, each.delivery) for each in report.volumes if each.delivery}):
        kind: type[AnyCache] = TritonKernelCacheCluster if delivery == delivery_name(Key(name)) else TritonKernelCache
        with contextlib.suppress(Forbidden, NotFound):
            statuses[name] = (await client.get(kind, name, namespace=pod.metadata.namespace)).status or CacheStatus()
    return statuses


def _summarise_report(report: PodReport) -> str:
    digests = sorted({volume.digest for volume in report.volumes if volume.digest})
    if learned := sum(volume.learned for volume in report.volumes):
        digests.append(f"{learned} learned entries")
    start = f"got {' and '.join(digests)}" if digests else "started cold"
    if any(volume.teaches for volume in report.volumes):
        start += ", and teaches its cache"
    uncertain = any(each.compilations.unknown or each.compilations.incomplete for each in report.volumes)
    if report.compiled:
        seen = (
            f"It compiled {report.compiled}{' or more' if uncertain else ''} of its kernels, graphs or modules itself"
        )
    elif any(each.compilations.unknown for each in report.volumes):
        seen = "It wrote files that may or may not be misses"
    elif uncertain:
        seen = "Not all of its writes could be scanned, so it may have compiled"
    else:
        seen = "It has not been seen to compile anything"
    so_far = ", as far as its agent has reported" if report.active else ""
    limit = "Only its volumes are watched, so a compiler that writes elsewhere is not seen."
    return f"{report.pod} on {report.node} {start}. {seen}{so_far}. {_summarise_hits(report)}{limit}"


def _summarise_hits(report: PodReport) -> str:
    if not (hits := sum(volume.hits.count for volume in report.volumes)):
        return ""
    at_least = "at least " if any(volume.hits.incomplete for volume in report.volumes) else ""
    seconds = sum(volume.hits.seconds for volume in report.volumes)
    gpu_seconds = sum(volume.hits.gpu_seconds for volume in report.volumes)
    saved = f", which saved about {seconds:.1f} seconds" if seconds else ""
    saved += f" ({gpu_seconds:.1f} GPU-seconds)" if gpu_seconds else ""
    if seconds and report.containers and not any(each.has_run_well for each in report.containers):
        saved += ". The cache's totals count that once it has run well"
    if untimed := sum(volume.hits.untimed for volume in report.volumes):
        saved += f". Nothing records how long {untimed} of them took, so those count as no time"
    return f"It loaded {at_least}{hits} kernels, graphs or modules from the cache{saved}. "


def _summarise_init_container(outcome: Outcome) -> str:
    problem = f" ({outcome.reason}: {outcome.message})" if outcome.reason else ""
    if not outcome.trees:
        return f"It started cold{problem or ', because its init container found none of its trees in the image'}."
    return (
        f"Its init container gave it {', '.join(outcome.trees)} of {outcome.digest} for {', '.join(outcome.targets)}"
        f"{problem}. No agent watches its writes, so TKM cannot tell whether it had cache hits."
    )


def _summarise_pod(pod: Pod) -> str:
    if FILL_LABEL in pod.metadata.labels:
        return (
            "No agent has filled its volumes, so it runs cold: it is not on a node yet, its node is still pulling the "
            f"cache, or no agent runs there. Its phase is {pod.status.phase}."
        )
    if pod.has_cache_volume:
        return f"It requested a cache, but there is no report on it yet. Its phase is {pod.status.phase}."
    if WARNINGS_ANNOTATION in pod.metadata.annotations:
        return "It has no cache, because the webhook could not inject one."
    if mistakes := misplaced_labels(pod.metadata):
        return f"It has no cache, because {'; '.join(mistakes)}."
    if pod.metadata.labels.keys() & {CACHE_LABEL, LEARN_LABEL}:
        return (
            "It has no cache: the webhook did not answer when it was created, or the label was added later. "
            "Recreate the pod."
        )
    return (
        f"It does not request a cache: add the label {LEARN_LABEL} to its pod template, or {CACHE_LABEL} for an image."
    )


def _show_volumes(report: PodReport) -> None:
    print()
    rows = []
    for each in report.volumes:
        notes = [f"{each.reason}: {each.message}"] if each.reason else []
        if each.over_limit:
            notes.append("at or over agent.volumeSize")
        found = each.compilations
        trees = each.tree or ", ".join(each.trees)
        rows.append(
            (each.name, trees, each.state, ", ".join(each.targets), found.compiled, found.unknown, "; ".join(notes))
        )
    output.table("VOLUME TREE STATE TARGET COMPILED UNKNOWN NOTE".split(), rows)
    if misses := [miss for volume in report.volumes for miss in volume.compilations.misses]:
        print()
        header = "COMPILED", "NAME", "COUNT", "LIKELY CAUSE", "DETAIL"
        output.table(header, ((miss.role, miss.name, miss.count, miss.cause, miss.detail) for miss in misses))
    if left := [(each.name, entry) for each in report.containers for entry in each.not_learned]:
        print()
        rows_left = ((name, entry.tree, entry.entry, entry.reason) for name, entry in left)
        output.table(("CONTAINER", "TREE", "NOT LEARNED", "BECAUSE"), rows_left)
    if taught := [entry for volume in report.volumes for entry in volume.hits.taught]:
        print()
        columns = "LOADED", "KEY", "SECONDS", "TAUGHT BY", "NODE", "IMAGE"
        output.table(columns, ((each.name, each.key, each.seconds, each.pod, each.node, each.image) for each in taught))
