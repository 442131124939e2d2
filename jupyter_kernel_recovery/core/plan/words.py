"""What a plan's rows say."""

from collections.abc import Iterable, Iterator

from ..text import listing, quoted
from .account import Fate, Outcome, Run
from .rows import Concern, RowWarning
from .values import Effects

WIDGETS = "Its widgets are no longer connected to the kernel."
ROLLED_BACK = "It ran, but what it did is no longer in the kernel."
FATES = {
    Fate.DIED: "The kernel died in this cell.",
    Fate.BYSTANDER: "It was running when the kernel was ended, which was not its doing.",
    Fate.RESTARTED: "It was running when the kernel was restarted.",
    Fate.MAY_HAVE_RUN: "The kernel ended before it was answered.",
    Fate.NOT_RUN: "It did not run.",
    Fate.NEW: "It has never run, and lies among the cells that did not.",
}
NOT_READ = (
    "Only Python and R are read for what they do. Any of these cells may write outside the kernel."
)
UNDER_WAY = "Cells that are running or queued are left out."
ROW_IS_OVER = "This row of the plan was not run: it has run already, or is under way.\n"
CUT = "The session's oldest cells are no longer on record, so some may be missing here."
ON_OFFER = "A snapshot is on offer. Restore it first, and fewer cells may have to run."
DEFERRED = "The variables are still to be restored. Restore them first, to see all that is left."
EDITED_SINCE = "It has been edited since."
NOT_EDITED = "It has not been edited, so it would probably end the same way."

EDITED = RowWarning(
    Concern.EDITED, "The cell has changed since. This is the code that it ran with."
)
DELETED = RowWarning(Concern.DELETED, "The cell is no longer in the notebook.")
NO_CODE = RowWarning(Concern.NO_CODE, "The code that it ran with is private, or is not on record.")
PAGES_CODE = RowWarning(Concern.NO_CODE, f"{NO_CODE.text} This is the cell as it now reads.")
MAY_HAVE_RUN = RowWarning(Concern.MAY_HAVE_RUN, "It may have run, wholly or in part.")
FATAL = RowWarning(Concern.FAILED, "The kernel died when it was last run again.")
DRAWS = RowWarning(Concern.MAY_DIFFER, "It draws random numbers, which may come out differently.")
EMPTIES = RowWarning(
    Concern.WRITES_OUTSIDE,
    "It seems to empty the file that it opens. To keep what is there, open it to append.",
)
THREAD = RowWarning(Concern.CHANGES, "It starts work that goes on after the cell, unshielded.")
SURROUNDINGS = RowWarning(
    Concern.MAY_DIFFER, "It gets the working folder and the environment as a later cell left them."
)
UNREAD = RowWarning(
    Concern.WRITES_OUTSIDE, "It runs code that the plan cannot read, which may write outside too."
)
PARTIAL_OFFERED = RowWarning(
    Concern.PARTIAL, "Its unfinished work is on offer. Restore that to go on from where it was."
)
PARTIAL_RESTORED = RowWarning(
    Concern.PARTIAL,
    "Its unfinished work was restored. See that it goes on, and does not start over.",
)
_OUTCOMES = {
    Outcome.FAILED: "It ended in an error, and probably will again. The plan then goes on.",
    Outcome.STOPPED: "It was stopped part of the way, and would now run to its end.",
}


def names(variables: Iterable[str]) -> str:
    return listing(map(quoted, sorted(variables)))


def remake(makes: set[str], changes: set[str], prepares: set[str], owed: str | None) -> str:
    parts = [
        makes and f"It makes {names(makes)}, which {'was' if len(makes) == 1 else 'were'} lost.",
        changes and f"It brings {names(changes)} up to date.",
        prepares and f"A later row needs {names(prepares)} as this cell left it.",
        owed,
    ]
    return " ".join(part for part in parts if isinstance(part, str))


def setting(name: str) -> str:
    return f"It changed {names([name])}, which was not put back."


def of_a_run(run: Run) -> Iterator[RowWarning]:
    if run.outcome in _OUTCOMES:
        yield RowWarning(Concern.FAILED, _OUTCOMES[run.outcome])


def of_a_repeat(effects: Effects) -> Iterator[RowWarning]:
    if effects.runs_other_code:
        yield UNREAD
    if effects.writes:
        text = f"It seems to write outside the kernel ({names(effects.writes)}), and would again."
        yield RowWarning(Concern.WRITES_OUTSIDE, text)
    if effects.trains:
        text = f"It seems to train a model ({names(effects.trains)}), and would again."
        yield RowWarning(Concern.TRAINS, text)


def changes(variables: set[str]) -> RowWarning:
    return RowWarning(Concern.CHANGES, f"It can change {names(variables)}.")


def sets_again(what: Iterable[str]) -> RowWarning:
    return RowWarning(Concern.CHANGES, f"It undoes what a later cell set with {names(what)}.")


def unshared(variables: set[str]) -> RowWarning:
    text = f"What it makes gets a copy of {names(variables)}, and not the kernel's own."
    return RowWarning(Concern.MAY_DIFFER, text)


def as_now(variables: set[str]) -> RowWarning:
    text = (
        f"It gets today's value of {names(variables)}: no recorded cell makes the one that it had."
    )
    return RowWarning(Concern.MAY_DIFFER, text)


def changed_since(variables: set[str]) -> RowWarning:
    return RowWarning(Concern.MAY_DIFFER, f"It gets {names(variables)} as you have set it since.")


def derived(variables: set[str]) -> RowWarning:
    text = f"It got {names(variables)} from what was lost. That stays, and may not fit the new one."
    return RowWarning(Concern.MAY_DIFFER, text)


def used_later(variables: set[str]) -> RowWarning:
    text = (
        f"Later cells used {names(variables)}, and are not run again. What they did to it is gone."
    )
    return RowWarning(Concern.MAY_DIFFER, text)


def may_wait(variables: set[str]) -> RowWarning:
    text = f"It may wait for an answer to what an earlier cell wrote to {names(variables)}."
    return RowWarning(Concern.FAILED, text)


def too_large(variables: set[str]) -> RowWarning:
    return RowWarning(Concern.FAILED, f"There was no room in memory for {names(variables)}.")


def no_maker(variables: Iterable[str]) -> str:
    return f"No recorded cell makes {names(variables)}."
