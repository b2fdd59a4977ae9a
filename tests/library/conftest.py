import asyncio
import contextlib

import pytest
from prometheus_client import generate_latest

from harness.fakes.widgets import QUICK, Widget, Widgets
from harness.servers.api import kubeconfig_via
from harness.servers.scrape import total
from tkm.informers import Informer, Scope
from tkm.kube import Client, generate_crd
from tkm.runtime import Manager
from tkm.testing import running


@pytest.fixture(scope="session")
def widget_crd(control_plane):
    control_plane.install_crds(generate_crd(Widget))


@pytest.fixture
def widgets(widget_crd, client, namespace):
    return Widgets(client, namespace)


@pytest.fixture
def scope(namespace):
    return Scope(namespace=namespace)


@pytest.fixture
async def proxied(control_plane, api_proxy, tmp_path):
    """A client that connects through `api_proxy`."""
    kubeconfig = kubeconfig_via(control_plane, tmp_path / "proxied", api_proxy.url)
    async with Client.from_environment(field_manager="proxied", kubeconfig=kubeconfig) as client:
        yield client


@pytest.fixture
async def background():
    """Yields a function that starts a task. The tasks are cancelled when the test ends."""
    tasks = []
    yield lambda coroutine: tasks.append(asyncio.create_task(coroutine)) or tasks[-1]
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@pytest.fixture
def follow(proxied, scope, background):
    """Returns a function that starts an informer, and returns it with a list that collects its changes."""

    async def start(kind=Widget, scope=scope, timing=QUICK, client=proxied, wait=True):
        informer = Informer(client, kind, scope, timing=timing)
        changes = []
        informer.subscribe(changes.append)
        background(informer.run())
        if wait:
            await informer.synced()
        return informer, changes

    return start


@pytest.fixture
def manage(proxied):
    """Returns a context manager that runs controllers. The manager gets a method `count`, which sums a metric."""

    @contextlib.asynccontextmanager
    async def run(*controllers, **options):
        manager = Manager(proxied, controllers, **{"timing": QUICK, "grace": 0, **options})
        manager.count = lambda name, **labels: total(generate_latest(manager.registry).decode(), name, **labels)
        async with running(manager):
            yield manager

    return run
