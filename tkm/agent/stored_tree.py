"""One tree of the store. What touches the disk blocks."""

import asyncio
import contextlib
import hashlib
import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from tkm._files import make_open_directories, remove_tree, walk_files, write_atomically
from tkm.agent.mounts import boot_id
from tkm.caches.kinds import KINDS
from tkm.caches.relocate import relocated_files
from tkm.kube import Model

_RECORD = "tree.json"


class TreeRecord(Model):
    key: str
    kind: str
    listing: str = ""
    """A hash of the files' names, sizes and times."""
    files: int = 0
    size: int = 0
    """On disk."""
    unsynced_in_boot: str | None = None


@dataclass(eq=False)
class StoredTree:
    directory: Path
    record: TreeRecord
    views: dict[str, float] = field(default_factory=dict)
    """When each was last asked for."""
    last_used: float = field(default_factory=time.time)
    """On the wall clock, as it outlives the agent: it is its directory's time."""
    is_checked: bool = False
    """Whether it was found whole, and nothing has been heard to change it since."""
    is_watched: bool = False
    """Whether a change would be heard."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @classmethod
    def load(cls, directory: Path) -> Self | None:
        """None if it was never finished, or had not reached the disk when the node went down."""
        try:
            record = TreeRecord.model_validate_json((directory / _RECORD).read_bytes())
        except (OSError, ValueError):
            return None
        if record.unsynced_in_boot not in (None, boot_id()):
            return None
        views = dict.fromkeys((view.name for view in directory.glob("views/*")), 0.0)
        return cls(directory, record, views, last_used=directory.stat().st_mtime)

    @property
    def files(self) -> Path:
        return self.directory / "files"

    def view(self, name: str) -> Path:
        return self.directory / "views" / name

    def finish(self) -> None:
        self._save(**_survey(self.files)._asdict())
        self.is_checked = True

    def mark_synced(self) -> None:
        self._save(unsynced_in_boot=None)

    def is_as_recorded(self) -> bool:
        try:
            return _survey(self.files).listing == self.record.listing
        except (FileNotFoundError, NotADirectoryError):
            return False

    def note_use(self, view: str) -> bool:
        """Whether it has that view."""
        self.last_used = time.time()
        with contextlib.suppress(OSError):
            os.utime(self.directory)
        return self.view(view).is_dir()

    def build_view(self, name: str, location: str) -> None:
        draft = self.view(f"{name}.draft")
        remove_tree(draft)
        make_open_directories(self.directory, f"views/{draft.name}")
        for path, content in relocated_files(KINDS[self.record.kind], self.files, location):
            make_open_directories(draft, path.rpartition("/")[0])
            (draft / path).write_bytes(content)
            (draft / path).chmod(0o666)
        remove_tree(self.view(name))
        draft.rename(self.view(name))

    def _save(self, **changes: object) -> None:
        self.record = self.record.model_copy(update=changes)
        write_atomically(self.directory / _RECORD, self.record.model_dump_json().encode())


def remove_stored_tree(directory: Path) -> None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        (directory / _RECORD).unlink()
    remove_tree(directory)


class _Survey(NamedTuple):
    listing: str
    files: int
    size: int


def _survey(root: Path) -> _Survey:
    total = files = size = 0  # a sum needs no sorting, and so no memory
    for path, entry in walk_files(root):
        status = entry.stat(follow_symlinks=False)
        total += int.from_bytes(hashlib.sha256(os.fsencode(f"{path} {status.st_size} {status.st_mtime_ns}")).digest())
        files += 1
        size += status.st_blocks * 512 // status.st_nlink
    return _Survey(f"{total % 2**128:x}", files, size)
