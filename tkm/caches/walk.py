"""Reads directories that a pod is writing to. It can swap files at any moment, so no link is followed."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from tkm._common.files import open_beneath


@contextlib.contextmanager
def regular_file_beneath(root: Path, path: str) -> Iterator[Path | None]:
    """Yields a path that stays with the same file, or None if there is no regular file. A device is never opened."""
    with contextlib.ExitStack() as stack:
        found = None
        with contextlib.suppress(OSError):
            stack.callback(os.close, handle := open_beneath(root, path, os.O_PATH))
            found = Path(f"/proc/self/fd/{handle}") if stat.S_ISREG(os.fstat(handle).st_mode) else None
        yield found


def entries_beneath(root: Path, directory: str) -> Iterator[os.DirEntry[str]]:
    """An entry's methods work only until the iteration ends. This does blocking I/O."""
    descriptor = open_beneath(root, directory, os.O_DIRECTORY)
    try:
        with os.scandir(descriptor) as entries:
            yield from entries
    finally:
        os.close(descriptor)


class Walk:
    """Yields the path and status of what is in each directory of `pending`, to which the caller may add meanwhile.

    Paths start at `root/under`. The walk ends early, with `is_complete` False, once it has yielded `most` of them.
    """

    def __init__(self, root: Path, pending: Iterable[str], most: int, under: str = "") -> None:
        self._root, self._under, self._left = root, under, most
        self.pending, self.is_complete = list(pending), True

    def __iter__(self) -> Iterator[tuple[str, os.stat_result]]:
        while self.pending:
            for found in self.children(self.pending.pop()):
                if not self._left:
                    self.is_complete = False
                    return
                self._left -= 1
                yield found

    def children(self, directory: str) -> Iterator[tuple[str, os.stat_result]]:
        with contextlib.suppress(OSError):  # The pod may have deleted the directory, or a file in it.
            for entry in entries_beneath(self._root, f"{self._under}/{directory}"):
                try:
                    status = entry.stat(follow_symlinks=False)
                except OSError:
                    continue
                yield f"{directory}/{entry.name}" if directory else entry.name, status
