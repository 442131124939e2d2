"""On Windows, a kill leaves an exit code of the killer's choosing, and nothing else."""

from ..enums import Cause, Certainty
from ..evidence import Evidence
from .diagnosis import Diagnosis
from .wording import quoting, who, written

#: The codes that well-known killers choose.
_KILLERS = {
    0: "the end of a job object",
    1: "Task Manager and taskkill",
    9: "os.kill(pid, 9)",
    15: "psutil and os.kill(pid, SIGTERM)",
    0x40010004: "a debugger, or signing out",
    0xFFFFFFFF: "PowerShell's Stop-Process",
}
#: Programs that quit choose these too.
_USUAL = (0, 1, 0xFFFFFFFF)


def diagnose(evidence: Evidence) -> Diagnosis | None:
    """With any other code, it has probably quit."""
    code = evidence.status.exit_code
    if code not in _KILLERS or not evidence.may_have_been_killed:
        return None
    is_watched = evidence.was_leaving is False
    if code == 0 and not is_watched:
        return None
    facts = (
        f"That code is left by {_KILLERS[code]}.",
        *written(evidence),
    )
    # Fortran's STOP leaves without a word.
    may_have_quit = not is_watched or (evidence.in_cell and (code == 0 or evidence.said.lines))
    if code in _USUAL and may_have_quit:
        return Diagnosis(
            Cause.UNKNOWN,
            Certainty.UNKNOWN,
            f"{who(evidence)} ended with exit code {code}: it was killed, or it quit."
            + quoting(evidence),
            "Windows does not record which. If nobody ended it, look at its last output, and for "
            "compiled code that may have quit.",
            facts,
        )
    whence = "" if evidence.cell_sends_signals or evidence.worker else " from outside"
    return Diagnosis(
        Cause.KILLED,
        Certainty.LIKELY,
        f"{who(evidence)} was probably killed{whence} (exit code {code}).",
        "Windows does not record who ends a process. If it was not you or a program of yours, "
        "compiled code may have quit with that code.",
        (*facts, *["Its Python code had not asked to quit."] * is_watched),
    )
