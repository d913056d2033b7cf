"""Transcodes Avro data to the JSON that the adapters read. Requires the `avro` extra."""

import json
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import msgspec
from fastavro import parse_schema, schemaless_reader
from fastavro.schema import SchemaParseException, UnknownType

from streamer.errors import InvalidEvent

_NAMED_TYPES = ("record", "error", "enum", "fixed")
_DATA_ERRORS = (EOFError, ValueError, LookupError, TypeError, ArithmeticError, OSError)
_SCHEMA_ERRORS = (
    SchemaParseException,
    UnknownType,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
)
# Bytes become base64, as with Kafka Connect's JsonConverter, and dates and times ISO 8601.
_encode_json = msgspec.json.Encoder(decimal_format="number").encode


class AvroTranscoder:
    """Transcodes the data of one writer schema, for one kind of `input`."""

    def __init__(self, schema_texts: Sequence[str], input_format: str, max_depth: int) -> None:
        """`schema_texts` ends with the schema, after those it references. Raises InvalidEvent."""
        self._input_format = input_format
        named_types: dict[str, Any] = {}
        try:
            for text in schema_texts:
                schema = parse_schema(json.loads(text, object_hook=_drop_default), named_types)
            builder = _SchemaBuilder(named_types, max_depth, input_format == "debezium")
            self._schema = parse_schema(builder.build_schema(schema, 0))
            self._connect_schema = msgspec.Raw(_encode_json(builder.build_connect_schema(schema)))
        except _SCHEMA_ERRORS:
            raise InvalidEvent(0, "schema", "is not a valid Avro schema") from None
        self.record_name: str | None = schema.get("name") if isinstance(schema, dict) else None

    def transcode(self, data: bytes, start: int) -> bytes:
        """Return the JSON of `data[start:]`. Raises InvalidEvent unless that is one whole value."""
        stream = BytesIO(data)
        stream.seek(start)
        try:
            value: Any = schemaless_reader(stream, self._schema)
            if stream.tell() != len(data):
                raise ValueError
            if self._input_format == "debezium":
                value = {"schema": self._connect_schema, "payload": value}
            elif self._input_format == "events":
                value = _drop_null_op(value)
            return _encode_json(value)
        except _DATA_ERRORS:
            reason = "does not match its Avro schema, or is nested deeper than max_depth"
            raise InvalidEvent(0, "event", reason) from None


def _drop_default(definition: dict[str, Any]) -> dict[str, Any]:
    """A writer's defaults are never used, and Java accepts some that fastavro rejects."""
    definition.pop("default", None)
    return definition


def _drop_null_op(value: Any) -> Any:
    """An Avro record cannot omit a field, so null selects the default `op`."""
    for event in value if type(value) is list else [value]:
        if type(event) is dict and "op" in event and event["op"] is None:
            del event["op"]
    return value


class _SchemaBuilder:
    """Rewrites a parsed schema so that fastavro reads any data in bounded stack, time and memory.

    fastavro recurses in C with no depth limit, so named types are copied per depth, up to
    `max_depth`. It also trusts an array's length, which data cannot bound if the elements occupy no
    bytes. Both cases get an enum with no symbols, which fails when it is read.
    """

    def __init__(self, named_types: dict[str, Any], max_depth: int, is_connect: bool) -> None:
        self._named_types = named_types
        self._max_depth = max_depth
        self._is_connect = is_connect
        self._defined_names: set[str] = set()

    def build_schema(self, schema: Any, depth: int) -> Any:
        if isinstance(schema, list):
            return [self.build_schema(branch, depth) for branch in schema]
        schema = self._resolve_name(schema)
        if isinstance(schema, str):
            return schema
        kind = schema["type"]
        if kind in ("record", "error", "array", "map") and depth >= self._max_depth:
            return self._make_unreadable_type()
        if kind == "array" and self._is_zero_width(schema["items"], depth):
            return {"type": kind, "items": self._make_unreadable_type()}
        if child_key := {"array": "items", "map": "values"}.get(kind):
            return {"type": kind, child_key: self.build_schema(schema[child_key], depth + 1)}
        result = {key: schema[key] for key in ("type", "symbols", "size") if key in schema}
        # The Debezium adapter decodes Connect's logical types itself, as it does for JSON.
        if not (self._is_connect and "connect.name" in schema):
            keys = ("logicalType", "precision", "scale")
            result |= {key: schema[key] for key in keys if key in schema}
        if kind not in _NAMED_TYPES:
            return result if len(result) > 1 else kind
        name = result["name"] = f"depth{depth}.{schema['name']}"
        if name in self._defined_names:
            return name
        self._defined_names.add(name)
        if "fields" in schema:
            result["fields"] = [
                {"name": field["name"], "type": self.build_schema(field["type"], depth + 1)}
                for field in schema["fields"]
            ]
        return result

    def build_connect_schema(self, schema: Any, has_envelope: bool = True) -> dict[str, Any]:
        """Return the part of a row's or an envelope's Connect schema that names logical types."""
        fields = []
        for field in self._unwrap_optional(schema).get("fields", ()):
            field_type = self._unwrap_optional(field["type"])
            entry = {"field": field["name"]}
            if has_envelope and field["name"] == "after" and "fields" in field_type:
                entry |= self.build_connect_schema(field_type, False)
            elif "connect.name" in field_type:
                entry["name"] = field_type["connect.name"]
                scale = {"scale": field_type.get("scale")}
                entry["parameters"] = field_type.get("connect.parameters", scale)
            else:
                continue
            fields.append(entry)
        return {"fields": fields}

    def _resolve_name(self, schema: Any) -> Any:
        return self._named_types.get(schema, schema) if isinstance(schema, str) else schema

    def _unwrap_optional(self, schema: Any) -> dict[str, Any]:
        """Return the only non-null type of `schema`, or {} if that is a primitive or ambiguous."""
        branches = [b for b in (schema if isinstance(schema, list) else [schema]) if b != "null"]
        schema = self._resolve_name(branches[0]) if len(branches) == 1 else None
        return schema if isinstance(schema, dict) else {}

    def _is_zero_width(self, schema: Any, depth: int) -> bool:
        schema = self._resolve_name(schema)
        if not isinstance(schema, dict):
            return bool(schema == "null")
        if "fields" in schema and depth < self._max_depth:
            return all(self._is_zero_width(field["type"], depth + 1) for field in schema["fields"])
        return schema["type"] == "null" or (schema["type"] == "fixed" and not schema["size"])

    def _make_unreadable_type(self) -> dict[str, Any]:
        self._defined_names.add(name := f"Unreadable{len(self._defined_names)}")
        return {"type": "enum", "name": name, "symbols": []}
