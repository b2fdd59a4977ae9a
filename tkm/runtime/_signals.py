"""The one piece that owns the process, for programs that are nothing but an operator."""

import asyncio
import gc
import signal
import ssl
from collections.abc import Coroutine
from typing import Any

import uvloop


def run_until_signalled(main: Coroutine[Any, Any, object]) -> None:
    """Runs `main` on uvloop. SIGTERM or SIGINT cancels it, which stops a manager gracefully; a second one hurries."""

    async def supervise() -> None:
        asyncio.get_running_loop().set_exception_handler(_unless_abandoned_handshake)
        task = asyncio.create_task(main)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    gc.freeze()  # all that was imported is here to stay, so collections need not look at it
    uvloop.run(supervise())


def _unless_abandoned_handshake(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """uvloop logs a traceback for a TLS connection that is cancelled as it opens, though nothing is wrong."""
    unheard = "future" in context and isinstance(context.get("exception"), ssl.SSLError | ConnectionError)
    is_task = isinstance(context.get("future"), asyncio.Task)
    if (not unheard or is_task) and "SSLProtocol.connection_made" not in repr(context.get("handle")):
        loop.default_exception_handler(context)
