"""Decides whether the sample rows are evidence for one basket per row.

Any table can be mined as baskets, and gives plausible but wrong rules. So rows are accepted only if
nothing indicates a table and something indicates baskets. A false alarm costs the user one flag.
"""

import re
from collections import Counter
from functools import cached_property
from itertools import chain, pairwise
from typing import Self

from streamer.ingest.files.cell_lists import find_separator, has_list_literal, split_cells
from streamer.ingest.files.column_names import format_names
from streamer.ingest.files.formats.table import Row
from streamer.ingest.files.layouts.column_sample import (
    MANY,
    MAX_INSPECTED_COLUMNS,
    MAX_LINE_COLUMNS,
    MIN_KEY_COUNT,
    MIN_STATISTICAL_ROWS,
    NEARLY_ALL,
    ColumnSample,
    get_true_fraction,
    has_duplicates,
    is_number,
)
from streamer.ingest.files.layouts.header import Header
from streamer.model.text import normalize_item
from streamer.settings.file_settings import SPACE_DELIMITER

ID_PREFIX = re.compile(r"\w+:( |:|$)")
MISSING_MARKS = {"na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "?", "-"}
"""What R, pandas, SQL clients and spreadsheets write for a missing value."""


class RowSample:
    """The non-empty sample `rows` of a table, without its header and non-item columns."""

    def __init__(self, rows: list[Row], *, is_space_separated: bool = False) -> None:
        self._rows = rows = list(filter(any, rows))
        self._is_space_separated = is_space_separated
        self.baskets = [list(filter(None, row)) for row in rows]
        self._width_counts = Counter(map(len, self.baskets))
        self._is_large = len(rows) >= MIN_STATISTICAL_ROWS

    @classmethod
    def from_cells(
        cls, rows: list[Row], separator: str | None, delimiter: str | None = None
    ) -> Self:
        """Split each cell at `separator`, if there is one."""
        rows = [split_cells(row, separator) for row in rows]
        return cls(rows, is_space_separated=delimiter == SPACE_DELIMITER)

    def remove_padding(self) -> RowSample:
        mark = self.find_padding()
        return RowSample([[c for c in row if c != mark] for row in self._rows]) if mark else self

    def find_doubt(self, *, may_have_header: bool) -> str | None:
        """Return why the rows may not be baskets, or None if they are."""
        if get_true_fraction(ID_PREFIX.match(cells[0]) for cells in self.baskets) >= NEARLY_ALL:
            first_cells = [cells[0].partition(":")[0] for cells in self.baskets]
            if len(first_cells) >= MIN_KEY_COUNT and not has_duplicates(first_cells):
                return "each row starts with an id and a colon"
        if self.has_split_lists or get_true_fraction(map(has_list_literal, self.baskets)) > MANY:
            return "its cells contain lists"
        if self.has_one_cell and find_separator([*chain(*self.baskets)]):
            return "each row is one cell, which may contain several items"
        if len(self._rows) < 2:
            return None
        if may_have_header and self._has_header():
            return f"the first row may be a header or a title ({format_names(self._rows[0], 5)})"
        if self.has_gaps():
            return "many rows have a blank cell between values, like a table"
        if self.is_rectangular and get_true_fraction(map(has_duplicates, self.baskets)) > MANY:
            return "many rows repeat a value, which a basket seldom does"
        width = min(max(map(len, self._rows)), MAX_INSPECTED_COLUMNS)
        for column in Header([""] * width, 0, self._rows).columns if width > 1 else ():
            if role := self.find_column_role(column):
                return f"column {column.index + 1} {role}"
        last_cells = ColumnSample(width, [basket[-1] for basket in self.baskets], len(self._rows))
        if role := self._find_column_type(last_cells):
            return f"the last cell of each row {role}"
        if not self._has_basket_structure():
            return "every row has the same length, and the columns may be fields"
        return None

    @property
    def is_rectangular(self) -> bool:
        return max(self._width_counts.values(), default=0) >= NEARLY_ALL * len(self._rows)

    @property
    def is_mixed(self) -> bool:
        """Whether some value occurs in several columns, as the items of baskets do."""
        return max(self._column_counts.values(), default=0) > 1

    @property
    def has_one_cell(self) -> bool:
        return max(self._width_counts, default=0) == 1

    @cached_property
    def has_split_lists(self) -> bool:
        """Whether the delimiter has cut an unquoted list, or items joined by punctuation, apart."""
        return (
            get_true_fraction(
                _is_bracketed(cells) or (self._is_space_separated and _has_separator_cells(cells))
                for cells in self.baskets
            )
            > MANY
        )

    def find_padding(self) -> str | None:
        """Return the value that fills short rows up to a common length, if there is one."""
        if not self.is_rectangular or min(self._width_counts, default=0) < 2:
            return None
        for mark, _ in Counter(basket[-1] for basket in self.baskets).most_common(3):
            tails = [basket[basket.index(mark) :] for basket in self.baskets if mark in basket]
            is_trailing = all(len(set(tail)) == 1 for tail in tails)
            is_repeated = len(set(map(len, tails))) > 1 and len(self._column_counts) > 2
            if is_trailing and (is_repeated or mark.casefold() in MISSING_MARKS):
                return mark
        return None

    def find_column_role(self, column: ColumnSample) -> str | None:
        """Return why `column` may be a field of its row instead of an item, or None."""
        if not column.is_dense:
            return None
        key_count = len(column.distinct_values)
        is_isolated = all(self._column_counts[value] == 1 for value in column.distinct_values)
        if role := self._find_column_type(column):
            return role
        if min(self._width_counts, default=0) < 2 and not self._is_large:
            return None  # An id is followed by an item.
        if self._counts_items(column):
            return "counts the items of each row"
        if column.is_index and (is_isolated or key_count > MIN_KEY_COUNT):
            return "counts up, like an index"
        if key_count >= MIN_KEY_COUNT and self._is_large and column.is_grouped:
            if column.is_ascending or (self.is_rectangular and not column.is_unique):
                return "repeats in runs or ascends, like an order id"
        elif self._is_fimi or self._has_recurring_rows:
            return None
        other_counts = self._value_counts - Counter(column.values)
        if is_isolated and (
            self._is_large
            or (key_count >= MIN_KEY_COUNT and max(other_counts.values(), default=0) > 1)
        ):
            return "shares no value with the other columns, like an id or an attribute"
        return None

    def _find_column_type(self, column: ColumnSample) -> str | None:
        if column.has_measurements:
            return "contains dates, times or prices"
        other_counts = self._value_counts - Counter(column.values)
        if column.is_numeric and not self._is_mostly_numeric(other_counts):
            return "contains numbers, and other cells contain text"
        return None

    def _has_header(self) -> bool:
        """A header's values do not recur below it, unless it numbers the columns."""
        first_row, other_rows = self._rows[0], self._rows[1:]
        if self._is_space_separated and self._is_numeric:
            return False
        other_values = map(normalize_item, chain(*other_rows))
        is_padded = len(set(map(len, self._rows))) == 1 < len(self._width_counts)
        return (
            not first_row[0]
            or (is_padded and Header(first_row, 1, other_rows).is_numbered)
            or set(map(normalize_item, self.baskets[0])).isdisjoint(other_values)
        )

    def has_gaps(self) -> bool:
        return self.get_gap_fraction() > MANY

    def get_gap_fraction(self) -> float:
        """Return the fraction of rows with a blank cell before a value."""
        pairs = zip(self._rows, self.baskets, strict=True)
        return get_true_fraction(row[: len(basket)] != basket for row, basket in pairs)

    def _has_basket_structure(self) -> bool:
        """Baskets differ in length, recur whole, or have their items in any column."""
        if not self.is_rectangular or self._has_recurring_rows:
            return True
        is_narrow = max(self._width_counts) <= MAX_LINE_COLUMNS
        if self._is_numeric and is_narrow and self._is_large:
            return self._is_fimi and self.is_mixed  # Order numbers and item numbers can overlap.
        return self.is_mixed or (self._is_fimi and not is_narrow)

    def _is_mostly_numeric(self, counts: Counter[str]) -> bool:
        text_count = sum(counts[value] for value in self._text_values)
        return text_count <= (1 - NEARLY_ALL) * counts.total()

    def _counts_items(self, column: ColumnSample) -> bool:
        counts = (str(len(basket) - 1 - column.index) for basket in self.baskets)
        return (
            not self.is_rectangular
            and len(self._rows) >= MIN_KEY_COUNT
            and (
                get_true_fraction(map(str.__eq__, counts, column.values, strict=False))
                >= NEARLY_ALL
            )
        )

    @cached_property
    def _column_counts(self) -> Counter[str]:
        """The number of columns in which each value occurs."""
        cells = {cell for row in self._rows for cell in enumerate(row) if cell[1]}
        return Counter(value for _, value in cells)

    @cached_property
    def _value_counts(self) -> Counter[str]:
        return Counter(chain(*self.baskets))

    @cached_property
    def _text_values(self) -> list[str]:
        return [value for value in self._value_counts if not is_number(value)]

    @cached_property
    def _is_numeric(self) -> bool:
        return all(map(str.isdecimal, self._column_counts))

    @cached_property
    def _is_fimi(self) -> bool:
        """Whether the rows are ascending integers separated by spaces, as FIMI files have them."""
        return (
            self._is_space_separated
            and self._is_numeric
            and all((len(a), a) < (len(b), b) for row in self._rows for a, b in pairwise(row))
        )

    @cached_property
    def _has_recurring_rows(self) -> bool:
        """Whether a few baskets recur whole. The rows of a table combine its columns' values."""
        distinct = set(map(tuple, self.baskets))
        columns = zip(*distinct, strict=False)
        is_table = min(self._width_counts) > 1 and len(distinct) > max(len(set(c)) for c in columns)
        return 2 * len(distinct) <= len(self.baskets) and not (is_table and self._is_large)


def _is_bracketed(cells: Row) -> bool:
    return cells[0][0] + cells[-1][-1] in ("[]", "{}", "()") and cells[0][-1] not in "]})"


def _has_separator_cells(cells: Row) -> bool:
    """Return whether one punctuation mark alternates with the items, as in `tea + jam`."""
    separators = set(cells[1::2])
    return len(cells) % 2 == len(separators) == 1 and not any(map(str.isalnum, separators.pop()))
