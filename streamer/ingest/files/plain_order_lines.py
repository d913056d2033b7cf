"""Reads a frame of order lines that needs no parsing, detection or grouping.

The layouts take about 30 ms whatever the frame's size, which is many times an update.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from streamer.ingest.files.pandas_conversion import convert_pandas_frame
from streamer.model.basket_table import BasketTable
from streamer.model.events import EventBatch

_MAX_ROWS = 100_000  # Above this, a Python object per row costs more than the layouts.
_INTEGER_TYPES = (pl.Int16, pl.Int32, pl.Int64, pl.UInt16, pl.UInt32, pl.UInt64)
_PLAIN_KEY = r"^[A-Za-z0-9_-]+$"
_PLAIN_ITEM = r"[^\s\]})]$"  # Neither blank nor a list literal.


def read_plain_order_lines(frame: Any, keywords: Mapping[str, Any]) -> EventBatch | None:
    """Return None unless `frame` has only `basket` and `item`, with each order's rows adjacent."""
    if keywords.keys() != {"basket", "item"} or not hasattr(frame, "shape"):
        return None
    if not all(isinstance(name, str) for name in keywords.values()):
        return None
    if frame.shape[1] != 2 or not 0 < frame.shape[0] <= _MAX_ROWS:
        return None
    if hasattr(frame, "iloc"):
        frame = convert_pandas_frame(frame, may_be_pivoted=False).frame.collect()
    frame, names = pl.DataFrame(frame), [keywords["basket"], keywords["item"]]
    if frame.columns not in (names, names[::-1]):
        return None
    keys, items = map(frame.get_column, names)
    if not (_is_plain(keys, _PLAIN_KEY) and _is_plain(items, _PLAIN_ITEM)):
        return None
    key_values = keys.to_numpy()
    offsets = np.concatenate(
        [[0], np.flatnonzero(key_values[1:] != key_values[:-1]) + 1, [len(keys)]]
    )
    ids = key_values[offsets[:-1]].tolist()
    # With one row per order, a cell may contain several items.
    if len(set(ids)) < len(ids) or (len(ids) == len(keys) and items.dtype == pl.String):
        return None
    table = BasketTable(offsets, np.arange(len(items), dtype=np.int32), items.to_list())
    return EventBatch.from_inserts(ids, table)


def _is_plain(column: pl.Series, pattern: str) -> bool:
    if column.has_nulls() or column.dtype != pl.String:
        return not column.has_nulls() and column.dtype in _INTEGER_TYPES
    values = column.alias("value")  # An expression would take a name like ^a$ for a pattern.
    return values.str.contains(pattern).all() and not (values == column.name).any()
