"""From evidence to a diagnosis: the cause, how sure we are, and what to do."""

import re
import sys
from dataclasses import dataclass, replace

from .enums import Cause, Certainty
from .evidence import Evidence
from .explain import held_elsewhere
from .incident import MemoryUse
from .sizes import format_share
from .text import one_line
from .traceback import running_library

USE_LESS_MEMORY = (
    "Load less data at once, delete variables that you no longer need, or ask for a larger server."
)

_CRASHES = {
    "SIGSEGV": "it used memory that it must not touch",
    "SIGABRT": "native code gave up and aborted",
    "SIGBUS": "it touched mapped memory with nothing behind it",
    "SIGILL": "it met an instruction that this processor cannot run",
    "SIGFPE": "native code made an arithmetic error",
    "SIGTRAP": "native code hit a trap",
    "SIGSYS": "it made a system call that is not allowed here",
}
_ALLOCATION_FAILED = (
    r"std::bad_alloc|memory allocation of \d+ bytes failed|[Cc]annot allocate memory"
    r"|Memory allocation (still )?failed|heap out of memory|JavaScript out of memory"
)
#: Last words that runtimes print as they end a process, and the advice for each.
_FATAL_WORDS = (
    (_ALLOCATION_FAILED, f"It asked for more memory than it could get. {USE_LESS_MEMORY}"),
    (
        r"OMP: Error #15",
        "Two OpenMP runtimes were loaded at once, usually by libraries from different sources. "
        "Reinstall those libraries from one source (all pip or all conda) in a fresh environment.",
    ),
    (r"Fatal Python error|terminate called|' (\(\d+\) )?panicked at|fatal runtime error", ""),
    (r"\*\*\* caught (segfault|bus error|illegal)|stack smashing detected|OMP: Error", ""),
)
_PORT_TAKEN = re.compile(r"Address (already )?in use|EADDRINUSE|AddrInUse", re.IGNORECASE)


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    certainty: Certainty
    summary: str
    advice: str
    evidence: tuple[str, ...] = ()


UNKNOWN = Diagnosis(
    Cause.UNKNOWN,
    Certainty.UNKNOWN,
    "The kernel ended, and its host gave no reason.",
    "Look at the kernel's last output in the details, and at the logs of its host.",
)


def classify(evidence: Evidence) -> Diagnosis:
    """The first rule that fits wins, so the strongest evidence comes first."""
    rules = (_ours, _cpu_or_file_limit, _out_of_memory, _failed_start, _crash, _kill, _quit)
    found = next(filter(None, (rule(evidence) for rule in rules)), UNKNOWN)
    if found.cause is Cause.OUT_OF_MEMORY and evidence.holder:
        found = replace(found, advice=held_elsewhere(evidence.holder))
    return replace(found, evidence=(*_status_facts(evidence), *found.evidence))


def classify_lost_server(memory: MemoryUse | None, *, near_limit: bool) -> Diagnosis:
    """All that is left of a dead server is its last record of each kernel."""
    evidence = Evidence(memory=memory)
    facts: tuple[str, ...] = (
        "The server's records were left behind, with no sign of a clean stop.",
    )
    facts += tuple(_status_facts(evidence))
    if near_limit:
        summary = "The whole server was lost, probably out of memory." + _held(evidence)
        return Diagnosis(Cause.SERVER_LOST, Certainty.LIKELY, summary, USE_LESS_MEMORY, facts)
    return Diagnosis(
        Cause.SERVER_LOST,
        Certainty.CONFIRMED,
        "The whole server ended without warning, and the kernel with it.",
        "It may have been killed or evicted, or its machine may have stopped. If it happens "
        "again, ask whoever runs this server.",
        facts,
    )


def port_was_taken(evidence: Evidence) -> bool:
    return not evidence.was_ready and bool(_PORT_TAKEN.search(evidence.last_stderr))


def _status_facts(evidence: Evidence) -> list[str]:
    status = evidence.status
    who = "The kernel's launcher" if evidence.launcher_died else "The process"
    facts = []
    if status.signal and not status.inferred:
        facts.append(f"{who} was ended by {status.signal}.")
    if status.exit_code is not None:
        code = f"{status.exit_code:#X}" if status.exit_code > 0xFFFF else status.exit_code
        meaning = f", which is how a shell reports {status.signal}" if status.inferred else ""
        facts.append(f"The exit code was {code}{meaning}.")
    if evidence.signal != status.signal:
        facts.append(
            f"{evidence.signal} came first. {status.signal} followed while Python wrote the "
            "traceback, so that may be missing."
        )
    if evidence.memory:
        facts.append(f"The last memory reading was {_share(evidence)}.")
    return facts


def _share(evidence: Evidence) -> str:
    memory = evidence.memory
    return format_share(memory.used_bytes, memory.limit_bytes) if memory else ""


def _held(evidence: Evidence) -> str:
    return f" At the last reading it held {_share(evidence)}." if evidence.memory else ""


def _signal_certainty(evidence: Evidence) -> Certainty:
    return Certainty.LIKELY if evidence.status.inferred else Certainty.CONFIRMED


def _last_line(text: str) -> str:
    return one_line(next((line for line in reversed(text.splitlines()) if line.strip()), ""))


def _ours(evidence: Evidence) -> Diagnosis | None:
    if evidence.killed_by_guard:
        return Diagnosis(
            Cause.OUT_OF_MEMORY,
            Certainty.CONFIRMED,
            "The kernel was running out of memory and kept growing, so the memory guard killed it."
            + _held(evidence),
            USE_LESS_MEMORY,
            ("The memory guard of jupyter-kernel-recovery sent the signal.",),
        )
    sent, ended_by = evidence.guard_signal, evidence.status.signal
    # Some kernels answer an interrupt by leaving, and some crash on the way out.
    left = sent == "SIGINT" and (ended_by is None or ended_by in _CRASHES)
    if sent and (left or sent == ended_by):
        return Diagnosis(
            Cause.OUT_OF_MEMORY,
            Certainty.LIKELY if left else _signal_certainty(evidence),
            "The kernel was running out of memory, so the memory guard tried to stop its cell, and "
            f"that signal ({sent}) ended the kernel." + _held(evidence),
            USE_LESS_MEMORY,
            ("The memory guard of jupyter-kernel-recovery sent the signal.",),
        )
    if evidence.restore_hung:
        return Diagnosis(
            Cause.KILLED,
            Certainty.CONFIRMED,
            "The kernel hung while it restored a variable, so it was killed and replaced.",
            "Run the cell that made that variable again.",
            ("jupyter-kernel-recovery sent the signal.",),
        )
    return None


def _cpu_or_file_limit(evidence: Evidence) -> Diagnosis | None:
    signal, limit = evidence.status.signal, evidence.cpu_limit
    if signal == "SIGXFSZ":
        return Diagnosis(
            Cause.RESOURCE_LIMIT,
            _signal_certainty(evidence),
            "The kernel tried to write a file larger than its limit allows (SIGXFSZ).",
            "Write smaller files, or ask for a higher file size limit (ulimit -f).",
        )
    # At the hard limit Linux sends SIGKILL. It counts in ticks, so allow it a little slack.
    used = evidence.cpu_seconds
    at_limit = limit is not None and used is not None and used >= limit - max(0.25, limit * 0.01)
    if signal == "SIGXCPU" or (signal == "SIGKILL" and at_limit and not evidence.oom_kills):
        return Diagnosis(
            Cause.RESOURCE_LIMIT,
            _signal_certainty(evidence) if signal == "SIGXCPU" else Certainty.LIKELY,
            f"The kernel used up the processor time that it is allowed ({signal}).",
            "Split the work into shorter runs, or ask for a higher CPU time limit (ulimit -t).",
            (f"It had used {used:.1f} s of CPU time, with a limit of {limit} s.",) * at_limit,
        )
    return None


def _out_of_memory(evidence: Evidence) -> Diagnosis | None:
    signal = evidence.status.signal
    if signal == "SIGKILL" and evidence.oom_kills:
        return Diagnosis(
            Cause.OUT_OF_MEMORY,
            Certainty.CONFIRMED,
            "The kernel ran out of memory and the system killed it." + _held(evidence),
            USE_LESS_MEMORY,
            ("The OOM-kill counter of its cgroup rose as it died.",),
        )
    if signal == "SIGKILL" and evidence.oom_kills is None and evidence.host_oom_kills:
        sign = "The machine's OOM-kill counter rose as it died; that counts every process."
    elif signal in ("SIGKILL", "SIGTERM") and evidence.host_starved:
        sign = "The machine had almost no memory free. earlyoom and systemd-oomd kill then."
    elif signal == "SIGKILL" and evidence.oom_kills is None and evidence.near_limit:
        sign = "It was close to its memory limit, and no OOM-kill counter could be read."
    else:
        return None
    summary = f"The kernel was killed ({signal}), probably because memory ran out."
    return Diagnosis(
        Cause.OUT_OF_MEMORY, Certainty.LIKELY, summary + _held(evidence), USE_LESS_MEMORY, (sign,)
    )


def _failed_start(evidence: Evidence) -> Diagnosis | None:
    if evidence.was_ready or evidence.status.signal in ("SIGKILL", "SIGTERM", "SIGHUP"):
        return None
    spec, program = f"`{one_line(evidence.kernel_name)}`", one_line(evidence.executable)
    stderr = evidence.last_stderr
    error = one_line(evidence.launch_error or "") or _last_line(stderr)
    advice = f"Fix that error in the environment of the kernelspec {spec}, then restart the kernel."
    missing = re.search(r"^(?:(.+): )?No module named '?ipykernel(_launcher)?'?$", stderr, re.M)
    shadow = next((file for file in evidence.shadowing if _blames(stderr, file)), None)
    if evidence.launch_error or evidence.status.exit_code in (126, 127):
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
    elif port_was_taken(evidence):
        advice = "Another program keeps taking the kernel's ports. Restart the kernel to try again."
    summary = f"The kernel {spec} failed to start" + (f": {error}" if error else ".")
    return Diagnosis(Cause.FAILED_TO_START, Certainty.CONFIRMED, summary, advice)


def _blames(stderr: str, file: str) -> bool:
    module = re.split(r"[/\\]", file)[-1].removesuffix(".py")
    return file in stderr or f"'{module}'" in stderr


def _crash(evidence: Evidence) -> Diagnosis | None:
    status = evidence.status
    by_signal = status.signal in _CRASHES
    # A signal from outside, or a clean exit, is not explained by what stderr happens to hold.
    if not by_signal and ((status.signal and not status.inferred) or status.exit_code == 0):
        return None
    signal = evidence.signal if by_signal else evidence.fault_signal
    said, advice = _fatal_words(evidence.last_stderr)
    if not signal and not said:
        return None
    summary = "The kernel crashed"
    if frame := next((f for f in reversed(evidence.frames) if f.in_cell), None):
        inside = "" if frame.function == "<module>" else f", in {one_line(frame.function)}()"
        summary += f" at line {frame.line} of a cell{inside}"
    summary += f": {_CRASHES[signal]} ({signal})." if signal else " with a fatal error."
    sure = evidence.fault_signal or (by_signal and not status.inferred)
    return Diagnosis(
        Cause.CRASHED,
        Certainty.CONFIRMED if sure else Certainty.LIKELY,
        summary + (f" Its last words: {said}" if said else ""),
        _crash_advice(evidence, signal, advice),
        (f"It wrote to stderr: {said}",) if said else (),
    )


def _fatal_words(stderr: str) -> tuple[str, str]:
    lines = stderr.splitlines()[-200:]
    for pattern, advice in _FATAL_WORDS:
        for line in lines:
            if re.search(pattern, line):
                return one_line(line), advice
    return "", ""


def _crash_advice(evidence: Evidence, signal: str | None, from_words: str) -> str:
    library = running_library(evidence.frames)
    running = f"{library} was running at the time. " if library else ""
    if from_words:
        return running + from_words
    if signal == "SIGILL":
        return running + (
            "A binary may have been built for another CPU. Reinstall the library from a build "
            "that is made for this machine."
        )
    if signal == "SIGBUS" and evidence.shm_full:
        return running + (
            "Shared memory (/dev/shm) is nearly full. Use fewer worker processes, or ask for a "
            "larger /dev/shm."
        )
    if signal == "SIGBUS":
        return running + (
            "A memory-mapped file may have been cut short or its disk may be full. Check the "
            "files that the code maps."
        )
    if library in sys.stdlib_module_names:
        return running + "It trusts its arguments, so check what was passed to it."
    return running + (
        "The fault is in compiled code. Check what was passed to it, try updating or "
        f"reinstalling {library or 'the library in use'}, and report the crash to its authors "
        "if it happens again."
    )


def _kill(evidence: Evidence) -> Diagnosis | None:
    signal = evidence.status.signal
    if not signal:
        return None
    who = "The kernel's launcher" if evidence.launcher_died else "The kernel"
    probably = "probably " if evidence.status.inferred else ""
    no_oom = signal == "SIGKILL" and evidence.oom_kills == 0
    return Diagnosis(
        Cause.KILLED,
        _signal_certainty(evidence),
        f"{who} was {probably}killed from outside ({signal}).",
        "A person, a script or the system sent that signal; the sender is not recorded. If it "
        "was not you and it happens again, ask whoever runs this server.",
        ("The OOM-kill counter of its cgroup did not rise.",) * no_oom,
    )


def _quit(evidence: Evidence) -> Diagnosis | None:
    code = evidence.status.exit_code
    if code is None:
        return None
    who = "The kernel's launcher" if evidence.launcher_died else "The kernel"
    said = _last_line(evidence.last_stderr) or _last_line(evidence.last_stdout)
    where = " in a cell" if evidence.in_cell else ""
    advice = "Look for a call such as os._exit(), quit() or exit() in the code or in a library."
    if code == 0:
        advice = "If you meant to quit, all is well. If not, look for a call such as exit()."
    return Diagnosis(
        Cause.QUIT,
        Certainty.CONFIRMED,
        f"{who} quit{where} with exit code {code}." + (f" Its last words: {said}" if said else ""),
        advice,
        (f"It wrote: {said}",) if said else (),
    )
