"""Helpers that wait for asyncio events and tasks."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from typing import Any


async def woken_by(event: asyncio.Event, *, within: float) -> None:
    """Waits until the event is set or `within` seconds have passed, and then clears the event."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(within):
            await event.wait()
    event.clear()


async def cancel_all(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancels the tasks and waits for them to end. Their results and exceptions are discarded."""
    ending = list(tasks)
    for task in ending:
        task.cancel()
    await asyncio.gather(*ending, return_exceptions=True)


Step = Callable[[], Coroutine[Any, Any, None]]


@contextlib.asynccontextmanager
async def one_behind() -> AsyncIterator[Callable[[Step], Awaitable[None]]]:
    """Yields a function that starts a step once the last one has ended, so that the caller can prepare the next.

    A step's exception is raised by the next start, or at the end of the block. No step outlives the block.
    """
    running: list[asyncio.Task[None]] = []

    async def start(step: Step) -> None:
        await asyncio.gather(*running)
        running[:] = [asyncio.create_task(step())]

    try:
        yield start
        await asyncio.gather(*running)
    finally:
        await cancel_all(running)
