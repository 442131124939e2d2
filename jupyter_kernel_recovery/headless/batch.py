"""For nbclient and nbconvert: a death fails the run at once, or with `resume` is got past."""

import asyncio
import uuid
from collections.abc import Coroutine
from typing import Any

from nbclient import NotebookClient
from nbclient.exceptions import DeadKernelError
from traitlets import Bool, default

from ..core import explain
from ..core.enums import Cause
from ..core.incident import Incident, Variables
from ..core.ledger import Request
from ..core.lifecycle import Stage
from ..core.message import METADATA, Message
from ..relay.client import Client
from ..settings.options import KernelRecovery
from ..supervision.services import Options
from ..supervision.supervisor import Supervisor
from ..supervision.view import KernelView
from ..tasks import Tasks
from .channels import QueueKernelClient
from .errors import KernelDied
from .manager import HeadlessKernelManager

#: nbclient's task that polls the kernel during a cell. It is left running if a read raises.
WATCHDOG = "_async_poll_kernel_alive"


class KernelDiedInBatch(KernelDied, DeadKernelError):
    pass


class RecoveringKernelManager(HeadlessKernelManager):
    """Give this as `kernel_manager_class`. It takes its settings from `c.KernelRecovery`."""

    supervision = Options(save_every_cell=True, retire_orphans_at_shutdown=True)
    resume = Bool(
        False,
        config=True,
        help="If the kernel is killed from outside, restore its variables and run the failed cell "
        "again, once, provided that nothing was lost. Each cell then waits for a snapshot.",
    )

    async def on_start(self, arguments: dict[str, Any]) -> None:
        self.settings = settings = KernelRecovery(parent=self)
        # A notebook must not go on in a kernel that lacks what its earlier cells made.
        settings.auto_restart, settings.recycle_above = False, None
        settings.snapshots = settings.snapshots and self.resume
        self._resumed = False
        await super().on_start(arguments)
        self._cells, self._loop = Tasks(self.services.errors), asyncio.get_running_loop()

    async def on_shutdown(self, *, now: bool, restart: bool) -> None:
        if hasattr(self, "_cells"):
            await self._cells.close()
        await super().on_shutdown(now=now, restart=restart)

    async def is_alive(self) -> bool:  # type: ignore[override]
        """True until the shutdown, so that nbclient leaves a death to us, and does shut down."""
        return self.supervisor is not None and self.supervisor.state.stage is not Stage.CLOSED

    async def wait_for_ready(self) -> None:
        try:
            await self.running()
        except KernelDied as death:
            raise KernelDiedInBatch(death.incident) from None

    def client(self, **kwargs: Any) -> QueueKernelClient:  # type: ignore[override]
        assert self.supervisor
        return _Run(self, self.supervisor).kernel_client

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """nbclient may call for this between two runs of its event loop."""
        self._cells.spawn_on(self._loop, "running a cell", work)

    async def try_to_resume(self, supervisor: Supervisor, incident: Incident) -> str | None:
        """Returns the notice if the kernel is back, with all that the finished cells made."""
        if not self.resume or self._resumed or incident.cause is not Cause.KILLED:
            return None
        self._resumed, finished = True, supervisor.view().finished_count
        await supervisor.restart()
        view, variables = await supervisor.settled(), Variables(as_of=0)
        if view.state.stage is not Stage.RUNNING or (finished and not supervisor.health().offer):
            return None
        if finished:
            variables = await supervisor.restore_offer()
        differences = (variables.lost, variables.copies, variables.changed, variables.partial)
        if variables.as_of != finished or any(differences) or variables.settings.lost:
            return None
        supervisor.clients.post_notice("restart", None)
        back = explain.describe_variables(variables)
        notice = explain.restart_notice(incident, supervisor.facts.language, back)
        return f"{notice} This cell runs again."


class _Run:
    """Stands between nbclient and the relay, and holds back a death until it is decided on."""

    def __init__(self, manager: RecoveringKernelManager, supervisor: Supervisor) -> None:
        self._manager, self._supervisor = manager, supervisor
        self.kernel_client = QueueKernelClient(self._submit, parent=manager)
        self._client: Client | None = None
        self._one_cell = asyncio.Lock()
        self._outcome: asyncio.Future[bool] | None = None
        self._cut_short: str | None = None

    def write(self, message: Message, number: int) -> bool:
        parent, is_reply = message.parent.get("msg_id"), message.msg_type == "execute_reply"
        if message.metadata.get(METADATA, {}).get("incident_id"):
            self._cut_short = (
                parent if message.parent.get("msg_type") == "execute_request" else None
            )
        if parent is None or parent != self._cut_short:
            self._deliver(message)
        if is_reply and self._outcome and not self._outcome.done():
            self._outcome.set_result(parent != self._cut_short)
        return False

    def _deliver(self, message: Message) -> None:
        self.kernel_client.queues[message.channel].inbox.put_nowait(message)

    def _submit(self, message: Message) -> None:
        self._manager.spawn(self._send(message))

    async def _send(self, message: Message) -> None:
        supervisor, clients = self._supervisor, self._supervisor.clients
        client = self._client = self._client or clients.attach(uuid.uuid4().hex, self)
        if message.msg_type != "execute_request":
            return clients.submit(client, message)
        request = Request(message, client.id)
        async with self._one_cell:
            while True:
                view = await supervisor.until(_is_ready_for_a_cell)
                if view.state.stage is not Stage.RUNNING:
                    incident = view.incident
                    notice = incident and await self._manager.try_to_resume(supervisor, incident)
                    if not notice:
                        return await self._fail(request, incident)
                    self._deliver(supervisor.replies.stderr(request, notice))
                self._outcome, self._cut_short = asyncio.get_running_loop().create_future(), None
                clients.submit(client, message)
                if await self._outcome:
                    return None

    async def _fail(self, request: Request, incident: Incident | None) -> None:
        queues, error = self.kernel_client.queues, DeadKernelError("The kernel was shut down.")
        if incident:
            error = KernelDiedInBatch(incident)
            request.started = True
            for message in self._supervisor.replies.error(request, "KernelDied", str(error), {}):
                if message.channel == "iopub":
                    self._deliver(message)
            # The error has to be in the cell before the exception ends the run.
            for _ in range(100 + queues["iopub"].inbox.qsize()):
                if not queues["iopub"].inbox.empty():
                    await asyncio.sleep(0)
        for task in asyncio.all_tasks():
            frame = getattr(task.get_coro(), "cr_frame", None)
            owner = (
                frame.f_locals.get("self") if frame and frame.f_code.co_name == WATCHDOG else None
            )
            if getattr(owner, "kc", None) is self.kernel_client:
                task.cancel()
        queues["shell"].inbox.put_nowait(error)


def _is_ready_for_a_cell(view: KernelView) -> bool:
    return view.state.settled and (view.state.stage is not Stage.RUNNING or view.is_saved)


class RecoveringNotebookClient(NotebookClient):
    """nbclient's NotebookClient, with RecoveringKernelManager."""

    resume = Bool(False, config=True, help="As RecoveringKernelManager.resume.")

    @default("kernel_manager_class")
    def _default_manager(self) -> type[RecoveringKernelManager]:
        return RecoveringKernelManager

    def create_kernel_manager(self) -> Any:
        manager = super().create_kernel_manager()
        if isinstance(manager, RecoveringKernelManager) and self.resume:
            manager.resume = True
        return manager
