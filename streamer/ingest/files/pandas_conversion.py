"""Converts a pandas frame to Polars.

`pl.from_pandas` would require pyarrow, and columns whose values all have one type.
"""

from dataclasses import dataclass
from datetime import date
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from streamer.errors import InvalidInput
from streamer.ingest.files.formats.table import group_into_lists
from streamer.ingest.files.layouts.margins import has_total_column
from streamer.model.missing_values import normalize_scalar
from streamer.model.text import KEY_SEPARATOR


@dataclass(frozen=True)
class ConvertedFrame:
    """`frame` with each column's original label. Its first `index_count` columns are the index."""

    frame: pl.LazyFrame
    labels: list[Any]
    index_count: int = 0


def convert_pandas_frame(frame: Any, *, may_be_pivoted: bool) -> ConvertedFrame:
    """Convert `frame`, and a named index. If `may_be_pivoted`, a pivot's counts become booleans."""
    labels = _flatten_labels(frame.columns)
    if len(set(map(str, labels))) < len(labels):
        raise InvalidInput("the data frame has duplicate column names")
    if may_be_pivoted and _is_count_pivot(frame):
        counts = frame.to_numpy(np.float64, na_value=np.nan)
        row_count = len(counts) - has_total_column(counts.T)
        labels = labels[: len(labels) - has_total_column(counts)]
        frame = (frame.iloc[:row_count, : len(labels)] > 0).fillna(False).astype(bool)
    index_names = frame.index.names if None not in frame.index.names else []
    levels = {
        name: frame.index.get_level_values(name) for name in index_names if name not in labels
    }
    names = [*levels, *labels]
    columns = [*levels.values(), *(column for _, column in frame.items())]
    converted = pl.DataFrame(list(map(_convert_column, map(str, names), columns, strict=True)))
    return ConvertedFrame(converted.lazy(), names, len(levels))


def _flatten_labels(columns: Any) -> list[Any]:
    """Drop the constant levels of a MultiIndex, such as the name of the pivoted values."""
    if columns.nlevels == 1:
        return list(columns.tolist())
    levels = [columns.get_level_values(level) for level in range(columns.nlevels)]
    # `reset_index` adds columns whose lower levels are blank.
    varying = [level for level in levels if level[levels[-1] != ""].nunique() > 1] or levels[-1:]
    if len(varying) > 1:
        return [KEY_SEPARATOR.join(map(str, parts)) for parts in zip(*varying, strict=True)]
    return [top if label == "" else label for top, label in zip(levels[0], varying[0], strict=True)]


def _is_count_pivot(frame: Any) -> bool:
    """`unstack`, `pivot_table` and `crosstab` name both axes."""
    is_pivot = None not in frame.index.names and frame.columns.names[-1] is not None
    if not is_pivot or not all(dtype.kind in "iuf" for dtype in frame.dtypes):
        return False
    # A pivot by line number has item codes as its values, and gaps only at the end of a row.
    is_set = frame.notna().to_numpy()
    is_padded = not is_set.all() and (is_set[:, 1:] <= is_set[:, :-1]).all()
    return not (is_padded and frame.columns.get_level_values(-1).dtype.kind in "iu")


def _convert_column(name: str, column: Any) -> pl.Series:
    if zone := getattr(column.dtype, "tz", None):
        times = pl.Series(name, column.to_numpy("datetime64[us]")).dt.replace_time_zone("UTC")
        return times.dt.convert_time_zone(getattr(zone, "key", "UTC"))
    if column.dtype.kind == "M":
        return pl.Series(name, column.to_numpy("datetime64[us]"))
    # NumPy would convert integers with a missing value to floats, which loses digits.
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pl.Series(name, column.to_numpy())
    values = column.astype(object).to_numpy(na_value=None).tolist()
    types = set(map(type, values)) - {type(None)}
    if not any(hasattr(value_type, "__iter__") for value_type in types - {str}):
        return _convert_scalars(name, values)
    if not all(
        hasattr(cls, "__iter__") and not issubclass(cls, str | bytes | dict) for cls in types
    ):
        return _make_nested_column(name, len(values))
    baskets = [() if value is None else value for value in values]
    items = _convert_scalars(name, list(chain.from_iterable(baskets)))
    if items.dtype.is_nested():
        return _make_nested_column(name, len(values))
    rows = np.repeat(np.arange(len(baskets)), list(map(len, baskets)))
    not_null = pl.Series([value is not None for value in values])
    return pl.select(pl.when(not_null).then(group_into_lists(items, rows, len(values)))).to_series()


def _convert_scalars(name: str, values: list[Any]) -> pl.Series:
    types = set(map(type, values)) - {type(None)}
    if types & {list, tuple, set, frozenset, dict, np.ndarray}:
        return _make_nested_column(name, len(values))
    if types == {date}:
        return pl.Series(name, values)
    if not (types <= {str} or types in ({int}, {bool})):
        values = list(map(normalize_scalar, values))
        types = set(map(type, values)) - {type(None)}
    if types <= {str} or types in ({int}, {bool}):
        return pl.Series(name, values, pl.Int128 if types == {int} else None)
    return pl.Series(name, [None if value is None else str(value) for value in values])


def _make_nested_column(name: str, length: int) -> pl.Series:
    """Stand in for unsupported values. The column is rejected only if it is read."""
    return pl.select(pl.concat_list(pl.struct(pl.repeat(None, length))).alias(name)).to_series()
