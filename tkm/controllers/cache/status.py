"""Computes a cache's status and the Events for its changes. These functions do no I/O."""

from datetime import UTC, datetime
from typing import NamedTuple

from tkm.api.cache import AnyCache, CacheStatus, Gap, NodeCounts, RevisionSummary, Savings, TreeSummary, is_problem
from tkm.api.learning import HUB_STARTING
from tkm.api.trial import Trial
from tkm.controllers.cache.node_tally import NODES_NAMED, NodeTally, Sample
from tkm.controllers.cache.resolution import Resolution
from tkm.controllers.cache.trials import suspect_condition
from tkm.controllers.cache.usage import Usage
from tkm.controllers.learning.decisions import LearningState
from tkm.kube import Condition, stamp_conditions

_REASONS_WITHOUT_EVENT = ("Pulling", "Resolving", HUB_STARTING, "NodesFailed")
"""The first three are transient. For NodesFailed, the Degraded condition already causes an Event."""


class StatusEvent(NamedTuple):
    reason: str
    message: str
    is_warning: bool


def status_of(
    cache: AnyCache,
    resolution: Resolution,
    tally: NodeTally,
    usage: Usage,
    learning: LearningState = LearningState(),  # noqa: B008
    savings: Savings | None = None,
    trials: tuple[Trial, ...] = (),
) -> CacheStatus:
    before = cache.status or CacheStatus()
    current = resolution.revisions[0] if resolution.revisions else None
    digest, variants = (current.digest, current.variants) if current else (None, ())
    nodes = NodeCounts(
        total=tally.live,
        ready=tally.count(digest, "Ready"),
        incompatible=tally.count(digest, "Incompatible"),
        failed=tally.count(digest, "Failed"),
    )
    if current and not resolution.is_pending:
        ready = _ready(nodes, tally, current.digest)
    elif cache.spec.cache_image is None and learning.conditions:
        ready = learning.conditions[0].model_copy(update={"type": "Ready"})
    else:
        ready = Condition.of("Ready", False, resolution.problem.reason, resolution.problem.message)
    degraded, up_to_date = _degraded(resolution, tally.sample(digest, "Failed")), _up_to_date(resolution, ready)
    degraded = degraded if degraded.holds else _degraded_learning(learning, usage) or degraded
    conditions = [resolution.resolved, resolution.verified, ready, degraded, up_to_date]
    conditions += [*learning.conditions, *suspect_condition(trials)]
    trees = {each.tree.name: each.tree for each in sorted(variants, key=lambda each: each.tree.name)}
    return CacheStatus(
        observed_generation=cache.metadata.generation,
        digest=digest,
        revisions=tuple(
            RevisionSummary(digest=each.digest, built_for=each.built_for, warnings=each.warnings)
            for each in resolution.revisions
        ),
        last_synced=datetime.now(UTC) if _is_newly_synced(cache, resolution) else before.last_synced,
        targets=tuple(dict.fromkeys(variant.target for variant in variants)),
        trees=tuple(
            TreeSummary(name=tree.name, kind=tree.kind, env=tree.env, path=tree.path) for tree in trees.values()
        ),
        gaps=tuple(Gap(gpu=gpu, digest=older, nodes=count) for gpu, older, count in tally.gaps(digest)),
        nodes=nodes,
        pods=usage.pods,
        misses=usage.misses,
        savings=savings and savings.model_copy(update={"repeated_seconds": learning.repeated_seconds}),
        learned=learning.counts and learning.counts.model_copy(update={"waiting": usage.waiting}),
        trials=trials,
        conditions=stamp_conditions(conditions, previous=before.conditions, generation=cache.metadata.generation),
    )


def _is_newly_synced(cache: AnyCache, resolution: Resolution) -> bool:
    """Returns True if the image resolved, and the status does not yet record this digest for this generation."""
    if resolution.failures or not (resolution.resolved.holds and resolution.revisions):
        return False
    before = cache.condition("Resolved")
    recorded = cache.status and before and before.holds and (cache.status.digest, before.observed_generation)
    return recorded != (resolution.revisions[0].digest, cache.metadata.generation)


def _ready(nodes: NodeCounts, tally: NodeTally, digest: str) -> Condition:
    if waiting := nodes.total - nodes.ready - nodes.incompatible - nodes.failed:
        return Condition.of("Ready", False, "Pulling", f"waiting for {waiting} of {nodes.total} nodes")
    if nodes.ready:
        return Condition.of("Ready", True, "Delivered", f"{nodes.ready} of {nodes.total} nodes hold it")
    if not tally.selected:
        return Condition.of(
            "Ready", True, "NoNodesSelected", "no node matches nodeSelector; one that joins will fetch it"
        )
    if not nodes.total:
        return Condition.of("Ready", True, "NoLiveAgents", "no selected node runs an agent, so none holds it")
    if (failed := tally.sample(digest, "Failed", only_with_gpus=True)).size:
        return Condition.of("Ready", False, "NodesFailed", _describe_nodes(failed))
    if (incompatible := tally.sample(digest, "Incompatible", only_with_gpus=True)).size:
        return Condition.of("Ready", False, "Incompatible", _describe_nodes(incompatible))
    return Condition.of("Ready", True, "NoGPUNodes", "no selected agent has a GPU; one that joins will fetch it")


def _up_to_date(resolution: Resolution, ready: Condition) -> Condition:
    """Ready also holds while an earlier digest serves. This holds only if the digest is the one that the spec names."""
    if failure := resolution.failure:
        return Condition.of("UpToDate", False, failure.reason, failure.message)
    return ready.model_copy(update={"type": "UpToDate"})


def _degraded(resolution: Resolution, failed: Sample) -> Condition:
    if (failure := resolution.failure) and not resolution.revisions:
        return Condition.of("Degraded", True, failure.reason, failure.message)
    if failure and not failed.size:
        message = f"pods still get {resolution.revisions[0].digest}, because {failure.message}"
        return Condition.of("Degraded", True, "UpdateFailed", message)
    if not failed.size:
        return Condition.of("Degraded", False, "NoFailures")
    reason = failed.states[min(failed.states)].reason
    return Condition.of("Degraded", True, reason or "NodesFailed", _describe_nodes(failed))


def _degraded_learning(learning: LearningState, usage: Usage) -> Condition | None:
    if usage.failed_pulls:
        message = f"the nodes of {usage.failed_pulls} containers cannot pull the learned entries: ask `tkm explain`"
        return Condition.of("Degraded", True, "LearnedPullFailed", message)
    if learning.counts and learning.counts.lost:
        message = f"the hub has lost {learning.counts.lost} entries, which pods compile again unless a node holds them"
        return Condition.of("Degraded", True, "EntriesLost", message)
    return None


def _describe_nodes(sample: Sample) -> str:
    """Quotes the messages of a few nodes. One node for each reason comes first, so that a rare cause is shown too."""
    size, states = sample
    first_with = {states[node].reason: node for node in sorted(states, reverse=True)}
    named = list(dict.fromkeys([*sorted(first_with.values()), *sorted(states)]))[:NODES_NAMED]
    more = [f"and {size - len(named)} more"] if size > len(named) else []
    return "; ".join([*(f"{node}: {states[node].message}" for node in named), *more])


def events_for(before: CacheStatus | None, after: CacheStatus) -> list[StatusEvent]:
    """Returns the Events to record when a cache's status changes from `before` to `after`."""
    before = before or CacheStatus()
    events = []
    if after.digest and after.digest != before.digest:
        events.append(StatusEvent("NewDigest", f"delivering {after.digest}", is_warning=False))
        events += [StatusEvent("ImageWarning", warning, is_warning=True) for warning in after.revisions[0].warnings]
    if ("Verified", "Verified") in _reasons(before) and ("Verified", "NotRequired") in _reasons(after):
        message = "no signer is named any more, so unsigned images are delivered"
        events.append(StatusEvent("VerificationOff", message, is_warning=True))
    known_gaps = {gap.gpu for gap in before.gaps}
    events += [StatusEvent("TargetMissing", str(gap), True) for gap in after.gaps if gap.gpu not in known_gaps]
    new_trials = (each for each in after.trials if each not in before.trials)
    events += [StatusEvent(each.state, str(each), each.state != "Cleared") for each in new_trials]
    if (
        after.learned
        and before.learned
        and (new := set(after.learned.unmatched_denials) - set(before.learned.unmatched_denials))
    ):
        events.append(StatusEvent("UnmatchedDenial", f"no learned entry has the key {', '.join(sorted(new))}", True))
    if after.learned and after.learned.room and not (before.learned and before.learned.room):
        message = "other caches leave this one less room than its maxSize: see status.learned.room"
        events.append(StatusEvent("RoomLimited", message, is_warning=True))
    known = _reasons(before)
    for condition in after.conditions:
        if (condition.type, condition.reason) in known:
            continue
        if condition.type == "Ready" and condition.holds:
            events.append(StatusEvent("Ready", condition.message, is_warning=False))
        elif is_problem(condition) and condition.reason not in _REASONS_WITHOUT_EVENT:
            events.append(StatusEvent(condition.reason, condition.message, is_warning=True))
    return list(dict.fromkeys(events))


def is_urgent(before: CacheStatus | None, after: CacheStatus) -> bool:
    """Returns True for a new spec, a new digest or a new problem. Other changes can wait for a few seconds."""
    if not before or (before.observed_generation, before.digest) != (after.observed_generation, after.digest):
        return True
    return any(event.is_warning for event in events_for(before, after))


def _reasons(status: CacheStatus) -> set[tuple[str, str]]:
    return {(condition.type, condition.reason) for condition in status.conditions}
