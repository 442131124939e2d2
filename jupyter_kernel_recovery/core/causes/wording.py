"""Phrases and facts that several rules share."""

from ..enums import Certainty
from ..evidence import Evidence
from ..sizes import format_share
from ..text import one_line

USE_LESS_MEMORY = (
    "Load less data at once, delete variables that you no longer need, or ask for a larger server."
)

CRASHES = {
    "SIGSEGV": "it used memory that it must not touch",
    "SIGABRT": "native code gave up and aborted",
    "SIGBUS": "it touched mapped memory with nothing behind it",
    "SIGILL": "it met an instruction that this processor cannot run",
    "SIGFPE": "native code made an arithmetic error",
    "SIGTRAP": "native code hit a trap",
    "SIGSYS": "it made a system call that is not allowed here",
}


def status_facts(evidence: Evidence) -> list[str]:
    status = evidence.status
    ended = "The kernel's launcher" if evidence.launcher_died else "The process"
    facts = []
    if status.signal and not status.inferred:
        facts.append(f"{ended} was ended by {status.signal}.")
    if status.exit_code is not None:
        code = f"{status.exit_code:#X}" if status.exit_code > 0xFFFF else status.exit_code
        meaning = f", which is how a shell reports {status.signal}" if status.inferred else ""
        facts.append(f"The exit code was {code}{meaning}.")
    if status.signal and evidence.signal != status.signal:
        facts.append(
            f"{evidence.signal} came first. {status.signal} followed while Python wrote the "
            "traceback, so that may be missing."
        )
    if evidence.memory:
        facts.append(f"The last memory reading was {share(evidence)}.")
    return facts


def share(evidence: Evidence) -> str:
    memory = evidence.memory
    return format_share(memory.used_bytes, memory.limit_bytes) if memory else ""


def held(evidence: Evidence) -> str:
    return f" At the last reading it held {share(evidence)}." if evidence.memory else ""


def signal_certainty(evidence: Evidence) -> Certainty:
    return Certainty.LIKELY if evidence.status.inferred else Certainty.CONFIRMED


def quoting(evidence: Evidence) -> str:
    return f" Its last words: {evidence.said.text}" if evidence.said.lines else ""


def written(evidence: Evidence) -> tuple[str, ...]:
    return tuple(f"It wrote: {line}" for line in evidence.said.lines)


def place(evidence: Evidence) -> str:
    frame = next((frame for frame in reversed(evidence.frames) if frame.in_cell), None)
    if frame is None:
        return ""
    inside = "" if frame.function == "<module>" else f", in {one_line(frame.function)}()"
    return f" at line {frame.line} of a cell{inside}"


def who(evidence: Evidence) -> str:
    return evidence.worker or ("The kernel's launcher" if evidence.launcher_died else "The kernel")
