"""Finding NVIDIA's driver on the node, with a stand-in library that is really loaded."""

import asyncio
import threading

import pytest

from harness.fakes.nvidia_driver import install_driver
from tkm._common.errors import TkmError
from tkm.api.core import Node
from tkm.caches.targets import Gpu
from tkm.gpus import inventory, nvml
from tkm.gpus.drivers import DriverSearch

H100 = Gpu("cuda", "90", 32, "NVIDIA H100 80GB HBM3", "13.0")


@pytest.fixture(autouse=True)
def no_driver_of_this_host(monkeypatch):
    def fail():
        raise TkmError("NVML Shared Library Not Found")

    monkeypatch.setattr(nvml, "discover", fail)
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)


@pytest.mark.parametrize(
    "directory",
    ["run/nvidia/driver/usr/lib/x86_64-linux-gnu", "home/kubernetes/bin/nvidia/lib64", "usr/lib64"],
    ids=["GPU Operator", "GKE", "node image"],
)
def test_a_driver_is_found_once_it_is_installed(tmp_path, directory):
    search = DriverSearch(tmp_path)
    with pytest.raises(TkmError, match="no libnvidia-ml under /run/nvidia/driver, "):
        search.discover()

    install_driver(tmp_path / directory)

    assert search.discover() == [H100]


def test_a_directory_of_the_library_path_counts_even_if_it_appears_late(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/late:")
    install_driver(tmp_path / "late")
    assert DriverSearch(roots=()).discover() == [H100]


def test_a_library_that_does_not_work_is_named_and_does_not_hide_one_that_does(tmp_path):
    install_driver(tmp_path / "run/nvidia/driver/usr/lib64", loaded=False)
    with pytest.raises(TkmError, match=r"Driver Not Loaded.*run/nvidia/driver/usr/lib64/libnvidia-ml.so.580"):
        DriverSearch(tmp_path).discover()

    install_driver(tmp_path / "usr/lib64")
    (tmp_path / "usr/lib64/libnvidia-ml.so.470.1").write_bytes(b"cut short")
    assert DriverSearch(tmp_path).discover() == [H100]


async def test_pods_stop_waiting_for_a_driver_that_never_comes(tmp_path, monkeypatch):
    node = Node.model_validate({"metadata": {"labels": {"cloud.google.com/gke-accelerator": "nvidia-l4"}}})
    found = inventory.Inventory(lambda: node, (), lambda: None, DriverSearch(tmp_path))
    await found.refresh()
    assert (found.awaits_driver, found.problem) == (True, None)

    monkeypatch.setattr(inventory, "_DRIVER_INSTALL_SECONDS", 0)
    await found.wait_for_driver(asyncio.get_running_loop().time() + 3600)
    assert "no libnvidia-ml" in str(found.failure)


async def test_a_driver_that_hangs_holds_up_no_pod():
    class HungDriver:
        def discover(self):
            answered.wait()
            return [H100]

    answered = threading.Event()
    found = inventory.Inventory(lambda: None, (), lambda: None, HungDriver())
    try:
        assert (await found.host()).gpus == ()
    finally:
        answered.set()
    await found.refresh()
    assert found.latest.host.gpus == (H100,)
