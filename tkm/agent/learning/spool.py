"""What a node keeps on disk for one epoch of one learning cache. All I/O blocks."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from tkm._common.files import remove_tree, write_atomically
from tkm.agent.linux import boot_id
from tkm.agent.store.capacity import spare_bytes
from tkm.api.hub import MAX_FILES_PER_ENTRY, MAX_FILES_PER_UPLOAD, MAX_KEYS, Partition, Source
from tkm.caches.origins import Origin
from tkm.kube import Model

MAX_BYTES = 8 << 30
_BATCH_BYTES = 64 << 20


class Teacher(Model):
    pod: str
    service_account: str
    id: str = ""
    """The pod's UID and the container's name."""


class Spooled(NamedTuple):
    files: list[str]
    size: int
    origin: Origin


class Batch(Model):
    """Entries that are waiting for the hub, or for the segment that the hub makes of them."""

    partition: Partition
    source: Source | None = None
    replaces_until: float = 0
    teacher: Teacher | None = None
    """None if the entries come from a segment, to refill a hub that has lost it."""
    files: Mapping[str, tuple[str, ...]]
    """The files of each entry, by its key."""
    origins: Mapping[str, Origin]
    size: int
    boot_id: str
    """A batch is not synced to disk, so it cannot be trusted after a reboot."""


class Holdings(Model):
    environments: tuple[str, ...] = ()
    """Those of the node's latest pods. The node prefetches their segments."""
    trees: Mapping[str, Partition] = {}
    """The segments that the node keeps for the hub, by their key in the store."""
    sources: Mapping[str, Source] = {}


class Spool:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.batches: dict[str, Batch] = {}
        self.holdings = Holdings()

    def load(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            self.holdings = Holdings.model_validate_json((self.directory / "holdings.json").read_bytes())
        remove_tree(self.directory / "scratch")
        for directory in sorted(self.directory.glob("batches/*")):
            with contextlib.suppress(OSError, ValueError):
                batch = Batch.model_validate_json((directory / "batch.json").read_bytes())
                if batch.boot_id == boot_id():
                    self.batches[directory.name] = batch
                    continue
            remove_tree(directory)

    @property
    def size(self) -> int:
        """A refill takes no space, because its files are hard links into the store."""
        return sum(batch.size for batch in list(self.batches.values()) if batch.teacher)

    def has_room(self, size: int) -> bool:
        return self.size < MAX_BYTES and spare_bytes(self.directory.parents[1]) > size

    def save_holdings(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        write_atomically(self.directory / "holdings.json", self.holdings.model_dump_json().encode())

    def new_scratch(self) -> Path:
        (self.directory / "scratch").mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(dir=self.directory / "scratch"))

    def files_of(self, name: str) -> Path:
        return self.directory / "batches" / name / "files"

    def add(
        self,
        partition: Partition,
        source: Source | None,
        root: Path,
        entries: Mapping[str, Spooled],
        teacher: Teacher | None = None,
        replaces_until: float = 0,
    ) -> None:
        for some in _in_batches(entries):
            files = self.files_of(name := f"{time.time_ns()}-{os.urandom(2).hex()}")
            paths = [path for entry in some.values() for path in entry.files]
            for directory in {path.rpartition("/")[0] for path in paths}:
                os.makedirs(f"{files}/{directory}", exist_ok=True)
            for path in paths:
                os.link(f"{root}/{path}", f"{files}/{path}")
            batch = Batch(
                partition=partition,
                source=source,
                replaces_until=replaces_until,
                teacher=teacher,
                files={key: tuple(entry.files) for key, entry in some.items()},
                origins={key: entry.origin for key, entry in some.items()},
                size=sum(entry.size for entry in some.values()),
                boot_id=boot_id(),
            )
            write_atomically(files.with_name("batch.json"), batch.model_dump_json().encode())
            self.batches[name] = batch

    def remove(self, name: str) -> None:
        del self.batches[name]
        self.files_of(name).with_name("batch.json").unlink(missing_ok=True)
        remove_tree(self.files_of(name).parent)


def _in_batches(entries: Mapping[str, Spooled]) -> Iterator[dict[str, Spooled]]:
    batch, size, files = dict[str, Spooled](), 0, 0
    for key, entry in entries.items():
        batch[key], size, files = entry, size + entry.size, files + len(entry.files)
        if size >= _BATCH_BYTES or len(batch) >= MAX_KEYS or files > MAX_FILES_PER_UPLOAD - MAX_FILES_PER_ENTRY:
            yield batch
            batch, size, files = {}, 0, 0
    if batch:
        yield batch
