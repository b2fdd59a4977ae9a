"""An event loop whose clock jumps to the next timer, for testing code that does not use the network."""

import asyncio
import functools
import selectors
import time
from unittest import mock


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.now = 0.0
        loop = self

        class Impatient(selectors.DefaultSelector):
            def select(self, timeout=None):
                assert timeout is not None, "every task waits, and no timer is set"
                loop.now += timeout
                return super().select(0)

        super().__init__(Impatient())

    def time(self):
        return self.now


def in_virtual_time(test):
    @functools.wraps(test)
    def run(*arguments, **options):
        loop = _Loop()
        with mock.patch.object(time, "monotonic", loop.time), asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.run(test(*arguments, **options))

    return run
