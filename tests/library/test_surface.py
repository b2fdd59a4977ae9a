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
from tkm.kube import ObjectMeta
from tkm.runtime import Admission, Denied
from tkm.testing import eventually, running
from tkm.testing._process import free_port

FILES = dict(
    re.findall(r"Save\s+this\s+as\s+`(\S+)`:\s+```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.S)
)

MISTAKES = """
from api import Website, WebsiteSpec, WebsiteStatus
from extended import ConfigMap, websites
from tkm.runtime import Context, Controller

async def of_config_map(config_map: ConfigMap, ctx: Context) -> None: ...
async def returns_a_number(site: Website, ctx: Context) -> int: return 1
async def mistakes(site: Website, config_map: ConfigMap, ctx: Context) -> None:
    Controller(Website, of_config_map)  # wrong
    Controller(Website, returns_a_number)  # wrong
    websites.finalizes("a/b", of_config_map)  # wrong
    websites.watches(ConfigMap, lambda pages, _: [pages.data])  # wrong
    await ctx.apply_status(site, WebsiteSpec(image="a"))  # wrong
    await ctx.apply_status(config_map, WebsiteStatus())  # wrong
    ctx.cache.get(Website, "a").spec  # wrong
    config_map.data["a"] = "b"  # wrong
"""


@pytest.fixture
def manual(tmp_path, monkeypatch):
    """A folder with the manual's files, from which they can be imported."""
    assert len(FILES) == (ROOT / "docs/library.md").read_text().count("```python")
    for name, source in FILES.items():
        (tmp_path / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name in ("api", "controller", "extended", "versions"):
        sys.modules.pop(name, None)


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
def test_mypy_passes_the_manual_and_the_example_and_fails_each_mistake(manual):
    (manual / "mistakes.py").write_text(MISTAKES)
    typed = [manual / f"{name}.py" for name in ("api", "controller", "extended", "versions", "mistakes")]
    command = [sys.executable, "-m", "mypy", "--strict", *typed, "examples/quota/quotas.py"]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout
    wrong = {f"mistakes.py:{at}" for at, line in enumerate(MISTAKES.splitlines(), 1) if line.endswith("# wrong")}
    assert set(re.findall(r"(\w+\.py:\d+): error", report)) == wrong, report


async def test_the_manuals_operators_run(manual, control_plane, client, monkeypatch, background):
    api, controller, extended = map(importlib.import_module, ("api", "controller", "extended"))
    control_plane.install_crds(api.CRD)
    metadata = ObjectMeta(name="shop", namespace="default")
    await client.create(api.Website(metadata=metadata, spec=api.WebsiteSpec(image="nginx")))

    monkeypatch.setenv("KUBECONFIG", str(control_plane.kubeconfig))
    main = background(controller.main())
    await eventually(lambda: client.get(controller.Deployment, "shop", namespace="default"))
    main.cancel()
    await asyncio.wait([main])

    async def is_held():
        return (await client.get(api.Website, "shop", namespace="default")).metadata.finalizers

    async with running(extended.manager(client, issue("hooks").write(manual), f"127.0.0.1:{free_port()}")):
        await eventually(is_held)
        await asyncio.to_thread(control_plane.kubectl, "delete", "website", "shop", "--timeout=30s")


async def test_the_manuals_webhooks_admit_and_convert(manual):
    api, extended, versions = map(importlib.import_module, ("api", "extended", "versions"))

    def request_for(image):
        return Admission(api.Website, {"operation": "CREATE", "object": {"metadata": {}, "spec": {"image": image}}})

    await extended.admit(request := request_for(" nginx:1 "))
    assert request.draft["spec"] == {"image": "nginx:1"}
    with pytest.raises(Denied):
        await extended.admit(request_for("nginx:latest"))
    site = api.Website(metadata=ObjectMeta(name="shop"), spec=api.WebsiteSpec(image="nginx", replicas=2))
    assert versions.to_new(versions.to_old(site)).spec == site.spec
    assert {each["name"] for each in versions.CRD["spec"]["versions"]} == {"v1", "v1alpha1"}


@pytest.mark.slow
def test_the_manuals_own_test_passes_in_an_empty_folder(manual):
    tested = subprocess.run([sys.executable, "-m", "pytest"], cwd=manual, capture_output=True, text=True, check=False)
    assert "1 passed" in tested.stdout, tested.stdout
