"""Hooks into ipykernel, and obeys the supervisor. A fault in here never reaches the user's cell."""

from __future__ import annotations

import _thread
import contextlib
import functools
import inspect
import json
import os
import signal
import sys
import threading
import time
import traceback
from dataclasses import dataclass
from typing import Any, Callable, Iterator

from . import calls, cell_log, crash, largest, layout, manifest, protocol
from .channel import Channel, start_thread
from .last_words import LastWords, mark_c_exit
from .libraries.ipython import settle_tip
from .memory_stop import MemoryStop
from .namespace import Namespace
from .pickling import load_cloudpickle
from .reasons import describe
from .replay import Replays, Undo, is_shielded
from .restorer import Restorer
from .session.survey import Session
from .signal_notes import note_leaving, note_signals
from .snapshots import Snapshots
from .witness import Witness


def install(shell: Any) -> None:
    folder, hash_seed = os.environ[layout.FOLDER_VARIABLE], _take_hash_seed()
    listeners = [crash.record_crashes(folder)]
    _follow_code(shell, listeners)
    if not inspect.iscoroutinefunction(shell.kernel.shell_handlers["execute_request"]):
        raise RuntimeError("it needs ipykernel 6 or later")
    listeners.append(Agent(shell, folder, hash_seed).note_code)


def _take_hash_seed() -> int | None:
    """Out of the environment, so that the kernel's children choose their own."""
    if not (theirs := os.environ.pop(layout.SEED_VARIABLE, "")):
        return None
    ours = os.environ.pop("PYTHONHASHSEED", "")
    if theirs[1:]:
        os.environ["PYTHONHASHSEED"] = theirs[1:]
    return int(ours) if ours.isdigit() else None


def _follow_code(shell: Any, listeners: list[Callable[[str, str], None]]) -> None:
    """Tell them the file name and the Python of each cell that IPython is about to run."""
    cache = shell.compile.cache

    @functools.wraps(cache)
    def cache_and_tell(code: str, *arguments: Any, **keywords: Any) -> Any:
        name = cache(code, *arguments, **keywords)
        for listener in listeners:
            listener(name, code)
        return name

    shell.compile.cache = cache_and_tell


@dataclass(eq=False)
class _Cell:
    request: dict[str, Any]
    msg_id: str
    code: str | None
    is_silent: bool
    slot: int
    count: int
    began: float
    runs_before: int
    #: For a row of a plan.
    undo: Undo | None = None


class Agent:
    def __init__(self, shell: Any, folder: str, hash_seed: int | None) -> None:
        self._shell, self._kernel = shell, shell.kernel
        self._namespace = Namespace(shell)
        self._session = Session(self._namespace, hash_seed)
        self._replays = Replays(self._namespace)
        self._cell_log = cell_log.CellLog(os.path.join(folder, layout.CELL_LOG), self._void_proof)
        self._cells: list[_Cell] = []
        self._pid = os.getpid()
        self._begun = False
        self._runs = 0
        self._restorer: Restorer | None = None
        self._link(folder)
        shell.events.register("post_execute", self._after_run)
        self._execute = self._kernel.shell_handlers["execute_request"]
        self._kernel.shell_handlers["execute_request"] = self._execute_request
        self._finish = self._kernel.finish_metadata
        self._kernel.finish_metadata = self._finish_metadata
        self._cell_log.arm()

    def note_code(self, _: str, code: str) -> None:
        count = self._cells[-1].count if self._cells else self._shell.execution_count
        self._safely(self._session.transcript.note, code, count)

    def _link(self, folder: str) -> None:
        with open(os.path.join(folder, layout.SETUP), encoding="utf-8") as file:
            setup = json.load(file)
        self._channel = Channel(setup["channel"])
        self._last_words = LastWords(folder, has_pipes=setup["pipes"])
        mark_c_exit(folder)
        self._memory_stop = MemoryStop(
            self._namespace,
            self._is_running,
            lambda first: self._channel.send(protocol.CellStopped(first)),
            setup["stop_signal"],
        )
        self._snapshots = Snapshots(
            self._namespace,
            self._session,
            self._channel,
            load_cloudpickle(setup["cloudpickle"]) if setup["snapshots"] else None,
            is_idle=self._is_idle,
            later=self._later,
            safely=self._safely,
        )
        self._witness = Witness(self._shell, self._channel)
        self._safely(note_signals, folder)
        if setup["note_leaving"]:
            self._safely(note_leaving, folder)
        anatomy = self._safely(calls.anatomy) or {}
        self._channel.send(protocol.Hello(manifest.PYTHON, self._pid, anatomy))
        handlers = self._handlers()
        self._channel.listen(lambda order: self._safely(handlers[type(order)], order))

    async def _execute_request(self, stream: Any, ident: Any, parent: dict[str, Any]) -> Any:
        self._safely(self._begin_cell, parent)
        try:
            return await self._execute(stream, ident, parent)
        except Exception as error:
            self._safely(self._witness.report_no_reply, str(parent["header"]["msg_id"]), error)
            raise
        finally:
            self._safely(self._end_cell, parent)

    def _finish_metadata(self, parent: dict[str, Any], *arguments: Any, **named: Any) -> Any:
        """ipykernel's last step before the reply. Whoever has that can count on the state."""
        self._safely(self._end_cell, parent)
        return self._finish(parent, *arguments, **named)

    def _begin_cell(self, parent: dict[str, Any]) -> None:
        msg_id, count = str(parent["header"]["msg_id"]), self._shell.execution_count
        content, on_main_thread = parent.get("content"), _on_main_thread()
        content = content if isinstance(content, dict) else {}
        code = content.get("code") if isinstance(content.get("code"), str) else None
        self._begin()
        if on_main_thread:
            self._session.context.begin_cell()
        with _interrupts_put_off(on_main_thread and self._snapshots.is_unheld):
            self._safely(self._snapshots.before_cell, msg_id, code or "")
        slot, is_silent = self._cell_log.begin(msg_id, count), bool(content.get("silent"))
        cell = _Cell(parent, msg_id, code, is_silent, slot, count, time.monotonic(), self._runs)
        self._cells.append(cell)
        self._last_words.begin_cell()
        metadata = parent.get("metadata")
        is_aside = is_silent or not content.get("store_history", True)
        cell.undo = self._replays.begin(metadata, is_silent=is_aside)
        # The middle of a shielded cell is no state of the user's.
        has_partials = on_main_thread and not (is_silent or is_shielded(metadata))
        self._snapshots.begin_cell(count if has_partials else None)

    def _end_cell(self, parent: dict[str, Any]) -> None:
        cell = next((cell for cell in self._cells if cell.request is parent), None)
        if cell is None:
            return
        is_kernel, on_main_thread = os.getpid() == self._pid, _on_main_thread()
        if is_kernel and on_main_thread:
            # The cell is over, so an interrupt has nothing to stop. ipykernel does the same next.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        if cell.undo:
            self._safely(cell.undo)
        self._cells.remove(cell)
        if not is_kernel:
            return
        # A request that ipykernel turned down leaves the result of the cell before it.
        succeeded = self._runs > cell.runs_before and self._shell.last_execution_succeeded
        state = cell_log.SUCCEEDED if succeeded else cell_log.FAILED
        self._cell_log.set(cell.slot, cell.msg_id, state, cell.count)
        self._snapshots.end_cell(is_last=not self._cells, on_main_thread=on_main_thread)
        if on_main_thread:
            self._memory_stop.end_cell()
            self._session.context.end_cell()
        self._safely(self._session.modules.note)
        if cell.code is not None and self._shell.execution_count != cell.count:
            metadata = parent.get("metadata")
            cell_id = metadata.get("cellId") if isinstance(metadata, dict) else None
            cell_id = cell_id if isinstance(cell_id, str) else None
            self._snapshots.try_again(self._namespace.note_cell(cell.code, cell.count, cell_id))
            if not is_shielded(metadata):
                self._session.runs.note(cell.count, cell_id, succeeded=succeeded)
        seconds, is_silent = time.monotonic() - cell.began, cell.is_silent or cell.code is None
        self._snapshots.after_cell(cell.msg_id, seconds, is_silent=is_silent)

    def _begin(self) -> None:
        if not self._begun:
            self._begun = True
            self._namespace.begin()
            self._session.begin()
            self._snapshots.process.begin()

    def _after_run(self) -> None:
        self._runs += 1
        self._safely(self._last_words.end_cell)

    def _void_proof(self) -> None:
        self._channel.send(protocol.ProofVoid())

    def _is_running(self, msg_id: str | None) -> bool:
        """None stands for a cell that did not pass through the server."""
        return any(msg_id in (None, cell.msg_id) for cell in self._cells)

    def _is_idle(self) -> bool:
        """Between cells, and on the main thread; a subshell's thread hands over to that."""
        if not _on_main_thread():
            self._later(0, self._snapshots.consider)
            return False
        return not self._cells and self._restorer is None

    def _later(self, seconds: float, work: Callable[[], None]) -> None:
        loop = self._kernel.io_loop
        loop.add_callback(loop.call_later, seconds, self._safely, work)

    def _handlers(self) -> dict[type, Callable[[Any], object]]:
        """They run on the channel's thread, so they work while a cell does."""
        snapshots = self._snapshots
        return {
            protocol.AboutToSave: lambda _: snapshots.expect_target(),
            protocol.SaveTo: snapshots.aim,
            protocol.StopSaving: lambda _: snapshots.aim(None),
            protocol.SaveNow: lambda order: self._later(0, lambda: snapshots.demand(order)),
            protocol.Queued: snapshots.note_queue,
            protocol.Restore: self._begin_restore,
            protocol.SkipRestore: lambda _: self._restorer.skip() if self._restorer else None,
            protocol.Cgroup: snapshots.limit_to,
            protocol.NoCgroup: lambda _: snapshots.limit_to(None),
            protocol.StopCell: self._memory_stop.order_stop,
            protocol.WatchSteps: self._watch_steps,
            protocol.AskCalls: lambda _: self._witness.report_calls(),
            protocol.Wake: lambda _: self._later(0, lambda: None),
            protocol.AskLargest: lambda _: self._report_largest(),
        }

    def _watch_steps(self, order: protocol.WatchSteps) -> None:
        # A writer's memory would count against the cell, though it goes when room is short.
        if self._snapshots.cgroup and not self._snapshots.writing:
            self._memory_stop.order_watch(order, self._snapshots.cgroup)

    def _report_largest(self) -> None:
        sizes = largest.ranked(self._namespace.variables(), self._namespace.results())
        self._channel.send(protocol.Largest(dict(sizes)))

    def _begin_restore(self, order: protocol.Restore) -> None:
        self._restorer = restorer = Restorer(
            self._namespace, self._session, order, self._about_to_load
        )
        self._later(0, lambda: self._restore(restorer, automatic=order.automatic))

    def _about_to_load(self, name: str) -> None:
        self._channel.send(protocol.Loading(name))
        # If loading it crashes the kernel, this is how the server knows which one to leave out.
        self._channel.flush()

    def _restore(self, restorer: Restorer, *, automatic: bool) -> None:
        def interrupt(*_: object) -> None:
            if restorer.is_interruptible:
                raise KeyboardInterrupt

        def report_progress() -> None:
            while not over.wait(0.2):
                done, total = restorer.progress
                self._channel.send(protocol.Loaded(done, total, len(sys.modules)))

        over = threading.Event()
        self._begin()
        self._safely(settle_tip)
        before = signal.signal(signal.SIGINT, interrupt)
        try:
            start_thread("restore", report_progress)
            # As in a cell. pandas, for one, takes itself to be in a terminal without `get_ipython`.
            with self._shell.builtin_trap:
                report = self._session.context.run(restorer.run)
            self._session.modules.note()
        except Exception as error:
            note = f"The restore failed part of the way: {describe(error)}."
            report = protocol.Restored({"note": note}, None, [], [])
        finally:
            over.set()
            signal.signal(signal.SIGINT, before)
            self._restorer = None
        self._channel.send(report)
        if automatic:
            self._snapshots.restored()
        else:
            self._snapshots.changed()

    def _safely(self, work: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return work(*arguments)
        except Exception:
            self._channel.send(protocol.Failure(traceback.format_exc()))
            return None


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _interrupt() -> None:
    """As Jupyter's own does. On Windows, `os.kill` would end the process."""
    if sys.platform == "win32":
        _thread.interrupt_main()
    else:
        os.kill(os.getpid(), signal.SIGINT)


@contextlib.contextmanager
def _interrupts_put_off(is_needed: bool) -> Iterator[None]:
    """One that came before the cell's code had begun would cost the cell its reply."""

    def send_again() -> None:
        time.sleep(0.05)
        _interrupt()

    came: list[int] = []
    before = signal.signal(signal.SIGINT, lambda n, _: came.append(n)) if is_needed else None
    try:
        yield
    finally:
        if before is not None:
            signal.signal(signal.SIGINT, before)
        if came:
            start_thread("interrupt", send_again)
