"""Collects the evidence of a death, before anything is cleaned up, and writes the incident."""

import asyncio
import contextlib
import os
import sys
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from jupyter_client.manager import KernelManager

from ..agents.python.inkernel.procfs import read_text
from ..core import traceback
from ..core.classify import UNKNOWN, Diagnosis, classify
from ..core.evidence import Evidence
from ..core.incident import Incident
from ..core.ledger import Proof
from ..core.message import timestamp
from ..core.status import read_status
from ..core.text import plain, redact, tail
from ..host.probe import read_machine, shm_is_full
from ..host.processes import KILL, is_alive, wait_until_gone
from ..host.stderr import RECENT
from .generation import Generation
from .services import Services
from .vitals import Vitals


@dataclass(frozen=True)
class Findings:
    evidence: Evidence
    stderr_tail: str = ""


async def investigate(
    vitals: Vitals, services: Services, manager: KernelManager
) -> tuple[Incident, Evidence, Proof | None]:
    """Returns once the kernel can run nothing more, and all that it had sent has been read."""
    generation, relay, kernel_id = vitals.generation, vitals.relay, str(manager.kernel_id)
    services.monitor.look_at_neighbours(vitals)
    services.monitor.remove(vitals)
    draining = asyncio.ensure_future(relay.drain())
    nothing = Findings(Evidence(was_ready=generation.was_ready, kernel_name=manager.kernel_name))
    findings, paths = nothing, tuple[str, ...]()
    with services.faults.contained("collecting evidence"):
        generation.catch_up()
        paths = await services.observer.paths(kernel_id)
        findings = await _collect(generation, vitals, services, manager)
    await draining
    if generation.interpreter and is_alive(generation.interpreter):
        # Only its launcher died. It would go on to start the cells that we are about to settle.
        generation.signal_interpreter(KILL)
        await wait_until_gone([generation.interpreter], 1)
        await relay.drain()
    proof = generation.proof()
    with services.faults.contained("explaining a death"):
        evidence = replace(findings.evidence, in_cell=relay.was_in_cell(proof))
        findings = replace(findings, evidence=evidence)
        incident = _incident(findings, classify(evidence), generation, kernel_id, paths)
        return incident, evidence, proof
    return _incident(nothing, UNKNOWN, generation, kernel_id, paths), nothing.evidence, proof


async def _collect(
    generation: Generation, vitals: Vitals, services: Services, manager: KernelManager
) -> Findings:
    probe, link = generation.probe, generation.link
    folder, (sent, sent_at) = link.folder if link else None, vitals.signalled or (0, 0.0)
    guard_signal = (
        read_status(-sent).signal if sent and time.monotonic() - sent_at < RECENT else None
    )
    last = vitals.reading
    final = probe.final_cpu() if probe else None
    cpu = final or ((last.cpu_seconds, last.cpu_limit) if last else (None, None))
    machine = read_machine()
    local = probe and not generation.remote
    oom_kills, host_kills = probe.new_oom_kills(machine) if probe and local else (None, None)
    starved = bool(local) and vitals.was_starved(machine)
    status, launcher_died = await generation.status()
    memory = vitals.memory_use() if local else None

    def clean(text: bytes | str) -> str:
        decoded = text if isinstance(text, str) else text.decode(errors="replace")
        secrets = (*services.observer.secrets, manager.session.key.decode(errors="replace"))
        return tail(redact(plain(decoded), secrets, generation.arguments.get("env", {})))

    def collect() -> Findings:
        whole, recent = generation.stderr.read() if generation.stderr else (b"", b"")
        native = folder.last_words(2, RECENT) if folder else b""
        dump = folder.fault_dump() if folder else ""
        sources = _source_reader(folder.cell_sources() if folder and dump else {})
        evidence = Evidence(
            status=status,
            was_ready=generation.was_ready,
            native_exit=bool(folder and folder.left_by_c_exit()),
            launcher_died=launcher_died,
            last_stderr=clean(
                native if link and link.python else recent if generation.was_ready else whole
            ),
            last_stdout=clean(folder.last_words(1, RECENT) if folder else b""),
            frames=traceback.read_frames(clean(dump), lambda *place: clean(sources(*place))),
            fault_signal=traceback.fault_signal(dump),
            memory=memory,
            oom_kills=oom_kills,
            host_oom_kills=host_kills,
            near_limit=vitals.near_shared_limit,
            host_starved=starved,
            killed_by_guard=generation.killed_by_guard,
            guard_signal=guard_signal,
            holder=vitals.holder,
            restore_hung=generation.restore_hung,
            shm_full=shm_is_full(),
            cpu_seconds=cpu[0],
            cpu_limit=cpu[1],
            kernel_name=manager.kernel_name,
            executable=generation.command[0] if generation.command else "",
            launch_error=generation.launch_error,
            shadowing=() if generation.was_ready else _shadowing(generation.arguments.get("cwd")),
        )
        return Findings(evidence, clean(_joined(whole, native)))

    return await services.off_loop(collect)


def _incident(
    findings: Findings,
    diagnosis: Diagnosis,
    generation: Generation,
    kernel_id: str,
    paths: tuple[str, ...],
) -> Incident:
    evidence = findings.evidence
    return Incident(
        id=str(uuid.uuid4()),
        kernel_id=kernel_id,
        kernel_name=evidence.kernel_name,
        paths=paths,
        generation=generation.number,
        pid=generation.pid,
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


def _joined(captured: bytes, native: bytes) -> bytes:
    """ipykernel echoes native output to the real stderr, but dies before it echoes the last."""
    echoed = set(captured.splitlines()[-200:])
    lines = native.splitlines(keepends=True)
    missing: list[bytes] = []
    while lines and (lines[-1].rstrip(b"\r\n") not in echoed or not lines[-1].strip()):
        missing.append(lines.pop())
    return captured + b"".join(reversed(missing))


def _shadowing(folder: str | None) -> tuple[str, ...]:
    with contextlib.suppress(OSError):
        files = Path(folder or os.getcwd()).glob("*.py")
        return tuple(str(file) for file in files if file.stem in sys.stdlib_module_names)
    return ()


def _source_reader(cells: dict[str, str]) -> Callable[[str, int], str]:
    def source_of(file: str, line: int) -> str:
        text = cells.get(file) or (
            read_text(file) if file.endswith(".py") and os.path.isfile(file) else ""
        )
        return "".join(text.splitlines()[line - 1 : line])

    return source_of
