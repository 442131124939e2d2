"""Errors of our own at optional edges: each is logged once, and never reaches a kernel."""

import contextlib
import logging
import re
import traceback
from collections.abc import Iterator

_FRAME = re.compile(r'^ +File "(.*)", line (\d+)', re.MULTILINE)
_EXCEPTION = re.compile(r"^[\w.]+(?=:|$)", re.MULTILINE)


class ErrorLog:
    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._seen: set[object] = set()

    def report(self, doing: str, details: str) -> None:
        """Errors are the same if their tracebacks have one type, and end in the same places."""
        frames = _FRAME.findall(details)
        ours = [frame for frame in frames if "jupyter_kernel_recovery" in frame[0]]
        after_frames = _FRAME.split(details)[-1]
        fault = (doing, *frames[-1:], *ours[-1:], *_EXCEPTION.findall(after_frames)[:1])
        if fault not in self._seen:
            self._seen.add(fault)
            self._log.error("jupyter_kernel_recovery failed while %s:\n%s", doing, details)

    def report_current(self, doing: str) -> None:
        self.report(doing, traceback.format_exc())

    def warn(self, topic: str, words: str) -> None:
        """Once, of something that is wrong with the host."""
        if topic not in self._seen:
            self._seen.add(topic)
            self._log.warning("jupyter_kernel_recovery: %s", words)

    def tell(self, words: str) -> None:
        self._log.warning("%s", words)

    @contextlib.contextmanager
    def contained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except Exception:
            self.report_current(doing)
