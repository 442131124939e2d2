"""Keeps a record of each of our kernels on disk, for the next server, in case this one is lost."""

import asyncio
import atexit
import time
from dataclasses import replace

from ..core.lifecycle import Stage
from ..core.message import timestamp
from ..store.disk import Disk
from ..store.servers import KernelRecord, ProcessRecord, ServerRecords
from ..supervision.supervisor import Supervisor
from ..supervision.view import Footprint
from .notebooks import Notebooks

#: Seconds by which a record may lag behind a stream of cells or readings.
_LAG = 0.2


class KernelRecords:
    def __init__(self, records: ServerRecords, disk: Disk, notebooks: Notebooks) -> None:
        self._records, self._disk, self._notebooks = records, disk, notebooks
        # With no terminal, SIGINT ends the server without stopping its extensions. JupyterHub
        # stops servers that way.
        atexit.register(records.mark_stopping)
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._written: dict[str, tuple[float, object]] = {}

    def note(self, supervisor: Supervisor, *, urgent: bool) -> None:
        kernel_id = supervisor.kernel_id
        if urgent or kernel_id not in self._timers:
            wait = self._written.get(kernel_id, (0.0, None))[0] + _LAG - time.monotonic()
            self._cancel(kernel_id)
            loop = asyncio.get_running_loop()
            self._timers[kernel_id] = loop.call_later(
                0 if urgent else wait, self._write, supervisor
            )

    def record_of(self, supervisor: Supervisor) -> KernelRecord:
        """As of now, and without its processes."""
        record = self._gist_of(supervisor, supervisor.footprint())
        return replace(record, time=timestamp(), memory=supervisor.memory_use())

    def forget(self, supervisor: Supervisor) -> None:
        self._cancel(supervisor.kernel_id)
        self._written.pop(supervisor.kernel_id, None)
        self._disk.later("state_dir", lambda: self._records.remove(supervisor.kernel_id))

    def heartbeat(self) -> None:
        self._disk.later("state_dir", self._beat)

    async def mark_stopping(self) -> None:
        self._disk.later("state_dir", self._records.mark_stopping)
        await self._disk.flush(1)

    def close(self) -> None:
        atexit.unregister(self._records.mark_stopping)
        for kernel_id in list(self._timers):
            self._cancel(kernel_id)
        self._disk.later("state_dir", self._records.close)

    def _beat(self) -> None:
        if self._records.heartbeat():
            self._written.clear()

    def _gist_of(self, supervisor: Supervisor, footprint: Footprint) -> KernelRecord:
        kernel_id, view = supervisor.kernel_id, supervisor.view()
        cells = supervisor.cells_at_stake()
        return KernelRecord(
            kernel_id=kernel_id,
            kernel_name=supervisor.facts.name,
            generation=view.state.generation,
            time="",
            paths=self._notebooks.paths_of(kernel_id),
            pid=footprint.pid,
            link_folder=footprint.agent_folder,
            running=view.running_cell,
            near_limit=footprint.near_limit,
            stopping=view.state.closing,
            queued=cells.not_run,
            as_of=cells.as_of,
            unsaved=cells.unsaved,
        )

    def _write(self, supervisor: Supervisor) -> None:
        kernel_id, footprint = supervisor.kernel_id, supervisor.footprint()
        self._timers.pop(kernel_id, None)
        if supervisor.state.stage in (Stage.STOPPED, Stage.CLOSED):
            return self.forget(supervisor)
        record, memory = self._gist_of(supervisor, footprint), footprint.memory
        self._notebooks.saw_cell(supervisor, record.running)
        gist = record, footprint.processes, memory and memory.used_bytes * 100 // memory.limit_bytes
        if gist == self._written.get(kernel_id, (0.0, None))[1]:
            return None
        self._written[kernel_id] = (time.monotonic(), gist)
        record = replace(record, time=timestamp(), memory=supervisor.memory_use())

        def write() -> None:
            try:
                self._beat()
                noted = filter(None, map(ProcessRecord.of, footprint.processes))
                self._records.write(replace(record, processes=tuple(noted)))
            except OSError:
                # So that the kernel's next reading tries again.
                self._written[kernel_id] = (time.monotonic(), None)
                raise

        return self._disk.write("state_dir", write)

    def _cancel(self, kernel_id: str) -> None:
        if timer := self._timers.pop(kernel_id, None):
            timer.cancel()
