"""A fork that libraries do not notice, and a child that cannot touch what the kernel holds."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import functools
import gc
import os
import signal
import sys
import threading
import time
import warnings
from typing import Any, Callable

from .procfs import read_stat

_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_MONITORING_TOOLS = 6
_forking = threading.local()


def mute_later_hooks() -> None:
    """Have at-fork hooks that are registered from now on sit out our forks, and only ours.

    Those of polars and JAX print a warning, and others start threads or reconnect.
    """
    register = os.register_at_fork

    def muted(hook: Callable[[], Any]) -> Callable[[], Any]:
        return lambda: None if getattr(_forking, "now", False) else hook()

    @functools.wraps(register)
    def register_at_fork(**hooks: Any) -> None:
        register(**{when: muted(hook) if callable(hook) else hook for when, hook in hooks.items()})

    os.register_at_fork = register_at_fork


def is_safe() -> bool:
    """OpenBLAS's at-fork handler deadlocks if another thread is in the middle of a call."""
    if sys.platform != "linux":
        return False
    others = [
        thread
        for thread in threading.enumerate()
        if thread is not threading.current_thread()
        and not getattr(thread, "is_pydev_daemon_thread", False)
        and not type(thread).__module__.startswith(("ipykernel", "IPython"))
        and not getattr(getattr(thread, "_target", None), "__module__", "").startswith("ipykernel")
    ]
    if "numpy" in sys.modules and others:
        for _ in range(3):
            stats = (read_stat(f"self/task/{thread.native_id}") for thread in others)
            if any(stat and stat.state == "R" for stat in stats):
                return False
            time.sleep(0.001)
    return True


def spawn(work: Callable[[], None]) -> int:
    """Run `work` in a forked child, which never returns from here."""
    # The debugger replaces os.fork with one whose child waits for a client of its own.
    from posix import fork

    # Python 3.12 warns of a fork with threads. The filter is put in by hand because the
    # functions for it reset the record of warnings already shown.
    ignore = ("ignore", None, DeprecationWarning, None, 0)
    filters: Any = warnings.filters
    parent = os.getpid()
    filters.insert(0, ignore)
    _forking.now = True
    collecting = gc.isenabled()
    gc.disable()
    try:
        pid = fork()
        if pid == 0:
            work()
        return pid
    finally:
        if os.getpid() != parent:
            os._exit(0)
        _forking.now = False
        filters.remove(ignore)
        if collecting:
            gc.enable()


def detach(keep: int) -> None:
    """Cut the child loose from the kernel's signals, output and descriptors, all but `keep`."""
    os.setsid()
    signal.set_wakeup_fd(-1)
    faulthandler.disable()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    # Each number stays taken, so that a file object of the user's cannot reach a file of ours.
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor not in (keep, null):
            os.dup2(null, descriptor)
    sys.stdout = sys.stderr = open(null, "w", closefd=False)  # noqa: SIM115
    # Only now, because the debugger warns on stderr of a call to settrace.
    _stop_tracing()
    os.nice(10)
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")
    ctypes.CDLL(None).prctl(_PR_SET_NAME, b"kernel-snapshot", 0, 0, 0)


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


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
