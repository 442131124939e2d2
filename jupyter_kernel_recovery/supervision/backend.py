"""Where a supervisor gets its processes, agents and transports. Tests give it fakes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from ..agents.base import Agent
from ..agents.kinds import make_agent
from ..agents.protocol import Report
from ..core.message import Message
from ..process.base import Callbacks, KernelProcess
from ..process.launcher import Launcher, Prepare
from ..process.managed import Surroundings
from ..process.upstream import HookedKernelManager
from ..relay.transport import Transport
from ..relay.zeromq import ZmqTransport
from .services import Services


@dataclass(frozen=True)
class KernelFacts:
    id: str
    name: str
    language: str
    may_restart: bool = True
    #: Its kernelspec does not forbid them.
    allows_snapshots: bool = True


class Backend(Protocol):
    facts: KernelFacts

    @property
    def secret(self) -> str:
        """The key that signs its messages."""

    def make_agent(self, on_report: Callable[[Report], None], *, snapshots: bool) -> Agent: ...

    async def launch(
        self, prepare: Prepare, callbacks: Callbacks, *, new_ports: bool
    ) -> KernelProcess: ...

    def connect(self, on_message: Callable[[Message], None]) -> Transport: ...

    def expect_end(self, *, asked: bool) -> None: ...

    async def tidy(self, *, restart: bool, in_doubt: bool) -> None:
        """Give back what a launch took. With `restart`, keep what the next one needs."""


class JupyterBackend(Launcher):
    """By way of a kernel manager of jupyter_client's."""

    def __init__(
        self, manager: HookedKernelManager, services: Services, arguments: dict[str, Any]
    ) -> None:
        settings, spec = services.settings, manager.kernel_spec
        protects = settings.memory_guard == "protect"
        super().__init__(
            Surroundings(manager, services.processes, services.errors, services.off_loop, protects),
            arguments,
            settings.memory_limit or settings.recycle_above,
        )
        self._context = services.context
        ours = spec.metadata.get("kernel_recovery", {}) if spec else {}
        self.facts = KernelFacts(
            str(manager.kernel_id),
            manager.kernel_name,
            spec.language if spec else "",
            manager.autorestart,
            isinstance(ours, dict) and ours.get("snapshots", True) is True,
        )

    @property
    def secret(self) -> str:
        return str(self._manager.session.key, errors="replace")

    def make_agent(self, on_report: Callable[[Report], None], *, snapshots: bool) -> Agent:
        return make_agent(self.facts.language, on_report, snapshots=snapshots)

    def connect(self, on_message: Callable[[Message], None]) -> Transport:
        return ZmqTransport(self._manager, self._context, on_message)

    def expect_end(self, *, asked: bool) -> None:
        self._manager.shutting_down = asked
