"""What the memory guard does to a kernel. It signals only that, and what its cell has started."""

import asyncio
import signal

from ..agents.protocol import StopCell, WatchSteps
from ..core import explain
from ..core.ledger import CellStatus
from ..host import processes
from ..host.system import HOST
from .readings import KernelReadings

#: Seconds between the signals that repeat an order to stop, until it is obeyed.
_REMINDERS = (0.02, 0.05, 0.1, 0.25, 0.5, 1, 2)


def watch_steps(kernel: KernelReadings, total: int, limit: int, line: int) -> None:
    if kernel.agent.stop_signal:
        text = explain.memory_refused(limit, kernel.holder)
        kernel.agent.send(WatchSteps(_running(kernel), text, kernel.holder is None, total, line))


async def stop_cell(kernel: KernelReadings, total: int, limit: int) -> None:
    agent, cell = kernel.agent, kernel.cell
    if not agent.stops_cells:
        return await _interrupt(kernel, total, limit)
    stops, text = agent.stops, explain.memory_stop(total, limit, kernel.holder)
    agent.send(StopCell(_running(kernel), text, kernel.holder is None))
    if not agent.stop_signal:
        return _interrupt_workers(kernel)
    _signal(kernel, agent.stop_signal)
    _interrupt_workers(kernel)
    # A signal can miss, and a cell that has lost its workers would then wait for ever.
    for wait in _REMINDERS:
        await asyncio.sleep(wait)
        agent.catch_up()
        if kernel.cell != cell or agent.stops > stops:
            break
        _signal(kernel, agent.stop_signal)


def cell_has_ended(kernel: KernelReadings) -> bool:
    """Though its reply has not come, as while the kernel saves inline."""
    proof, msg_id = kernel.agent.proof(), _running(kernel)
    return bool(proof and msg_id and proof(msg_id)[0] in (CellStatus.SUCCEEDED, CellStatus.FAILED))


def kill(kernel: KernelReadings) -> None:
    """Its workers hold memory too, and a grace would let them take the rest."""
    _interrupt_workers(kernel)
    kernel.note_kill()
    kernel.process.signal(processes.KILL)


async def _interrupt(kernel: KernelReadings, total: int, limit: int) -> None:
    """Stock's interrupt goes to the whole process group, with the jobs of earlier cells in it."""
    relay, process = kernel.subject.relay, kernel.process
    if request := relay.current_cell:
        relay.note(request, explain.memory_interrupt(total, limit, kernel.holder))
    if process.interrupts_by_signal and HOST.interrupts_by_signal:
        _signal(kernel, signal.SIGINT)
        _interrupt_workers(kernel)
    else:
        kernel.note_signal(signal.SIGINT)
        await process.interrupt()


def _running(kernel: KernelReadings) -> str | None:
    request = kernel.subject.relay.current_cell
    return request.sent.msg_id if request and request.started else None


def _signal(kernel: KernelReadings, number: int) -> None:
    kernel.note_signal(number)
    kernel.process.signal(number)


def _interrupt_workers(kernel: KernelReadings) -> None:
    """Only those that grow. An idle one may be a job that an earlier cell had queued."""
    process = kernel.process
    family, interpreter, probe = process.family, process.interpreter, process.probe
    if family and interpreter and probe and kernel.cell_began:
        young = family.started_since(kernel.cell_began, interpreter)
        workers = (p for p in young if p.pid in probe.growers and family.is_attached(p))
        processes.send_signal(workers, signal.SIGINT)
