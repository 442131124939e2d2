"""What all kinds of process that a kernel manager launches have in common."""

import asyncio
import contextlib
import re
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from subprocess import Popen

import psutil

from ..core.status import Status, read_status
from ..error_log import ErrorLog
from ..host import processes
from ..host.capture import Capture
from ..host.exits import ExitWatch, watch_exit
from ..host.probe import Probe
from ..host.processes import Family, ProcessTable
from ..host.system import HOST
from ..tasks import OffLoop, happens, now
from .base import Callbacks, Command, Exit, KernelProcess
from .upstream import HookedKernelManager

#: Seconds after which a call of a provisioner counts as unanswered.
PROVISIONER_WAIT = 3.0
#: A wrapper that passes its child's status on gets this long to do so.
_WRAPPER_WAIT = 0.1
_SSH = re.compile(r"(^|[\s/\\])(auto)?ssh(\.exe)?(\s|$)")


@dataclass(frozen=True)
class Surroundings:
    """The same for every generation of a kernel."""

    manager: HookedKernelManager
    table: ProcessTable
    errors: ErrorLog
    off_loop: OffLoop
    #: The system is to kill a kernel for memory before it kills the server.
    prefer_as_victim: bool


@dataclass(frozen=True)
class Launch:
    """What is known of a launched kernel. Its kind is picked by this."""

    around: Surroundings
    command: Command
    callbacks: Callbacks
    child: "Popen[bytes] | None"
    family: Family | None
    probe: Probe | None
    captures: dict[str, Capture]
    #: It has answered from another host.
    through_ssh: bool = False


class ManagedProcess(KernelProcess):
    #: The exit code is a provisioner's word, and not the system's.
    _code_is_foreign = False

    def __init__(self, launch: Launch, pick: Callable[[Launch], "type[ManagedProcess]"]) -> None:
        super().__init__(launch.command, launch.callbacks)
        self._launch, self._pick, self._around = launch, pick, launch.around
        self._manager = launch.around.manager
        self.family, self.probe, self.captures = launch.family, launch.probe, launch.captures
        self.is_remote = self.was_ready = launch.through_ssh
        spec = self._manager.kernel_spec
        self.interrupts_by_signal = not spec or spec.interrupt_mode == "signal"
        self._interpreter_watch: ExitWatch | None = None
        self._watch()

    @classmethod
    @abstractmethod
    def fits(cls, launch: Launch) -> bool: ...

    @abstractmethod
    def _watch(self) -> None:
        """Arrange for `_exit` to be called."""

    @abstractmethod
    def _stop_watching(self) -> None: ...

    @abstractmethod
    async def _return_code(self, patience: float) -> int | None: ...

    @abstractmethod
    def _proofs(self) -> list[asyncio.Event]:
        """All are set once it has exited."""

    async def identify(self, reported_pid: int | None) -> KernelProcess:
        """Find the interpreter, which a wrapper may hide, and watch it too."""
        self.was_ready, family = True, self.family
        if family is None or self.probe is None:
            return self
        found = await self._find_interpreter(family, reported_pid)
        if found is None:
            words = (*self.command.argv, *map(processes.name_of, family.processes()))
            return self._become(replace(self._launch, through_ssh=any(map(_SSH.search, words))))
        self.interpreter = self.probe.process = found
        family.attach(found)
        self._prefer_as_victim(found.pid)
        if found != family.root or self._code_is_foreign:
            self._interpreter_watch = watch_exit(found.pid, self._exit)
        return self

    async def exit(self) -> Exit:
        inner, root = self._interpreter_watch, self.family.root if self.family else None
        if inner and self.interpreter and processes.is_alive(self.interpreter):
            code = await self._return_code(0)
            return Exit(read_status(code, foreign=not self._launch.child), launcher_died=True)
        wrapped = self.interpreter is None or self.interpreter != root
        own = inner.return_code() if inner else None
        code = await self._return_code(_WRAPPER_WAIT if inner else 0)
        status = read_status(code, foreign=self._code_is_foreign, wrapped=wrapped)
        if own == 0 and code and HOST.kills_look_like_exits:
            # A venv's launcher takes its child along, and the system gives that the code 0.
            return Exit(status, launcher_died=True)
        if own is not None:
            exact = read_status(own)
            return Exit(Status((status if status.inferred else exact).exit_code, exact.signal))
        # A wrapper that goes on to exit with 0 says nothing of how its child ended.
        return Exit() if inner and wrapped and code == 0 else Exit(status)

    async def interrupt(self) -> None:
        await self._manager.send_interrupt()

    async def ask_to_end(self, *, restart: bool) -> None:
        """As stock does: an interrupt and a shutdown_request, then SIGTERM."""
        manager, provisioner = self._manager, self._manager.provisioner
        assert provisioner
        patience = provisioner.get_shutdown_wait_time(recommended=manager.shutdown_wait_time) / 2
        await self._call(self.interrupt)
        await self._call(lambda: manager.request_shutdown(restart=restart))
        if not await self.gone(patience):
            await self._call(lambda: provisioner.terminate(restart=restart))
            await self.gone(patience)

    async def gone(self, seconds: float) -> bool:
        deadline = now() + seconds
        for proof in self._proofs():
            if not await happens(proof, deadline - now()):
                return False
        return await processes.wait_until_gone(self._suspects(), deadline - now())

    async def close(self, *, reap: bool) -> None:
        self._stop_watching()
        for part in (self._interpreter_watch, *self.captures.values()):
            if part:
                part.close()
        if self.family:
            self._around.table.remove(self.family)
        if reap and (provisioner := self._manager.provisioner) and provisioner.has_process:
            await self._call(provisioner.wait)

    async def _kill(self, *, by_provisioner: bool, restart: bool) -> None:
        if by_provisioner and (provisioner := self._manager.provisioner):
            await self._call(lambda: provisioner.kill(restart=restart))
        processes.send_signal(self._suspects(), processes.KILL)

    def _suspects(self) -> list[psutil.Process]:
        """Until the interpreter is known, any attached descendant could be it."""
        if (family := self.family) is None:
            return []
        if self.interpreter or self.is_remote:
            return list(filter(None, (family.root, self.interpreter)))
        return list(filter(family.is_attached, family.processes()))

    def _prefer_as_victim(self, pid: int) -> None:
        if self._around.prefer_as_victim:
            processes.prefer_as_oom_victim(pid)

    def _become(self, launch: Launch) -> KernelProcess:
        self.is_remote = launch.through_ssh
        if self.exited or (kind := self._pick(launch)) is type(self):
            return self
        self._stop_watching()
        return kind(launch, self._pick)

    async def _find_interpreter(self, family: Family, pid: int | None) -> psutil.Process | None:
        def find() -> psutil.Process | None:
            self._around.table.complete(family)
            port = self._manager.shell_port
            found = family.members.get(pid or 0)
            found = found or family.listener(port, f"{self._manager.ip}-{port}")
            return None if found and _SSH.search(processes.name_of(found)) else found

        return family.root if pid == family.root.pid else await self._around.off_loop(find)

    async def _call(self, step: Callable[[], Awaitable[object]]) -> None:
        await call_provisioner(step, self._around.errors, in_doubt=bool(self.lost_contact))


async def call_provisioner(
    step: Callable[[], Awaitable[object]], errors: ErrorLog, *, in_doubt: bool
) -> None:
    """A provisioner is someone else's code. One that raises or hangs must not stall the flow."""
    expected = contextlib.suppress(asyncio.TimeoutError, ProcessLookupError)
    with errors.contained("calling a provisioner"), expected:
        await asyncio.wait_for(step(), PROVISIONER_WAIT * (1 if in_doubt else 20))
