"""Keeps each cache's running totals. They live in the cache's status, because a report is deleted with its pod."""

import asyncio
from collections import Counter, defaultdict

from tkm.api.cache import AnyCache, Savings
from tkm.api.names import delivery_name
from tkm.controllers.cache.usage import PartialReport
from tkm.informers import Change, Informer
from tkm.kube import Key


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
        total = Savings(
            hits=total.hits + added["hits"],
            misses=total.misses + added["misses"],
            gpu_seconds=round(total.gpu_seconds + added["centiseconds"] / 100, 2),
        )
        self._totals[cache.key] = cache.metadata.uid, total
        return total

    def forget(self, cache: Key) -> None:
        self._totals.pop(cache, None)
        self._added.pop(delivery_name(cache), None)

    def _on_change(self, change: Change[PartialReport]) -> None:
        for delivery in change.new.deliveries if change.new else ():
            self._added[delivery] += _figures(change.new, delivery) - _figures(change.old, delivery)


def _figures(report: PartialReport | None, delivery: str) -> Counter[str]:
    volumes = [volume for volume in (report.status.volumes if report else ()) if volume.delivery == delivery]
    containers = report.status.containers if report else ()
    # A container that fails has saved nothing, and a total cannot be taken back.
    used = volumes if not containers or any(each.has_run_well for each in containers) else []
    return Counter(
        hits=sum(volume.hits.count for volume in used),
        misses=sum(volume.compilations.compiled for volume in volumes),
        centiseconds=round(100 * sum(volume.hits.gpu_seconds for volume in used)),
    )
