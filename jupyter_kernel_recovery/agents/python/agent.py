"""The supervisor's side of the agent in an IPython kernel."""

import asyncio
from collections.abc import Callable, Mapping
from pathlib import Path

from ...core.health import VariableSize
from ...core.ledger import Proof
from ..base import Remains
from ..none import NoAgent
from ..protocol import AskLargest, CellStopped, Hello, Largest, Order, ProofVoid, Report
from .channel import Channel
from .folder import make_folder
from .inkernel import layout

_STARTUP = Path(layout.__file__).with_name("startup") / "kernel_recovery_startup.py"


class PythonAgent(NoAgent):
    """Until the kernel says hello, which one that is not IPython never does, it is no agent."""

    def __init__(self, on_report: Callable[[Report], None], snapshots: bool) -> None:
        super().__init__()
        self._folder, self._on_report = make_folder(snapshots=snapshots), on_report
        self.folder = str(self._folder.path)
        self._channel = Channel(self._folder.listener, self._take)
        self._largest: asyncio.Future[Largest] | None = None
        self._proof_is_void = False
        #: Otherwise a pid that the kernel reports would be some other process here.
        self._shares_our_pids = True

    @property
    def why_no_snapshots(self) -> str | None:
        if self.runtime is None:
            return super().why_no_snapshots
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

    def send(self, order: Order) -> None:
        self._channel.send(order)

    def catch_up(self) -> None:
        self._channel.catch_up()

    def proof(self) -> Proof | None:
        return None if self._proof_is_void else self._folder.proof()

    async def largest(self, seconds: float) -> tuple[VariableSize, ...] | None:
        """A kernel whose native code holds the GIL does not answer."""
        if self.runtime is None:
            return None
        if self._largest is None or self._largest.done():
            self._largest = asyncio.get_running_loop().create_future()
            self.send(AskLargest())
        answered, _ = await asyncio.wait([self._largest], timeout=seconds)
        sizes = answered.pop().result().sizes if answered else None
        return None if sizes is None else tuple(VariableSize(*size) for size in sizes.items())

    def remains(self, within: float) -> Remains:
        folder = self._folder
        dump = folder.fault_dump()
        return Remains(
            stderr=folder.last_words(2, within) if self.runtime else None,
            stdout=folder.last_words(1, within),
            dump=dump,
            sources=folder.cell_sources() if dump else {},
            native_exit=folder.left_by_c_exit(),
        )

    def mend(self) -> None:
        problem = self._folder.mend()
        cost = "so a crash may come with no traceback or last words"
        self.limitation = problem and f"The kernel's temp folder {problem}, {cost}."

    def close(self) -> None:
        self._channel.close()
        self._folder.close()

    def _take(self, report: Report) -> None:
        match report:
            case Hello(runtime, pid):
                self.runtime, self.pid = runtime, self._channel.peer
                self.stop_signal = layout.STOP_SIGNAL
                self._shares_our_pids = self.pid in (None, pid)
            case ProofVoid():
                self._proof_is_void = True
            case Largest():
                if self._largest and not self._largest.done():
                    self._largest.set_result(report)
            case _:
                self.stops += isinstance(report, CellStopped)
                self._on_report(report)
