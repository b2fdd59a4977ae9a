"""Signal handling and the event loop, for a program that only runs an operator."""

import asyncio
import gc
import signal
import ssl
from collections.abc import Coroutine
from typing import Any

import uvloop


def run_until_signalled(main: Coroutine[Any, Any, object]) -> None:
    """Runs `main` on uvloop until it returns or the process receives SIGTERM or SIGINT.

    The first signal cancels `main`, which stops a manager gracefully. A second signal ends the grace period early.
    """

    async def supervise() -> None:
        asyncio.get_running_loop().set_exception_handler(_handle_loop_exception)
        task = asyncio.create_task(main)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    tune_garbage_collector()
    uvloop.run(supervise())


def tune_garbage_collector() -> None:
    """Makes Python's garbage collector look at cached objects far less often. This affects the whole process.

    `run_until_signalled` calls it. In a program of your own, call it once, after the imports.
    """
    gc.freeze()  # Imported objects live until exit.
    gc.set_threshold(10_000, 10, 1000)


def _handle_loop_exception(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Drops the harmless traceback that uvloop logs when a TLS connection is cancelled during its handshake."""
    is_connection_error = "future" in context and isinstance(context.get("exception"), ssl.SSLError | ConnectionError)
    is_task = isinstance(context.get("future"), asyncio.Task)
    if (not is_connection_error or is_task) and "SSLProtocol.connection_made" not in repr(context.get("handle")):
        loop.default_exception_handler(context)
