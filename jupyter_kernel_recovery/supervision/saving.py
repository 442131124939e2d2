"""Has a kernel save into its line, and follows the writers. They may outlive both."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import replace

from ..agents.protocol import ITSELF, AboutToSave, Saved, SaveNow, SaveTo, StopSaving, Writing
from ..core.notebook import Notebook
from ..core.timeline import Resume, Snapshot, Standing, choose
from ..process.writer import Writer
from ..store.snapshots import Owner
from ..tasks import Changes, Tasks, now
from .errors import CannotDo
from .generation import Generation
from .services import Services

#: Seconds between looks at the folders, and the longest pause between tries of a failing disk.
_TEND, _LONGEST_PAUSE = 3.0, 600.0
#: Seconds between looks at whether a writer wants room.
_LOOK = 0.25
#: Seconds for an idle kernel to begin a snapshot that was demanded, and for writers at the close.
_BEGIN_WAIT, _CLOSE_WAIT = 5.0, 2.0
_REMOVED = "The snapshot's files were removed. It is taken again as soon as no cell runs."


class SnapshotTaker:
    def __init__(
        self,
        services: Services,
        owner: Owner,
        on_change: Callable[[], None],
        *,
        why_off: str | None,
        eager: bool,
    ) -> None:
        """`eager` is for a caller that waits for a snapshot of each cell, and accepts the cost."""
        self._services, self._catalog, self._on_change = services, services.catalog, on_change
        self._owner, self.why_off, self._eager = owner, why_off, eager
        self._tasks, self._changes = Tasks(services.errors), Changes()
        self.notebook = Notebook()
        #: The line that the kernel continues, and all that it has begun.
        self.line: str | None = None
        self.lines: list[str] = []
        self.error: str | None = None
        self._writers: dict[Writer, str] = {}
        self._unread = self._inline_signs = 0
        #: The last snapshot that was demanded, that a writer began, and that the kernel reported.
        self._ticket = self._begun_ticket = 0
        self._begun: Writing | None = None
        self._saved: Saved | None = None
        #: The last snapshot that the kernel began is of the middle of a cell.
        self.is_midway = False
        self._tend_at = self._retry_at = self._pause = 0.0

    @property
    def timeline(self) -> list[Snapshot]:
        return self._catalog.timeline(self.lines, self.notebook)

    @property
    def has_writer(self) -> bool:
        return bool(self._writers)

    @property
    def is_writing_line(self) -> bool:
        return self.line in self._writers.values()

    @property
    def is_settled(self) -> bool:
        """No writer is at work, and the timeline is up to date."""
        return not (self._writers or self._unread)

    async def settles(self, seconds: float, *, ended_lines_only: bool = False) -> bool:
        def is_over() -> bool:
            at_work = set(self._writers.values()) - ({self.line} if ended_lines_only else set())
            return not (at_work or self._unread)

        return await self._changes.within(seconds, is_over)

    async def is_read(self, seconds: float) -> bool:
        return await self._changes.within(seconds, lambda: not self._unread)

    async def ended_lines_are_written(self) -> None:
        await self._changes.until(lambda: set(self._writers.values()) <= {self.line})

    def identify(self, notebook: Notebook, cell_ids: tuple[str, ...]) -> None:
        self.notebook = notebook
        owner = replace(self._owner, notebooks=notebook.paths, cell_ids=cell_ids)
        if owner != self._owner:
            self._owner = owner
            for line in self.lines:
                self._catalog.assign(line, owner)

    def begin(self, generation: Generation) -> None:
        """Have a running kernel take snapshots from now on."""
        if self.why_off:
            return
        if why := generation.agent.why_no_snapshots:
            self.error = why
            return
        if is_new := self.line is None:
            self.line = self._catalog.begin_line()
            self.lines = [*filter(self._catalog.has_line, self.lines), self.line]
        self._tend_at = now() + _TEND
        generation.agent.send(AboutToSave())
        self._tasks.spawn("preparing the snapshot folder", self._aim(generation, is_empty=is_new))

    def pause(self, generation: Generation) -> None:
        """What the kernel does from now on, such as being interrupted, is not to be saved."""
        generation.agent.send(StopSaving())
        generation.agent.catch_up()

    def end_line(self, standing: Standing) -> None:
        line, self.line, self.error, self._begun = self.line, None, None, None
        if line:
            self._catalog.end_line(line, standing)
            self.end_writers(only=line if standing is Standing.DISCARDED else "")
            self.refresh()

    def end_writers(self, only: str | None = None) -> None:
        for writer, line in self._writers.items():
            if only in (None, line):
                writer.kill()

    def refresh(self, line: str | None = None) -> None:
        async def read() -> None:
            try:
                await (self._catalog.refresh_line(line) if line else self._catalog.refresh())
            finally:
                self._unread -= 1
                self._changed()

        self._unread += 1
        self._tasks.spawn("reading the snapshot folder", read())

    def on_writing(self, generation: Generation, report: Writing) -> None:
        line, self.is_midway = os.path.basename(report.folder), report.is_partial
        if report.pid == ITSELF:
            return self._on_inline_sign(line, is_partial=report.is_partial)
        writer = generation.process.adopt_writer(report.pid)
        self._writers[writer] = line
        if line == self.line and not report.is_partial:
            self._begun, self._begun_ticket = report, report.ticket
        self._catalog.count_writer(line, +1)
        self._tasks.spawn("following a writer", self._follow(writer, line))
        self._changed()

    def _on_inline_sign(self, line: str, *, is_partial: bool) -> None:
        self._inline_signs += 1
        if is_partial:
            self.refresh(line)
        else:
            self._tasks.spawn("making room for a snapshot", self._catalog.give_room(line))

    def on_saved(self, report: Saved) -> None:
        if (line := os.path.basename(report.folder)) == self.line:
            self._saved, self._begun = report, None if report.error else self._begun
            self._note_error(report.error)
            if not report.error:
                self._pause = self._retry_at = 0
        self.refresh(line)

    async def save_now(self, generation: Generation, is_busy: Callable[[], bool]) -> Snapshot:
        """Returns once it is on disk. Raises CannotDo if the kernel does not take it."""

        def has_ended() -> bool:
            return self._saved is not None and self._saved.ticket >= ticket

        ticket, waited, line = self._demand(generation), 0.0, self.line
        signs = self._inline_signs
        while not await self._changes.within(_LOOK, lambda: has_ended() and not self._unread):
            waited = 0 if self._writers or signs != self._inline_signs else waited + _LOOK
            signs = self._inline_signs
            if generation.process.exited or self.line != line:
                raise CannotDo("The kernel ended before it had saved.")
            if is_busy() and not self._has_begun(ticket):
                raise CannotDo("A cell began before the kernel could save.")
            if waited > _BEGIN_WAIT:
                raise CannotDo(self.error or f"The kernel did not answer for {_BEGIN_WAIT:.0f} s.")
        snapshot = choose(self.timeline, Resume(line))
        if self.error or snapshot is None or snapshot.refusal:
            refusal = snapshot and snapshot.refusal
            raise CannotDo(self.error or f"The snapshot cannot be used: {refusal or 'it is gone'}.")
        return snapshot

    async def begin_to_save(self, generation: Generation, as_of: int, seconds: float) -> None:
        """Returns once a writer holds the state as of that cell, if one does in time."""
        line = self.line
        if line and not self._holds(as_of):
            ticket = self._demand(generation)
            # Any writer of that state will do, so that restarts that come together go on together.
            await self._changes.within(
                seconds, lambda: self.line != line or self._holds(as_of) or self._has_begun(ticket)
            )

    def tend(self, generation: Generation) -> None:
        """Now and then: mend a running kernel's folders, and save again what was lost with them."""
        if (self.line or generation.agent.folder) and now() >= self._tend_at:
            self._tend_at = now() + _LONGEST_PAUSE
            self._tasks.spawn("mending a kernel's folders", self._tend(generation))

    async def close(self, standing: Standing, *, discard_all: bool) -> None:
        self.end_line(standing)
        for line in filter(self._catalog.has_line, self.lines) if discard_all else ():
            self._catalog.end_line(line, Standing.DISCARDED)
        if discard_all or not await self.settles(_CLOSE_WAIT):
            self.end_writers()
        if self.lines:
            await self.settles(_CLOSE_WAIT)
            self.refresh()
            await self.settles(_CLOSE_WAIT)
        await self._tasks.close()

    def _demand(self, generation: Generation) -> int:
        self._ticket += 1
        generation.agent.send(SaveNow(self._ticket))
        return self._ticket

    def _holds(self, as_of: int) -> bool:
        newest = self._begun or ((s := choose(self.timeline, Resume(self.line))) and s.info)
        return as_of <= (newest.as_of if newest else 0)

    def _has_begun(self, ticket: int) -> bool:
        return max(self._begun_ticket, self._saved.ticket if self._saved else 0) >= ticket

    async def _follow(self, writer: Writer, line: str) -> None:
        done = asyncio.ensure_future(writer.wait())
        try:
            while not (await asyncio.wait([done], timeout=_LOOK))[0]:
                await self._catalog.give_room(line)
            done.result()
        finally:
            done.cancel()
            del self._writers[writer]
            self._catalog.count_writer(line, -1)
        # In a run of cells most have written nothing. The kernel reports each one that has.
        if line in self._writers.values():
            self._changed()
        else:
            self.refresh(line)

    async def _aim(self, generation: Generation, *, is_empty: bool, again: bool = False) -> None:
        if (line := self.line) is None:
            return
        try:
            folder, is_full = await self._catalog.prepare(line, self._owner)
        except OSError as error:
            return self._note_error(f"snapshot_dir cannot be used ({error.strerror or error})")
        if line == self.line:
            settings, is_due = self._services.settings, is_empty and not is_full
            quota, method = settings.snapshot_quota, settings.snapshot_method
            generation.agent.send(SaveTo(folder, quota, self._eager, is_due, method))
            if is_due and again:
                self._pause = min(_LONGEST_PAUSE, 2 * self._pause + 1)
                self._retry_at = now() + self._pause
                if self._folder_failed:
                    self._note_error(None)

    @property
    def _folder_failed(self) -> bool:
        return "snapshot_dir" in (self.error or "")

    async def _tend(self, generation: Generation) -> None:
        try:
            await self._services.off_loop(generation.agent.mend)
            line = self.line
            is_lost = line and self.is_settled and await self._catalog.has_lost_files(line)
            if line is None or line != self.line or generation.process.exited or self._writers:
                return
            if is_lost:
                had_one = choose(self.timeline, Resume(line))
                self.error = self.error or (_REMOVED if had_one else None)
                self.refresh(line)
            if (is_lost or self._folder_failed) and now() >= self._retry_at:
                await self._aim(generation, is_empty=True, again=True)
        finally:
            self._tend_at = now() + _TEND

    def _note_error(self, error: str | None) -> None:
        self.error = f"The last snapshot was not taken: {error}." if error else None
        self._changed()

    def _changed(self) -> None:
        self._changes.announce()
        self._on_change()
