"""Our two events, on Jupyter's event bus."""

import asyncio
from collections import deque

from jupyter_events import EventLogger

from ..core.health import Health
from ..core.incident import Incident
from ..core.message import Json
from ..core.wire import to_json
from ..error_log import ErrorLog
from . import api


class Emitter:
    def __init__(self, logger: EventLogger, errors: ErrorLog) -> None:
        self._logger, self._errors = logger, errors
        self._unsent: deque[tuple[str, Json]] = deque()
        for schema in api.event_schemas():
            logger.register_event_schema(schema)

    def health(self, health: Health) -> None:
        self._emit(api.HEALTH_EVENT, to_json(health))

    def incident(self, incident: Incident) -> None:
        data = {k: v for k, v in to_json(incident).items() if k not in api.NOT_IN_EVENTS}
        self._emit(api.INCIDENT_EVENT, data)

    def _emit(self, schema_id: str, data: Json) -> None:
        """One in each turn of the event loop, because validating an event is slow."""
        self._unsent.append((schema_id, data))
        if len(self._unsent) == 1:
            asyncio.get_running_loop().call_soon(self._emit_next)

    def _emit_next(self) -> None:
        schema_id, data = self._unsent.popleft()
        if self._unsent:
            asyncio.get_running_loop().call_soon(self._emit_next)
        with self._errors.contained("emitting an event"):
            self._logger.emit(schema_id=schema_id, data=data)
