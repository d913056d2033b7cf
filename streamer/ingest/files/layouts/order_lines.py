"""The layout with one order line per row."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from streamer.errors import InvalidInput
from streamer.ingest.files.cell_lists import find_separator
from streamer.ingest.files.cell_parsers import NEGATIVE_NUMBER, parse_columns, parse_quantity
from streamer.ingest.files.errors import AmbiguousInput, Hint
from streamer.ingest.files.formats.table import Table
from streamer.ingest.files.layouts.base import Layout
from streamer.ingest.files.layouts.header import Header
from streamer.settings.file_settings import FileSettings


class OrderLineLayout(Layout):
    """One row per item of an order. `quantity_columns` and `label_columns` have 0 or 1 entries."""

    display_name = "One row per order line"

    def __init__(self, table: Table, header: Header, settings: FileSettings) -> None:
        super().__init__(table, header, settings)
        self.item_column = header.find_column(str(settings.item))
        self.quantity_columns = self._find_columns(settings.quantity)
        self.label_columns = self._find_columns(settings.label)
        self._item_name = self._join_names(self.item_column)
        if self.item_column in self.key_columns:
            raise InvalidInput(f"column {self._item_name} cannot be both the basket and the item")
        used = {*self.non_item_columns, self.item_column, *self.label_columns}
        self._quantity_candidates = [
            column.index
            for column in (header.columns if settings.quantity is None else ())
            if column.index not in used and column.is_quantity_like
        ]

    def validate_sample(self) -> None:
        super().validate_sample()
        keys = [self.header.columns[index] for index in self.key_columns]
        has_unique_key = any(key.is_unique and key.is_dense for key in keys)
        items = self.header.columns[self.item_column]
        is_doubtful = self.settings.layout == "auto" and has_unique_key and items.is_text
        if is_doubtful and (separator := find_separator(items.values)):
            reason = t"each order has one row, so {self._item_name} may contain several items"
            raise AmbiguousInput(reason, [Hint(split=separator), Hint(layout="lines")])

    def read_blocks(self, *, with_times: bool) -> Iterator[pl.LazyFrame]:
        parse = partial(
            parse_quantity, decimal=self.settings.decimal, delimiter=self.table.delimiter
        )
        item, names = pl.col(str(self.item_column)), self.header.names
        # Concatenated exports repeat their header row.
        matches = [pl.col(str(i)) == names[i] for i in (*self.key_columns, self.item_column)]
        is_header = pl.all_horizontal(matches).fill_null(False) & bool(self.header.skip_rows)
        optional_columns = self.quantity_columns + self.label_columns + self._quantity_candidates
        for block in self._read_columns([self.item_column, *optional_columns]):
            block = block.lazy().filter(~is_header).with_columns(item.str.strip_chars()).collect()
            is_blank = block[str(self.item_column)].fill_null("") == ""
            block = self._drop_rows(block, is_blank, f"with a blank {self._item_name}")
            block = self._add_key_and_time(block, with_times)
            self._reject_negative_quantities(block)
            columns = [
                pl.col(name) for name in ("row", "key", "time", *self.tag_columns) if name in block
            ]
            columns += [pl.col(str(index)).alias("label") for index in self.label_columns]
            for i in self.quantity_columns:
                quantities = parse_columns(block, {str(i): names[i]}, parse, pl.Float64())
                self.row_counts[f"with a blank {names[i]} counted as 1"] += quantities.null_count()
                columns.append(pl.lit(quantities.fill_null(1)).alias("quantity"))
            yield block.lazy().select(*columns, item=item)

    def _reject_negative_quantities(self, block: pl.DataFrame) -> None:
        """Without `quantity`, a return would be counted as a purchase."""
        for index in self._quantity_candidates:
            cells, name = pl.col(str(index)), self.header.names[index]
            negative = block.lazy().select("row", cells).filter(cells.str.contains(NEGATIVE_NUMBER))
            for row_number, value in negative.head(1).collect().rows():
                others = [
                    other
                    for other in self._quantity_candidates
                    if other != index and self.header.columns[other].has_small_counts
                ]
                references = [self.header.format_references([i]) for i in (index, *others[:2])]
                raise AmbiguousInput(
                    t"row {row_number} has {value.strip()[:60]} in column {name}, which may be a "
                    t"return. {Hint(quantity=None)} names the column by which returns are "
                    t"subtracted from their orders; none counts every row as a purchase",
                    [Hint(quantity=reference) for reference in (*references, "none")],
                )

    def __str__(self) -> str:
        roles = {"quantity": self.quantity_columns, "time": self.time_columns}
        optional = "".join(f", {role} {self._join_names(*c)}" for role, c in roles.items() if c)
        key_names = self._join_names(*self.key_columns)
        return f"order lines by {key_names}, item {self._item_name}{optional}"
