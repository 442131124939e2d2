"""The contract of a kernel's process, whoever started it and wherever it runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import psutil

from ..core.status import Status
from ..host import processes
from ..host.capture import Capture
from ..host.probe import Probe
from ..host.processes import Family
from .writer import Writer, WriterProcess


@dataclass(frozen=True)
class Command:
    argv: Sequence[str] = ()
    #: As for Popen: `cwd`, `env` and so on.
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Callbacks:
    #: Called once, when the host says that the kernel has ended. Never for silence.
    on_exit: Callable[[], None]
    #: `lost_contact` has changed.
    on_change: Callable[[], None]


@dataclass(frozen=True)
class Exit:
    status: Status = field(default_factory=Status)
    #: It was a launcher that died, and the interpreter behind it still ran.
    launcher_died: bool = False


class KernelProcess(ABC):
    #: Each is None where it cannot be had from this host.
    family: Family | None = None
    probe: Probe | None = None
    #: Its "stdout" and "stderr", where we have them.
    captures: Mapping[str, Capture] = MappingProxyType({})
    #: The process that is known to be the kernel itself, and not a wrapper or a client.
    interpreter: psutil.Process | None = None
    launch_error: str | None = None
    #: Why nothing on this host can vouch for the kernel any more.
    lost_contact: str | None = None
    #: What we see here is only a client of it.
    is_remote = False
    interrupts_by_signal = True
    was_ready = exited = False

    def __init__(self, command: Command, callbacks: Callbacks) -> None:
        self.command, self._callbacks = command, callbacks

    @property
    def pid(self) -> int | None:
        if self.interpreter:
            return self.interpreter.pid
        return self.family.root.pid if self.family and not self.is_remote else None

    @property
    def is_dying(self) -> bool:
        """The host has yet to report its exit, but will."""
        return not self.exited and bool(self.interpreter and processes.is_dying(self.interpreter))

    @abstractmethod
    async def identify(self, reported_pid: int | None) -> "KernelProcess":
        """The kernel has answered. Returns this, or the kind that it has turned out to be."""

    @abstractmethod
    async def exit(self) -> Exit:
        """How it ended."""

    @abstractmethod
    async def interrupt(self) -> None: ...

    @abstractmethod
    async def ask_to_end(self, *, restart: bool) -> None:
        """Give it the time that stock would."""

    @abstractmethod
    async def kill(self, *, whole_group: bool, restart: bool) -> None:
        """After a death the group is spared, since `orphans` decides its fate."""

    @abstractmethod
    async def gone(self, seconds: float) -> bool:
        """True once the host has said that every process that could be the kernel has exited."""

    @abstractmethod
    async def close(self, *, reap: bool) -> None: ...

    def signal(self, number: int) -> None:
        """To the interpreter alone."""
        processes.send_signal(filter(None, [self.interpreter]), number)

    def adopt_writer(self, pid: int) -> Writer:
        return WriterProcess(pid, self.family)

    def _exit(self) -> None:
        if not self.exited:
            self.exited = True
            self._callbacks.on_exit()

    def _doubt(self, why: str | None) -> None:
        if why != self.lost_contact:
            self.lost_contact = why
            self._callbacks.on_change()
