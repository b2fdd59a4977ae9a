"""Decides whether a gang's pods start warm, so that either all do or none does. It does no I/O.

Ranks that compile together hang if only some of them hit. So an agent gives a pod its workload's entries only once
every pod of the gang has the same ones ready. If the hub is down, none gets them.
"""

from dataclasses import dataclass, field
from itertools import islice

from tkm.api.hub import Vote

_GONE_SECONDS = 30
"""A pod whose agent has stopped asking for this long has ended, or has lost its agent."""
_REMEMBERED_SECONDS, _MOST_GANGS = 7 * 86400, 10_000
_GATHERING_SECONDS = 1.0
"""A gang that states no size consists of the pods that are scheduled within this time of each other."""


@dataclass
class _Gang:
    waiting: dict[tuple[str, str], tuple[Vote, float]] = field(default_factory=dict)
    decided: dict[tuple[str, str], tuple[str | None, bool]] = field(default_factory=dict)
    """For each container, the state that it voted with, and the verdict on that."""
    was_complete: bool = False
    """True once all pods have voted. A pod that replaces one of them later cannot wait for the others."""
    joined_at: float = 0


class Gangs:
    def __init__(self) -> None:
        self._gangs: dict[tuple[str, str], _Gang] = {}

    def verdict(self, cache_uid: str, vote: Vote, now: float) -> bool | None:
        gang = self._gangs[cache_uid, vote.gang] = self._gangs.pop((cache_uid, vote.gang), _Gang())
        member = vote.pod, vote.container
        if gang.decided.get(member) not in ((vote.state, True), (vote.state, False), (None, False)):
            gang.decided.pop(member, None)
            gang.joined_at = gang.joined_at if member in gang.waiting else now
            gang.waiting = {key: each for key, each in gang.waiting.items() if now - each[1] < _GONE_SECONDS}
            gang.waiting[member] = vote, now
            if (is_warm := _decide(gang, vote.size, now)) is not None:
                gang.decided = dict(list(gang.decided.items())[-_MOST_GANGS:])
                gang.decided |= {key: (each.state, is_warm) for key, (each, _) in gang.waiting.items()}
                gang.waiting, gang.was_complete = {}, True
        self._forget_old(now)
        return gang.decided[member][1] if member in gang.decided else None

    def _forget_old(self, now: float) -> None:
        for key, gang in list(islice(self._gangs.items(), 2)):  # The one that was used least recently comes first.
            if len(self._gangs) > _MOST_GANGS or now - gang.joined_at > _REMEMBERED_SECONDS:
                del self._gangs[key]


def _decide(gang: _Gang, size: int | None, now: float) -> bool | None:
    votes = [vote for vote, _ in gang.waiting.values()]
    has_all = bool(size) and len({vote.pod for vote in votes}) >= (size or 0)
    # The pods of a new run come within moments of each other, whereas a replacement stays alone.
    may_grow = (size and not gang.was_complete) or now - gang.joined_at < _GATHERING_SECONDS * (5 if size else 1)
    if any(vote.is_too_late for vote in votes):
        return False if has_all or not may_grow else None
    if (may_grow and not has_all) or any(vote.state is None for vote in votes):
        return None
    if len({(vote.subject, vote.state) for vote in votes}) > len({vote.subject for vote in votes}):
        return None  # The cache has just changed, and some nodes have yet to see that.
    # A leader and its workers may have different specs, of which the cache knows only one.
    computing = [vote for vote in votes if vote.has_gpu] or votes
    return not size or {vote.pod for vote in computing if vote.state} in (set(), {vote.pod for vote in computing})
