"""The OpenAPI description."""

import re
from typing import Any

from jupyter_kernel_recovery.core.message import Json
from jupyter_kernel_recovery.server.operations import OPERATIONS, PREFIX, Operation, Query

from . import shapes

_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", dict: "object"}
_ERROR = {"type": "object", "required": ["message"], "properties": {"message": {"type": "string"}}}


def document() -> Json:
    paths: Json = {}
    for operation in OPERATIONS:
        path = paths.setdefault(f"/{PREFIX}/{operation.path}", _path(operation.path))
        path[operation.method.lower()] = _operation(operation)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "jupyter-kernel-recovery",
            "version": "1",
            "description": "Routes are under the server's base URL, and are authorized as the "
            "`kernels` resource. Later releases may add fields.",
        },
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {
                "Error": {"description": "The message names the problem.", **_content(_ERROR)}
            },
            "schemas": {name: _object(kind) for kind, name in shapes.COMPONENTS.items()},
        },
    }


def _path(path: str) -> Json:
    schema = {"type": "string", "minLength": 1}
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": schema}
        for name in re.findall(r"{(\w+)}", path)
    ]
    return _without_blanks(parameters=parameters)


def _operation(operation: Operation) -> Json:
    responses: Json = (
        {"200": {"description": "OK", **_content(_schema(operation.response))}}
        if operation.response
        else {"204": {"description": "Done"}}
    )
    for status in sorted({403, *operation.errors}):
        responses[str(status)] = {"$ref": "#/components/responses/Error"}
    body = None
    if operation.body:
        schema = {**_object(operation.body, in_request=True), "additionalProperties": False}
        body = {"required": True, **_content(schema)}
    return _without_blanks(
        summary=operation.summary,
        parameters=list(map(_query, operation.query)),
        requestBody=body,
        responses=responses,
    )


def _query(query: Query) -> Json:
    limits = _without_blanks(minimum=query.minimum, maximum=query.maximum, default=query.default)
    return {"name": query.name, "in": "query", "schema": {**_schema(query.kind), **limits}}


def _schema(kind: Any, *, in_request: bool = False) -> Json:
    if inner := shapes.unless_null(kind):
        schema = _schema(inner, in_request=in_request)
        if "$ref" in schema or "enum" in schema:
            return {"oneOf": [schema, {"type": "null"}]}
        return {**schema, "type": [schema["type"], "null"]}
    if item := shapes.item(kind):
        return {"type": "array", "items": _schema(item, in_request=in_request)}
    if choices := shapes.choices(kind):
        return {"type": "string", "enum": choices}
    if kind in shapes.COMPONENTS:
        return {"$ref": f"#/components/schemas/{shapes.COMPONENTS[kind]}"}
    return {"type": _TYPES[kind]} if kind in _TYPES else _object(kind, in_request=in_request)


def _object(kind: type, *, in_request: bool = False) -> Json:
    """A response has every field. A request may leave out those with a default."""
    fields = shapes.fields(kind)
    return _without_blanks(
        type="object",
        description=shapes.description(kind),
        required=[field.name for field in fields if not (in_request and field.has_default)],
        properties={
            field.name: {
                **_schema(field.kind, in_request=in_request),
                **field.constraints,
                **_without_blanks(description=field.description),
            }
            for field in fields
        },
    )


def _content(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}


def _without_blanks(**values: Any) -> Json:
    return {key: value for key, value in values.items() if value not in (None, [])}
