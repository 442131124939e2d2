"""The agent of a kernel that we cannot get into. It knows nothing, and does nothing."""

from collections.abc import Mapping, Sequence

from ..core.health import VariableSize
from ..core.ledger import Proof
from ..tasks import OffLoop
from .base import Agent, Remains, SentSignal, Stacks
from .protocol import Order


class NoAgent(Agent):
    def __init__(self, limitation: str | None = None) -> None:
        self.limitation = limitation

    @property
    def why_no_snapshots(self) -> str | None:
        return self.limitation or "Snapshots need an IPython kernel or IRkernel on this host."

    def environment(self, theirs: Mapping[str, str], hash_seed: int | None) -> dict[str, str]:
        return {}

    def send(self, order: Order) -> None:
        pass

    def catch_up(self) -> None:
        pass

    def proof(self) -> Proof | None:
        return None

    async def largest(self, seconds: float) -> tuple[VariableSize, ...] | None:
        return None

    async def stacks(self, off_loop: OffLoop) -> Stacks:
        return Stacks()

    def sources(self) -> Mapping[str, str]:
        return {}

    def sent_signals(self) -> Sequence[SentSignal]:
        return ()

    def remains(self, within: float) -> Remains:
        return Remains()

    def mend(self) -> None:
        pass

    def close(self) -> None:
        pass
