"""Decides when to look at what a container has compiled, and under which identity it is taught."""

import time
from collections.abc import Mapping

from tkm._common.threads import in_thread
from tkm.agent.containers.description import Actual
from tkm.agent.containers.membership import Membership
from tkm.agent.containers.runs import Run
from tkm.agent.learning.hub_sync import HubSync
from tkm.agent.learning.identity import target_of
from tkm.agent.learning.places import Place
from tkm.agent.learning.receiving import Receiving
from tkm.agent.learning.spool import Teacher
from tkm.agent.learning.teaching import Lesson, Teaching
from tkm.agent.metrics import AgentMetrics
from tkm.agent.volumes.empty_dirs import ready_since_ns
from tkm.api.hub import MAX_ENTRY_BYTES, Partition, Source
from tkm.caches.learnable import Scope

_PAUSE, _PAUSE_IF_IT_MAY_VANISH = 1.0, 0.2
_PAUSE_PER_COST, _LONGEST_PAUSE = 50, 60.0
_LAST_LOOKS = 10


class TeachingRun:
    """What one run of a container teaches."""

    def __init__(
        self,
        member: Membership,
        hub_sync: HubSync,
        receiving: Receiving,
        run: Run,
        actual: Actual,
        metrics: AgentMetrics,
    ) -> None:
        self._member, self.hub_sync, self._receiving, self._run, self._actual = member, hub_sync, receiving, run, actual
        self.entries = Teaching(hub_sync.spool, member.places, metrics)
        self._look_at = 0.0

    async def look_if_due(self, at_once: bool) -> float:
        """Returns the seconds until the next look."""
        if (started := time.monotonic()) >= self._look_at or at_once:
            self._look_at = started + _PAUSE
            found_some, member = await self._collect(has_ended=False), self._member
            # The kubelet removes an emptyDir within a second of its pod's end, and does not wait for the agent.
            may_vanish = member.volumes[0].is_empty_dir and not member.pod.may_restart(member.description.container, 0)
            for_cost = 0 if found_some else min((time.monotonic() - started) * _PAUSE_PER_COST, _LONGEST_PAUSE)
            pause = _PAUSE_IF_IT_MAY_VANISH if may_vanish and for_cost < _PAUSE else max(_PAUSE, for_cost)
            self._look_at = time.monotonic() + pause
        return min(self._look_at - time.monotonic(), _PAUSE if self.entries.waiting else _LONGEST_PAUSE)

    async def look_a_last_time(self) -> None:
        for _ in range(_LAST_LOOKS):
            if not await self._collect(has_ended=True) or not self.entries.has_unfinished:
                return

    async def _collect(self, has_ended: bool) -> bool:
        volumes, max_bytes = self._member.volumes, self.hub_sync.learned.max_bytes or MAX_ENTRY_BYTES

        def is_there() -> bool:
            return not any(each.is_empty_dir and ready_since_ns(each.target) is None for each in volumes)

        found_some = await in_thread(self.entries.collect, has_ended, max_bytes, is_there)
        for each in self.entries.faults:
            self._member.warn("NotLearned", f"{each.tree}/{each.entry} is not learned, because {each.reason}")
        return found_some

    async def spool_proved(self, until: float, set_aside_until: float) -> None:
        if not self.entries.has_proved(until):
            return
        if changed := await in_thread(self._actual.contents.changed_since, self._run.created_at + 1):
            await self.drop_unproved(why := f"{changed} was edited while the container ran")
            self._member.warn("NotLearning", f"the container no longer teaches, because {why}")
            await self._member.save(may_teach=False)
            return
        member = self._member
        teacher = Teacher(
            pod=member.pod.metadata.name, service_account=member.description.service_account or "", id=member.id
        )
        lesson = Lesson(teacher, self._destinations(), dict(self._receiving.given), set_aside_until)
        await in_thread(self.entries.spool_proved, until, lesson)
        self.hub_sync.changed.set()

    async def drop_unproved(self, why: str) -> None:
        await in_thread(self.entries.drop_unproved, why)

    def _destinations(self) -> Mapping[tuple[Place, Scope], tuple[Partition, Source]]:
        member, identity, description = self._member, self._actual.identity, self._member.description
        name, vote = description.container.get("image", "").partition("@")[0], description.vote(identity.workload)
        destinations = {}
        for place, scope in self.entries.unproved_parts:
            image = self._receiving.cache_image_of(place)
            environment = identity.environment(scope, image)
            partition = Partition(
                tree=place.tree, target=target_of(description.host), environment=environment, scope=scope
            )
            destinations[place, scope] = (
                partition,
                Source(
                    workload=identity.workload,
                    factors=identity.factors,
                    pod=member.pod.metadata.name,
                    image=f"{name[:400]}@sha256:{self._run.digest[:64]}",
                    expected_for=member.expected.environment(scope, image),
                    env=place.layout.row.env,
                    location=place.location,
                    is_of_gang=bool(vote and vote.size),
                ),
            )
        return destinations
