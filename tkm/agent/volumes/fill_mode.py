"""Copies a cache into an emptyDir, which the kubelet creates and removes, and which the pod may already be using."""

import time
from collections.abc import Collection
from pathlib import Path

from tkm._common.errors import ReasonedError
from tkm._common.files import bytes_until_eviction, remove_tree
from tkm.agent.store.capacity import spare_bytes
from tkm.agent.volumes.copier import Copier
from tkm.agent.volumes.empty_dirs import ready_since_ns
from tkm.agent.volumes.files import NoRoom, VolumeFiles
from tkm.agent.volumes.mode import Source
from tkm.agent.volumes.record import Volume
from tkm.agent.volumes.removal import remove_files


class FillMode:
    holds_up_pod = False

    def __init__(self, files: VolumeFiles) -> None:
        self._files = files

    def create(self, volume: Volume, source: Source) -> Volume | None:
        if (since_ns := ready_since_ns(volume.target)) is None:
            return None
        if not source.layers:
            return self._files.record_if_possible(volume, handed_over_ns=since_ns)
        copier = Copier(source.layers)
        if source.room is not None and copier.size > source.room:
            raise NoRoom(
                f"a copy needs {copier.mebibytes}, and copies may take only half of the pod's ephemeral "
                "storage: raise its limit, or use tkm.io/delivery: csi"
            )
        if copier.size > min(spare_bytes(volume.target), bytes_until_eviction(volume.target)):
            raise NoRoom(f"a copy needs {copier.mebibytes}, and the node's disk is nearly full")
        try:
            copier.copy_into(volume.target, since_ns)
        except OSError as error:
            if ready_since_ns(volume.target) is None:
                return None
            raise ReasonedError(
                "CopyFailed", f"the copy failed ({error.strerror}), perhaps as the pod cleared it"
            ) from None
        layers, now = self._files.relative(source.layers), time.time()
        changes = {"mode": "copy", "layers": layers, "copied_bytes": copier.size, "filled_at": now}
        return self._files.record_if_possible(
            volume, handed_over_ns=since_ns, copied_at=dict.fromkeys(layers, now), **changes
        )

    def destroy(self, volume_id: str, target: Path) -> None:
        self._files.forget(volume_id)
        remove_tree(self._files.home(volume_id))

    def is_intact(self, volume: Volume) -> bool:
        return True

    def discard_unsynced(self, volume: Volume, sub_paths: Collection[str]) -> None:
        until_ns = max(time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME), volume.handed_over_ns)
        remove_files(volume.target, "", lambda _, status: status.st_mtime_ns <= until_ns, sub_paths)

    def is_orphan(self, volume: Volume) -> bool:
        return not volume.target.exists()

    def is_going(self, volume: Volume) -> bool:
        return ready_since_ns(volume.target) is None
