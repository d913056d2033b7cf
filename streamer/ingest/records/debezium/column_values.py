"""Converts column values to names, quantities and times.

`has_schema` tells that logical types are already decoded. Without a schema, a decimal in Debezium's
default encoding is base64 text with no scale, so it is rejected wherever the scale matters.
"""

import re
from base64 import b64decode, b64encode
from datetime import UTC, date, tzinfo
from decimal import Decimal
from typing import Any

from streamer.errors import InvalidEvent
from streamer.ingest.records.debezium.logical_types import (
    decode_columns,
    decode_variable_scale_decimal,
)
from streamer.model.events import make_field_error
from streamer.model.text import normalize_item
from streamer.model.timestamps import MAX_EPOCH_SECONDS, NO_TIME, to_datetime, to_microseconds

UNAVAILABLE_VALUE = "__debezium_unavailable_value"
"""Debezium's placeholder for a large (TOASTed) value that an update did not change."""
QUANTITY_SCALE = 1_000_000  # Quantities are integer millionths, so that 0.1 + 0.2 - 0.3 is 0.
_DAY_US = 86_400_000_000
_MAX_DAYS = 1_000_000
_MAX_DECIMAL_NAME_DIGITS = 100
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}(?:[A-Za-z0-9+/][A-Za-z0-9+/=]|==)")
_MAX_PADDED_DECIMAL_LENGTH = 12  # 8 bytes, or 18 digits. Longer text is more likely a binary id.
_NUMBER_TEXT = re.compile(r"\d+([eE]\+?\d+)?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\dZ")


def make_ambiguous_decimal_error(field: str) -> InvalidEvent:
    reason = (
        "may be a base64 decimal, whose scale is only in the schema: set the connector property "
        "value.converter.schemas.enable=true, or decimal.handling.mode=double"
    )
    return InvalidEvent(0, field, reason)


def make_unavailable_error(column: str) -> InvalidEvent:
    return InvalidEvent(0, column, "is unavailable: set REPLICA IDENTITY FULL")


def is_base64(text: str) -> bool:
    return _BASE64.fullmatch(text) is not None


def _is_padded_decimal(text: str) -> bool:
    """Text without padding, such as "milk", cannot be distinguished from a decimal."""
    return (
        text.endswith("=")
        and len(text) <= _MAX_PADDED_DECIMAL_LENGTH
        and is_base64(text)
        and b64encode(b64decode(text)).decode() == text
    )


def decode_schemaless_value(column: str, value: Any) -> Any:
    """Decode the logical types that are recognizable without a schema. Raises InvalidEvent."""
    if type(value) is str:
        if _is_padded_decimal(value):
            raise make_ambiguous_decimal_error(column)
        return value[:-1] if _ISO_DATE.fullmatch(value) else value
    if type(value) is dict and value.keys() == {"scale", "value"}:
        return decode_columns({column: value}, [(column, decode_variable_scale_decimal)])[column]
    return value


def decode_name(column: str, value: Any, has_schema: bool) -> str:
    """Return an order id or an item as normalized text, or "" if it is null or blank."""
    if type(value) is str:
        if not has_schema and value[-1:] == "=" and _is_padded_decimal(value):
            raise make_ambiguous_decimal_error(column)
        return normalize_item(value)
    if type(value) is int:
        return str(value)
    if value is None:
        return ""
    if isinstance(value, date):
        return value.isoformat()
    value = decode_schemaless_value(column, value)
    if type(value) is float and abs(value) < 2**53:  # A larger one may have been rounded.
        value = Decimal(value)
    if (
        type(value) is Decimal
        and value.is_finite()
        and value.adjusted() < _MAX_DECIMAL_NAME_DIGITS
        and value == value.to_integral_value()
    ):
        return str(int(value))
    raise InvalidEvent(0, column, "must be text or an integer")


def decode_quantity(value: Any, has_schema: bool) -> tuple[int, bool]:
    """Return a quantity in millionths, and whether it lacks its column's scale. Null is 1.

    A scale that all rows of an item share cannot change the sign of their sum.
    """
    if type(value) is int and -QUANTITY_SCALE < value < QUANTITY_SCALE:  # Fast path.
        return value * QUANTITY_SCALE, False
    if value is None:
        return QUANTITY_SCALE, False
    is_unscaled = type(value) is str and not has_schema and is_base64(value)
    if is_unscaled and _NUMBER_TEXT.fullmatch(value):
        raise make_ambiguous_decimal_error("quantity")
    try:
        if is_unscaled:
            value = int.from_bytes(b64decode(value), signed=True)
        number = Decimal(str(decode_schemaless_value("quantity", value)))
        if number.adjusted() < 13 and abs(millionths := round(number * QUANTITY_SCALE)) < 2**63:
            return millionths, is_unscaled
    except ValueError, ArithmeticError:
        pass
    raise InvalidEvent(0, "quantity", "must be a number with an absolute value below 9.2e12")


def decode_time(value: Any, has_schema: bool, default_zone: tzinfo) -> int:
    """Return epoch microseconds from an event time, epoch days or epoch nanoseconds.

    Without a schema, an integer is taken for a DATE or a TIMESTAMP without zone, which Debezium
    encodes as if local time were UTC.
    """
    if value is None:
        return NO_TIME
    try:
        if type(value) is not int:
            value = decode_schemaless_value("time", value)
            return to_microseconds(float(value) if type(value) is Decimal else value, default_zone)
        if 0 <= value < _MAX_DAYS:
            local_us = value * _DAY_US
        else:
            local_us = to_microseconds(value // 1000 if value >= 10**17 else value)
            if has_schema or value < MAX_EPOCH_SECONDS:
                return local_us
        if default_zone is UTC:
            return local_us
        return to_microseconds(to_datetime(local_us).replace(tzinfo=None), default_zone)
    except InvalidEvent:
        raise
    except ValueError, OverflowError:
        raise make_field_error(0, "time") from None
