"""A kernel's descendants: knowing them while it lives, and retiring them afterwards.

Processes are held as psutil.Process, which refuses to signal a pid that has been reused.
"""

import asyncio
import contextlib
import re
import signal
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import psutil

from ..agents.python.inkernel.procfs import read_stat, read_text
from ..core.incident import Orphan
from ..core.text import one_line
from .system import HOST

KILL = HOST.kill_signal
_GRACE = 1.0
_SIGKILL_BIT = 1 << 8
#: Enough for the system to choose a kernel before the server, without making a small kernel a
#: better victim than a huge process of another kind.
_OOM_PENALTY = 200


def find_process(pid: int) -> psutil.Process | None:
    try:
        return psutil.Process(pid)
    except (psutil.Error, ValueError, OverflowError):
        return None


def is_alive(process: psutil.Process) -> bool:
    try:
        # A leader that has exited shows as a zombie while its other threads still run.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.NoSuchProcess:
        return False
    except psutil.Error:
        return True


def is_dying(process: psutil.Process) -> bool:
    """Or dead. Only Linux shows a fatal signal before the exit, which can take seconds."""
    status = read_text(f"/proc/{process.pid}/status")
    if not status:
        return not is_alive(process)
    pending = re.findall(r"^(?:SigPnd|ShdPnd):\s*([0-9a-f]+)$", status, re.MULTILINE)
    return "VmRSS" not in status or any(int(mask, 16) & _SIGKILL_BIT for mask in pending)


def send_signal(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error, ValueError):
            process.send_signal(number)


def started_after_boot(process: psutil.Process) -> float:
    """With the boot's id, this tells a process from a later one that has its pid."""
    stat = read_stat(process.pid)
    return stat.started if stat else process.create_time() - HOST.booted()


@dataclass(frozen=True, order=True)
class Moment:
    """Orders the starts of processes. Linux times them to 10 ms, so the pid breaks a tie."""

    hundredths: int
    pid: int

    @classmethod
    def now(cls) -> "Moment":
        return cls(*HOST.moment())

    @classmethod
    def start_of(cls, process: psutil.Process) -> "Moment":
        return cls(round(started_after_boot(process) * 100), process.pid)


def session_of(pid: int) -> int | None:
    return HOST.session_of(pid)


def name_of(process: psutil.Process) -> str:
    try:
        return one_line(process.name(), 80)
    except (psutil.Error, OSError):
        return ""


def title_of(pid: int) -> str:
    """The name that a process gave itself. psutil would go by its command line."""
    return read_text(f"/proc/{pid}/comm").strip()


def as_orphans(processes: Iterable[psutil.Process]) -> tuple[Orphan, ...]:
    return tuple(Orphan(process.pid, name_of(process)) for process in processes)


def prefer_as_oom_victim(pid: int) -> None:
    with contextlib.suppress(OSError, ValueError):
        ours = int(read_text("/proc/self/oom_score_adj"))
        theirs = Path(f"/proc/{pid}/oom_score_adj")
        theirs.write_text(str(max(int(theirs.read_text()), min(999, ours + _OOM_PENALTY))))


def leaves_room_for_a_victim(pid: int) -> bool:
    """Its score is low enough that a fork with the highest would be killed before it."""
    score = read_text(f"/proc/{pid}/oom_score_adj").strip()
    return not score.isdigit() or int(score) <= 1000 - _OOM_PENALTY


def kill_for_memory(processes: list[psutil.Process]) -> None:
    """Their memory comes back even if they wait long for a core to exit on."""
    living = [process for process in processes if not is_dying(process)]
    send_signal(living, KILL)
    for process in living:
        HOST.release_memory(process.pid)


async def wait_until_gone(processes: Iterable[psutil.Process], seconds: float) -> bool:
    deadline, left = time.monotonic() + seconds, list(processes)
    while (left := list(filter(is_alive, left))) and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
    return not left


async def retire(processes: list[psutil.Process]) -> None:
    send_signal(processes, signal.SIGTERM)
    try:
        await wait_until_gone(processes, _GRACE)
    finally:
        send_signal(processes, KILL)
    await wait_until_gone(processes, _GRACE)


class Family:
    """A launcher and all that descends from it."""

    def __init__(self, root: psutil.Process, marker: tuple[str, str]) -> None:
        """`marker` is the name and value of an environment variable that descendants inherit."""
        self.root, self.marker = root, marker
        self.members = {root.pid: root}
        #: Members in these sessions have not detached on purpose.
        self._sessions = {root.pid}
        self._kernel = {root}
        #: Those of them that a member began, so that no stranger can be in one.
        self.own_sessions = {root.pid}
        #: Snapshot writers, each of which leads a session. They are no part of the kernel.
        self.writers: dict[int, psutil.Process] = {}

    def processes(self) -> list[psutil.Process]:
        return [p for pid, p in self.members.copy().items() if not self._is_writer(pid)]

    def writer_processes(self) -> list[psutil.Process]:
        """With their workers, which hold most of the memory."""
        workers = [p for pid, p in self.members.copy().items() if self._is_writer(pid)]
        return list(filter(is_alive, {*self.writers.copy().values(), *workers}))

    def started_since(self, moment: Moment, ancestor: psutil.Process) -> list[psutil.Process]:
        """What `ancestor` has started since then, and what those have. Not an older job's young."""
        young: dict[int, list[psutil.Process]] = {}
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                if Moment.start_of(process) > moment:
                    young.setdefault(process.ppid(), []).append(process)
        found = young.pop(ancestor.pid, [])
        for process in found:
            found += young.pop(process.pid, [])
        return found

    def attach(self, interpreter: psutil.Process) -> None:
        """A kernel forked from a template shares its session with the template's other forks."""
        self._kernel.add(interpreter)
        if (session := session_of(interpreter.pid)) is not None:
            self._sessions.add(session)
            if session in self.members:
                self.own_sessions.add(session)

    def is_attached(self, process: psutil.Process) -> bool:
        if (session := session_of(process.pid)) is not None:
            return session in self._sessions
        return process in self._kernel or not HOST.may_have_detached(process.pid)

    def is_parent(self, pid: int, child: psutil.Process) -> bool:
        """On Windows a child keeps its dead parent's pid, which a member may since have got."""
        with contextlib.suppress(psutil.Error):
            if (parent := self.members.get(pid)) and parent.is_running():
                return started_after_boot(parent) <= started_after_boot(child)
        return False

    def is_doomed(self, process: psutil.Process, orphans: str) -> bool:
        """By this value of the `orphans` setting, it is ended once its kernel is gone."""
        return orphans == "all" or (orphans == "attached" and self.is_attached(process))

    def listener(self, port: int, ipc_path: str) -> psutil.Process | None:
        """The oldest member that listens at the kernel's address. Its forks inherit the socket."""
        for process in self.processes():
            with contextlib.suppress(psutil.Error, OSError):
                for link in process.net_connections("all"):
                    listening = link.status == psutil.CONN_LISTEN and link.laddr[1:] == (port,)
                    if listening or str(link.laddr) == ipc_path:
                        return process
        return None

    def _is_writer(self, pid: int) -> bool:
        return bool(self.writers) and (pid in self.writers or session_of(pid) in self.writers)


class ProcessTable:
    """Sorts new processes into families, with one look at the host for all kernels."""

    def __init__(self) -> None:
        self._families: list[Family] = []
        self._known: set[int] = set()
        self._strangers: dict[int, psutil.Process] = {}
        self._lock = threading.Lock()
        self._looked_at = 0.0

    def add(self, family: Family) -> None:
        self._families = [*self._families, family]

    def remove(self, family: Family) -> None:
        self._families = [other for other in self._families if other is not family]

    def refresh(self, *, if_older_than: float = 0) -> None:
        with self._lock:
            if time.monotonic() - self._looked_at < if_older_than:
                return
            self._looked_at = time.monotonic()
            if HOST.reuses_pids_at_once:
                self._drop_the_dead()
            pids = set(psutil.pids())
            fresh, gone = pids - self._known, self._known - pids
            self._known = pids
            for pid in gone & self._strangers.keys():
                del self._strangers[pid]
            for family in self._families:
                for pid in gone & family.members.keys():
                    del family.members[pid]
            self._adopt(fresh, self._families)

    def complete(self, family: Family) -> None:
        """Look at every process. A parent's death hides whose child it was; the marker does not."""
        with self._lock:
            if HOST.reuses_pids_at_once:
                self._strangers = {}
                self._drop_the_dead()
            others = set(psutil.pids()) - {pid for f in self._families for pid in f.members}
            # Kept from the last call, since many kernels may die at once.
            self._strangers = {
                pid: process
                for pid in others
                if (process := self._strangers.get(pid) or find_process(pid))
            }
            name, value = family.marker
            began = family.root.create_time()
            younger = []
            for process in self._strangers.values():
                with contextlib.suppress(psutil.Error, OSError):
                    if process.create_time() >= began:
                        younger.append(process.pid)
                        if process.environ().get(name) == value:
                            family.members[process.pid] = process
            self._adopt(younger, [family])

    def _drop_the_dead(self) -> None:
        """So that whoever has such a pid now is looked at afresh."""
        for family in self._families:
            for pid, process in family.members.copy().items():
                if not process.is_running():
                    del family.members[pid]
                    self._known.discard(pid)

    def _adopt(self, pids: Iterable[int], families: list[Family]) -> None:
        parents = {}
        for process in filter(None, map(find_process, sorted(pids))):
            with contextlib.suppress(psutil.Error):
                # It is kept, for the sort. Windows may refuse it.
                process.create_time()
                parents[process] = process.ppid(), session_of(process.pid)
        for process in sorted(parents, key=psutil.Process.create_time):
            parent, session = parents[process]
            for family in families:
                if session in family.own_sessions or family.is_parent(parent, process):
                    family.members.setdefault(process.pid, process)
