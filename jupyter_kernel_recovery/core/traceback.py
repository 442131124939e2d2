"""Reading the dump that Python's faulthandler writes as a process crashes."""

import re
from collections.abc import Callable, Sequence

from .evidence import Frame
from .text import one_line

#: Since Python 3.14, a "Current thread's C stack trace" follows, which has no Python frames.
_CURRENT = "Current thread 0x"
_FRAME = re.compile(r'  File "(.*)", line (\d{1,9}) in (.*)')
_CELL_FILE = re.compile(r"ipykernel_\d+[/\\]\d+\.py$|^<ipython-input-")
_LIBRARY = re.compile(r"(?:(?:site|dist)-packages|python3\.\d+(?![/\\](?:site|dist)-))[/\\](\w+)")
_SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating": "SIGFPE",
}
_FAULT = re.compile(f"Fatal Python error: ({'|'.join(_SIGNALS)})")


def fault_signal(dump: str) -> str | None:
    """The first one. Any later one came while the handler was at work."""
    match = _FAULT.search(dump)
    return _SIGNALS[match[1]] if match else None


def read_frames(dump: str, source_of: Callable[[str, int], str]) -> tuple[Frame, ...]:
    """The crashing thread's frames, outermost first, without the kernel's own machinery."""
    threads = dump.split("\n\n")
    # A crash in a native thread has no Python stack; then the thread that ran a cell says most.
    chosen = [t for t in threads if _CURRENT in t] or [t for t in threads if "run_code" in t]
    frames = []
    for line in chosen[-1].splitlines() if chosen else ():
        if match := _FRAME.fullmatch(line):
            file, number, function = match[1], int(match[2]), match[3]
            if function == "run_code" and file.endswith("interactiveshell.py"):
                break
            in_cell = bool(_CELL_FILE.search(file))
            frames.append(Frame(file, number, function, one_line(source_of(file, number)), in_cell))
    return tuple(reversed(frames))


def render(frames: Sequence[Frame]) -> str | None:
    lines = []
    for frame in frames:
        place = "Cell" if frame.in_cell else f'File "{frame.file}"'
        lines.append(f"  {place}, line {frame.line}, in {frame.function}")
        if frame.source:
            lines.append(f"    {frame.source}")
    return "\n".join(["Traceback (most recent call last):", *lines]) if lines else None


def running_library(frames: Sequence[Frame]) -> str | None:
    """The package that the innermost frame belongs to, or that an import was loading."""
    for frame in reversed(frames):
        if frame.in_cell:
            return None
        if match := _LIBRARY.search(frame.file):
            return None if match[1] in ("ipykernel", "IPython") else match[1]
    return None
