"""One start of a kernel: its processes, from the launch to the proof that they are gone."""

import asyncio
import contextlib
import os
import re
import time
import uuid
from collections.abc import Awaitable, Callable
from subprocess import Popen
from typing import Any, Protocol

import psutil
from jupyter_client.provisioning.local_provisioner import LocalProvisioner

from ..agents.python.folder import make_folder
from ..agents.python.inkernel.layout import FOLDER_VARIABLE
from ..agents.python.link import Link
from ..core.ledger import Proof
from ..core.message import Json
from ..core.status import Status, read_status
from ..host import processes
from ..host.exits import ExitWatch, watch_exit
from ..host.probe import Probe
from ..host.processes import Family
from ..host.stderr import StderrCapture, capture_stderr
from ..process.upstream import HookedKernelManager
from ..tasks import Tasks, happens
from .services import Services

_SSH = re.compile(r"(^|[\s/\\])(auto)?ssh(\.exe)?(\s|$)")
#: Seconds between calls of a provisioner's poll(), and how long any call of it may take.
_POLL, _PROVISIONER_WAIT = 0.5, 3.0
#: A wrapper that passes its child's status on gets this long to do so.
_WRAPPER_WAIT = 0.1


class GenerationEvents(Protocol):
    def on_exit(self, generation: "Generation") -> None: ...
    def on_news(self, generation: "Generation", news: Json) -> None: ...
    def on_change(self) -> None: ...


class Generation:
    def __init__(
        self,
        number: int,
        manager: HookedKernelManager,
        services: Services,
        events: GenerationEvents,
    ) -> None:
        self.number = number
        self._manager, self._services, self._events = manager, services, events
        self._tasks = Tasks(services.faults)
        self.link: Link | None = None
        #: What is wrong with the temp folder, and what that costs.
        self.limitation: str | None = None
        self._marker = uuid.uuid4().hex
        self.stderr: StderrCapture | None = None
        #: None where the provisioner has no process on this host.
        self.family: Family | None = None
        self.probe: Probe | None = None
        #: The process that is known to be the kernel itself, and not a wrapper or a client.
        self.interpreter: psutil.Process | None = None
        self.command: list[str] = []
        self.arguments: dict[str, Any] = {}
        self.launch_error: str | None = None
        self.was_ready = self.remote = self.killed_by_guard = self.restore_hung = False
        #: Why nothing on this host can vouch for the kernel any more.
        self.lost_contact: str | None = None
        self.exited = False
        self._popen: Popen[bytes] | None = None
        self._launcher_watch: ExitWatch | None = None
        self._interpreter_watch: ExitWatch | None = None
        self._polled_code: int | None = None
        self._polled_exit: asyncio.Event | None = None

    @property
    def pid(self) -> int | None:
        if self.interpreter or not self.family or self.remote:
            return self.interpreter.pid if self.interpreter else None
        return self.family.root.pid

    @property
    def kernel_id(self) -> str:
        return str(self._manager.kernel_id)

    @property
    def interrupts_by_signal(self) -> bool:
        spec = self._manager.kernel_spec
        return not spec or spec.interrupt_mode == "signal"

    async def launch(self, arguments: dict[str, Any], *, snapshots: bool) -> None:
        """A program that cannot be run is a death like any other. Other errors are raised."""
        manager = self._manager
        if self.number > 1 and arguments.get("cwd"):
            arguments = {**arguments, "cwd": _nearest_folder(str(arguments["cwd"]))}
        self.command, self.arguments = await manager.pre_start_kernel(**arguments)
        extended = dict(self.arguments)
        if isinstance(manager.provisioner, LocalProvisioner):
            with self._services.faults.contained("preparing a launch"):
                self._prepare(extended, snapshots)
        try:
            await manager.launch_process(self.command, **extended)
        except OSError as error:
            if not isinstance(manager.provisioner, LocalProvisioner):
                raise
            self.fail(f"{error.strerror}: {error.filename}" if error.filename else str(error))
            return
        finally:
            if self.stderr:
                self.stderr.writer.close()
        self._watch_launcher()
        await manager.post_start_kernel(**self.arguments)

    def fail(self, error: str) -> None:
        self.launch_error = error
        asyncio.get_running_loop().call_soon(self._exit)

    async def identify(self) -> None:
        """Find the interpreter, which a wrapper may hide, and watch it too."""
        self.was_ready = True
        family, manager = self.family, self._manager
        self.catch_up()
        if family is None or self.probe is None:
            return
        pid = self.link.pid if self.link else None

        def find() -> psutil.Process | None:
            self._services.processes.complete(family)
            address = f"{manager.ip}-{manager.shell_port}"
            found = family.members.get(pid or 0) or family.listener(manager.shell_port, address)
            return None if found and _SSH.search(processes.name_of(found)) else found

        direct = pid == family.root.pid
        self.interpreter = family.root if direct else await self._services.off_loop(find)
        if self.interpreter is None:
            words = (*self.command, *map(processes.name_of, family.processes()))
            self.remote = any(map(_SSH.search, words))
            return
        self.probe.process = self.interpreter
        family.attach(self.interpreter)
        self._prefer_as_oom_victim(self.interpreter.pid)
        if self.interpreter != family.root or self._launcher_watch is None:
            self._interpreter_watch = watch_exit(self.interpreter.pid, self._exit)

    def catch_up(self) -> None:
        if self.link:
            self.link.catch_up()

    def proof(self) -> Proof | None:
        return self.link.proof() if self.link else None

    async def status(self) -> tuple[Status, bool]:
        """How it ended, and whether that was a launcher whose interpreter still ran."""
        inner, root = self._interpreter_watch, self.family.root if self.family else None
        wrapped = self.interpreter is None or self.interpreter != root
        if inner and self.interpreter and processes.is_alive(self.interpreter):
            return read_status(await self._return_code(0), foreign=not self._popen), True
        own = inner.return_code() if inner else None
        code = await self._return_code(_WRAPPER_WAIT if inner else 0)
        status = read_status(code, foreign=self._polled_exit is not None, wrapped=wrapped)
        if inner and own is not None:
            exact = read_status(own)
            return Status(
                status.exit_code if status.inferred else exact.exit_code, exact.signal
            ), False
        # A wrapper that goes on to exit with 0 says nothing of how its child ended.
        return Status() if inner and wrapped and code == 0 else status, False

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

    async def kill(self, *, whole_group: bool, restart: bool) -> None:
        """After a death the group is spared, since `orphans` decides its fate."""
        provisioner = self._manager.provisioner
        running = self._launcher_watch and not self._launcher_watch.exited.is_set()
        if provisioner and (self._polled_exit or (whole_group and running)):
            await self._call(lambda: provisioner.kill(restart=restart))
        processes.send_signal(self._suspects(), processes.KILL)

    async def interrupt(self) -> None:
        await self._manager.send_interrupt()

    def signal_interpreter(self, number: int) -> None:
        processes.send_signal(filter(None, [self.interpreter]), number)

    async def mend_folder(self) -> None:
        if link := self.link:
            problem = await self._services.off_loop(link.folder.mend)
            cost = "so a crash may come with no traceback or last words"
            self.limitation = problem and f"The kernel's temp folder {problem}, {cost}."

    async def gone(self, seconds: float) -> bool:
        """True once the host has said that every process that could be the kernel has exited."""
        deadline = time.monotonic() + seconds
        watches = filter(None, (self._launcher_watch, self._interpreter_watch))
        events = [watch.exited for watch in watches]
        for event in events or filter(None, [self._polled_exit]):
            if not await happens(event, deadline - time.monotonic()):
                return False
        return await processes.wait_until_gone(self._suspects(), deadline - time.monotonic())

    async def close(self, *, reap: bool, tidy: bool) -> None:
        provisioner = self._manager.provisioner
        await self._tasks.close()
        for part in (self._launcher_watch, self._interpreter_watch, self.link, self.stderr):
            if part:
                part.close()
        if self.family:
            self._services.processes.remove(self.family)
        if provisioner and reap and provisioner.has_process:
            await self._call(provisioner.wait)
        if tidy:
            await self.tidy(restart=True)

    async def tidy(self, *, restart: bool) -> None:
        await self._call(lambda: self._manager.cleanup_resources(restart=restart))

    def _prepare(self, arguments: dict[str, Any], snapshots: bool) -> None:
        environment = arguments["env"] = {**arguments["env"], FOLDER_VARIABLE: self._marker}
        if arguments.get("stderr") is None and (stderr := capture_stderr()):
            self.stderr, arguments["stderr"] = stderr, stderr.writer
        spec = self._manager.kernel_spec
        if not (spec and spec.language.lower().startswith("python")):
            return
        try:
            self.link = link = Link(make_folder(snapshots=snapshots), self._on_news)
        except OSError as error:
            self.limitation = (
                f"No temp folder could be written when this kernel started ({error.strerror}), so "
                "it has no snapshots or crash tracebacks until it is restarted."
            )
            self._services.faults.warn("temp folder", self.limitation)
        else:
            self._marker = environment[FOLDER_VARIABLE] = str(link.folder.path)
            environment.update(link.environment(environment))

    def _on_news(self, news: Json) -> None:
        with self._services.faults.contained("taking a kernel's report"):
            self._events.on_news(self, news)

    def _watch_launcher(self) -> None:
        provisioner = self._manager.provisioner
        child = getattr(provisioner, "process", None)
        self._popen = child if isinstance(child, Popen) else None
        pid = self._popen.pid if self._popen else getattr(provisioner, "pid", None)
        root = processes.find_process(pid) if isinstance(pid, int) and pid > 1 else None
        if root:
            self.family = Family(root, (FOLDER_VARIABLE, self._marker))
            settings = self._services.settings
            self.probe = Probe(self.family, settings.memory_limit or settings.recycle_above)
            self._services.processes.add(self.family)
        # Where poll() is someone else's, a local process may be no more than a client.
        if self._popen and getattr(type(provisioner), "poll", None) is LocalProvisioner.poll:
            self._launcher_watch = watch_exit(self._popen.pid, self._launcher_exited)
            self._prefer_as_oom_victim(self._popen.pid)
        else:
            self._polled_exit = asyncio.Event()
            self._tasks.spawn("polling a provisioner", self._poll(self._polled_exit))

    def _prefer_as_oom_victim(self, pid: int) -> None:
        if self._services.settings.memory_guard == "protect":
            processes.prefer_as_oom_victim(pid)

    def _launcher_exited(self) -> None:
        code = self._popen.poll() if self._popen and self.remote else 0
        if self.remote and (code is None or code < 0 or code in (255, 129, 137, 143)):
            self.lost_contact = (
                "The launcher (ssh) lost its connection, which says nothing about the kernel. "
                "You can force a restart; the old kernel may then still be running."
            )
            self._events.on_change()
        else:
            self._exit()

    def _exit(self) -> None:
        if not self.exited:
            self.exited = True
            self._events.on_exit(self)

    async def _poll(self, exited: asyncio.Event) -> None:
        provisioner = self._manager.provisioner
        assert provisioner
        while True:
            call = asyncio.ensure_future(provisioner.poll())
            try:
                if not (await asyncio.wait([call], timeout=_PROVISIONER_WAIT))[0]:
                    self._doubt("The kernel's provisioner does not answer.")
                    await asyncio.wait([call], timeout=10 * _PROVISIONER_WAIT)
            finally:
                call.cancel()
            if not call.done() or call.cancelled() or call.exception():
                self._doubt("The kernel's provisioner cannot tell whether it is running.")
            elif call.result() is None:
                self._doubt(None)
            else:
                self._polled_code = call.result()
                exited.set()
                return self._exit()
            await asyncio.sleep(_POLL)

    def _doubt(self, why: str | None) -> None:
        if why != self.lost_contact:
            self.lost_contact = why
            self._events.on_change()

    async def _return_code(self, patience: float) -> int | None:
        if self._polled_exit:
            await happens(self._polled_exit, 2 * _POLL if patience else 0)
            return self._polled_code
        if not self._launcher_watch or not await happens(self._launcher_watch.exited, patience):
            return None
        assert self._popen
        return self._popen.poll()

    def _suspects(self) -> list[psutil.Process]:
        """Until the interpreter is known, any attached descendant could be it."""
        family = self.family
        if family is None or (self._polled_exit and self.interpreter is None):
            return []
        if self.was_ready and (self.interpreter or self.remote):
            return list(filter(None, (family.root, self.interpreter)))
        return list(filter(family.is_attached, family.processes()))

    async def _call(self, step: Callable[[], Awaitable[object]]) -> None:
        """A provisioner that raises or hangs must not stall the lifecycle."""
        patience = _PROVISIONER_WAIT if self.lost_contact else 20 * _PROVISIONER_WAIT
        expected = contextlib.suppress(asyncio.TimeoutError, ProcessLookupError)
        with self._services.faults.contained("calling a provisioner"), expected:
            await asyncio.wait_for(step(), patience)


def _nearest_folder(path: str) -> str:
    """The notebook's folder may have been renamed or removed since the first start."""
    while not os.path.isdir(path) and os.path.dirname(path) not in (path, ""):
        path = os.path.dirname(path)
    return path
