"""Creates a CSI volume at the kubelet's target path, as an overlay or else as a copy."""

import contextlib
import errno
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from tkm._common.files import make_open_directories, remove_tree
from tkm.agent.store.capacity import spare_bytes
from tkm.agent.volumes.copier import Copier
from tkm.agent.volumes.disks import PodDisks
from tkm.agent.volumes.files import NoRoom, VolumeFiles
from tkm.agent.volumes.mode import Source
from tkm.agent.volumes.mounts import is_mounted, mount_bind, mount_overlay, unmount
from tkm.agent.volumes.record import Volume
from tkm.kube import Logger

_log = Logger("tkm.agent")


class CsiMode:
    holds_up_pod = True

    def __init__(
        self,
        files: VolumeFiles,
        kubelet_dir: Path,
        may_overlay: bool,
        selinux_context: str | None,
        bytes_per_pod: int | None = None,
    ) -> None:
        self._files, self._pods = files, kubelet_dir / "pods"
        self._disks = PodDisks(kubelet_dir, bytes_per_pod)
        self._may_overlay, self._selinux_context = may_overlay, selinux_context
        self._warned = False

    def remove_leftovers(self) -> None:
        """Removes the volumes that a killed agent was creating, so that no pod gets half of one, and unused disks."""
        for volume in self._files.unfinished():
            with contextlib.suppress(OSError):
                self.destroy(volume.volume_id, volume.target)
        self._disks.remove_unused()

    def create(self, volume: Volume, source: Source) -> Volume | None:
        home, target = self._files.home(volume.volume_id), volume.target
        if not home.exists() and (is_mounted(target) or (target.is_dir() and any(target.iterdir()))):
            return None  # The pod already uses a volume that an earlier agent published cold and could not record.
        self.destroy(volume.volume_id, target)
        try:
            target.mkdir(parents=True)
            target.chmod(0o777)
            volume = volume.model_copy(update={"on_disk": self._disks.reserve(target, home.name)})
            return self._create_warm(volume, source) if source.layers else self._create_empty(volume)
        except BaseException:
            self.destroy(volume.volume_id, target)
            raise

    def destroy(self, volume_id: str, target: Path) -> None:
        home = self._files.home(volume_id)
        if not (home.exists() or target.is_relative_to(self._pods)):
            # The target is neither a known volume nor in a pod's directory, so it is removed only if it is empty.
            with contextlib.suppress(OSError):
                target.rmdir()
            return
        self._files.forget(volume_id)
        unmount(target)
        remove_tree(target)
        self._disks.release(target, home.name)
        remove_tree(home)

    def is_intact(self, volume: Volume) -> bool:
        return is_mounted(volume.target) if volume.mode == "overlay" or volume.on_disk else volume.target.is_dir()

    def discard_unsynced(self, volume: Volume, sub_paths: Collection[str]) -> None:
        """`create` starts from nothing anyway."""

    def is_orphan(self, volume: Volume) -> bool:
        return not volume.target.parent.exists()

    def is_going(self, volume: Volume) -> bool:
        return False

    def _create_empty(self, volume: Volume) -> Volume:
        _mount_writable_directory(volume)
        return self._files.record_if_possible(volume, handed_over_ns=time.time_ns())

    def _create_warm(self, volume: Volume, source: Source) -> Volume:
        if spare_bytes(self._files.root) <= 0:
            raise OSError(errno.ENOSPC, "the disk is full")
        self._files.begin(volume)
        if not (is_overlay := not source.must_copy and self._overlay(volume, source.layers)):
            _mount_writable_directory(volume)
            copier = Copier(source.layers)
            if volume.on_disk and copier.size > spare_bytes(volume.on_disk):
                raise NoRoom(f"a copy needs {copier.mebibytes}, which agent.volumeSize does not leave")
            copier.copy_into(volume.target, time.time_ns())
        mode, layers = "overlay" if is_overlay else "copy", self._files.relative(source.layers)
        return self._files.finish(volume, mode=mode, layers=layers, handed_over_ns=time.time_ns())

    def _overlay(self, volume: Volume, layers: Sequence[Path]) -> bool:
        if not self._may_overlay:
            return False
        writable = volume.on_disk or self._files.home(volume.volume_id)
        make_open_directories(writable, "upper")
        (writable / "work").mkdir()
        try:
            mount_overlay(volume.target, layers, writable / "upper", writable / "work", self._selinux_context)
        except OSError as error:
            if not self._warned:
                _log.warning("cannot mount an overlay, so volumes are copies", error=error.strerror)
            self._warned = True
            return False
        return True


def _mount_writable_directory(volume: Volume) -> None:
    if volume.on_disk:
        make_open_directories(volume.on_disk, "upper")
        mount_bind(volume.target, volume.on_disk / "upper")
