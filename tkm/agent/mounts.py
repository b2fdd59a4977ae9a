"""The system calls that Python lacks: mount, umount and syncfs."""

import ctypes
import errno
import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

_MS_NOSUID, _MS_NODEV = 2, 4
_MNT_DETACH, _UMOUNT_NOFOLLOW = 2, 8

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, path: Path) -> None:
    if result != 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), str(path))


def mount_overlay(target: Path, lowers: Sequence[Path], upper: Path, work: Path, selinux_context: str | None) -> None:
    def escaped(path: Path) -> str:
        return re.sub(r"([\\,:])", r"\\\1", str(path))

    # Where a distribution turns index or metacopy on, a write to one hard link would show through its twins,
    # and the upper directory would no longer hold whole files.
    options = f"lowerdir={':'.join(map(escaped, lowers))},upperdir={escaped(upper)},workdir={escaped(work)}"
    options += ",index=off,metacopy=off" + (f',context="{selinux_context}"' if selinux_context else "")
    flags = ctypes.c_ulong(_MS_NOSUID | _MS_NODEV)
    _check(_libc.mount(b"tkm", os.fsencode(target), b"overlay", flags, os.fsencode(options)), target)


def unmount(target: Path) -> None:
    """Does nothing if nothing is mounted there. A mount still in use goes when its last user does."""
    while is_mounted(target):
        try:
            _check(_libc.umount2(os.fsencode(target), _MNT_DETACH | _UMOUNT_NOFOLLOW), target)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOENT):
                raise
            return


def is_mounted(target: Path) -> bool:
    """An overlay has a device of its own, so this needs no reading of the node's whole mount table."""
    return os.path.ismount(target)


def sync_filesystem(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _check(_libc.syncfs(descriptor), path)
    finally:
        os.close(descriptor)


@cache
def boot_id() -> str:
    """What was written but not synced is to be trusted only while this stays the same."""
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
