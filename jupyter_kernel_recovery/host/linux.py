"""Linux."""

import contextlib
import ctypes
import os
import socket
import struct
import threading
import time

import psutil

from ..agents.python.inkernel.procfs import read_text
from .contract import Boot, ScratchFile
from .posix import Posix, with_appender

_CLOSE_ON_EXEC, _PROCESS_MRELEASE = 1, 448
_CREDENTIALS = struct.Struct("3i")


class Linux(Posix):
    exit_watch = "pidfd"
    longest_socket_path = 107
    #: SIGRTMIN + 9 with glibc. Any real-time signal will do, since the kernel is told which.
    stop_signal = 43

    def cpu_limit(self, process: psutil.Process) -> int | None:
        try:
            hard = process.rlimit(psutil.RLIMIT_CPU)[1]
        except (psutil.Error, AttributeError):
            return None
        return hard if hard >= 0 else None

    def peer_pid(self, connection: socket.socket, claimed: int) -> int | None:
        if connection.family == socket.AF_INET:
            return claimed
        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        return _CREDENTIALS.unpack(peer)[0] or None

    def release_memory(self, pid: int) -> None:
        def release() -> None:
            # Linux 5.15 and later. It refuses a process that is not dying.
            with contextlib.suppress(OSError, AttributeError):
                process = os.pidfd_open(pid)
                ctypes.CDLL(None).syscall(_PROCESS_MRELEASE, process, 0)
                os.close(process)

        with contextlib.suppress(RuntimeError):
            threading.Thread(target=release, name="kernel-recovery-release", daemon=True).start()

    def boot(self) -> Boot:
        boot, namespace = read_text("/proc/sys/kernel/random/boot_id").strip(), ""
        with contextlib.suppress(OSError):
            namespace = boot and os.readlink("/proc/self/ns/pid")
        return Boot(boot, namespace)

    def moment(self) -> tuple[int, int]:
        last_pid = int((read_text("/proc/loadavg") or "0").split()[-1])
        return int(time.clock_gettime(time.CLOCK_BOOTTIME) * 100), last_pid

    def scratch_file(self, name: str) -> ScratchFile:
        try:
            # Not every build of Python has os.memfd_create.
            descriptor = ctypes.CDLL(None).memfd_create(name.encode(), _CLOSE_ON_EXEC)
        except AttributeError:
            descriptor = -1
        if descriptor < 0:
            raise OSError("memfd_create is not available")
        return with_appender(descriptor, f"/proc/self/fd/{descriptor}")
