"""Ties one container to its cache: its volumes and trees, and whether it may teach."""

from collections.abc import Sequence

from tkm.agent.containers.description import Description
from tkm.agent.containers.gpu_count import gpus_implied_by
from tkm.agent.learning.hub_sync import HubSync
from tkm.agent.learning.places import Place
from tkm.agent.volumes.manager import VolumeManager
from tkm.agent.volumes.record import Enrolment, Volume
from tkm.api.delivery import Learned
from tkm.api.delivery import TritonKernelCacheDelivery as Delivery
from tkm.pods.workloads import hashed
from tkm.runtime import Recorder

_MOST_EVENTS = 20


class Membership:
    def __init__(
        self,
        description: Description,
        volume_ids: Sequence[str],
        places: Sequence[Place],
        delivery: Delivery,
        volumes: VolumeManager,
        recorder: Recorder,
    ) -> None:
        self.description, self.volume_ids, self.places = description, volume_ids, places
        self._volumes, self._recorder = volumes, recorder
        self.pod, self.delivery = description.pod, delivery
        self.hub_sync: HubSync | None = None
        """Like the pod and the Delivery, this is replaced when it changes. It is None if the cache does not learn."""
        self.name: str = description.container["name"]
        self.id = f"{self.pod.metadata.uid}/{self.name}"
        new = Enrolment(cache_uid=delivery.spec.cache.uid, epoch=self.epoch, may_teach=True)
        self.enrolment = self.volumes[0].enrolment or new
        self.expected = description.expected(self.ignored)
        self.gpus: int | None = None
        self._told = set[tuple[str, str]]()

    @property
    def volumes(self) -> list[Volume]:
        return list(filter(None, map(self._volumes.get, self.volume_ids)))

    @property
    def learned(self) -> Learned | None:
        return self.delivery.spec.learned

    @property
    def epoch(self) -> int:
        return self.learned.epoch if self.learned else 0

    @property
    def ignored(self) -> Sequence[str]:
        return self.learned.ignore if self.learned else ()

    @property
    def is_teacher(self) -> bool:
        return self.learned is not None and self.description.service_account in self.learned.service_accounts

    @property
    def teaches(self) -> bool:
        """A pod of an earlier epoch may not, because it may be running the code that the new epoch withdrew."""
        return self.is_teacher and self.enrolment.may_teach and self.enrolment.epoch == self.epoch

    @property
    def subject(self) -> str:
        """Teachers and readers get separate trials, so that a reader's failure changes nothing for a teacher."""
        return hashed(self.expected.workload, self.is_teacher)

    async def save(self, **changes: object) -> None:
        """Changes the enrolment, and brings the volumes' records up to date."""
        self.enrolment = self.enrolment.model_copy(update=changes)
        for volume in self.volumes:
            gpus = self.gpus or gpus_implied_by(volume, self.description)
            wanted = {"enrolment": self.enrolment, "teaches": self.teaches, "gpus": gpus}
            if any(getattr(volume, name) != value for name, value in wanted.items()):
                await self._volumes.update(volume.volume_id, **wanted)

    def warn(self, reason: str, note: str) -> None:
        """Records an Event on the pod, once."""
        if (reason, note) not in self._told and len(self._told) < _MOST_EVENTS:
            self._told.add((reason, note))
            self._recorder.event(self.pod, reason, note, warning=True)
