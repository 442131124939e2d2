"""The words for what a death cost: in the cell, in the notice and in a refusal."""

from collections.abc import Sequence

from ..agents.python.inkernel.protocol import ABOUT_RESULTS, RESULTS
from .enums import Cause
from .health import Partial, SnapshotInfo, VariableSize
from .incident import Incident, Lost, LostSetting, PartialOffer, Variables
from .sizes import format_share, format_size
from .text import listing, one_line, quoted

_LANGUAGES = {"javascript": "JavaScript", "typescript": "TypeScript"}
_ENDINGS = {
    Cause.QUIT: "it quit",
    Cause.FAILED_TO_START: "a failed start",
    Cause.SERVER_LOST: "its server was lost",
}

_MOST_REASONS = 10
_STILL_HERE = "The kernel and its variables are still here."

NOT_RUN = "This cell was not run."
STOPPED = "This cell was stopped and was not run again."
MAY_HAVE_RUN = "This cell may have run, wholly or in part. It was not run again."
OUTPUT_MISSING = "The kernel ended just after this cell, so the last of its output may be missing."
OLD_MAY_RUN = "The old kernel could not be reached, and may still be running."
STUCK = (
    "The old kernel was killed but is stuck in the operating system. A new one starts when it "
    "has gone, or now if you restart the kernel; the old one may then still run."
)
AUTO_RESTART_OFF = "Automatic restarts are off (KernelRecovery.auto_restart). Restart the kernel."
START_FAILED = "It is not started again until you run a cell or restart it."
BUDGET_SPENT = (
    "It is not restarted again on its own, because it used up its automatic restarts "
    "(KernelRecovery.restart_limit) with no new cell in between. Run a cell or restart it."
)
RESTARTED = "The kernel was restarted."
SHUT_DOWN = "The kernel was shut down."
SERVER_STOPPED = "The server was told to stop, and the kernel with it."
WRITING = "The last snapshot is still being written."
CELL_WAITS = (
    f"{WRITING} This cell runs once its variables are back. To go on without them, interrupt the "
    "kernel."
)
WIDGETS_USED = "Widgets were used after that, and what they changed may be missing."
SKIPPED = "The restore was skipped."
WAIT_SKIPPED = f"{SKIPPED} The snapshot will be on offer once it is written."


def step_failed(error: str) -> str:
    return (
        f"jupyter-kernel-recovery met an error of its own ({one_line(error, 200)}), which is in "
        "the server's log. Restart the kernel."
    )


def on_offer(offer: SnapshotInfo) -> str:
    count = f"{offer.variables} variable{'s' * (offer.variables != 1)}"
    return f"A snapshot with {count}, as of cell [{offer.as_of}], is on offer."


def refused(why: str) -> str:
    return f"A snapshot is kept, but cannot be restored as it is: {why}."


def progress_on_offer(offer: PartialOffer) -> str:
    seconds = offer.seconds_before
    when = "" if seconds is None else f", {max(1, round(seconds))} s before the end"
    return f"Unfinished work is on offer: cell [{offer.cell}] had reached {_place(offer)}{when}."


def still_on_offer(names: Sequence[str], as_of: int) -> str:
    return f"A snapshot as of cell [{as_of}] holds {listing(map(quoted, names))}, and is on offer."


def of_an_earlier_session(unsaved: range) -> str:
    cells = f"[{unsaved[0]}]" + f" to [{unsaved[-1]}]" * (len(unsaved) > 1)
    why = f"the last kernel had no snapshot, so its work in {cells} is lost"
    return f"That is an earlier session: {why}."


def restart_notice(incident: Incident, language: str, variables: str) -> str:
    """What the first cell on a replacement is told. `variables` is what became of those."""
    name = one_line(language, 40)
    name = _LANGUAGES.get(name.lower(), name[:1].upper() + name[1:])
    return (
        f"The kernel was restarted after {_ENDINGS.get(incident.cause, 'it died')}. "
        f"{incident.summary}\nA new {name + ' ' if name else ''}kernel is ready. "
        f"{variables}"
    )


def notice_of_next_server(summary: str) -> str:
    """Whether a snapshot is on offer is not known until the notebook has a kernel again."""
    return f"{summary} This is a new kernel. {describe_variables(Variables(), has_offer=True)}"


def recycled(used: int, ceiling: int) -> str:
    return (
        f"The kernel was restarted while idle, because it held {format_size(used)}, more than "
        f"the {format_size(ceiling)} that KernelRecovery.recycle_above allows."
    )


def describe_variables(variables: Variables, *, has_offer: bool = False) -> str:
    """Nobody is told to redo work while a snapshot of it is on offer."""
    note = f" {variables.note}" if variables.note else ""
    if variables.as_of is None:
        ending = " from this kernel" if has_offer else ": run the cells that made them again"
        return f"Every global is lost{ending}.{note}"
    imports, settings = variables.imports, variables.settings
    own = variables.restored if variables.own is None else variables.own
    count = len(own)
    moment = f"cell [{variables.as_of}]"
    if partial := variables.partial:
        moment = f"the middle of cell [{partial.cell}], at {_place(partial)}"
    text = f"{count} variable{' is' if count == 1 else 's are'} back as of {moment}"
    text += f" ({listing(map(quoted, own), 8)})."
    if not count:
        text = f"The session is back as of {moment}, with no variables."
    if imports:
        text += f" {len(imports)} import{' was' if len(imports) == 1 else 's were'} made again."
    if settings.restored:
        text += f" Also put back: {listing(one_line(name, 80) for name in settings.restored)}."
    if variables.lost:
        text += f" Lost: {listing(map(_loss, variables.lost), 20)}."
    if settings.lost:
        text += f" Not as before: {listing(map(_loss, settings.lost), 10)}."
    if variables.copies:
        copies = listing(map(quoted, variables.copies))
        text += (
            f" Now a copy, no longer shared with the array or module that it came from: {copies}."
        )
    told = {lost.reason for lost in settings.lost}
    reasons = [r for r in dict.fromkeys(c.reason for c in variables.changed) if r not in told]
    for reason in reasons[:_MOST_REASONS]:
        names = listing(quoted(v.name) for v in variables.changed if v.reason == reason)
        text += f" Check {names}: {one_line(reason, 240)}."
    if rest := dict.fromkeys(
        c.name for c in variables.changed if c.reason in reasons[_MOST_REASONS:]
    ):
        text += f" Check {listing(map(quoted, rest))} too."
    if variables.later_cells:
        cells = listing(f"[{number}]" for number in variables.later_cells)
        advice = cells if has_offer else f"run {cells} again if you need it"
        text += f" What ran later is not included: {advice}."
    return text + note


def memory_warning(
    total: int, limit: int, largest: Sequence[VariableSize], holder: str | None
) -> str:
    words = f"Memory is running low: {format_share(total, limit)} is in use."
    if holder:
        return f"{words} {held_elsewhere(holder)}"
    sizes = listing(f"{quoted(v.name)} ({format_size(v.bytes)})" for v in largest)
    words += f" The largest variables are {sizes}." if sizes else ""
    return f"{words} {ABOUT_RESULTS}" if any(v.name == RESULTS for v in largest) else words


def memory_stop(total: int, limit: int, holder: str | None) -> str:
    return f"This cell was stopped {_running_out(total, limit)} {_STILL_HERE} {_remedy(holder)}"


def memory_refused(limit: int, holder: str | None) -> str:
    why = f"because its next step would not fit in the limit of {format_size(limit)}."
    return f"This cell was stopped {why} {_STILL_HERE} {_remedy(holder)}"


def memory_interrupt(total: int, limit: int, holder: str | None) -> str:
    """Said beforehand, to a kernel that may not survive an interrupt."""
    return f"This cell is being stopped {_running_out(total, limit)} {_remedy(holder)}"


def held_elsewhere(holder: str) -> str:
    return f"Much of the memory is held by {holder}. Free memory there, or shut that kernel down."


def _running_out(total: int, limit: int) -> str:
    return f"because memory was about to run out: {format_share(total, limit)} was in use."


def _remedy(holder: str | None) -> str:
    if holder:
        return held_elsewhere(holder)
    return "Delete what you no longer need, or work on less data at once."


def _loss(lost: Lost | LostSetting) -> str:
    cell = f"; from cell [{lost.cell}]" if lost.cell else ""
    return f"{quoted(lost.name)} ({one_line(lost.reason, 160)}{cell})"


def _place(partial: Partial | PartialOffer) -> str:
    return f"`{one_line(partial.progress, 160)}`" if partial.progress else f"line {partial.line}"
