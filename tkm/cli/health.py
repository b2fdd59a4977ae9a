"""Finds the problems and the cold pods that `tkm status` shows. These functions do no I/O."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tkm.api import TritonKernelCacheBuild
from tkm.api.cache import AnyCache, is_problem
from tkm.api.names import CACHE_LABEL, LEARN_LABEL
from tkm.api.report import PodReport
from tkm.cli.pods import Pod
from tkm.kube import Key
from tkm.pods.label_mistakes import cache_named_by

_ADVICE_FOR_COLD_PODS = {
    "CacheNotFound": "name a cache that was not available to them: create it or correct the name, and recreate them",
    "Incompatible": "have a GPU that no revision fits: add its target to the cache's image",
    "LabelIsAnnotation": "have TKM's label as an annotation: move it to the pod template's labels",
    "MissedByWebhook": "were created while the webhook did not answer, or were labelled later: recreate them",
}
"""These reasons are mistakes or faults. A pod that is cold for another, such as a slow pull, is only listed."""
_STUCK_BUILDS = ("WorkloadNotFound", "WorkloadUnreadable", "FailedMount", "PodRefused", "JobRefused")


class Program(NamedTuple):
    name: str
    ready: int
    wanted: int
    may_be_idle: bool = False
    """True for the agent, which has no pod while its pool of nodes is empty."""


class Problem(NamedTuple):
    object: str
    reason: str
    message: str


class ColdPods(NamedTuple):
    namespace: str
    cache: str
    reason: str
    pods: list[str]


@dataclass(frozen=True)
class Health:
    caches: Sequence[AnyCache]
    has_all_caches: bool
    """False if the user may not list the cluster caches."""
    builds: Sequence[TritonKernelCacheBuild]
    programs: Sequence[Program]
    lacks_operator: bool
    pods: Sequence[Pod]
    reports: Mapping[str, PodReport]
    """The agents' reports, by the pod's UID."""

    def problems(self) -> list[Problem]:
        found = [problem for cache in self.caches for problem in _of_cache(cache)]
        found += [problem for build in self.builds for problem in _of_build(build)]
        for name, ready, wanted, may_be_idle in self.programs:
            if ready < wanted or not (ready or may_be_idle):
                message = f"{name} has {ready} of {wanted} pods ready, so this status may be out of date"
                found.append(Problem(name, "NotReady", message))
        if self.lacks_operator:
            found.append(Problem("TKM", "NoOperator", "the CRDs remain, but no operator updates this status"))
        for cold in self.cold_pods():
            if advice := _ADVICE_FOR_COLD_PODS.get(cold.reason):
                found.append(Problem(f"{cold.namespace}/{cold.cache}", cold.reason, f"{len(cold.pods)} pods {advice}"))
        return list(dict.fromkeys(found))

    def cold_pods(self) -> list[ColdPods]:
        """Groups the pods that have not ended and have no cache, although they are meant to."""
        groups: dict[tuple[str, str, str], list[str]] = {}
        keys = {cache.key for cache in self.caches}
        for pod in (pod for pod in self.pods if not pod.has_ended):
            metadata, report = pod.metadata, self.reports.get(pod.metadata.uid)
            reason = pod.why_cold(report)
            # A pod without a report is not on a node yet, or its node has no agent.
            label = None if report or LEARN_LABEL in metadata.labels else metadata.labels.get(CACHE_LABEL)
            if label and self.has_all_caches and keys.isdisjoint([Key(label, metadata.namespace), Key(label)]):
                reason = "CacheNotFound"
            if reason:
                in_volume = report.volumes[0].cache_name if report else ""
                name = cache_named_by(metadata.labels) or cache_named_by(metadata.annotations) or in_volume
                groups.setdefault((metadata.namespace or "", name, reason), []).append(metadata.name)
        return [ColdPods(*group, sorted(pods)) for group, pods in sorted(groups.items())]


def _of_cache(cache: AnyCache) -> Iterator[Problem]:
    name, status = str(cache.key), cache.status
    if status is None or status.observed_generation != cache.metadata.generation:
        yield Problem(name, "NotObserved", "the operator has not yet reported on the current spec")
    if status:
        yield from (Problem(name, each.reason, each.message) for each in status.conditions if is_problem(each))
        yield from (Problem(name, "TargetMissing", str(gap)) for gap in status.gaps)
        for key in status.learned.unmatched_denials if status.learned else ():
            yield Problem(
                name, "UnmatchedDenial", f"no learned entry has the key {key}: correct or remove it in learn.deny"
            )


def _of_build(build: TritonKernelCacheBuild) -> Iterator[Problem]:
    name, status = f"build {build.key}", build.status
    if status is None or status.observed_generation != build.metadata.generation:
        yield Problem(name, "NotObserved", "the operator has not yet reported on the current spec")
    else:
        yield from (
            Problem(name, each.reason, each.message)
            for each in status.conditions
            if each.status == "False" or each.reason in _STUCK_BUILDS
        )
