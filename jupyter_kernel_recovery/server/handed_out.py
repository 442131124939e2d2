"""The clients that a kernel's manager hands out inside the server. They go through the relay.

The relay runs on the server's event loop. A client that blocks that loop while it waits would
wait for ever, so such a client goes straight to the kernel, as on stock.
"""

import asyncio
import functools
import threading
import uuid
import weakref
from collections.abc import Callable
from typing import Any

import zmq
import zmq.asyncio
from jupyter_client.client import KernelClient

from ..core.incident import Incident
from ..core.ledger import Proof
from ..process.upstream import is_run_sync_for
from ..relay.zeromq import connect_to_kernel
from ..supervision.manager import SupervisedKernelManager
from ..supervision.supervisor import Supervisor
from .direct import DirectClient
from .door import Door, Label, context

#: Milliseconds for which a client that changes over waits for its subscription.
_CONNECT_WAIT = 1000


class HandsOutClients(SupervisedKernelManager):
    """By whichever way they are asked for: `client`, `blocking_client` or `client_factory`."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.routes: weakref.WeakSet[_Route] = weakref.WeakSet()
        #: The loop that the relay runs on, and its thread.
        self.home: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None
        for name in ("client_factory", "blocking_class"):
            setattr(self, name, _relayed(getattr(self, name)))
            self.observe(lambda change: setattr(self, change.name, _relayed(change.new)), name)

    @property
    def label(self) -> Label | None:
        return None

    async def on_start(self, arguments: dict[str, Any]) -> None:
        self.home = asyncio.get_running_loop(), threading.current_thread()
        await super().on_start(arguments)

    def tell_clients(
        self, supervisor: Supervisor, why: Incident | str, proof: Proof | None
    ) -> None:
        for route in list(self.routes):
            route.direct.on_death(supervisor.replies, why, proof, is_relayed=route.is_relayed)


class _Route:
    """Where one client's sockets lead."""

    def __init__(self, client: KernelClient, manager: HandsOutClients) -> None:
        self._client, self._manager = weakref.ref(client), manager
        self.direct = DirectClient(client, self._before_send)
        self._door: Door | None = None
        self._sockets: weakref.WeakKeyDictionary[Any, tuple[str, bytes | None]]
        self._sockets = weakref.WeakKeyDictionary()
        self._stays_direct = False
        manager.routes.add(self)

    @property
    def is_relayed(self) -> bool:
        return self._door is not None

    def connect(self, channel: str, identity: bytes | None, stock: Callable[..., Any]) -> Any:
        client, manager = self._client(), self._manager
        assert client
        if not (self._door or self._stays_direct):
            # Its caller may have pointed it at another kernel.
            is_ours = (client.ip, client.shell_port) == (manager.ip, manager.shell_port)
            if is_ours and manager.supervisor and manager.home:
                clients, errors = manager.supervisor.clients, manager.services.errors
                self._door = Door(clients, client.session, manager.home[0], errors, manager.label)
        if self._door is None:
            self._stays_direct = True
            return stock(identity)
        socket = self._door.open(channel, is_async=isinstance(client.context, zmq.asyncio.Context))
        self._sockets[socket] = channel, identity
        return socket

    def _before_send(self, *, is_blocking: bool) -> None:
        door, home = self._door, self._manager.home
        # The reply to a cell that the relay has would be lost on the way over.
        if door is None or home is None or self.direct.awaits_cell:
            return
        if is_run_sync_for(home[1]) or (is_blocking and threading.current_thread() is home[1]):
            self._door, self._stays_direct = None, True
            for socket, (channel, identity) in list(self._sockets.items()):
                if not socket.closed:
                    door.shut(socket)
                    self._connect_directly(socket, channel, identity)

    def _connect_directly(self, socket: Any, channel: str, identity: bytes | None) -> None:
        """Waits for the connection, since output that comes before it would be missed."""
        if identity:
            socket.identity = identity
        socket.rcvhwm = 1000
        address = f"inproc://monitor-{uuid.uuid4().hex}"
        socket.monitor(address, zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_CONNECT_RETRIED)
        with context().socket(zmq.PAIR) as monitor:
            monitor.connect(address)
            connect_to_kernel(socket, self._manager, channel)
            monitor.poll(_CONNECT_WAIT)
            socket.monitor(None, 0)


@functools.cache
def _relayed(stock: Any) -> Any:
    if not issubclass(stock, KernelClient) or hasattr(stock, "kernel_recovery_route"):
        return stock

    def __init__(self: Any, *arguments: Any, **keywords: Any) -> None:
        stock.__init__(self, *arguments, **keywords)
        if isinstance(self.parent, HandsOutClients):
            self.kernel_recovery_route = _Route(self, self.parent)

    def connector(channel: str) -> Callable[..., Any]:
        def connect(self: Any, identity: bytes | None = None) -> Any:
            direct = functools.partial(getattr(stock, f"connect_{channel}"), self)
            route = self.kernel_recovery_route
            return route.connect(channel, identity, direct) if route else direct(identity)

        return connect

    members = {
        f"connect_{name}": connector(name) for name in ("shell", "iopub", "stdin", "control")
    }
    about = {"__module__": __name__, "__init__": __init__, "kernel_recovery_route": None}
    return type(stock)(stock.__name__, (stock,), {**members, **about})
