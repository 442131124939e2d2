"""Every private name of jupyter_server that this package relies on."""

from typing import Any

from jupyter_server.base.handlers import APIHandler
from jupyter_server.services.kernels.connection.channels import ZMQChannelsWebsocketConnection

from ..process import upstream as client_upstream

_PRIVATE: dict[Any, tuple[str, ...]] = {
    ZMQChannelsWebsocketConnection: ("_limit_rate", "_on_error", "_open_sessions"),
    APIHandler: ("_track_activity",),
}


def missing_names() -> list[str]:
    return client_upstream.missing_names() + client_upstream.missing_names(_PRIVATE)


def censored_error(manager: Any) -> dict[str, Any]:
    """What stock's WebSocket puts in each error's place, if tracebacks are not allowed."""
    if manager.allow_tracebacks:
        return {}
    traceback = [manager.traceback_replacement_message]
    return {"ename": "ExecutionError", "evalue": "Execution error", "traceback": traceback}


class QuietHandler(APIHandler):
    """Its requests do not count as activity, so they keep no idle server from being culled."""

    _track_activity = False


class StockConnection(ZMQChannelsWebsocketConnection):
    def take_over_session(self) -> None:
        """As stock: a new connection closes the one that had its session id."""
        self.session_key = f"{self.kernel_id}:{self.session.session}"
        if stale := self._open_sessions.get(self.session_key):
            stale.close()
        self._open_sessions[self.session_key] = self.websocket_handler

    def release_session(self) -> None:
        if self._open_sessions.get(self.session_key) is self.websocket_handler:
            del self._open_sessions[self.session_key]

    def censor(self, channel: str, header: dict[str, Any], parts: list[bytes]) -> None:
        """Apply `allow_tracebacks` to `parts`, in place."""
        parsed = {"header": header, "parent_header": None, "content": None}
        self._on_error(channel, parsed, parts)
        if parsed["content"] is not None:
            parts[3] = self.session.pack(parsed["content"])

    def is_over_rate(self, channel: str, header: dict[str, Any], parts: list[bytes]) -> bool:
        parsed = {"header": header, "parent_header": None, "content": None}
        return bool(self._limit_rate(channel, parsed, parts))
