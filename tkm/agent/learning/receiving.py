"""Copies learned entries into one container's trees.

A container's image is known only once the container exists. So the entries that it is likely to get are copied into a
hidden directory of its volume beforehand, and renamed into place when they have turned out to be right.
"""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tkm._common.errors import TkmError
from tkm._common.files import bytes_until_eviction
from tkm._common.threads import in_thread
from tkm.agent.learning.identity import Identity
from tkm.agent.learning.places import Place
from tkm.agent.pull.puller import Puller
from tkm.agent.pull.tree_ref import ref_of_segment
from tkm.agent.store.capacity import spare_bytes
from tkm.agent.store.store import TreeStore
from tkm.agent.store.tree import StoredTree, View
from tkm.agent.volumes.copier import Copier, discard_staged
from tkm.agent.volumes.files import NoRoom
from tkm.agent.volumes.manager import VolumeManager
from tkm.agent.volumes.monitor import VolumeMonitor
from tkm.agent.volumes.record import Volume
from tkm.api.delivery import Segment
from tkm.api.delivery import TritonKernelCacheDelivery as Delivery
from tkm.caches.learnable import SCOPES, WORKLOAD_SCOPES, Scope, denials_of
from tkm.caches.origins import ORIGINS_FILE, Origin, read_origins


class Part(NamedTuple):
    """The entries of one scope in one tree."""

    place: Place
    scope: Scope

    @property
    def name(self) -> str:
        return f"{self.place.tree}-{self.scope}"

    @property
    def staging(self) -> str:
        return f".tkm-staged-{self.name}"


Wanted = Mapping[Part, Sequence[Segment]]


@dataclass
class _Staged:
    segments: Sequence[Segment]
    copier: Copier
    layers: dict[str, list[Path]]
    """The store's directories for each segment, by its digest."""
    origins: dict[str, Origin]
    size: int = 0


@dataclass
class _Received:
    layers: dict[str, list[Path]] = field(default_factory=dict)
    entries: int = 0


class Receiving:
    def __init__(
        self,
        places: Sequence[Place],
        teacher: str,
        store: TreeStore,
        puller: Puller,
        volumes: VolumeManager,
        monitor: VolumeMonitor,
    ) -> None:
        """`teacher` is how the origins of entries name this container."""
        self.places, self._teacher = places, teacher
        self._store, self._puller, self._volumes, self._monitor = store, puller, volumes, monitor
        self.given: dict[tuple[Place, str], Origin] = {}
        """The version of each entry that the container was given."""
        self.teachers: set[str] = set()
        """Some of the pods that taught those entries."""
        self.problems: dict[Part, TkmError] = {}
        self._since = time.time()
        """What the container compiled before this time may have been removed since."""
        self._staged: dict[Part, _Staged] = {}
        self._received: dict[Part, _Received] = {}

    def cache_image_of(self, place: Place) -> str | None:
        volume = self._volume(place)
        return volume.digest if place.tree in (volume.tree, *volume.trees) else None

    def wanted(self, delivery: Delivery, expected: Identity, actual: Identity | None) -> Wanted:
        """Returns the segments for each part. Without `actual`, they are those of the last such pod that taught."""
        by_part = defaultdict[tuple[str, Scope | None], list[Segment]](list)
        segments = delivery.spec.learned.segments if delivery.spec.learned else ()
        for segment in sorted(segments, key=lambda each: (-each.learned_at, each.digest)):
            if not segment.lost_at or self._store.get(ref_of_segment(delivery, segment).key):
                by_part[segment.variant.tree.name, segment.scope].append(segment)
        wanted = {}
        for part in (Part(place, scope) for place in self.places for scope in SCOPES if (place.tree, scope) in by_part):
            offered, image = by_part[part.place.tree, part.scope], self.cache_image_of(part.place)
            hint = expected.environment(part.scope, image)
            likely = next((each.environment for each in offered if each.expected_for == hint), None)
            environment = actual.environment(part.scope, image) if actual else likely
            suited = [each for each in offered if each.environment == environment]
            # A snapshot that the hub has lost must not mix with one that was learned since.
            wanted[part] = suited[:1] if part.scope == "snapshot" else suited
        return {part: some for part, some in wanted.items() if some}

    def has_received(self, part: Part) -> bool:
        return part in self._received

    def is_ready(self, part: Part, segments: Sequence[Segment]) -> bool:
        """Returns whether all of these segments are staged, or already in the tree."""
        have = self._staged[part].layers if part in self._staged else self._received.get(part, _Received()).layers
        return have.keys() == {each.digest for each in segments}

    @property
    def staged(self) -> list[Part]:
        return list(self._staged)

    async def stage(self, delivery: Delivery, wanted: Wanted, deny: Collection[str]) -> None:
        """Stages each part whose segments the node holds, and starts to pull the others. It waits for no pull."""
        for part in [part for part in self._staged if not (part in wanted and self.is_ready(part, wanted[part]))]:
            await self._discard(part)
        self.problems = {part: problem for part, problem in self.problems.items() if part in wanted}
        for part, segments in wanted.items():
            if not self.is_ready(part, segments):
                try:
                    await self._stage(delivery, part, segments, deny)
                except TkmError as error:
                    self.problems[part] = error

    async def _stage(self, delivery: Delivery, part: Part, segments: Sequence[Segment], deny: Collection[str]) -> None:
        refs = [ref_of_segment(delivery, segment) for segment in segments]
        for ref in refs:
            self._puller.prefetch(ref)
        if error := next(filter(None, (self._puller.state_of(ref).error for ref in refs)), None):
            raise error
        if len(trees := list(filter(None, (self._store.get(ref.key) for ref in refs)))) < len(refs):
            return
        earlier = self._received.get(part, _Received()).layers
        with self._store.pinned([ref.key for ref in refs]):
            layers = {
                segment.digest: earlier[segment.digest]
                if segment.digest in earlier
                else await self._layers_of(part, tree)
                for segment, tree in zip(segments, trees, strict=True)
            }
            new = [layer for digest, some in layers.items() if digest not in earlier for layer in some]
            volume = self._volume(part.place)
            async with self._volumes.lock_of(volume.pod_uid) if volume.is_empty_dir else asyncio.Lock():
                async with self._volumes.turn_to_copy:
                    copier, origins = await in_thread(self._copy, part, volume, new, deny)
                self._staged[part] = _Staged(segments, copier, layers, origins, size := copier.size)
                await self._add_copied_bytes(part.place, size)
        self.problems.pop(part, None)

    async def _layers_of(self, part: Part, tree: StoredTree) -> list[Path]:
        """Returns none for kernels that the container has itself just compiled."""
        if part.scope not in WORKLOAD_SCOPES:
            origins = await in_thread(read_origins, tree.files)
            if all(each.teacher == self._teacher and each.written_at > self._since for each in origins.values()):
                return []
        view = View(part.place.location, part.place.under)
        return [await self._store.view(tree, view), *([] if view.stands_alone else [tree.files])]

    def _copy(
        self, part: Part, volume: Volume, layers: list[Path], deny: Collection[str]
    ) -> tuple[Copier, dict[str, Origin]]:
        """Writes through the pod's own view of the volume, because an overlay hides changes to its directories."""
        place, is_snapshot = part.place, part.scope == "snapshot"
        copier = Copier(layers, lambda path: path.endswith(ORIGINS_FILE) or bool(denials_of(path, deny)))
        origins = _origins_in(layers, place)
        if not is_snapshot:
            copier.leave_out_existing(volume.target)
            origins = {key: origin for key, origin in origins.items() if copier.has(place.in_volume(key))}
        room = spare_bytes(volume.target) // 2
        if volume.room_for_copies is not None:
            left_for_pod = volume.room_for_copies - self._monitor.bytes_used_by(volume)
            room = min(room, left_for_pod, bytes_until_eviction(volume.target))
        if copier.size > max(room, 0):
            raise NoRoom(
                f"the {copier.size / 2**20:.1f} MiB for {place.tree} would take more than half of the space that the "
                "pod may use: raise its limit of ephemeral storage"
            )
        copier.stage(volume.target, part.staging, None if is_snapshot else volume.handed_over_ns)
        return copier, origins

    async def reveal(self, parts: Sequence[Part], is_late: bool) -> None:
        """Renames staged parts into place. `is_late` means that the container may have missed them already."""
        for volume_id in dict.fromkeys(part.place.volume_id for part in parts):
            own = {part: self._staged.pop(part) for part in parts if part.place.volume_id == volume_id}
            adds_late = is_late and any(each.size for each in own.values())
            async with self._monitor.paused(volume_id, scan_first=adds_late):
                for part, staged in own.items():
                    if part.scope == "snapshot":
                        self._keep_times(part.place, staged.copier)
                await in_thread(_publish, own)
                for part, staged in own.items():
                    self._received[part] = _Received(
                        staged.layers, sum(each.entries for each in staged.segments if staged.layers[each.digest])
                    )
                    self.given |= {(part.place, key): origin for key, origin in staged.origins.items()}
                    self.teachers.update(
                        islice({each.pod for each in staged.origins.values()}, max(3 - len(self.teachers), 0))
                    )
                await self._record(volume_id)
            if any(each.size for each in own.values()):
                await self._monitor.watch_for_hits(volume_id)

    async def _discard(self, part: Part) -> None:
        staged = self._staged.pop(part)
        await in_thread(discard_staged, part.place.view, part.staging)
        await self._add_copied_bytes(part.place, -staged.size)

    async def adopt(self) -> None:
        """Finds out what an earlier agent gave the container."""
        for part in (Part(place, scope) for place in self.places for scope in SCOPES):
            if recorded := self._volume(part.place).learned_parts.get(part.name):
                layers = {digest: [self._store.root / each for each in some] for digest, some in recorded.items()}
                every = [layer for some in layers.values() for layer in some]
                origins = await in_thread(_origins_in, every, part.place)
                self._received[part] = _Received(layers, len(origins))
                self.given |= {(part.place, key): origin for key, origin in origins.items()}
                if part.scope == "snapshot":
                    self._keep_times(part.place, await in_thread(Copier, every))

    def _keep_times(self, place: Place, snapshot: Copier) -> None:
        place.kept_times |= snapshot.times
        self._monitor.keep_times(place.volume_id, snapshot.times)

    async def published_origins(self, delivery: Delivery, wanted: Wanted) -> dict[tuple[Place, str], Origin] | None:
        """Returns the origin of each entry in `wanted`, or None if the node does not hold them all yet."""
        published = dict[tuple[Place, str], Origin]()
        for part, segment in ((part, segment) for part, segments in wanted.items() for segment in segments):
            if (tree := self._store.get(ref_of_segment(delivery, segment).key)) is None:
                return None
            origins = await in_thread(read_origins, tree.files)
            published |= {(part.place, key): origin for key, origin in origins.items()}
        return published

    async def forget(self, is_gone: Callable[[Place, str], bool]) -> None:
        """Called after entries were removed from the volumes, so that the parts are delivered again."""
        self.given = {where: origin for where, origin in self.given.items() if not is_gone(*where)}
        self._received, self._since = {}, time.time()
        for part in self.staged:
            await self._discard(part)
        for volume_id in {place.volume_id for place in self.places}:
            if not any(place.volume_id == volume_id for place, _ in self.given):
                await self._volumes.update(
                    volume_id, learned_layers=(), learned_parts={}, learned_entries=0, copied_bytes=0
                )

    async def restore_image(self, volumes: Sequence[Volume]) -> None:
        """Copies the files of the cache's image back, after they were removed from the volumes."""
        for volume in (each for each in volumes if each.layers):
            copier = await in_thread(Copier, [self._store.root / each for each in volume.layers])
            async with self._volumes.turn_to_copy:
                await in_thread(copier.copy_into, volume.target, volume.handed_over_ns)

    async def _record(self, volume_id: str) -> None:
        root = self._store.root
        own = {part: received for part, received in self._received.items() if part.place.volume_id == volume_id}
        parts = {
            part.name: {
                digest: tuple(str(each.relative_to(root)) for each in some) for digest, some in received.layers.items()
            }
            for part, received in own.items()
        }
        layers = tuple(layer for segments in parts.values() for some in segments.values() for layer in some)
        volume, now = self._volume(next(iter(own)).place), time.time()
        copied_at = {layer: at for layer, at in volume.copied_at.items() if layer in (*volume.layers, *layers)}
        await self._volumes.update(
            volume_id,
            learned_layers=layers,
            learned_parts=parts,
            learned_entries=sum(received.entries for received in own.values()),
            copied_at=dict.fromkeys(layers, now) | copied_at,
            filled_at=volume.filled_at or (now if layers else None),
        )

    async def _add_copied_bytes(self, place: Place, size: int) -> None:
        if size:
            await self._volumes.update(place.volume_id, copied_bytes=max(self._volume(place).copied_bytes + size, 0))

    def _volume(self, place: Place) -> Volume:
        volume = self._volumes.get(place.volume_id)
        assert volume is not None
        return volume


def _origins_in(layers: Sequence[Path], place: Place) -> dict[str, Origin]:
    return {key: each for layer in reversed(layers) for key, each in read_origins(layer / place.under).items()}


def _publish(staged: Mapping[Part, _Staged]) -> None:
    for part, each in staged.items():
        whole = {part.place.in_volume(key) for key in each.origins}
        with contextlib.suppress(FileNotFoundError):  # The pod has cleared its cache, or has ended.
            each.copier.publish(part.place.view, part.staging, whole.__contains__, replace=part.scope == "snapshot")
