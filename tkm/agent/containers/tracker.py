"""Keeps a `CacheContainer` for each container whose cache volumes are all published."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Callable

from tkm.agent.cluster.deliveries import DeliveryCache
from tkm.agent.containers.container import CacheContainer
from tkm.agent.containers.description import Description
from tkm.agent.learning.hub_syncs import HubSyncs
from tkm.agent.pod import NodePod
from tkm.agent.volumes.empty_dirs import volume_name
from tkm.agent.volumes.manager import VolumeManager
from tkm.agent.volumes.record import Volume
from tkm.api.delivery import TritonKernelCacheDelivery as Delivery
from tkm.gpus.inventory import Inventory
from tkm.informers import Change, Informer

_MAX_WAIT_SECONDS = 5.0
"""The longest that learned entries may hold up a pod with a CSI volume."""


class Tracker:
    def __init__(
        self,
        pods: Informer[NodePod],
        cache: DeliveryCache,
        volumes: VolumeManager,
        inventory: Inventory,
        hub_syncs: HubSyncs,
        new_container: Callable[[Description, list[Volume], Delivery], CacheContainer],
    ) -> None:
        self._find, self._volumes, self._inventory = cache.find, volumes, inventory
        self._hub_syncs, self._new_container = hub_syncs, new_container
        self._pods: dict[str, NodePod] = {}
        """By UID. A deleted pod stays until its volumes are gone, since it may still have something to teach."""
        self._deleted: set[str] = set()
        self._containers: dict[str, CacheContainer] = {}
        """By the ID of each of the container's volumes."""
        self._running: dict[CacheContainer, asyncio.Task[None]] = {}
        self._tasks: asyncio.TaskGroup | None = None
        """Owns the tasks of the containers and of the syncs. It is None unless `run` is running."""
        self._released: set[str] = set()
        """The volumes that are being removed or created again."""
        self.changed = asyncio.Event()
        self._informer = pods
        pods.subscribe(self._on_pod)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            self._tasks = tasks
            try:
                while True:
                    self.changed.clear()
                    await self._hub_syncs.follow_deliveries(tasks)
                    self._update()
                    await self.changed.wait()
            finally:
                self._tasks = None
                await asyncio.gather(*(self._stop(each, is_final=False) for each in self._running))

    async def published(self, volume_id: str, wait: float) -> None:
        self._released.discard(volume_id)
        self._update()
        if (container := self._containers.get(volume_id)) and not container.member.volumes[0].is_empty_dir:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(container.is_prepared.wait(), min(wait, _MAX_WAIT_SECONDS))

    async def releasing(self, volume_id: str, is_final: bool) -> None:
        if volume := self._volumes.get(volume_id):
            if is_final and volume.teaches and volume_id not in self._released:
                await self._until_followed(volume)
            self._released.add(volume_id)
            if container := self._containers.get(volume_id):
                await self._stop(container, is_final)
            self.changed.set()

    async def _until_followed(self, volume: Volume) -> None:
        """An agent that has only just started may not have heard of the pod yet."""
        deadline = time.monotonic() + _MAX_WAIT_SECONDS
        while volume.volume_id not in self._containers and time.monotonic() < deadline:
            if self._informer.has_synced and volume.pod_uid not in self._pods:
                return
            await asyncio.sleep(0.05)
            self._update()

    async def _stop(self, container: CacheContainer, is_final: bool) -> None:
        """The kubelet releases a pod's volumes at the same time, and all must wait for the container's last look."""
        container.stop(is_final)
        if task := self._running.get(container):
            await asyncio.wait([task])
        self._running.pop(container, None)
        self._containers = {key: each for key, each in self._containers.items() if each is not container}

    def _on_pod(self, change: Change[NodePod]) -> None:
        old, new = change.old, change.new
        if old and old.metadata.uid in self._pods and not (new and new.metadata.uid == old.metadata.uid):
            self._deleted.add((last := old).metadata.uid)
            self._pods[last.metadata.uid] = last
        if new and new.cache_volumes:
            self._pods[new.metadata.uid] = new
        for container in self._running:
            if (pod := self._pods[container.member.pod.metadata.uid]) is not container.member.pod:
                container.member.pod = pod
                container.changed.set()
        if self._deleted or (new and new.cache_volumes and not self._is_followed(new)):
            self.changed.set()

    def _is_followed(self, pod: NodePod) -> bool:
        return any(each.member.pod is pod for each in self._running)

    def _update(self) -> None:
        if (tasks := self._tasks) is None:
            return
        volumes = defaultdict[str, dict[str, Volume]](dict)
        for volume in self._volumes.all():
            volumes[volume.pod_uid][volume_name(volume.target)] = volume
        self._released = set(filter(self._volumes.get, self._released))
        for uid in self._deleted - volumes.keys():
            self._deleted.remove(uid)
            del self._pods[uid]
        for uid in volumes.keys() & self._pods.keys():
            self._start_containers(self._pods[uid], volumes[uid], tasks)
        for container in self._running:
            member = container.member
            delivery = self._find(member.description.cache_name, member.pod.metadata.namespace or "")
            is_same = delivery is not None and delivery.spec.cache.uid == member.enrolment.cache_uid
            member.delivery = delivery if delivery and is_same else member.delivery
            member.hub_sync = self._hub_syncs.of(member.delivery, tasks) if is_same else None
            container.changed.set()

    def _start_containers(self, pod: NodePod, volumes: dict[str, Volume], tasks: asyncio.TaskGroup) -> None:
        groups = defaultdict[tuple[str, str], list[str]](list)
        for name, cache_name in pod.cache_volumes.items():
            if containers := pod.containers_with(name):
                groups[containers[0]["name"], cache_name].append(name)
        for (_, cache_name), names in groups.items():
            own = [volumes[name] for name in names if name in volumes]
            is_free = not any(each.volume_id in self._containers or each.volume_id in self._released for each in own)
            delivery = self._find(cache_name, pod.metadata.namespace or "")
            if len(own) == len(names) and is_free and delivery and all(_belongs(each, delivery) for each in own):
                sharing = {each["name"]: each for name in names for each in pod.containers_with(name)}
                if self._inventory.awaits_driver and delivery.spec.learned:
                    continue
                description = Description(pod, list(sharing.values()), cache_name, self._inventory.latest.host)
                container = self._new_container(description, own, delivery)
                self._containers |= dict.fromkeys(container.member.volume_ids, container)
                self._running[container] = tasks.create_task(container.run())

    def note_hits(self, volume: Volume, keys: list[str]) -> None:
        if (container := self._containers.get(volume.volume_id)) and container.member.hub_sync:
            container.member.hub_sync.note_hits(keys)


def _belongs(volume: Volume, delivery: Delivery) -> bool:
    """A volume belongs to the cache that it was created for. A later cache of the same name may not be trusted."""
    is_same = volume.enrolment is None or volume.enrolment.cache_uid == delivery.spec.cache.uid
    return is_same and volume.delivery in (None, delivery.metadata.name)
