"""Picks the lines that matter from what a process wrote before it ended."""

import itertools
import re
from dataclasses import dataclass

from .text import one_line

#: Counts of lines, and the characters of one.
_SEARCHED, _LONGEST_MESSAGE, _MOST_LINES, _LAST_LINES, _LONGEST = 300, 25, 6, 3, 240

#: How a runtime begins its report of a fatal error, which goes on for some lines.
_REPORT = re.compile(
    r"' (\(\d+\) )?(panicked at|has overflowed its stack)|fatal runtime error"  # Rust
    r"|\*\*\* caught (segfault|bus error|illegal)"  # R
    r"|A fatal error has been detected by the Java|insufficient memory for the Java"
    r"|signal \(?\d+( \(-?\d+\))?(\.\d+)?\)?: [A-Z]|^ERROR: LoadError"  # Julia
    r"|terminate called|terminating (due to|with) uncaught exception"  # C++
    r"|Fatal Python error|stack smashing detected|OMP: Error|^(panic|fatal error): "
    r"|heap out of memory|JavaScript out of memory|memory allocation of \d+ bytes failed"
    r"|std::bad_alloc|Caught signal number \d"
)
#: The same for an error that a program may well survive, so only its last one counts.
_ERROR = re.compile(r"^Error( in .*| ?:.*| occurred during .*)$|^Exception in thread \"|^ERROR: ")
_TRACEBACK = "Traceback (most recent call last):"
ALARMING = re.compile(
    r"error|fatal|fail|cannot|can't|could not|couldn't|unable|abort|invalid|corrupt|assert"
    r"|illegal|not found|no such|denied|too many",
    re.IGNORECASE,
)
_NOISE = re.compile(
    r"^\W*$|RUST_BACKTRACE|^stack backtrace:|^Execution halted|^Calls: |^Possible actions:"
    r"|^\d: (abort \(with core|normal R exit|exit R )|^Selection:|R is aborting now"
    r"|^# (JRE version|Java VM|No core dump|Core dump will|An error report file)"
    r"|^# +(If you would like to submit|https?://)|^<no Python frame>|^Python runtime state"
    r"|IPKernelApp\] WARNING|^0\.00s - |^To (exit: use|connect another client)"
    r"|^NOTE: When using the `ipython kernel`|^To read more about this|^--existing "
    r"|^(Current t|T)hread 0x\w+ .*most recent call first|^Extension modules: "
)


@dataclass(frozen=True)
class LastWords:
    lines: tuple[str, ...] = ()
    #: They are a runtime's own report of a fatal error.
    are_fatal: bool = False
    #: With what came just before, which may name the limit or the library.
    context: str = ""

    @property
    def text(self) -> str:
        return one_line(" ".join(self.lines), 700)


def last_words(*streams: str) -> LastWords:
    """Of several streams, the first that holds a reason. Failing that, the end of each."""
    written = [lines for lines in map(_lines, streams) if lines]
    context = "\n".join(line for lines in written for line in lines[-2 * _MOST_LINES :])
    for find in (_report, _error, _alarming_end):
        if found := next(filter(None, map(find, written)), None):
            return LastWords(_tidy(found), find is _report, "\n".join([*found, context]))
    ends = [line for lines in written for line in lines[-_LAST_LINES:]]
    return LastWords(_tidy(ends), False, context)


def _lines(text: str) -> list[str]:
    lines = (line[: 8 * _LONGEST].rstrip() for line in text.splitlines()[-_SEARCHED:])
    return [line for line in lines if not _NOISE.search(line.strip())]


def _report(lines: list[str]) -> list[str]:
    start = next((n for n, line in enumerate(lines) if _REPORT.search(line)), None)
    return [] if start is None else lines[start : start + _MOST_LINES]


def _error(lines: list[str]) -> list[str]:
    for start, line in reversed(list(enumerate(lines))):
        if line.endswith(_TRACEBACK):
            rest = itertools.dropwhile(lambda later: later[0].isspace(), lines[start + 1 :])
            return _ends(list(rest))
        if _ERROR.search(line):
            return _ends(lines[start:])
    return []


def _ends(lines: list[str]) -> list[str]:
    """A long message tends to say what failed first, and why last. Past that, it was survived."""
    if sum(not line[0].isspace() for line in lines) > _LONGEST_MESSAGE:
        return []
    return [*lines[:_LAST_LINES], *lines[_LAST_LINES:][-_LAST_LINES:]]


def _alarming_end(lines: list[str]) -> list[str]:
    end = lines[-_MOST_LINES:]
    start = next((n for n, line in enumerate(end) if ALARMING.search(line)), None)
    return [] if start is None else end[start:]


def _tidy(lines: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(one_line(line.lstrip("# "), _LONGEST) for line in lines))
