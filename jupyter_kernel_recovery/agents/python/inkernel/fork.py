"""A fork that nothing in the kernel notices.

It is a raw clone with no exit signal. So no C library's at-fork handler runs, os.wait() does not
see the child, and its end sends no SIGCHLD. Python's own at-fork hooks are put aside meanwhile.
"""

from __future__ import annotations

import _imp
import contextlib
import ctypes
import gc
import itertools
import os
import select
import signal
import sys
import time
from functools import partial
from operator import methodcaller
from typing import Any, Callable, Sequence

from . import linux
from .procfs import read_stat
from .turns import quick_turns

_CLONE = {"x86_64": 56, "aarch64": 220, "riscv64": 220, "ppc64le": 120, "s390x": 120}
#: __WALL, without which a wait skips a child that has no exit signal.
_ANY_CHILD = 0x40000000
#: Forks in a row that may find a lock of malloc's taken, and seconds to watch each for that.
_TRIES, _WATCH = 8, 0.05
#: Beside a busy thread, each system call would cost a whole turn of the GIL.
_TURN = 5e-5
_CLOSE_RANGE = 436

Step = Callable[[], object]


class Unlucky(Exception):
    """There is no fork, for a reason that may pass."""


class Refused(Unlucky):
    """By the system."""

    WORDS = "the kernel could not fork"

    def __init__(self, error: OSError) -> None:
        super().__init__(f"{self.WORDS} ({error.strerror})")


class _MallocInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_int * 10),)


class Forker:
    def __init__(self) -> None:
        """Make it as the kernel starts, while there are few objects to search."""
        self._hooks = _find_hooks() if linux.MACHINE in _CLONE and not _caches_pid() else []
        self.is_possible = len(self._hooks) == 3

    def fork(
        self, work: Callable[[], None], first: Sequence[Step] = (), before: Sequence[Step] = ()
    ) -> int:
        """Run `work` in a child, with all signals blocked. It never returns from here.

        `first` are C callables for the child, which run before any Python code can. Those
        `before` are for the parent, after its last bytecode.
        """
        parent, collecting, pids = os.getpid(), gc.isenabled(), []  # type: ignore[var-annotated]
        steps = self._steps(pids, first, before)
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            gc.disable()
            list(map(methodcaller("__call__"), steps))
            if pids[0] == 0:
                work()
        finally:
            if os.getpid() != parent:
                os._exit(0)
            if collecting:
                gc.enable()
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        if pids[0] < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return int(pids[0])

    def fork_detached(
        self,
        work: Callable[[], None],
        before: Sequence[Step],
        first: Sequence[Step],
        then: Sequence[Step],
        audit_hook: Any,
    ) -> int:
        """As `fork`, in a kernel with threads. The child has none of its descriptors.

        This returns once the child is past `first`, and does not wait for `then`.
        As Python starts up in a child, it drops what other threads kept in threading.local. Those
        finalizers must already find the descriptors gone, and the audit hook in place.
        """
        for _ in range(_TRIES):
            with contextlib.ExitStack() as opened:
                opened.enter_context(quick_turns(_TURN))
                ready, tell = os.pipe()
                null, dead = os.open(os.devnull, os.O_RDWR), os.open("/proc/version", os.O_PATH)
                for descriptor in (ready, tell, null, dead):
                    opened.callback(os.close, descriptor)
                steps = [linux.libc.setsid, *first, *_letting_go(tell, null, dead)]
                steps += [partial(linux.libc.write, tell, b".", 1), *then]
                pid = self.fork(work, [*steps, partial(sys.addaudithook, audit_hook)], before)
                if not _is_locked_out(pid, ready):
                    return pid
            os.kill(pid, signal.SIGKILL)
            wait(pid)
        raise Unlucky("other threads were too busy allocating memory")

    def _steps(self, pids: list[int], first: Sequence[Step], last: Sequence[Step]) -> Any:
        """All are C callables, and are called from C.

        Between two bytecodes Python may hand the GIL to another thread. In the kernel that thread
        might fork while the hooks are away, and in the child it does not exist.
        """
        api, zero = ctypes.pythonapi, ctypes.c_long(0)
        clone = partial(linux.libc.syscall, ctypes.c_long(_CLONE[linux.MACHINE]), *[zero] * 5)
        pairs: list[tuple[list[Any], list[Any]]] = [(hooks, []) for hooks in self._hooks]
        before: list[Step] = [_imp.acquire_lock, *last]
        in_parent: list[Step] = [api.PyOS_AfterFork_Parent]
        for hooks, aside in pairs:
            before += [partial(aside.extend, hooks), hooks.clear]
            in_parent.append(partial(hooks.extend, aside))
        before += [
            api.PyOS_BeforeFork,
            partial(pids.extend, map(methodcaller("__call__"), [clone])),
        ]
        by_pid = {0: [*first, api.PyOS_AfterFork_Child]}
        after: Any = map(by_pid.get, pids, [in_parent])
        return itertools.chain(before, itertools.chain.from_iterable(after), [_imp.release_lock])


def wait(pid: int, *, block: bool = True) -> tuple[int, float] | None:
    """Reap a child. Returns its status and the CPU time that it used, or None if it still runs."""
    found, status, usage = os.wait4(pid, _ANY_CHILD | (0 if block else os.WNOHANG))
    return (status, usage.ru_utime + usage.ru_stime) if found else None


def _letting_go(tell: int, null: int, dead: int) -> list[Step]:
    libc, numbers = linux.libc, sorted(map(int, os.listdir("/proc/self/fd")))
    # Each number stays taken, so that an object of the user's cannot reach a file of ours. Using
    # one fails, where /dev/null would read as a file that is empty.
    theirs = (number for number in numbers if number not in (tell, null, dead))
    steps: list[Step] = [partial(libc.dup2, dead if n > 2 else null, n) for n in theirs]
    # A thread may open more before the fork, and then wait for the other end of a pipe to close.
    gaps = zip(numbers, [*numbers[1:], 2**31 - 1])
    steps += [partial(libc.syscall, _CLOSE_RANGE, a + 1, b - 1, 0) for a, b in gaps if b > a + 1]
    # ipykernel's streams would wait for a thread that the child does not have.
    steps += [partial(setattr, sys, name, None) for name in ("stdout", "stderr")]
    if hasattr(libc, "mallinfo"):
        # It takes each of malloc's locks in turn, which fork() would have done for us.
        steps.append(ctypes.PYFUNCTYPE(_MallocInfo)(("mallinfo", libc)))
    return steps


def _is_locked_out(pid: int, ready: int) -> bool:
    """Until it says that it is ready, a child sleeps only on a lock that nobody will release."""
    poller, deadline = select.poll(), time.monotonic() + _WATCH
    poller.register(ready, select.POLLIN)
    while not poller.poll(2) and time.monotonic() < deadline:
        if (stat := read_stat(pid)) and stat.state == "S":
            return not poller.poll(0)
    return False


def _find_hooks() -> list[list[Any]]:
    """The three lists in which Python keeps at-fork hooks. It has no name for them."""

    def marker() -> None:
        pass

    os.register_at_fork(before=marker, after_in_parent=marker, after_in_child=marker)
    lists = [holder for holder in gc.get_referrers(marker) if type(holder) is list]
    for hooks in lists:
        hooks.remove(marker)
    return lists


def _caches_pid() -> bool:
    """Before 2.25, glibc would go on giving a cloned child its parent's pid."""
    with contextlib.suppress(OSError, ValueError):
        version = (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")[2]
        return tuple(map(int, version.split(".")[:2])) < (2, 25)
    return False
