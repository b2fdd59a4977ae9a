"""What the user docs of the last release show still works. The examples come from the repository's history."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import click
import pytest
import yaml

from harness.project import last_release
from harness.project.chart import CHART, helm
from harness.project.last_release import code_blocks
from harness.project.manifests import ROOT, by_name, kustomize, render
from harness.servers.daemons import CRDS
from tkm._config import Config
from tkm.cli.commands import tkm

SORT_BY_FIRST_KEY = {
    "resources": ("apiVersion",),
    "specs": ("spec",),
    "configurations": ("logging", "registries", "trust", "accelerators", "caches"),
    "values": ("imagePullSecrets", "agent"),
    "patches": ("patches",),
    "kustomizations": ("namespace",),
    "parts of pods": ("labels", "metadata", "volumes"),
    "values of the GPU Operator": ("daemonsets",),
}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    if not last_release.check_out(directory):
        pytest.skip("a shallow clone lacks the last release")
    return directory


@pytest.fixture(scope="module")
def pages(released):
    return last_release.user_docs(released)


@pytest.fixture(scope="module")
def manual(pages):
    return "\n".join(pages.values())


@pytest.fixture(scope="module")
def documented(manual):
    """Every YAML example, by its sort. An example of an unknown sort is an error, so that none is left out."""
    sorts = {key: sort for sort, keys in SORT_BY_FIRST_KEY.items() for key in keys}
    examples = defaultdict(list)
    for block in code_blocks(manual, "yaml"):
        for example in yaml.safe_load_all(block.replace("sha256:...", "sha256:" + "0" * 64)):
            examples[sorts[next(iter(example))]].append(example)
    return dict(examples)


@pytest.mark.integration
def test_the_tutorial_and_the_librarys_examples_run(pages, tmp_path):
    for name, source in re.findall(r"Save\s+this\s+as `(\S+)`:\s+```python\n(.*?)```", pages["tutorial.md"], re.S):
        (tmp_path / name).write_text(source)
    (tmp_path / "manual.py").write_text("\n".join(code_blocks(pages["library.md"], "python")))
    shutil.copy(Path(__file__).with_name("library_examples.py"), tmp_path / "test_library.py")

    tested = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True, check=False)

    assert (tested.returncode, "3 passed" in tested.stdout) == (0, True), tested.stdout


def merged(base, changes):
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: merged(base.get(key), value) for key, value in changes.items()}


def test_the_api_server_accepts_every_field_of_every_resource(control_plane, documented, released):
    whole = [each for each in documented["resources"] if each["apiVersion"].startswith("tkm.io/")]
    cache, build = (
        next(each for each in whole if each["kind"] == f"TritonKernelCache{kind}") for kind in ("", "Build")
    )

    def completed(part):
        if "template" in part["spec"]:
            return merged(build, part)
        return (cache if "cacheImage" in part["spec"] else build) | part

    samples = [yaml.safe_load(file.read_text()) for file in released.glob("manifests/samples/triton-*.yaml")]
    resources = [*whole, *map(completed, documented["specs"]), *samples]
    control_plane.install_crds(CRDS)

    strictly = "--dry-run=server", "--validate=strict", "--output=name"
    accepted = control_plane.kubectl("create", *strictly, "-f", "-", stdin=yaml.safe_dump_all(resources))

    assert len(accepted.split()) == len(resources) > len(whole) + len(samples)


def test_every_configuration_loads(documented, tmp_path):
    for example in documented["configurations"]:
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(example))
        assert Config.load(tmp_path / "config.yaml").model_fields_set == set(example)


@pytest.mark.integration
def test_the_chart_accepts_every_value_and_configuration(documented, released, tmp_path):
    (application,) = [each for each in documented["resources"] if each["kind"] == "Application"]
    examples = [
        yaml.safe_load((released / "charts/tkm/values.yaml").read_text()),
        application["spec"]["source"]["helm"]["valuesObject"],
        *documented["values"],
        *({"config": each} for each in documented["configurations"]),
    ]
    for number, example in enumerate(examples):
        (tmp_path / f"{number:02}.json").write_text(json.dumps(example))

    rendered = by_name(helm("template", CHART, *(f"--values={file}" for file in sorted(tmp_path.iterdir()))))

    assert "quay.io/acme" in rendered["ConfigMap", "tkm-config"]["data"]["config.yaml"]


@pytest.mark.integration
def test_every_kustomization_builds_and_every_option_still_exists(documented, released, tmp_path):
    (kustomization,) = documented["kustomizations"]
    (tmp_path / "tkm").symlink_to(ROOT)
    (tmp_path / "kustomization.yaml").write_text(json.dumps(kustomization))
    for name in ("ca.crt", "config.yaml"):
        (tmp_path / name).write_text("{}")
    assert "image: registry.example.com/tkm:" in kustomize(tmp_path)

    patched = render(patches=[patch for each in documented["patches"] for patch in each["patches"]])
    assert [word for word in ("role-arn", "client-id", "imagePullSecrets", "gpu.present") if word not in patched] == []

    options = [path.relative_to(released) for path in released.glob("manifests/*/*/kustomization.yaml")]
    assert options
    assert [path for path in options if not (ROOT / path).exists()] == []


def test_every_command_line_parses(manual):
    scripts = "".join(code_blocks(manual, "sh", "console")).replace("\\\n", " ")
    lines = re.findall(r"(?:^|\$ |\$\(|&& |kubectl )tkm ([^\n&)]+)", scripts, re.MULTILINE)
    assert len(lines) > 20
    for line in lines:
        name, *arguments = shlex.split(line, comments=True)
        try:
            tkm.commands[name].make_context(name, arguments)
        except click.UsageError as error:
            pytest.fail(f"tkm {line}: {error}")


def test_every_command_and_flag_that_the_text_names_exists(manual):
    """The text leaves out arguments, as in `tkm push --key`, so these cannot be parsed."""
    mentions = re.findall(r"`tkm ([a-z]+)([^`]*)`", manual)
    assert len(mentions) > 20
    for name, rest in mentions:
        flags = {flag for option in tkm.commands[name].params for flag in (*option.opts, *option.secondary_opts)}
        assert set(re.findall(r"--[a-z-]+", rest)) <= flags, f"tkm {name}{rest}"
