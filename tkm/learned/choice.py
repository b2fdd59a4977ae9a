"""Picks the segments that may lie in one directory, which are those that one workload would get."""

from collections.abc import Iterable

from tkm.api.hub import Source
from tkm.caches.learnable import WORKLOAD_SCOPES
from tkm.caches.targets import Target
from tkm.learned.image import SegmentRecord

UNKNOWN_WORKLOAD = "unknown"
"""Stands for the workload of entries that were learned before TKM told workloads apart."""


def workload_of(record: SegmentRecord) -> str | None:
    return record.source.workload if record.source else None


def segments_for(records: Iterable[SegmentRecord], workloads: dict[Target, str | None]) -> list[SegmentRecord]:
    """Returns the segments of each target's workload, oldest first."""
    oldest_first = sorted(records, key=lambda record: record.learned_at)
    sources = {workload_of(record): record.source for record in oldest_first}
    suited = [
        record
        for record in oldest_first
        if record.partition.target in workloads and is_for(record, sources[workloads[record.partition.target]])
    ]
    environments = {_slot(record): record.partition.environment for record in suited}
    return [record for record in suited if record.partition.environment == environments[_slot(record)]]


def latest_workloads(records: Iterable[SegmentRecord]) -> dict[Target, str | None]:
    """Returns the workload that taught most recently for each target."""
    return {each.partition.target: workload_of(each) for each in sorted(records, key=lambda each: each.learned_at)}


def is_for(record: SegmentRecord, workload: Source | None) -> bool:
    if record.source is None or workload is None:
        return record.source is workload
    if record.partition.scope in WORKLOAD_SCOPES:
        return record.source.workload == workload.workload
    return record.source.image.rpartition("@")[2] == workload.image.rpartition("@")[2] and (
        record.source.factors.get("code") == workload.factors.get("code")
    )


def _slot(record: SegmentRecord) -> tuple[str, Target, str | None]:
    return record.partition.tree, record.partition.target, record.partition.scope
