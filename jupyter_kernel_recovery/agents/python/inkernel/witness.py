"""Tells the server what it needs in order to explain a hang, or an end that leaves no dump."""

from __future__ import annotations

import atexit
import sys
import threading
from typing import Any

from . import calls, protocol
from .channel import Channel
from .reasons import describe
from .workers import Workers


class Witness:
    def __init__(self, shell: Any, channel: Channel) -> None:
        self._shell, self._send, self._flush = shell, channel.send, channel.flush
        self._workers = Workers(channel.send)
        atexit.register(self._at_exit)

    def report_calls(self) -> None:
        tops = calls.tops()
        main = threading.main_thread().native_id
        threads: list[Any] = [[thread, calls.outline(top)] for thread, top in tops.items()]
        # The kernel has no loop until it has started.
        if loop := getattr(self._shell.kernel, "io_loop", None):
            threads += [[main, stack] for stack in calls.awaiting(loop.asyncio_loop)]
        surely, maybe = self._workers.awaited(tops.values())
        self._send(protocol.Calls(threads, surely, maybe, self._workers.running()))

    def report_no_reply(self, msg_id: str, error: Exception) -> None:
        """ipykernel has raised between the end of a cell and its reply."""
        for name in ("stdout", "stderr"):
            own = getattr(self._shell.kernel, f"_{name}", None)
            problem = _problem_with(getattr(sys, name)) if hasattr(sys, name) else "was deleted"
            # Without the name, the kernel could not even take the cell that repairs it.
            vars(sys).setdefault(name, own)
            if problem:
                code = f"import sys; sys.{name} = get_ipython().kernel._{name}"
                repair = code if own is not None and not _problem_with(own) else None
                return self._send(protocol.NoReply(msg_id, f"`sys.{name}` {problem}", repair))
        return self._send(protocol.NoReply(msg_id, f"its own code raised {describe(error)}", None))

    def _at_exit(self) -> None:
        if hasattr(self._shell.kernel, "io_loop") and not self._shell.exit_now:
            self._send(protocol.LoopStopped())
            self._flush()


def _problem_with(stream: Any) -> str | None:
    try:
        if stream is not None:
            stream.flush()
    except Exception as error:
        is_closed = getattr(stream, "closed", False) is True
        return "is a closed file" if is_closed else f"cannot be flushed ({describe(error)})"
    return None
