"""The node's directory of unpacked trees.

format                          the version of this layout
trees/<id>/files/               a tree as its image holds it; never changed, and may be hard links to another's files
trees/<id>/tree.json            written last and removed first, so that a partial tree is never loaded
trees/<id>/views/<name>.<hash>/ the files that differ for one mount path, named with a hash of their listing;
                                if the volume shows the tree at other paths, also hard links to all other files
volumes/<id>/                   each volume's record, and its pod's writes
catalog/                        the last Deliveries and Node that were read from the API server
"""

import contextlib
import fcntl
import hashlib
import os
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from pathlib import Path

from tkm._common.errors import TkmError
from tkm._common.files import make_open_directories, remove_tree
from tkm._common.threads import in_thread
from tkm.agent.linux import boot_id, sync_filesystem
from tkm.agent.store.directory_watcher import DirectoryWatcher
from tkm.agent.store.tree import Damaged, LowerDirectory, Sizes, StoredTree, TreeRecord, View, remove_stored_tree
from tkm.kube import Logger

FORMAT_VERSION = 1

Fill = Callable[[Path], Awaitable[Sizes]]
"""Writes a tree into an empty directory, and returns the sizes of the files that it wrote."""

_SPARE_VIEWS = 4

_log = Logger("tkm.agent")


class TreeStore:
    """Its methods are called on the event loop, and do their disk work in threads."""

    def __init__(self, root: Path, on_tree_lost: Callable[[], None] = lambda: None) -> None:
        self.root, self._on_tree_lost = root.absolute(), on_tree_lost
        self._trees: dict[str, StoredTree] = {}
        self._pins: Counter[str] = Counter()
        self._to_delete: set[Path] = set()

    def get(self, key: str) -> StoredTree | None:
        return self._trees.get(key)

    def trees(self) -> list[StoredTree]:
        return list(self._trees.values())

    @contextlib.contextmanager
    def pinned(self, keys: Collection[str]) -> Iterator[None]:
        """Protects trees from removal between the moment they are chosen and the moment their volume is recorded."""
        self._pins.update(keys)
        try:
            yield
        finally:
            self._pins -= Counter(keys)

    def is_pinned(self, key: str) -> bool:
        return key in self._pins

    def size_of(self, tree: StoredTree) -> int:
        """Returns the bytes of disk that a tree adds to those of its base, or all of them if the base is gone."""
        has_base = tree.record.bases and any(each.directory.name == tree.record.bases[0] for each in self.trees())
        return tree.record.size - (tree.record.shared if has_base else 0)

    async def link_files(self, tree: StoredTree, directory: Path) -> Sizes:
        """Fills a new tree's directory from `tree`. Raises Damaged, and drops `tree`, if it was changed on disk."""
        try:
            return await in_thread(tree.link_into, directory)
        except Damaged:
            if self._holds(tree):
                self._drop(tree)
                self._on_tree_lost()
            raise

    async def add(
        self,
        key: str,
        kind: str,
        fill: Fill,
        admit: Callable[[int], Awaitable[None]] | None = None,
        base: StoredTree | None = None,
    ) -> None:
        """Stores what `fill` writes as the tree `key`, provided that the files on disk match what `fill` returns.

        `admit` is called with the disk space that the tree adds before it becomes visible, and may raise to refuse it.
        `base` is the tree that `fill` starts from, with `link_files`.
        """
        directory = self.root / "trees" / f"{key[:16]}-{os.urandom(4).hex()}"
        bases = (base.directory.name, *base.record.bases) if base else ()
        tree = StoredTree(directory, TreeRecord(key=key, kind=kind, bases=bases, unsynced_in_boot=boot_id()))
        try:
            await in_thread(make_open_directories, directory.parent, f"{directory.name}/files")
            await in_thread(tree.finish, await fill(tree.files))
            if admit and key not in self._trees:
                await admit(self.size_of(tree))
        except Exception:
            self._to_delete.add(directory)
            with contextlib.suppress(OSError):  # Free the space at once, since the tree may have filled the disk.
                await self._delete([directory])
            raise
        except BaseException:
            self._to_delete.add(directory)
            raise
        if self._trees.setdefault(key, tree) is not tree:
            self._to_delete.add(directory)
        for relative in self._relatives_of(tree):
            relative.base.is_checked &= relative.base.is_watched  # The next scrub starts to watch it.

    def _relatives_of(self, tree: StoredTree) -> list[StoredTree]:
        """Returns the other trees that may have hard links to this one's files."""
        return [each for each in self._trees.values() if each is not tree and each.first_base == tree.first_base]

    async def view(self, tree: StoredTree, wanted: View) -> Path:
        """Returns the view's directory, to be layered over the tree, or used instead of it if the view stands alone.

        Raises Damaged, and drops the tree, if the tree or the view was changed on disk.
        """
        identity = f"\0{wanted.under}\0{wanted.only_triton}" if wanted.stands_alone else ""
        name = hashlib.sha256(f"{boot_id()}{wanted.location}{identity}".encode()).hexdigest()[:16]
        async with tree.lock:
            await in_thread(tree.note_use)
            self._apply_change_events()
            tree.base.is_checked &= name in tree.views
            await self._require_intact(tree, tree.base)
            view = tree.views.pop(name, None) or await in_thread(tree.build_view, name, wanted)
            tree.views[name] = view
            await self._require_intact(tree, view)
        return view.path

    def _apply_change_events(self) -> None:
        if changed_roots := self._watcher.changed_roots():
            for tree in self._trees.values():
                for layer in tree.layers():
                    layer.is_checked &= layer.path not in changed_roots
                # inotify reports a write only to the directory through which it was made.
                for relative in self._relatives_of(tree) if tree.files in changed_roots else ():
                    relative.base.is_checked = False

    async def _require_intact(self, tree: StoredTree, layer: LowerDirectory) -> None:
        is_known_intact = layer.is_checked and layer.is_watched and self._holds(tree)
        if not is_known_intact and not await self._is_intact(tree, layer, watch=True):
            raise Damaged

    async def _is_intact(self, tree: StoredTree, layer: LowerDirectory, watch: bool) -> bool:
        if not self._holds(tree):
            return False
        layer.is_watched = watch and await in_thread(self._watcher.watch, layer.path)
        # Set the flag before the walk, so that a change during the walk clears it and causes another.
        layer.is_checked, intact = True, False
        try:
            intact = await in_thread(layer.is_as_listed)
        finally:
            layer.is_checked &= intact
        if not intact and self._holds(tree):
            _log.warning("a tree was changed on disk, and is dropped", directory=layer.path)
            self._drop(tree)
            self._on_tree_lost()
        if not self._holds(tree):  # The tree may have been removed before the watch above was added.
            await in_thread(self._watcher.unwatch, layer.path)
        return self._holds(tree)

    def _holds(self, tree: StoredTree) -> bool:
        return self._trees.get(tree.record.key) is tree

    async def evict(self, keys: Collection[str]) -> None:
        trees = [self._trees[key] for key in keys]
        for tree in trees:
            self._drop(tree)
        self._on_tree_lost()
        await self._delete(tree.directory for tree in trees)

    async def scrub(self) -> None:
        """Drops damaged trees before a pod needs them. It watches only those that were used or share files."""
        self._apply_change_events()
        for tree in self.trees():
            if not tree.base.is_checked:
                async with tree.lock:
                    await self._is_intact(tree, tree.base, watch=bool(tree.views or self._relatives_of(tree)))

    async def collect(self, wanted: Collection[str], mounted: Collection[Path]) -> None:
        """Removes the trees that no cache lists and no volume uses, and the leftovers of failed pulls."""
        in_use = {directory for layer in mounted for directory in (layer, *layer.parents[:2])}
        for key, tree in list(self._trees.items()):
            if key not in wanted and key not in self._pins and tree.directory not in in_use:
                self._drop(tree)
        await self._delete(self._to_delete - in_use)

    async def trim_views(self, mounted: Callable[[], Collection[Path]]) -> None:
        """Keeps only the most recent unused views, since pods can ask for any number of mount paths."""
        for key, tree in list(self._trees.items()):
            if len(tree.views) > _SPARE_VIEWS:
                async with tree.lock:
                    in_use = mounted()
                    spare = [name for name, view in tree.views.items() if view.path not in in_use]
                    for name in [] if key in self._pins else spare[:-_SPARE_VIEWS]:
                        path = tree.views.pop(name).path
                        await in_thread(self._watcher.unwatch, path)
                        await in_thread(remove_tree, path)

    async def make_durable(self) -> None:
        """Syncs new trees to disk. Pods do not wait for this: after a reboot, an unsynced tree is dropped."""
        if unsynced := [tree for tree in self._trees.values() if tree.record.unsynced_in_boot]:
            await in_thread(sync_filesystem, self.root)
            for tree in unsynced:
                await in_thread(tree.mark_synced)

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Locks the store against other agents, and loads its trees. This does blocking I/O."""
        try:
            descriptor = self._lock_and_prepare()
        except BlockingIOError:
            raise TkmError(f"another agent is using {self.root}: stop it, or give this one a --store-dir") from None
        except OSError as error:
            raise TkmError(
                f"cannot use {self.root} as the store ({error.strerror}): name another --store-dir"
            ) from None
        self._watcher = DirectoryWatcher()
        try:
            for directory in (self.root / "trees").iterdir():
                self._load(directory)
            yield
        finally:
            self._watcher.close()
            os.close(descriptor)

    def _lock_and_prepare(self) -> int:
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
        # The trees are world-writable so that any pod can copy them up, so the root must keep other users out.
        self.root.chmod(0o700)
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
        tree = StoredTree.load(directory)
        if tree is None or self._trees.setdefault(tree.record.key, tree) is not tree:
            self._to_delete.add(directory)

    def _drop(self, tree: StoredTree) -> None:
        del self._trees[tree.record.key]
        self._to_delete.add(tree.directory)

    async def _delete(self, directories: Iterable[Path]) -> None:
        for directory in directories:
            await in_thread(self._watcher.unwatch, directory)
            await in_thread(remove_stored_tree, directory)
            self._to_delete.discard(directory)
