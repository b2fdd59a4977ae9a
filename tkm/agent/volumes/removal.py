"""Removes files from a volume that a pod may be using, by descriptors only, so that no link is followed."""

import contextlib
import os
from collections.abc import Callable, Collection
from pathlib import Path

from tkm._common.files import open_beneath


def remove_files(
    volume: Path, under: str, is_removed: Callable[[str, os.stat_result], bool], mounted: Collection[str]
) -> int:
    """Removes the chosen files below `under`, and the directories that this leaves empty. Returns how many it removed.

    A directory in `mounted` stays, because a container would lose sight of a subPath that was created again. This does
    blocking I/O.
    """
    removed, emptied = 0, set[str]()
    with contextlib.suppress(OSError, RecursionError), contextlib.ExitStack() as stack:
        stack.callback(os.close, top := open_beneath(volume, under, os.O_DIRECTORY))
        for walked, directories, files, descriptor in os.fwalk(".", topdown=False, dir_fd=top):
            if (directory := f"{walked}/"[2:]).startswith(".tkm-"):
                continue
            for name in (*directories, *files):
                with contextlib.suppress(OSError):
                    path = directory + name
                    if path in emptied and f"{under}/{path}".lstrip("/") not in mounted:
                        os.rmdir(name, dir_fd=descriptor)
                    elif is_removed(path, os.stat(name, dir_fd=descriptor, follow_symlinks=False)):
                        os.unlink(name, dir_fd=descriptor)
                        removed += 1
                    else:
                        continue
                    emptied.add(directory.rstrip("/"))
    return removed
