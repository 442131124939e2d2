"""The real supervisor, relay, monitor and snapshot folder, on fake kernels and a virtual clock."""

import asyncio
import functools
import itertools
import json
import logging
import uuid
from collections import defaultdict

from jupyter_kernel_recovery.agents.python.inkernel import manifest
from jupyter_kernel_recovery.core.lifecycle import StopRequest
from jupyter_kernel_recovery.core.message import Message
from jupyter_kernel_recovery.core.notebook import Notebook
from jupyter_kernel_recovery.settings.options import KernelRecovery
from jupyter_kernel_recovery.supervision import events
from jupyter_kernel_recovery.supervision.backend import KernelFacts
from jupyter_kernel_recovery.supervision.services import Application, Services
from jupyter_kernel_recovery.supervision.supervisor import Supervisor

from .clock import VirtualLoop, VirtualThreads
from .fakes import Behaviour, FakeBackend

#: Virtual seconds in which all that is under way comes to rest.
A_WHILE = 3


class World(Application, logging.Handler):
    """A folder, and the server that uses it just now."""

    def __init__(self, root):
        logging.Handler.__init__(self, logging.ERROR)
        self.root, self.loop, self.errors = root, VirtualLoop(), []
        self.loop.set_exception_handler(lambda _, problem: self.errors.append(repr(problem)))
        self.services, self.rigs = None, []
        self.serve()

    def emit(self, record):
        self.errors.append(record.getMessage())

    def serve(self, **settings):
        log, self.server_id = logging.Logger("world"), uuid.uuid4().hex
        log.addHandler(self)
        folders = {"snapshot_dir": self.root / "snapshots", "state_dir": self.root / "state"}
        self.services = Services(KernelRecovery(**folders, **settings), log, self, VirtualThreads)

    async def start(self, path="a.ipynb", **behaviour):
        self.rigs.append(rig := Rig(self.services, Behaviour(**behaviour)))
        await rig.supervisor.start()
        await rig.supervisor.settled()
        rig.supervisor.identify(Notebook((path,) if path else ()), ())
        await self.services.catalog.refresh()
        return rig

    async def stop(self):
        self.services.begin_to_stop()
        rigs, self.rigs = self.rigs, []
        for rig in rigs:
            await rig.supervisor.shutdown(StopRequest(keep_snapshot=True))
        await self.services.close()

    async def next_server(self, **settings):
        await self.stop()
        self.serve(**settings)

    def on_disk(self):
        """The variables of each snapshot, oldest first."""
        files = (self.root / "snapshots").glob("*/*.snapshot")
        bodies = sorted(
            (manifest.parse(f.read_bytes(), "") for f in files), key=lambda b: b["time"]
        )
        return [{entry["name"]: entry["value"] for entry in body["variables"]} for body in bodies]

    def run(self, work, seconds=3600):
        return self.loop.run_until_complete(asyncio.wait_for(work, seconds))

    def finish(self):
        try:
            self.run(self.stop())
        finally:
            if left := asyncio.all_tasks(self.loop):
                for task in left:
                    task.cancel()
                self.run(asyncio.wait(left))
            self.loop.close()
        assert not self.errors, "\n".join(self.errors)


class Rig:
    """One kernel, and a client of it."""

    def __init__(self, services, behaviour):
        self.behaviour, self._names = behaviour, itertools.count()
        self.backend = FakeBackend(KernelFacts(uuid.uuid4().hex, "fake", "fake"), behaviour)
        self.supervisor = Supervisor(self.backend, services)
        self.supervisor.subscribe(self._on_event)
        self._client = self.supervisor.clients.attach("client", self)
        #: By the name of the request.
        self.replies, self.notices = defaultdict(list), defaultdict(str)
        self._incidents = {}

    @property
    def kernel(self):
        return self.backend.kernels[-1]

    @property
    def health(self):
        return self.supervisor.health()

    @property
    def incidents(self):
        return list(self._incidents.values())

    def write(self, message, number):
        name = message.parent.get("name")
        if message.channel == "shell":
            self.replies[name].append(message)
        elif message.msg_type == "stream":
            self.notices[name] += message.content["text"]
        return False

    def submit(self, code, *, msg_id=None, kind="execute_request", stop_on_error=True):
        """Returns the request's name."""
        name = next(self._names)
        header = {"msg_id": msg_id or str(name), "msg_type": kind, "session": "s", "name": name}
        frames = (header, {}, {"name": name}, {"code": code, "stop_on_error": stop_on_error})
        message = Message("shell", [json.dumps(frame).encode() for frame in frames])
        self.supervisor.clients.submit(self._client, message)
        return name

    async def reply(self, name):
        while not self.replies[name]:
            await asyncio.sleep(0.01)
        return self.replies[name][0].content

    async def run(self, code):
        return await self.reply(self.submit(code))

    async def saved(self, *cells):
        for cell in cells:
            assert (await self.run(cell))["status"] == "ok"
            await asyncio.sleep(A_WHILE)

    async def kill(self, code=-9):
        """Returns the first incident that this makes, once all is at rest."""
        known = len(self.incidents)
        self.kernel.die(code)
        await asyncio.sleep(0.1)
        await self.supervisor.settled()
        return self.incidents[known]

    def _on_event(self, event):
        if isinstance(event, events.IncidentChanged):
            self._incidents[event.incident.id] = event.incident


def in_world(test):
    """For an async test that takes the `world` fixture."""

    @functools.wraps(test)
    def run(**fixtures):
        fixtures["world"].run(test(**fixtures))

    return run
