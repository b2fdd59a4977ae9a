"""Decides when a container may see the entries that are staged for it.

Kernels may come at any time. But ranks that compile together hang if only some of them hit, and a snapshot must not mix
with other files. So what belongs to a workload comes whole and before the container uses that tree, or not at all.
"""

import asyncio
import contextlib
from dataclasses import dataclass
from typing import NamedTuple

from tkm._common.errors import TkmError
from tkm._common.threads import in_thread
from tkm._hub_client import HubClient
from tkm.agent.learning.hub_sync import HubSync
from tkm.agent.learning.identity import Identity
from tkm.agent.learning.places import Place
from tkm.agent.learning.receiving import Part, Receiving, Wanted
from tkm.agent.volumes.files import NoRoom
from tkm.api.hub import VOTE_SECONDS, Comparison, Vote
from tkm.api.report import Nearest
from tkm.caches.learnable import WORKLOAD_SCOPES
from tkm.pods.workloads import hashed

_HUB_SECONDS, _RETRY_SECONDS = 2.5, 3.0
_NEVER = float("inf")
_WAITING = "it waits for the hub to confirm that all pods of its gang have the same entries"
_TOO_LATE = "it began to compile before all pods of its gang had the same entries"


class Moment(NamedTuple):
    """What is known about the container now."""

    expected: Identity
    actual: Identity | None
    """None until the container exists."""
    has_run_well: bool


@dataclass
class _Agreement:
    is_warm: bool
    parts: Wanted
    newest: float
    """The newest `learned_at` in the cache at that time."""


class Delivering:
    def __init__(self, receiving: Receiving, hub: HubClient, vote: Vote | None, has_ranks: bool) -> None:
        """`vote` is set for a container of a gang. `has_ranks` is also True for one with several GPUs."""
        self.receiving, self._hub, self._vote, self._has_ranks = receiving, hub, vote, has_ranks
        self.is_prepared = False
        self.nearest: Nearest | None = None
        self._missed: set[Part] = set()
        self._older: set[Part] = set()
        """The parts that the cache had learned before the pod started."""
        self._agreement: _Agreement | None = None
        self._has_revealed = self._has_compared = False
        self._why_waiting: str | None = None

    def end_run(self) -> None:
        """A container that is restarted has its files already, so it no longer waits for its gang."""
        self._vote, self._agreement = None, self._agreement if self._agreement and not self._agreement.is_warm else None
        self._has_revealed, self._has_compared, self._why_waiting = False, False, None

    @property
    def why_cold(self) -> str | None:
        if problem := next(iter(self.receiving.problems.values()), None):
            return str(problem)
        if self._agreement and not self._agreement.is_warm and self._agreement.parts:
            return "not all pods of its gang could get the same entries in time, and ranks hang if only some hit"
        if self._why_waiting:
            return self._why_waiting
        if trees := ", ".join(sorted({part.place.tree for part in self._missed & self._older})):
            return f"it began to write to {trees} before the node had the learned entries"
        return None

    async def step(self, hub_sync: HubSync, moment: Moment) -> float:
        """Returns the seconds until the next step, if nothing changes."""
        receiving, delivery = self.receiving, hub_sync.delivery
        everything = receiving.wanted(delivery, moment.expected, moment.actual)
        wanted = {part: some for part, some in self._as_agreed(everything).items() if self._is_open(part, moment)}
        if self._has_revealed:  # Such as what the container has itself taught, which is not worth a copy.
            await self._note_missed(
                [part for part in _of_workload(wanted) if not receiving.is_ready(part, wanted[part])], moment
            )
            wanted = {part: some for part, some in wanted.items() if self._is_open(part, moment)}
        self._older = {part for part, some in everything.items() if some[-1].learned_at * 1e9 < part.place.since_ns}
        await receiving.stage(delivery, wanted, hub_sync.learned.deny)
        self.is_prepared = all(part in receiving.problems or receiving.is_ready(part, wanted[part]) for part in wanted)
        if moment.actual:
            kernels = [part for part in receiving.staged if part.scope not in WORKLOAD_SCOPES]
            await receiving.reveal(kernels, is_late=self._has_revealed)
        pause = _RETRY_SECONDS if receiving.problems else _NEVER
        if self._vote and not self._agreement:
            pause = min(pause, await self._ask_gang(hub_sync, self._vote, _of_workload(wanted)))
        if moment.actual:
            if not self._vote or (self._agreement and self._agreement.is_warm):
                staged = [part for part in receiving.staged if part.scope in WORKLOAD_SCOPES]
                await self._note_missed(staged, moment)
                in_time = [part for part in staged if part not in self._missed]
                await receiving.reveal(in_time, is_late=self._has_revealed)
            self._has_revealed = True
            if hub_sync.learned.segments and not (self._has_compared or _of_workload(everything)):
                pause = min(pause, await self._compare(hub_sync, moment.actual))
        return pause

    def _is_open(self, part: Part, moment: Moment) -> bool:
        if part.scope not in WORKLOAD_SCOPES:
            return True
        if self._agreement and not self._agreement.is_warm:
            return False
        is_first = not self.receiving.has_received(part) and part not in self._missed
        return is_first or self._may_add_to(part, moment.has_run_well)

    def _may_add_to(self, part: Part, has_run_well: bool) -> bool:
        return has_run_well and part.scope == "workload" and not self._has_ranks

    def _as_agreed(self, wanted: Wanted) -> Wanted:
        """What the cache learns after a gang has agreed must not reach only the pods that start later."""
        if not (agreed := self._agreement):
            return wanted
        kept = {part: some for part, some in wanted.items() if part.scope not in WORKLOAD_SCOPES}
        for part, segments in _of_workload(wanted).items():
            if part in agreed.parts and agreed.parts[part][0].environment == segments[0].environment:
                kept[part] = agreed.parts[part]
            elif all(each.learned_at <= agreed.newest for each in segments) and agreed.is_warm:
                self._agreement = None  # The container is not what its spec suggested.
                return wanted
        return kept

    async def _note_missed(self, parts: list[Part], moment: Moment) -> None:
        self._missed.difference_update(parts)
        if closing := {part for part in parts if not self._may_add_to(part, moment.has_run_well)}:
            self._missed |= closing & await in_thread(_written_parts, {part.place for part in closing})

    async def _ask_gang(self, hub_sync: HubSync, vote: Vote, wanted: Wanted) -> float:
        receiving, state = self.receiving, None
        if all(receiving.is_ready(part, segments) for part, segments in wanted.items()):
            state = hashed(sorted(each.digest for segments in wanted.values() for each in segments)) if wanted else ""
        written = await in_thread(_written_parts, set(receiving.places))
        is_too_late = any(part.scope in WORKLOAD_SCOPES for part in written) or any(
            isinstance(problem, NoRoom) for problem in receiving.problems.values()
        )
        vote, is_warm = vote.model_copy(update={"state": state, "is_too_late": is_too_late}), None
        with contextlib.suppress(TkmError, TimeoutError):
            async with asyncio.timeout(_HUB_SECONDS):
                is_warm = (await self._hub.vote(hub_sync.delivery, vote)).is_warm
        self._why_waiting = (_TOO_LATE if is_too_late else _WAITING) if is_warm is None and wanted else None
        if is_warm is None:
            return _RETRY_SECONDS if is_too_late else VOTE_SECONDS
        newest = max((each.learned_at for each in hub_sync.learned.segments), default=0)
        self._agreement = _Agreement(is_warm, wanted, newest)
        return 0

    async def _compare(self, hub_sync: HubSync, actual: Identity) -> float:
        asked = Comparison(epoch=hub_sync.learned.epoch, factors=actual.factors)
        with contextlib.suppress(TkmError, TimeoutError):
            async with asyncio.timeout(_HUB_SECONDS):
                nearest = (await self._hub.compare(hub_sync.delivery, asked)).nearest
            self.nearest, self._has_compared = nearest if nearest and nearest.differences else None, True
        return _NEVER if self._has_compared else 10 * _RETRY_SECONDS


def _of_workload(wanted: Wanted) -> Wanted:
    return {part: segments for part, segments in wanted.items() if part.scope in WORKLOAD_SCOPES}


def _written_parts(places: set[Place]) -> set[Part]:
    return {Part(place, scope) for place in places for scope in place.written_scopes()}
