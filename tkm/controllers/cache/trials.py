"""Concludes from all of a workload's pods whether its cache makes it fail. It does no I/O.

The conclusions live in the cache's status, because a report is deleted with its pod.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from tkm.api.trial import FAILURES_BEFORE_TRIAL, SECONDS_BETWEEN_TRIALS, Trial
from tkm.controllers.cache.usage import Witness
from tkm.kube import Condition

_KEPT_SECONDS, _MOST_TRIALS = 86400, 32
_LIFETIMES = {"Suspected": SECONDS_BETWEEN_TRIALS}


def trials_after(before: Sequence[Trial], witnesses: Iterable[Witness], now: float) -> tuple[Trial, ...]:
    trials = {(each.subject, each.workload): each for each in before}
    groups = defaultdict[tuple[str, str], list[Witness]](list)
    for witness in witnesses:
        groups[witness.container.subject, witness.container.workload].append(witness)
    for key, group in groups.items():
        if trial := _concluded(trials.pop(key, None), group, now):
            trials[key] = trial
    live = (each for each in trials.values() if now - each.since < _LIFETIMES.get(each.state, _KEPT_SECONDS))
    return tuple(sorted(live, key=lambda each: -each.since)[:_MOST_TRIALS])


def binding(trials: Sequence[Trial], now: float) -> tuple[Trial, ...]:
    """Returns the trials that agents must know of."""
    is_recent = {each: now - each.since < SECONDS_BETWEEN_TRIALS for each in trials}
    return tuple(each for each in trials if each.state == "Bypassed" or (each.state != "Healed" and is_recent[each]))


def suspect_condition(trials: Sequence[Trial]) -> tuple[Condition, ...]:
    if not trials:
        return ()
    open_ones = [each for each in trials if each.state in ("Suspected", "Bypassed")]
    return (Condition.of("Suspect", bool(open_ones), (shown := (open_ones or trials)[0]).state, str(shown)),)


def _concluded(current: Trial | None, group: list[Witness], now: float) -> Trial | None:
    since = current.since if current else 0

    def changed(state: str, witness: Witness, at: float) -> Trial:
        container, given = witness.container, witness.container.given
        set_aside = current.set_aside if current and current.state == "Suspected" else given
        fields = {"subject": container.subject, "workload": container.workload, "pod": witness.pod}
        must_last = max(each.container.must_last for each in group)
        return Trial.model_validate(
            {**fields, "state": state, "since": at, "set_aside": set_aside, "must_last": must_last}
        )

    lasting = [each for each in group if (each.container.ran_well_at or 0) > max(each.container.failures, default=0)]
    # While other pods run well on the same entries, one that fails gets a trial of its own, and the others none.
    runs_well = any(each.is_active and not each.container.failures for each in lasting)
    recent = (each for each in group if each.container.trial_at > max(since, now - SECONDS_BETWEEN_TRIALS))
    ended = sorted((each for each in recent if not _repeats(current, each)), key=lambda each: each.container.trial_at)
    if passed := [each for each in ended if each.container.trial == "Passed"]:
        healers = (each for each in passed if not each.container.is_bypassing and not each.is_unpublished)
        if healer := next(healers, None):
            return changed("Healed", healer, now)
        # Until what the trial compiled has been published, the bad entries must stay aside.
        if not passed[0].container.is_bypassing:
            return current
        if not runs_well:
            return changed("Bypassed", passed[0], now)
    if failed := next((each for each in ended if each.container.trial == "Failed"), None):
        return changed("Cleared", failed, now)
    warm_at = max((each.container.ran_well_at or 0 for each in lasting), default=0)
    if current and current.state in ("Suspected", "Bypassed"):
        return None if warm_at > since else current
    failures = [(at, each) for each in group for at in each.container.failures if at > max(since, warm_at)]
    is_paused = current and current.state == "Cleared" and now - since < SECONDS_BETWEEN_TRIALS
    if len(failures) < FAILURES_BEFORE_TRIAL or is_paused or runs_well:
        return current
    at, witness = max(failures, key=lambda each: each[0])
    return changed("Suspected", witness, at)


def _repeats(current: Trial | None, witness: Witness) -> bool:
    """Many replicas may be on trial at once, and only the first to end is news."""
    container = witness.container
    if current is None or container.trial_at - current.since >= SECONDS_BETWEEN_TRIALS:
        return False
    if container.trial == "Passed" and container.is_bypassing:
        return current.state == "Bypassed" and current.set_aside.is_like(container.given)
    return (current.state, container.trial) in (("Healed", "Passed"), ("Cleared", "Failed"))
