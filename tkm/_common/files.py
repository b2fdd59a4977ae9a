"""File operations that are safe across crashes, and in directories that untrusted processes write to."""

import contextlib
import errno
import os
import shutil
import stat
import subprocess
from collections.abc import Iterator
from pathlib import Path

from tkm._common.threads import checkpoint

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def walk_files(root: Path, under: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yields every entry except directories, with its path from `root`. Follows no symlink, and handles any depth."""
    pending = [under]
    while pending:
        directory = pending.pop()
        with os.scandir(f"{root}/{directory}" if directory else root) as entries:
            for entry in entries:
                checkpoint()
                path = f"{directory}/{entry.name}" if directory else entry.name
                if entry.is_dir(follow_symlinks=False):
                    pending.append(path)
                else:
                    yield path, entry


def read_small(path: Path | str, limit: int = 16 << 20) -> bytes:
    """Reads a regular file. A symlink or a file over `limit` raises OSError, and a pipe reads as empty."""
    checkpoint()
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        if size > limit:
            raise OSError(0, f"it is larger than {limit} bytes", str(path))
        return os.read(file.fileno(), size) if size else b""


def write_all(descriptor: int, content: bytes | memoryview) -> None:
    """A write may be short, as when the disk fills up. The next one then raises."""
    while (written := os.write(descriptor, content)) < len(content):
        content = content[written:]


@contextlib.contextmanager
def naming_full_disk(directory: Path) -> Iterator[None]:
    """Makes a full disk's error name `directory`, where it would name no file or a temporary one below that.

    Another filesystem may be mounted below `directory`, and an error about that one is left as it is.
    """
    try:
        yield
    except OSError as error:
        path = Path(error.filename or directory)
        if error.errno in DISK_FULL and path.is_relative_to(directory) and _device_of(path) == _device_of(directory):
            raise OSError(error.errno, error.strerror, str(directory)) from None
        raise


def _device_of(path: Path) -> int:
    return next(each for each in (path, *path.absolute().parents) if each.exists()).stat().st_dev


def write_atomically(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{os.urandom(6).hex()}.draft")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    except BaseException as error:
        draft.unlink(missing_ok=True)
        if isinstance(error, OSError):
            error.filename = str(path)
        raise


def remove_tree(path: Path) -> None:
    """Removes a directory if it exists, even if it is very deeply nested or lacks write permission."""
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        if not os.path.lexists(path):
            return
        subprocess.run(["chmod", "-R", "u+rwX", "--", path], capture_output=True, check=False)
        done = subprocess.run(["rm", "-rf", "--", path], capture_output=True, check=False)
        if done.returncode:
            raise OSError(done.stderr.decode(errors="replace")[:300].strip()) from None


def make_open_directories(root: Path, path: str) -> None:
    """Creates `root/path` and its parents below `root`, and makes the new directories writable by any user."""
    for part in filter(None, path.split("/")):
        root /= part
        with contextlib.suppress(FileExistsError):
            root.mkdir()
            root.chmod(0o777)


def open_beneath(root: Path, path: str, flags: int = 0) -> int:
    """Opens `root/path` for reading, and returns the file descriptor.

    It follows no symlink in `path`, even if another process swaps one in meanwhile, and does not block on a pipe.
    """
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    parts = [part for part in path.split("/") if part]
    for number, part in enumerate(parts, 1):
        try:
            wanted = flags if number == len(parts) else os.O_DIRECTORY
            inner = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | wanted, dir_fd=descriptor)
        finally:
            os.close(descriptor)
        descriptor = inner
    return descriptor


def resolved_beneath(root: Path, path: str) -> str:
    """Resolves the links in `path` as if `root` were the root directory, and returns a path from `root`.

    Another process may swap in a link afterwards, so open the result with `open_beneath`.
    """
    resolved, pending, links_left = list[str](), path.split("/")[::-1], 40
    while pending:
        if (part := pending.pop()) == "..":
            resolved = resolved[:-1]
        elif part not in ("", "."):
            try:
                target = os.readlink(root.joinpath(*resolved, part)) if links_left else ""
            except OSError:
                target = ""
            resolved = [] if target.startswith("/") else resolved if target else [*resolved, part]
            pending += target.split("/")[::-1] if target else []
            links_left -= bool(target)
    return "/".join(resolved)


def read_beneath(root: Path, path: str, limit: int, from_end: bool = False) -> bytes:
    """Reads the first or last `limit` bytes of a file in a directory that an untrusted process is writing to.

    Returns empty bytes if the path is not a readable regular file.
    """
    try:
        descriptor = open_beneath(root, path)
    except OSError:
        return b""
    try:
        status = os.fstat(descriptor)
        size = min(limit, status.st_size)
        return (
            os.pread(descriptor, size, status.st_size - size if from_end else 0)
            if stat.S_ISREG(status.st_mode)
            else b""
        )
    except OSError:
        return b""
    finally:
        os.close(descriptor)


def bytes_until_eviction(directory: Path) -> int:
    """Returns the bytes that can be written before the disk passes one of the kubelet's default eviction thresholds.

    A threshold that the disk has already passed cannot be in force, or the kubelet would not have admitted the pod.
    """
    disk = shutil.disk_usage(directory)
    return min(left for percent in (0, 10, 15) if (left := disk.free - disk.total * percent // 100) >= 0)
