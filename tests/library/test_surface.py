"""What the library shows its users: its names, its types, and its manual."""

import asyncio
import importlib
import re
import subprocess
import sys
import types

import pytest

from harness.project.manifests import ROOT
from tkm._common.certificates import issue
from tkm.testing import eventually, running
from tkm.testing._process import free_port

MANUAL = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.S))

MISTAKES = """
async def of_config_map(config_map: ConfigMap, ctx: Context) -> None: ...
async def returns_a_number(greeting: Greeting, ctx: Context) -> int: return 1
async def mistakes(greeting: Greeting, config_map: ConfigMap, ctx: Context) -> None:
    Controller(Greeting, of_config_map)  # wrong
    Controller(Greeting, returns_a_number)  # wrong
    greetings.finalizes("a/b", of_config_map)  # wrong
    greetings.watches(Secret, lambda secret, _: [secret.data])  # wrong
    await ctx.apply_status(greeting, GreetingSpec(first_name="a"))  # wrong
    await ctx.apply_status(config_map, GreetingStatus(config_map="a"))  # wrong
    ctx.cache.get(Greeting, "a").spec  # wrong
    config_map.data["a"] = "b"  # wrong
"""


@pytest.mark.parametrize("package", ["kube", "informers", "runtime", "testing", "api", "operator"])
def test_a_package_shows_just_what_it_exports(package):
    module = importlib.import_module(f"tkm.{package}")
    shown = {name for name, value in vars(module).items() if not isinstance(value, types.ModuleType)}
    assert {name for name in shown if not name.startswith("_")} == set(module.__all__)


def test_the_library_imports_nothing_of_kernels_and_nothing_heavy():
    script = "import sys, tkm.runtime; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not imported & {"tkm.api", "tkm.oci", "tkm.caches", "yaml", "kubernetes_asyncio", "cryptography", "grpclib"}


@pytest.mark.integration
def test_mypy_passes_the_manual_and_the_example_and_fails_each_mistake(tmp_path):
    source = MANUAL + MISTAKES
    (tmp_path / "program.py").write_text(source)
    command = [sys.executable, "-m", "mypy", "--strict", tmp_path / "program.py", "examples/quota/quotas.py"]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout
    wrong = {f"program.py:{at}" for at, line in enumerate(source.splitlines(), 1) if line.endswith("# wrong")}
    assert set(re.findall(r"(\w+\.py:\d+): error", report)) == wrong, report


async def test_the_manuals_code_runs(control_plane, client, tmp_path, monkeypatch, background):
    manual = types.ModuleType("manual")
    monkeypatch.setitem(sys.modules, "manual", manual)
    exec(MANUAL, vars(manual))
    await manual.test_it_greets(control_plane)

    monkeypatch.setenv("KUBECONFIG", str(control_plane.kubeconfig))
    control_plane.kubectl("delete", "configmap", "hello")
    main = background(manual.main())
    await eventually(lambda: client.get(manual.ConfigMap, "hello", namespace="default"))
    main.cancel()
    await asyncio.wait([main])

    async def is_held():
        return (await client.get(manual.Greeting, "hello", namespace="default")).metadata.finalizers

    async with running(manual.thorough_manager(client, issue("hooks").write(tmp_path), f"127.0.0.1:{free_port()}")):
        await eventually(is_held)
        await asyncio.to_thread(control_plane.kubectl, "delete", "greeting", "hello", "--timeout=30s")

    request = manual.Admission(
        manual.Greeting, {"operation": "CREATE", "object": {"metadata": {}, "spec": {"firstName": "ada"}}}
    )
    await manual.admit(request)
    assert request.draft["spec"] == {"firstName": "Ada"}


@pytest.mark.slow
def test_the_tutorial_passes_its_test_and_mypy_in_an_empty_folder(tmp_path):
    files = re.findall(
        r"Save\s+this\s+as `(\S+)`:\s+```python\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S
    )
    for name, source in files:
        (tmp_path / name).write_text(source)
    tested = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "1 passed" in tested.stdout, tested.stdout
    command = [sys.executable, "-m", "mypy", "--strict", tmp_path / "api.py", tmp_path / "controller.py"]
    assert "Success" in subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout
