"""Prepares a container's trees for its next run. All I/O blocks.

A volume outlives a crash, which a compiler's usual directory does not.
"""

import os
from collections.abc import Callable, Collection, Sequence

from tkm.agent.learning.places import Place
from tkm.agent.volumes.removal import remove_files
from tkm.caches.integrity import damage_beneath
from tkm.caches.learnable import SNAPSHOT, denials_of, is_lock


class Trees:
    def __init__(self, places: Sequence[Place], sub_paths: Collection[str]) -> None:
        self._places, self._sub_paths = places, sub_paths

    def remove(self, is_removed: Callable[[Place, str, os.stat_result], bool], before: float) -> int:
        """Only files from `before` are considered, since the next run may have begun."""

        def remove_in(place: Place) -> int:
            def is_chosen(path: str, status: os.stat_result) -> bool:
                return (status.st_ctime < before or not place.is_by_pod(status)) and is_removed(place, path, status)

            return remove_files(place.view, place.under, is_chosen, self._sub_paths)

        return sum(map(remove_in, self._places))

    def last_written_at(self) -> float:
        written = (files for place in self._places for files in place.written().files.values())
        return max((status.st_ctime for files in written for status in files.values()), default=0)

    def remove_leftovers(self, deny: Collection[str], withdrawn: Collection[tuple[Place, str]], before: float) -> None:
        """Removes stale locks, half-written files and entries, and what the cache has withdrawn."""
        broken, damaged = set(withdrawn), set[tuple[Place, str]]()
        written = {place: place.written() for place in self._places}
        for place, listed in written.items():
            for key, files in listed.files.items():
                bad = {(place, path) for path in files if damage_beneath(place.view, place.in_volume(path))}
                damaged |= bad
                if key != SNAPSHOT and key not in files:
                    # vLLM goes on from a model's finished parts, but DeepGEMM aborts on half of a kernel.
                    whole = place.all_below(key).files[key]
                    broken |= {(place, key)} if bad or not place.layout.is_complete(whole) else set()

        def is_leftover(place: Place, path: str, _: os.stat_result) -> bool:
            is_gone = (place, path) in damaged or (place, place.layout.key_of(path)) in broken
            return is_gone or is_lock(path.rpartition("/")[2]) or bool(denials_of(path, deny))

        if broken or damaged or deny or any(listed.locks for listed in written.values()):
            self.remove(is_leftover, before)
