"""Calls into Windows that neither Python nor psutil has a function for."""

import ctypes
import functools
import importlib
import os
import struct
from typing import Any

_QUERY_AND_READ = 0x1000 | 0x10
_BASIC_INFORMATION, _TIME_OF_DAY = 0, 3
_WORD = struct.calcsize("P")
#: Offsets: of a process's parameters in its environment block, and of their console flags.
_PARAMETERS, _CONSOLE_FLAGS = 4 * _WORD, 16 + _WORD
_MOST_ON_A_CONSOLE = 4096
#: To append, to read attributes, and to wait. With the right to write, it would have an offset.
_ONLY_APPEND = 0x4 | 0x80 | 0x100000
_SHARE_ALL = 0x7
#: Seconds from 1601, where Windows' time begins, to 1970.
_EPOCH = 11_644_473_600


@functools.cache
def _library(name: str) -> Any:
    return importlib.import_module("ctypes").WinDLL(name)


@functools.cache
def booted() -> float:
    """As a Unix time, and the same in every process. psutil's varies by a second."""
    times = (ctypes.c_int64 * 6)()
    _library("ntdll").NtQuerySystemInformation(_TIME_OF_DAY, times, ctypes.sizeof(times), None)
    at, moved_since = times[0], times[4]
    return float((at - moved_since) / 1e7 - _EPOCH)


def on_our_console() -> list[int]:
    """Pids. Empty if we have none."""
    pids = (ctypes.c_uint32 * _MOST_ON_A_CONSOLE)()
    count = _library("kernel32").GetConsoleProcessList(pids, len(pids))
    return list(pids[:count])


def ignores_ctrl_c(pid: int) -> bool:
    """As the members of a new process group do. Raises OSError."""
    system = importlib.import_module("_winapi")
    handle = ctypes.c_void_p(system.OpenProcess(_QUERY_AND_READ, False, pid))

    def read(address: int, size: int) -> int:
        data, place = ctypes.create_string_buffer(size), ctypes.c_void_p(address)
        copy = _library("kernel32").ReadProcessMemory
        if not copy(handle, place, data, ctypes.c_size_t(size), None):
            raise OSError(f"the memory of process {pid} cannot be read")
        return int.from_bytes(data.raw, "little")

    try:
        facts, ask = (ctypes.c_size_t * 6)(), _library("ntdll").NtQueryInformationProcess
        ask(handle, _BASIC_INFORMATION, facts, ctypes.sizeof(facts), None)
        return bool(read(read(facts[1] + _PARAMETERS, _WORD) + _CONSOLE_FLAGS, 4) & 1)
    finally:
        system.CloseHandle(handle.value)


def open_to_append(path: str) -> int:
    """A descriptor that appends in any process. O_APPEND is only a habit of our own C library."""
    system = importlib.import_module("_winapi")
    handle = system.CreateFile(path, _ONLY_APPEND, _SHARE_ALL, 0, system.OPEN_EXISTING, 0, 0)
    flags = os.O_WRONLY | importlib.import_module("os").O_NOINHERIT
    return int(importlib.import_module("msvcrt").open_osfhandle(handle, flags))
