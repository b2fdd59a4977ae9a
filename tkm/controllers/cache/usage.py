"""Sums up the agents' reports on the pods that use a cache."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, NamedTuple, TypeVar

from pydantic import AfterValidator

from tkm.api.cache import MissCounts, PodCounts, Waiting
from tkm.api.core import Node
from tkm.api.delivery import Revision
from tkm.api.names import API_VERSION
from tkm.api.revision_choice import RevisionChoice
from tkm.api.trial import Given
from tkm.informers import Change
from tkm.kube import Key, Model, Resource

T = TypeVar("T")


class _Compilations(Model):
    compiled: int = 0
    unknown: int = 0
    incomplete: bool = False
    seconds: Mapping[str, float] = {}


class _Hits(Model):
    count: int = 0
    seconds: float = 0
    gpu_seconds: float = 0


@functools.lru_cache(4096)
def _interned(choice: RevisionChoice) -> RevisionChoice:
    """Saves memory, because the replicas of a workload all report the same choice."""
    return choice


class _Volume(Model):
    delivery: str | None = None
    state: str
    digest: str | None = None
    choice: Annotated[RevisionChoice, AfterValidator(_interned)] | None = None
    gpus: int = 0
    teaches: bool = False
    unpublished: bool = False
    compilations: _Compilations = _Compilations()
    hits: _Hits = _Hits()


class _Container(Model):
    delivery: str
    owner: str = ""
    subject: str = ""
    workload: str = ""
    pull_failure: str | None = None
    waiting: int = 0
    unproved: int = 0
    sending: int = 0
    given: Given | None = None
    has_run_well: bool = False
    failures: tuple[float, ...] = ()
    must_last: float = 0
    ran_well_at: float | None = None
    trial: str | None = None
    trial_at: float = 0
    is_bypassing: bool = False


class Witness(NamedTuple):
    """What one container has reported of its failures and its cold trials."""

    pod: str
    container: _Container
    is_active: bool
    is_unpublished: bool


class _Status(Model):
    pod: str = ""
    node: str
    active: bool
    volumes: tuple[_Volume, ...] = ()
    containers: tuple[_Container, ...] = ()


class PartialReport(Resource, api_version=API_VERSION, kind="TritonKernelCacheReport"):
    """Only the fields of a report that the counts need. The operator keeps one in memory for each pod."""

    status: _Status

    @property
    def deliveries(self) -> set[str]:
        return {volume.delivery for volume in self.status.volumes if volume.delivery}


class Usage(NamedTuple):
    pods: PodCounts
    misses: MissCounts
    waiting: Waiting | None = None
    failed_pulls: int = 0
    """The number of running containers whose node cannot pull the learned entries."""


class _User(NamedTuple):
    """What decides how a running pod is counted. The replicas of a workload share it."""

    delivery: str
    warm_digests: frozenset[str | None]
    choice: RevisionChoice | None


class UsageTally:
    """Counts the pods that use each Delivery, and their misses, as reports and nodes come and go.

    A pod counts as a user only while it is active on a node that exists. Its misses count while its report exists.
    """

    def __init__(self) -> None:
        self._nodes = set[str]()
        self._counted: dict[Key, PartialReport] = {}
        self._users_by_node: dict[str, Counter[_User]] = {}
        self._users: dict[str, Counter[_User]] = {}
        self._misses: dict[str, Counter[str]] = {}
        self._witnesses: dict[tuple[str, str], dict[Key, list[Witness]]] = {}
        """By Delivery and workload, and then by report."""
        self._failing: dict[str, Counter[str]] = {}
        """By Delivery, the workloads that have failed or are on trial. Only their witnesses are read."""

    def on_node(self, change: Change[Node]) -> None:
        if bool(change.new) != ((name := change.key.name) in self._nodes):
            self._nodes ^= {name}
            for user, pods in self._users_by_node.get(name, Counter()).items():
                _add(self._users, user.delivery, user, pods if change.new else -pods)

    def on_report(self, change: Change[PartialReport]) -> None:
        old = self._counted.pop(change.key, None)  # A deletion's `old` can differ from what was last counted.
        if change.new:
            self._counted[change.key] = change.new
        for report, step in ((old, -1), (change.new, 1)):
            if report:
                for delivery in report.deliveries:
                    self._count(report.status, delivery, step)
                self._count_witnesses(report, step)

    def of(self, delivery: str, revisions: Sequence[Revision]) -> Usage:
        using = outdated = cold = 0
        for (_, digests, choice), pods in self._users.get(delivery, Counter()).items():
            # This is what a new pod would get. An agent of an earlier release reports no choice.
            revision = choice.among(revisions) if choice else next(iter(revisions), None)
            using += pods * bool(digests)
            outdated += pods * bool(digests - {revision.digest if revision else None, None})
            cold += pods * (not digests)
        misses = self._misses.get(delivery, Counter())
        waiting = Waiting(for_compiler=misses["unfinished"], for_proof=misses["unproved"], for_hub=misses["sending"])
        return Usage(
            PodCounts(total=using + cold, using=using, outdated=outdated, cold=cold),
            MissCounts(pods=misses["pods"], compiled=misses["compiled"], uncertain=misses["uncertain"]),
            waiting if str(waiting) else None,
            misses["failed pulls"],
        )

    def witnesses(self, delivery: str, also: Iterable[str]) -> list[Witness]:
        """Returns the containers of the workloads that have failed, and of those in `also`."""
        groups = (self._witnesses.get((delivery, each), {}) for each in {*self._failing.get(delivery, ()), *also})
        return [witness for group in groups for some in group.values() for witness in some]

    def _count_witnesses(self, report: PartialReport, step: int) -> None:
        status = report.status
        is_unpublished = any(volume.unpublished for volume in status.volumes)
        for container in (each for each in status.containers if each.given):
            if container.failures or container.trial:
                _add(self._failing, container.delivery, container.workload, step)
            group = self._witnesses.setdefault(key := (container.delivery, container.workload), {})
            if step > 0:
                group.setdefault(report.key, []).append(Witness(status.pod, container, status.active, is_unpublished))
            else:
                group.pop(report.key, None)
            if not group:
                del self._witnesses[key]

    def _count(self, status: _Status, delivery: str, step: int) -> None:
        volumes = [volume for volume in status.volumes if volume.delivery == delivery]
        digests = frozenset(volume.digest for volume in volumes if volume.state == "Warm")
        if status.active:
            user = _User(delivery, digests, next((volume.choice for volume in volumes if volume.choice), None))
            _add(self._users_by_node, status.node, user, step)
            if status.node in self._nodes:
                _add(self._users, delivery, user, step)
        for each in (each for each in status.containers if each.delivery == delivery):
            is_sending = any(volume.unpublished for volume in volumes)
            _add(self._misses, delivery, "unfinished", step * status.active * (each.waiting - each.unproved))
            _add(self._misses, delivery, "failed pulls", step * status.active * bool(each.pull_failure))
            _add(self._misses, delivery, "unproved", step * status.active * each.unproved)
            _add(self._misses, delivery, "sending", step * is_sending * each.sending)
        if compiled := sum(volume.compilations.compiled for volume in volumes):
            _add(self._misses, delivery, "pods", step)
            _add(self._misses, delivery, "compiled", step * compiled)
        if any(volume.compilations.unknown or volume.compilations.incomplete for volume in volumes):
            _add(self._misses, delivery, "uncertain", step)


def _add(counters: dict[str, Counter[T]], name: str, key: T, amount: int) -> None:
    """Adds to one count, and removes what has become empty."""
    counter = counters.setdefault(name, Counter())
    counter[key] += amount
    if not counter[key]:
        del counter[key]
        if not counter:
            del counters[name]
