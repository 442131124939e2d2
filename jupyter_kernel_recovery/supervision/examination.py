"""Collects the evidence of a death, before anything is cleaned up, and writes the incident."""

import asyncio
import contextlib
import os
import sys
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..agents.base import SentSignal
from ..core import traceback
from ..core.causes.own_signal import sends_signals
from ..core.causes.server_stopped import STOP_SIGNALS
from ..core.classify import UNKNOWN, classify
from ..core.evidence import Evidence, Limits
from ..core.incident import Incident
from ..core.last_words import ALARMING
from ..core.ledger import Proof
from ..core.message import timestamp
from ..core.status import Status, read_status, signal_name
from ..core.text import TAIL_BYTES, with_unechoed
from ..host.capture import RECENT
from ..host.probe import read_machine, shm_is_full
from ..host.processes import KILL, is_alive, wait_until_gone
from ..host.system import HOST
from ..process.base import KernelProcess
from ..relay.relay import Relay
from ..tasks import now
from .backend import Backend
from .generation import Generation
from .services import Services

#: Seconds for the signal that stopped a kernel to reach its server too, if it was sent to both.
_SERVERS_TURN = 0.25


@dataclass(frozen=True)
class Findings:
    evidence: Evidence
    stderr_tail: str = ""
    paths: tuple[str, ...] = ()
    proof: Proof | None = None


class Examiner:
    """Evidence is optional: without it a death is still answered, and its cause is `unknown`."""

    def __init__(self, backend: Backend, services: Services, relay: Relay) -> None:
        self._backend, self._services, self._relay = backend, services, relay

    async def examine(self, dead: Generation, *, restore_hung: bool) -> Findings:
        """Returns once the kernel can run nothing more, and all that it had sent has been read."""
        services, process, facts = self._services, dead.process, self._backend.facts
        services.monitor.look_at_neighbours(dead.readings)
        services.monitor.remove(dead.readings)
        draining = asyncio.ensure_future(dead.drain())
        findings = Findings(Evidence(was_ready=process.was_ready, kernel_name=facts.name))
        with services.errors.contained("collecting evidence"):
            dead.agent.catch_up()
            findings = replace(findings, paths=await services.application.paths(facts.id))
            findings = await self._collect(dead, findings)
        await draining
        if process.interpreter and is_alive(process.interpreter):
            # Only its launcher died. It would go on to start the cells that we are about to settle.
            process.signal(KILL)
            await wait_until_gone([process.interpreter], 1)
            await dead.drain()
        in_cell = self._relay.was_in_cell(proof := dead.agent.proof())
        evidence = replace(findings.evidence, in_cell=in_cell, restore_hung=restore_hung)
        with services.errors.contained("collecting evidence"):
            evidence = self._with_cell(dead, evidence)
        if evidence.status.signal in STOP_SIGNALS and not evidence.own_signal:
            await services.wait_for_stop(_SERVERS_TURN)
        return replace(findings, evidence=evidence, proof=proof)

    def describe(self, dead: Generation, findings: Findings) -> Incident:
        evidence, diagnosis = findings.evidence, UNKNOWN
        with self._services.errors.contained("explaining a death"):
            diagnosis = classify(evidence)
        return Incident(
            id=str(uuid.uuid4()),
            kernel_id=self._backend.facts.id,
            kernel_name=evidence.kernel_name,
            paths=findings.paths,
            title=self._services.application.title_of(self._backend.facts.id),
            generation=dead.number,
            pid=dead.process.pid,
            time=timestamp(),
            cause=diagnosis.cause,
            certainty=diagnosis.certainty,
            exit_code=evidence.status.exit_code,
            signal=evidence.signal,
            summary=diagnosis.summary,
            advice=diagnosis.advice,
            evidence=diagnosis.evidence,
            stderr_tail=findings.stderr_tail,
            traceback=traceback.render(evidence.frames),
            memory=evidence.memory,
        )

    async def _collect(self, dead: Generation, findings: Findings) -> Findings:
        evidence = await _from_host(dead, findings.evidence)
        return await self._services.off_loop(
            lambda: _with_last_words(dead, replace(findings, evidence=evidence))
        )

    def _with_cell(self, dead: Generation, evidence: Evidence) -> Evidence:
        cell, at = self._relay.current_cell, self._relay.progress.interrupted_at
        last = cell.last_stream if cell else None
        shown = last[0].content if last and now() - last[1] < RECENT else {}
        text = dead.clean(str(shown.get("text", ""))[-TAIL_BYTES:])
        return replace(
            evidence,
            cell_text=text if shown.get("name") == "stderr" or ALARMING.search(text) else "",
            cell_sends_signals=bool(cell and sends_signals(str(cell.message.content.get("code")))),
            interrupted_ago=now() - at if at is not None and now() - at < RECENT else None,
        )


async def _from_host(dead: Generation, evidence: Evidence) -> Evidence:
    process, readings, machine = dead.process, dead.readings, read_machine()
    probe, last, (sent, sent_at) = process.probe, readings.reading, readings.signalled or (0, 0.0)
    final = probe.final_cpu() if probe else None
    cpu_seconds, cpu_limit = final or ((last.cpu_seconds, last.cpu_limit) if last else (None, None))
    local = None if process.is_remote else probe
    oom_kills, host_kills = local.new_oom_kills(machine) if local else (None, None)
    starved = bool(local) and readings.was_starved(machine)
    limits = local.limits() if local else Limits()
    ending = await process.exit()
    return replace(
        evidence,
        status=ending.status,
        launcher_died=ending.launcher_died,
        kills_look_like_exits=HOST.kills_look_like_exits and not process.is_remote,
        memory=readings.memory_use() if local else None,
        oom_kills=oom_kills,
        host_oom_kills=host_kills,
        near_limit=readings.near_shared_limit,
        host_starved=starved,
        killed_by_guard=readings.killed_by_guard,
        guard_signal=read_status(-sent).signal if sent and now() - sent_at < RECENT else None,
        holder=readings.holder,
        cpu_seconds=cpu_seconds,
        cpu_limit=cpu_limit,
        limits=limits,
        executable="".join(process.command.argv[:1]),
        launch_error=process.launch_error,
    )


def _with_last_words(dead: Generation, findings: Findings) -> Findings:
    """Blocks."""
    process, remains, clean = dead.process, dead.agent.remains(RECENT), dead.clean
    (whole, stderr), (_, stdout) = (_captured(process, name) for name in ("stderr", "stdout"))
    if remains.stderr is not None:
        # The agent has heard all since it got in, and knows which cell it is from.
        stderr, stdout = remains.stderr or stderr * (not process.was_ready), remains.stdout
    sources, status = dead.agent.sources(), findings.evidence.status
    sent = last_sent(dead.agent.sent_signals(), process.pid, status, time.time())
    source_of = dead.source_reader(sources)
    dump = traceback.of_the_death(remains.dump, status)
    frames = traceback.read_frames(clean(dump), source_of)
    # Where Python's own ways out are noted, any other is native code's.
    is_unnoted = findings.evidence.kills_look_like_exits and remains.was_leaving is False
    evidence = replace(
        findings.evidence,
        status=replace(status, signal=signal_name(sent.number)) if sent else status,
        native_exit=remains.native_exit or is_unnoted,
        was_leaving=remains.was_leaving,
        loop_stopped=remains.loop_stopped,
        last_stderr=clean(stderr),
        last_stdout=clean(stdout),
        frames=traceback.frames_of(sent.calls, source_of) if sent and sent.calls else frames,
        fault_signal=traceback.fault_signal(dump),
        own_signal=sent is not None,
        recursion_limit_set=any("setrecursionlimit(" in code for code in sources.values()),
        shm_full=shm_is_full(),
        shadowing=() if process.was_ready else _shadowing(process.command.arguments.get("cwd")),
    )
    tail = clean(with_unechoed(whole, remains.stderr or b""))
    return replace(findings, evidence=evidence, stderr_tail=tail)


def last_sent(
    signals: Sequence[SentSignal], pid: int | None, status: Status, ended: float
) -> SentSignal | None:
    """The one that ended the process at that Unix time, if the kernel's code sent it."""
    recent = (sent for sent in reversed(signals) if ended - sent.time < RECENT)
    return next((sent for sent in recent if sent.pid == pid and _ends_so(sent, status)), None)


def _ends_so(sent: SentSignal, status: Status) -> bool:
    """On Windows, `os.kill` makes the signal's number the exit code."""
    is_code = HOST.kills_look_like_exits and sent.number == status.exit_code
    return is_code or signal_name(sent.number) == status.signal


def _captured(process: KernelProcess, stream: str) -> tuple[bytes, bytes]:
    """Its tail, and the part that bears on the death."""
    whole, recent = process.captures[stream].read() if stream in process.captures else (b"", b"")
    return whole, recent if process.was_ready else whole


def _shadowing(folder: str | None) -> tuple[str, ...]:
    with contextlib.suppress(OSError):
        files = Path(folder or os.getcwd()).glob("*.py")
        return tuple(str(file) for file in files if file.stem in sys.stdlib_module_names)
    return ()
