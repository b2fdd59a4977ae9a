"""Watches directory trees with inotify, so that an unchanged tree does not have to be walked."""

import os
import threading
from pathlib import Path

from inotify_simple import flags, masks

from tkm.agent.inotify import Watches
from tkm.kube import Logger

_CHANGES = flags.MODIFY | masks.MOVE | flags.CREATE | flags.DELETE | flags.DELETE_SELF | flags.MOVE_SELF

_log = Logger("tkm.agent")


class DirectoryWatcher:
    """Each directory takes one watch."""

    def __init__(self) -> None:
        self._watches = Watches[Path]()
        self._by_root: dict[Path, list[int]] = {}
        self._lock = threading.Lock()
        self._warned = False

    def close(self) -> None:
        self._watches.close()

    def watch(self, root: Path) -> bool:
        """Returns True if every later change below `root` will be reported. This does blocking I/O."""
        self.unwatch(root)
        directories = [directory for directory, _, _ in os.walk(root)]
        with self._lock:
            has_room = len(directories) <= self._watches.room
            added = (self._watches.add(each, _CHANGES, root) for each in directories if has_room)
            watches = self._by_root[root] = [watch for watch in added if watch is not None]
        if directories and len(watches) == len(directories):
            return True
        self.unwatch(root)
        if directories and not self._warned:
            self._warned = True
            _log.warning("some trees are walked at each mount: raise fs.inotify.max_user_watches", root=root)
        return False

    def unwatch(self, directory: Path) -> None:
        """Stops watching `directory` and every root below it. This may block."""
        with self._lock:
            for root in [root for root in self._by_root if root.is_relative_to(directory)]:
                self._watches.remove(self._by_root.pop(root))

    def changed_roots(self) -> set[Path]:
        """Returns the roots below which something has changed since the last call."""
        overflows = self._watches.overflows
        roots = {root for root, _ in self._watches.events()}
        return roots if self._watches.overflows == overflows else set(self._by_root)
