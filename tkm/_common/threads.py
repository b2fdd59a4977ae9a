"""Runs blocking work in a thread that stops when its caller is cancelled."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_cancelled: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("cancelled", default=None)


def checkpoint() -> None:
    """Raises CancelledError if this runs under `in_thread`, and the caller of that has been cancelled."""
    if (cancelled := _cancelled.get()) is not None and cancelled.is_set():
        raise asyncio.CancelledError


async def in_thread(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `asyncio.to_thread`, but cancellation stops `work` at its next `checkpoint`, and waits for that.

    So once this has returned or raised, the caller may remove what `work` was writing. A call that may never return,
    such as one to a GPU's driver, must use `asyncio.to_thread`, which abandons it.
    """
    context = contextvars.copy_context()
    context.run(_cancelled.set, cancelled := threading.Event())
    running = asyncio.get_running_loop().run_in_executor(None, lambda: context.run(work, *args, **kwargs))
    try:
        await asyncio.wait([running])
    except asyncio.CancelledError:
        cancelled.set()
        while not running.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([running])
        running.exception()  # This marks it as seen, so that asyncio does not log it.
        raise
    return running.result()
