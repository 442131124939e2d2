"""Faults on this host. Each that lasts is a context manager, and is cleared on the way out."""

import contextlib
import os
import signal
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from jupyter_kernel_recovery.agents.python.inkernel.procfs import read_text
from jupyter_kernel_recovery.host.cgroup import find_cgroup

from .client import eventually


class Unavailable(Exception):
    """This host cannot make that fault. The message says why."""


@contextlib.contextmanager
def stopped(*pids: int) -> Iterator[None]:
    _signal(pids, signal.SIGSTOP)
    try:
        yield
    finally:
        _signal(pids, signal.SIGCONT)


@contextlib.contextmanager
def memory_cgroup(limit: int) -> Iterator[Path]:
    """A child of our own cgroup with a memory limit and no swap."""
    with _child_cgroup("memory") as folder:
        v1 = (folder / "memory.limit_in_bytes").exists()
        if not v1 and not (folder / "memory.max").exists():
            raise Unavailable("the memory controller is not delegated to this cgroup")
        (folder / ("memory.limit_in_bytes" if v1 else "memory.max")).write_text(str(limit))
        with contextlib.suppress(OSError):
            (folder / ("memory.swappiness" if v1 else "memory.swap.max")).write_text("0")
        yield folder


@contextlib.contextmanager
def frozen(pid: int, *, past_a_kill: bool = False) -> Iterator[None]:
    """With `past_a_kill`, the process does not even die of SIGKILL until it is thawed."""
    with _child_cgroup("freezer") as folder:
        v1 = (folder / "freezer.state").exists()
        switch = folder / ("freezer.state" if v1 else "cgroup.freeze")
        if not v1 and (past_a_kill or not switch.exists()):
            raise Unavailable("there is no cgroup v1 freezer")
        state, wanted = (switch, "FROZEN") if v1 else (folder / "cgroup.events", "frozen 1")
        (folder / "cgroup.procs").write_text(str(pid))
        switch.write_text("FROZEN" if v1 else "1")
        try:
            eventually(lambda: wanted in state.read_text(), "the freeze")
            yield
        finally:
            switch.write_text("THAWED" if v1 else "0")


def entering(cgroup: Path) -> list[str]:
    """A prefix that runs a command inside the cgroup."""
    return ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(cgroup / "cgroup.procs")]


@contextlib.contextmanager
def _child_cgroup(controller: str) -> Iterator[Path]:
    ours = find_cgroup(
        read_text("/proc/self/cgroup"), read_text("/proc/self/mountinfo"), controller
    )
    if ours is None:
        raise Unavailable(f"this host has no {controller} cgroup")
    folder = ours.folders[0] / f"kernel-recovery-{uuid.uuid4().hex[:12]}"
    try:
        folder.mkdir()
    except OSError as error:
        raise Unavailable(f"a child cgroup cannot be made ({error.strerror})") from None

    def removed() -> bool:
        with contextlib.suppress(OSError):
            for pid in (folder / "cgroup.procs").read_text().split():
                (folder.parent / "cgroup.procs").write_text(pid)
            folder.rmdir()
        return not folder.exists()

    try:
        yield folder
    finally:
        eventually(removed, "the cgroup to empty")


def _signal(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
