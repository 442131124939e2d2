"""Ties snapshots and incidents to notebooks, across kernels, servers and renames."""

import asyncio
import contextlib
import json
import os
import time
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from ..core.enums import Cause
from ..core.lifecycle import Stage
from ..store.snapshots import DAY, Owner, Stored, is_short_of_room
from ..supervision.supervisor import Supervisor

if TYPE_CHECKING:
    from .service import RecoveryService

_MOST_CELL_IDS = 64
_LARGEST_NOTEBOOK = 64 * 2**20
#: Seconds that a request for health waits for the search for an offer.
_INTRODUCTION_WAIT = 1.0


@dataclass
class _Kernel:
    paths: tuple[str, ...] = ()
    cell_ids: dict[str, None] = field(default_factory=dict)
    introduction: "asyncio.Task[None] | None" = None


class Notebooks:
    def __init__(self, service: "RecoveryService") -> None:
        self._service = service
        self._store, self._disk = service.services.snapshots, service.services.disk
        self._kernels: dict[str, _Kernel] = {}

    def paths_of(self, kernel_id: str) -> tuple[str, ...]:
        return self._kernels.get(kernel_id, _Kernel()).paths

    def saw_cell(self, supervisor: Supervisor, cell_id: str | None) -> None:
        kernel = self._kernels.get(supervisor.kernel_id)
        if kernel and cell_id and len(kernel.cell_ids) < _MOST_CELL_IDS:
            kernel.cell_ids[cell_id] = None
            self._describe(supervisor, kernel)

    def notice(self, supervisor: Supervisor) -> None:
        """A kernel's session is saved after its launch, so it is known once the kernel runs."""
        kernel = self._kernels.setdefault(supervisor.kernel_id, _Kernel())
        if kernel.introduction is None and supervisor.state.stage is Stage.RUNNING:
            work = self._introduce(supervisor, kernel)
            kernel.introduction = self._service.tasks.spawn("looking for a snapshot to offer", work)

    async def introduce(self, supervisor: Supervisor) -> None:
        self.notice(supervisor)
        task = self._kernels[supervisor.kernel_id].introduction
        if task and not task.done():
            await asyncio.wait([task], timeout=_INTRODUCTION_WAIT)

    def forget(self, supervisor: Supervisor) -> None:
        self._kernels.pop(supervisor.kernel_id, None)

    def release(self, server_id: str) -> None:
        """A dead server's snapshots can now be offered."""

        def retire() -> None:
            for stored in self._store.list():
                if stored.owner.server == server_id:
                    self._store.retire(stored.folder, even_if_empty=True)

        self._disk.later("snapshot_dir", retire)
        for supervisor in self._service.supervisors().values():
            # They started before the other server was known to be dead.
            self._kernels.get(supervisor.kernel_id, _Kernel()).introduction = None
            self.notice(supervisor)

    async def keep_house(self) -> None:
        supervisors = self._service.supervisors()
        if supervisors:
            await self._refresh_paths()
        folders = [folder for s in supervisors.values() for folder in s.keeper.folders]

        def work() -> bool:
            for folder in folders:
                self._store.claim(folder)
            self._service.services.keep_house()
            return is_short_of_room(self._store.root)

        if await self._disk.run(work):
            for supervisor in supervisors.values():
                supervisor.keeper.give_room_back()

    async def moved(self, old: str, new: str | None) -> None:
        """A file or folder was renamed, or with `new` None, deleted."""
        service = self._service
        before, after = self._absolute(old), self._absolute(new) if new else None

        def follow() -> None:
            for stored in self._store.list():
                notebooks = _moved(stored.owner.notebooks, before, after, os.sep)
                if notebooks != stored.owner.notebooks and stored.retired is not None:
                    if notebooks:
                        self._store.assign(
                            stored.folder, replace(stored.owner, notebooks=notebooks)
                        )
                    else:
                        self._store.remove(stored.folder)

        self._disk.later("snapshot_dir", follow)
        for kernel_id, kernel in self._kernels.items():
            kernel.paths = _moved(kernel.paths, old.strip("/"), new and new.strip("/"), "/")
            if supervisor := service.supervisors().get(kernel_id):
                self._describe(supervisor, kernel)
        for entry in await service.journal.entries():
            paths = _moved(entry.incident.paths, old.strip("/"), new and new.strip("/"), "/")
            if entry.root == service.root and paths != entry.incident.paths:
                await service.amend(entry.incident.id, paths=paths)

    async def _refresh_paths(self) -> None:
        sessions = await self._service.sessions()
        for kernel_id, supervisor in self._service.supervisors().items():
            kernel = self._kernels.get(kernel_id)
            if kernel and (paths := sessions.get(kernel_id)):
                if not kernel.paths and kernel.introduction and kernel.introduction.done():
                    kernel.introduction = None
                    self.notice(supervisor)
                kernel.paths = paths
                self._describe(supervisor, kernel)

    async def _introduce(self, supervisor: Supervisor, kernel: _Kernel) -> None:
        kernel.paths = await self._service.named_paths(supervisor.kernel_id)
        self._describe(supervisor, kernel)
        if not kernel.paths:
            return
        for incident in await self._service.incidents(None, kernel.paths[0]):
            if incident.cause is Cause.SERVER_LOST and not incident.acknowledged:
                if incident.recovery.reason is not None:
                    supervisor.casebook.inherit(incident)
                break
        link, notebooks = supervisor.generation.link, tuple(map(self._absolute, kernel.paths))
        if link and link.python and supervisor.keeper.why_off is None:
            python, owner = link.python, supervisor.keeper.owner
            ids, stored = await self._disk.run(lambda: self._claim_offer(notebooks, python, owner))
            kernel.cell_ids.update(dict.fromkeys(ids[: _MOST_CELL_IDS // 2]))
            if stored and stored.info:
                supervisor.keeper.adopt_offer(stored.folder, stored.info)
            self._describe(supervisor, kernel)
        supervisor.casebook.offer_changed(supervisor.keeper.hint)
        supervisor.on_change()

    def _claim_offer(
        self, notebooks: tuple[str, ...], python: str, owner: Owner
    ) -> tuple[list[str], Stored | None]:
        """Blocks. Returns the ids of the notebooks' cells, and the newest snapshot that fits."""
        ids = [cell_id for notebook in notebooks for cell_id in _cell_ids(notebook)]
        fitting = [
            stored
            for stored in self._store.list()
            if stored.retired is not None
            and stored.info
            and stored.python == python
            and time.time() - stored.retired <= self._service.services.settings.snapshot_days * DAY
            and _same_notebook(stored.owner, notebooks, ids)
        ]
        newest = max(fitting, key=lambda s: s.info.time if s.info else "", default=None)
        if newest:
            self._store.claim(newest.folder)
            claimed = replace(newest.owner, server=owner.server, kernel_id=owner.kernel_id)
            self._store.assign(newest.folder, claimed)
            for older in fitting:
                if older is not newest:
                    self._store.remove(older.folder)
        return ids, newest

    def _describe(self, supervisor: Supervisor, kernel: _Kernel) -> None:
        notebooks = tuple(map(self._absolute, kernel.paths))
        owner = replace(
            supervisor.keeper.owner, notebooks=notebooks, cell_ids=tuple(kernel.cell_ids)
        )
        if owner != supervisor.keeper.owner:
            supervisor.keeper.describe_owner(owner)
            self._service.activity(supervisor)

    def _absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(self._service.root, path.strip("/")))


def _same_notebook(owner: Owner, notebooks: tuple[str, ...], cell_ids: list[str]) -> bool:
    """By its path, unless its cells show that it is another file of the same name."""
    same_cells = set(owner.cell_ids) & set(cell_ids) or not (owner.cell_ids and cell_ids)
    return bool(set(owner.notebooks) & set(notebooks) and same_cells)


def _cell_ids(notebook: str) -> list[str]:
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
        if notebook.endswith(".ipynb") and os.path.getsize(notebook) <= _LARGEST_NOTEBOOK:
            with open(notebook, "rb") as file:
                return [str(cell["id"]) for cell in json.load(file)["cells"]]
    return []


def _moved(paths: tuple[str, ...], old: str, new: str | None, separator: str) -> tuple[str, ...]:
    def inside(path: str) -> bool:
        return path == old or path.startswith(old + separator)

    if new is None:
        return tuple(path for path in paths if not inside(path))
    return tuple(new + path[len(old) :] if inside(path) else path for path in paths)
