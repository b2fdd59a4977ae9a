"""Does for a pod's emptyDir volumes what the kubelet does for CSI volumes: it publishes and later unpublishes them."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from tenacity import AsyncRetrying, retry_if_exception_type, wait_fixed

from tkm._common.errors import TkmError
from tkm._common.threads import in_thread
from tkm._common.waiting import cancel_all
from tkm.agent.fill.pod import fill_requests
from tkm.agent.pod import NodePod
from tkm.agent.volumes.empty_dirs import ready_since_ns
from tkm.agent.volumes.manager import Busy, RetryLater, VolumeManager
from tkm.agent.volumes.request import BadRequest, VolumeRequest
from tkm.api.names import FILL_ANNOTATION
from tkm.informers import Change, Informer
from tkm.kube import Logger
from tkm.runtime import Recorder

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 2.0
_RETRY_PAUSES = (2, 4, 8, 16, *(30,) * 19, 0)
"""A volume that stayed cold is tried again for ten minutes."""

_log = Logger("tkm.agent")


class Filler:
    def __init__(self, pods: Informer[NodePod], kubelet_dir: Path, volumes: VolumeManager, recorder: Recorder) -> None:
        self._pods, self._kubelet_dir, self._volumes, self._recorder = pods, kubelet_dir, volumes, recorder
        self._ended: dict[str, asyncio.Event] = {}
        """For each pod that is being served, by its UID."""
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        unsubscribe = self._pods.subscribe(self._on_change)
        try:
            await asyncio.Event().wait()
        finally:
            unsubscribe()
            await cancel_all(self._tasks)

    def _on_change(self, change: Change[NodePod]) -> None:
        old, new = change.old, change.new
        is_live = new is not None and new.is_filled and not new.has_ended
        if old and not (new and is_live and new.metadata.uid == old.metadata.uid):
            self._ended.pop(old.metadata.uid, asyncio.Event()).set()
        if new and is_live and new.metadata.uid not in self._ended:
            ended = self._ended[new.metadata.uid] = asyncio.Event()
            self._tasks.add(task := asyncio.create_task(self._serve(new, ended)))
            task.add_done_callback(self._tasks.discard)

    async def _serve(self, pod: NodePod, ended: asyncio.Event) -> None:
        try:
            requests = fill_requests(pod, self._kubelet_dir)
        except BadRequest as error:
            note = f"starting without a cache, because the annotation {FILL_ANNOTATION} is invalid: {error}"
            self._recorder.event(pod, "ColdStart", note, warning=True)
            return
        publishing = [asyncio.create_task(self._publish(request)) for request in requests]
        try:
            await ended.wait()
        finally:
            await cancel_all(publishing)
        # The kubelet is about to remove the volumes, so all are scanned at once.
        await asyncio.gather(*map(self._unpublish, requests))

    async def _publish(self, request: VolumeRequest) -> None:
        waited = 0.0
        while await in_thread(ready_since_ns, request.target) is None:
            await asyncio.sleep(pause := min(max(waited / 100, _SHORTEST_PAUSE), _LONGEST_PAUSE))
            waited += pause
        for pause in _RETRY_PAUSES:
            try:
                await _until_done(partial(self._volumes.publish, request))
            except (TkmError, OSError) as error:
                _log.warning("could not fill a volume", pod=request.pod.key, error=error)
                return
            if not ((volume := self._volumes.get(request.volume_id)) and volume.may_yet_be_filled):
                return
            await asyncio.sleep(pause)

    async def _unpublish(self, request: VolumeRequest) -> None:
        """If this fails, the cleanup of orphans removes the record once the kubelet has removed the directory."""
        with contextlib.suppress(OSError):
            await _until_done(partial(self._volumes.unpublish, request.volume_id, request.target))


async def _until_done(call: Callable[[], Awaitable[None]]) -> None:
    await AsyncRetrying(retry=retry_if_exception_type((RetryLater, Busy)), wait=wait_fixed(0.5))(call)
