"""The kernel ended before it had answered its first request."""

import re

from ..enums import Cause, Certainty
from ..evidence import Evidence
from ..text import one_line
from .diagnosis import Diagnosis
from .exhausted import limit_met, limits_on_space
from .remedies import remedy

_PORT_TAKEN = re.compile(r"Address (already )?in use|EADDRINUSE|AddrInUse", re.IGNORECASE)


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if evidence.was_ready or evidence.status.signal in ("SIGKILL", "SIGTERM", "SIGHUP"):
        return None
    spec, program = f"`{one_line(evidence.kernel_name)}`", one_line(evidence.executable)
    stderr = evidence.last_stderr
    error = one_line(evidence.launch_error or "") or evidence.said.text
    advice = f"Fix that error in the environment of the kernelspec {spec}, then restart the kernel."
    missing = re.search(r"^(?:(.+): )?No module named '?ipykernel(_launcher)?'?$", stderr, re.M)
    shadow = next((file for file in evidence.shadowing if _blames(stderr, file)), None)
    if met := limit_met(evidence):
        advice = f"It {met[0]} That is too low for this kernel to start: ask for a higher one."
    elif evidence.signal and not error and (space := limits_on_space(evidence.limits)):
        advice = f"It runs under a limit of {space}, which may be too low for it to start."
    elif not (evidence.launch_error or missing or shadow) and (found := remedy(evidence)):
        advice = f"{found} Then restart the kernel."
    elif evidence.launch_error or evidence.status.exit_code in (126, 127):
        advice = (
            f"The kernelspec {spec} runs {program}. Reinstall that environment, or choose another "
            "kernel. `jupyter kernelspec list` shows where the kernelspec is."
        )
    elif missing:
        python = one_line(missing[1]) if re.search(r"[/\\]", missing[1] or "") else program
        python = f'"{python}"' if " " in python else python
        advice = f"That Python has no ipykernel. Install it: {python} -m pip install ipykernel"
    elif shadow:
        advice = (
            f"The file {one_line(shadow)} hides a module of Python's standard library that has "
            "the same name. Rename it, then restart the kernel."
        )
    elif module := re.search(r"No module named '(\w{1,80})", error):
        advice = f"{program} has no `{module[1]}`. Install it there, then restart the kernel."
    elif port_was_taken(evidence):
        advice = "Another program keeps taking the kernel's ports. Restart the kernel to try again."
    crash = f" ({evidence.signal})" if evidence.signal else ""
    summary = f"The kernel {spec} failed to start{crash}" + (f": {error}" if error else ".")
    return Diagnosis(Cause.FAILED_TO_START, Certainty.CONFIRMED, summary, advice)


def port_was_taken(evidence: Evidence) -> bool:
    return not evidence.was_ready and bool(_PORT_TAKEN.search(evidence.last_stderr))


def _blames(stderr: str, file: str) -> bool:
    module = re.split(r"[/\\]", file)[-1].removesuffix(".py")
    return file in stderr or f"'{module}'" in stderr
