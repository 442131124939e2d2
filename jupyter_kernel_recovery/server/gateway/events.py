"""Listens to the gateway's event bus, for our two events."""

from collections.abc import Callable

from ...core.message import Json, parse
from ..api import HEALTH_EVENT, INCIDENT_EVENT
from ..framing import Frame
from .kept_socket import KeptSocket, Reach


class FarEvents:
    def __init__(
        self, reach: Reach, on_health: Callable[[Json], None], on_incident: Callable[[Json], None]
    ) -> None:
        self._reach = reach
        self._listeners = {HEALTH_EVENT: on_health, INCIDENT_EVENT: on_incident}
        self._socket: KeptSocket | None = None

    def listen(self, *, is_wanted: bool) -> None:
        if is_wanted:
            self._socket = self._socket or KeptSocket(self._reach, "api/events/subscribe", self)
        elif self._socket:
            self._socket.close()
            self._socket = None

    def on_frame(self, frame: Frame) -> None:
        event = parse(frame.encode() if isinstance(frame, str) else frame)
        if listener := self._listeners.get(str(event.get("schema_id"))):
            listener(event)

    async def before_opening(self) -> None:
        pass

    async def on_open(self) -> None:
        """A poll finds what was missed."""
        self._reach.on_change()

    def on_lost(self) -> None:
        pass
