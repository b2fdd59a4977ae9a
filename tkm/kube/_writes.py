"""Lets the runtime see and stop the writes of a task, whichever client the task makes them with."""

from contextvars import ContextVar
from typing import Protocol

from tkm.kube._resource import Resource


class WriteObserver(Protocol):
    def before_write(self) -> None:
        """Raises to stop the write. Called once a connection is in hand, just before sending."""

    def wrote(self, server: str, obj: Resource) -> None:
        """`obj` is as the server stored it."""

    def deleted(self, server: str, obj: Resource) -> None:
        """`obj` is as the caller knew it."""


write_observer: ContextVar[WriteObserver | None] = ContextVar("write_observer", default=None)
