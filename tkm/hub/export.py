"""Flattens one workload's segments into an ordinary cache image, which the operator pushes to `learn.output`."""

import contextlib
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from tkm._common.files import remove_tree
from tkm._common.rates import TokenBucket
from tkm._common.threads import in_thread
from tkm.api.hub import Partition
from tkm.api.learning import LearningSpec
from tkm.caches.kind import BadCache
from tkm.caches.kinds import CacheTable
from tkm.caches.known import HEADERS
from tkm.caches.local import LocalTree, Source, read_trees
from tkm.caches.targets import Target, cpu_target
from tkm.hub.places import InDirectory
from tkm.hub.store import CacheStore
from tkm.images.delta import Base
from tkm.images.fetch import Fetcher
from tkm.images.push import Packing, push_index, push_trees, trees_in
from tkm.learned.choice import latest_workloads, segments_for
from tkm.learned.image import SegmentRecord

_NEVER = float("inf")


@dataclass
class _Export:
    pacing: TokenBucket = field(default_factory=lambda: TokenBucket(per_second=1 / 300, burst=3))
    digest: str | None = None
    entries: set[tuple[Partition, str, str]] = field(default_factory=set)
    places: list[InDirectory] = field(default_factory=list)
    """The last two, since the operator may still be copying the earlier one."""

    async def as_base(self) -> Base | None:
        """Returns its large trees, so that the next export adds only what is new to them."""
        if not self.digest:
            return None
        layout = await self.places[-1].open()
        trees = await trees_in(layout, await layout.manifest(self.digest))
        return Base(layout, [each for each in trees if each.listing], is_implicit=True)


class Exports:
    def __init__(self, table: CacheTable) -> None:
        self._table = table
        self._exports = defaultdict[str, _Export](_Export)

    def places_of(self, spec: LearningSpec) -> list[InDirectory]:
        return self._exports[spec.store_name].places if spec.store_name in self._exports else []

    def forget_all_but(self, names: Collection[str]) -> None:
        for name in self._exports.keys() - names:
            del self._exports[name]

    async def update(self, spec: LearningSpec, store: CacheStore) -> tuple[str | None, float]:
        """Returns the digest of the latest export, and the seconds until one that is needed may be made."""
        if not spec.export:
            for place in self._exports.pop(spec.store_name, _Export()).places:
                await place.remove()
            return None, _NEVER
        last, records = self._exports[spec.store_name], segments_for(store.stored, latest_workloads(store.stored))
        entries = {(each.partition, key, entry.version) for each in records for key, entry in each.entries.items()}
        # A hub that has only just lost its data has withdrawn nothing.
        if (last.digest and entries == last.entries) or (store.lost and not entries):
            return last.digest, _NEVER
        # Code that was withdrawn or replaced must not be served for another five minutes.
        if last.digest and last.entries <= entries and (wait := last.pacing.take()):
            return last.digest, wait
        place, unpacked = InDirectory(store.new_file()), store.new_file()
        try:
            base = await last.as_base() if last.entries <= entries else None
            last.digest, last.entries = await self._write(store, records, unpacked, place, base), entries
        except BaseException:
            await place.remove()
            raise
        finally:
            await in_thread(remove_tree, unpacked)
        last.places.append(place)
        if len(last.places) > 2:
            await last.places.pop(0).remove()
        return last.digest, _NEVER

    async def _write(
        self, store: CacheStore, records: list[SegmentRecord], scratch: Path, place: InDirectory, base: Base | None
    ) -> str:
        """With nothing to export, the image is empty, so that its tag stops serving what was withdrawn."""
        groups = defaultdict[tuple[str, Target], list[SegmentRecord]](list)
        for record in records:
            groups[record.partition.tree, record.partition.target].append(record)
        fetcher, layout, packed = Fetcher(await store.place.open()), await place.open(), {}
        for number, ((name, target), group) in enumerate(groups.items()):
            tree, taught = group[-1].tree.tree, group[-1].source
            location = taught.location if taught else None
            source = Source(name, self._table.kind_of(name), tree.env, scratch / str(number), location)
            source.root.mkdir(parents=True)
            layers = tuple(layer for record in group for layer in record.files.layers)
            await fetcher.fetch(replace(group[-1].files, layers=layers, tree=replace(tree, kind="opaque")), source.root)
            seconds = {key: entry.seconds for record in group for key, entry in record.entries.items()}
            for local in await in_thread(_read, source, target):
                (each,) = await push_trees(layout, [local], Packing(built_for=tree.built_for, base=base))
                kernels = (entry.files[0].partition("/")[0] for entry in local.entries if entry.role == "kernel")
                milliseconds = round(1000 * sum(seconds.get(key, 0) for key in kernels)) or None
                packed[name, local.target] = replace(each, tree=replace(each.tree, kernel_milliseconds=milliseconds))
        return (await push_index(layout, list(packed.values()))).digest


def _read(source: Source, target: Target) -> list[LocalTree]:
    if source.name == HEADERS:  # A push refuses a cache that has only these.
        return [LocalTree(source, cpu_target(target.cpu_arch or target.arch), source.kind.scan(source.root).entries)]
    with contextlib.suppress(BadCache):  # For example, it has only Triton's launchers and no kernel.
        return read_trees([source], [], target)
    return []
