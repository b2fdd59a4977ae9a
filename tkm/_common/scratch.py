"""Temporary directories and lock files that a later run clears if their process was killed."""

import asyncio
import contextlib
import errno
import fcntl
import os
import subprocess
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path

from tkm._common.files import naming_full_disk, remove_tree
from tkm._common.threads import in_thread

SCRATCH_PREFIX = "tmp.tkm-"
"""TKM's scanners skip names that start with "tmp.", as Triton's own temporary directories do."""

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
_POLL_SECONDS = 0.05
_REMOVAL_SECONDS = 0.4


@contextlib.asynccontextmanager
async def scratch_directory(parent: Path | None = None) -> AsyncIterator[Path]:
    """Creates a directory in `parent` or the temporary directory, and first removes those of killed processes."""
    parent = parent or Path(tempfile.gettempdir())
    await in_thread(_remove_abandoned, parent)
    with naming_full_disk(parent), _claimed(parent) as directory:
        try:
            (files := directory / "files").mkdir()
            yield files
        except asyncio.CancelledError:
            # A large tree takes seconds to remove, and the user has asked to stop, so `rm` may finish on its own.
            command = ["sh", "-c", 'rm -rf -- "$0" &', str(directory)]
            quiet = subprocess.DEVNULL
            subprocess.run(command, stdout=quiet, stderr=quiet, start_new_session=True, check=False)  # noqa: ASYNC221
            await _gone(directory)
            raise
        except BaseException:
            await in_thread(remove_tree, directory)
            raise
        await in_thread(remove_tree, directory)


@contextlib.asynccontextmanager
async def locked(directory: Path, on_wait: Callable[[], None] = lambda: None) -> AsyncIterator[None]:
    """Creates `directory` if need be, and holds it against every other process that calls this."""
    path, has_waited = directory / f"{SCRATCH_PREFIX}lock", False
    with naming_full_disk(directory):
        while True:
            directory.mkdir(parents=True, exist_ok=True)  # noqa: ASYNC240
            if (lock := _try_lock(path)) is not None:
                break
            if not has_waited:
                has_waited = True
                on_wait()
            await asyncio.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            path.unlink()
        os.close(lock)


async def _gone(directory: Path) -> None:
    for _ in range(round(_REMOVAL_SECONDS / 0.01)):
        if not os.path.lexists(directory):  # noqa: ASYNC240
            return
        await asyncio.sleep(0.01)


@contextlib.contextmanager
def _claimed(parent: Path) -> Iterator[Path]:
    lock = None
    while lock is None:  # Another process may take the new directory for abandoned before it is locked.
        directory = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=parent))
        try:
            lock = _try_lock(directory / "lock")
        except BaseException:
            remove_tree(directory)
            raise
    try:
        yield directory
    finally:
        os.close(lock)


def _remove_abandoned(parent: Path) -> None:
    for directory in parent.glob(f"{SCRATCH_PREFIX}*"):
        with contextlib.suppress(OSError):
            is_own = not directory.is_symlink() and directory.is_dir() and directory.stat().st_uid == os.geteuid()
            if is_own and (lock := _try_lock(directory / "lock", must_be_real=True)) is not None:
                try:
                    remove_tree(directory)
                finally:
                    os.close(lock)


def _try_lock(path: Path, must_be_real: bool = False) -> int | None:
    """Returns the descriptor that holds the lock, or None if another process holds or has just removed the file.

    The lock is on a file that is open for writing, because NFS locks nothing else. Some Lustre mounts have no locks.
    """
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    except FileNotFoundError:
        return None
    try:
        with contextlib.suppress(OSError):
            os.fchmod(descriptor, 0o666)  # Several users may pull into one directory.
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(descriptor), os.stat(path)):
            return descriptor
    except (BlockingIOError, FileNotFoundError):
        pass
    except OSError as error:
        if error.errno in _NO_LOCKS and not must_be_real:
            return descriptor
        os.close(descriptor)
        raise
    os.close(descriptor)
    return None
