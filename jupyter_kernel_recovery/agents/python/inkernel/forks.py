"""The kernel's side of its forks: it makes them, dismisses them and reaps them."""

from __future__ import annotations

import contextlib
import os
import signal
from dataclasses import dataclass
from typing import Any, Callable

from . import fork, holder
from .boards import Gauge, Slot
from .holder import Elder, Holder, Terms
from .procfs import read_stat
from .protocol import Cgroup
from .saver import Harms
from .worker import Job
from .writer import KILLED, Writer


@dataclass(frozen=True)
class Outcome:
    #: A newer fork took its place, or it gave way to a cell. Either way another will follow.
    was_replaced: bool
    error: str | None
    #: Seconds that it kept cells waiting: in all, and that no other fork has counted.
    cost: float
    charged: float
    found: Harms


@dataclass
class _Fork:
    process: Elder
    terms: Terms
    slot: Slot
    on_end: Callable[[Outcome], None]
    is_wanted: bool
    is_dismissed: bool = False


class Forks:
    """For one thread at a time. `reap` has to be called often for as long as there are any."""

    def __init__(self, forker: fork.Forker, gauge: Gauge) -> None:
        self._forker, self.gauge = forker, gauge
        self._forks: list[_Fork] = []

    def __bool__(self) -> bool:
        return bool(self._forks)

    @property
    def has_partial(self) -> bool:
        return any(one.terms.is_partial for one in self._forks)

    def start(
        self,
        job: Job,
        harms: Harms,
        terms: Terms,
        cgroup: Cgroup | None,
        *,
        announce: Callable[[int], None],
        on_end: Callable[[Outcome], None],
        is_wanted: bool = False,
    ) -> None:
        """`announce` tells the server the pid. One that `is_wanted` is never dismissed."""
        self.reap()
        writer = Writer(self._forker, job, harms, cgroup)
        held = Holder(writer, terms, [one.process for one in self._forks], self.gauge, cgroup)
        try:
            pid = self._forker.fork_detached(
                held.run,
                before=job.steps_before,
                first=holder.first_steps(),
                then=[holder.doze(), *job.steps_after],
                audit_hook=writer.audit.hook,
            )
        except OSError as error:
            raise fork.Refused(error) from None
        with contextlib.suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "wb", 0) as file:
            file.write(b"1000")
        stat, older = read_stat(pid), self._forks
        process = Elder(pid, stat.started if stat else 0)
        self._forks = [*older, _Fork(process, terms, held.slot, on_end, is_wanted)]
        self.gauge.pages, self.gauge.newest = job.pages, pid
        announce(pid)
        held.slot.is_known = True
        for one in older if not terms.is_partial else ():
            self._dismiss(one)

    def reap(self) -> None:
        for one in self._forks:
            try:
                ended = fork.wait(one.process.pid, block=False)
            except ChildProcessError:
                ended = (signal.SIGKILL, 0)
            if ended:
                self._forks = [other for other in self._forks if other is not one]
                one.on_end(_outcome(one, ended[0]))

    def _dismiss(self, one: _Fork) -> None:
        if not (one.is_wanted or one.is_dismissed):
            one.is_dismissed = True
            os.kill(one.process.pid, signal.SIGKILL if one.terms.is_partial else holder.DISMISS)


def _outcome(one: _Fork, status: int) -> Outcome:
    said: dict[str, Any] = one.slot.outcome() or {}
    by_us = one.terms.is_partial or os.WTERMSIG(status) == holder.DISMISS
    found = Harms(said.get("variables", {}), said.get("classes", {}), said.get("premature", False))
    was_replaced = one.is_dismissed and by_us and not said
    return Outcome(was_replaced, said.get("error", KILLED), one.slot.cost, one.slot.charged, found)
