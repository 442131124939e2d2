"""RecoveringKernel: a kernel that a program can keep a handle to, whatever happens to it."""

import asyncio
import inspect
import logging
import os
import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ..core.health import SnapshotInfo, Trouble
from ..core.incident import Incident, Variables
from ..core.message import METADATA, Json, Message
from ..core.sizes import MiB, parse_size
from ..core.stack import Stack
from ..error_log import ErrorLog
from ..relay.client import Client
from ..settings.options import KernelRecovery
from ..supervision import events
from ..supervision.errors import CannotDo, NotReady
from ..supervision.services import Options
from ..supervision.supervisor import Supervisor
from ..tasks import Tasks, happens
from .errors import CellNotRun, CellTimeout, KernelBusy, KernelDied, SnapshotError
from .manager import HeadlessKernelManager
from .result import Collector, Output, Result

#: Seconds that a cell gets to obey an interrupt.
_INTERRUPT_WAIT = 5.0
#: A kernel ignores, or loses its reply to, an interrupt that comes as a cell is just beginning.
_INTERRUPT_DELAY = 0.05
#: Seconds to wait for the `idle` after a reply. Some kernels send none.
_IDLE_WAIT = 2.0

log = logging.getLogger("jupyter_kernel_recovery")


class _Call:
    def __init__(self, message: Message, most: int, on_output: Callable[[Output], object] | None):
        self.message, self.collector, self.on_output = message, Collector(most), on_output
        self.started, self.done = asyncio.Event(), asyncio.Event()
        self.reply: Message | None = None
        self.idle = False
        #: As it was when the call's time was up.
        self.trouble: Trouble | None = None
        self.timer: asyncio.TimerHandle | None = None


class RecoveringKernel:
    """Use it with `async with`. Keyword arguments beyond these are KernelRecovery's settings."""

    def __init__(
        self,
        kernel_name: str = "python3",
        *,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        bootstrap: str | None = None,
        on_incident: Callable[[Incident], object] | None = None,
        max_output: int | str = 8 * MiB,
        **settings: Any,
    ) -> None:
        known = KernelRecovery.class_trait_names(config=True)
        if unknown := sorted(settings.keys() - set(known)):
            raise TypeError(f"{unknown[0]} is not a setting. The settings are: {', '.join(known)}")
        self._settings = KernelRecovery(**settings)
        self._kernel_name, self._bootstrap, self._on_incident = kernel_name, bootstrap, on_incident
        self._arguments: dict[str, Any] = {"cwd": os.path.abspath(cwd or ".")}
        self._arguments["env"] = {**os.environ, **(env or {})}
        self._max_output = parse_size(max_output)
        self._session = uuid.uuid4().hex
        self._errors = ErrorLog(log)
        self._tasks = Tasks(self._errors)
        self._starting = asyncio.Lock()
        self._manager: HeadlessKernelManager | None = None
        self._client: Client | None = None
        self._calls: dict[str, _Call] = {}
        self._bootstrapping: _Call | None = None

    async def __aenter__(self) -> "RecoveringKernel":
        await self.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.shutdown()

    @property
    def pid(self) -> int | None:
        supervisor = self._manager.supervisor if self._manager else None
        return supervisor.health().pid if supervisor else None

    async def start(self) -> None:
        """Raises KernelDied, with the real error, if it fails to start. Nothing is then left."""
        async with self._starting:
            if self._manager:
                return
            manager = _Manager(kernel_name=self._kernel_name, log=log)
            manager.settings, manager.listener = self._settings, self._on_event
            try:
                await manager.start_kernel(**self._arguments)
                await manager.running()
                await self._check_bootstrap(manager)
            except BaseException:
                await manager.shutdown_kernel(now=True)
                self._client = None
                raise
            self._manager = manager

    async def shutdown(self) -> None:
        async with self._starting:
            manager, self._manager = self._manager, None
            try:
                if manager:
                    await manager.shutdown_kernel(now=bool(self._calls))
            finally:
                self._client = None
                await self._tasks.finish()

    async def interrupt(self) -> None:
        if self._manager:
            await self._manager.interrupt_kernel()

    async def restart(self, restore: str | None = None) -> Variables:
        """Start a new kernel: a clean one, or with the "latest" snapshot or the one of this id."""
        if self._manager is None and restore is None:
            await self.start()
            return Variables()
        supervisor, manager = await self._supervisor(), self._manager
        assert manager
        try:
            variables = await supervisor.restart_and_restore(restore)
        except NotReady:
            await manager.running()
            raise
        except CannotDo as why:
            raise SnapshotError(str(why)) from None
        await self._check_bootstrap(manager)
        return variables

    async def snapshots(self) -> list[SnapshotInfo]:
        """Newest first."""
        return await (await self._supervisor()).snapshots()

    async def stack(self) -> Stack:
        """What the kernel is doing. It can be asked while a cell runs, and does not disturb it."""
        return await (await self._supervisor()).stack()

    async def save(self) -> SnapshotInfo:
        """Take a snapshot, and return once it is on disk."""
        try:
            return await (await self._supervisor()).save()
        except CannotDo as why:
            raise SnapshotError(str(why)) from None

    async def execute(
        self,
        code: str,
        *,
        timeout: float | None = None,
        on_output: Callable[[Output], object] | None = None,
        replay: bool = False,
    ) -> Result:
        """Run a cell. With `replay`, run it once more if the kernel dies in it."""
        if not isinstance(code, str):
            raise TypeError(f"code must be a str, not {type(code).__name__}")
        supervisor = await self._supervisor()
        # Let the event loop hear of a death that came while the caller was not awaiting.
        for _ in range(2):
            await asyncio.sleep(0)
        for attempt in range(2):
            call = self._new_call(code, on_output)
            timed_out = await self._run(supervisor, call, timeout)
            try:
                result = _outcome(supervisor, call)
            except KernelDied as death:
                if attempt or timed_out or not replay:
                    death.incident = await supervisor.with_partial(death.incident)
                    raise
            else:
                break
        if timed_out:
            error = _timeout(f"The cell was interrupted after {timeout} s.", call.trouble)
            error.result = result
            raise error
        return result

    def write(self, message: Message, number: int) -> bool:
        """The relay's way in."""
        call = self._calls.get(str(message.parent.get("msg_id")))
        if call and message.msg_type == "execute_reply":
            call.reply = message
        elif call and message.state:
            call.started.set()
            call.idle = message.state == "idle"
        elif call:
            with self._errors.contained("passing on a cell's output"):
                if (output := call.collector.add(message)) and call.on_output:
                    self._call_back(call.on_output, output)
        if call and call.reply and call.idle:
            self._finish(call)
        elif call and call.reply and not call.timer:
            call.timer = asyncio.get_running_loop().call_later(_IDLE_WAIT, self._finish, call)
        # Nothing is lost on the way here, so the relay need not keep it.
        return False

    async def _run(self, supervisor: Supervisor, call: _Call, timeout: float | None) -> bool:
        """True if it timed out."""
        assert self._client
        supervisor.clients.submit(self._client, call.message)
        try:
            if await (call.done.wait() if timeout is None else happens(call.done, timeout)):
                return False
        except asyncio.CancelledError:
            call.on_output = None
            if not self._withdraw(supervisor, call):
                self._tasks.spawn("interrupting a cancelled cell", self._stop(supervisor, call))
            raise
        if self._withdraw(supervisor, call):
            words = f"The cell had not started after {timeout} s, and was not run."
            raise _timeout(words, supervisor.health().trouble)
        call.trouble = await supervisor.trouble()
        if not await self._stop(supervisor, call):
            words = (
                f"The cell ignored an interrupt for {_INTERRUPT_WAIT:.0f} s and is still running. "
                "Call interrupt() to try again, or restart() to end it."
            )
            found = await supervisor.trouble()
            raise KernelBusy(f"{found.summary} {found.advice}" if found else words, trouble=found)
        return True

    def _withdraw(self, supervisor: Supervisor, call: _Call) -> bool:
        if taken := supervisor.clients.withdraw(call.message):
            self._finish(call)
        return taken

    async def _stop(self, supervisor: Supervisor, call: _Call) -> bool:
        await happens(call.started, 1)
        if not await happens(call.done, _INTERRUPT_DELAY) and not (call.reply or call.idle):
            await supervisor.interrupt_cell()
        return await happens(call.done, _INTERRUPT_WAIT)

    def _new_call(
        self, code: str, on_output: Callable[[Output], object] | None, *, silent: bool = False
    ) -> _Call:
        content: Json = {"code": code, "silent": silent, "store_history": not silent}
        content.update(user_expressions={}, allow_stdin=False, stop_on_error=False)
        message = Message.make("shell", "execute_request", content, session=self._session)
        call = self._calls[message.msg_id] = _Call(message, self._max_output, on_output)
        return call

    def _finish(self, call: _Call) -> None:
        self._calls.pop(call.message.msg_id, None)
        if call.timer:
            call.timer.cancel()
        call.done.set()
        if call is self._bootstrapping and self._manager and self._manager.supervisor:
            error = call.collector.result(call.reply.content if call.reply else {}).error
            text = f"The bootstrap code failed: {error.ename}: {error.evalue}" if error else None
            self._manager.supervisor.clients.post_notice("bootstrap", text)

    def _on_event(self, supervisor: Supervisor, event: events.Event) -> None:
        match event:
            case events.IncidentChanged(incident, is_new=True) if self._on_incident:
                self._tasks.spawn("calling on_incident", _invoke(self._on_incident, incident))
            case events.Opening(restore_is_deferred):
                self._client = self._client or supervisor.clients.attach(self._session, self)
                if self._bootstrapping:
                    self._withdraw(supervisor, self._bootstrapping)
                self._bootstrapping = None
                if self._bootstrap and not restore_is_deferred:
                    self._bootstrapping = call = self._new_call(self._bootstrap, None, silent=True)
                    supervisor.clients.submit_first(self._client, call.message)

    async def _supervisor(self) -> Supervisor:
        if self._manager is None:
            await self.start()
        assert self._manager and self._manager.supervisor
        return self._manager.supervisor

    async def _check_bootstrap(self, manager: HeadlessKernelManager) -> None:
        if (call := self._bootstrapping) and manager.supervisor:
            await call.done.wait()
            if error := _outcome(manager.supervisor, call).error:
                raise RuntimeError(f"The bootstrap code failed:\n{error.traceback or error.evalue}")

    def _call_back(self, callback: Callable[[Output], object], output: Output) -> None:
        if inspect.iscoroutine(outcome := callback(output)):
            self._tasks.spawn("calling on_output", outcome)


class _Manager(HeadlessKernelManager):
    supervision = Options(one_cell_at_a_time=True, retire_orphans_at_shutdown=True)
    listener: Callable[[Supervisor, events.Event], None]

    def on_supervisor(self, supervisor: Supervisor) -> None:
        supervisor.subscribe(lambda event: self.listener(supervisor, event))


def _timeout(words: str, trouble: Trouble | None) -> CellTimeout:
    return CellTimeout(
        f"{words} Until then: {trouble.summary}" if trouble else words, trouble=trouble
    )


async def _invoke(callback: Callable[[Incident], object], incident: Incident) -> None:
    if inspect.isawaitable(outcome := callback(incident)):
        await outcome


def _outcome(supervisor: Supervisor, call: _Call) -> Result:
    assert call.reply
    reply, ours = call.reply.content, call.reply.metadata.get(METADATA)
    incident = supervisor.find_incident(ours.get("incident_id")) if ours else None
    if reply.get("status") == "aborted":
        view = supervisor.view()
        incident = incident or (view.incident if view.state.generation > 1 else None)
        why = f" The kernel had died before it: {incident.summary}" if incident else ""
        raise CellNotRun(f"The cell was not run.{why}")
    result = call.collector.result(reply)
    if incident:
        raise KernelDied(incident, replace(result, error=None))
    if ours and ours.get("not_run"):
        raise CellNotRun(reply["evalue"])
    return result
