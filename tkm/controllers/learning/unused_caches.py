"""Deletes a cache that the operator created for a label, once it is empty and no pod has had that label for a while."""

import contextlib
import time
from typing import Any

from tkm.api.cache import TritonKernelCache
from tkm.api.names import CACHE_LABEL, CREATED_ANNOTATION, LEARN_LABEL
from tkm.controllers.learning.pods import MOVED, READERS, TEACHERS, LabelledPod, ReaderPod, TeacherPod, scope_of
from tkm.informers import Cache
from tkm.kube import Conflict, Key
from tkm.runtime import Context, Controller, Requeue


def is_empty_and_unedited(cache: TritonKernelCache) -> bool:
    """While the hub is down or failing, nodes may hold entries that the status does not count."""
    learned, learning = cache.status.learned if cache.status else None, cache.condition("Learning")
    is_empty = learned is not None and not (learned.entries or learned.lost) and learning is not None and learning.holds
    return is_empty and CREATED_ANNOTATION in cache.metadata.annotations and cache.metadata.generation == 1


def unused_cache_controller(after_seconds: float) -> Controller[Any]:
    unused_since: dict[Key, float] = {}

    async def reconcile(cache: TritonKernelCache, ctx: Context) -> Requeue | None:
        if not is_empty_and_unedited(cache) or any(ctx.cache.lookup(each, cache.key) for each in (TEACHERS, READERS)):
            unused_since.pop(cache.key, None)
            return None
        if (wait := unused_since.setdefault(cache.key, time.monotonic()) + after_seconds - time.monotonic()) > 0:
            return Requeue(after=wait)
        with contextlib.suppress(Conflict):
            await ctx.client.delete(cache, if_unchanged=True)
            ctx.log.info("deleted a cache that was empty and unused")
        return None

    async def forget(key: Key, _: Context) -> None:
        unused_since.pop(key, None)

    def cache_of(pod: LabelledPod, _: Cache) -> list[Key]:
        return [pod.cache] if pod.cache.name else []

    return (
        Controller(TritonKernelCache, reconcile, name="tkm-unused-cache", gone=forget)
        .watches(TeacherPod, cache_of, scope=scope_of(LEARN_LABEL), when=MOVED, delay=0.1)
        .watches(ReaderPod, cache_of, scope=scope_of(CACHE_LABEL), when=MOVED, delay=0.1)
        .indexes(TEACHERS)
        .indexes(READERS)
    )
