"""Finds a table's header below any title rows, and looks up its columns by name."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Self

from streamer.errors import InvalidInput
from streamer.ingest.files.column_names import format_names, normalize_name
from streamer.ingest.files.errors import AmbiguousInput, Hint
from streamer.ingest.files.formats.table import Row, Table, count_nonblank
from streamer.ingest.files.layouts.column_sample import (
    MANY,
    MAX_INSPECTED_COLUMNS,
    MAX_LINE_COLUMNS,
    ColumnSample,
    get_true_fraction,
)
from streamer.settings.file_settings import FileSettings

HEADER_HINTS = [Hint(header=True), Hint(header=False)]
MAX_TITLE_ROWS = 50
"""The number of leading rows that are searched for the header."""
_HEADER_RULE = re.compile(r"[-=]{2,}")  # The line that SQL clients print below it.
_NUMBERED_NAME = re.compile(r"(\D*)(\d{1,6})")


@dataclass(frozen=True)
class Header:
    """The column `names`, the number of rows before the data, and the first non-empty data rows."""

    names: Row
    skip_rows: int
    sample: list[Row]

    @classmethod
    def from_row(cls, table: Table, row_number: int) -> Self:
        """Use the 1-based `row_number` as the header."""
        names, next_row = table.sample[row_number - 1], table.sample[row_number : row_number + 1]
        if not table.has_schema and any(
            all(map(_HEADER_RULE.fullmatch, row)) for row in next_row if row
        ):
            row_number += 1
        sample = [row for row in table.sample[row_number:] if any(row)]
        return cls(names, 0 if table.has_schema else row_number, sample)

    @classmethod
    def from_positions(cls, table: Table, settings: FileSettings) -> Self:
        """Name the columns 1, 2, 3 and so on, for a table without a header row."""
        sample = [row for _, row in number_rows(table, settings)]
        names = [str(i + 1) for i in range(max(map(len, sample)))]
        return cls(names, settings.skip_rows or 0, sample)

    @cached_property
    def columns(self) -> list[ColumnSample]:
        """The sample of each column in `names`."""
        values_by_column: list[Row] = [[] for _ in self.names]
        for row in self.sample:
            for values, cell in zip(values_by_column, row, strict=False):
                if cell:
                    values.append(cell)
        return [ColumnSample(i, v, len(self.sample)) for i, v in enumerate(values_by_column)]

    def find_column(self, name: str) -> int:
        """Return the index of the one column matching `name`, which may be a 1-based number."""
        matches = _find_matches(self.names, name)
        if not matches and name.isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        if len(matches) != 1:
            count_text = f"{len(matches)} columns" if matches else "no column"
            raise InvalidInput(f"has {count_text} named {name!r}. {self}")
        return matches[0]

    def format_references(self, indexes: Sequence[int]) -> str:
        """Return the setting value that selects the columns at `indexes`, by name if possible."""
        return ",".join(
            name if name and "," not in name and self.names.count(name) == 1 else str(index + 1)
            for index in indexes
            for name in [self.names[index]]
        )

    @cached_property
    def resembles_data(self) -> bool:
        """Whether `names` look like a data row: they recur below, or match their columns' type."""
        pairs = [pair for pair in self._get_named_columns() if pair[0]]
        recurring = get_true_fraction(column.shares_part(name) for name, column in pairs)
        has_data_type = any(column.has_type_of(name) for name, column in pairs)
        # Numbers that never recur, in a wide table, are item codes above their counts.
        is_typed_data = has_data_type and (recurring > 0 or len(pairs) <= MAX_LINE_COLUMNS)
        is_data = recurring > MANY or is_typed_data
        return is_data and not (self.is_numbered or self.names_a_typed_column)

    @cached_property
    def names_a_typed_column(self) -> bool:
        """Whether text is above numbers, dates or lists, so that `names` cannot be data."""
        return any(
            # A code such as 85123A may be data, in a column of numbers.
            column.has_list_literals or not any(map(str.isdigit, name))
            for name, column in self._get_named_columns()
            if not (column.is_text or column.has_type_of(name) or name in column.distinct_values)
            if name or column.index == 0
        )

    def _get_named_columns(self) -> Iterator[tuple[str, ColumnSample]]:
        return islice(zip(self.names, self.columns, strict=True), MAX_INSPECTED_COLUMNS)

    @cached_property
    def is_numbered(self) -> bool:
        """Whether `names` only number the columns: Item 1, Item 2, or V1, V2, or 0, 1."""
        matches = [_NUMBERED_NAME.fullmatch(name) for name in self.names]
        prefixes = {match and match[1] for match in matches}
        numbers = [int(match[2]) for match in matches if match]
        return (
            len(prefixes) == 1 < len(numbers)
            and numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))
            and len(numbers) >= max(map(count_nonblank, self.sample), default=0)
        )

    @cached_property
    def is_numbered_like_its_items(self) -> bool:
        """Whether a numbered header may be a basket, as in I1, I2 above I2, I4."""
        prefix = self.names[0].rstrip("0123456789")
        return any(
            value.rstrip("0123456789") == prefix
            for column in self.columns
            for value in column.distinct_values
        )

    def __str__(self) -> str:
        return f"Columns found: {format_names(self.names)}"


def _find_matches(row: Row, name: str) -> list[int]:
    """Return the indexes of the exact matches, or if there are none, of the normalized ones."""
    exact, key = [i for i, cell in enumerate(row) if cell == name], normalize_name(name)
    return exact or [i for i, cell in enumerate(row) if cell and normalize_name(cell) == key]


def number_rows(table: Table, settings: FileSettings) -> list[tuple[int, Row]]:
    """Return (1-based number, row) for the non-empty sample rows after `settings.skip_rows`."""
    skip_rows = 0 if table.has_schema else settings.skip_rows or 0
    return [(n, row) for n, row in enumerate(table.sample, 1) if n > skip_rows and any(row)]


def find_header(table: Table, settings: FileSettings, requested: Sequence[str] = ()) -> Header:
    """Choose the row that matches the most `requested` names; on ties, the first full one."""
    if table.has_schema:
        return Header.from_row(table, 1)
    if settings.header is False:
        return Header.from_positions(table, settings)
    rows = number_rows(table, settings)
    modal_width = Counter(count_nonblank(row) for _, row in rows[::-1]).most_common(1)[0][0]
    names = [name for name in requested if not name.isdecimal()]

    def score_row(row: Row) -> tuple[int, bool]:
        # pandas and R write no name above an index column.
        width = count_nonblank(row) + (not row[0])
        return sum(bool(_find_matches(row, n)) for n in names), width >= modal_width

    header = Header.from_row(table, max(rows[:MAX_TITLE_ROWS], key=lambda r: score_row(r[1]))[0])
    if requested and not names and settings.header is None:
        hints = HEADER_HINTS[::-1] if header.resembles_data else HEADER_HINTS
        raise AmbiguousInput(t"columns are specified by number, so row 1 may be data", hints)
    return header
