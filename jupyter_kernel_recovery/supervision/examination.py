"""Collects the evidence of a death, before anything is cleaned up, and writes the incident."""

import asyncio
import contextlib
import os
import sys
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ..agents.python.inkernel.procfs import read_text
from ..core import traceback
from ..core.classify import UNKNOWN, classify
from ..core.evidence import Evidence
from ..core.incident import Incident
from ..core.ledger import Proof
from ..core.message import timestamp
from ..core.status import read_status
from ..core.text import plain, redact, tail, with_unechoed
from ..host.probe import read_machine, shm_is_full
from ..host.processes import KILL, is_alive, wait_until_gone
from ..host.stderr import RECENT
from ..relay.relay import Relay
from ..tasks import now
from .backend import Backend
from .generation import Generation
from .services import Services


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
        secrets = (*self._services.application.secrets, self._backend.secret)
        return await self._services.off_loop(
            lambda: _with_last_words(dead, replace(findings, evidence=evidence), secrets)
        )


async def _from_host(dead: Generation, evidence: Evidence) -> Evidence:
    process, readings, machine = dead.process, dead.readings, read_machine()
    probe, last, (sent, sent_at) = process.probe, readings.reading, readings.signalled or (0, 0.0)
    final = probe.final_cpu() if probe else None
    cpu_seconds, cpu_limit = final or ((last.cpu_seconds, last.cpu_limit) if last else (None, None))
    local = None if process.is_remote else probe
    oom_kills, host_kills = local.new_oom_kills(machine) if local else (None, None)
    starved = bool(local) and readings.was_starved(machine)
    ending = await process.exit()
    return replace(
        evidence,
        status=ending.status,
        launcher_died=ending.launcher_died,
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
        executable="".join(process.command.argv[:1]),
        launch_error=process.launch_error,
    )


def _with_last_words(dead: Generation, findings: Findings, secrets: tuple[str, ...]) -> Findings:
    """Blocks."""

    def clean(text: bytes | str) -> str:
        decoded = text if isinstance(text, str) else text.decode(errors="replace")
        return tail(redact(plain(decoded), secrets, process.command.arguments.get("env", {})))

    process, remains = dead.process, dead.agent.remains(RECENT)
    whole, recent = process.stderr.read() if process.stderr else (b"", b"")
    captured, source_of = recent if process.was_ready else whole, _source_reader(remains.sources)
    evidence = replace(
        findings.evidence,
        native_exit=remains.native_exit,
        last_stderr=clean(captured if remains.stderr is None else remains.stderr),
        last_stdout=clean(remains.stdout),
        frames=traceback.read_frames(clean(remains.dump), lambda *at: clean(source_of(*at))),
        fault_signal=traceback.fault_signal(remains.dump),
        shm_full=shm_is_full(),
        shadowing=() if process.was_ready else _shadowing(process.command.arguments.get("cwd")),
    )
    stderr = with_unechoed(whole, remains.stderr or b"")
    return replace(findings, evidence=evidence, stderr_tail=clean(stderr))


def _shadowing(folder: str | None) -> tuple[str, ...]:
    with contextlib.suppress(OSError):
        files = Path(folder or os.getcwd()).glob("*.py")
        return tuple(str(file) for file in files if file.stem in sys.stdlib_module_names)
    return ()


def _source_reader(cells: Mapping[str, str]) -> Callable[[str, int], str]:
    def source_of(file: str, line: int) -> str:
        text = cells.get(file) or (
            read_text(file) if file.endswith(".py") and os.path.isfile(file) else ""
        )
        return "".join(text.splitlines()[line - 1 : line])

    return source_of
