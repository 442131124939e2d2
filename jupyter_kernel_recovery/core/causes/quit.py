"""The kernel left with an exit code."""

from ..enums import Cause, Certainty
from ..evidence import Evidence
from .diagnosis import Diagnosis
from .wording import last_line, who


def diagnose(evidence: Evidence) -> Diagnosis | None:
    code = evidence.status.exit_code
    if code is None:
        return None
    said = last_line(evidence.last_stderr) or last_line(evidence.last_stdout)
    where = " in a cell" if evidence.in_cell else ""
    advice = "Look for a call such as os._exit(), quit() or exit() in the code or in a library."
    if code == 0:
        advice = "If you meant to quit, all is well. If not, look for a call such as exit()."
    return Diagnosis(
        Cause.QUIT,
        Certainty.CONFIRMED,
        f"{who(evidence)} quit{where} with exit code {code}."
        + (f" Its last words: {said}" if said else ""),
        advice,
        (f"It wrote: {said}",) if said else (),
    )
