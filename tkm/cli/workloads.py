"""Lists what a cache has learned, by workload."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from tkm.cli import output
from tkm.cli.learned import UNKNOWN_WORKLOAD
from tkm.cli.session import Session
from tkm.learned.choice import workload_of
from tkm.learned.image import SegmentRecord, usage_in
from tkm.learned.usage import Usage
from tkm.oci.manifests import RawManifest


def show_workloads(session: Session, index: RawManifest, records: Sequence[SegmentRecord]) -> None:
    by_workload, usage = defaultdict[str, list[SegmentRecord]](list), Usage.decode(usage_in(index))
    for record in sorted(records, key=lambda each: each.learned_at):
        by_workload[workload_of(record) or UNKNOWN_WORKLOAD].append(record)
    workloads = sorted(
        (_summary(name, own, usage) for name, own in by_workload.items()),
        key=lambda each: each["lastUsed"],
        reverse=True,
    )
    if session.wants_json:
        output.json({"digest": index.digest, "workloads": workloads})
        return
    output.table(
        ("WORKLOAD", "TAUGHT BY", "IMAGE", "TARGET", "COMPILERS", "ENTRIES", "SIZE", "COMPILE TIME", "LAST USED"),
        (
            (
                *(
                    each["workload"],
                    each["pod"],
                    each["image"].partition("@")[0],
                    each["target"],
                    ",".join(each["trees"]),
                ),
                *(len(each["entries"]), output.size(each["size"]), f"{each['seconds']:.1f} s", each["lastUsed"]),
            )
            for each in workloads
        ),
    )
    if UNKNOWN_WORKLOAD in by_workload:
        output.note(["no pod gets the entries of an unknown workload, which an earlier release learned"])


def _summary(workload: str, records: Sequence[SegmentRecord], usage: Usage) -> dict[str, Any]:
    newest = max(records[-1].entries.values(), key=lambda each: each.learned_at)
    used_at = max(max(each.learned_at, usage.last_hit.get(each.partition.environment or "", 0)) for each in records)
    entries = [
        {"tree": record.partition.tree, "key": key, "scope": record.partition.scope, "pod": origin.pod}
        | {"size": origin.size, "seconds": origin.seconds}
        for record in records
        for key, origin in sorted(record.entries.items())
    ]
    return {
        "workload": workload,
        "pod": newest.pod,
        "image": newest.image,
        "target": str(records[-1].partition.target),
        "trees": sorted({each.partition.tree for each in records}),
        "size": sum(each.tree.tree.size for each in records),
        "seconds": round(sum(origin.seconds for each in records for origin in each.entries.values()), 2),
        "lastUsed": f"{datetime.fromtimestamp(used_at, UTC):%Y-%m-%dT%H:%M:%SZ}",
        "entries": entries,
    }
