"""Linux 5.3 and later: a descriptor that becomes readable at the exit."""

import contextlib
import os
import struct
from collections.abc import Callable

from ...agents.python.inkernel.procfs import read_stat
from .base import ExitWatch

# Linux 6.15: struct pidfd_info is 64 bytes, with the mask first and the wait status last.
_GET_INFO, _INFO_EXIT = 0xC040FF0B, 1 << 3
_INFO = struct.Struct("Q52xi")


class PidfdWatch(ExitWatch):
    name = "pidfd"

    def __init__(self, pid: int, on_exit: Callable[[], None]) -> None:
        super().__init__(pid, on_exit)
        self._descriptor: int = os.pidfd_open(pid)
        self._loop.add_reader(self._descriptor, self._readable)

    def return_code(self) -> int | None:
        if (stat := read_stat(self.pid)) and stat.state == "Z" and stat.wait_status:
            return os.waitstatus_to_exitcode(stat.wait_status)
        # Windows imports this file too.
        import fcntl

        with contextlib.suppress(OSError, ValueError):
            asked = _INFO.pack(_INFO_EXIT, 0)
            mask, status = _INFO.unpack(fcntl.ioctl(self._descriptor, _GET_INFO, asked))
            if mask & _INFO_EXIT:
                return os.waitstatus_to_exitcode(status)
        return None

    def close(self) -> None:
        super().close()
        if self._descriptor >= 0:
            self._loop.remove_reader(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = -1

    def _readable(self) -> None:
        self._loop.remove_reader(self._descriptor)
        self._fire()
