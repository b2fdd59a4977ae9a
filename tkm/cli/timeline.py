"""Lays out a pod's start, and the part of it that was compiling. These functions do no I/O."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from tkm.api.core import Event
from tkm.api.report import PodReport
from tkm.cli.pods import Pod
from tkm.kube import find_condition

_STARTED, _ENDS = "container started", ("Ready", "finished")


@dataclass(frozen=True)
class Timeline:
    steps: Mapping[str, float]
    """The seconds from the pod's creation to each step, in order. Kubernetes records whole seconds."""
    compiling: Mapping[str, float]
    """The seconds that each compiler took."""

    def rows(self) -> Iterator[tuple[str, str]]:
        compilers = [("", f"  {tree} compiled for {seconds:.1f} s") for tree, seconds in self.compiling.items()]
        for step, at in self.steps.items():
            if step in _ENDS:
                yield from compilers
                compilers = []
            yield f"{at:.0f}", step
        yield from compilers

    def conclusion(self) -> list[str]:
        if not (spent := sum(self.compiling.values())):
            return []
        end = next((each for each in _ENDS if each in self.steps), None)
        whole = self.steps[end] - self.steps.get("scheduled", 0) if end else 0
        share = f", or {spent / whole:.0%} of the {whole:.0f} s from scheduled to {end}" if spent <= whole else ""
        return [f"Compiling took {spent:.1f} s{share}. That is what a warm cache can still gain."]

    def to_json(self) -> dict[str, object]:
        return {
            "steps": [{"step": step, "seconds": at} for step, at in self.steps.items()],
            "compiling": self.compiling,
        }


def timeline_of(pod: Pod, report: PodReport | None, pulls: Sequence[Event]) -> Timeline:
    volumes, compiling = report.volumes if report else (), defaultdict[str, float](float)
    for tree, seconds in (each for volume in volumes for each in volume.compilations.seconds.items()):
        compiling[tree or "a compiler"] += seconds
    served = {each.name for each in (report.containers if report else ())}
    states = [each.state for each in pod.status.container_statuses if not served or each.name in served]
    ended = [each.terminated for each in states if each.terminated]
    times = {
        "scheduled": _latest(_since(pod, "PodScheduled")),
        "image pulled": _latest(*(each.first_timestamp for each in pulls)),
        "cache in place": max((each.filled_at for each in volumes if each.filled_at), default=None),
        _STARTED: _latest(*(each.started_at for each in (*ended, *(state.running for state in states)) if each)),
        "Ready": _latest(_since(pod, "Ready")),
        "finished": _latest(*(each.finished_at for each in ended)),
    }
    # A container without a readiness probe is Ready at once, however long it then compiles.
    if (ready := times["Ready"]) and (started := times[_STARTED]) and ready - started + 1 < sum(compiling.values()):
        times["Ready, before it had compiled"] = times.pop("Ready")
    created = _latest(pod.metadata.creation_timestamp) or 0
    steps = {step: max(int(at - created), 0) for step, at in times.items() if at}
    return Timeline(dict(sorted(steps.items(), key=lambda each: each[1])), compiling)


def _since(pod: Pod, type: str) -> datetime | None:
    condition = find_condition(pod.status.conditions, type)
    return condition.last_transition_time if condition and condition.holds else None


def _latest(*times: datetime | None) -> float | None:
    return max((each.timestamp() for each in times if each), default=None)
