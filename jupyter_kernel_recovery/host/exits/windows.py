"""Windows: a thread waits on a handle, which also keeps the pid from being used again."""

import contextlib
import importlib
import threading
from collections.abc import Callable

from .base import ExitWatch

_WAIT_AND_QUERY = 0x100000 | 0x1000
#: Milliseconds. The wait ends at the exit; this only lets a closed watch end its thread.
_LOOK = 250


class HandleWatch(ExitWatch):
    name = "process handle"

    def __init__(self, pid: int, on_exit: Callable[[], None]) -> None:
        super().__init__(pid, on_exit)
        self._system = importlib.import_module("_winapi")
        self._handle = self._system.OpenProcess(_WAIT_AND_QUERY, False, pid)
        self._code: int | None = None
        threading.Thread(target=self._wait, name="kernel-recovery-exit", daemon=True).start()

    def return_code(self) -> int | None:
        return self._code

    def _wait(self) -> None:
        system = self._system
        while self._on_exit and self._code is None:
            if system.WaitForSingleObject(self._handle, _LOOK) == system.WAIT_OBJECT_0:
                self._code = system.GetExitCodeProcess(self._handle)
        system.CloseHandle(self._handle)
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._fire)
