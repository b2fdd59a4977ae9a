"""What an agent finds on disk after its predecessor was killed or was of another release."""

import os

import pytest

from tkm.agent.volumes.copier import Copier
from tkm.agent.volumes.csi_mode import CsiMode
from tkm.agent.volumes.files import VolumeFiles
from tkm.agent.volumes.mode import Source
from tkm.agent.volumes.mounts import is_mounted, unmount
from tkm.agent.volumes.record import Volume


@pytest.fixture
def csi(tmp_path):
    for directory in ("store/volumes", "store/tree/a", "store/tree/b"):
        (tmp_path / directory).mkdir(parents=True)
    for name in "ab":
        (tmp_path / f"store/tree/{name}/file").touch()
    return lambda limit=None: CsiMode(VolumeFiles(tmp_path / "store"), tmp_path, False, None, limit)


def volume_in(tmp_path):
    target = tmp_path / "pods/u/volumes/kubernetes.io~csi/v/mount"
    return Volume(volume_id="v", target=target, pod_name="p", namespace="n", pod_uid="u", attributes={}, boot_id="b")


def test_a_copy_that_was_cut_off_is_made_again_whole(csi, tmp_path, monkeypatch):
    def copy_half_and_die(_, target, __):
        (target / "a").mkdir()
        killed.setattr(CsiMode, "destroy", lambda *_: None)
        raise SystemExit

    volume, source = volume_in(tmp_path), Source([tmp_path / "store/tree"])
    with monkeypatch.context() as killed:
        killed.setattr(Copier, "copy_into", copy_half_and_die)
        with pytest.raises(SystemExit):
            csi().create(volume, source)

    csi().remove_leftovers()

    assert (os.listdir(tmp_path / "store/volumes"), volume.target.exists()) == ([], False)
    assert csi().create(volume, source).mode == "copy"
    csi().remove_leftovers()
    assert sorted(os.listdir(volume.target)) == ["a", "b"]


@pytest.mark.skipif(os.geteuid() != 0, reason="it mounts a loop device")
def test_a_pods_disk_is_removed_only_once_its_volumes_are_gone(csi, tmp_path):
    volume = csi(8 << 20).create(volume_in(tmp_path), Source())
    csi().remove_leftovers()
    was_kept = is_mounted(disk := volume.on_disk.parent)
    unmount(volume.target)
    volume.target.rmdir()

    csi().remove_leftovers()

    assert (was_kept, disk.exists()) == (True, False)
