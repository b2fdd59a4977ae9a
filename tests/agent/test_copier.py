"""Copying a cache into a directory that a pod is using, and may have planted links in."""

import contextlib
import os
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from harness.needs import needs
from tkm._common.files import walk_files
from tkm.agent.volumes.copier import Copier

FOREVER = 2**62


def write(root, files):
    root.mkdir(exist_ok=True)
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return root


def read(root):
    return {path: (root / path).read_text() for path, entry in walk_files(root) if entry.is_file(follow_symlinks=False)}


@pytest.fixture
def outside(tmp_path):
    """A directory of the node, which must stay exactly as it is."""
    directory = write(tmp_path / "outside", {"file": "precious"})
    before = [(each.stat().st_mode, each.stat().st_mtime_ns) for each in (directory, directory / "file")]
    yield directory
    assert read(directory) == {"file": "precious"}
    assert [(each.stat().st_mode, each.stat().st_mtime_ns) for each in (directory, directory / "file")] == before


def test_the_topmost_layer_wins_and_files_keep_old_times_but_get_no_new_ones(tmp_path):
    top = write(tmp_path / "top", {"a/group": "moved"})
    tree = write(tmp_path / "tree", {"a/group": "original", "a/b/old.so": "x" * 5000})
    os.utime(tree / "a/b/old.so", ns=(7, 7))
    (tree / "a/b/old.so").chmod(0o777)
    volume = write(tmp_path / "volume", {".tkm-staging/a/left": "by a killed agent"})

    copier = Copier([top, tree])

    copier.copy_into(volume, not_after_ns=100)
    assert read(volume) == {"a/group": "moved", "a/b/old.so": "x" * 5000}
    assert [(volume / path).stat().st_mtime_ns for path in ("a/group", "a/b/old.so")] == [100, 7]
    assert [(volume / path).stat().st_mode & 0o777 for path in ("a/b", "a/b/old.so")] == [0o777, 0o777]
    assert (os.listdir(volume), copier.size) == (["a"], 5 * 4096)


def test_what_the_pod_wrote_stays_and_is_not_mixed_with_the_caches_files(tmp_path):
    cache = {
        "top": "cache",
        "begun/index": "cache",
        "begun/part": "cache",
        "begun/more/x": "cache",
        "mounted/x": "cache",
    }
    volume = write(tmp_path / "volume", {"top": "pod", "begun/index": "pod"})
    (volume / "mounted").mkdir()
    sub_path = (volume / "mounted").stat().st_ino

    Copier([write(tmp_path / "tree", cache)]).copy_into(volume, FOREVER)

    assert read(volume) == {"top": "pod", "begun/index": "pod", "begun/more/x": "cache", "mounted/x": "cache"}
    assert (volume / "mounted").stat().st_ino == sub_path, "a container would lose sight of a replaced subPath"


def test_planted_links_and_pipes_are_neither_followed_nor_replaced(tmp_path, outside):
    paths = ["symlink/file", "deep/symlink/new", "to-file", "dangling", "hard", "pipe/x", "fine/x"]
    volume = write(tmp_path / "volume", {})
    (volume / "deep").mkdir()
    for name, to in {"symlink": "", "deep/symlink": "", "to-file": "file", "dangling": "new"}.items():
        (volume / name).symlink_to(outside / to)
    os.link(outside / "file", volume / "hard")
    os.mkfifo(volume / "pipe")

    Copier([write(tmp_path / "tree", dict.fromkeys(paths, "cache"))]).copy_into(volume, FOREVER)

    assert read(volume) == {"hard": "precious", "fine/x": "cache"}


def test_a_link_in_place_of_the_staging_directory_fails_the_copy(tmp_path, outside):
    volume = write(tmp_path / "volume", {})
    (volume / ".tkm-staging").symlink_to(outside)
    with pytest.raises(FileExistsError):
        Copier([write(tmp_path / "tree", {"file": "cache"})]).copy_into(volume, FOREVER)


def test_a_pod_that_swaps_directories_for_links_during_the_copy_never_leads_it_outside(tmp_path, outside):
    copier = Copier([write(tmp_path / "tree", {f"{number}/inner/file": "cache" for number in range(20)})])
    volumes, swaps, done = [write(tmp_path / "first", {})], [], threading.Event()

    def swap():
        while not done.is_set():
            for directory, names, _ in os.walk(volumes[-1], topdown=False):
                for path in (f"{directory}/{name}" for name in names if "." not in name[1:]):
                    with contextlib.suppress(OSError):
                        if not os.path.islink(path):
                            os.rename(path, f"{path}.moved")
                            os.symlink(outside, path)
                            swaps.append(path)

    pod = threading.Thread(target=swap)
    pod.start()
    try:
        while sum(".tkm-staging/" in path for path in list(swaps)) < 10:
            volumes.append(write(tmp_path / f"volume-{len(volumes)}", {}))
            with contextlib.suppress(OSError):
                copier.copy_into(volumes[-1], FOREVER)
    finally:
        done.set()
        pod.join()
    assert os.listdir(outside) == ["file"]


@pytest.mark.skipif(os.geteuid() != 0, reason="it mounts a loop device")
def test_on_xfs_a_copy_takes_no_room_and_writing_to_it_leaves_the_original_alone(tmp_path):
    needs(shutil.which("mkfs.xfs"), "Debian's package xfsprogs")
    if "xfs" not in Path("/proc/filesystems").read_text():
        pytest.skip("the kernel has no XFS")
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mkfs.xfs", "-q", "-d", f"file,name={tmp_path}/xfs,size=320m"], check=True)
    subprocess.run(["mount", "-o", "loop", tmp_path / "xfs", disk], check=True)
    try:
        tree, volume = write(disk / "tree", {"a/large": (text := "x" * (32 << 20))}), write(disk / "volume", {})
        free = shutil.disk_usage(disk).free

        Copier([tree]).copy_into(volume, FOREVER)

        assert free - shutil.disk_usage(disk).free < 1 << 20
        with (volume / "a/large").open("r+") as file:
            file.write("y")
        assert (read(tree) == {"a/large": text}, read(volume) == {"a/large": f"y{text[1:]}"}) == (True, True)
    finally:
        subprocess.run(["umount", disk], check=True)
