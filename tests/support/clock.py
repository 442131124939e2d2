"""An event loop whose clock jumps to the next timer, so that a test never waits."""

import asyncio
import selectors
from collections import deque
from concurrent.futures import Executor, Future


class _Jumping(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        if timeout is None:
            raise TimeoutError("every task waits, and no timer is set")
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.clock = _Jumping()
        super().__init__(self.clock)

    def time(self):
        return self.clock.now


class VirtualThreads(Executor):
    """Does each piece of work a moment later, in order, on the loop itself."""

    def __init__(self, count, name):
        self._queue = deque()

    def submit(self, work, /, *arguments):
        self._queue.append((future := Future(), work, arguments))
        asyncio.get_running_loop().call_later(0.002, self._do_next)
        return future

    def _do_next(self):
        future, work, arguments = self._queue.popleft()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work(*arguments))
            except Exception as error:
                future.set_exception(error)
