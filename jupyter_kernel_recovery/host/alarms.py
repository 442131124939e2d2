"""A cgroup's own notifications: that memory is close to its limit, or that a kill is coming."""

import asyncio
import contextlib
import os
import select
from collections.abc import Callable

from ..core.pressure import critical_line, stop_line, watch_line
from .cgroup import Limit


class Alarm:
    """Where the files are read-only, as in many containers, it never rings. Sampling goes on."""

    def __init__(self, limit: Limit, ring: Callable[[], None]) -> None:
        self._open = contextlib.ExitStack()
        self._ring = ring
        with contextlib.suppress(OSError, AttributeError):
            (self._listen_v1 if limit.version == 1 else self._listen_v2)(limit)

    def close(self) -> None:
        self._open.close()

    def _listen_v1(self, limit: Limit) -> None:
        event = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._open.callback(os.close, event)
        self._read(event, lambda: os.eventfd_read(event))
        lines = (line(limit.memory) for line in (watch_line, critical_line, stop_line))
        wanted = [("memory.oom_control", ""), *(("memory.usage_in_bytes", line) for line in lines)]
        for name, threshold in wanted:
            with open(limit.folder / name, "rb") as watched:
                request = f"{event} {watched.fileno()} {threshold}".strip()
                (limit.folder / "cgroup.event_control").write_text(request)

    def _listen_v2(self, limit: Limit) -> None:
        events = self._open.enter_context(open(limit.folder / "memory.events", "rb", 0))  # noqa: SIM115
        poller = self._open.enter_context(select.epoll())
        poller.register(events, select.EPOLLPRI | select.EPOLLET)
        self._read(poller.fileno(), lambda: (poller.poll(0), os.pread(events.fileno(), 4096, 0)))

    def _read(self, descriptor: int, clear: Callable[[], object]) -> None:
        def readable() -> None:
            with contextlib.suppress(OSError):
                clear()
            self._ring()

        loop = asyncio.get_running_loop()
        loop.add_reader(descriptor, readable)
        self._open.callback(loop.remove_reader, descriptor)
