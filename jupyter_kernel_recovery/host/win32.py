"""Calls into Windows that neither Python nor psutil has a function for."""

import contextlib
import ctypes
import functools
import importlib
import os
import struct
from ctypes import byref
from typing import Any

_QUERY_AND_READ = 0x1000 | 0x10
_QUERY_PROCESS, _QUERY_THREAD = 0x400, 0x40
_BASIC_INFORMATION, _TIME_OF_DAY, _SUSPEND_COUNT = 0, 3, 35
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


def is_suspended(pid: int) -> bool:
    """Each of its threads is. Raises OSError."""
    system, native = importlib.import_module("_winapi"), _library("ntdll")
    with contextlib.ExitStack() as opened:
        process = ctypes.c_void_p(system.OpenProcess(_QUERY_PROCESS, False, pid))
        opened.callback(system.CloseHandle, process.value)
        thread, count = ctypes.c_void_p(), ctypes.c_uint32()
        while not native.NtGetNextThread(process, thread, _QUERY_THREAD, 0, 0, byref(thread)):
            opened.callback(system.CloseHandle, thread.value)
            failed = native.NtQueryInformationThread(thread, _SUSPEND_COUNT, byref(count), 4, None)
            if failed or not count.value:
                return False
        return bool(count.value)


def open_to_append(path: str) -> int:
    """A descriptor that appends in any process. O_APPEND is only a habit of our own C library."""
    system = importlib.import_module("_winapi")
    handle = system.CreateFile(path, _ONLY_APPEND, _SHARE_ALL, 0, system.OPEN_EXISTING, 0, 0)
    flags = os.O_WRONLY | importlib.import_module("os").O_NOINHERIT
    return int(importlib.import_module("msvcrt").open_osfhandle(handle, flags))
