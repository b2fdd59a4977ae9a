"""Sums up a learned image by the workloads that taught it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from tkm.api.learning import LearnedWorkload
from tkm.learned.choice import UNKNOWN_WORKLOAD, workload_of
from tkm.learned.image import SegmentRecord
from tkm.learned.usage import Usage


def by_workload(records: Iterable[SegmentRecord]) -> dict[str, list[SegmentRecord]]:
    groups = defaultdict[str, list[SegmentRecord]](list)
    for record in sorted(records, key=lambda each: each.learned_at):
        groups[workload_of(record) or UNKNOWN_WORKLOAD].append(record)
    return groups


def summarise(records: Iterable[SegmentRecord], usage: Usage) -> list[LearnedWorkload]:
    """The most recently used comes first."""
    summaries = (_summary(name, own, usage) for name, own in by_workload(records).items())
    return sorted(summaries, key=lambda each: (each.last_used, each.learned_at), reverse=True)


def _summary(workload: str, records: Sequence[SegmentRecord], usage: Usage) -> LearnedWorkload:
    newest = max(records[-1].entries.values(), key=lambda each: each.learned_at)
    used_at = max(max(each.learned_at, usage.last_hit.get(each.partition.environment or "", 0)) for each in records)
    return LearnedWorkload(
        id=workload,
        pod=newest.pod,
        image=newest.image,
        target=str(records[-1].partition.target),
        trees=tuple(sorted({each.partition.tree for each in records})),
        entries=sum(len(each.entries) for each in records),
        bytes=sum(each.tree.tree.size for each in records),
        seconds=round(sum(origin.seconds for each in records for origin in each.entries.values()), 2),
        learned_at=newest.learned_at,
        last_used=datetime.fromtimestamp(used_at // 60 * 60, UTC),
    )
