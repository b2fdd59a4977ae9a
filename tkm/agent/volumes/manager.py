"""Publishes and unpublishes volumes. A volume is warm if the cache can be served, and otherwise empty."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine
from enum import Enum, auto
from pathlib import Path
from typing import Any, Protocol
from weakref import WeakValueDictionary

from tkm._common.errors import TkmError
from tkm._common.files import remove_tree
from tkm._common.threads import in_thread
from tkm._common.waiting import cancel_all
from tkm.agent.linux import boot_id
from tkm.agent.metrics import AgentMetrics
from tkm.agent.pull.puller import StoreFailed
from tkm.agent.volumes.content import Content, ContentResolver, StillPulling, StillWaiting, WaitBudget
from tkm.agent.volumes.files import VolumeFiles
from tkm.agent.volumes.mode import Modes, Source
from tkm.agent.volumes.monitor import VolumeMonitor
from tkm.agent.volumes.record import Volume
from tkm.agent.volumes.request import VolumeRequest
from tkm.caches.relocate import other_path_warning
from tkm.images.choose import NoFit, NoSuchTree
from tkm.kube import Logger
from tkm.runtime import Recorder

_MAX_CALL_SECONDS = 100.0
"""The kubelet times a call out after two minutes."""

_log = Logger("tkm.agent")


class Busy(TkmError):
    """Another call for the volume is running."""


class Mismatch(TkmError):
    """The volume exists with other attributes."""


class PublishedElsewhere(TkmError):
    """The volume exists at another path."""


class RetryLater(TkmError):
    """The pod asked to wait for the cache rather than start cold, so the kubelet should call again."""


class Outcome(Enum):
    """What happens to a volume that could not be published warm."""

    ABSENT = auto()
    """The volume is empty and gets no warning, because it is optional and the image has no such tree."""
    WAIT_FOR_REQUIRED = auto()
    """The kubelet retries for as long as the failure lasts, because the cache is required."""
    WAIT_FOR_TIMEOUT = auto()
    """The kubelet retries, because the pull or the GPU driver is not ready and waitTimeout has not passed."""
    COLD = auto()
    """The volume is empty, and the pod gets a ColdStart Event."""


class VolumeObserver(Protocol):
    async def published(self, volume_id: str, wait: float) -> None:
        """Called before the pod is told that its volume is ready. It may hold the pod up for `wait` seconds."""

    async def releasing(self, volume_id: str, is_final: bool) -> None:
        """Called while the volume's files still exist. Afterwards, the observer must not touch the volume.

        Unless `is_final`, the volume is about to be published again.
        """


class VolumeManager:
    def __init__(
        self,
        files: VolumeFiles,
        modes: Modes,
        resolver: ContentResolver,
        monitor: VolumeMonitor,
        recorder: Recorder,
        metrics: AgentMetrics,
        changed: Callable[[], None],
    ) -> None:
        self._files, self._modes = files, modes
        self._resolver = resolver
        self._recorder = recorder
        self._changed = changed
        self._monitor, self._metrics = monitor, metrics
        self.observer: VolumeObserver | None = None
        self.turn_to_copy = asyncio.Semaphore(2)
        """Copies that no pod waits for take turns, because many at once would starve the mounts that pods wait for."""
        self._volumes: dict[str, Volume] = {}
        self._calls: dict[str, asyncio.Task[None]] = {}
        self._waiting_since: dict[str, float] = {}
        self._pod_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def publish(self, request: VolumeRequest) -> None:
        await self._exclusively(request.volume_id, lambda: self._publish(request))

    async def _exclusively(self, volume_id: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Runs one call per volume. It continues if the caller disconnects, so that a retry finds its work done."""
        if volume_id in self._calls:
            raise Busy("an earlier call for this volume is still running")

        def ended(call: asyncio.Task[None]) -> None:
            del self._calls[volume_id]
            if not call.cancelled():
                call.exception()  # Mark the error as seen, or asyncio would log it when the caller has disconnected.
            self._changed()

        call = self._calls[volume_id] = asyncio.create_task(work())
        call.add_done_callback(ended)
        await asyncio.shield(call)

    async def _publish(self, request: VolumeRequest) -> None:
        if await self._is_published(request):
            return
        if self.observer:  # A volume is created again after a reboot, and a cold emptyDir is tried again.
            await self.observer.releasing(request.volume_id, is_final=False)
        if (earlier := self._volumes.get(request.volume_id)) and earlier.boot_id != boot_id():
            await in_thread(self._modes.at(earlier.target).discard_unsynced, earlier, request.sub_paths)
        started = time.monotonic()
        await self._publish_warm_or_empty(request)
        if self.observer:
            await self.observer.published(request.volume_id, request.wait - (time.monotonic() - started))

    async def _publish_warm_or_empty(self, request: VolumeRequest) -> None:
        if unknown := request.unknown_attributes:
            note = f"ignoring the volume attributes {', '.join(unknown)}: check their spelling"
            self._recorder.event(request.pod, "UnknownVolumeAttribute", note, warning=True)

        now = time.monotonic()
        started = self._waiting_since.pop(request.volume_id, now)
        wait_left = request.wait if request.required else request.wait - (now - started)
        try:
            await self._publish_warm(request, wait_left)
        except TkmError as error:
            match outcome_of(request, error, wait_left):
                case Outcome.ABSENT:
                    await self._create(self._empty_volume(request), Source())
                case Outcome.WAIT_FOR_REQUIRED:
                    raise RetryLater(f"the cache is required, and {error}") from None
                case Outcome.WAIT_FOR_TIMEOUT:
                    self._waiting_since[request.volume_id] = started
                    is_pull = isinstance(error, StillPulling)
                    raise RetryLater("the node is still pulling the cache" if is_pull else str(error)) from None
                case Outcome.COLD:
                    await self._publish_cold(request, error)

    async def _is_published(self, request: VolumeRequest) -> bool:
        """Returns True if this repeats a call that succeeded. Raises if it conflicts with one."""
        if (existing := self._volumes.get(request.volume_id)) is None:
            return False
        if existing.target != request.target:
            raise PublishedElsewhere(f"the volume is published at {existing.target}")
        if existing.attributes != request.attributes:
            raise Mismatch("the volume is published there with other attributes")
        return not existing.may_yet_be_filled and await self._is_intact(existing)

    async def _is_intact(self, volume: Volume) -> bool:
        """A reboot loses the mounts, and may lose files that were not synced."""
        return volume.boot_id == boot_id() and await in_thread(self._modes.at(volume.target).is_intact, volume)

    async def _publish_warm(self, request: VolumeRequest, wait_left: float) -> None:
        # A pod's volumes are published one at a time, so that the later ones get the same digest as the first.
        lock = self.lock_of(request.pod_uid or request.volume_id)
        started = time.monotonic()
        async with lock:
            wait = WaitBudget(
                seconds=min(wait_left, _MAX_CALL_SECONDS),
                queued=time.monotonic() - started,
                is_last_call=wait_left <= _MAX_CALL_SECONDS,
            )
            try:
                async with self._resolver.content(request, wait, self._digest_of_siblings(request)) as content:
                    volume = await self._create(_warm_volume(request, content), await self._source(request, content))
            except OSError as error:
                raise StoreFailed(error) from None
            except TkmError:
                raise
            except Exception as error:  # A bug in the agent must not keep the pod from starting.
                _log.exception("could not publish a warm volume", pod=request.pod.key)
                raise TkmError(f"the agent failed with {type(error).__name__}: see its log") from None
        if volume is None:
            return
        _log.info("published a warm volume", pod=request.pod.key, cache=request.cache_name, mode=volume.mode)
        if volume.reason:
            self._recorder.event(request.pod, volume.reason, volume.message or "", warning=True)

    async def _source(self, request: VolumeRequest, content: Content) -> Source:
        if request.room_for_copies is None:
            return Source(content.layers, must_copy=await self._resolver.must_copy(request))
        return Source(content.layers, room=request.room_for_copies - self._bytes_copied_for(request.pod_uid))

    def _digest_of_siblings(self, request: VolumeRequest) -> str | None:
        """Returns the digest that the pod's other volumes of the same cache got."""
        siblings = (
            volume
            for volume in self._volumes.values()
            if (volume.pod_uid, volume.attributes["cacheName"]) == (request.pod_uid, request.cache_name)
            and volume.volume_id != request.volume_id
            and volume.boot_id == boot_id()
        )
        return next((volume.digest for volume in siblings if volume.digest and request.pod_uid), None)

    async def _publish_cold(self, request: VolumeRequest, error: TkmError) -> None:
        earlier = self._volumes.get(request.volume_id)
        if earlier and earlier.reason == error.reason and await self._is_intact(earlier):
            return
        cold = self._empty_volume(request).model_copy(update={"reason": error.reason, "message": str(error)[:500]})
        if await self._create(cold, Source()):
            _log.info(
                "published a cold volume", pod=request.pod.key, cache=request.cache_name, reason=error.reason, why=error
            )
            self._recorder.event(request.pod, "ColdStart", cold_start_note(request, error), warning=True)

    def _empty_volume(self, request: VolumeRequest) -> Volume:
        return _new_volume(request).model_copy(update={"delivery": self._resolver.delivery_name(request)})

    async def _create(self, wanted: Volume, source: Source) -> Volume | None:
        """Creates the volume and starts to monitor it. Returns None if there was nothing to create."""
        if earlier := self._volumes.get(wanted.volume_id):
            wanted = wanted.model_copy(update={"enrolment": earlier.enrolment})
        mode = self._modes.at(wanted.target)
        async with self.turn_to_copy if source.layers and not mode.holds_up_pod else contextlib.nullcontext():
            volume = await in_thread(mode.create, wanted, source)
        if volume:
            self._volumes[volume.volume_id] = volume
            self._monitor.add(volume)
            self._metrics.mounts.labels(volume.state.lower(), volume.reason or "").inc()
        return volume

    async def unpublish(self, volume_id: str, target: Path) -> None:
        await self._exclusively(volume_id, lambda: self._unpublish(volume_id, target))

    async def _unpublish(self, volume_id: str, target: Path) -> None:
        existing = self._volumes.get(volume_id)
        if existing and existing.target != target:
            return  # Nothing is mounted at this target, and the volume's real target must stay mounted.
        if self.observer:
            await self.observer.releasing(volume_id, is_final=True)
        await self._monitor.release(volume_id)
        await in_thread(self._modes.at(target).destroy, volume_id, target)
        self._volumes.pop(volume_id, None)
        self._waiting_since.pop(volume_id, None)

    async def remove_orphans(self) -> None:
        """The kubelet does not unpublish a volume whose pod was deleted while the node or the kubelet was down."""
        for volume in await in_thread(
            list, (each for each in self.all() if self._modes.at(each.target).is_orphan(each))
        ):
            with contextlib.suppress(Busy):
                await self.unpublish(volume.volume_id, volume.target)
        if not self._calls:
            homes = await in_thread(self._files.homes)
            known = {self._files.home(volume_id) for volume_id in (*self._volumes, *self._calls)}
            for home in set(homes) - known:
                await in_thread(remove_tree, home)

    def load(self) -> None:
        """Takes over the volumes that an earlier agent published. This does blocking I/O."""
        self._volumes = {volume.volume_id: volume for volume in self._files.load()}
        for volume in self._volumes.values():
            self._monitor.adopt(volume)

    async def update(self, volume_id: str, **changes: object) -> None:
        """Changes the record of a published volume. Only the observer calls this, one call at a time per volume."""
        self._volumes[volume_id] = await in_thread(self._files.update, self._volumes[volume_id], **changes)
        self._monitor.replace(self._volumes[volume_id])

    def lock_of(self, pod_uid: str) -> asyncio.Lock:
        """Held while one of the pod's volumes is published, or while its shared room for copies is being used."""
        return self._pod_locks.setdefault(pod_uid, asyncio.Lock())

    def get(self, volume_id: str) -> Volume | None:
        return self._volumes.get(volume_id)

    def _bytes_copied_for(self, pod_uid: str) -> int:
        return sum(volume.copied_bytes for volume in self.all() if volume.pod_uid == pod_uid)

    def all(self) -> list[Volume]:
        return list(self._volumes.values())

    def layers(self) -> set[Path]:
        """Returns the store's directories that volumes use."""
        return {layer for volume in self._volumes.values() for layer in self._files.layers_of(volume)}

    async def stop(self) -> None:
        await cancel_all(self._calls.values())


def outcome_of(request: VolumeRequest, error: TkmError, wait_left: float) -> Outcome:
    """Decides what follows a failed warm publish. `wait_left` is what remained of waitTimeout when the call began."""
    if isinstance(error, NoSuchTree) and request.optional:
        return Outcome.ABSENT
    # If no tree of a shared volume fits the GPU, even a required cache does not block: its main trees may fit.
    if request.required and not (isinstance(error, NoFit) and request.trees is not None):
        return Outcome.WAIT_FOR_REQUIRED
    if isinstance(error, StillWaiting) and wait_left > _MAX_CALL_SECONDS:
        return Outcome.WAIT_FOR_TIMEOUT
    return Outcome.COLD


def cold_start_note(request: VolumeRequest, error: TkmError) -> str:
    missing = f"the cache {request.cache_name}"
    if isinstance(error, NoFit):  # The cache's other trees may still fit.
        if tree := request.attributes.get("tree"):
            missing = f"the tree {tree} of {missing}"
        elif request.trees:
            missing = f"a part of {missing}"
    return f"starting without {missing} ({error.reason}): {error}"


def _new_volume(request: VolumeRequest) -> Volume:
    return Volume(
        volume_id=request.volume_id,
        target=request.target,
        pod_name=request.pod_name,
        namespace=request.namespace,
        pod_uid=request.pod_uid,
        attributes=request.attributes,
        boot_id=boot_id(),
        tree=request.attributes.get("tree"),
        handed_over_ns=time.time_ns(),
        room_for_copies=request.room_for_copies,
    )


def _warm_volume(request: VolumeRequest, content: Content) -> Volume:
    variants = [variant for variant, _ in content.views]
    misplaced = {
        view.under: other_path_warning(variant.tree.name, variant.tree.path, view.location)[:500]
        for variant, view in content.views
        if variant.tree.path and variant.tree.path != view.location
    }
    fields: dict[str, object] = {
        "delivery": content.delivery,
        "digest": content.digest,
        "choice": content.choice,
        "targets": tuple(dict.fromkeys(str(variant.target) for variant in variants)),
        "misplaced": misplaced,
        "kernel_seconds": sum(variant.tree.kernel_milliseconds or 0 for variant in variants) / 1000,
    }
    if cause := content.fallback_cause:
        message = f"starting with the older revision {content.digest} of {request.cache_name} ({cause.reason}): {cause}"
        fields |= {"reason": "OlderRevision", "message": message[:500]}
    elif misplaced:
        fields |= {"reason": "OtherPath", "message": "; ".join(misplaced.values())[:500]}
    elif content.left_out:
        fields |= {"reason": content.left_out[0].reason, "message": "; ".join(map(str, content.left_out))[:500]}
    if request.trees is None:
        tree = variants[0].tree
        fields |= {"tree": tree.name, "env": tree.env, "kind": "triton" if variants[0].is_lifted else tree.kind}
    else:
        fields["trees"] = tuple(dict.fromkeys(variant.tree.name for variant in variants))
    return _new_volume(request).model_copy(update=fields)
