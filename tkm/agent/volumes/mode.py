"""What the agent needs from a delivery mode. `csi_mode.py` and `fill_mode.py` implement it. All I/O blocks."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from tkm.agent.volumes.empty_dirs import is_empty_dir
from tkm.agent.volumes.record import Volume


@dataclass(frozen=True)
class Source:
    """What a volume is made of."""

    layers: Sequence[Path] = ()
    """Directories in the store, topmost first. A volume with none is empty."""
    must_copy: bool = False
    room: int | None = None
    """The most bytes that a copy into an emptyDir may take."""


class DeliveryMode(Protocol):
    holds_up_pod: bool
    """True if the pod's containers start only once `create` has returned."""

    def create(self, volume: Volume, source: Source) -> Volume | None:
        """Returns the volume as recorded, or None if there is nothing to do. If this raises, it leaves no record."""

    def destroy(self, volume_id: str, target: Path) -> None: ...

    def is_intact(self, volume: Volume) -> bool:
        """Returns False if a volume of this boot must be created again."""

    def discard_unsynced(self, volume: Volume, sub_paths: Collection[str]) -> None:
        """Removes what was written to a volume of an earlier boot, since a crash may have damaged it."""

    def is_orphan(self, volume: Volume) -> bool:
        """Returns True if the kubelet has removed the volume's directory."""

    def is_going(self, volume: Volume) -> bool:
        """Returns True if the kubelet has begun to remove the files, without waiting for the agent's last scan."""


class Modes(NamedTuple):
    csi: DeliveryMode
    fill: DeliveryMode

    def at(self, target: Path) -> DeliveryMode:
        return self.fill if is_empty_dir(target) else self.csi
