"""One tree in the store. The functions that touch the disk do blocking I/O."""

import asyncio
import contextlib
import hashlib
import os
import posixpath
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from tkm._common.errors import TkmError
from tkm._common.files import make_open_directories, remove_tree, walk_files, write_atomically
from tkm.agent.linux import boot_id
from tkm.caches.kinds import KINDS
from tkm.caches.relocate import relocated_files
from tkm.caches.triton import nested_entries
from tkm.kube import Model

_RECORD = "tree.json"

Sizes = Mapping[str, int]
"""The size of each file, by its path in the tree."""


class Damaged(TkmError):
    reason = "StoreDamaged"

    def __init__(self) -> None:
        super().__init__("the node's copy of the cache was damaged, and is being fetched again")


class TreeRecord(Model):
    key: str
    kind: str
    listing: str = ""
    """A hash of the files' names, sizes and times."""
    files: int = 0
    size: int = 0
    """The bytes of the disk blocks that the files take."""
    bases: tuple[str, ...] = ()
    """The directory names of the tree whose files this one started from, as hard links, and of that tree's bases."""
    shared: int = 0
    """The part of `size` that is in those hard links."""
    unsynced_in_boot: str | None = None
    """The ID of the boot in which the tree was written, until it is synced to disk."""


class View(NamedTuple):
    """How a volume shows a tree."""

    location: str
    """Where the compiler sees the tree."""
    under: str = ""
    """The volume's subdirectory that holds the tree."""
    only_triton: bool = False
    """True if the volume shows only the Triton entries nested in the tree, as a Triton cache."""

    @property
    def stands_alone(self) -> bool:
        """True if the view has hard links to all of its files, because their paths differ from those in the tree."""
        return bool(self.under or self.only_triton)


@dataclass(eq=False)
class LowerDirectory:
    """A directory that volumes are made of: a tree's files, or a view."""

    path: Path
    listing: str
    is_checked: bool = False
    """True if it matched its listing, and no change has been reported since."""
    is_watched: bool = False
    """True if inotify would report a change."""

    def is_as_listed(self) -> bool:
        try:
            return _survey(self.path).listing == self.listing
        except (FileNotFoundError, NotADirectoryError):
            return False


@dataclass(eq=False)
class StoredTree:
    directory: Path
    record: TreeRecord
    views: dict[str, LowerDirectory] = field(default_factory=dict)
    """The views by name, with the most recently used last."""
    last_used: float = field(default_factory=time.time)
    """Wall-clock time. It is saved as the directory's mtime, so that it survives a restart."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def __post_init__(self) -> None:
        self.base = LowerDirectory(self.directory / "files", self.record.listing)

    @classmethod
    def load(cls, directory: Path) -> Self | None:
        """Returns None if the tree was never finished, or was not synced to disk before a reboot."""
        try:
            record = TreeRecord.model_validate_json((directory / _RECORD).read_bytes())
        except (OSError, ValueError):
            return None
        if record.unsynced_in_boot not in (None, boot_id()):
            return None
        views = {view.stem: LowerDirectory(view, view.suffix[1:]) for view in directory.glob("views/*")}
        return cls(directory, record, views, last_used=directory.stat().st_mtime)

    @property
    def files(self) -> Path:
        return self.base.path

    @property
    def first_base(self) -> str:
        return self.record.bases[-1] if self.record.bases else self.directory.name

    def layers(self) -> list[LowerDirectory]:
        return [self.base, *self.views.values()]

    def finish(self, written: Sizes) -> None:
        survey = _survey(self.files, written)
        self._save(**survey._replace(shared=survey.shared if self.record.bases else 0)._asdict())
        self.base = LowerDirectory(self.files, self.record.listing, is_checked=True)

    def link_into(self, directory: Path) -> Sizes:
        """Fills an empty directory with hard links to the tree's files. Raises Damaged if one of them has changed."""
        try:
            sizes = link_files(self.files, [path for path, _ in walk_files(self.files)], directory)
        except (FileNotFoundError, NotADirectoryError):
            raise Damaged from None
        if _survey(directory).listing != self.record.listing:
            raise Damaged
        return sizes

    def mark_synced(self) -> None:
        self._save(unsynced_in_boot=None)

    def note_use(self) -> None:
        self.last_used = time.time()
        with contextlib.suppress(OSError):
            os.utime(self.directory)

    def build_view(self, name: str, view: View) -> LowerDirectory:
        remove_tree(draft := self.directory / "views/draft")
        make_open_directories(self.directory, f"views/draft/{view.under}")
        root, written = draft / view.under, dict[str, int]()
        if view.stands_alone:
            paths = [path for path, _ in walk_files(self.files)]
            for path, source in (nested_entries(paths) if view.only_triton else {each: each for each in paths}).items():
                make_open_directories(root, path.rpartition("/")[0])
                os.link(self.files / source, root / path)
                written[posixpath.join(view.under, path)] = (root / path).stat().st_size
        kind = KINDS["triton" if view.only_triton else self.record.kind]
        for path, content in relocated_files(kind, root if view.stands_alone else self.files, view.location):
            make_open_directories(root, path.rpartition("/")[0])
            (root / path).unlink(missing_ok=True)  # It may be a link to the tree's own file.
            written[posixpath.join(view.under, path)] = (root / path).write_bytes(content)
            (root / path).chmod(0o666)
        listing = _survey(draft, written).listing
        return LowerDirectory(draft.rename(draft.with_name(f"{name}.{listing}")), listing)

    def _save(self, **changes: object) -> None:
        self.record = self.record.model_copy(update=changes)
        write_atomically(self.directory / _RECORD, self.record.model_dump_json().encode())


def link_files(root: Path, paths: Iterable[str], directory: Path) -> Sizes:
    sizes, made = dict[str, int](), {""}
    for path in paths:
        if (parent := path.rpartition("/")[0]) not in made:
            make_open_directories(directory, parent)
            made.add(parent)
        os.link(f"{root}/{path}", link := f"{directory}/{path}", follow_symlinks=False)
        sizes[path] = os.lstat(link).st_size
    return sizes


def remove_stored_tree(directory: Path) -> None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        (directory / _RECORD).unlink()
    remove_tree(directory)


def disk_usage(root: Path) -> int:
    """Returns the bytes of disk that everything below `root` takes, directories included."""
    blocks = {(status := path.lstat()).st_ino: status.st_blocks for path in root.rglob("*")}
    return sum(blocks.values()) * 512


class _Survey(NamedTuple):
    listing: str
    files: int
    size: int
    shared: int
    """The part of `size` in files that also have a name outside the directory."""


def _survey(root: Path, written: Sizes | None = None) -> _Survey:
    """Hashes and measures the files below `root`.

    The first survey must match what was `written`. Otherwise damage during the write would be recorded as correct.
    Only that survey counts a file with several names once.
    """
    total = files = size = 0  # The hashes are summed, so that the paths need not be kept in memory and sorted.
    unseen_links: dict[int, tuple[int, int]] = {}
    for path, entry in walk_files(root):
        status = entry.stat(follow_symlinks=False)
        if written is not None and written.get(path) != status.st_size:
            raise Damaged
        total += _hash_of(path, status)
        files += 1
        if status.st_ino not in unseen_links:
            size += status.st_blocks * 512
        if status.st_nlink > 1 and written is not None:
            links, blocks = unseen_links.get(status.st_ino, (status.st_nlink, status.st_blocks))
            unseen_links[status.st_ino] = links - 1, blocks
    if written is not None and files != len(written):
        raise Damaged
    return _Survey(_listing(total), files, size, 512 * sum(blocks for links, blocks in unseen_links.values() if links))


def _hash_of(path: str, status: os.stat_result) -> int:
    return int.from_bytes(hashlib.sha256(os.fsencode(f"{path} {status.st_size} {status.st_mtime_ns}")).digest())


def _listing(total: int) -> str:
    return f"{total % 2**128:x}"
