"""The layout with one column per item, whose cells are marks or counts."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import chain, takewhile
from typing import Self

import numpy as np
import polars as pl

from streamer.errors import InvalidInput
from streamer.ingest.files.cell_parsers import parse_columns, parse_count_cell
from streamer.ingest.files.column_names import format_names, get_requested_columns, normalize_name
from streamer.ingest.files.errors import AmbiguousInput, Hint
from streamer.ingest.files.formats.table import Row, Table, group_into_lists
from streamer.ingest.files.layouts.base import Layout, get_nonblank_mask
from streamer.ingest.files.layouts.column_sample import (
    MIN_STATISTICAL_ROWS,
    NEARLY_ALL,
    ColumnSample,
    get_true_fraction,
    has_duplicates,
    is_number,
)
from streamer.ingest.files.layouts.header import (
    HEADER_HINTS,
    MAX_TITLE_ROWS,
    Header,
    find_header,
    number_rows,
)
from streamer.ingest.files.layouts.margins import has_total_column, is_total
from streamer.settings.file_settings import FileSettings

_USUAL_MARKS = dict.fromkeys(("true", "yes", "t", "y", "x"), True)
_USUAL_MARKS |= dict.fromkeys(("false", "no", "f", "n", "?"), False)
_ZERO_OR_ONE = re.compile(r"[01]([.,]0*)?(e[-+]?0+)?")
# Selects the column that supplies basket ids, and never the layout. Structure cannot tell an id
# from a row number, whose reuse by a later file would replace the baskets of an earlier one.
_ID_NAME = re.compile(
    "(order|invoice|transaction|basket|receipt|bill|ticket|cart|session|sale)"
    "(id|no|nr|num|number|code|key|ref|name|description)?|t?id|txn(id)?"
)


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(normalize_name(name)))


@lru_cache(maxsize=1024)
def _parse_usual_mark(text: str) -> bool | None:
    word = text.casefold()
    return word[0] == "1" if _ZERO_OR_ONE.fullmatch(word) else _USUAL_MARKS.get(word)


class Marks:
    """Maps a cell to whether its item is present."""

    def __init__(self, present: str | None, sample: list[Row]) -> None:
        """With `present`, the mark for absent is the most frequent other value in `sample`."""
        self._custom_marks: dict[str, bool] = {}
        if present is not None:
            counts = Counter(cell.casefold() for cell in chain(*sample) if cell)
            del counts[present.casefold()]
            self._custom_marks = {mark: False for mark, _ in counts.most_common(1)}
            self._custom_marks[present.casefold()] = True

    def find_value(self, text: str) -> bool | None:
        """Return None if `text` is not a mark."""
        if not self._custom_marks:
            return _parse_usual_mark(text)
        is_usual_absent = _parse_usual_mark(text) is False
        return self._custom_marks.get(text.casefold(), False if is_usual_absent else None)

    def is_mark(self, text: str) -> bool:
        return self.find_value(text) is not None

    def parse_count(self, text: str) -> float | None:
        """Return None for a blank. Raises ValueError unless `text` is a mark or a number."""
        if not text:
            return None
        if self.is_mark(text):
            return float(bool(self.find_value(text)))
        if not any(map(is_number, self._custom_marks)):
            with suppress(ValueError):
                return parse_count_cell(text)
        if self._custom_marks:
            raise ValueError(f"is not one of the marks {format_names([*self._custom_marks])}")
        raise ValueError("is not true/false or a number: see the settings present and missing")


class OneHotLayout(Layout):
    """One basket per row, and one column per item."""

    display_name = "One column per item"

    def __init__(self, table: Table, header: Header, settings: FileSettings) -> None:
        super().__init__(table, header, settings)
        self._marks = Marks(settings.present, header.sample)
        columns = [
            column
            for column, name in zip(header.columns, header.names, strict=True)
            if name and column.index not in self.non_item_columns
        ]
        self.item_columns = self._find_item_columns(columns)
        if self._has_total_column():
            self.item_columns.pop()
        item_set = set(self.item_columns)
        self._other_columns = [column for column in columns if column.index not in item_set]
        id_columns = [column.index for column in self._other_columns if self._has_id_name(column)]
        self.id_columns = id_columns[:1] if settings.basket is None else []

    @classmethod
    def from_table(cls, table: Table, settings: FileSettings) -> Self:
        """Use as the header the row with the most distinct names above the first row of marks."""
        requested = get_requested_columns(settings)
        if table.has_schema or settings.header is False or requested:
            return cls(table, find_header(table, settings, requested), settings)
        first, *rest = number_rows(table, settings)[:MAX_TITLE_ROWS]
        marks = Marks(settings.present, [row for _, row in rest])

        def is_above_data(numbered_row: tuple[int, Row]) -> bool:
            cells = filter(None, numbered_row[1])
            return get_true_fraction(marks.is_mark(c) or is_number(c) for c in cells) < 0.5

        rows = [first, *takewhile(is_above_data, rest)]
        row_number, _ = max(rows, key=lambda pair: len(set(pair[1]) - {""}))
        return cls(table, Header.from_row(table, row_number), settings)

    def _find_item_columns(self, columns: list[ColumnSample]) -> list[int]:
        """Return the columns that are mostly marks or counts. Other values fail in parsing."""
        columns = [column for column in columns if not self._is_id_column(column)]
        flags = [c for c in columns if get_true_fraction(map(self._marks.is_mark, c.values)) >= 0.5]
        indexes = {column.index for column in columns if not column.values}
        indexes.update(column.index for column in flags)
        # Beside marks such as TRUE, a numeric column is a total or an age.
        if self.settings.present is None and all(column.is_numeric for column in flags):
            numeric = [column for column in columns if column.is_numeric]
            sparse = [column for column in numeric if column.has_zero or not column.is_dense]
            has_counts = not all(all(map(self._marks.is_mark, c.distinct_values)) for c in sparse)
            # An item may be in every row of a short count matrix, but not of a long one.
            is_short = has_counts and len(self.header.sample) < MIN_STATISTICAL_ROWS
            indexes.update(column.index for column in (numeric if is_short else sparse))
        return sorted(indexes)

    def _has_total_column(self) -> bool:
        last_column = self.header.columns[self.item_columns[-1]] if self.item_columns else None
        if (
            not last_column
            or not last_column.values
            or not last_column.is_dense
            or last_column.has_zero
        ):
            return False
        rows = [[row[i] for i in self.item_columns if i < len(row)] for row in self.header.sample]
        with suppress(ValueError):  # Invalid cells are reported when the table is read.
            counts = [list(map(self._marks.parse_count, row)) for row in rows]
            return has_total_column(np.array(counts, np.float64))
        return False

    def _has_id_name(self, column: ColumnSample) -> bool:
        return is_id_name(self.header.names[column.index])

    def _is_id_column(self, column: ColumnSample) -> bool:
        """Numeric ids would be read as counts, and in a short table those from 0 as marks."""
        has_only_marks = all(map(self._marks.is_mark, column.distinct_values))
        if self._has_id_name(column):
            return not has_only_marks or (
                column.is_unique and max(map(len, column.values), default=0) == 1
            )
        is_first = column.index == 0 and not self.non_item_columns
        is_long = len(column.values) >= MIN_STATISTICAL_ROWS
        return (is_first and column.is_index) or (is_long and column.is_unique)

    @cached_property
    def _sample_marks(self) -> Counter[str]:
        return Counter(chain(*(self.header.columns[i].values for i in self.item_columns)))

    def is_evident(self) -> bool:
        """Return whether the sample can only be one-hot: named flags, and at most one id column."""
        names = [self.header.names[index] for index in self.item_columns]
        values = list(filter(self._marks.is_mark, self._sample_marks.elements()))
        letters = {value.casefold() for value in values if len(value) == 1 and value.isalpha()}
        is_rectangular = set(map(len, self.header.sample)) == {len(self.header.names)}
        has_only_ids = all(
            self._has_id_name(column) or (column.index == 0 and column.is_unique)
            for column in self._other_columns
        )
        return (
            len(names) >= 2
            and len(self._other_columns) <= 1
            and has_only_ids
            and len(values) > NEARLY_ALL * self._sample_marks.total()
            and not all(map(self._marks.is_mark, names))
            # Otherwise the rows may be baskets of the items 0 and 1, or x and y.
            and (not all(map(str.isdecimal, names)) or (len(names) > 2 and is_rectangular))
            and len(letters) == len(set(map(self._marks.find_value, letters)))
            and (not letters or any(has_duplicates([*filter(None, r)]) for r in self.header.sample))
        )

    def validate_sample(self) -> None:
        super().validate_sample()
        if not self.item_columns:
            raise InvalidInput(f"has no column of marks or counts. {self.header}")
        names = [self.header.names[index] for index in self.item_columns]
        is_header_known = self.table.has_schema or self.settings.header is not None
        is_data = all(self._marks.is_mark(name) or is_number(name) for name in names)
        if not is_header_known and is_data and has_duplicates(names):
            raise AmbiguousInput(t"the first row may be data", HEADER_HINTS[::-1])
        letters = {mark.casefold(): mark for mark in self._sample_marks if len(mark) == 1}
        present_letters = [m for m in letters.values() if m.isalpha() and _parse_usual_mark(m)]
        if self.settings.present is None and len(present_letters) > 1:  # Y and T, in Indonesian.
            hints = [
                Hint(present=mark)
                for mark in sorted(present_letters, key=self._sample_marks.__getitem__)
            ]
            raise AmbiguousInput(t"one of {format_names(present_letters)} may mean absent", hints)
        for index in self.id_columns:
            if not self.header.columns[index].is_unique:
                name = self.header.format_references([index])
                hints = [Hint(basket=name), Hint(basket="none")]
                raise AmbiguousInput(t"column {name} has a duplicate id", hints)

    def read_blocks(self, *, with_times: bool) -> Iterator[pl.LazyFrame]:
        names = {str(i): self.header.names[i] for i in self.item_columns}
        ids = [pl.col(str(i)).str.strip_chars().replace("", None) for i in self.id_columns]
        # Without a schema, every column is needed to distinguish blank rows from empty baskets.
        extra_columns = self.id_columns if self.table.has_schema else range(len(self.header.names))
        sums, row_count = np.zeros(len(names)), 0
        for block in self._read_columns([*self.item_columns, *extra_columns]):
            block = self._add_key_and_time(block, with_times)
            cells = parse_columns(block, names, self._marks.parse_count, pl.Float32())
            counts = cells.to_numpy().reshape(len(names), len(block)).T
            is_blank = np.isnan(counts).all(axis=1)
            sums += np.nansum(counts, 0, np.float64)
            row_count += int(np.count_nonzero(~is_blank))
            rows, columns = np.nonzero(counts > 0)
            items = pl.Series([*names.values()]).gather(columns)
            block = block.with_columns(
                items=group_into_lists(items, rows, len(block)), is_blank=pl.Series(is_blank)
            )
            for row in np.flatnonzero(~is_blank)[-1:]:
                if is_total(counts[row], sums - np.nan_to_num(counts[row]), row_count - 1):
                    block = self._drop_rows(
                        block, block["row"] == block["row"][int(row)], "of totals"
                    )
            block = block.drop(*names)
            if not self.table.has_schema:
                block = self._drop_blank_rows(block, block["is_blank"])
            yield self._finalize_block(block.lazy().with_columns(c.alias("id") for c in ids))

    def _drop_blank_rows(self, block: pl.DataFrame, is_blank: pl.Series) -> pl.DataFrame:
        """Drop blank rows. If absence has a mark, also drop id-only rows as footers."""
        if is_blank.any() and False not in map(self._marks.find_value, self._sample_marks):
            is_blank &= ~get_nonblank_mask(block)
        return self._drop_rows(block, is_blank, "with no values")

    def __str__(self) -> str:
        ids = f", ids in {self._join_names(*self.id_columns)}" if self.id_columns else ""
        others = [c.index for c in self._other_columns if c.index not in self.id_columns]
        names = format_names([self.header.names[index] for index in others], 5)
        ignored = f", ignoring {names}" if names else ""
        return f"one-hot with {len(self.item_columns):,} items{ids or self._format_key()}{ignored}"
