"""Counts the nodes that one cache selects. A node's change costs the same in a fleet of any size."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from tkm.api.node_status import CacheOnNode, NodeReport

NODES_NAMED = 3


class NodeFacts(NamedTuple):
    """A node of the fleet."""

    labels: Mapping[str, str]
    report: NodeReport | None
    """It is None unless the node runs a live agent."""


class Sample(NamedTuple):
    size: int
    """The number of nodes that the sample stands for."""
    states: Mapping[str, CacheOnNode]
    """The states of the first `NODES_NAMED` nodes for each reason, by node name."""


class _Group(NamedTuple):
    digest: str
    state: str
    reason: str | None
    has_gpus: bool


class NodeTally:
    def __init__(self, delivery: str, selector: Mapping[str, str], members: Mapping[str, NodeFacts]) -> None:
        """`members` is read later too. Whoever changes it must call `update`."""
        self.selector, self._delivery, self._members = selector, delivery, members
        self.selected = self.live = 0
        self._groups = defaultdict[_Group, list[str]](list)
        """The sorted names of the nodes in each group."""
        self._gaps = Counter[tuple[str, str, str]]()
        for name in sorted(members):
            self.update(name, None, members[name])

    def update(self, name: str, old: NodeFacts | None, new: NodeFacts | None) -> None:
        for member, step in ((old, -1), (new, 1)):
            if member and self.selector.items() <= member.labels.items():
                self.selected += step
                if member.report:
                    self.live += step
                    self._count(name, member.report, step)

    def count(self, digest: str | None, state: str) -> int:
        return sum(len(names) for group, names in self._groups.items() if group[:2] == (digest, state))

    def sample(self, digest: str | None, state: str, *, only_with_gpus: bool = False) -> Sample:
        groups = [
            names
            for group, names in self._groups.items()
            if group[:2] == (digest, state) and (group.has_gpus or not only_with_gpus)
        ]
        reports = {name: self._members[name].report for names in groups for name in names[:NODES_NAMED]}
        states = {name: report.caches[self._delivery] for name, report in reports.items() if report}
        return Sample(sum(map(len, groups)), states)

    def gaps(self, digest: str | None) -> list[tuple[str, str, int]]:
        """Returns each GPU that only an older revision fits, with that revision and the number of nodes."""
        return sorted((gpu, older, nodes) for (of, gpu, older), nodes in self._gaps.items() if of == digest)

    def _count(self, name: str, report: NodeReport, step: int) -> None:
        if not (state := report.caches.get(self._delivery)):
            return
        group = _Group(state.digest, state.state, state.reason, bool(report.gpus or report.gpu_problem))
        names = self._groups[group]
        if step > 0:
            bisect.insort(names, name)
        else:
            del names[bisect.bisect_left(names, name)]
            if not names:
                del self._groups[group]
        for gpu, older in state.older_revisions.items():
            self._gaps += Counter({(state.digest, gpu, older): step})
