"""Each volume's directory in the store, which holds its record. All I/O blocks."""

import contextlib
import hashlib
from collections.abc import Iterable
from pathlib import Path

from tkm._common.errors import TkmError
from tkm._common.files import remove_tree, write_atomically
from tkm.agent.volumes.record import Volume

_RECORD, _UNFINISHED = "volume.json", "unfinished.json"


class NoRoom(TkmError):
    reason = "NoRoomForCopy"


class VolumeFiles:
    """A volume's directory is created first and its record last, so a volume without a record was never published."""

    def __init__(self, store_root: Path) -> None:
        self._store_root, self.root = store_root, store_root / "volumes"

    def home(self, volume_id: str) -> Path:
        """Returns the volume's directory in the store."""
        return self.root / hashlib.sha256(volume_id.encode()).hexdigest()[:32]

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

    def relative(self, layers: Iterable[Path]) -> tuple[str, ...]:
        return tuple(str(layer.relative_to(self._store_root)) for layer in layers)

    def load(self) -> list[Volume]:
        return self._read(_RECORD)

    def unfinished(self) -> list[Volume]:
        """Returns the volumes that a killed agent was creating."""
        return self._read(_UNFINISHED)

    def _read(self, name: str) -> list[Volume]:
        volumes = []
        for home in self.homes():
            with contextlib.suppress(OSError, ValueError):
                volumes.append(Volume.model_validate_json((home / name).read_bytes()))
        return volumes

    def homes(self) -> list[Path]:
        return list(self.root.iterdir())

    def begin(self, volume: Volume) -> None:
        """Creates the volume's directory, and marks it as unfinished."""
        (home := self.home(volume.volume_id)).mkdir()
        write_atomically(home / _UNFINISHED, volume.model_dump_json().encode())

    def finish(self, volume: Volume, **changes: object) -> Volume:
        volume = self._record(volume, **changes)
        (self.home(volume.volume_id) / _UNFINISHED).unlink()
        return volume

    def update(self, volume: Volume, **changes: object) -> Volume:
        """Changes the record of a published volume. If the store cannot be written, the old record stays."""
        with contextlib.suppress(OSError):
            return self._record(volume, **changes)
        return volume.model_copy(update=changes)

    def record_if_possible(self, volume: Volume, **changes: object) -> Volume:
        """For a volume that works without a record, so that a full or broken store does not hold up the pod."""
        home = self.home(volume.volume_id)
        try:
            home.mkdir(exist_ok=True)
            return self._record(volume, **changes)
        except OSError:
            with contextlib.suppress(OSError):
                remove_tree(home)
            return volume.model_copy(update=changes)

    def forget(self, volume_id: str) -> None:
        (self.home(volume_id) / _RECORD).unlink(missing_ok=True)

    def _record(self, volume: Volume, **changes: object) -> Volume:
        volume = volume.model_copy(update=changes)
        write_atomically(self.home(volume.volume_id) / _RECORD, volume.model_dump_json().encode())
        return volume
