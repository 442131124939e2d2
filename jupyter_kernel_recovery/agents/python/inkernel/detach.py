"""Cuts a forked writer loose from all that it still shares with the kernel."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import logging
import mmap
import re
import signal
import sys
from typing import Iterable

from . import linux
from .libraries.process import displaced
from .procfs import read_text

if sys.platform != "win32":
    import resource

_MONITORING_TOOLS = 6
_SHARED = re.compile(r"^([0-9a-f]+)-([0-9a-f]+) rw.s ", re.MULTILINE)


def detach(keep_writable: Iterable[ctypes.Structure]) -> None:
    _default_signals()
    sys.stdout = sys.stderr = open(1, "w", closefd=False)  # noqa: SIM115
    # Only now, because the debugger warns on stderr of a call to settrace.
    _stop_tracing()
    _protect_shared_memory(set(map(ctypes.addressof, keep_writable)))
    # What is written in passing is dropped, and so costs no variable.
    sys.dont_write_bytecode = True
    logging.Logger.handle = lambda *_: None  # type: ignore[method-assign]
    _no_core_dump()


def _default_signals() -> None:
    """All others stay blocked, so that no handler of the user's runs here."""
    signal.set_wakeup_fd(-1)
    faulthandler.disable()
    fatal = (signal.SIGTERM, signal.SIGHUP, signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS)
    for number in fatal:
        displaced[number] = signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, fatal)


def _stop_tracing() -> None:
    """Nobody could resume a child that stopped at a breakpoint."""
    sys.settrace(None)
    sys.setprofile(None)
    if monitoring := getattr(sys, "monitoring", None):
        for tool in filter(monitoring.get_tool, range(_MONITORING_TOOLS)):
            # Events may be on for single functions, which cannot be listed.
            for event in filter(None, vars(monitoring.events).values()):
                with contextlib.suppress(ValueError):
                    monitoring.register_callback(tool, event, None)


def _protect_shared_memory(ours: set[int]) -> None:
    """A write to a mapped file needs no system call. Now it ends the process that tries."""
    for span in _SHARED.findall(read_text("/proc/self/maps")):
        start, end = (int(address, 16) for address in span)
        if start not in ours:
            size = ctypes.c_size_t(end - start)
            linux.libc.mprotect(ctypes.c_void_p(start), size, mmap.PROT_READ)


def _no_core_dump() -> None:
    """A limit of one byte also stops a dump that is piped to a program, which 0 does not."""
    size = min(1, abs(resource.getrlimit(resource.RLIMIT_CORE)[1]))
    resource.setrlimit(resource.RLIMIT_CORE, (size, size))
