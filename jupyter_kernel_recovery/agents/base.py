"""The contract of an agent: what a supervisor can ask of a kernel beyond Jupyter's protocol."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from ..core.health import VariableSize
from ..core.ledger import Proof
from ..core.stack import Call, WorkerPids
from ..tasks import OffLoop
from .protocol import Order

#: Given an expression and the seconds to wait, gives its value in the kernel as text, or None.
Evaluate = Callable[[str, float], Awaitable[str | None]]


@dataclass(frozen=True)
class Remains:
    """What a kernel left with its agent as it died."""

    #: What native code wrote last. None if the agent did not listen.
    stderr: bytes | None = None
    stdout: bytes = b""
    #: The interpreter's own account of a crash.
    dump: str = ""
    native_exit: bool = False
    loop_stopped: bool = False
    #: Where a kill looks like an exit: it had begun to leave. None if the agent would not know.
    was_leaving: bool | None = None


@dataclass(frozen=True)
class SentSignal:
    """By the kernel's own code, or a fork's."""

    time: float
    #: Of the process that got it.
    pid: int
    number: int
    #: Innermost first. Empty unless the sender sent it to itself.
    calls: Sequence[Call]


@dataclass(frozen=True)
class Stacks:
    #: Each thread's id, where known, and its calls, innermost first. The main one is first.
    threads: Sequence[tuple[int | None, Sequence[Call]]] = ()
    workers: WorkerPids = WorkerPids()
    #: Python could not be asked, so they were read from outside.
    gil_is_held: bool = False


class Agent(ABC):
    """One for each generation. It hands its kernel's reports to the callback that it is given."""

    #: What can load its snapshots, such as "cpython 3.12". None until the kernel has said.
    runtime: str | None = None
    #: The interpreter's, as this host knows it.
    pid: int | None = None
    #: To be removed if the server dies.
    folder: str | None = None
    #: What is off because a folder of ours has failed, in words.
    limitation: str | None = None
    #: A `StopCell` has the kernel raise an error in its cell.
    stops_cells = False
    #: The signal that has to follow that order, if any.
    stop_signal: int | None = None
    #: How often it has done so.
    stops = 0

    @property
    @abstractmethod
    def why_no_snapshots(self) -> str | None: ...

    @abstractmethod
    def environment(self, theirs: Mapping[str, str], hash_seed: int | None) -> dict[str, str]:
        """What to add to the kernel's environment, in order to get in."""

    async def get_in_late(self, implementation: object, evaluate: Evaluate) -> None:  # noqa: B027
        """The kernel has answered, and the environment did not get us in."""

    @abstractmethod
    def send(self, order: Order) -> None:
        """Never waits."""

    @abstractmethod
    def catch_up(self) -> None:
        """Take in all that the kernel has reported, without waiting for the event loop."""

    @abstractmethod
    def proof(self) -> Proof | None:
        """Of which cells have begun. With none, the relay sends one cell at a time."""

    @abstractmethod
    async def largest(self, seconds: float) -> tuple[VariableSize, ...] | None:
        """None if the kernel cannot say, or does not in time."""

    @abstractmethod
    async def stacks(self, off_loop: OffLoop) -> Stacks:
        """It takes a few seconds at most, and never disturbs the kernel."""

    @abstractmethod
    def sources(self) -> Mapping[str, str]:
        """Blocks. The code of recent cells, by the file name that calls give."""

    @abstractmethod
    def sent_signals(self) -> Sequence[SentSignal]:
        """Blocks. The recent ones, oldest first."""

    @abstractmethod
    def remains(self, within: float) -> Remains:
        """Blocks. Words that are older than `within` seconds are not its last."""

    @abstractmethod
    def mend(self) -> None:
        """Blocks. Make again what was removed of its files."""

    @abstractmethod
    def close(self) -> None: ...
