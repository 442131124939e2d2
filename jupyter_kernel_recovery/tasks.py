"""Background work whose faults are logged once, and never reach a kernel."""

import asyncio
import contextlib
import logging
import re
import traceback
from collections.abc import Coroutine, Iterator
from typing import Any

_FRAME = re.compile(r'^ +File "(.*)", line (\d+)', re.MULTILINE)
_EXCEPTION = re.compile(r"^[\w.]+(?=:|$)", re.MULTILINE)


class ErrorLog:
    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._seen: set[object] = set()

    def report(self, doing: str, details: str) -> None:
        """Faults are the same if their tracebacks have one type, and end in the same places."""
        frames = _FRAME.findall(details)
        ours = [frame for frame in frames if "jupyter_kernel_recovery" in frame[0]]
        after_frames = _FRAME.split(details)[-1]
        fault = (doing, *frames[-1:], *ours[-1:], *_EXCEPTION.findall(after_frames)[:1])
        if fault not in self._seen:
            self._seen.add(fault)
            self._log.error("jupyter_kernel_recovery failed while %s:\n%s", doing, details)

    def warn(self, topic: str, words: str) -> None:
        """Once, of something that is wrong with the host."""
        if topic not in self._seen:
            self._seen.add(topic)
            self._log.warning("jupyter_kernel_recovery: %s", words)

    @contextlib.contextmanager
    def contained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except Exception:
            self.report(doing, traceback.format_exc())


class Tasks:
    def __init__(self, faults: ErrorLog) -> None:
        self._faults = faults
        self._running: set[asyncio.Task[None]] = set()

    def spawn(self, doing: str, work: Coroutine[Any, Any, object]) -> "asyncio.Task[None]":
        return self.spawn_on(asyncio.get_running_loop(), doing, work)

    def spawn_on(
        self, loop: asyncio.AbstractEventLoop, doing: str, work: Coroutine[Any, Any, object]
    ) -> "asyncio.Task[None]":
        async def run() -> None:
            with self._faults.contained(doing):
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


class StartLimiter:
    """Lets only so many go at once. A turn ends by itself, so that one who hangs blocks nobody."""

    def __init__(self, most: int, seconds: float) -> None:
        self._free, self._seconds = asyncio.Semaphore(most), seconds
        self._timers: dict[object, asyncio.TimerHandle] = {}

    async def take(self, who: object) -> None:
        await self._free.acquire()
        self._timers[who] = asyncio.get_running_loop().call_later(self._seconds, self.end, who)

    def end(self, who: object) -> None:
        if timer := self._timers.pop(who, None):
            timer.cancel()
            self._free.release()


async def happens(event: asyncio.Event, seconds: float) -> bool:
    with contextlib.suppress(asyncio.TimeoutError):
        if not event.is_set():
            await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()
