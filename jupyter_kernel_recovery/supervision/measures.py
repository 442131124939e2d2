"""What the memory guard does to a kernel. It signals only that, and what its cell has started."""

import asyncio
import os
import signal
import time

from ..agents.python.inkernel.layout import STOP_SIGNAL
from ..core import explain
from ..host import processes
from .vitals import Vitals

#: Seconds between the signals that repeat an order to stop, until it is obeyed.
_REMINDERS = (0.02, 0.05, 0.1, 0.25, 0.5, 1, 2)


def watch_steps(vitals: Vitals, total: int, limit: int, line: int) -> None:
    """Have the kernel refuse a step of its loop that would take its cgroup over the line."""
    if (link := vitals.generation.link) and vitals.has_agent:
        text = explain.memory_refused(limit, vitals.holder)
        link.send("watch", **_order(vitals, text), total=total, line=line)


async def stop_cell(vitals: Vitals, total: int, limit: int) -> None:
    generation, link, cell = vitals.generation, vitals.generation.link, vitals.cell
    if not (link and link.python and STOP_SIGNAL):
        return await _interrupt(vitals, total, limit)
    stops = link.stops
    link.send("stop", **_order(vitals, explain.memory_stop(total, limit, vitals.holder)))
    _signal(vitals, STOP_SIGNAL)
    _interrupt_workers(vitals)
    # A signal can miss, and a cell that has lost its workers would then wait for ever.
    for wait in _REMINDERS:
        await asyncio.sleep(wait)
        generation.catch_up()
        if vitals.cell != cell or link.stops > stops:
            break
        _signal(vitals, STOP_SIGNAL)


def kill(vitals: Vitals) -> None:
    """Its workers hold memory too, and a grace would let them take the rest."""
    _interrupt_workers(vitals)
    vitals.generation.killed_by_guard = True
    vitals.generation.signal_interpreter(processes.KILL)


async def _interrupt(vitals: Vitals, total: int, limit: int) -> None:
    """Stock's interrupt goes to the whole process group, with the jobs of earlier cells in it."""
    generation = vitals.generation
    if request := vitals.relay.ledger.current_cell:
        vitals.relay.note(request, explain.memory_interrupt(total, limit, vitals.holder))
    if generation.interrupts_by_signal and os.name != "nt":
        _signal(vitals, signal.SIGINT)
        _interrupt_workers(vitals)
    else:
        vitals.signalled = (signal.SIGINT, time.monotonic())
        await generation.interrupt()


def _order(vitals: Vitals, text: str) -> dict[str, object]:
    request = vitals.relay.ledger.current_cell
    msg_id = request.sent.msg_id if request and request.started else None
    return {"msg_id": msg_id, "text": text, "name_largest": vitals.holder is None}


def _signal(vitals: Vitals, number: int) -> None:
    vitals.signalled = (number, time.monotonic())
    vitals.generation.signal_interpreter(number)


def _interrupt_workers(vitals: Vitals) -> None:
    """Only those that grow. An idle one may be a job that an earlier cell had queued."""
    generation = vitals.generation
    family, interpreter, probe = generation.family, generation.interpreter, generation.probe
    if family and interpreter and probe and vitals.cell_began:
        young = family.started_since(vitals.cell_began, interpreter)
        workers = (p for p in young if p.pid in probe.growers and family.is_attached(p))
        processes.send_signal(workers, signal.SIGINT)
