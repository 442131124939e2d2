"""What a user can ask of the timeline: to list it, to save now, and to restart into a snapshot."""

import contextlib
from collections.abc import AsyncIterator

from ..core.enums import Verdict
from ..core.health import SnapshotInfo
from ..core.lifecycle import Stage
from ..core.timeline import Latest, Snapshot, choose, newest_first
from .errors import CannotDo, NoSuchSnapshot
from .mailbox import RestartRequest
from .saving import SnapshotTaker
from .stages import Parts, Stages
from .troubles import Troubles

LATEST = "latest"
#: Seconds that a clean restart waits for the last cell's writer, and a request for the disk.
_FORK_WAIT, _DISK_WAIT = 2.0, 5.0


class SnapshotCommands:
    def __init__(
        self, parts: Parts, stages: Stages, taker: SnapshotTaker, troubles: Troubles
    ) -> None:
        self._troubles = troubles
        self._relay, self._planner = parts.relay, parts.planner
        self._stages, self._taker, self._catalog = stages, taker, parts.wiring.services.catalog

    async def read_again(self) -> None:
        """Another server may have added to the timeline, or the user mended a file's mode."""
        self._taker.refresh()
        await self._taker.is_read(_DISK_WAIT)

    async def timeline(self) -> list[SnapshotInfo]:
        await self._wait_for_ended_lines()
        return [s.info for s in newest_first(self._taker.timeline) if s.runtime]

    async def save(self) -> SnapshotInfo:
        if why := self._why_not_now():
            raise CannotDo(why)
        uses = (progress := self._relay.progress).widget_uses
        snapshot = await self._taker.save_now(self._stages.generation, lambda: self._relay.busy)
        progress.saved_widget_uses = max(progress.saved_widget_uses, uses)
        return snapshot.info

    async def keep_last_cell(self) -> None:
        """So that undoing a restart gives all that was there."""
        if not self._why_not_now():
            finished = self._relay.progress.finished_count
            await self._taker.begin_to_save(self._stages.generation, finished, _FORK_WAIT)

    @contextlib.asynccontextmanager
    async def restart_into(self, which: str | None) -> AsyncIterator[RestartRequest]:
        """Nothing is ended for a snapshot that could not be restored."""
        if which == LATEST:
            base = await self._latest()
        else:
            base = None if which is None else (await self._find(which)).id
        # Saving the last cell makes a newer snapshot, which must not displace this one.
        with self._catalog.holding(base):
            if which != LATEST:
                await self.keep_last_cell()
            # A cell that is running may hang, and has nothing to gain from a grace.
            now = self._relay.busy
            yield RestartRequest(
                now=now,
                restore=which is not None,
                base=base,
                announce=True,
                is_stand_in=which == LATEST,
            )

    async def _latest(self) -> str | None:
        """None if it is what a death would bring back."""
        if self._relay.progress.began_a_cell:
            with contextlib.suppress(CannotDo):
                await self.save()
        if self._taker.is_writing_line or self._planner.has_variables:
            return None
        await self._wait_for_ended_lines()
        runtime = self._planner.runtime
        found = None if self._taker.why_off else choose(self._taker.timeline, Latest(runtime))
        return found.id if found and found.line != self._taker.line else None

    async def _find(self, snapshot_id: str) -> Snapshot:
        await self.read_again()
        readable = (s for s in self._taker.timeline if s.runtime)
        if (found := next((s for s in readable if s.id == snapshot_id), None)) is None:
            raise NoSuchSnapshot(
                "No snapshot of this timeline has that id. Newer ones may have replaced it."
            )
        if self._stages.stage is Stage.RUNNING and (why := self._why_never()):
            raise CannotDo(why)
        if self._planner.runtime not in (None, found.runtime):
            runtime = self._planner.runtime
            raise CannotDo(f"That snapshot needs {found.runtime}, and this kernel is {runtime}.")
        if found.refusal:
            raise CannotDo(f"That snapshot is refused: {found.refusal}.")
        return found

    async def _wait_for_ended_lines(self) -> None:
        """The snapshot from just before a restart may still be on its way to the disk."""
        await self._taker.ended_lines_are_written()
        await self.read_again()

    def _why_never(self) -> str | None:
        return self._taker.why_off or self._stages.generation.agent.why_no_snapshots

    def _why_not_now(self) -> str | None:
        verdict, detail = self._stages.verdict
        if self._stages.stage is not Stage.RUNNING or verdict is not Verdict.LIVE:
            return f"The kernel is not running, or does not answer. {detail or ''}".strip()
        if self._planner.is_deferred:
            return "The kernel's variables are still to be restored, from the snapshot on offer."
        if self._troubles.is_stuck and not self._relay.busy:
            return "The kernel does not answer."
        busy = "A cell is running. A snapshot is the state between two cells."
        return self._why_never() or (busy if self._relay.busy else None)
