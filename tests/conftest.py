import fcntl
import itertools
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from harness.fakes.clouds import Clouds
from harness.faults.proxy import FaultProxy
from harness.needs import needs, sample_data
from harness.servers.private_registry import private_registry
from harness.servers.registry import crane_registry, docker_registry
from harness.servers.signing import Cosign
from harness.workloads import run_inductor, run_triton
from tkm._common.files import remove_tree
from tkm.api.core import Namespace
from tkm.kube import ObjectMeta
from tkm.testing import ControlPlane
from tkm.testing._process import free_port

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("seeded"), derandomize=False, max_examples=10_000)
settings.load_profile("seeded")

_numbers = itertools.count()
_INTEGRATION_FIXTURES = {"control_plane", "registry", "distribution", "private", "cosign", "inductor_cache", "samples"}


def pytest_configure():
    """Under nohup or in a shell's background job, the programs that tests interrupt would inherit ignored signals."""
    for number, handler in ((signal.SIGINT, signal.default_int_handler), (signal.SIGHUP, lambda *_: None)):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, handler)


def pytest_collection_modifyitems(items):
    """Adds the `integration` marker to each test that uses a server or PyTorch through a fixture."""
    for item in items:
        if not _INTEGRATION_FIXTURES.isdisjoint(item.fixturenames):
            item.add_marker(pytest.mark.integration)


@pytest.fixture(scope="session")
def control_plane():
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
async def client(control_plane):
    async with control_plane.client() as client:
        yield client


@pytest.fixture
async def namespace(client):
    name = f"test-{next(_numbers)}"
    await client.create(Namespace(metadata=ObjectMeta(name=name)))
    return name


@pytest.fixture
def api_proxy(control_plane):
    with FaultProxy(control_plane.url, control_plane.ca_file) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with crane_registry(tmp_path_factory.mktemp("registry")) as host:
        yield host


@pytest.fixture(scope="session")
def distribution(tmp_path_factory):
    """The distribution project's registry, which is stricter than crane's and is the one inside Harbor."""
    with docker_registry(tmp_path_factory.mktemp("distribution"), f"127.0.0.1:{free_port()}") as host:
        yield host


@pytest.fixture
def registry_proxy(registry):
    with FaultProxy(f"http://{registry}") as proxy:
        yield proxy


@pytest.fixture(scope="session")
def private(request, tmp_path_factory):
    """A private registry with basic authentication. An `indirect` parameter selects token authentication."""
    with private_registry(tmp_path_factory.mktemp("private"), getattr(request, "param", "basic")) as registry:
        yield registry


@pytest.fixture
def clouds(registry, tmp_path, monkeypatch):
    """Stand-ins for the clouds. This user's own cloud settings are removed from the environment."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "GCE_", "CLOUDSDK_"))]:
        monkeypatch.delenv(name)
    with Clouds(tmp_path / "clouds", registry) as stand_ins:
        yield stand_ins


@pytest.fixture(scope="session")
def cosign(built_once):
    return Cosign(built_once("cosign", lambda directory: Cosign(directory).set_up()))


@pytest.fixture
def repository():
    """A repository name that no other test pushes to."""
    return f"test/kernels-{next(_numbers)}"


@pytest.fixture
def home():
    """A directory whose path is short enough for Unix sockets."""
    path = Path(tempfile.mkdtemp(prefix="tkm-"))
    yield path
    remove_tree(path)


@pytest.fixture(scope="session")
def built_once(tmp_path_factory):
    """Returns a function that calls `build` once for all test processes, and returns the directory that it filled.

    The directory is moved after the build, so the path at which it was built no longer exists.
    """
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def once(name, build):
        with (shared / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (shared / name).exists():
                build(shared / f"{name}.original")
                (shared / f"{name}.original").rename(shared / name)
        return shared / name

    return once


@pytest.fixture
def triton_cache(built_once, tmp_path):
    """Returns a function that makes a copy of a cache that real Triton compiled."""

    def copy(gpu="cuda:90", shapes="0,1", into=None):
        original = built_once(f"triton-{gpu}-{shapes}".replace(":", "-"), lambda path: run_triton(path, gpu, shapes))
        return shutil.copytree(original, into or tmp_path / f"cache-{next(_numbers)}", dirs_exist_ok=True)

    return copy


@pytest.fixture
def inductor_cache(built_once, tmp_path):
    """A copy of a cache that a real torch.compile wrote on the CPU."""
    needs(shutil.which("g++"), "g++")
    return shutil.copytree(built_once("inductor", run_inductor), tmp_path / "inductor-cache")


@pytest.fixture
def image(registry, repository):
    return f"{registry}/{repository}:v1"


@pytest.fixture(scope="session")
def samples():
    return sample_data()
