"""Finds out when a container is created and when it ends, and which image it really runs.

The pod's status has these facts up to a second late, by when a quick program has looked into its cache. So the agent
asks the container runtime, whenever the kubelet opens the container's termination log.
"""

import asyncio
import contextlib
import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.exceptions import GRPCError, ProtocolError, StreamTerminatedError

from tkm._common.threads import in_thread
from tkm._common.waiting import woken_by
from tkm.agent.containers import cri_pb2 as cri
from tkm.agent.containers.mounts import PodVolumes
from tkm.agent.pod import NodePod
from tkm.agent.volumes.open_watcher import OpenWatcher
from tkm.api.core import ContainerStatus

_CALL_SECONDS, _ASKING_SECONDS = 2.0, 5.0
_SHORTEST_PAUSE = 0.02


@dataclass(frozen=True)
class Run:
    """One life of a container. A restart begins another."""

    attempt: int
    digest: str
    """The hexadecimal part of the image's digest, which is the same under any registry's name."""
    created_at: float
    exit_code: int | None = None
    host_paths: Mapping[str, str] = field(default_factory=dict)
    """Where each of the container's mounts is on the node. Only the runtime says this."""
    pid: int = 0


def run_in(status: ContainerStatus | None) -> Run | None:
    if status is None or not status.image_id:
        return None
    ended = status.state.terminated or (status.last_state.terminated if status.state.waiting else None)
    if (state := ended or status.state.running) is None:
        return None
    started_at = state.started_at.timestamp() if state.started_at else time.time()
    return Run(status.restart_count, status.image_id.rpartition(":")[2], started_at, ended.exit_code if ended else None)


def latest_of(one: Run | None, other: Run | None) -> Run | None:
    """Combines two accounts of a container. For the same run, the first has the details."""
    if one and other and one.attempt == other.attempt:
        return replace(one, exit_code=other.exit_code) if one.exit_code is None else one
    return max(filter(None, (one, other)), key=lambda run: run.attempt, default=None)


class Runtime:
    def __init__(
        self, sockets: Sequence[Path], kubelet_dir: Path, host_root: Path, opens: Callable[[], OpenWatcher]
    ) -> None:
        self._sockets, self._kubelet_dir, self._host_root, self._opens = sockets, kubelet_dir, host_root, opens

    def volumes_of(self, pod: NodePod, run: Run) -> PodVolumes:
        return PodVolumes(self._host_root, self._kubelet_dir / "pods" / pod.metadata.uid, pod.spec, run.host_paths)

    def process_of(self, run: Run) -> Path:
        return self._host_root / f"proc/{run.pid}"

    async def follow(self, pod_uid: str, container: str, found: Callable[[Run], None]) -> None:
        """Calls `found` whenever the container may have changed, until it is cancelled."""
        loop, opened, last, watch = asyncio.get_running_loop(), asyncio.Event(), None, None

        def notify() -> None:
            loop.call_soon_threadsafe(opened.set)

        try:
            while self._sockets:
                since, was_woken = time.monotonic(), watch is not None
                watch = await in_thread(self._watch_logs, pod_uid, container, notify)
                while True:
                    if (run := await self.run_of(pod_uid, container)) and run != last:
                        found(last := run)
                    waited = time.monotonic() - since
                    has_started = run and run.pid and run.created_at > time.time() - waited - 1
                    if not was_woken or has_started or waited > _ASKING_SECONDS or opened.is_set():
                        break
                    await asyncio.sleep(max(_SHORTEST_PAUSE, waited / 10))
                if watch is None:
                    await woken_by(opened, within=1)
                else:
                    await opened.wait()
                    opened.clear()
        finally:
            self._opens().unwatch([watch] if watch is not None else [])

    async def run_of(self, pod_uid: str, container: str) -> Run | None:
        """Returns None if there is no such container, or no runtime answers. The pod's status then tells of it."""
        labels = {"io.kubernetes.pod.uid": pod_uid, "io.kubernetes.container.name": container}
        for socket in self._sockets:
            with contextlib.suppress(OSError, GRPCError, ProtocolError, StreamTerminatedError, ValueError):
                async with asyncio.timeout(_CALL_SECONDS), Channel(path=str(socket)) as channel:
                    if run := await _newest_run(channel, labels):
                        self._sockets = [socket]
                        return run
        return None

    def _watch_logs(self, pod_uid: str, container: str, notify: Callable[[], None]) -> int | None:
        """The kubelet creates a file in this directory just before each container, and reads it after its end."""
        directory = self._kubelet_dir / "pods" / pod_uid / "containers" / container
        try:
            for each in (directory.parent, directory):
                each.mkdir(0o750, exist_ok=True)
            descriptor = os.open(directory, os.O_PATH)
        except OSError:
            return None
        try:
            return self._opens().watch(descriptor, notify)
        finally:
            os.close(descriptor)


async def _newest_run(channel: Channel, labels: Mapping[str, str]) -> Run | None:
    service = "/runtime.v1.RuntimeService"
    listing = UnaryUnaryMethod(
        channel, f"{service}/ListContainers", cri.ListContainersRequest, cri.ListContainersResponse
    )
    describe = UnaryUnaryMethod(
        channel, f"{service}/ContainerStatus", cri.ContainerStatusRequest, cri.ContainerStatusResponse
    )
    listed = await listing(cri.ListContainersRequest(filter={"label_selector": labels}))
    if (newest := max(listed.containers, key=lambda each: each.created_at, default=None)) is None:
        return None
    answer = await describe(cri.ContainerStatusRequest(container_id=newest.id, verbose=True))
    status = answer.status
    return Run(
        attempt=status.metadata.attempt,
        digest=status.image_ref.rpartition(":")[2],
        created_at=status.created_at / 1e9,
        exit_code=status.exit_code if status.state == answer.EXITED else None,
        host_paths={mount.container_path: mount.host_path for mount in status.mounts},
        pid=json.loads(answer.info.get("info", "{}")).get("pid", 0) if status.state == answer.RUNNING else 0,
    )
