"""Says in one line whether a pod was warm, and why not. These functions do no I/O."""

from collections import Counter
from typing import NamedTuple

from tkm.api.report import PodReport
from tkm.cli.pods import Pod
from tkm.pods.label_mistakes import misplaced_labels

_WITHOUT_REPORT = {
    "NotInjected": "the webhook could not give it a cache",
    "MissedByWebhook": "the webhook did not answer when it was created, or the label was added later",
    "LabelIsAnnotation": "it has TKM's label as an annotation",
}


class Verdict(NamedTuple):
    state: str
    """It is warm, partly warm, cold or unknown."""
    reason: str

    def __str__(self) -> str:
        return f"{self.state}, because {self.reason}"

    def to_json(self) -> dict[str, str]:
        return {"verdict": self.state, "because": self.reason}


def verdict_on(pod: Pod, report: PodReport | None) -> Verdict:
    if report is None:
        return _without_report(pod)
    hits = sum(volume.hits.count for volume in report.volumes)
    has_cache = any(volume.state == "Warm" for volume in report.volumes)
    so_far = " so far" if report.active else ""
    if not report.compiled and has_cache:
        loaded = f"it loaded {hits} entries" if hits else "it got the cache"
        if any(each.compilations.unknown or each.compilations.incomplete for each in report.volumes):
            return Verdict("unknown", f"{loaded}, but wrote files that may or may not be misses")
        return Verdict("warm", f"{loaded} and compiled nothing{so_far}")
    why = _why_withheld(report) or (_main_miss(report) if has_cache else _why_empty(report))
    if hits:
        return Verdict("partly warm", f"it loaded {hits} entries and compiled {report.compiled}{so_far}: {why}")
    return Verdict("cold", why)


def _why_withheld(report: PodReport) -> str | None:
    for container in report.containers:
        if container.why_cold:
            return container.why_cold
        if nearest := container.nearest:
            return f"it differs from {nearest.pod}, which taught the cache, in {', '.join(nearest.differences)}"
    return None


def _why_empty(report: PodReport) -> str:
    if cold := next((volume for volume in report.volumes if volume.state == "Cold"), None):
        return f"{cold.message} ({cold.reason})"
    return "its cache had nothing for it yet"


def _main_miss(report: PodReport) -> str:
    """The cause with the most misses in the tree that took longest."""
    compiling = (volume.compilations for volume in report.volumes if volume.compilations.misses)
    slowest = max(compiling, key=lambda each: (sum(each.seconds.values()), each.compiled))
    causes = Counter[tuple[str, str]]()
    for miss in slowest.misses:
        causes[miss.cause, miss.detail] += miss.count
    (((cause, detail), _),) = causes.most_common(1)
    return f"{detail} ({cause})"


def _without_report(pod: Pod) -> Verdict:
    if outcome := pod.init_outcome:
        if outcome.trees:
            return Verdict("unknown", "its init container gave it the cache, and no agent watches what it compiles")
        return Verdict("cold", outcome.message or "its init container found none of its trees in the image")
    if pod.has_cache_volume:
        return Verdict("unknown", "no agent has reported on it")
    otherwise = next(iter(misplaced_labels(pod.metadata)), "it asks for no cache")
    return Verdict("cold", _WITHOUT_REPORT.get(pod.why_cold(None) or "", otherwise))
