"""A bounded set of inotify watches."""

import contextlib
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Generic, TypeVar

from inotify_simple import INotify, flags

T = TypeVar("T")

_USERS_LIMIT = Path("/proc/sys/fs/inotify/max_user_watches")
_MOST_WATCHES = 200_000
"""Each watch keeps an inode in the kernel's memory."""


class Watches(Generic[T]):
    """Uses at most a quarter of the user's limit on watches, which the kubelet shares. Any thread may call it.

    On a node that has no inotify instance left, it has no room for any watch.
    """

    def __init__(self) -> None:
        self.inotify: INotify | None = None
        self.overflows = self._budget = 0
        with contextlib.suppress(OSError):
            self.inotify = INotify(nonblocking=True)
            self._budget = min(int(_USERS_LIMIT.read_text()) // 4, _MOST_WATCHES)
        self._values: dict[int, T] = {}
        self._lock = threading.Lock()

    @property
    def room(self) -> int:
        return self._budget - len(self._values)

    def add(self, path: str, mask: int, value: T) -> int | None:
        """Returns the watch, or None if there are too many or the path is gone."""
        with self._lock, contextlib.suppress(OSError):
            if self.inotify and self.room > 0:
                watch: int = self.inotify.add_watch(path, mask)
                self._values[watch] = value
                return watch
        return None

    def remove(self, watches: Iterable[int]) -> None:
        for watch in watches:
            with self._lock, contextlib.suppress(OSError):  # The kernel drops the watch of a deleted file itself.
                if self.inotify and self._values.pop(watch, None):
                    self.inotify.rm_watch(watch)

    def events(self) -> list[tuple[T, int]]:
        """Returns the value and the mask of each event since the last call. It does not block."""
        found = []
        with self._lock:
            for event in self.inotify.read(timeout=0) if self.inotify else ():
                self.overflows += bool(event.mask & flags.Q_OVERFLOW)
                take = self._values.pop if event.mask & flags.IGNORED else self._values.get
                if (value := take(event.wd, None)) is not None:
                    found.append((value, event.mask))
        return found

    def close(self) -> None:
        with self._lock:
            if self.inotify:
                self.inotify.close()
            self.inotify = None
