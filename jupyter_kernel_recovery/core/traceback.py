"""Python's stacks: in the dump that faulthandler writes at a crash, and in a living kernel."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence

from .evidence import Frame
from .stack import Call
from .status import Status
from .text import one_line

#: Given a file and a line.
SourceOf = Callable[[str, int], str]

_MOST_REPEATS = 3
_SERVING = re.compile(r"[/\\](selectors\.py$|(tornado|zmq|asyncio)[/\\])")
_NO_LIBRARIES = ("ipykernel", "IPython", "concurrent", "threading")
_LOOP = re.compile(r"asyncio[/\\](base_)?events\.py$|nest_asyncio\.py$")
#: Since Python 3.14, a "Current thread's C stack trace" follows, which has no Python frames.
_CURRENT = "Current thread 0x"
_FRAME = re.compile(r'  File "(.*)", line (\d{1,9}) in (.*)')
_CELL_FILE = re.compile(r"ipykernel_\d+[/\\]\d+\.py$|^<ipython-input-")
_LIBRARY = re.compile(
    r"(?:(?:site|dist)-packages|(?:python3\.\d+|\\Lib)(?![/\\](?:site|dist)-))[/\\](\w+)"
)
_SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating": "SIGFPE",
}
_FAULT = re.compile(f"Fatal Python error: ({'|'.join(_SIGNALS)})")
_EXCEPTION = "Windows fatal exception: "
_REPORT = re.compile(f"^(?={_EXCEPTION}|Fatal Python error: )", re.MULTILINE)
#: It ends a process with no exception, and so with no dump.
_FAIL_FAST = 0xC0000409


def of_the_death(dump: str, status: Status) -> str:
    """On Windows, faulthandler also reports exceptions that are then handled, as ctypes does."""
    reports = _REPORT.split(dump)
    fatal = [report for report in reports if not report.startswith(_EXCEPTION)]
    raised = [report for report in reports if report.startswith(_EXCEPTION)]
    is_by_exception = status.signal and (status.exit_code or 0) > 0xFFFF
    return "".join(raised[-1:] * bool(is_by_exception and status.exit_code != _FAIL_FAST) + fatal)


def fault_signal(dump: str) -> str | None:
    """The first one. Any later one came while the handler was at work."""
    match = _FAULT.search(dump)
    return _SIGNALS[match[1]] if match else None


def read_frames(dump: str, source_of: SourceOf) -> tuple[Frame, ...]:
    """The crashing thread's frames, outermost first, without the kernel's own machinery."""
    threads = dump.split("\n\n")
    # A crash in a native thread has no Python stack; then the thread that ran a cell says most.
    chosen = [t for t in threads if _CURRENT in t] or [t for t in threads if "run_code" in t]
    matches = filter(None, map(_FRAME.fullmatch, chosen[-1].splitlines() if chosen else ()))
    return frames_of([(match[1], int(match[2]), match[3]) for match in matches], source_of)


def frames_of(calls: Sequence[Call], source_of: SourceOf) -> tuple[Frame, ...]:
    """From calls that come innermost first."""
    frames = []
    for file, number, function in itertools.takewhile(lambda call: not _runs_cell(call), calls):
        in_cell = bool(_CELL_FILE.search(file))
        frames.append(Frame(file, number, function, one_line(source_of(file, number)), in_cell))
    return tuple(reversed(frames))


def telling_thread(
    threads: Sequence[Sequence[Call]], *, gil_is_held: bool
) -> tuple[int, Sequence[Call]]:
    """Which one says most of a living kernel, and its calls without the kernel's machinery.

    That is one with a cell; else the main one, which is first, if it is at work; else, if the GIL
    is held, one that is in code from a cell.
    """
    for index, calls in enumerate(threads):
        if any(map(_runs_cell, calls)):
            return index, calls
    task = list(
        itertools.takewhile(lambda c: not _LOOP.search(c[0]), threads[0] if threads else ())
    )
    if any(not _SERVING.search(call[0]) for call in task):
        return 0, task
    for index, calls in enumerate(threads if gil_is_held else ()):
        if own := [depth for depth, call in enumerate(calls) if _CELL_FILE.search(call[0])]:
            return index, calls[: own[-1] + 1]
    return 0, ()


def is_users_thread(calls: Sequence[Call]) -> bool:
    """It is in code from a cell, or is a Timer."""
    ours = [function for file, _, function in calls if file.endswith("threading.py")]
    is_timer = len(ours) == len(calls) and {"run", "wait"} <= set(ours)
    return is_timer or any(_CELL_FILE.search(call[0]) for call in calls)


def _runs_cell(call: Call) -> bool:
    return call[2] == "run_code" and call[0].endswith("interactiveshell.py")


def render(frames: Sequence[Frame]) -> str | None:
    lines, shown = [], Counter[Frame]()
    for frame in frames:
        shown[frame] += 1
        if shown[frame] > _MOST_REPEATS:
            continue
        place = "Cell" if frame.in_cell else f'File "{frame.file}"'
        lines.append(f"  {place}, line {frame.line}, in {frame.function}")
        if frame.source:
            lines.append(f"    {frame.source}")
    if left_out := sum(max(0, count - _MOST_REPEATS) for count in shown.values()):
        lines.append(f"  [{left_out} more calls that repeat these are left out]")
    return "\n".join(["Traceback (most recent call last):", *lines]) if lines else None


def running_library(frames: Sequence[Frame]) -> str | None:
    """The package that the innermost frame belongs to, or that an import was loading."""
    for frame in reversed(frames):
        if frame.in_cell:
            return None
        if match := _LIBRARY.search(frame.file):
            return None if match[1] in _NO_LIBRARIES else match[1]
    return None
