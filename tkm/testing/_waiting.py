"""Waits on conditions, and runs a manager for the length of a test."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar, overload

from tkm.kube import NotFound
from tkm.runtime import Manager

T = TypeVar("T")


@overload
async def eventually(check: Callable[[], Awaitable[T]], *, timeout: float = 30) -> T: ...
@overload
async def eventually(check: Callable[[], T], *, timeout: float = 30) -> T: ...
async def eventually(check: Callable[[], T | Awaitable[T]], *, timeout: float = 30) -> T:
    """Calls `check` until it gives something true, and returns that. A failed assert or a 404 means not yet."""
    loop = asyncio.get_running_loop()
    deadline, pause = loop.time() + timeout, 0.005
    while True:
        cause: Exception | None = None
        try:
            result = check()
            value: T = await result if inspect.isawaitable(result) else result
            if value:
                return value
        except (AssertionError, NotFound) as error:
            cause = error
        if loop.time() >= deadline:
            raise AssertionError(f"still not so after {timeout} s: {cause or repr(value)}") from cause
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.1)


@asynccontextmanager
async def running(manager: Manager) -> AsyncIterator[Manager]:
    """Runs the manager in the background from when it leads. If it fails, so does the block."""
    try:
        async with asyncio.TaskGroup() as tasks:
            run = tasks.create_task(manager.run())
            await manager.leading()
            yield manager
            run.cancel()
    except BaseExceptionGroup as group:
        error = group.exceptions[0]
        raise error from error.__cause__
