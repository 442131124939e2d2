"""The fallback: look at the process twenty times a second."""

from collections.abc import Callable

from ..processes import find_process, is_alive
from .base import ExitWatch


class PollingWatch(ExitWatch):
    name = "polling"

    def __init__(self, pid: int, on_exit: Callable[[], None]) -> None:
        super().__init__(pid, on_exit)
        self._process = find_process(pid)
        self._timer = self._loop.call_later(0, self._look)

    def close(self) -> None:
        super().close()
        self._timer.cancel()

    def _look(self) -> None:
        if self._process and is_alive(self._process):
            self._timer = self._loop.call_later(0.05, self._look)
        else:
            self._fire()
