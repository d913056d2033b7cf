"""Recognizes other libraries' containers without importing those libraries."""

from collections.abc import Sequence
from typing import Any

from streamer.model.missing_values import normalize_scalar


def is_frame(value: object) -> bool:
    """Return whether `value` is a pandas or Polars frame, or any table with an Arrow interface."""
    attributes = ("__arrow_c_stream__", "collect_schema")
    return hasattr(type(value), "columns") and any(hasattr(type(value), a) for a in attributes)


def is_series(value: object) -> bool:
    """Return whether `value` is a pandas or Polars series, or an Arrow array."""
    attributes = ("__arrow_c_stream__", "__arrow_c_array__")
    return not is_frame(value) and any(hasattr(type(value), name) for name in attributes)


def read_series(series: Any) -> tuple[list[Any], Sequence[Any]]:
    """Return the baskets that are not missing, and their ids: a named index, or positions."""
    values = series.to_pylist() if hasattr(series, "to_pylist") else series.to_list()
    has_named_index = hasattr(series, "iloc") and None not in series.index.names
    ids = series.index.tolist() if has_named_index else range(len(values))
    rows = [row for row, value in enumerate(values) if normalize_scalar(value) is not None]
    return [values[row] for row in rows], [ids[row] for row in rows]
