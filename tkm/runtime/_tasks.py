"""Groups of tasks that stop in a set order, which `asyncio.TaskGroup` cannot do."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any


def only_cause(error: BaseException) -> BaseException:
    """Unwraps an exception that task groups have passed on alone."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


class Stage:
    """A group of tasks that stop together. It passes their exceptions to `on_error`, and others' cancellations too."""

    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        self._on_error = on_error
        self._tasks: set[asyncio.Task[None]] = set()
        self._drains: dict[asyncio.Task[None], Callable[[], None]] = {}
        self._cancelled: set[asyncio.Task[None]] = set()
        """`Task.cancelling` cannot tell this, because before Python 3.13 a failed TaskGroup leaves it set."""

    def start(
        self, work: Coroutine[Any, Any, None], name: str, drain: Callable[[], None] | None = None
    ) -> asyncio.Task[None]:
        """Starts a task. `stop` calls `drain` to ask the task to finish, or cancels the task if it has no `drain`."""
        task = asyncio.create_task(work, name=name)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        if drain is not None:
            self._drains[task] = drain
        return task

    def cancel(self, *tasks: asyncio.Task[None]) -> None:
        """Cancels each of these tasks once, or all tasks if it is given none."""
        for task in (self._tasks.intersection(tasks) if tasks else self._tasks) - self._cancelled:
            self._cancelled.add(task)
            task.cancel()

    async def stop(self, grace: float = 0) -> bool:
        """Stops the tasks, and cancels any that outlast `grace` seconds. Returns True if all of them have ended."""
        try:
            for task in self._tasks:
                if task in self._drains:
                    self._drains[task]()
                else:
                    self.cancel(task)
            if self._tasks and grace > 0:
                await asyncio.wait(self._tasks, timeout=grace)
        finally:
            self.cancel()
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=_UNWIND_SECONDS)
        return all(task.done() for task in self._tasks)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            if (error := task.exception()) is not None:
                self._on_error(only_cause(error))
        elif task not in self._cancelled:
            self._on_error(RuntimeError(f"something other than its Manager has cancelled the task {task.get_name()}"))
        self._cancelled.discard(task)


_UNWIND_SECONDS = 5.0
