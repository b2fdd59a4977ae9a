"""Spaces out the writes that a changing fleet causes, so that their cost does not grow with it. It does no I/O."""

from collections import OrderedDict

from tkm.kube import Key

_STATUS_WRITES_PER_SECOND, _LONGEST_PAUSE = 10, 10.0


class StatusPacer:
    """A node that joins changes the counts of every cache. The more caches change, the less often each is written."""

    def __init__(self) -> None:
        self._written_at = OrderedDict[Key, float]()

    def wait(self, cache: Key, now: float) -> float:
        """Returns the seconds until the cache's status may be written again."""
        while self._written_at and next(iter(self._written_at.values())) <= now - _LONGEST_PAUSE:
            self._written_at.popitem(last=False)
        if cache not in self._written_at or len(self._written_at) <= _STATUS_WRITES_PER_SECOND:
            return 0
        pause = min(len(self._written_at) / _STATUS_WRITES_PER_SECOND, _LONGEST_PAUSE)
        return max(0, self._written_at[cache] + pause - now)

    def record(self, cache: Key, now: float) -> None:
        self._written_at[cache] = now
        self._written_at.move_to_end(cache)
