"""Decodes Kafka Connect's and Debezium's logical types to Decimal, date, time and datetime."""

from base64 import b64decode
from collections.abc import Callable, Container, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec

from streamer.errors import InvalidEvent

type Row = dict[str, Any]
type ColumnDecoders = Sequence[tuple[str, Callable[[Any], Any]]]

_LOCAL_EPOCH = datetime(1970, 1, 1)
_DAY_NS, _MILLISECOND_NS, _MICROSECOND_NS = 86_400 * 10**9, 10**6, 10**3
_MAX_DECIMAL_BYTES = 512
_VALUE_ERRORS = (ValueError, TypeError, KeyError, AttributeError, ArithmeticError)


class _Schema(msgspec.Struct):
    """The attributes of a Kafka Connect schema that are used."""

    field: str = ""
    name: str | None = None
    parameters: dict[str, Any] | None = None
    fields: list[_Schema] = []


def _decode_decimal(scale: Any, value: Any) -> Decimal:
    if isinstance(value, str):
        value = b64decode(value, validate=True)
    if not isinstance(value, bytes):  # The converter's decimal.format is NUMERIC.
        return Decimal(str(value))
    if not 0 < len(value) <= _MAX_DECIMAL_BYTES:
        raise ValueError
    return Decimal(f"{int.from_bytes(value, signed=True)}e{-int(scale)}")  # scaleb() would round.


def decode_variable_scale_decimal(value: Any) -> Decimal:
    return _decode_decimal(value["scale"], value["value"])


def _decode_timestamp(unit_ns: int, value: int) -> datetime:
    """Return a naive datetime: Debezium encodes a local time as if it were UTC."""
    try:
        return _LOCAL_EPOCH + timedelta(microseconds=value * unit_ns // 1000)
    except OverflowError:  # PostgreSQL's infinity and -infinity.
        return datetime.max if value > 0 else datetime.min


def _decode_date(value: int) -> date:
    return _decode_timestamp(_DAY_NS, value).date()


def _decode_time(unit_ns: int, value: int) -> time:
    return _decode_timestamp(unit_ns, value).time()


def _parse_local_value(value_type: type[date] | type[time], text: str) -> date | time:
    """Debezium appends Z to the ISO 8601 text of values that have no zone."""
    return value_type.fromisoformat(text.removesuffix("Z"))


_DECODER_BY_TYPE: dict[str, Callable[[Any], Any]] = {
    "io.debezium.data.VariableScaleDecimal": decode_variable_scale_decimal,
    "io.debezium.time.Date": _decode_date,
    "io.debezium.time.Time": partial(_decode_time, _MILLISECOND_NS),
    "io.debezium.time.MicroTime": partial(_decode_time, _MICROSECOND_NS),
    "io.debezium.time.NanoTime": partial(_decode_time, 1),
    "io.debezium.time.Timestamp": partial(_decode_timestamp, _MILLISECOND_NS),
    "io.debezium.time.MicroTimestamp": partial(_decode_timestamp, _MICROSECOND_NS),
    "io.debezium.time.NanoTimestamp": partial(_decode_timestamp, 1),
    "io.debezium.time.IsoDate": partial(_parse_local_value, date),
    "io.debezium.time.IsoTime": partial(_parse_local_value, time),
    "io.debezium.time.IsoTimestamp": partial(_parse_local_value, datetime),
    "org.apache.kafka.connect.data.Date": _decode_date,
    "org.apache.kafka.connect.data.Time": partial(_decode_time, _MILLISECOND_NS),
    "org.apache.kafka.connect.data.Timestamp": partial(_decode_timestamp, _MILLISECOND_NS),
}


def get_type_decoder(
    type_name: str | None, parameters: dict[str, Any] | None = None
) -> Callable[[Any], Any] | None:
    """Return the decoder of a logical type, or None if its values need no decoding."""
    if type_name == "org.apache.kafka.connect.data.Decimal":
        return partial(_decode_decimal, (parameters or {}).get("scale"))
    return _DECODER_BY_TYPE.get(type_name or "")


def build_column_decoders(
    schema: Any, is_envelope: bool, columns: Container[str] | None
) -> ColumnDecoders:
    """Return the decoders that a Kafka Connect `schema` declares for `columns`, or for all."""
    try:
        fields = msgspec.convert(schema, _Schema).fields
    except msgspec.ValidationError:
        raise InvalidEvent(0, "schema", "is not a Kafka Connect schema") from None
    if is_envelope:
        fields = next((field.fields for field in fields if field.field == "after"), [])
    return [
        (field.field, decode)
        for field in fields
        if (columns is None or field.field in columns)
        and (decode := get_type_decoder(field.name, field.parameters))
    ]


def decode_columns(row: Row, decoders: ColumnDecoders) -> Row:
    """Return a copy of `row` with `decoders` applied. Raises InvalidEvent."""
    row = row.copy()
    for column, decode in decoders:
        if (value := row.get(column)) is not None:
            try:
                row[column] = decode(value)
            except _VALUE_ERRORS:
                raise InvalidEvent(0, column, "is not a valid value of its logical type") from None
    return row


def decode_extended_json(value: Any) -> Any:
    """Return the value of a MongoDB Extended JSON scalar. Other values are returned unchanged."""
    match value:
        case {"$oid": text}:
            return text
        case {"$numberInt": text} | {"$numberLong": text}:
            return int(text)
        case {"$numberDecimal": text} | {"$numberDouble": text}:
            return Decimal(text)
        case {"$date": str(text)}:
            return datetime.fromisoformat(text)
        case {"$date": epoch_ms}:
            local_time = _decode_timestamp(_MILLISECOND_NS, decode_extended_json(epoch_ms))
            return local_time.replace(tzinfo=UTC)
    return value
