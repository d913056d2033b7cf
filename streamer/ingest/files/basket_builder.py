"""Accumulates the blocks of one or more tables into one set of baskets."""

from collections.abc import Iterable

import polars as pl

from streamer.ingest.files import basket_grouping
from streamer.ingest.files.basket_grouping import CategoricalEncoder, GroupedBaskets, OrderLineBlock
from streamer.ingest.files.errors import FileInputError, Hint
from streamer.model.basket_table import BasketTable


class BasketBuilder:
    """Order lines with the same key form one basket, across blocks and files."""

    def __init__(self, blocks: Iterable[pl.LazyFrame] = (), *, keep_rows: bool = False) -> None:
        """With `keep_rows`, the metadata of an order has the `row` of its first line."""
        self._keep_rows = keep_rows
        self._encoder = CategoricalEncoder()
        self._row_blocks: list[pl.DataFrame] = []
        self._line_blocks: list[OrderLineBlock] = []
        self._label_counts: list[pl.DataFrame] = []
        for block in blocks:
            self.add_block(block)

    def add_block(self, block: pl.LazyFrame) -> None:
        encoded = self._encoder.encode_block(block)
        if "label" in encoded:
            self._label_counts.append(encoded.group_by("item", "label").len())
        if "key" in encoded:
            self._line_blocks.append(OrderLineBlock.from_frame(encoded, self._keep_rows))
        else:
            self._row_blocks.append(encoded)

    def build_baskets(self) -> tuple[GroupedBaskets, list[str]]:
        """Return the baskets and the items indexed by code, and release the added blocks."""
        code_map, items = self._encoder.build_code_map()
        parts = [GroupedBaskets.from_rows(self._row_blocks, code_map)] if self._row_blocks else []
        if self._line_blocks:
            parts.append(GroupedBaskets.from_order_lines(self._line_blocks, code_map))
        baskets = GroupedBaskets.concatenate(parts)
        if self._row_blocks:
            _reject_duplicate_ids(baskets.metadata)
        self._row_blocks, self._line_blocks = [], []
        return baskets, items

    def build_table(self) -> BasketTable:
        baskets, items = self.build_baskets()
        return baskets.to_table(items)

    def get_labels(self) -> dict[str, str]:
        """Return each item's most frequent label, as `label (item)` if several items share it."""
        if not self._label_counts:
            return {}
        counts = basket_grouping.concatenate_blocks(self._label_counts)
        item, label = pl.col("item"), pl.col("label")
        texts = counts.select(item.cast(pl.String), label)
        most_frequent = (
            counts.with_columns(map(basket_grouping.normalize_item_column, texts))
            .with_columns(len=pl.when(label != "").then("len").otherwise(0))
            .with_columns(label=pl.when(label != "").then(label).otherwise(item))
            .group_by("item", "label")
            .sum()
            .sort("len", "label", descending=[True, False])
            .unique("item", keep="first")
        )
        unique = pl.when(label.is_unique()).then(label).otherwise(pl.format("{} ({})", label, item))
        return dict(most_frequent.select(item, unique).rows())


def _reject_duplicate_ids(metadata: pl.DataFrame) -> None:
    """Reject duplicates in an auto-detected id column, where one row would replace another."""
    ids = metadata.get_column("id", default=pl.Series([], dtype=pl.String)).drop_nulls()
    if ids.n_unique() < len(ids):
        raise FileInputError(
            t"duplicate id {ids.filter(ids.is_duplicated())[0]!r}: add {Hint(basket='COLUMN')} to "
            t"merge rows with the same id, or {Hint(basket='none')} for one basket per row"
        )
