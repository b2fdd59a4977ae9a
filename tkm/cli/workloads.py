"""`tkm workloads`, and the same table for `tkm inspect`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tkm.api.cache import Savings
from tkm.api.learning import LearnedWorkload
from tkm.cli import output
from tkm.cli.cluster import connected
from tkm.cli.learned import learning_cache
from tkm.cli.session import Session
from tkm.learned.choice import UNKNOWN_WORKLOAD
from tkm.learned.image import SegmentRecord, usage_in
from tkm.learned.usage import Usage
from tkm.learned.workloads import by_workload, summarise
from tkm.oci.manifests import RawManifest


async def run(
    session: Session, cache: str, namespace: str | None, kubeconfig: Path | None, context: str | None
) -> None:
    async with connected(kubeconfig, context) as client:
        found, learned = await learning_cache(client, cache, namespace)
    saved = ((found.status and found.status.savings) or Savings()).seconds_by_workload
    if session.wants_json:
        output.json(
            {"workloads": [each.to_json() | {"savedSeconds": saved.get(each.id, 0)} for each in learned.workloads]}
        )
    else:
        _show(learned.workloads, saved)
    output.note([f"more entries wait: {learned.waiting}"] if learned.waiting else [])


def show_image_workloads(session: Session, index: RawManifest, records: Sequence[SegmentRecord]) -> None:
    def contents(own: Sequence[SegmentRecord]) -> list[dict[str, object]]:
        return [
            {"tree": record.partition.tree, "key": key, "pod": entry.pod, "bytes": entry.size, "seconds": entry.seconds}
            for record in own
            for key, entry in sorted(record.entries.items())
        ]

    workloads, groups = summarise(records, Usage.decode(usage_in(index))), by_workload(records)
    if session.wants_json:
        listed = [each.to_json() | {"contents": contents(groups[each.id])} for each in workloads]
        output.json({"digest": index.digest, "workloads": listed})
    else:
        _show(workloads, None)


def _show(workloads: Sequence[LearnedWorkload], saved: Mapping[str, float] | None) -> None:
    header = [
        "WORKLOAD",
        "TAUGHT BY",
        "IMAGE",
        "TARGET",
        "COMPILERS",
        "ENTRIES",
        "SIZE",
        "LAST USED",
        "COMPILE SECONDS",
    ]
    rows = [
        [
            *(each.id, each.pod, each.image.partition("@")[0], each.target, ",".join(each.trees), each.entries),
            *(output.size(each.bytes), f"{each.last_used:%Y-%m-%dT%H:%MZ}", f"{each.seconds:.1f}"),
            *([] if saved is None else [f"{saved.get(each.id, 0):.1f}"]),
        ]
        for each in workloads
    ]
    output.table(header if saved is None else [*header, "SECONDS SAVED"], rows)
    if any(each.id == UNKNOWN_WORKLOAD for each in workloads):
        output.note(["no pod gets the entries of an unknown workload, which an earlier release learned"])
