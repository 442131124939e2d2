"""What a kernel's restarts have left behind: the snapshot that undoes one, and what that lacks."""

from ..core.timeline import Snapshot, Undo, choose
from .saving import SnapshotTaker


class LeftBehind:
    """Each `base` is the id of the snapshot that stands for a kernel until it has saved."""

    def __init__(self, taker: SnapshotTaker) -> None:
        self._taker = taker
        #: By line, or by its base: the counts of the cells that finished before a restart.
        self._finished: dict[str, range] = {}
        self._lines: frozenset[str] = frozenset()
        self._base: str | None = None

    def to_undo(self, runtime: str | None) -> Snapshot | None:
        return choose(self._taker.timeline, Undo(runtime, self._lines, self._base))

    def note_finished(self, cells: range, base: str | None) -> None:
        known = {*self._taker.lines, *(snapshot.id for snapshot in self._taker.timeline)}
        self._finished = {key: value for key, value in self._finished.items() if key in known}
        if cells:
            self._finished.update(dict.fromkeys(filter(None, (self._taker.line, base)), cells))

    def finished_around(self, snapshot_id: str) -> range:
        lines = (snapshot.line for snapshot in self._taker.timeline if snapshot.id == snapshot_id)
        return self._finished.get(snapshot_id) or self._finished.get(next(lines, ""), range(0))

    def leave(self, base: str | None) -> None:
        """An older session never stands in for one that had work and could not save it."""
        line = self._taker.line
        if base or line in self._finished:
            self._lines, self._base = frozenset(), base
        self._lines = frozenset(self._taker.lines) & {*self._lines, line}
