"""Which snapshot a kernel's user is offered, and what becomes of one once it has been restored."""

import time
from dataclasses import dataclass, replace
from datetime import datetime

from ..agents.protocol import Restored
from ..core import timeline
from ..core.incident import PartialOffer
from ..core.timeline import Offer, Resume, Snapshot, Standing, choose
from ..store.catalog import Catalog
from .saving import SnapshotTaker


@dataclass(frozen=True)
class _Unsaved:
    """A snapshot of another line that the kernel got variables from, and has not saved again."""

    snapshot: Snapshot
    restored: frozenset[str]
    #: Nothing more is to be had from it, so it may go once the kernel has saved.
    is_spent: bool
    #: Ids that are not to be offered meanwhile.
    answers: frozenset[str]
    #: Ids of the kernel's own snapshots from before the restore.
    older: frozenset[str]


class Offers:
    def __init__(self, kernel_id: str, taker: SnapshotTaker, catalog: Catalog) -> None:
        self._kernel_id, self._taker, self._catalog = kernel_id, taker, catalog
        self._unsaved: list[_Unsaved] = []
        self._answered: frozenset[str] = frozenset()
        #: The lines that the kernel's state comes from.
        self.sources: frozenset[str] = frozenset()
        #: Ids of the snapshots of those lines that it got.
        self.restored: frozenset[str] = frozenset()
        #: The line that the last generation was writing, and when that one ended.
        self._end: tuple[str | None, float] = (None, 0)

    def current(self, runtime: str | None, *, only_partial: bool = False) -> Snapshot | None:
        if self._taker.why_off or runtime is None:
            return None
        answered = self._answered.union(*(unsaved.answers for unsaved in self._unsaved))
        offer = Offer(runtime, frozenset(self._taker.lines), answered, self.sources, only_partial)
        return choose(self._taker.timeline, offer)

    def partial(self, runtime: str | None) -> PartialOffer | None:
        """It may wait behind another offer."""
        snapshot = self.current(runtime, only_partial=True)
        if snapshot is None or (place := snapshot.info.partial) is None:
            return None
        (line, ended), seconds = self._end, None
        if snapshot.line == line:
            taken = datetime.fromisoformat(snapshot.info.time.replace("Z", "+00:00"))
            seconds = round(max(0, ended - taken.timestamp()), 1)
        return PartialOffer(snapshot.id, place.cell, place.line, place.progress, seconds)

    def note_end(self) -> None:
        self._end = (self._taker.line, time.time())

    def decline(self, offered: Snapshot) -> None:
        lesser = timeline.adding_nothing_to(offered, self._taker.timeline)
        self._answered |= {offered.id} if offered.info.partial else lesser
        self._discard(offered)

    def note_restored(self, snapshot_id: str, outcome: Restored) -> None:
        everything = self._taker.timeline
        for snapshot in (s for s in everything if s.id == snapshot_id):
            back = replace(snapshot, names=snapshot.names.difference(outcome.unloaded))
            self.sources |= {snapshot.line}
            self.restored |= {snapshot.id}
            is_whole = not (outcome.unloaded or outcome.kept)
            unsaved = _Unsaved(
                snapshot,
                restored=frozenset(outcome.variables.get("restored", ())),
                is_spent=is_whole and snapshot.standing is Standing.EARLIER,
                answers=timeline.adding_nothing_to(back, everything),
                older=frozenset(s.id for s in everything if s.line == self._taker.line),
            )
            self._keep([*self._unsaved, unsaved])

    def check_saved_again(self) -> None:
        newest = choose(self._taker.timeline, Resume(self._taker.line)) if self._unsaved else None
        if newest is None or newest.refusal:
            return
        later = (unsaved for unsaved in self._unsaved if newest.id not in unsaved.older)
        saved = [unsaved for unsaved in later if unsaved.restored <= newest.names]
        self._keep([unsaved for unsaved in self._unsaved if unsaved not in saved])
        for unsaved in saved:
            self._answered |= unsaved.answers
            if unsaved.is_spent:
                self._discard(unsaved.snapshot)

    def offer_again(self, *, but: str | None) -> None:
        """The kernel died before it had saved what it got from them."""
        self.check_saved_again()
        for snapshot in (unsaved.snapshot for unsaved in self._unsaved):
            if snapshot.id != but:
                self._catalog.end_line(snapshot.line, Standing.EARLIER)
        self.forget_restored()

    def forget_restored(self) -> None:
        self._keep([])

    def _discard(self, snapshot: Snapshot) -> None:
        self._catalog.discard(timeline.with_spares(snapshot, self._taker.timeline))
        self._taker.refresh()

    def _keep(self, unsaved: list[_Unsaved]) -> None:
        self._unsaved = unsaved
        self._catalog.keep_in_use(self._kernel_id, frozenset(u.snapshot.id for u in unsaved))
