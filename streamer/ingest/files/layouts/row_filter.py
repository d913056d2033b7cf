"""Evaluates the setting `where` on the rows of a table."""

from decimal import Decimal, InvalidOperation
from typing import Any

import polars as pl

from streamer.errors import InvalidEvent, InvalidInput, InvalidSetting
from streamer.ingest.files.layouts.column_sample import is_number
from streamer.ingest.files.layouts.header import Header
from streamer.ingest.records.expressions import Comparison, Expression

_BOOLEANS = {"true": True, "false": False}


class RowFilter:
    """A JMESPath expression over `columns`. A blank cell is null, and any other is text."""

    def __init__(self, text: str, header: Header) -> None:
        self._expression = Expression("where", text, _coerce_operands)
        self._fields = self._expression.get_root_fields()
        if not self._fields or self._expression.reads_whole_root():
            raise InvalidSetting("where must refer to the columns of a table by name")
        self.columns = list(map(header.find_column, self._fields))

    def get_mask(self, block: pl.DataFrame) -> pl.Series:
        """Return which rows of `block` satisfy the expression. Equal rows are evaluated once."""
        cells = block.select(
            _normalize_cells(block[str(index)]).alias(field)
            for index, field in zip(self.columns, self._fields, strict=True)
        )
        distinct = cells.unique(maintain_order=True)
        try:
            matches = list(map(self._expression.is_true, distinct.iter_rows(named=True)))
        except InvalidEvent as error:
            raise InvalidInput(f"where {error.reason}") from None
        results = distinct.with_columns(pl.Series("", matches, pl.Boolean))
        return cells.join(results, self._fields, "left", nulls_equal=True, maintain_order="left")[
            ""
        ]


def _normalize_cells(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars().replace("", None) if cells.dtype == pl.String else cells


def _coerce_operands(comparison: Comparison) -> tuple[Any, Any]:
    """Give a cell the type of the literal that it is compared with, and order numbers by value."""
    left, right = comparison.left, comparison.right
    are_texts = type(left) is type(right) is str
    if are_texts and comparison.is_ordering and is_number(left) and is_number(right):
        return _parse_number(left), _parse_number(right)
    return _convert_cell(left, right), _convert_cell(right, left)


def _convert_cell(value: Any, other: Any) -> Any:
    if type(value) is not str:
        return value
    if type(other) is bool:
        return _BOOLEANS.get(value.casefold(), value)
    return _parse_number(value) if type(other) in (int, float) else value


def _parse_number(text: str) -> int | float:
    try:
        number = Decimal(text)
        return int(number) if number == number.to_integral_value() else float(number)
    except InvalidOperation, OverflowError, ValueError:
        raise InvalidEvent(0, "where", f"compares {text[:60]!r} with a number") from None
