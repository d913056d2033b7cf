"""The base class of layouts, which convert a table's blocks to baskets or to order lines.

A block of baskets has the columns `row`, `items` (a list) and `keep_empty`, and optionally `id` and
`time`. A block of order lines has `row`, `key` and `item`, and optionally `quantity`, `time` and
`label`. Both may have `group` and `owner`. If `basket` is set, rows with the same key form one
basket, so every layout then yields order lines.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from typing import ClassVar

import polars as pl

from streamer.errors import InvalidInput
from streamer.ingest.files.basket_grouping import normalize_item_column
from streamer.ingest.files.column_names import get_named_columns, get_time_columns
from streamer.ingest.files.formats.table import Table
from streamer.ingest.files.layouts.continuation_rows import (
    ContinuationFiller,
    reject_continuation_rows,
)
from streamer.ingest.files.layouts.header import Header
from streamer.ingest.files.layouts.row_filter import RowFilter
from streamer.ingest.files.time_parsing import parse_times
from streamer.model.tags import WHOLE_DECIMAL
from streamer.model.text import KEY_SEPARATOR, format_count
from streamer.settings.file_settings import FileSettings


class Layout(ABC):
    """Maps a table's rows to baskets. Attributes named `*_column(s)` are column indexes.

    `row_counts` counts the skipped and defaulted rows by description, for the summary.
    """

    display_name: ClassVar[str]
    default_skip_rows = 1
    default_zone: tzinfo | None = None
    """The zone of naive times. With None, they stay naive."""

    def __init__(self, table: Table, header: Header, settings: FileSettings) -> None:
        self.table, self.header, self.settings = table, header, settings
        self.row_counts: Counter[str] = Counter()
        self.key_columns = self._find_columns(settings.basket)
        self.time_columns = list(map(header.find_column, get_time_columns(settings, header.names)))
        self.ignored_columns = self._find_columns(settings.ignore_columns)
        self.tag_columns = {
            tag: header.find_column(name)
            for tag, name in settings.tag_fields._asdict().items()
            if name
        }
        self.metadata_columns = {*self.key_columns, *self.time_columns, *self.tag_columns.values()}
        self.non_item_columns = {
            *self.metadata_columns,
            *self.ignored_columns,
            *table.index_columns,
        }
        self._row_filter = RowFilter(settings.where, header) if settings.where else None
        self.filter_columns = self._row_filter.columns if self._row_filter else []
        self._filler: ContinuationFiller | None = None
        if settings.fill_down:
            if not self.key_columns:
                raise InvalidInput("fill_down requires basket, the key column to fill")
            self._filler = ContinuationFiller(self.key_columns, self.filter_columns)

    @abstractmethod
    def read_blocks(self, *, with_times: bool) -> Iterator[pl.LazyFrame]:
        """Yield baskets or order lines. Time columns are parsed only if `with_times`."""

    @abstractmethod
    def __str__(self) -> str: ...

    def validate_sample(self) -> None:
        """Raise AmbiguousInput if the sample shows that this layout would misread the table."""
        if self.key_columns and self.settings.fill_down is None:
            reject_continuation_rows(self.header, self.key_columns, self.filter_columns)

    def reject_empty_result(self) -> None:
        """Raise InvalidInput if the table has rows. Call if `read_blocks` gave no basket."""
        if self.header.sample:
            has_quantity = bool(get_named_columns(self.settings.quantity))
            cause = "; no item has a positive net quantity" * (
                has_quantity and not self.row_counts.total()
            )
            raise InvalidInput(
                f"has rows but no basket when read as {self.format_summary()}{cause}"
            )

    def format_summary(self) -> str:
        """Describe the format, layout and `row_counts`. Call after `read_blocks` is exhausted."""
        skip_rows = self.header.skip_rows
        start = f", from row {skip_rows + 1}" if skip_rows > self.default_skip_rows else ""
        notes = [f"; {format_count(n, 'row')} {note}" for note, n in self.row_counts.items() if n]
        return f"{self.table.format_name}, {self}{start}{''.join(notes)}"

    def _find_columns(self, setting_value: Sequence[str] | str | None) -> list[int]:
        return list(map(self.header.find_column, get_named_columns(setting_value)))

    def _join_names(self, *indexes: int) -> str:
        return " + ".join(self.header.names[index] or f"column {index + 1}" for index in indexes)

    def _read_columns(self, indexes: Sequence[int]) -> Iterator[pl.DataFrame]:
        """Yield the selected rows, with the columns at `indexes` and the key and time columns."""
        indexes = sorted({*indexes, *self.metadata_columns, *self.filter_columns})
        blocks = self.table.read_columns(indexes, len(self.header.names), self.header.skip_rows)
        return map(self._select_rows, blocks)

    def _select_rows(self, block: pl.DataFrame) -> pl.DataFrame:
        """Apply the settings `missing`, `fill_down` and `where`, in that order."""
        if mark := self.settings.missing:
            cells = pl.col(pl.String)
            block = block.with_columns(pl.when(cells.str.strip_chars() != mark).then(cells))
        if self._filler:
            block = self._filler.fill_block(block)
        if self._row_filter:
            block = self._drop_rows(block, ~self._row_filter.get_mask(block), "not matching where")
        return block

    def _add_key_and_time(self, block: pl.DataFrame, with_times: bool) -> pl.DataFrame:
        """Add the columns `key`, `time`, `group` and `owner`, and drop rows with a blank key."""
        if self.key_columns:
            key, *other_keys = (pl.col(str(i)).str.strip_chars() for i in self.key_columns)
            if other_keys:
                parts = [part.replace("", None) for part in (key, *other_keys)]
                escaped = [part.str.replace_all(r"[\\|]", r"\$0") for part in parts]
                key = pl.concat_str(escaped, separator=KEY_SEPARATOR)
            block = block.lazy().with_columns(key=key).collect()
            reason = f"with a blank {self._join_names(*self.key_columns)}"
            block = self._drop_rows(block, block["key"].fill_null("") == "", reason)
        for tag, index in self.tag_columns.items():
            values = normalize_item_column(block[str(index)].cast(pl.String)).replace("", None)
            block = block.with_columns(values.str.replace(WHOLE_DECIMAL, "${1}").alias(tag))
        if self.time_columns and with_times:
            text = pl.concat_str([pl.col(str(i)) for i in self.time_columns], separator=" ")
            block = block.with_columns(time=text)
            name, time_format = self._join_names(*self.time_columns), self.settings.time_format
            block = block.with_columns(parse_times(block, name, time_format, self.default_zone))
        return block

    def _drop_rows(self, block: pl.DataFrame, mask: pl.Series, reason: str) -> pl.DataFrame:
        """Drop the rows in `mask`, and count those that are not entirely blank under `reason`."""
        if not mask.any():
            return block
        skipped_count = int(get_nonblank_mask(block.filter(mask)).sum())
        self.row_counts[f"{reason} skipped"] += skipped_count
        return block.filter(~mask)

    def _finalize_block(self, rows: pl.LazyFrame, *, keep_empty: bool = True) -> pl.LazyFrame:
        """Convert `rows` of `items` to baskets, or to order lines if there is a key.

        With `keep_empty`, a row without items is an empty basket.
        """
        names = [
            name
            for name in ("row", "id", "key", "time", *self.tag_columns)
            if name in rows.collect_schema()
        ]
        if not self.key_columns:
            return rows.select(*names, "items", keep_empty=pl.lit(keep_empty))
        # A line with a blank item represents an empty basket.
        lines = rows.select(*names, item="items").explode("item", empty_as_null=True)
        return lines.with_columns(pl.col("item").fill_null(""))

    def _format_key(self) -> str:
        return f", by {self._join_names(*self.key_columns)}" if self.key_columns else ""


def get_nonblank_mask(block: pl.DataFrame) -> pl.Series:
    """Return, for each row, whether any string cell is not blank."""
    cells = pl.col(pl.String).str.strip_chars().fill_null("") != ""
    return block.with_columns(is_nonblank=pl.any_horizontal(False, cells))["is_nonblank"]
