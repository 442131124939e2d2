"""Background work and waiting. All of it goes by the event loop's clock, which a test can run."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor
from typing import Any, Protocol, TypeVar

from .error_log import ErrorLog

T = TypeVar("T")

#: Makes a pool of so many threads, with this name.
Threads = Callable[[int, str], Executor]


class OffLoop(Protocol):
    def __call__(self, work: Callable[[], T], /) -> "asyncio.Future[T]": ...


class Tasks:
    def __init__(self, errors: ErrorLog) -> None:
        self._errors = errors
        self._running: set[asyncio.Task[None]] = set()

    def spawn(self, doing: str, work: Coroutine[Any, Any, object]) -> "asyncio.Task[None]":
        return self.spawn_on(asyncio.get_running_loop(), doing, work)

    def spawn_on(
        self, loop: asyncio.AbstractEventLoop, doing: str, work: Coroutine[Any, Any, object]
    ) -> "asyncio.Task[None]":
        async def run() -> None:
            with self._errors.contained(doing):
                await work

        task = loop.create_task(run())
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        # A task that is cancelled before its first step never awaits its work.
        task.add_done_callback(lambda _: work.close())
        return task

    async def finish(self, seconds: float = 5) -> None:
        if others := self._running - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=seconds)
        await self.close()

    async def close(self) -> None:
        others = self._running - {asyncio.current_task()}
        for task in others:
            task.cancel()
        if others:
            await asyncio.wait(others)


class Changes:
    """Wakes whoever waits for a condition."""

    def __init__(self) -> None:
        self._changed = asyncio.Event()

    def announce(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._changed.wait()

    async def within(self, seconds: float, condition: Callable[[], object]) -> bool:
        if not condition():
            await _at_most(seconds, self.until(condition))
        return bool(condition())


def now() -> float:
    return asyncio.get_running_loop().time()


async def happens(event: asyncio.Event, seconds: float) -> bool:
    if not event.is_set():
        await _at_most(seconds, event.wait())
    return event.is_set()


async def _at_most(seconds: float, waiting: Coroutine[Any, Any, object]) -> None:
    """Before Python 3.12, wait_for swallows a cancellation that comes as the wait ends."""
    task = asyncio.ensure_future(waiting)
    try:
        await asyncio.wait([task], timeout=max(0, seconds))
    finally:
        task.cancel()
