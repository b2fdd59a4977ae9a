"""Finds the compilers' work in a volume that holds several trees, each in a directory named after the tree."""

from collections.abc import Mapping

from tkm.caches.kind import UNDECIDED, Kind, Work, WorkFinder


class SharedVolume(WorkFinder):
    def __init__(self, kinds: Mapping[str, Kind]) -> None:
        self._kinds = kinds

    def work_behind(self, path: str) -> Work | None:
        tree, _, within = path.partition("/")
        if tree not in self._kinds:
            return Work(UNDECIDED, path)
        work = self._kinds[tree].work_behind(within)
        return work and work._replace(tree=tree)

    def is_bundle(self, path: str) -> bool:
        tree, _, within = path.partition("/")
        return tree in self._kinds and self._kinds[tree].is_bundle(within)

    def is_saved_graph(self, path: str) -> bool:
        tree, _, within = path.partition("/")
        return tree in self._kinds and self._kinds[tree].is_saved_graph(within)
