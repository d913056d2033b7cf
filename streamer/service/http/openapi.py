"""Builds the OpenAPI document from the endpoint declarations."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from streamer.model.format_v1 import SnapshotMessage, UpdateMessage
from streamer.service.http.auth import AccessLevel
from streamer.service.http.endpoint import JSON_TYPE, Endpoint
from streamer.service.http.responses import ErrorResponse, MeasuredRule

_STRING_SCHEMA = {"type": "string"}
_BODY_MEDIA_TYPES = (JSON_TYPE, "application/x-ndjson", "application/msgpack")
_ACCESS_DESCRIPTIONS = {
    AccessLevel.PUBLIC: "Requires no token.",
    AccessLevel.READ: "Requires `token` or `read_token` if `token` is set.",
    AccessLevel.FULL: "Requires `token` if it is set.",
}


def build_openapi_document(endpoints: Sequence[Endpoint]) -> dict[str, Any]:
    types = [ErrorResponse, MeasuredRule, SnapshotMessage, UpdateMessage]
    for endpoint in endpoints:
        types += filter(None, (endpoint.response_type, endpoint.body_type))
    schemas, components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    schema_by_type = dict(zip(types, schemas, strict=True))
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "streamer",
            "summary": "Exact association rules over a changing set of baskets.",
            "version": version("streamer"),
        },
        "paths": {
            endpoint.path: {endpoint.method.lower(): _build_operation(endpoint, schema_by_type)}
            for endpoint in endpoints
        },
        "components": {
            "schemas": components,
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _build_operation(endpoint: Endpoint, schemas: dict[Any, Any]) -> dict[str, Any]:
    query_schema = msgspec.json.schema(endpoint.query_type)["$defs"][endpoint.query_type.__name__]
    parameters = [
        {"name": name, "in": "query", "description": schema.pop("description"), "schema": schema}
        for name, schema in query_schema["properties"].items()
    ]
    parameters += [
        {"name": name, "in": "path", "required": True, "schema": _STRING_SCHEMA}
        for name in re.findall(r"{(\w+)}", endpoint.path)
    ]
    parameters += [
        {"name": name, "in": "header", "description": description, "schema": _STRING_SCHEMA}
        for name, description in endpoint.headers.items()
    ]
    content = {endpoint.media_type: {"schema": schemas.get(endpoint.response_type, _STRING_SCHEMA)}}
    if endpoint.alternative_media_type:
        content[endpoint.alternative_media_type] = {"schema": _STRING_SCHEMA}
    operation = {
        "summary": endpoint.summary,
        "description": _ACCESS_DESCRIPTIONS[endpoint.access],
        "security": [] if endpoint.access is AccessLevel.PUBLIC else [{"bearer": []}],
        "parameters": parameters,
        "responses": {
            "200": {"description": "Success.", "content": content},
            "default": {
                "description": "An error. After 429 or 503, retry in Retry-After seconds.",
                "content": {JSON_TYPE: {"schema": schemas[ErrorResponse]}},
            },
        },
    }
    if endpoint.body_type:
        content = {name: {"schema": schemas[endpoint.body_type]} for name in _BODY_MEDIA_TYPES}
        operation["requestBody"] = {"required": True, "content": content}
    return operation
