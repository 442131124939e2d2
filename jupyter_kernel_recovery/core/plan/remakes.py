"""The rows that remake what was lost. Each runs shielded, so that it changes nothing else."""

from collections.abc import Iterator

from . import words
from .account import Account, Outcome
from .rows import Replay, Row, RowKind, RowWarning
from .selection import Remaking, gets_widgets, held_by
from .values import tied


class Remakes:
    def __init__(self, account: Account, remaking: Remaking) -> None:
        self._account, self._trace = account, remaking.trace
        self._makers, self._stale = remaking.makers, remaking.stale
        self._held = held_by(account.missing, self._trace)

    def rows(self) -> list[Row]:
        done = self._account.replayed
        return [self._row(at) for at in self._stale if self._account.runs[at].id not in done]

    def _row(self, place: int) -> Row:
        account, trace, effects = self._account, self._trace, self._trace.effects[place]
        run, stale = account.runs[place], self._stale[place]
        borrows = stale.keys() - account.missing.keys()
        changed = self._variables(trace.changed_names(place))
        doubtful = self._variables(trace.changed_names(place, doubtful=True)) - changed
        # A copy would cut a lost variable off from what it is meant to share.
        shared = {name for name in doubtful - borrows if self._is_held(name, place)}
        shared |= self._reached_through_lost(place) | self._handles(place)
        replaced = gets_widgets(place, trace, account) & effects.binds.keys()
        shared |= replaced
        unsure = {name for name, made in effects.binds.items() if not made[-1].is_sure}
        replay = Replay(
            run.id,
            shield=True,
            makes=tuple(sorted({*account.missing, *replaced})),
            binds=tuple(sorted(effects.binds)),
            borrows=tuple(sorted(borrows | self._variables(unsure))),
            copies=tuple(sorted((changed | doubtful) - shared)),
            same=tuple(sorted(self._same(place) - replaced)),
            is_last=place == max(self._stale),
        )
        too_large = account.too_large & effects.binds.keys()
        warnings = [*words.of_a_repeat(effects), *self._warnings(place, shared)]
        sources = sorted(set().union(*stale.values()))
        return Row(
            run.id,
            RowKind.REMAKE,
            run.cell_id,
            run.count,
            run.code,
            self._why(place),
            ticked=not too_large,
            replay=replay,
            warnings=(*warnings, *([words.too_large(set(too_large))] if too_large else [])),
            needs=tuple(account.runs[at].id for at in sources),
            may_fail=run.outcome is Outcome.FAILED,
            changes=tuple(sorted(shared)),
        )

    def _why(self, place: int) -> str:
        made = {name for name, places in self._makers.items() if place in places}
        makes = made & self._trace.effects[place].binds.keys()
        wanted = (pair for stale in self._stale.values() for pair in stale.items())
        prepares = set() if made else {name for name, places in wanted if place in places}
        owed = self._account.owed.get(self._account.runs[place].id)
        return words.remake(makes, made - makes, prepares, owed)

    def _warnings(self, place: int, shared: set[str]) -> Iterator[RowWarning]:
        trace, effects, stale = self._trace, self._trace.effects[place], self._stale[place]
        if shared:
            yield words.changes(shared)
        later = (each.sets for each in trace.effects[place + 1 :])
        again = effects.sets.keys() & set().union(*later)
        if again := {name for name in again if not name.endswith(("seed", "chdir", "environ"))}:
            yield words.sets_again(again)
        if unknown := self._variables({n for n in stale if effects.reads[n].run is None}):
            yield words.as_now(unknown)
        if fresh := self._unshared(place):
            yield words.unshared(fresh)
        if effects.draws:
            yield words.DRAWS

    def _unshared(self, place: int) -> set[str]:
        trace, effects = self._trace, self._trace.effects[place]
        made = held_by(self._account.missing.keys() & effects.binds.keys(), trace)
        fresh = (self._stale[place].keys() | effects.binds.keys()) - self._same(place)
        return {name for name in self._variables(fresh) if trace.final[name].thing in made}

    def _same(self, place: int) -> set[str]:
        """Those that the run bound once, to the value that they still have."""
        binds = self._trace.effects[place].binds
        return {
            name
            for name in self._variables(set(binds))
            if len(binds[name]) == 1
            and self._trace.is_as_it_was(binds[name][0], place)
            and not any(place in t.maybe_changed_in for t in tied([binds[name][0].thing]))
        }

    def _is_held(self, name: str, place: int) -> bool:
        return self._trace.effects[place].reads[name].thing in self._held

    def _reached_through_lost(self, place: int) -> set[str]:
        """Variables that the run does not name, and that a lost one, which it changes, may hold."""
        trace = self._trace
        return {
            name
            for name in self._variables(trace.final.keys() - trace.effects[place].reads.keys())
            if (thing := trace.final[name].thing) in self._held
            and thing
            and place in thing.maybe_changed_in
            and not thing.changed_in
        }

    def _handles(self, place: int) -> set[str]:
        effects = self._trace.effects[place]
        written = (n for n, v in effects.reads.items() if v.thing in effects.writes_through)
        return self._variables(set(written))

    def _variables(self, names: set[str]) -> set[str]:
        """Those that the kernel has."""
        account, final = self._account, self._trace.final
        return {
            name
            for name in names - account.missing.keys()
            if final[name].thing and (final[name].run is not None or name in account.restored)
        }
