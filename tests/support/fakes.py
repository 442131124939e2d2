"""A kernel that lives on the event loop, behind the contracts of process, agent and transport.

Its cells are Python assignments, or FOREVER. Its snapshots are real manifests in real folders.
"""

import asyncio
import contextlib
from dataclasses import dataclass

from jupyter_kernel_recovery.agents import protocol
from jupyter_kernel_recovery.agents.none import NoAgent
from jupyter_kernel_recovery.agents.python.inkernel import manifest
from jupyter_kernel_recovery.core.evidence import Limits
from jupyter_kernel_recovery.core.ledger import CellStatus
from jupyter_kernel_recovery.core.message import Message, timestamp
from jupyter_kernel_recovery.core.status import read_status
from jupyter_kernel_recovery.host.probe import Reading
from jupyter_kernel_recovery.host.processes import KILL
from jupyter_kernel_recovery.process.base import Command, Exit, KernelProcess
from jupyter_kernel_recovery.process.unstarted import Unstarted
from jupyter_kernel_recovery.tasks import happens

FOREVER = "forever"
#: It takes no notice of an interrupt.
DEAF = "deaf"
#: Values that cannot be saved, that crash the kernel as they load, and that never finish loading.
UNSAVEABLE, POISON, ENDLESS = "'unsaveable'", "'poison'", "'endless'"
#: Seconds.
LAUNCH, START, CELL, WIRE, QUIET, WRITE = 0.02, 0.5, 0.1, 0.001, 0.7, 0.3


@dataclass
class Behaviour:
    """It may be changed at any time, and holds from then on."""

    has_agent: bool = True
    runtime: str = "fake 1"
    launch_error: str | None = None
    exits_at_start: bool = False
    start_seconds: float = START
    #: It does not die of SIGKILL until this is cleared.
    unkillable: bool = False
    save_error: str | None = None
    write_seconds: float = WRITE
    #: Before it begins a snapshot that was demanded.
    demand_seconds: float = WIRE


class FakeKernel(KernelProcess):
    """It is its own process and probe."""

    def __init__(self, backend, callbacks, agent):
        super().__init__(Command(["fake"]), callbacks)
        self.backend, self.behaviour, self.agent, self.probe = (
            backend,
            backend.behaviour,
            agent,
            self,
        )
        self.variables, self.count, self.log = {}, 0, {}
        self.used, self.frozen, self.in_cell, self.code = 2**20, False, False, None
        self.on_message, self._unsent, self.zombies = None, [], {}
        #: It has a heartbeat, and reads no request.
        self.is_held_up = False
        self._inbox, self._gone, self._interrupted = (
            asyncio.Queue(),
            asyncio.Event(),
            asyncio.Event(),
        )
        self._tasks = set()
        self.spawn(self._serve())

    @property
    def is_alive(self):
        return not self._gone.is_set()

    def spawn(self, work):
        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(lambda _: work.close())
        return task

    def die(self, code=-9):
        """What it had not yet sent dies with it."""
        if self.is_alive:
            self.code, self._unsent = code, []
            self._gone.set()
            for task in self._tasks:
                task.cancel()
            asyncio.get_running_loop().call_soon(self._exit)

    # As a process

    async def identify(self, reported_pid):
        self.was_ready = True
        return self

    async def exit(self):
        return Exit(read_status(self.code))

    async def interrupt(self):
        self._interrupted.set()

    def signal(self, number):
        if number == KILL and not self.behaviour.unkillable:
            self.die()

    async def ask_to_end(self, *, restart):
        await asyncio.sleep(5 if self.frozen or self.behaviour.unkillable else 0.1)
        if not (self.frozen or self.behaviour.unkillable):
            self.die(0)

    async def kill(self, *, whole_group, restart):
        self.signal(KILL)

    async def gone(self, seconds):
        self.signal(KILL)
        return await happens(self._gone, seconds)

    async def close(self, *, reap=None):
        pass

    def adopt_writer(self, pid):
        return self.agent.writers[pid]

    # As a probe

    def read(self, survey):
        reading = Reading(self.used, 0, None, "sleeping", False, survey.machine, None, None, False)
        return reading if self.is_alive else None

    def limits(self):
        return Limits()

    def oom_kills_around(self, moment):
        return 0, 0

    def final_cpu(self):
        return None

    def new_oom_kills(self, machine):
        return 0, 0

    # As a kernel

    def receive(self, message):
        self._inbox.put_nowait(message)

    async def _serve(self):
        await asyncio.sleep(self.behaviour.start_seconds)
        if self.behaviour.exits_at_start:
            return self.die(1)
        self.agent.begin(self)
        while request := await self._inbox.get():
            while self.frozen or self.is_held_up:
                await asyncio.sleep(0.5)
            self._say(request, "iopub", "status", execution_state="busy")
            reply = await self._run(request) if request.msg_type == "execute_request" else {}
            kind = request.msg_type.replace("request", "reply")
            self._say(request, request.channel, kind, **{"status": "ok", **reply})
            self._say(request, "iopub", "status", execution_state="idle")

    async def _run(self, request):
        code, self.count, self.in_cell = request.content["code"], self.count + 1, True
        self.log[request.msg_id] = CellStatus.STARTED
        self.backend.began.append(request.metadata["name"])
        self._say(request, "iopub", "execute_input", execution_count=self.count)
        self._interrupted.clear()
        if code == DEAF:
            await asyncio.Event().wait()
        if not (failed := await happens(self._interrupted, 10**9 if code == FOREVER else CELL)):
            exec(code, {}, self.variables)
            self.backend.finished.append(request.metadata["name"])
        self.log[request.msg_id], self.in_cell = (
            CellStatus.FAILED if failed else CellStatus.SUCCEEDED,
            False,
        )
        self.agent.changed(self.count)
        return {"status": "error" if failed else "ok", "execution_count": self.count}

    def _say(self, request, channel, kind, **content):
        self._unsent.append(
            Message.make(channel, kind, content, session="k", parent=request.header)
        )
        asyncio.get_running_loop().call_later(WIRE, self._flush)

    def _flush(self):
        while self._unsent and self.on_message:
            self.on_message(self._unsent.pop(0))


class FakeTransport:
    connected = has_heartbeat = True

    def __init__(self, kernel, on_message):
        self._kernel, kernel.on_message = kernel, on_message
        self.send = kernel.receive

    def beat(self):
        return not self._kernel.frozen

    async def drain(self):
        await asyncio.sleep(WIRE)

    def close(self):
        self._kernel.on_message = None


class FakeWriter:
    def __init__(self, work):
        self._task = asyncio.ensure_future(work)
        self._task.add_done_callback(lambda _: work.close())
        self.kill = self._task.cancel

    async def wait(self):
        await asyncio.wait([self._task])


class FakeAgent(NoAgent):
    def __init__(self, backend, on_report):
        super().__init__()
        self._backend, self._behaviour, self._report = backend, backend.behaviour, on_report
        self._kernel = self._target = self._loading = None
        self._as_of, self._ticket, self._is_due, self._is_writing = 0, 0, False, False
        self.writers = []

    @property
    def why_no_snapshots(self):
        return None if self.runtime else super().why_no_snapshots

    def begin(self, kernel):
        if self._behaviour.has_agent:
            self._kernel, self.runtime = kernel, self._behaviour.runtime

    def proof(self):
        kernel = self._kernel
        return kernel and (lambda msg_id: (kernel.log.get(msg_id, CellStatus.NEVER_STARTED), None))

    def changed(self, as_of, wait=QUIET):
        self._as_of, self._is_due = as_of, True
        if self._kernel:
            self._kernel.spawn(self._save_after(wait))

    def send(self, order):
        if not (self._kernel and self._kernel.is_alive) or self._kernel.frozen:
            return
        match order:
            case protocol.SaveTo():
                self._target = order
                if self._is_due or (order.is_empty and self._as_of):
                    self.changed(self._as_of, WIRE)
            case protocol.StopSaving():
                self._target = None
            case protocol.SaveNow(ticket):
                self._ticket = ticket
                self.changed(self._as_of, self._behaviour.demand_seconds)
            case protocol.Restore():
                self._loading = self._kernel.spawn(self._restore(order))
            case protocol.SkipRestore():
                self._skipped = True

    async def _save_after(self, seconds):
        await asyncio.sleep(seconds)
        kernel, target = self._kernel, self._target
        is_loading = self._loading and not self._loading.done()
        if not (self._is_due and target) or kernel.in_cell or self._is_writing or is_loading:
            return
        self._is_due, ticket = False, self._ticket
        if self._behaviour.save_error:
            return self._report(protocol.Saved(target.folder, ticket, self._behaviour.save_error))
        self._is_writing, saveable = True, kernel.variables.copy()
        lost = [name for name, value in saveable.items() if repr(value) == UNSAVEABLE]
        entry = {"pickle": {}, "buffers": []}
        body = {"as_of": self._as_of, "time": timestamp(), "bytes": 0, "process": {}}
        body["variables"] = [{"name": n, "value": v, **entry} for n, v in saveable.items() if n not in lost]  # fmt: skip
        body.update(python=self.runtime, lost=[{"name": n, "reason": "no"} for n in lost])
        self.writers.append(writer := FakeWriter(self._write(target.folder, body)))
        self._report(protocol.Writing(len(self.writers) - 1, target.folder, self._as_of, ticket))
        await writer.wait()
        self._is_writing = False
        self._report(protocol.Saved(target.folder, ticket, None))
        await self._save_after(0)

    def tell_of_an_older_writer(self, *, failed):
        folder = self._target.folder
        if failed:
            return self._report(protocol.Saved(folder, 0, "its writer was killed"))
        self.writers.append(FakeWriter(asyncio.sleep(WIRE)))
        self._report(protocol.Writing(len(self.writers) - 1, folder, 0, 0))

    async def save_partial(self, **variables):
        """As from the middle of the running cell."""
        entries = [{"name": n, "value": v, "pickle": {}, "buffers": []} for n, v in variables.items()]  # fmt: skip
        place = {"cell": self._kernel.count, "line": 1, "progress": "i = 9"}
        body = {"as_of": self._as_of, "time": timestamp(), "bytes": 0, "process": {}, "lost": []}
        body.update(python=self.runtime, variables=entries, partial=place)
        self.writers.append(writer := FakeWriter(self._write(folder := self._target.folder, body)))
        self._report(protocol.Writing(len(self.writers) - 1, folder, self._as_of, 0, True))
        await writer.wait()

    async def _write(self, folder, body):
        await asyncio.sleep(self._behaviour.write_seconds)
        manifest.write(folder, manifest.render(body))
        self._backend.saved.update(entry["name"] for entry in body["variables"])

    async def _restore(self, order):
        self._skipped, notes = False, []
        for name in order.names:
            with contextlib.suppress(manifest.Refused):
                return await self._load(order, name, manifest.read(order.folder, name), notes)
            notes.append(f"{name} was refused.")
        self._report(protocol.Restored({"note": " ".join(notes)}, None, [], []))

    async def _load(self, order, name, body, notes):
        kernel, restored, unloaded, kept = self._kernel, [], {}, []
        for variable, value in ((entry["name"], entry["value"]) for entry in body["variables"]):
            is_odd = repr(value) in (POISON, ENDLESS)
            if variable in order.skip or self._skipped or (order.plain and is_odd):
                unloaded[variable] = order.skip.get(variable, "left out")
                continue
            self._report(protocol.Loading(variable))
            await asyncio.sleep(10**9 if repr(value) == ENDLESS else 0.01)
            if is_odd:
                return kernel.die(-6)
            if order.goes_on:
                kernel.variables.pop(variable, None)
            (kept if variable in kernel.variables else restored).append(variable)
            kernel.variables.setdefault(variable, value)
        if not self._as_of:
            self._as_of, kernel.count = body["as_of"], max(body["as_of"], order.count)
        reasons = {**unloaded, **dict.fromkeys(kept, "kept")}
        lost = body["lost"] + [{"name": n, "reason": why} for n, why in reasons.items()]
        variables = {"as_of": body["as_of"], "restored": restored, "lost": lost}
        variables["partial"] = body.get("partial")
        variables["note"] = " ".join(notes) or None
        self._report(protocol.Restored(variables, name, list(unloaded), kept))
        if not order.automatic:
            self.changed(self._as_of, WIRE)


class FakeBackend:
    secret = "key"

    def __init__(self, facts, behaviour):
        self.facts, self.behaviour, self.kernels = facts, behaviour, []
        #: Names of the cells that began and that finished, and of the variables that were saved.
        self.began, self.finished, self.saved = [], [], set()

    def make_agent(self, on_report, *, snapshots):
        self._agent = FakeAgent(self, on_report)
        return self._agent

    async def launch(self, prepare, callbacks, *, new_ports):
        await asyncio.sleep(LAUNCH)
        prepare({})
        if self.behaviour.launch_error:
            return Unstarted(Command(["fake"]), callbacks, self.behaviour.launch_error)
        self.kernels.append(FakeKernel(self, callbacks, self._agent))
        return self.kernels[-1]

    def connect(self, on_message):
        return FakeTransport(self.kernels[-1], on_message)

    def expect_end(self, *, asked):
        pass

    async def tidy(self, *, restart, in_doubt):
        pass
