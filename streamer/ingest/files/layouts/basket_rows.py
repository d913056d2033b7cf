"""The layouts in which a row is a basket, and its cells are or contain the items."""

from collections.abc import Iterator
from itertools import chain

import polars as pl

from streamer.errors import InvalidInput
from streamer.ingest.files.cell_lists import are_bracketed, parse_list_literal
from streamer.ingest.files.cell_parsers import parse_columns
from streamer.ingest.files.column_names import format_names
from streamer.ingest.files.errors import AmbiguousInput, Hint
from streamer.ingest.files.formats.table import Table
from streamer.ingest.files.layouts.base import Layout
from streamer.ingest.files.layouts.basket_evidence import RowSample
from streamer.ingest.files.layouts.header import HEADER_HINTS, Header
from streamer.settings.file_settings import FileSettings


class BasketRowLayout(Layout):
    """One basket per row, and one item per cell."""

    display_name = "One basket per row"
    default_skip_rows = 0

    def __init__(self, table: Table, header: Header, settings: FileSettings) -> None:
        super().__init__(table, header, settings)
        self.non_item_columns.update(self.filter_columns)

    def get_item_sample(self) -> RowSample:
        """Return the sample rows, reduced to their item cells."""
        rows = self.header.sample
        if self.non_item_columns:
            rows = [
                [c for i, c in enumerate(row) if i not in self.non_item_columns] for row in rows
            ]
        return RowSample.from_cells(rows, self.settings.split, self.table.delimiter)

    def validate_sample(self) -> None:
        super().validate_sample()
        if self.settings.missing is None and (mark := self.get_item_sample().find_padding()):
            hints = [Hint(missing=mark), Hint(missing="")]
            raise AmbiguousInput(t"rows end in {mark!r}, which may be padding or an item", hints)

    def read_blocks(self, *, with_times: bool) -> Iterator[pl.LazyFrame]:
        items = cells = pl.col("cells")
        if self.settings.split:
            items = cells.list.eval(pl.element().str.split(self.settings.split).explode())
        if self.settings.missing:
            items = items.list.filter(pl.element().str.strip_chars() != self.settings.missing)
        values = set(chain(*self.header.sample))
        if any(f"{value}.0" in values for value in values if value.isdecimal()):
            # pandas writes the integers of a padded column as floats.
            items = items.list.eval(pl.element().str.replace(r"^\s*(\d+)\.0\s*$", "$1"))
        for rows in self.table.read_cells(len(self.header.names), self.header.skip_rows):
            if indexes := sorted(self.non_item_columns):
                fields = [cells.list.get(i, null_on_oob=True).alias(str(i)) for i in indexes]
                item_cells = cells.list.filter(~pl.int_range(pl.len()).is_in(indexes))
                block = self._select_rows(rows.select("row", *fields, item_cells).collect())
                rows = self._add_key_and_time(block, with_times).lazy()
            yield self._finalize_block(rows.with_columns(items=items), keep_empty=False)

    def __str__(self) -> str:
        return f"one basket per row{self._format_key()}"


class ListColumnLayout(Layout):
    """One basket per row, with all items in one cell: a list, a list literal or joined text."""

    display_name = "All items in one cell"

    def __init__(self, table: Table, header: Header, settings: FileSettings) -> None:
        super().__init__(table, header, settings)
        name = settings.item
        self.item_column = header.find_column(name) if name else table.list_columns[0]

    def read_blocks(self, *, with_times: bool) -> Iterator[pl.LazyFrame]:
        name, column_name = str(self.item_column), self._join_names(self.item_column)
        sample = self.header.columns[self.item_column]
        is_text = self.item_column not in self.table.list_columns
        has_literals = is_text and sample.has_list_literals
        items = pl.col(name)
        if is_text and not has_literals:
            items = items.str.strip_chars("[]{} ") if are_bracketed(sample.values) else items
            items = items.str.split(str(self.settings.split))
        if self.settings.missing:
            items = items.list.filter(pl.element().str.strip_chars() != self.settings.missing)
        for block in self._read_columns([self.item_column]):
            cells = block[name].str.strip_chars().replace("", None) if is_text else block[name]
            block = self._drop_rows(block, cells.is_null(), f"with no {column_name}")
            block = self._add_key_and_time(block, with_times)
            if has_literals:
                names, dtype = {name: column_name}, pl.List(pl.String)
                block = block.with_columns(parse_columns(block, names, parse_list_literal, dtype))
            yield self._finalize_block(block.lazy().with_columns(items=items))

    def __str__(self) -> str:
        return (
            f"one basket per row{self._format_key()}, items in {self._join_names(self.item_column)}"
        )


class AttributeLayout(Layout):
    """One basket per row, in which each non-blank cell is the item `column=value`."""

    display_name = "One attribute per column"

    def __init__(self, table: Table, header: Header, settings: FileSettings) -> None:
        super().__init__(table, header, settings)
        # An unnamed column is an index, or follows a trailing delimiter.
        self.item_columns = [
            i for i, name in enumerate(header.names) if name and i not in self.non_item_columns
        ]
        if not self.item_columns:
            raise InvalidInput(f"has no column left for attributes. {header}")
        if list_names := [header.names[i] for i in self.item_columns if i in table.list_columns]:
            hint = Hint(ignore_columns=",".join(list_names))
            reason = t"an attribute cannot be a list, as in {format_names(list_names)}"
            raise AmbiguousInput(reason, [hint])

    def validate_sample(self) -> None:
        super().validate_sample()
        is_header_known = self.table.has_schema or self.settings.header is not None
        if not is_header_known and self.header.resembles_data:
            raise AmbiguousInput(t"the first row may be data", HEADER_HINTS[::-1])

    def read_blocks(self, *, with_times: bool) -> Iterator[pl.LazyFrame]:
        items = pl.concat_list(map(self._build_item, self.item_columns)).list.drop_nulls()
        for block in self._read_columns(self.item_columns):
            rows = self._add_key_and_time(block, with_times).lazy().with_columns(items=items)
            # In a text file or a sheet, a row without values is a blank line.
            yield self._finalize_block(rows, keep_empty=self.table.has_schema)

    def _build_item(self, index: int) -> pl.Expr:
        name, value = self.header.names[index], pl.col(str(index)).str.strip_chars()
        item = pl.lit(name) if index in self.table.flag_columns else pl.lit(f"{name}=") + value
        return pl.when(value != "").then(item)

    def __str__(self) -> str:
        return f"{len(self.item_columns):,} attributes{self._format_key()}"
