"""Decodes the key and the value of a Debezium record. No other module here reads their bytes."""

from collections.abc import Container
from functools import lru_cache
from typing import Any

import msgspec

from streamer.errors import InvalidEvent
from streamer.ingest.records.debezium.logical_types import (
    ColumnDecoders,
    Row,
    build_column_decoders,
    decode_columns,
    decode_extended_json,
)
from streamer.ingest.records.debezium.source_position import Source
from streamer.ingest.records.decoder import DECODE_ERRORS, DepthLimitedDecoder, make_decode_error

UPSERT_OPS = ("c", "r", "u")
FLATTENED_OP = "flattened"
"""The `op` of a flattened row that has no `__deleted` field, so that its delete is a tombstone."""
_MISSING = msgspec.Raw()
_NO_SOURCE = Source()

type _NonObject = list[Any] | str | float | bool | None


class ChangeEvent(msgspec.Struct, gc=False):
    op: str
    """One of UPSERT_OPS, FLATTENED_OP, "d", "t" or "m"."""
    row: Row | None
    """The new row, or the old one of a delete, before `column_decoders` are applied."""
    source: Source
    column_decoders: ColumnDecoders | None
    """None if the record has no schema."""


class _Envelope(msgspec.Struct, gc=False):
    """The fields that are used. A flattened row may have columns of these names, of any type."""

    op: Any = None
    after: Any = msgspec.UNSET
    before: Any = msgspec.UNSET
    source: Source | _NonObject = None

    @property
    def is_change_event(self) -> bool:
        """False for a flattened row."""
        if self.after is msgspec.UNSET and self.before is msgspec.UNSET:
            return self.op in ("t", "m") and type(self.source) is Source
        return self.op is not None


class _WrappedEnvelope(_Envelope, gc=False):
    """An envelope or its schema wrapper."""

    schema: msgspec.Raw = _MISSING
    payload: _Envelope | _NonObject | msgspec.UnsetType = msgspec.UNSET


class _WrappedRow(msgspec.Struct, gc=False):
    payload: Row


class _Document(dict[str, Any]):
    """A MongoDB document, in which a missing field is null."""

    def __missing__(self, field: str) -> None:
        return None


class EnvelopeDecoder:
    """Decodes records with or without the schema wrapper, flattened or not."""

    def __init__(self, max_depth: int, columns: Container[str] | None) -> None:
        """Only `columns`, or all if None, get a decoder for their logical type."""
        self._columns = columns
        self._decode_envelopes = DepthLimitedDecoder(
            _WrappedEnvelope | None, max_depth
        ).decode_values
        self._decode_wrapped_rows = DepthLimitedDecoder(_WrappedRow, max_depth).decode_values
        self._decode_untyped = DepthLimitedDecoder(Any, max_depth).decode_values
        self._get_column_decoders = lru_cache(maxsize=32)(self._parse_schema)

    def decode_key(self, key: bytes | None) -> tuple[Any, Any]:
        """Return the key, which is a dict of columns if it has any, and its schema or None."""
        try:
            (value,) = self._decode_untyped(key) if key else (None,)
        except DECODE_ERRORS:  # Another converter's raw key also identifies the row.
            return key, None
        if type(value) is dict and len(value) == 2 and "schema" in value and "payload" in value:
            return value["payload"], value["schema"]
        return value, None

    def decode_value(self, value: bytes | None) -> ChangeEvent | None:
        """Return None for a tombstone. Raises InvalidEvent."""
        if not value:
            return None
        try:
            messages = self._decode_envelopes(value)
            if len(messages) != 1:
                raise InvalidEvent(0, "event", "must be one change event")
            envelope = message = messages[0]
            if message and message.schema and type(message.payload) in (_Envelope, type(None)):
                envelope = message.payload
            if envelope is None:
                return None
            is_change_event, decoders = envelope.is_change_event, None
            if envelope is not message:
                decoders = self._get_column_decoders(bytes(message.schema), is_change_event)
            if is_change_event:
                return self._convert_envelope(envelope, decoders)
            if envelope is message:
                return _convert_flattened_row(self._decode_untyped(value)[0], decoders)
            return _convert_flattened_row(self._decode_wrapped_rows(value)[0].payload, decoders)
        except DECODE_ERRORS as error:
            raise make_decode_error(value, error) from None

    def _parse_schema(self, data: bytes, is_envelope: bool) -> ColumnDecoders | None:
        [schema] = self._decode_untyped(data) if data not in (b"null", b"\xc0") else [None]
        return None if schema is None else build_column_decoders(schema, is_envelope, self._columns)

    def _convert_envelope(
        self, envelope: _Envelope, decoders: ColumnDecoders | None
    ) -> ChangeEvent:
        op = envelope.op
        source = envelope.source if type(envelope.source) is Source else _NO_SOURCE
        row = envelope.before if op == "d" else envelope.after
        if type(row) is not dict:
            row, decoders = self._parse_document(row), ()
        if op in UPSERT_OPS:
            if row is None:
                raise InvalidEvent(0, "after", "must be the row, as an object")
        elif op not in ("d", "t", "m"):
            raise InvalidEvent(0, "op", "must be c, r, u, d, t or m")
        return ChangeEvent(op, row, source, decoders)

    def _parse_document(self, text: Any) -> Row | None:
        """Parse the JSON string that MongoDB's connector sends as a row."""
        if type(text) is not str or not text.startswith("{"):
            return None
        document = self._decode_untyped(text.encode())[0]
        decoders = [(field, decode_extended_json) for field in document]
        return _Document(decode_columns(document, decoders))


def _convert_flattened_row(row: Row, decoders: ColumnDecoders | None) -> ChangeEvent:
    op = row.get("__op")
    if op == "d" or row.get("__deleted") in ("true", True):
        op = "d"
    elif "__deleted" not in row:
        op = FLATTENED_OP
    elif op not in UPSERT_OPS:
        op = "r"
    source = Source(table=row["__table"]) if "__table" in row else _NO_SOURCE
    return ChangeEvent(op, row, source, decoders)
