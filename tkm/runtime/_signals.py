"""The one piece that owns the process, for programs that are nothing but an operator."""

import asyncio
import gc
import signal
from collections.abc import Coroutine
from typing import Any

import uvloop


def run_until_signalled(main: Coroutine[Any, Any, object]) -> None:
    """Runs `main` on uvloop. SIGTERM or SIGINT cancels it, which stops a manager gracefully; a second one hurries."""

    async def supervise() -> None:
        task = asyncio.create_task(main)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    gc.freeze()  # all that was imported is here to stay, so collections need not look at it
    uvloop.run(supervise())
