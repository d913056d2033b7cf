"""Converts a record's attributes to the items `column=value`."""

from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from typing import Any

import numpy as np

ATTRIBUTE_SEPARATOR = "="
_MAX_EXACT_INTEGER = 2**53  # A larger float is written with an exponent.


def attributes_to_items(attributes: Mapping[Any, Any]) -> list[str]:
    """Return an item for each value that is not missing or blank.

    Raises TypeError if a value is not a scalar, or a column is not text or an integer.
    """
    items = []
    for column, value in attributes.items():
        if not isinstance(column, str | int | np.integer):
            raise TypeError(f"a column name has the type {type(column).__name__}")
        if text := value.strip() if isinstance(value, str) else format_scalar(value):
            items.append(f"{str(column).strip()}{ATTRIBUTE_SEPARATOR}{text}")
    return items


def format_scalar(value: Any) -> str:
    """Return the text of `value` in a CSV cell, which is empty for a missing value."""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, int | np.integer):
        return str(value)
    # pandas.NA is matched by name, because pandas is optional. NaN and NaT differ from themselves.
    if value is None or type(value).__name__ == "NAType":
        return ""
    if not isinstance(value, float | np.floating | Decimal | date | time | np.datetime64):
        raise TypeError(f"a value has the type {type(value).__name__}")
    if value != value:
        return ""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, np.datetime64):
        return str(value)
    is_integer = abs(float(value)) <= _MAX_EXACT_INTEGER and value == int(value)
    return str(int(value)) if is_integer else str(value)
