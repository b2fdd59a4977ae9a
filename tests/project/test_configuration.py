import re
import subprocess
import sys

import pytest
import yaml

from harness.project.reference.configuration import configuration
from tkm._config import BadConfig, Config
from tkm._config.trust import covers
from tkm.oci.reference import parse_reference


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("agent: {parallelPull: 3}", "agent: unknown key 'parallelPull'; did you mean parallelPulls?"),
        ("agent: {parallel_pulls: 3}", "did you mean parallelPulls?"),
        ("colour: red", "unknown key 'colour'; there are: logging"),
        ("agent: {parallelPulls: 0}", "agent.parallelPulls: Input should be greater than or equal to 1"),
        ("logging: {level: loud}", "logging.level: Input should be 'debug'"),
        ("registries: {plainHttp: [host/path]}", "registries.plainHttp.0: must be a registry's host"),
        ("logging: {}\nlogging: {}", "the key logging is repeated"),
        ("logging:\n\tlevel: info", "line 2"),
        ("logging:\n\tlevel: info", "Line 2 has a tab"),
        ("logging:\n  level:\N{NO-BREAK SPACE}info", "Line 2 has a tab or a non-breaking space"),
        ("caches: {acme: {env: ACME}}", "acme is not a built-in row, so it needs env and compiled"),
        ("caches: {triton: {env: ACME}}", "triton is built into TKM"),
        ("caches: {acme: {env: CUDA_CACHE_PATH, compiled: [a]}}", "acme and cuda-driver both have the variable"),
        ("caches: {quack: {debris: [/tmp]}}", "caches.quack.debris.0: must be a relative path"),
        ("caches: {quack: {subdirectory: '**x'}}", "without **"),
        ("caches: {quack: {keepTimes: true}}", "did you mean keepsTimes?"),
        ("agent: {storeSize: 5000m}", "agent.storeSize"),
        ("agent: {storeSize: yes}", "agent.storeSize"),
        ("agent: {parallelPulls: on}", "agent.parallelPulls"),
        pytest.param("agent: " + "[" * 5000 + "]" * 5000, "nested more than 200 levels", id="deep"),
        pytest.param("#" * (2 << 20), "larger than 1 MiB", id="large"),
        ("- a list", "top level"),
    ],
)
def test_a_bad_configuration_names_the_key(tmp_path, text, complaint):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(BadConfig) as raised:
        Config.load(tmp_path / "config.yaml")
    assert complaint in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_any_editor_with_sections_commented_out(tmp_path, encoding):
    (tmp_path / "config.yaml").write_bytes(
        "agent:\r\n#  volumeMode: copy\r\nlogging:\r\n  level: debug\r\n".encode(encoding)
    )
    assert Config.load(tmp_path / "config.yaml") == Config.model_validate({"logging": {"level": "debug"}})


@pytest.mark.parametrize("module", ["tkm.operator", "tkm.agent"])
def test_a_bad_start_is_one_line(tmp_path, control_plane, module):
    (tmp_path / "config.yaml").write_text("loging: {}")
    cluster = f"--kubeconfig={control_plane.kubeconfig}"
    own = [f"--store-dir={tmp_path}/store", f"--kubelet-dir={tmp_path}"] if module == "tkm.agent" else []
    for flags, complaint in (
        ([cluster, f"--config={tmp_path}/config.yaml"], "did you mean logging?"),
        ([f"--kubeconfig={tmp_path}/absent"], "cannot read the kubeconfig"),
        ([cluster, f"--registry-ca-file={tmp_path}/config.yaml"], "must be certificates in PEM"),
    ):
        done = subprocess.run([sys.executable, "-m", module, *own, *flags], capture_output=True, text=True, check=False)
        assert (done.returncode, len(done.stderr.splitlines())) == (1, 1), done.stderr
        assert complaint in done.stderr


def test_the_defaults_in_the_reference_are_valid_and_change_nothing():
    shown = {}
    for key, default in re.findall(r"^\| `(\w+(?:\.\w+)?)` \| `(.+?)` \|", "\n".join(configuration()), re.M):
        section, _, name = key.rpartition(".")
        (shown.setdefault(section, {}) if section else shown)[name] = yaml.safe_load(default)
    assert shown["agent"]["storeSize"] == "50Gi"
    assert Config.model_validate(shown) == Config()


@pytest.mark.parametrize(
    ("pattern", "image", "covered"),
    [
        ("quay.io/acme", "quay.io/acme/team/kernels", True),
        ("https://Quay.io/acme/*", "quay.io:443/acme/kernels", True),
        ("index.docker.io/acme/*", "acme/kernels", True),
        ("*.example.com", "eu.example.com/kernels", True),
        ("*", "localhost:5000/kernels", True),
        ("quay.io/acme", "quay.io/acme-evil/kernels", False),
        ("*.example.com", "evil.io/a.example.com/kernels", False),
    ],
)
def test_a_policys_pattern_covers_every_spelling_of_its_repositories(pattern, image, covered):
    patterns = Config.model_validate({"trust": {"allowedRegistries": [pattern]}}).trust.allowed_registries
    assert covers(patterns, parse_reference(image)) == covered


@pytest.mark.parametrize("pattern", ["acme/*", "quay.io/acme/kernels:v1", "quay.io/Acme"])
def test_a_pattern_that_could_match_nothing_is_refused(pattern):
    with pytest.raises(ValueError, match="must"):
        Config.model_validate({"trust": {"allowedRegistries": [pattern]}})
