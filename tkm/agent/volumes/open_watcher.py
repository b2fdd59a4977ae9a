"""Notices the first time that a file is opened, with one-shot inotify watches.

Access times do not work, because an overlay never changes those of its lower files.
"""

import asyncio
import threading
from collections.abc import Callable, Iterable

from inotify_simple import flags

from tkm.agent.inotify import Watches


class OpenWatcher:
    def __init__(self) -> None:
        self._watches = Watches[Callable[[], None]]()
        self._dispatching = threading.Lock()

    @property
    def overflows(self) -> int:
        return self._watches.overflows

    def watch(self, file: int, opened: Callable[[], None]) -> int | None:
        """Watches the file that the descriptor refers to. Returns None if there are too many watches."""
        return self._watches.add(f"/proc/self/fd/{file}", flags.OPEN | flags.ONESHOT, opened)

    def unwatch(self, watches: Iterable[int]) -> None:
        self._watches.remove(watches)

    def dispatch_at_once(self) -> None:
        """Makes the running loop dispatch each event as it comes, because the kernel queues only so many."""
        if self._watches.inotify:
            asyncio.get_running_loop().add_reader(self._watches.inotify, self.dispatch)

    def dispatch(self) -> None:
        """Calls the callbacks of the files that have been opened. It does not block, and any thread may call it."""
        with self._dispatching:  # Once this returns, no other thread still holds an earlier event.
            for opened, mask in self._watches.events():
                if mask & flags.OPEN:
                    opened()
