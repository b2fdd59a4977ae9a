"""Decides whether a cache may learn, and what its status says. It does no I/O."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from tkm._common.durations import seconds
from tkm._common.errors import TkmError
from tkm._config import Config
from tkm.api.cache import AnyCache, LearnedCounts, LearnOutput, LearnSpec
from tkm.api.delivery import CacheReference, Learned, Segment
from tkm.api.learning import HUB_STARTING, LearningSpec, LearningStatus, TritonKernelCacheLearning
from tkm.caches.learnable import denied_key
from tkm.kube import Condition, parse_quantity


@dataclass(frozen=True)
class LearningPolicy:
    config: Config

    def refusal(self, namespace: str) -> str | None:
        """Learned entries are unsigned, so a cluster that restricts cache images has to allow them explicitly."""
        allowed, trust = self.config.learning.namespaces, self.config.trust
        if allowed is None and not (trust.rules or trust.allowed_registries):
            return None
        if any(fnmatchcase(namespace, pattern) for pattern in allowed or ()):
            return None
        return (
            f"the cluster's policy does not let {namespace} learn: an administrator can add it to learning.namespaces"
        )

    def settings_of(self, cache: AnyCache) -> LearnSpec | None:
        """Returns the cache's `learn`, if it is set and allowed, with at most the cluster's maxSize."""
        namespace = cache.metadata.namespace
        if not (learn := cache.spec.learn) or not namespace or self.refusal(namespace):
            return None
        size = min(int(parse_quantity(learn.max_size)), self.config.learning.max_size)
        return learn.model_copy(update={"max_size": str(size)})


def learning_spec(cache: AnyCache, learn: LearnSpec, before: LearningSpec | None) -> LearningSpec:
    is_same = before and (before.cache.uid, before.epoch) == (cache.metadata.uid, learn.epoch)
    return LearningSpec(
        cache=CacheReference(name=cache.metadata.name, namespace=cache.metadata.namespace, uid=cache.metadata.uid),
        epoch=learn.epoch,
        max_bytes=int(parse_quantity(learn.max_size)),
        expire_seconds=seconds(learn.expire_after),
        export=learn.output is not None,
        warmed=before.warmed if before and is_same else (),
        deny=_denied(learn),
        forget=learn.forget,
        service_accounts=learn.service_accounts,
    )


class ExportOutcome(NamedTuple):
    cache_uid: str
    output: LearnOutput
    digest: str
    error: TkmError | None = None
    failures: int = 0


class HubState(NamedTuple):
    namespace: str
    ready_pods: Container[str]
    why_no_volume: str = "the hub has no persistent volume"


class LearningState(NamedTuple):
    """What goes into a cache's Delivery and its status. It is empty for a cache that does not learn."""

    learned: Learned | None = None
    counts: LearnedCounts | None = None
    conditions: tuple[Condition, ...] = ()
    """Learning comes first."""
    repeated_seconds: float = 0


def learning_state(
    cache: AnyCache,
    policy: LearningPolicy,
    learning: TritonKernelCacheLearning | None,
    hub: HubState,
    export: ExportOutcome | None = None,
) -> LearningState:
    if (learn := cache.spec.learn) is None:
        return LearningState()
    if refusal := policy.refusal(cache.metadata.namespace or ""):
        return LearningState(conditions=(Condition.of("Learning", False, "NotAllowed", refusal),))
    status = learning and learning.status and learning.status.if_current(cache.metadata.uid, learn.epoch)
    learned = Learned(
        epoch=learn.epoch,
        service_accounts=learn.service_accounts,
        deny=_denied(learn),
        ignore=learn.ignore,
        max_bytes=min(int(parse_quantity(learn.max_size)), policy.config.learning.max_size),
        expire_seconds=seconds(learn.expire_after),
    )
    if not status:
        waiting = Condition.of("Learning", False, HUB_STARTING, "the hub has not reported on this cache: check its pod")
        return LearningState(learned, LearnedCounts(), (waiting,))
    if status.pod and status.pod not in hub.ready_pods:
        active = Condition.of("Learning", False, "HubDown", "the hub is not ready, so nodes keep new entries for now")
    elif status.problem:
        active = Condition.of("Learning", False, "HubFailed", status.problem)
    elif not learn.service_accounts:
        active = Condition.of("Learning", False, "NoTeachers", "no pod may teach: list some in learn.serviceAccounts")
    else:
        active = Condition.of("Learning", True, "Learning", "labelled pods add what they compile")
    present = [each for each in status.segments if not each.lost_at]
    counts = LearnedCounts(
        entries=sum(each.entries for each in present),
        bytes=sum(each.variant.tree.size for each in present),
        lost=_lost_entries(status.segments) or None,
        room=status.room,
        workloads=status.workloads,
        image=status.repository and f"{status.repository}:{status.cache_uid}.{status.epoch}",
        hub_namespace=None if status.repository else hub.namespace,
        digest=export.digest if export and not export.error else _recorded_digest(cache),
        unmatched_denials=tuple(each for each in learn.deny if denied_key(each) in status.unmatched_denials),
    )
    from_hub = {"hub": status.hub, "segments": status.segments, "is_in_registry": bool(status.repository) or None}
    learned, durable = learned.model_copy(update=from_hub), _durable(status, hub, counts.lost)
    exported = [_exported(learn.output, status.exported, export)] if learn.output else []
    return LearningState(learned, counts, (active, durable, *exported), status.repeated_seconds)


def _lost_entries(segments: Sequence[Segment]) -> int:
    """A loss no longer counts once pods have taught the same environment again."""
    taught_at = dict[str | None, float]()
    for each in (each for each in segments if not each.lost_at):
        taught_at[each.environment] = max(each.learned_at, taught_at.get(each.environment, 0))
    return sum(each.entries for each in segments if (each.lost_at or 0) > taught_at.get(each.environment, 0))


def _durable(status: LearningStatus, hub: HubState, lost: int | None) -> Condition:
    if status.repository:
        return Condition.of("Durable", True, "Registry", f"what was learned is in {status.repository}")
    if status.durable:
        return Condition.of("Durable", True, "PersistentVolume", "the hub keeps its data on a persistent volume")
    risk = f"{lost} entries were lost with an earlier hub" if lost else "a new hub gets only what the nodes still hold"
    return Condition.of("Durable", False, "NoVolume", f"{hub.why_no_volume}, so {risk}")


def _denied(learn: LearnSpec) -> tuple[str, ...]:
    return tuple(map(denied_key, learn.deny))


def _recorded_digest(cache: AnyCache) -> str | None:
    has_output = cache.spec.learn and cache.spec.learn.output
    return cache.status.learned.digest if has_output and cache.status and cache.status.learned else None


def _exported(output: LearnOutput, wanted: str | None, last: ExportOutcome | None) -> Condition:
    if last and last.error:
        return Condition.of("Exported", False, last.error.reason, str(last.error))
    if last and last.digest == wanted:
        return Condition.of("Exported", True, "Exported", f"{output.image} is {wanted}")
    return Condition.of(
        "Exported", False, "Exporting", "the image is being pushed" if wanted else "there is nothing to push yet"
    )
