"""Windows: a thread waits on the process handle, which psutil opens."""

import contextlib
import threading
from collections.abc import Callable

import psutil

from .base import ExitWatch


class HandleWatch(ExitWatch):
    name = "process handle"

    def __init__(self, pid: int, on_exit: Callable[[], None]) -> None:
        super().__init__(pid, on_exit)
        self._code: int | None = None
        threading.Thread(target=self._wait, name="kernel-recovery-exit", daemon=True).start()

    def return_code(self) -> int | None:
        return self._code

    def _wait(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.pid)
            # The wait ends at the exit; the time-out only lets a closed watch end its thread.
            while self._on_exit and self._code is None and process.is_running():
                with contextlib.suppress(psutil.TimeoutExpired):
                    self._code = process.wait(1)
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._fire)
