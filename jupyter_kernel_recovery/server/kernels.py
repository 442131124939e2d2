"""The server's supervised kernels, and the paths that its sessions give them."""

import asyncio
import re
from collections import deque

from jupyter_core.utils import ensure_async
from jupyter_server.serverapp import ServerApp

from ..error_log import ErrorLog
from ..supervision.supervisor import Supervisor
from .bodies import Culled
from .gateway.guests import Guest

#: JupyterLab opens a session under a random path, and gives it the real one a moment later.
_PLACEHOLDER = re.compile(r"(^|/)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
_MOST_GONE = 100


class Kernels:
    def __init__(self, app: ServerApp, errors: ErrorLog) -> None:
        self._app, self._errors = app, errors
        self._supervisors: dict[str, Supervisor] = {}
        #: Of the kernels that serve only consoles, as of the last `sessions`.
        self.titles: dict[str, str] = {}
        #: Those that a near server started, with this one as its gateway.
        self.guests: dict[str, Guest] = {}
        self.culled: deque[Culled] = deque(maxlen=_MOST_GONE)
        self.shut_down: deque[str] = deque(maxlen=_MOST_GONE)

    def add(self, supervisor: Supervisor) -> None:
        self._supervisors[supervisor.kernel_id] = supervisor

    def remove(self, supervisor: Supervisor) -> None:
        if self._supervisors.get(supervisor.kernel_id) is supervisor:
            del self._supervisors[supervisor.kernel_id]
            self.guests.pop(supervisor.kernel_id, None)

    def find(self, kernel_id: str) -> Supervisor | None:
        return self._supervisors.get(kernel_id)

    def all(self) -> list[Supervisor]:
        return list(self._supervisors.values())

    def listed(self) -> dict[str, Supervisor]:
        """Without those that are starting, which the kernel manager does not list yet."""
        outer = self._app.kernel_manager
        return {key: each for key, each in self._supervisors.items() if key in outer}

    async def sessions(self) -> dict[str, tuple[str, ...]]:
        """The paths that each kernel with a session serves."""
        paths: dict[str, tuple[str, ...]] = {}
        with self._errors.contained("listing sessions"):
            sessions = await ensure_async(self._app.session_manager.list_sessions())
            others = {s["kernel"]["id"] for s in sessions if s.get("type") != "console"}
            names = ((s["kernel"]["id"], s.get("name")) for s in sessions)
            self.titles = {key: str(name) for key, name in names if name and key not in others}
            for session in sessions:
                kernel_id, path = session["kernel"]["id"], session.get("path")
                real = (path,) if path and not _PLACEHOLDER.search(path) else ()
                paths[kernel_id] = (*paths.get(kernel_id, ()), *real)
        for kernel_id, guest in self.guests.items():
            if guest.notebook or guest.start.path:
                paths[kernel_id] = guest.notebook.paths if guest.notebook else ()
            if guest.notebook and guest.notebook.title:
                self.titles[kernel_id] = guest.notebook.title
        return paths

    async def paths(self, kernel_id: str) -> tuple[str, ...]:
        return (await self.sessions()).get(kernel_id, ())

    async def named_paths(self, kernel_id: str) -> tuple[str, ...]:
        """As `paths`, but waits a little for a session that has no real path yet."""
        for wait in (0.05, 0.1, 0.2, 0.4, 0.8, 1.6):
            if (await self.sessions()).get(kernel_id) != ():
                break
            await asyncio.sleep(wait)
        return await self.paths(kernel_id)
