"""The OpenAPI document, made from the same signatures that check the requests."""

import re
from collections.abc import Sequence
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import msgspec

from sweeper.server.routing import ApiRoute, Csv
from sweeper.server.schemas import Problem

Json = dict[str, Any]

_PLACES = {"query": "query", "headers": "header"}


def document(endpoints: Sequence[ApiRoute]) -> Json:
    schemas: Json = {}
    paths: Json = {}
    for endpoint in endpoints:
        operation = _operation(endpoint, schemas)
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "Sweeper", "version": version("platform-sweeper")},
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(endpoint: ApiRoute, schemas: Json) -> Json:
    answer = _content(endpoint.types["return"], schemas)
    responses = {str(s): {"description": HTTPStatus(s).phrase} | answer for s in endpoint.statuses}
    responses["default"] = {"description": "An error"} | _content(Problem, schemas)
    operation: Json = {
        "operationId": endpoint.handler.__name__,
        "description": endpoint.handler.__doc__,
        "security": [{"token": [endpoint.role]}] if endpoint.role else [],
        "parameters": _parameters(endpoint, schemas),
        "responses": responses,
    }
    if "body" in endpoint.types:
        operation["requestBody"] = _content(endpoint.types["body"], schemas)
    return operation


def _parameters(endpoint: ApiRoute, schemas: Json) -> list[Json]:
    found = [("path", name, str, True) for name in re.findall(r"\{(\w+)\}", endpoint.path)] + [
        (place, field.encode_name, field.type, field.required)
        for part, place in _PLACES.items()
        if part in endpoint.types
        for field in msgspec.structs.fields(endpoint.types[part])
    ]
    return [
        {"in": place, "name": name, "required": required, "schema": _schema(kind, schemas)}
        for place, name, kind, required in found
    ]


def _content(kind: Any, schemas: Json) -> Json:
    if kind is Csv:
        return {"content": {Csv.media_type: {"schema": {"type": "string"}}}}
    return {"content": {"application/json": {"schema": _schema(kind, schemas)}}}


def _schema(kind: Any, schemas: Json) -> Json:
    """The schema of a type. The structs that it refers to are added to `schemas`."""
    template = "#/components/schemas/{name}"
    (schema,), named = msgspec.json.schema_components([kind], ref_template=template)
    schemas.update(named)
    return schema
