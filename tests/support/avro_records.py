"""Avro schemas and data in a schema registry's wire format, and a loopback registry."""

import io
import json
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import fastavro

from tests.support.loopback_server import serve_json


def make_record_schema(name, /, **field_types):
    fields = [{"name": field, "type": field_type} for field, field_type in field_types.items()]
    return {"type": "record", "name": name, "fields": fields}


def make_envelope_schema(row_schema, source_schema):
    """Return a change event's schema, which defines the row type once, as Debezium's does."""
    return make_record_schema(
        "Envelope",
        before=["null", row_schema],
        after=["null", row_schema["name"]],
        source=source_schema,
        op="string",
    )


def make_encoder(schema_id, schema, named_types=None):
    parsed_schema = fastavro.parse_schema(schema, named_types)

    def encode_value(value):
        stream = io.BytesIO()
        stream.write(schema_id.to_bytes(5))
        fastavro.schemaless_writer(stream, parsed_schema, value)
        return stream.getvalue()

    return encode_value


@contextmanager
def serve_registry(tls_context=None):
    """Yield a registry whose `failure`, if set, is the response to every request."""
    registry = SimpleNamespace(resources={}, requests=[], failure=None, authorization=None)

    def handle_request(request, _):
        registry.requests.append(path := urlsplit(request.path).path)
        if request.headers["Authorization"] != registry.authorization:
            return 401, {"error_code": 401}
        if registry.failure:
            return registry.failure
        if path not in registry.resources:
            return 404, {"error_code": 40403}
        return 200, registry.resources[path]

    def register_schema(schema, subject="events-value", **fields):
        """Return the schema's encoder, unless `fields` give it another type."""
        schema_id = len(registry.resources) // 2 + 1
        path = f"/schemas/ids/{schema_id}"
        registry.resources[path] = {"schema": json.dumps(schema), **fields}
        registry.resources[f"{path}/versions"] = [{"subject": subject, "version": 1}]
        return None if fields else make_encoder(schema_id, schema)

    with serve_json(handle_request, tls_context) as registry.url:
        registry.register_schema = register_schema
        yield registry
