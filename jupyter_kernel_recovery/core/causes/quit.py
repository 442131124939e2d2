"""The kernel left with an exit code."""

from ..enums import Cause, Certainty
from ..evidence import Evidence
from .diagnosis import Diagnosis
from .remedies import remedy
from .wording import quoting, who, written

_OR_KILLED = "On Windows, a program that kills another can choose any exit code for it."


def diagnose(evidence: Evidence) -> Diagnosis | None:
    code = evidence.status.exit_code
    if code is None:
        return None
    where = " in a cell" if evidence.in_cell else ""
    is_sure = not evidence.may_have_been_killed
    did = "quit" if is_sure else "probably quit"
    return Diagnosis(
        Cause.QUIT,
        Certainty.CONFIRMED if is_sure else Certainty.LIKELY,
        f"{who(evidence)} {did}{where} with exit code {code}.{quoting(evidence)}",
        _advice(evidence, is_meant=code == 0 and not (evidence.native_exit and evidence.in_cell)),
        written(evidence) + (_OR_KILLED,) * (not is_sure),
    )


def _advice(evidence: Evidence, *, is_meant: bool) -> str:
    if evidence.worker:
        spawned = " A worker that is spawned can only use functions from a module, not from a cell."
        where = "Its error is in the cell's output or the server's log, if it printed one."
        if evidence.status.exit_code == 0:
            return "Look for sys.exit() in its task, and raise an exception instead."
        return where + spawned * evidence.is_spawned
    if is_meant:
        return (
            "If you meant to quit, all is well. If not, look for a call such as exit(), which ends "
            "the whole kernel. To stop only a cell, raise an exception."
        )
    if evidence.said.lines:
        return remedy(evidence) or (
            "The code that wrote those words probably ended the kernel, so start from what they "
            "say, and check what was passed to it."
        )
    return "Look for a call such as os._exit(), quit() or exit() in the code or in a library."
