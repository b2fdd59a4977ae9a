"""Volumes on disk: an overlay or a copy at the kubelet's target path, and a record in the store. All I/O blocks."""

import contextlib
import errno
import hashlib
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from tkm._common.errors import ReasonedError, TkmError
from tkm._common.files import bytes_until_eviction, make_open_directories, remove_tree, write_atomically
from tkm.agent.linux import boot_id
from tkm.agent.store.capacity import spare_bytes
from tkm.agent.volumes.copier import Copier
from tkm.agent.volumes.disks import PodDisks
from tkm.agent.volumes.empty_dirs import is_empty_dir, ready_since_ns
from tkm.agent.volumes.mounts import is_mounted, mount_bind, mount_overlay, unmount
from tkm.agent.volumes.record import Volume
from tkm.agent.volumes.removal import remove_files
from tkm.kube import Logger

_RECORD, _UNFINISHED = "volume.json", "unfinished.json"

_log = Logger("tkm.agent")


class NoRoom(TkmError):
    reason = "NoRoomForCopy"


@dataclass(frozen=True)
class Source:
    """What a volume is made of."""

    layers: Sequence[Path] = ()
    """Directories in the store, topmost first. A volume with none is empty."""
    must_copy: bool = False
    room: int | None = None
    """The most bytes that a copy into an emptyDir may take."""


class VolumeFiles:
    """A volume's directory is created first and its record last, so a volume without a record was never published."""

    def __init__(
        self,
        store_root: Path,
        kubelet_dir: Path,
        may_overlay: bool,
        selinux_context: str | None,
        bytes_per_pod: int | None = None,
    ) -> None:
        self._store_root, self._root = store_root, store_root / "volumes"
        self._pods = kubelet_dir / "pods"
        self._disks = PodDisks(kubelet_dir, bytes_per_pod)
        self._may_overlay, self._selinux_context = may_overlay, selinux_context
        self._warned = False

    def home(self, volume_id: str) -> Path:
        """Returns the volume's directory in the store."""
        return self._root / hashlib.sha256(volume_id.encode()).hexdigest()[:32]

    def writes_of(self, volume: Volume) -> Path:
        """Returns the directory that holds what the pod wrote. In a copied volume, it also holds the cache's files."""
        return (volume.on_disk or self.home(volume.volume_id)) / "upper" if volume.mode == "overlay" else volume.target

    def layers_of(self, volume: Volume) -> list[Path]:
        return [self._store_root / layer for layer in (*volume.layers, *volume.learned_layers)]

    def trees_of(self, volume: Volume) -> list[Path]:
        """Returns the volume's layers, without the views that only relocate another of them."""
        layers = self.layers_of(volume)
        return [layer for layer in layers if layer.parents[1] / "files" not in layers]

    def copies_of(self, volume: Volume) -> dict[Path, float]:
        """Returns when each of the volume's trees was copied, if the pod did not wait for that."""
        times = {self._store_root / layer: at for layer, at in volume.copied_at.items()}
        return {tree: times[tree] for tree in self.trees_of(volume) if tree in times}

    def load(self) -> list[Volume]:
        volumes = []
        for home in self._root.iterdir():
            with contextlib.suppress(OSError, ValueError):
                volumes.append(Volume.model_validate_json((home / _RECORD).read_bytes()))
        return volumes

    def remove_leftovers(self) -> None:
        """Removes the volumes that a killed agent was creating, so that no pod gets half of one, and unused disks."""
        for marker in self._root.glob(f"*/{_UNFINISHED}"):
            with contextlib.suppress(OSError, ValueError):
                volume = Volume.model_validate_json(marker.read_bytes())
                self.destroy(volume.volume_id, volume.target)
        self._disks.remove_unused()

    def homes(self) -> list[Path]:
        return list(self._root.iterdir())

    def is_intact(self, volume: Volume) -> bool:
        """Returns False if the volume must be created again. A reboot loses the mounts, and may lose unsynced files."""
        if volume.is_empty_dir:
            return volume.boot_id == boot_id()
        present = is_mounted(volume.target) if volume.mode == "overlay" or volume.on_disk else volume.target.is_dir()
        return present and volume.boot_id == boot_id()

    def remove_unsynced(self, volume: Volume, sub_paths: Collection[str]) -> None:
        """Empties an emptyDir of all that was written before this boot, since a crash may have damaged it."""
        until_ns = max(time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME), volume.handed_over_ns)
        remove_files(volume.target, "", lambda _, status: status.st_mtime_ns <= until_ns, sub_paths)

    def is_orphan(self, volume: Volume) -> bool:
        """Returns True if the kubelet has removed the volume's directory."""
        return not (volume.target if volume.is_empty_dir else volume.target.parent).exists()

    def create(self, volume: Volume, source: Source) -> Volume | None:
        """Creates the volume. If this raises, it leaves no mount and no record behind.

        Returns None if there is nothing to do: the kubelet has removed the emptyDir, or the pod already uses a volume
        that an earlier agent published cold and could not record.
        """
        if volume.is_empty_dir:
            return self._fill_empty_dir(volume, source)
        home, target = self.home(volume.volume_id), volume.target
        if not home.exists() and (is_mounted(target) or (target.is_dir() and any(target.iterdir()))):
            return None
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
        home = self.home(volume_id)
        if home.exists():
            (home / _RECORD).unlink(missing_ok=True)
        elif not target.is_relative_to(self._pods):
            # The target is neither a known volume nor in a pod's directory, so it is removed only if it is empty.
            with contextlib.suppress(OSError):
                target.rmdir()
            return
        if not is_empty_dir(target):
            unmount(target)
            remove_tree(target)
            self._disks.release(target, home.name)
        remove_tree(home)

    def update(self, volume: Volume, **changes: object) -> Volume:
        """Changes the record of a published volume. If the store cannot be written, the old record stays."""
        with contextlib.suppress(OSError):
            return self._record(volume, **changes)
        return volume.model_copy(update=changes)

    def _create_empty(self, volume: Volume) -> Volume:
        _mount_writable_directory(volume)
        return self._record_if_possible(volume, handed_over_ns=time.time_ns())

    def _create_warm(self, volume: Volume, source: Source) -> Volume:
        if spare_bytes(self._root) <= 0:
            raise OSError(errno.ENOSPC, "the disk is full")
        (home := self.home(volume.volume_id)).mkdir()
        write_atomically(home / _UNFINISHED, volume.model_dump_json().encode())
        if not (is_overlay := not source.must_copy and self._overlay(volume, source.layers)):
            _mount_writable_directory(volume)
            copier = Copier(source.layers)
            if volume.on_disk and copier.size > spare_bytes(volume.on_disk):
                raise NoRoom(f"a copy needs {_mebibytes(copier.size)}, which agent.volumeSize does not leave")
            copier.copy_into(volume.target, time.time_ns())
        mode = "overlay" if is_overlay else "copy"
        volume = self._record(volume, mode=mode, layers=self._relative(source), handed_over_ns=time.time_ns())
        (home / _UNFINISHED).unlink()
        return volume

    def _overlay(self, volume: Volume, layers: Sequence[Path]) -> bool:
        if not self._may_overlay:
            return False
        writable = volume.on_disk or self.home(volume.volume_id)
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

    def _fill_empty_dir(self, volume: Volume, source: Source) -> Volume | None:
        if (since_ns := ready_since_ns(volume.target)) is None:
            return None
        if not source.layers:
            return self._record_if_possible(volume, handed_over_ns=since_ns)
        copier = Copier(source.layers)
        if source.room is not None and copier.size > source.room:
            raise NoRoom(
                f"a copy needs {_mebibytes(copier.size)}, and copies may take only half of the pod's ephemeral "
                "storage: raise its limit, or use tkm.io/delivery: csi"
            )
        if copier.size > min(spare_bytes(volume.target), bytes_until_eviction(volume.target)):
            raise NoRoom(f"a copy needs {_mebibytes(copier.size)}, and the node's disk is nearly full")
        try:
            copier.copy_into(volume.target, since_ns)
        except OSError as error:
            if ready_since_ns(volume.target) is None:
                return None
            raise ReasonedError(
                "CopyFailed", f"the copy failed ({error.strerror}), perhaps as the pod cleared it"
            ) from None
        layers, now = self._relative(source), time.time()
        changes = {"mode": "copy", "layers": layers, "copied_bytes": copier.size, "filled_at": now}
        return self._record_if_possible(
            volume, handed_over_ns=since_ns, copied_at=dict.fromkeys(layers, now), **changes
        )

    def _relative(self, source: Source) -> tuple[str, ...]:
        return tuple(str(layer.relative_to(self._store_root)) for layer in source.layers)

    def _record(self, volume: Volume, **changes: object) -> Volume:
        volume = volume.model_copy(update=changes)
        write_atomically(self.home(volume.volume_id) / _RECORD, volume.model_dump_json().encode())
        return volume

    def _record_if_possible(self, volume: Volume, **changes: object) -> Volume:
        """For a volume that works without a record, so that a full or broken store does not hold up the pod."""
        home = self.home(volume.volume_id)
        try:
            home.mkdir(exist_ok=True)
            return self._record(volume, **changes)
        except OSError:
            with contextlib.suppress(OSError):
                remove_tree(home)
            return volume.model_copy(update=changes)


def _mount_writable_directory(volume: Volume) -> None:
    if volume.on_disk:
        make_open_directories(volume.on_disk, "upper")
        mount_bind(volume.target, volume.on_disk / "upper")


def _mebibytes(size: int) -> str:
    return f"{size / (1 << 20):.1f} MiB"
