"""The rows that remake what was lost. Each runs shielded, so that it changes nothing else."""

from ..language import Language
from . import words
from .account import Account, Outcome
from .doubts import Doubts
from .rows import Replay, Row, RowKind
from .selection import Remaking, gets_widgets, held_by, nearest, present


class Remakes:
    def __init__(self, account: Account, remaking: Remaking) -> None:
        self._account, self._remaking, self._trace = account, remaking, remaking.trace
        self._held = held_by(account.missing, self._trace)
        self._doubts = Doubts(account, remaking)
        self._variables = set(present(self._trace.final, account))
        self._last = max(remaking.stale, default=None)

    def rows(self) -> list[Row]:
        done, runs = self._account.replayed, self._account.runs
        return [self._row(at) for at in self._remaking.stale if runs[at].id not in done]

    def _row(self, place: int) -> Row:
        account, trace, effects = self._account, self._trace, self._trace.effects[place]
        run, stale = account.runs[place], self._remaking.stale[place]
        borrows = stale - account.missing.keys()
        changed = self._variables & trace.changed_names(place)
        doubtful = self._variables & trace.changed_names(place, doubtful=True) - changed
        # A copy would cut a lost variable off from what it is meant to share.
        shared = {name for name in doubtful - borrows if effects.reads[name].thing in self._held}
        shared |= self._reached_through_lost(place) | self._handles(place)
        # The thread would go on with the kernel's own, once the shield has put those back.
        by_thread = (
            (changed | doubtful) & effects.reads_in_calls if effects.starts_a_thread else set()
        )
        replaced = gets_widgets(place, trace, account) & effects.binds.keys()
        shared |= by_thread | replaced
        unsure = {name for name, made in effects.binds.items() if not made[-1].is_sure}
        # IRkernel has no hook between a cell's statements, which is where these are put back.
        same = set() if account.language is Language.R else self._same(place) - replaced
        replay = Replay(
            run.id,
            shield=True,
            makes=tuple(sorted({*account.missing, *replaced})),
            binds=tuple(sorted(effects.binds)),
            borrows=tuple(sorted(borrows | (self._variables & unsure))),
            copies=tuple(sorted((changed | doubtful) - shared)),
            same=tuple(sorted(same)),
            is_last=place == self._last,
        )
        dangers = [*self._doubts.dangers(place), *[words.THREAD] * bool(by_thread)]
        warnings = [*dangers, *words.of_a_repeat(effects), *[words.changes(shared)] * bool(shared)]
        sources = {
            at for name in stale for at in nearest(trace.sources(effects.reads[name], place))
        }
        return Row(
            run.id,
            RowKind.REMAKE,
            run.cell_id,
            run.count,
            run.code,
            self._why(place),
            ticked=not dangers,
            replay=replay,
            warnings=(*warnings, *self._doubts.differences(place, same | replaced)),
            needs=tuple(account.runs[at].id for at in sorted(sources)),
            may_fail=run.outcome is Outcome.FAILED,
            changes=tuple(sorted(shared)),
        )

    def _why(self, place: int) -> str:
        made = {name for name, places in self._remaking.makers.items() if place in places}
        makes = made & self._trace.effects[place].binds.keys()
        prepares = set() if made else self._remaking.wanted[place]
        owed = self._account.owed.get(self._account.runs[place].id)
        return words.remake(makes, made - makes, prepares, owed)

    def _same(self, place: int) -> set[str]:
        """Those that the run bound once, to the value that they still have."""
        trace, binds = self._trace, self._trace.effects[place].binds
        return {
            name
            for name in self._variables & binds.keys()
            if len(binds[name]) == 1
            and trace.is_as_it_was(binds[name][0], place)
            and not trace.is_changed_in(binds[name][0], place, doubtful=True)
        }

    def _reached_through_lost(self, place: int) -> set[str]:
        """Variables that the run does not name, and that a lost one, which it changes, may hold."""
        trace = self._trace
        return {
            name
            for name in self._variables - trace.effects[place].reads.keys()
            if (thing := trace.final[name].thing) in self._held
            and thing
            and place in thing.maybe_changed_in
            and not thing.changed_in
        }

    def _handles(self, place: int) -> set[str]:
        effects = self._trace.effects[place]
        written = (n for n, v in effects.reads.items() if v.thing in effects.writes_through)
        return self._variables.intersection(written)
