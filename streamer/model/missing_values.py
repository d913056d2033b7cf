"""Undoes what NumPy and pandas do to a column of items that has a missing value."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

_MAX_EXACT_FLOAT = 2**53
_MISSING_TYPE_NAMES = ("NAType", "NaTType")  # Compared by name, since pandas is optional.


def replace_missing(value: Any) -> Any:
    """Return None for NaN, NA and NaT, and otherwise `value`."""
    is_nan = isinstance(value, float | np.floating) and value != value
    return None if is_nan or type(value).__name__ in _MISSING_TYPE_NAMES else value


def normalize_scalar(value: Any) -> Any:
    """Apply `replace_missing`, and convert a whole float to an integer."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and value.is_integer() and abs(value) <= _MAX_EXACT_FLOAT:
        return int(value)
    return replace_missing(value)


def map_basket(convert: Callable[[Any], Any], basket: Any) -> Any:
    """Apply `convert` to each item. What is not a basket is left for validation to reject."""
    is_basket = isinstance(basket, Collection) and not isinstance(basket, str | bytes | Mapping)
    return list(map(convert, basket)) if is_basket else basket
