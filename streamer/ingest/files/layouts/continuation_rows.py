"""Exports that write an order's key, or its other fields, only on the order's first line."""

from collections.abc import Sequence
from itertools import pairwise

import polars as pl

from streamer.ingest.files.errors import AmbiguousInput, Hint
from streamer.ingest.files.formats.table import Row
from streamer.ingest.files.layouts.header import Header

_FILL_HINTS = [Hint(fill_down=True), Hint(fill_down=False)]


class ContinuationFiller:
    """Fills blank keys from the row above, and blank `field_columns` from the same order."""

    def __init__(self, key_columns: Sequence[int], field_columns: Sequence[int]) -> None:
        self._key_names = list(map(str, key_columns))
        self._field_names = [str(index) for index in field_columns if index not in key_columns]
        self._previous_row = pl.DataFrame()

    def fill_block(self, block: pl.DataFrame) -> pl.DataFrame:
        """Fill the next block, whose first rows may continue an order of the previous block."""
        keys, fields = (
            [pl.col(name).str.strip_chars().replace("", None).forward_fill() for name in names]
            for names in (self._key_names, self._field_names)
        )
        rows = pl.concat([self._previous_row, block], how="diagonal").with_columns(keys)
        rows = rows.with_columns(field.over(self._key_names) for field in fields)
        filled, self._previous_row = rows.tail(len(block)), rows.tail(1)
        return filled


def reject_continuation_rows(
    header: Header, key_columns: Sequence[int], field_columns: Sequence[int]
) -> None:
    """Raise AmbiguousInput if a key or a field is never repeated on an order's later lines."""
    keys = [tuple(_get_cell(row, index) for index in key_columns) for row in header.sample]
    is_repeated = [all(key) and key == previous for previous, key in pairwise([(), *keys])]
    # A last row without a key is more likely a total.
    if keys and all(keys[0]) and not any(is_repeated) and not all(map(all, keys[:-1])):
        name = header.format_references(key_columns)
        reason = t"rows with a blank {name} may continue the order above them"
        raise AmbiguousInput(reason, _FILL_HINTS)
    later_lines = [row for row, flag in zip(header.sample, is_repeated, strict=True) if flag]
    for index in field_columns if later_lines else ():
        if header.columns[index].values and not any(_get_cell(row, index) for row in later_lines):
            name = header.names[index]
            reason = t"{name} is blank after an order's first line, so where would split orders"
            raise AmbiguousInput(reason, _FILL_HINTS)


def _get_cell(row: Row, index: int) -> str:
    return row[index] if index < len(row) else ""
