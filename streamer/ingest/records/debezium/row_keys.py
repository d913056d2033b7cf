"""Derives the identity of a row from its record key or its primary key columns."""

from collections.abc import Sequence
from typing import Any

from streamer.errors import InvalidEvent


def has_columns(value: Any, columns: Sequence[str]) -> bool:
    return isinstance(value, dict) and all(map(value.__contains__, columns))


def format_row_key(key: Any, row: Any, columns: Sequence[str]) -> str:
    """Return the values of the key's columns, ordered by name, as one string.

    If `columns` is not empty, it has the sorted names, and `row` is read if `key` lacks one. The
    string is part of the stored format, so it must not change.
    """
    if columns:
        key = key if has_columns(key, columns) else row
        if not has_columns(key, columns):
            raise InvalidEvent(0, "row_key", "names a column that is not in the record")
    elif key is None or key == {}:
        raise InvalidEvent(0, "key", "is missing: set row_key to the table's primary key")
    if not isinstance(key, dict):
        return str(key)
    if len(key) == 1:
        (value,) = key.values()
        return str(value)
    values = [key[column] for column in columns or sorted(key, key=str)]
    return str(values[0] if len(values) == 1 else values)
