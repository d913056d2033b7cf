"""Evaluates `where` and `orders_where` on a row, comparing values as SQL does."""

import re
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any

from streamer.errors import InvalidEvent
from streamer.ingest.records.debezium.column_values import (
    UNAVAILABLE_VALUE,
    decode_schemaless_value,
    is_base64,
    make_ambiguous_decimal_error,
    make_unavailable_error,
)
from streamer.ingest.records.debezium.logical_types import Row
from streamer.ingest.records.expressions import Comparison, Expression

_DECIMAL_TEXT = re.compile(r"-?[0-9]{1,100}(\.[0-9]+)?")
_NUMBER_TYPES = (int, float)


class WhereFilter:
    """The compiled value of the setting `name`. Raises InvalidSetting if `text` is invalid."""

    def __init__(self, name: str, text: str) -> None:
        self._name = name
        self._expressions = {
            has_schema: Expression(name, text, partial(self._coerce_operands, has_schema))
            for has_schema in (False, True)
        }
        self.columns = self._expressions[True].get_root_fields()
        self.reads_whole_row = self._expressions[True].reads_whole_root()
        # The columns of a filter usually have few distinct values.
        self._evaluate_cached = lru_cache(maxsize=256, typed=True)(self._evaluate_values)

    def is_selected(self, row: Row, has_schema: bool) -> bool:
        """Raises KeyError if `row` lacks one of `columns`, or InvalidEvent."""
        values = tuple(map(row.__getitem__, self.columns))
        if self.reads_whole_row:
            return self._evaluate_row(row, has_schema)
        try:
            return self._evaluate_cached(has_schema, *values)
        except TypeError:  # A list or dict is unhashable.
            return self._evaluate_values(has_schema, *values)

    def _evaluate_values(self, has_schema: bool, *values: Any) -> bool:
        return self._evaluate_row(dict(zip(self.columns, values, strict=True)), has_schema)

    def _evaluate_row(self, row: Row, has_schema: bool) -> bool:
        row = {column: _to_json_value(column, value, has_schema) for column, value in row.items()}
        return self._expressions[has_schema].is_true(row)

    def _coerce_operands(self, has_schema: bool, comparison: Comparison) -> tuple[Any, Any]:
        """Parse decimals that decimal.handling.mode=string sends as text."""
        left, right = comparison.left, comparison.right
        if type(left) is str and type(right) is str:
            if comparison.has_text_literal:
                return left.rstrip(" "), right.rstrip(" ")
            if comparison.is_ordering and not has_schema and is_base64(left) and is_base64(right):
                raise make_ambiguous_decimal_error(self._name)
            # "7" and "007" may be different codes, but "7" and "7.0" are equal numbers.
            is_numeric = comparison.is_ordering or "." in left + right
            if not (is_numeric and all(map(_DECIMAL_TEXT.fullmatch, (left, right)))):
                return left, right
        elif {type(left), type(right)} - {*_NUMBER_TYPES} != {str}:
            return left, right
        may_be_base64 = not (has_schema or comparison.has_text_literal)
        return self._parse_number(left, may_be_base64), self._parse_number(right, may_be_base64)

    def _parse_number(self, value: Any, may_be_base64: bool) -> Any:
        if type(value) is not str:
            return value
        if may_be_base64 and is_base64(value):
            raise make_ambiguous_decimal_error(self._name)
        if not _DECIMAL_TEXT.fullmatch(value):
            reason = (
                "compares a number with text. For a date or time column, set the connector "
                "property value.converter.schemas.enable=true, or time.precision.mode=isostring"
            )
            raise InvalidEvent(0, self._name, reason)
        return _to_number(Decimal(value))


def _to_number(value: Decimal) -> int | float:
    """JMESPath has no decimal type. Integers stay exact."""
    is_integer = value.is_finite() and value.adjusted() < 100 and value == value.to_integral_value()
    return int(value) if is_integer else float("nan" if value.is_nan() else value)


def _to_json_value(column: str, value: Any, has_schema: bool) -> Any:
    if value == UNAVAILABLE_VALUE:
        raise make_unavailable_error(column)
    if not has_schema:
        value = decode_schemaless_value(column, value)
    if type(value) is str:
        return value.rstrip(" ")  # CHAR(n) values are padded.
    if type(value) is Decimal:
        return _to_number(value)
    if isinstance(value, datetime) and value.tzinfo:
        return f"{value.astimezone(UTC).replace(tzinfo=None).isoformat()}Z"
    return value.isoformat() if isinstance(value, date | time) else value
