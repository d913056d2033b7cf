"""Partial selection, so that a query with a limit does not sort the whole result."""

import numpy as np

from streamer.engine.runtime.arrays import Array, Int64Array
from streamer.errors import InvalidInput


def select_top_k_with_ties(values: Array, limit: int | None) -> Int64Array:
    """Return the indexes of the `limit` smallest values and their ties; all if `limit` is 0."""
    if limit is None or not 0 < limit < len(values):
        return np.arange(len(values))
    return np.flatnonzero(values <= np.partition(values, limit - 1)[limit - 1])


def validate_limit(limit: int | None) -> None:
    """Reject a negative `limit`, which as a slice bound would silently drop the last results."""
    if limit is not None and limit < 0:
        raise InvalidInput(f"limit must be at least 0, got {limit}")
