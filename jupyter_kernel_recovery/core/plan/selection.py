"""Which recorded runs have to be made again, and what each needs from the others."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..language import Language
from .account import Account, Outcome, Run
from .r.statements import read_r_cell
from .statements import names_beside, read_cell, unread
from .steps import Lacks, Step
from .trace import Trace
from .values import Effects, Thing, Version, tied

_NEAREST = 3
_READERS = {Language.PYTHON: read_cell, Language.R: read_r_cell}


def steps_of(code: str | None, account: Account, *, failed: bool = False) -> Sequence[Step]:
    if code is None:
        return ()
    read = _READERS.get(account.language)
    return read(code, failed=failed) if read else unread(code)


def steps_of_run(run: Run, account: Account) -> Sequence[Step]:
    steps = steps_of(run.code, account, failed=run.outcome is Outcome.FAILED)
    return (Lacks(run.lacked, run.outcome is not Outcome.OK), *steps) if run.lacked else steps


def trace_of(runs: Sequence[Run], account: Account, *, with_losses: bool) -> Trace:
    places = {run.id: place for place, run in enumerate(runs)}
    lost = {name: places.get(run_id or "") for name, run_id in account.missing.items()}
    cells = [steps_of_run(run, account) for run in runs]
    return Trace(cells, lost, account.fixed) if with_losses else Trace(cells)


@dataclass(frozen=True)
class Remaking:
    """Runs go by their places in `Account.runs`."""

    trace: Trace
    #: By lost variable: the runs that bound and changed it. Empty if no recorded cell did.
    makers: Mapping[str, set[int]]
    #: By run: the names that it read and that are no longer as they were.
    stale: Mapping[int, set[str]]
    #: By run: the names that it is run for.
    wanted: Mapping[int, set[str]]
    #: The runs whose own results are lost. The rest only prepare for these.
    for_losses: frozenset[int]


NO_REMAKES = Remaking(Trace(()), {}, {}, {}, frozenset())


def select_remakes(account: Account) -> Remaking:
    runs = account.runs if account.missing or account.owed else ()
    trace = trace_of(runs, account, with_losses=True)
    makers: dict[str, set[int]] = {}
    for name in account.missing.keys() - _bound_anew(account):
        version = trace.final.get(name)
        is_known = version and version.run is not None and version.thing
        makers[name] = set(trace.history(version)) if version and is_known else set()
    wanted = {place: set[str]() for place, run in enumerate(runs) if run.id in account.owed}
    for name, places in makers.items():
        for place in places:
            wanted.setdefault(place, set()).add(name)
    for_losses, stale, followed = frozenset(wanted), {}, set[Version]()
    dear = {at for at, effects in enumerate(trace.effects) if effects.writes or effects.trains}
    for place in (place for place in reversed(range(len(runs))) if place in wanted):
        stale[place] = _stale_reads(place, wanted[place], dear, trace, account)
        # An earlier run needs no more of a value's history than this one does.
        for version in {trace.effects[place].reads[name] for name in stale[place]} - followed:
            followed.add(version)
            for earlier in trace.sources(version, place):
                wanted.setdefault(earlier, set()).add(version.name)
    return Remaking(trace, makers, dict(sorted(stale.items())), wanted, for_losses)


def nearest(places: Sequence[int]) -> list[int]:
    """Of a value's history. The others are needed by way of these."""
    return [*places[:1], *places[-_NEAREST:]]


def _stale_reads(
    place: int, wanted: set[str], dear: set[int], trace: Trace, account: Account
) -> set[str]:
    """A name that has no part in what is `wanted` may do as it is today.

    It does where remaking it would write outside or train, and for a cell that is run only for its
    widgets or a setting.
    """
    found = set()
    for name, version in trace.effects[place].reads.items():
        is_lost = name in account.missing
        if is_lost or not trace.is_as_it_was(version, place):
            may_do = not is_lost and trace.final[name] is version
            may_do = may_do and not (wanted and dear.isdisjoint(trace.sources(version, place)))
            if not may_do or _has_a_part(name, place, wanted, trace, account):
                found.add(name)
    return found


def _has_a_part(name: str, place: int, wanted: set[str], trace: Trace, account: Account) -> bool:
    effects = trace.effects[place]
    code, is_python = account.runs[place].code or "", account.language is Language.PYTHON
    beside = names_beside(code, wanted) if is_python else None
    if beside is None or effects.is_unknown or not wanted <= {*effects.reads, *effects.binds}:
        return True
    versions = [*effects.reads.values(), *(v for made in effects.binds.values() for v in made)]
    things = tied(version.thing for version in versions if version.name in beside)
    is_named = name in beside or (bool(wanted) and name in effects.reads_in_calls)
    return is_named or not things.isdisjoint(tied([effects.reads[name].thing]))


def worth_running(account: Account) -> list[Run]:
    """Of the rolled-back runs: those that left a mark on the kernel, and what they used."""
    last = {run.cell: run for run in account.rolled_back}
    gone = [r for r in account.rolled_back if r.outcome is not Outcome.STOPPED or last[r.cell] is r]
    if not gone:
        return []
    trace, first = trace_of([*account.runs, *gone], account, with_losses=False), len(account.runs)
    waiting = [
        place
        for place, run in enumerate(gone, first)
        if last[run.cell] is run and _shows_elsewhere(run, trace.effects[place])
    ]
    for version in trace.final.values():
        is_variable = version.run is not None or version.name in account.restored
        waiting += trace.sources(version, len(trace.effects), doubtful=True) if is_variable else ()
    kept, followed = set[int](), dict[Version, int]()
    while waiting:
        if (place := waiting.pop()) >= first and place not in kept:
            kept.add(place)
            for version in trace.effects[place].reads.values():
                if followed.get(version, -1) < place:
                    followed[version] = place
                    waiting += trace.sources(version, place, doubtful=True)
    return [gone[place - first] for place in sorted(kept)]


def gets_widgets(place: int, trace: Trace, account: Account) -> set[str]:
    """The variables that lack widgets until that run is made again."""
    if not account.runs[place].shows_widgets:
        return set()
    reads = trace.effects[place].reads
    return {
        name
        for name in account.without_widgets & trace.final.keys()
        if (version := trace.final[name]).run == place
        # `interact` keeps its widget on the function.
        or (reads.get(name) is version and version.thing and version.thing.function)
    }


def present(versions: Mapping[str, Version], account: Account) -> dict[str, Version]:
    """Those of them that the kernel has."""
    return {
        name: version
        for name, version in versions.items()
        if version.thing and name not in account.missing
        if version.run is not None or name in account.restored
    }


def held_by(names: Iterable[str], trace: Trace) -> set[Thing]:
    return tied(trace.final[name].thing for name in names if name in trace.final)


def surely_bound(code: str | None, account: Account) -> set[str]:
    [effects] = Trace([steps_of(code, account)]).effects
    return {name for name, versions in effects.binds.items() if any(v.is_sure for v in versions)}


def _shows_elsewhere(run: Run, effects: Effects) -> bool:
    """Than in the variables."""
    is_unknown = run.code is None or effects.is_unknown
    return bool(
        is_unknown or run.shows_widgets or effects.sets or effects.draws or effects.writes_through
    )


def _bound_anew(account: Account) -> set[str]:
    """The lost names that runs which were rolled back bind, and never use as they were."""
    if not (account.missing and account.rolled_back):
        return set()
    trace = trace_of([*account.runs, *account.rolled_back], account, with_losses=False)
    first = len(account.runs)
    reads = (version for effects in trace.effects[first:] for version in effects.reads.values())
    used = {version.name for version in reads if version.run is None or version.run < first}
    last = trace.final.values()
    return {v.name for v in last if v.is_sure and v.run is not None and v.run >= first} - used
