"""The node's directory of unpacked trees.

format                          the version of this layout
trees/<id>/files/               a tree as its image holds it; never changed
trees/<id>/tree.json            written last and removed first, so a tree is there whole or not at all
trees/<id>/views/<name>/        the files that differ for one mount path
volumes/<id>/                   each volume's record, and its pod's writes
catalog/                        the last Deliveries and Node that the API server showed
"""

import asyncio
import contextlib
import fcntl
import hashlib
import os
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tkm._errors import TkmError
from tkm._files import make_open_directories, remove_tree, walk_files, write_atomically
from tkm.agent.mounts import boot_id, sync_filesystem
from tkm.caches.kinds import KINDS
from tkm.caches.relocate import relocated_files
from tkm.images.model import Variant
from tkm.kube import Logger, Model

FORMAT_VERSION = 1

_SPARE_VIEWS = 4
_SCRUB_SECONDS = 60
_QUICK_TO_CHECK = 256
"""Files. A few milliseconds' worth."""

_log = Logger("tkm.agent")


def tree_key(tenant: str | None, variant: Variant) -> str:
    """Tenants share nothing: anyone can write a manifest that names the digest of another's layer."""
    parts = (tenant or "", variant.tree.kind, variant.prefix, *(layer.digest for layer in variant.layers))
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


class Damaged(TkmError):
    reason = "StoreDamaged"


class _Record(Model):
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
    record: _Record
    views: dict[str, float] = field(default_factory=dict)
    """When each was last asked for."""
    used_at: float = 0
    last_used: float = field(default_factory=time.time)
    """On the wall clock, as it outlives the agent: it is its directory's time."""
    scrubbed_at: float | None = None
    building: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def files(self) -> Path:
        return self.directory / "files"


class Store:
    """Its methods are called on the event loop, and do their disk work in threads."""

    def __init__(self, root: Path, lost_a_tree: Callable[[], None] = lambda: None) -> None:
        self.root, self._lost_a_tree = root.absolute(), lost_a_tree
        self._trees: dict[str, StoredTree] = {}
        self._pins: Counter[str] = Counter()
        self._debris: set[Path] = set()

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Blocks. Holds the store against other agents."""
        try:
            descriptor = self._claim()
        except BlockingIOError:
            raise TkmError(f"another agent is using {self.root}: stop it, or give this one a --store-dir") from None
        except OSError as error:
            raise TkmError(
                f"cannot use {self.root} as the store ({error.strerror}): name another --store-dir"
            ) from None
        try:
            for directory in (self.root / "trees").iterdir():
                self._load(directory)
            yield
        finally:
            os.close(descriptor)

    def get(self, key: str) -> StoredTree | None:
        return self._trees.get(key)

    def trees(self) -> list[StoredTree]:
        return list(self._trees.values())

    async def evict(self, trees: Collection[StoredTree]) -> None:
        for tree in trees:
            del self._trees[tree.record.key]
            self._debris.add(tree.directory)
        self._lost_a_tree()
        for tree in trees:
            await asyncio.to_thread(_remove, tree.directory)
            self._debris.discard(tree.directory)

    @contextlib.contextmanager
    def pinned(self, keys: Collection[str]) -> Iterator[None]:
        """Keeps trees from being collected between choosing them and recording the volume that uses them."""
        self._pins.update(keys)
        try:
            yield
        finally:
            self._pins -= Counter(keys)

    def is_pinned(self, key: str) -> bool:
        return key in self._pins

    @contextlib.asynccontextmanager
    async def adding(self, key: str, kind: str) -> AsyncIterator[Path]:
        """Gives an empty directory to fill. It becomes the tree `key` if the block ends well."""
        directory = self.root / "trees" / f"{key[:16]}-{os.urandom(4).hex()}"
        tree = StoredTree(directory, _Record(key=key, kind=kind, unsynced_in_boot=boot_id()))
        try:
            await asyncio.to_thread(make_open_directories, directory.parent, f"{directory.name}/files")
            yield tree.files
            listing, files, size = await asyncio.to_thread(_survey, tree)
            tree.record = tree.record.model_copy(update={"listing": listing, "files": files, "size": size})
            await asyncio.to_thread(_save, tree)
        except BaseException:
            self._debris.add(directory)
            raise
        tree.scrubbed_at = time.monotonic()
        if self._trees.setdefault(key, tree) is not tree:
            self._debris.add(directory)

    async def view(self, tree: StoredTree, location: str) -> Path:
        """A directory to lay over the tree, so that it works at `location`."""
        name = hashlib.sha256(f"{boot_id()}{location}".encode()).hexdigest()[:16]
        path = tree.directory / "views" / name
        async with tree.building:
            known = name in tree.views and await asyncio.to_thread(lambda: path.is_dir() and tree.files.is_dir())
            is_due = not known or tree.scrubbed_at is None or tree.record.files <= _QUICK_TO_CHECK
            if is_due and not await self._is_whole(tree):
                raise Damaged("the node's copy of the cache was damaged, and is being fetched again")
            if not known:
                await asyncio.to_thread(_build_view, tree, path, location)
            tree.views[name] = tree.used_at = time.monotonic()
            tree.last_used = time.time()
        return path

    async def scrub(self) -> None:
        """Drops damaged trees. A volume cannot wait for a walk of a large one, so this follows their use."""
        for tree in list(self._trees.values()):
            if tree.scrubbed_at is None or tree.scrubbed_at < min(tree.used_at, time.monotonic() - _SCRUB_SECONDS):
                await self._is_whole(tree)

    async def _is_whole(self, tree: StoredTree) -> bool:
        tree.scrubbed_at = time.monotonic()
        if await asyncio.to_thread(_is_as_recorded, tree):
            return True
        if self._trees.get(tree.record.key) is tree:
            _log.warning("a tree was changed on disk, and is dropped", directory=tree.directory)
            del self._trees[tree.record.key]
            self._debris.add(tree.directory)
            self._lost_a_tree()
        return False

    async def collect(self, wanted: Collection[str], mounted: Collection[Path]) -> None:
        """Removes what no cache wants and no volume has among its layers."""
        in_use = {directory for layer in mounted for directory in (layer, layer.parent)}
        for key, tree in list(self._trees.items()):
            if key not in wanted and key not in self._pins and tree.directory not in in_use:
                del self._trees[key]
                self._debris.add(tree.directory)
        for directory in self._debris - in_use:
            await asyncio.to_thread(_remove, directory)
            self._debris.discard(directory)

    async def trim_views(self, mounted: Callable[[], Collection[Path]]) -> None:
        """Pods choose their mount paths, so only the last few unused views are kept."""
        for key, tree in list(self._trees.items()):
            if len(tree.views) > _SPARE_VIEWS:
                async with tree.building:
                    views, in_use = tree.directory / "views", mounted()
                    spare = [
                        name for name in sorted(tree.views, key=tree.views.__getitem__) if views / name not in in_use
                    ]
                    for name in [] if key in self._pins else spare[:-_SPARE_VIEWS]:
                        del tree.views[name]
                        await asyncio.to_thread(remove_tree, views / name)

    async def make_durable(self) -> None:
        """Pods need not wait for the disk: a tree that a crash overtakes first is dropped at the next start."""
        if unsynced := [tree for tree in self._trees.values() if tree.record.unsynced_in_boot]:
            await asyncio.to_thread(sync_filesystem, self.root)
            for tree in unsynced:
                tree.record = tree.record.model_copy(update={"unsynced_in_boot": None})
                await asyncio.to_thread(_save, tree)

    def _claim(self) -> int:
        self.root.mkdir(parents=True, exist_ok=True)
        marker = self.root / "format"
        version = marker.read_text().strip() if marker.exists() else None
        if version is None and set(os.listdir(self.root)) - {"lost+found"}:
            raise TkmError(f"{self.root} holds other files, which the agent might remove: name an empty --store-dir")
        if version and version != str(FORMAT_VERSION):
            raise TkmError(
                f"the store {self.root} is in format {version}, and this release reads up to {FORMAT_VERSION}: "
                "run a newer agent, or drain the node and delete the directory"
            )
        self.root.chmod(0o700)  # the trees in it are open to every user, since pods must be able to copy them up
        descriptor = os.open(self.root, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not version:
                marker.write_text(f"{FORMAT_VERSION}\n")
            for name in ("trees", "volumes", "catalog"):
                (self.root / name).mkdir(exist_ok=True)
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor

    def _load(self, directory: Path) -> None:
        try:
            record = _Record.model_validate_json((directory / "tree.json").read_bytes())
        except (OSError, ValueError):
            record = None
        if record is None or record.unsynced_in_boot not in (None, boot_id()) or record.key in self._trees:
            self._debris.add(directory)
            return
        views = dict.fromkeys((view.name for view in directory.glob("views/*")), 0.0)
        self._trees[record.key] = StoredTree(directory, record, views, last_used=directory.stat().st_mtime)


def _survey(tree: StoredTree) -> tuple[str, int, int]:
    """Its listing, its number of files, and its size."""
    total = files = size = 0  # a sum needs no sorting, and so no memory
    for path, entry in walk_files(tree.files):
        status = entry.stat(follow_symlinks=False)
        total += int.from_bytes(hashlib.sha256(os.fsencode(f"{path} {status.st_size} {status.st_mtime_ns}")).digest())
        files, size = files + 1, size + status.st_blocks * 512 // status.st_nlink
    return f"{total % 2**128:x}", files, size


def _is_as_recorded(tree: StoredTree) -> bool:
    try:
        os.utime(tree.directory, (tree.last_used, tree.last_used))
        return _survey(tree)[0] == tree.record.listing
    except (FileNotFoundError, NotADirectoryError):
        return False


def _save(tree: StoredTree) -> None:
    write_atomically(tree.directory / "tree.json", tree.record.model_dump_json().encode())


def _remove(directory: Path) -> None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        (directory / "tree.json").unlink()
    remove_tree(directory)


def _build_view(tree: StoredTree, path: Path, location: str) -> None:
    draft = path.with_suffix(".draft")
    remove_tree(draft)
    make_open_directories(tree.directory, f"views/{draft.name}")
    for name, content in relocated_files(KINDS[tree.record.kind], tree.files, location):
        make_open_directories(draft, name.rpartition("/")[0])
        (draft / name).write_bytes(content)
        (draft / name).chmod(0o666)
    remove_tree(path)
    draft.rename(path)
