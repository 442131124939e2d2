"""The OpenAPI description, and the event schemas that are cut from it."""

import functools
import json
from pathlib import Path
from typing import Any

from ..core.message import Json

INCIDENT_EVENT = "urn:jupyter-kernel-recovery:incident:v1"
HEALTH_EVENT = "urn:jupyter-kernel-recovery:health:v1"
#: Operators ship events to shared logs, and these may quote a user's data.
NOT_IN_EVENTS = ("stderr_tail", "traceback")


@functools.cache
def openapi() -> Json:
    return dict(json.loads(Path(__file__).with_name("openapi.json").read_text(encoding="utf-8")))


def event_schemas() -> list[Json]:
    schemas = []
    for event, name in ((INCIDENT_EVENT, "Incident"), (HEALTH_EVENT, "Health")):
        schema = _inlined(openapi()["components"]["schemas"][name])
        schema["required"] = [key for key in schema["required"] if key not in NOT_IN_EVENTS]
        for key in NOT_IN_EVENTS:
            schema["properties"].pop(key, None)
        schemas.append({"$id": event, "version": "1", "title": name, **schema})
    return schemas


def _inlined(node: Any) -> Any:
    if isinstance(node, list):
        return [_inlined(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return _inlined(openapi()["components"]["schemas"][node["$ref"].rpartition("/")[2]])
    return {key: _inlined(value) for key, value in node.items()}
