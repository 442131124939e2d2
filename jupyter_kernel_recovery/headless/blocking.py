"""RecoveringKernel for code that does not await."""

import asyncio
import concurrent.futures
import functools
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from ..core.health import SnapshotInfo
from ..core.incident import Variables
from ..core.stack import Stack
from .kernel import RecoveringKernel
from .result import Output, Result

T = TypeVar("T")

_CTRL_C_WAIT = 0.2


class BlockingRecoveringKernel:
    """It has an event loop on a thread of its own, where callbacks are called.

    So it works inside a running loop, and recovers while the caller does something else.
    """

    def __init__(self, kernel_name: str = "python3", **options: Any) -> None:
        self._make = functools.partial(RecoveringKernel, kernel_name, **options)
        self._kernel = self._make()
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> "BlockingRecoveringKernel":
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()

    @property
    def pid(self) -> int | None:
        return self._kernel.pid

    def start(self) -> None:
        try:
            self._call(self._kernel.start())
        except BaseException:
            self.shutdown()
            raise

    def shutdown(self) -> None:
        with self._lock:
            if self._running is None:
                return
            loop, thread = self._running
            done = asyncio.run_coroutine_threadsafe(self._kernel.shutdown(), loop)
            done.add_done_callback(lambda _: loop.call_soon_threadsafe(loop.stop))
            self._running, self._kernel = None, self._make()
            thread.join()
            done.result()

    def interrupt(self) -> None:
        self._call(self._kernel.interrupt())

    def restart(self, restore: str | None = None) -> Variables:
        return self._call(self._kernel.restart(restore))

    def snapshots(self) -> list[SnapshotInfo]:
        return self._call(self._kernel.snapshots())

    def stack(self) -> Stack:
        return self._call(self._kernel.stack())

    def save(self) -> SnapshotInfo:
        return self._call(self._kernel.save())

    def execute(
        self,
        code: str,
        *,
        timeout: float | None = None,
        on_output: Callable[[Output], object] | None = None,
        replay: bool = False,
    ) -> Result:
        """Ctrl-C interrupts the cell, and is then raised here."""
        kernel = self._kernel
        return self._call(kernel.execute(code, timeout=timeout, on_output=on_output, replay=replay))

    def _call(self, work: Coroutine[Any, Any, T]) -> T:
        if self._running and self._running[1] is threading.current_thread():
            work.close()
            raise RuntimeError("A callback cannot call its own BlockingRecoveringKernel.")
        with self._lock:
            if self._running is None:
                loop = asyncio.new_event_loop()
                thread = threading.Thread(target=_serve, args=(loop,), name="kernel", daemon=True)
                thread.start()
                self._running = loop, thread
            future = asyncio.run_coroutine_threadsafe(work, self._running[0])
        try:
            # On Windows, Ctrl-C does not end a wait.
            while not future.done():
                concurrent.futures.wait([future], _CTRL_C_WAIT)
            return future.result()
        except BaseException:
            future.cancel()
            raise


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    asyncio.set_event_loop(loop)
    try:
        loop.run_forever()
        if left := asyncio.all_tasks(loop):
            loop.run_until_complete(asyncio.wait(left, timeout=1))
        # On Windows, this is what ends the thread in which tornado watches sockets.
        loop.run_until_complete(loop.shutdown_asyncgens())
    finally:
        loop.close()
