"""Ties snapshots and incidents to notebooks, across kernels, servers, renames and moves."""

import asyncio
import contextlib
import json
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..core.enums import Cause
from ..core.explain import SERVER_STOPPED
from ..core.incident import CellRef, Incident
from ..core.notebook import Notebook, has_same_cells, is_same
from ..core.timeline import Standing
from ..store.snapshots import Line
from ..supervision.services import Services
from ..supervision.supervisor import Supervisor
from ..tasks import Tasks, happens
from .gateway.guests import is_guests_file
from .incidents import Incidents
from .kernels import Kernels

#: Of the file's cells, and as many again of those that were run.
_MOST_CELL_IDS = 128
_LARGEST_NOTEBOOK = 64 * 2**20
#: Seconds for which a snapshot folder that hangs may hold up a server's first kernels.
_FIRST_READING = 5.0


@dataclass
class _Kernel:
    #: As its sessions have them. A session with no open tab is not told of a rename.
    session_paths: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    #: None until the file has been read. Its path alone might bring another notebook's offer.
    file: Notebook | None = None
    ran: dict[str, None] = field(default_factory=dict)
    introduction: "asyncio.Task[None] | None" = None


class Notebooks:
    def __init__(
        self, root: str, kernels: Kernels, incidents: Incidents, services: Services, tasks: Tasks
    ) -> None:
        self._root, self._root_as_given = os.path.realpath(root), Path(root)
        self._kernels, self._incidents = kernels, incidents
        self._catalog, self._disk, self._tasks = services.catalog, services.disk, tasks
        self._known: dict[Supervisor, _Kernel] = {}
        self._was_read = asyncio.Event()

    async def first_reading(self) -> None:
        """Of the snapshot folder. Once one wait has run out, no later kernel waits."""
        await happens(self._was_read, _FIRST_READING)
        self._was_read.set()

    def at(self, kernel_id: str, session_name: str) -> str | None:
        """Of a JPY_SESSION_NAME, which is relative for a session that has no name."""
        if guest := self._kernels.guests.get(kernel_id):
            return guest.start.path and self._absolute(guest.start.path)
        path, root = self._root_as_given / session_name, self._root_as_given
        return self._absolute(str(path.relative_to(root))) if root in path.parents else None

    def paths_of(self, kernel_id: str) -> tuple[str, ...]:
        supervisor = self._kernels.find(kernel_id)
        return self._known[supervisor].paths if supervisor in self._known else ()

    def saw_cell(self, supervisor: Supervisor, cell: CellRef | None) -> None:
        kernel, cell_id = self._known.get(supervisor), cell.cell_id if cell else None
        if kernel and cell_id and cell_id not in kernel.ran and len(kernel.ran) < _MOST_CELL_IDS:
            kernel.ran[cell_id] = None
            self._identify(supervisor, kernel)

    def notice(self, supervisor: Supervisor) -> None:
        """A kernel's session is saved after its launch, so it is known once the start is over."""
        kernel = self._known.setdefault(supervisor, _Kernel())
        if kernel.introduction is None and supervisor.state.settled:
            work = self._introduce(supervisor, kernel)
            kernel.introduction = self._tasks.spawn("looking for a snapshot to offer", work)

    async def introduce(self, supervisor: Supervisor, *, patience: float) -> None:
        """Wait, for at most so many seconds, until its timeline is known."""
        if not supervisor.state.closing:
            self.notice(supervisor)
            if (task := self._known[supervisor].introduction) and not task.done():
                await asyncio.wait([task], timeout=patience)

    def introduce_anew(self, supervisor: Supervisor) -> None:
        """A near server has said which notebook the kernel serves."""
        if (kernel := self._known.get(supervisor)) and not supervisor.state.closing:
            if kernel.introduction and kernel.introduction.done():
                kernel.introduction = None
            self.notice(supervisor)

    def forget(self, supervisor: Supervisor) -> None:
        self._known.pop(supervisor, None)

    async def release(self, server_id: str) -> None:
        await self._catalog.release(server_id)
        # They started before the other server was known to be dead.
        for supervisor, kernel in list(self._known.items()):
            kernel.introduction = None
            self.notice(supervisor)

    async def keep_house(self) -> None:
        sessions = await self._kernels.sessions() if self._known else {}
        for supervisor, kernel in list(self._known.items()):
            has_changed = sessions.get(supervisor.kernel_id, ()) not in ((), kernel.session_paths)
            if has_changed and kernel.introduction and kernel.introduction.done():
                kernel.introduction = None
                self.notice(supervisor)
        try:
            await self._catalog.refresh()
        finally:
            self._was_read.set()

    async def moved(self, old: str, new: str | None) -> None:
        """A file or folder was renamed, or with `new` None, deleted."""
        old, new = old.strip("/"), new and new.strip("/")
        for supervisor, kernel in self._known.items() if new else ():
            kernel.paths = _moved(kernel.paths, old, new, "/")
            self._identify(supervisor, kernel)
        await self._catalog.refresh()
        before, after = self._absolute(old), self._absolute(new) if new else None
        for line in self._catalog.past_lines():
            paths = _moved(line.owner.notebooks, before, after, os.sep)
            if paths == line.owner.notebooks:
                continue
            # What was deleted may only have had the name of a notebook that was moved in a shell.
            if paths or line.owner.cell_ids:
                self._catalog.assign(line.name, replace(line.owner, notebooks=paths))
            else:
                self._catalog.end_line(line.name, Standing.DISCARDED)
        await self._catalog.refresh()
        for entry in await self._incidents.entries():
            paths = _moved(entry.incident.paths, old, new, "/")
            if entry.root == self._root and paths != entry.incident.paths:
                await self._incidents.amend(entry.incident.id, paths=paths)

    async def _introduce(self, supervisor: Supervisor, kernel: _Kernel) -> None:
        paths = await self._kernels.named_paths(supervisor.kernel_id)
        if paths and paths != kernel.session_paths:
            kernel.session_paths = kernel.paths = paths
        if not kernel.paths:
            return
        absolute = tuple(map(self._absolute, kernel.paths))
        guest = self._kernels.guests.get(supervisor.kernel_id)
        if guest and (told := guest.notebook):
            kernel.file = file = Notebook(absolute, told.cell_ids, told.is_blank)
        else:
            kernel.file = file = await self._disk.run(lambda: read_notebook(absolute))
        self._identify(supervisor, kernel)
        await self._catalog.refresh()
        if not guest:
            # Another user of the gateway may have a copy of the notebook.
            await self._follow_moves(file)
        supervisor.introduce(await self._left_unexplained(kernel.paths[0]))

    async def _left_unexplained(self, path: str) -> Incident | None:
        """One whose server ended before a new kernel could tell of it."""
        for incident in await self._incidents.matching(None, path):
            if incident.cause is Cause.SERVER_LOST and not incident.acknowledged:
                return None if incident.recovery.reason is None else incident
            if incident.recovery.reason == SERVER_STOPPED and not incident.acknowledged:
                return incident
        return None

    async def _follow_moves(self, file: Notebook) -> None:
        """One that was moved outside Jupyter is known by its cells, unless a twin has them too."""
        alike = [
            line
            for line in self._catalog.past_lines()
            if has_same_cells(line.owner.notebook, file) and not is_same(line.owner.notebook, file)
        ]
        if alike and not await self._disk.run(lambda: any(map(_is_in_place, alike))):
            for line in alike:
                self._catalog.assign(line.name, replace(line.owner, notebooks=file.paths))

    def _identify(self, supervisor: Supervisor, kernel: _Kernel) -> None:
        if kernel.file:
            file = replace(kernel.file, paths=tuple(map(self._absolute, kernel.paths)))
            cell_ids = dict.fromkeys((*file.cell_ids[:_MOST_CELL_IDS], *kernel.ran))
            supervisor.identify(file, tuple(cell_ids))

    def _absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(self._root, path.strip("/")))


def read_notebook(paths: tuple[str, ...]) -> Notebook:
    """Blocks. A console, or a file that cannot be read, is known by its path alone."""
    cell_ids, blanks = [], []
    for path in paths:
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
            if path.endswith(".ipynb") and os.path.getsize(path) <= _LARGEST_NOTEBOOK:
                with open(path, "rb") as file:
                    cells = json.load(file)["cells"]
                blanks.append(not any("".join(cell["source"]).strip() for cell in cells))
                cell_ids += [str(cell["id"]) for cell in cells if "id" in cell]
    return Notebook(paths, tuple(cell_ids), is_blank=bool(blanks) and all(blanks))


def _is_in_place(line: Line) -> bool:
    saved = line.owner.notebook
    return any(
        is_guests_file(path) or (os.path.exists(path) and is_same(saved, read_notebook((path,))))
        for path in saved.paths
    )


def _moved(paths: tuple[str, ...], old: str, new: str | None, separator: str) -> tuple[str, ...]:
    def inside(path: str) -> bool:
        return path == old or path.startswith(old + separator)

    if new is None:
        return tuple(path for path in paths if not inside(path))
    return tuple(new + path[len(old) :] if inside(path) else path for path in paths)
