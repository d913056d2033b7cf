"""Ranks a table's columns as the key and the item of order lines."""

from dataclasses import dataclass

from streamer.ingest.files.layouts.column_sample import (
    MIN_KEY_COUNT,
    MIN_STATISTICAL_ROWS,
    ColumnSample,
)
from streamer.ingest.files.layouts.header import Header

_MIN_DISTINCT_LINES = 0.8
"""An order seldom lists an item twice, so at least this fraction of (key, item) is distinct."""
_MAX_CATEGORY_VALUES = 10
"""An ungrouped column with no more values than this is a category, and not an order key."""


@dataclass(frozen=True)
class LineRoles:
    key: ColumnSample
    item: ColumnSample
    is_likely: bool


def rank_line_roles(
    header: Header, columns: list[ColumnSample], key: ColumnSample | None = None
) -> list[LineRoles]:
    """Return the two best items for the best key or for `key`, then the best for the next key."""
    keys = [key] if key else sorted(filter(_has_values, columns), key=_score_key, reverse=True)
    roles = []
    for key, item_count in zip(keys, (2, 1), strict=False):
        items = [column for column in columns if column is not key and _has_values(column)]
        scores = {item.index: _score_item(header, key, item) for item in items}
        for item in sorted(items, key=lambda c: scores[c.index], reverse=True)[:item_count]:
            is_key = _has_orders(key) and (
                key.is_grouped or len(key.distinct_values) > _MAX_CATEGORY_VALUES or len(items) == 1
            )
            roles.append(LineRoles(key, item, is_key and all(scores[item.index][:3])))
    return roles


def _has_values(column: ColumnSample) -> bool:
    return bool(column.values)


def _has_orders(key: ColumnSample) -> bool:
    """An order key repeats, or is blank on an order's later lines."""
    return not key.has_measurements and not (key.is_unique and key.is_dense)


def _score_key(column: ColumnSample) -> tuple[bool, bool, bool, int]:
    """The finest grouping is the order. Without one, the key is usually the first column."""
    is_constant = len(column.distinct_values) == 1 and column.row_count > MIN_KEY_COUNT
    is_complete = (column.is_dense or column.index == 0) and not is_constant
    is_grouped = _has_orders(column) and column.is_grouped and column.has_runs
    return is_complete, is_grouped, _has_orders(column), is_grouped * len(column.distinct_values)


def _score_item(
    header: Header, key: ColumnSample, item: ColumnSample
) -> tuple[bool, bool, bool, bool, int]:
    """An item varies within an order, recurs across orders, and has many values."""
    width = max(key.index, item.index)
    lines = [(row[key.index], row[item.index]) for row in header.sample if len(row) > width]
    lines = [line for line in lines if line[0]]
    is_row_id = item.is_index or (item.is_unique and len(item.values) >= MIN_STATISTICAL_ROWS)
    return (
        2 * len(item.values) > item.row_count and not item.has_measurements,
        len(set(lines)) >= _MIN_DISTINCT_LINES * len(lines),
        not is_row_id and len(item.distinct_values) > 1,
        not item.is_numeric,
        len(item.distinct_values),
    )
