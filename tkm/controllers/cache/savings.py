"""Keeps each cache's running totals. They live in the cache's status, because a report is deleted with its pod."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Mapping

from tkm.api.cache import AnyCache, Savings
from tkm.api.names import delivery_name
from tkm.controllers.cache.usage import PartialReport
from tkm.informers import Change, Informer
from tkm.kube import Key

_TIMES = "seconds", "gpu_seconds", "compile_seconds", "compile_gpu_seconds"
_OWNERS_LISTED = 20


class SavingsLedger:
    """Only the leader adds to the totals. What agents report while there is no leader is not counted."""

    def __init__(self, reports: Informer[PartialReport]) -> None:
        self._reports = reports
        self._added = defaultdict[str, Counter[str]](Counter)
        """What has been reported since the total was last read, by the name of the Delivery."""
        self._totals: dict[Key, tuple[str, Savings]] = {}

    async def run(self) -> None:
        unsubscribe = self._reports.subscribe(self._on_change)
        self._added.clear()  # The reports that already exist are part of the recorded totals.
        try:
            await asyncio.Future()
        finally:
            unsubscribe()

    def total(self, cache: AnyCache) -> Savings:
        uid, total = self._totals.get(cache.key, ("", Savings()))
        if uid != cache.metadata.uid:
            total = (cache.status and cache.status.savings) or Savings()
        added = self._added.pop(delivery_name(cache.key), Counter())
        listed = [each.id for each in cache.status.learned.workloads] if cache.status and cache.status.learned else []
        by_workload = {each: total.seconds_by_workload.get(each, 0) + added[f"of {each}"] / 100 for each in listed}
        total = Savings(
            hits=max(total.hits + added["hits"], 0),
            misses=total.misses + added["misses"],
            seconds_by_workload={each: round(seconds, 2) for each, seconds in by_workload.items() if seconds > 0},
            compile_gpu_seconds_by_owner=_by_owner(total.compile_gpu_seconds_by_owner, added),
            **{name: max(round(getattr(total, name) + added[name] / 100, 2), 0) for name in _TIMES},
        )
        self._totals[cache.key] = cache.metadata.uid, total
        return total

    def forget(self, cache: Key) -> None:
        self._totals.pop(cache, None)
        self._added.pop(delivery_name(cache), None)

    def _on_change(self, change: Change[PartialReport]) -> None:
        for delivery in change.new.deliveries if change.new else ():
            # A hit is taken back if its entry is compiled again, so that the totals agree with the reports.
            self._added[delivery].update(new := _figures(change.new, delivery))
            self._added[delivery].subtract(old := _figures(change.old, delivery))
            self._added[delivery]["misses"] += max(old["misses"] - new["misses"], 0)


def _by_owner(before: Mapping[str, float], added: Counter[str]) -> dict[str, float]:
    """An owner that has just compiled stays, or a new one could never gain on those with a long past."""
    new = {name.removeprefix("by "): each / 100 for name, each in added.items() if name.startswith("by ") and each > 0}
    totals = {name: round(before.get(name, 0) + new.get(name, 0), 2) for name in {*before, *new}}
    ranked = sorted(totals, key=lambda name: (name not in new, -totals[name], name))
    return {name: totals[name] for name in ranked[:_OWNERS_LISTED]}


def _figures(report: PartialReport | None, delivery: str) -> Counter[str]:
    """Times are in hundredths of a second, so that they add up exactly."""
    volumes = [volume for volume in (report.status.volumes if report else ()) if volume.delivery == delivery]
    containers = [each for each in (report.status.containers if report else ()) if each.delivery == delivery]
    # A container that fails has saved nothing.
    used = volumes if not containers or any(each.has_run_well for each in containers) else []
    saved = round(100 * sum(volume.hits.seconds for volume in used))
    spent = [(sum(volume.compilations.seconds.values()), volume.gpus) for volume in volumes]
    spent_on_gpus = round(100 * sum(seconds * gpus for seconds, gpus in spent))
    return Counter(
        **{f"by {each.owner}": spent_on_gpus for each in containers[:1] if each.owner},
        **{f"of {each.workload}": saved for each in containers[:1]},
        hits=sum(volume.hits.count for volume in used),
        misses=sum(volume.compilations.compiled for volume in volumes),
        seconds=saved,
        gpu_seconds=round(100 * sum(volume.hits.gpu_seconds for volume in used)),
        compile_seconds=round(100 * sum(seconds for seconds, _ in spent)),
        compile_gpu_seconds=spent_on_gpus,
    )
