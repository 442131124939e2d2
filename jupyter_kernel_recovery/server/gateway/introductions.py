"""Knows which notebook each kernel serves, and tells a gateway that keeps their timelines."""

import asyncio
import contextlib
import functools
import os
import uuid
from collections import deque
from dataclasses import dataclass
from pathlib import Path, PurePath

from ...store.disk import Disk, make_private, make_root, write_record
from ...store.servers import ServerRecords, has_records
from ...tasks import Tasks
from ..bodies import MOST_PAGE_CELLS
from ..notebooks import read_notebook
from ..service import RecoveryService
from .far import Answer, Far, Unreachable
from .guests import GuestMove, GuestNotebook, GuestStart, guest_path

#: Seconds. A session is saved after its kernel starts, and JupyterLab names it later still.
_WAITS = (0.01, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
_MOST_MOVES = 1000


@dataclass(frozen=True)
class _Owner:
    id: str


class Introductions:
    def __init__(self, far: Far, service: RecoveryService, root: str, tasks: Tasks) -> None:
        self._far, self._service, self._root, self._tasks = far, service, root, tasks
        self._disk, self._state_dir = (
            service.services.disk,
            Path(service.services.settings.state_dir),
        )
        self._owner: asyncio.Future[str] | None = None
        self._paths: dict[str, tuple[str, ...]] = {}
        #: For the kernels whose gateway wants to know: the paths that it has been told.
        self._told: dict[str, tuple[str, ...] | None] = {}
        self._first: dict[str, asyncio.Task[None]] = {}
        self._moves: deque[tuple[str, str | None]] = deque(maxlen=_MOST_MOVES)
        self._one_at_a_time = asyncio.Lock()

    async def owner(self) -> str:
        """The same for each server of this user and root, and for no other."""
        work = functools.partial(_owner, self._disk, self._state_dir, self._root)
        self._owner = self._owner or self._disk.attempt("state_dir", work, lambda: uuid.uuid4().hex)
        return await asyncio.shield(self._owner)

    def notebook_of(self, kernel_id: str) -> tuple[tuple[str, ...], str | None]:
        return self._paths.get(kernel_id, ()), self._service.kernels.titles.get(kernel_id)

    async def start(self, kernel_name: str, session_name: str) -> Answer:
        """Have the gateway start a kernel, for the notebook of that JPY_SESSION_NAME."""
        owner, path = await self.owner(), None
        if absolute := self._service.notebooks.at("", session_name):
            path = guest_path(owner, PurePath(os.path.relpath(absolute, self._root)).as_posix())
            await self._end_left_behind(path)
        start = GuestStart(kernel_name, owner, self._service.server_id, path)
        return await self._far.ours("POST", "guests", start)

    def add(self, kernel_id: str, *, is_guest: bool, has_session: bool) -> None:
        self._paths[kernel_id] = ()
        if is_guest:
            self._told[kernel_id] = None if has_session else ()
        if has_session:
            self._first[kernel_id] = self._tasks.spawn("finding a notebook", self._find(kernel_id))

    def remove(self, kernel_id: str) -> None:
        for known in (self._paths, self._told, self._first):
            known.pop(kernel_id, None)

    async def done(self, kernel_id: str, seconds: float) -> None:
        """Wait until the gateway knows its timeline."""
        if (task := self._first.get(kernel_id)) and not task.done():
            await asyncio.wait([task], timeout=seconds)

    def note_move(self, old: str, new: str | None) -> None:
        self._moves.append((old, new))

    async def catch_up(self) -> None:
        """Raises Unreachable, and goes on from there the next time."""
        sessions = await self._service.kernels.sessions() if self._paths else {}
        for kernel_id in self._paths:
            self._paths[kernel_id] = sessions.get(kernel_id) or self._paths[kernel_id]
        async with self._one_at_a_time:
            while self._moves:
                owner, (old, new) = await self.owner(), self._moves[0]
                move = GuestMove(guest_path(owner, old), new and guest_path(owner, new))
                await self._far.ours("POST", "guest-moves", move)
                self._moves.popleft()
            for kernel_id, told in list(self._told.items()):
                if (paths := self._paths.get(kernel_id)) and paths != told:
                    await self._tell(kernel_id, paths)

    async def _find(self, kernel_id: str) -> None:
        for wait in _WAITS:
            await asyncio.sleep(wait)
            if await self._service.kernels.paths(kernel_id):
                break
        with contextlib.suppress(Unreachable):
            await self.catch_up()

    async def _tell(self, kernel_id: str, paths: tuple[str, ...]) -> None:
        files = tuple(os.path.join(self._root, path.strip("/")) for path in paths)
        file, owner = await self._disk.run(lambda: read_notebook(files)), await self.owner()
        notebook = GuestNotebook(
            owner,
            tuple(guest_path(owner, path) for path in paths),
            file.cell_ids[:MOST_PAGE_CELLS],
            file.is_blank,
            self._service.kernels.titles.get(kernel_id),
        )
        await self._far.ours("PUT", f"guests/{kernel_id}", notebook)
        if kernel_id in self._told:
            self._told[kernel_id] = paths

    async def _end_left_behind(self, path: str) -> None:
        """A server that was killed left its kernel running, whose snapshot is not on offer yet."""
        for guest in (await self._far.ours("GET", "guests", path=path)).json.get("guests", ()):
            has_ended = functools.partial(self._has_ended, str(guest["server"]))
            if await self._disk.attempt("state_dir", has_ended, bool):
                await self._far.ours("DELETE", f"guests/{guest['kernel_id']}")

    def _has_ended(self, server_id: str) -> bool:
        if server_id == self._service.server_id or not server_id.isalnum():
            return False
        records = ServerRecords(self._state_dir, self._disk, self._root)
        return not has_records(self._state_dir, server_id) or records.has_died(server_id)


def _owner(disk: Disk, state_dir: Path, root: str) -> str:
    """Blocks. It is random, since in containers all users may have one name and one root."""
    file = state_dir / "servers" / "gateway.json"
    if not file.exists():
        make_root(state_dir)
        make_private(file.parent)
        write_record(file, _Owner(uuid.uuid4().hex))
    stored = disk.read(_Owner, file) or _Owner(uuid.uuid4().hex)
    # An image may have been built with that file in it.
    name = ascii((stored.id, os.environ.get("JUPYTERHUB_USER"), root))
    return uuid.uuid5(uuid.NAMESPACE_OID, name).hex
