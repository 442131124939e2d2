"""The supervisor's side of the agent in an IPython kernel."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

from ...core.health import VariableSize
from ...core.ledger import Proof
from ...core.stack import WorkerPids
from ...host.system import HOST
from ...tasks import OffLoop
from ..base import Evaluate, Remains, SentSignal, Stacks
from ..none import NoAgent
from ..protocol import (
    AskCalls,
    AskLargest,
    Calls,
    CellStopped,
    Hello,
    Largest,
    LoopStopped,
    Order,
    ProofVoid,
    Report,
)
from .channel import Channel
from .folder import make_folder
from .inkernel import layout
from .peek import peek

Answer = TypeVar("Answer", bound=Report)

#: Seconds without an answer after which native code is taken to hold the GIL, so that no stack
#: moves; and for which we go on waiting if its memory cannot be read.
_GIL_WAIT, _LAST_WAIT = 0.25, 1.5
_STARTUP = Path(layout.__file__).with_name("startup") / "kernel_recovery_startup.py"
#: Seconds. Our part is imported in that time, perhaps from a slow disk.
_LATE_ENTRY_WAIT = 30.0
_ELSEWHERE = (
    "This one did not get the environment that it was started with: it runs elsewhere, or a "
    f"wrapper drops {layout.FOLDER_VARIABLE}."
)
_NOT_LOADED = (
    "Snapshots are off: the extension's part could not be loaded in this kernel. It needs "
    "ipykernel 6 or later, and to be able to read the extension's files."
)


class PythonAgent(NoAgent):
    """Until the kernel says hello, which one that is not IPython never does, it is no agent."""

    def __init__(self, on_report: Callable[[Report], None], snapshots: bool) -> None:
        super().__init__()
        self._folder, self._on_report = make_folder(snapshots=snapshots), on_report
        self.folder = str(self._folder.path)
        self._channel = Channel(self._folder.listener, self._take)
        self._awaited: dict[type[Report], asyncio.Future[Any]] = {}
        self._anatomy: dict[str, int] = {}
        self._proof_is_void = self._loop_stopped = False
        #: Otherwise a pid that the kernel reports would be some other process here.
        self._shares_our_pids = True
        self._why_not_in: str | None = None

    @property
    def why_no_snapshots(self) -> str | None:
        if self.runtime is None:
            return self._why_not_in or super().why_no_snapshots
        words = "Snapshots are off: the kernel runs in a pid namespace of its own."
        return None if self._shares_our_pids else words

    def environment(self, theirs: Mapping[str, str], hash_seed: int | None) -> dict[str, str]:
        """IPython runs PYTHONSTARTUP, and it passes through wrappers, where arguments would not."""
        ours = {
            layout.FOLDER_VARIABLE: str(self.folder),
            layout.STARTUP_VARIABLE: theirs.get("PYTHONSTARTUP", ""),
            "PYTHONSTARTUP": str(_STARTUP),
        }
        if hash_seed and (their_seed := theirs.get("PYTHONHASHSEED", "")) in ("", "random"):
            ours.update({"PYTHONHASHSEED": str(hash_seed), layout.SEED_VARIABLE: f"={their_seed}"})
        return ours

    async def get_in_late(self, implementation: object, evaluate: Evaluate) -> None:
        """IPython skips PYTHONSTARTUP under four settings. The user may have rebound any name."""
        if implementation != "ipython":
            return
        is_here = f"__import__('os').environ.get({layout.FOLDER_VARIABLE!r}) == {self.folder!r}"
        names = "{'get_ipython': __import__('IPython').get_ipython, '_kernel_recovery_is_late': 1}"
        enter = f"__import__('runpy').run_path({str(_STARTUP)!r}, {names}) and 'ran'"
        answer = await evaluate(f"({enter}) if {is_here} else 'elsewhere'", _LATE_ENTRY_WAIT)
        self.catch_up()
        is_elsewhere = "elsewhere" in (answer or "")
        self._why_not_in = (
            f"{super().why_no_snapshots} {_ELSEWHERE}" if is_elsewhere else _NOT_LOADED
        )

    def send(self, order: Order) -> None:
        self._channel.send(order)

    def catch_up(self) -> None:
        self._channel.catch_up()

    def proof(self) -> Proof | None:
        return None if self._proof_is_void else self._folder.proof()

    async def largest(self, seconds: float) -> tuple[VariableSize, ...] | None:
        """A kernel whose native code holds the GIL does not answer."""
        answer = await self._ask(AskLargest(), Largest, seconds)
        return tuple(VariableSize(*size) for size in answer.sizes.items()) if answer else None

    async def stacks(self, off_loop: OffLoop) -> Stacks:
        answer, pid = await self._ask(AskCalls(), Calls, _GIL_WAIT), self.pid
        if answer is None and pid and self._anatomy:
            threads = await off_loop(lambda: peek(pid, self._anatomy))
            if any(threads):
                return Stacks([(None, calls) for calls in threads], gil_is_held=True)
        answer = answer or await self._ask(AskCalls(), Calls, _LAST_WAIT)
        if answer is None:
            return Stacks()
        pids = WorkerPids(answer.workers, answer.awaited, answer.maybe_awaited)
        return Stacks(cast(Any, answer.threads), pids)

    def sources(self) -> Mapping[str, str]:
        return self._folder.cell_sources()

    def sent_signals(self) -> Sequence[SentSignal]:
        return self._folder.sent_signals()

    def remains(self, within: float) -> Remains:
        folder = self._folder
        return Remains(
            stderr=folder.last_words(2, within) if self.runtime and folder.hears_output else None,
            stdout=folder.last_words(1, within),
            dump=folder.fault_dump(),
            native_exit=folder.left_by_c_exit(),
            loop_stopped=self._loop_stopped,
            was_leaving=folder.was_leaving() if self.runtime else None,
        )

    def mend(self) -> None:
        problem = self._folder.mend()
        cost = "so a crash may come with no traceback or last words"
        self.limitation = problem and f"The kernel's temp folder {problem}, {cost}."

    def close(self) -> None:
        self._channel.close()
        self._folder.close()

    async def _ask(self, order: Order, kind: type[Answer], seconds: float) -> Answer | None:
        """A question that is still open is not put again."""
        if self.runtime is None:
            return None
        if kind not in self._awaited:
            self._awaited[kind] = asyncio.get_running_loop().create_future()
            self.send(order)
        answered, _ = await asyncio.wait([self._awaited[kind]], timeout=seconds)
        return answered.pop().result() if answered else None

    def _take(self, report: Report) -> None:
        match report:
            case Hello(runtime, pid, anatomy):
                self.runtime, self.pid, self._anatomy = runtime, self._channel.peer(pid), anatomy
                self.stops_cells, self.stop_signal = True, HOST.stop_signal
                self._shares_our_pids = self.pid in (None, pid)
            case ProofVoid():
                self._proof_is_void = True
            case LoopStopped():
                self._loop_stopped = True
            case Largest() | Calls():
                if awaited := self._awaited.pop(type(report), None):
                    awaited.set_result(report)
            case _:
                self.stops += isinstance(report, CellStopped)
                self._on_report(report)
