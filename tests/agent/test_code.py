"""Which files on a container's volumes count as its code."""

import os

import pytest

from tkm.agent.containers import code
from tkm.agent.containers.baked import link_baked
from tkm.agent.containers.code import CodeUnreadable, read_contents
from tkm.agent.containers.mounts import PodVolumes

FILES = "train.py", "ops/backward.py", "ops/kernel.cu", "data/shard.bin", "logs/out.txt", ".git/hook.py"


@pytest.fixture
def volume(tmp_path):
    for path in FILES:
        (file := tmp_path / "volume" / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text("1")
    return tmp_path / "volume"


def read(volume, source=None, at="/project", **container):
    spec = {"volumes": [{"name": "v", **(source or {"hostPath": {"path": "/volume"}})}]}
    container["volumeMounts"] = [{"name": "v", "mountPath": at}]
    mounts = PodVolumes(volume.parent, volume.parent / "pod", spec, {}).mounts_of(container, ())
    return read_contents(container, list(mounts), with_code=True)


def files_that_count(volume, **container):
    counted = []
    for path in FILES:
        before = read(volume, **container).factors
        (volume / path).write_text("2")
        counted += [path] * (read(volume, **container).factors != before)
    return counted


@pytest.mark.parametrize(
    "container",
    [
        {"command": ["python", "/project/train.py"]},
        {"command": ["sh", "-c", "cd /project && torchrun train.py"]},
        {"workingDir": "/project", "args": ["-m", "train"]},
        {"env": [{"name": "PYTHONPATH", "value": "/opt/lib:/project"}]},
        {"args": ["$(ROOT)/train.py"], "env": [{"name": "ROOT", "value": "/project"}]},
        {"command": ["python", "train.py"]},
        {"command": ["python", "src/train.py"], "at": "/app/src"},
        {"command": ["python", "-m", "src.train"], "at": "/app/src"},
        {"command": ["python", "repo/ops/backward.py"], "workingDir": "/app", "at": "/app/repo"},
        {"command": ["bash", "/project/logs/run.sh"]},
    ],
)
def test_the_sources_beside_a_script_count_and_its_data_does_not(volume, container):
    assert files_that_count(volume, **container) == ["train.py", "ops/backward.py", "ops/kernel.cu"]


def test_a_models_directory_counts_only_with_its_top_level_and_an_unnamed_volume_not_at_all(volume):
    assert files_that_count(volume, args=["serve", "--model=/project"]) == ["train.py"]
    assert read(volume, args=["serve"]).factors == {}


@pytest.mark.parametrize("script", ["/project/current/backward.py", "/project/linking/main.py"])
def test_an_absolute_link_to_a_mount_is_followed(tmp_path, script):
    for name in ("release", "linking"):
        (tmp_path / "volume" / name).mkdir(parents=True)
    (volume := tmp_path / "volume").joinpath("linking/main.py").touch()
    for link in ("current", "linking/ops"):
        (volume / link).symlink_to("/project/release")
    (volume / "release/backward.py").write_text("1")
    before = read(volume, args=[script]).factors
    (volume / "release/backward.py").write_text("2")
    assert read(volume, args=[script]).factors != before


def test_a_link_is_followed_only_within_its_volume(volume, tmp_path):
    (secret := tmp_path / "secret.py").write_text("1")
    for name, to in (("absolute.py", secret), ("relative.py", "../secret.py"), ("loop", ".")):
        (volume / name).symlink_to(to)
    before = read(volume, workingDir="/project").factors
    secret.write_text("2")
    assert read(volume, workingDir="/project").factors == before


def test_a_config_map_counts_by_its_content(volume, tmp_path):
    (mounted := tmp_path / "pod/volumes/kubernetes.io~configmap/v").mkdir(parents=True)

    def factors(version, content):
        (mounted / version).mkdir()
        (mounted / version / "config.yaml").write_text(content)
        for name, to in (("..data", version), ("config.yaml", "..data/config.yaml")):
            (mounted / name).unlink(missing_ok=True)
            (mounted / name).symlink_to(to)
        return read(volume, {"configMap": {"name": version}}).factors

    assert factors("..1", "a") == factors("..2", "a") != factors("..3", "b")


def test_an_edit_is_noticed_and_code_that_cannot_be_compared_is_refused(volume, monkeypatch):
    contents = read(volume, workingDir="/project")
    assert contents.changed_since(2e9 * 2) is None
    (volume / "ops/backward.py").write_text("longer")
    assert contents.changed_since(2e9 * 2) == "backward.py"
    with pytest.raises(CodeUnreadable, match="cannot find the volume v"):
        read(volume, {"persistentVolumeClaim": {"claimName": "c"}}, workingDir="/project")
    monkeypatch.setattr(code, "MOST_NAMES", 3)
    with pytest.raises(CodeUnreadable, match="keep the code in a directory apart"):
        read(volume, workingDir="/project")


def test_cubins_that_an_image_has_baked_in_stay_visible(tmp_path, home):
    (cubins := tmp_path / "root/home/app/.cache/flashinfer/cubins").mkdir(parents=True)
    (cubins / "a.cubin").touch()
    (tmp_path / "environ").write_bytes(b"PATH=/bin\0HOME=/home/app\0")

    link_baked(tmp_path, "flashinfer", home, "flashinfer", 5)

    assert os.readlink(home / "flashinfer/.cache/flashinfer/cubins") == "/home/app/.cache/flashinfer/cubins"
