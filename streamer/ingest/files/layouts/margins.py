"""Recognizes the totals that spreadsheets and `crosstab` append to a table of counts."""

import numpy as np
from numpy.typing import NDArray

_MIN_SUMMED_COUNT = 3
"""With fewer rows or columns, the last one can equal the sum of the others by chance."""


def is_total(values: NDArray[np.floating], sums: NDArray[np.floating], summed_count: int) -> bool:
    """Return whether `values` equal `sums`, which add up `summed_count` other rows or columns."""
    is_equal = np.allclose(np.nan_to_num(values), sums, rtol=1e-6)
    return summed_count >= _MIN_SUMMED_COUNT and bool(is_equal and sums.max(initial=0) > 1)


def has_total_column(matrix: NDArray[np.floating]) -> bool:
    """Return whether the last column of `matrix`, in which NaN is blank, sums the others."""
    others = matrix[:, :-1]
    return bool(others.size) and is_total(matrix[:, -1], np.nansum(others, 1), others.shape[1])
