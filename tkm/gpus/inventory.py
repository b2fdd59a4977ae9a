"""Keeps the list of a node's GPUs up to date."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence

from tkm._common.errors import TkmError
from tkm._common.waiting import woken_by
from tkm.api.core import Node
from tkm.caches.targets import host_cpu
from tkm.gpus import labels
from tkm.gpus.discovery import Discovery, discover
from tkm.gpus.drivers import DriverSearch
from tkm.images.choose import Host
from tkm.kube import Logger

_SECONDS_WHILE_EXPECTED, _SECONDS_WITHOUT_GPUS, _SECONDS_WITH_GPUS = 2, 30, 600
"""The pause between two discoveries."""
_DRIVER_INSTALL_SECONDS = 900
"""After this long, a missing driver is taken to be broken, and pods no longer wait for it."""

_log = Logger("tkm.agent")


class DiscoveryFailed(TkmError):
    reason = "GPUDiscoveryFailed"


class Inventory:
    """Repeats the discovery, because the GPU driver is often installed after the agent has started."""

    def __init__(
        self,
        node: Callable[[], Node | None],
        simulate: Sequence[str],
        changed: Callable[[], None],
        drivers: DriverSearch | None = None,
    ) -> None:
        self._node, self._simulate, self._changed, self._drivers = node, simulate, changed, drivers
        self.latest = Discovery(Host((), host_cpu()), why_none="the driver has not answered yet")
        self._refreshed_at = -float("inf")
        self._last_complete_at = time.monotonic()  # The last time that no GPU was missing.
        self._probe: asyncio.Task[None] | None = None
        self._probe_started_at = 0.0

    @property
    def failure(self) -> DiscoveryFailed | None:
        """The error for a pod that needs a GPU's cache, if the Node says that it has GPUs and none was found."""
        if self.latest.host.gpus or not labels.expects_gpus(self._node()):
            return None
        return DiscoveryFailed(f"the node advertises GPUs, but the agent finds none: {self.latest.why_none}")

    @property
    def problem(self) -> DiscoveryFailed | None:
        """The error for the node's status. A node that offers no GPU to pods yet is still installing its driver."""
        return self.failure if labels.advertises_gpus(self._node()) else None

    @property
    def awaits_driver(self) -> bool:
        """True while the node's GPUs are missing, and their driver may still be being installed."""
        return self.failure is not None and time.monotonic() - self._last_complete_at < _DRIVER_INSTALL_SECONDS

    async def wait_for_driver(self, deadline: float | None) -> None:
        """Waits until the node's GPUs are found, or until the event loop's time reaches `deadline`."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                while self.awaits_driver:
                    await self.refresh(unless_within=1)
                    await asyncio.sleep(0.05)

    async def host(self) -> Host:
        """Returns the host. If no GPU is known it checks again first, since a new pod may mean the driver is ready."""
        if not self.latest.host.gpus:
            await self.refresh(unless_within=1, patience=1)
        return self.latest.host

    async def refresh(self, unless_within: float = 0, patience: float | None = None) -> None:
        """Starts a discovery, or joins the one that is running.

        A driver can hang, so the caller waits only until that discovery is `patience` seconds old.
        """
        now = time.monotonic()
        if self._probe is None or self._probe.done():
            if now - self._refreshed_at < unless_within:
                return
            self._probe, self._probe_started_at = asyncio.create_task(self._discover()), now
        left = None if patience is None else max(self._probe_started_at + patience - now, 0)
        for ended in (await asyncio.wait([self._probe], timeout=left))[0]:
            ended.result()

    async def _discover(self) -> None:
        found = await asyncio.to_thread(discover, self._node(), self._simulate, self._drivers)
        self._refreshed_at = time.monotonic()
        if found != self.latest:
            self.latest = found
            gpus = ", ".join(map(str, found.host.gpus))
            _log.info("found GPUs" if gpus else "found no GPU", gpus=gpus, source=found.source or found.why_none)
            self._changed()
        if self.failure is None:
            self._last_complete_at = self._refreshed_at

    async def follow(self, node_changed: asyncio.Event) -> None:
        while True:
            without_gpus = _SECONDS_WHILE_EXPECTED if self.awaits_driver else _SECONDS_WITHOUT_GPUS
            await woken_by(node_changed, within=_SECONDS_WITH_GPUS if self.latest.host.gpus else without_gpus)
            if self._probe:  # A discovery that is running has not seen the Node's change.
                await asyncio.wait([self._probe])
            await self.refresh()
