"""The deaths of one generation's workers, and whether its running cell has moved since."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import psutil

from ..agents.protocol import WorkerEnded
from ..core.causes.diagnosis import Diagnosis
from ..core.classify import classify
from ..core.evidence import Evidence
from ..core.status import read_status
from ..core.traceback import frames_of
from ..core.trouble import NO_PROGRESS, Death
from ..host.probe import shm_is_full
from ..host.processes import Moment
from ..host.system import HOST
from ..tasks import now
from .examination import last_sent
from .generation import Generation

_REMEMBERED = 64
#: The share of one core that a kernel and its workers may use, and still be at a standstill.
_IDLE_SHARE = 0.05
#: So many of a pool's workers that fail between two looks are failing as they start.
_CHURN = 5


@dataclass(frozen=True)
class Mark:
    """How far a cell had got."""

    cell: object
    at: float
    cpu_seconds: float
    outputs: int


class Workers:
    def __init__(self, generation: Generation) -> None:
        self._generation = generation
        #: By pid, with the cell that was running.
        self._deaths: dict[int, tuple[Death, object]] = {}
        self._zombies: set[psutil.Process] = set()
        self._mark: Mark | None = None

    def note(self, ended: WorkerEnded) -> None:
        self._add(Death(ended.pid, read_status(ended.code), now(), ended.in_pool, ended.is_spawned))

    def note_zombies(self) -> None:
        probe, began = self._generation.process.probe, self._generation.readings.cell_began
        zombies = probe.zombies if probe else {}
        for process in zombies.keys() - self._zombies:
            with contextlib.suppress(psutil.Error):
                is_cells = began is not None and Moment.start_of(process) > began
                if zombies[process] and process.pid not in self._deaths:
                    status = read_status(zombies[process])
                    self._add(Death(process.pid, status, now(), is_unnoticed=is_cells))
        self._zombies = set(zombies)

    def suspects(self) -> list[Death]:
        """Those that the running cell might be waiting for."""
        cell, unreaped = self._generation.readings.cell, {p.pid for p in self._zombies}
        return [
            replace(
                death,
                in_this_cell=during is cell,
                is_unnoticed=death.is_unnoticed and death.pid in unreaped,
            )
            for death, during in (self._deaths.values() if cell else ())
            if death.in_pool or during is cell
        ]

    @property
    def is_due(self) -> bool:
        mark = self._mark
        is_stale = mark is None or mark.cell is not self._generation.readings.cell
        return is_stale or now() - (mark.at if mark else 0) >= NO_PROGRESS

    def has_stood_still(self, mark: Mark) -> bool:
        """Since the last call."""
        before, self._mark = self._mark, mark
        if before is None or before.cell is not mark.cell:
            return False
        fresh = [death for death, _ in self._deaths.values() if death.at > before.at]
        if sum(death.in_pool and death.status.exit_code == 1 for death in fresh) >= _CHURN:
            return True
        is_idle = mark.cpu_seconds - before.cpu_seconds < _IDLE_SHARE * (mark.at - before.at)
        return is_idle and mark.outputs == before.outputs

    def examine(self, deaths: Sequence[Death]) -> list[tuple[Death, Diagnosis]]:
        """Blocks."""
        agent, probe = self._generation.agent, self._generation.process.probe
        examined, signals = [], agent.sent_signals()
        for death in deaths:
            ended = time.time() - (time.monotonic() - death.at)
            sent = last_sent(signals, death.pid, death.status, ended)
            kills, host_kills = probe.oom_kills_around(death.at) if probe else (None, None)
            evidence = Evidence(
                death.status,
                worker=f"A worker process (pid {death.pid})",
                is_spawned=death.is_spawned,
                kills_look_like_exits=HOST.kills_look_like_exits,
                own_signal=sent is not None,
                frames=frames_of(sent.calls, lambda *_: "") if sent else (),
                oom_kills=kills,
                host_oom_kills=host_kills,
                shm_full=shm_is_full(),
            )
            # A worker that kills itself has not been dismissed.
            is_meant = sent is not None and not sent.calls
            examined.append((replace(death, is_meant=is_meant), classify(evidence)))
        return examined

    def _add(self, death: Death) -> None:
        self._deaths[death.pid] = death, self._generation.readings.cell
        if len(self._deaths) > _REMEMBERED:
            del self._deaths[next(iter(self._deaths))]
