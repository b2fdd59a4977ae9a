"""Commands on a real filesystem that has no room left."""

import contextlib
import os
import subprocess

import pytest

from harness.workloads import run_triton, tkm, tkm_json

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="it mounts a small disk")


@pytest.fixture
def disk(tmp_path):
    (path := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", path], check=True)
    yield path
    subprocess.run(["umount", path], check=True)


def test_stripping_frees_space_on_a_full_disk(disk, tmp_path):
    run_triton(cache := disk / "cache")
    with contextlib.suppress(OSError):
        (disk / "ballast").write_bytes(bytes(4 << 20))
    assert os.statvfs(disk).f_bavail == 0

    assert tkm_json("prune", cache, "--strip")["stripped"] == 2

    assert os.statvfs(disk).f_bavail > 0
    assert run_triton(cache).all_hit


def test_the_full_disk_is_named_and_left_empty(disk, tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "large").write_bytes(os.urandom(5 << 20))
    flags = f"--opaque=data:DATA={source}", "--target=cuda:90"
    tkm("push", image := f"oci:{tmp_path}/image", *flags)

    in_temporary = tkm("push", image, *flags, status=1, env={"TMPDIR": str(disk)}).stderr
    in_target = tkm("pull", image, disk / "cache", status=1).stderr
    assert os.listdir(disk) == []
    in_layout = tkm("push", f"oci:{disk}/image", *flags, status=1).stderr

    assert f"the disk of {disk} is full" in in_temporary
    assert "set TMPDIR" in in_temporary
    assert f"the disk of {disk}/cache is full" in in_target
    assert f"the disk of {disk}/image is full" in in_layout
    assert sorted(path.name for path in disk.rglob("*") if path.is_file()) == ["index.json", "oci-layout"]


def test_a_full_disk_that_is_mounted_below_the_temporary_directory_is_named_itself(disk, tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "large").write_bytes(os.urandom(5 << 20))
    flags, above = (f"--opaque=data:DATA={source}", "--target=cuda:90"), {"TMPDIR": str(tmp_path)}
    tkm("push", image := f"oci:{tmp_path}/image", *flags)

    assert f"the disk of {disk}/cache is full" in tkm("pull", image, disk / "cache", status=1, env=above).stderr
    assert f"the disk of {disk}/image is full" in tkm("push", f"oci:{disk}/image", *flags, status=1, env=above).stderr
