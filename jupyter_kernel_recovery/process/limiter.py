"""Replacements start a few at a time, so that the server keeps answering."""

import asyncio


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
