"""Tells the server what it needs in order to explain a hang, or an end that leaves no dump."""

from __future__ import annotations

import atexit
import sys
import threading
from typing import Any, Callable

from . import calls, protocol
from .reasons import describe
from .workers import Workers


class Witness:
    def __init__(self, shell: Any, send: Callable[[protocol.Report], None]) -> None:
        self._shell, self._send = shell, send
        self._workers = Workers(lambda *ended: send(protocol.WorkerEnded(*ended)))
        atexit.register(self._at_exit)

    def report_calls(self) -> None:
        tops = calls.tops()
        main = threading.main_thread().native_id
        threads: list[Any] = [[thread, calls.outline(top)] for thread, top in tops.items()]
        # The kernel has no loop until it has started.
        if loop := getattr(self._shell.kernel, "io_loop", None):
            threads += [[main, stack] for stack in calls.awaiting(loop.asyncio_loop)]
        self._send(protocol.Calls(threads, self._workers.awaited(tops.values())))

    def report_no_reply(self, msg_id: str, error: Exception) -> None:
        """ipykernel has raised between the end of a cell and its reply."""
        for name in ("stdout", "stderr"):
            if problem := _problem_with(getattr(sys, name)):
                own = f"_{name}"
                is_kept = getattr(self._shell.kernel, own, None) is not None
                repair = f"import sys; sys.{name} = get_ipython().kernel.{own}" if is_kept else None
                return self._send(protocol.NoReply(msg_id, f"`sys.{name}` {problem}", repair))
        return self._send(protocol.NoReply(msg_id, f"its own code raised {describe(error)}", None))

    def _at_exit(self) -> None:
        if hasattr(self._shell.kernel, "io_loop") and not self._shell.exit_now:
            self._send(protocol.LoopStopped())


def _problem_with(stream: Any) -> str | None:
    try:
        if stream is not None:
            stream.flush()
    except Exception as error:
        is_closed = getattr(stream, "closed", False) is True
        return "is a closed file" if is_closed else f"cannot be flushed ({describe(error)})"
    return None
