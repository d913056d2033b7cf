"""Encodes items as integers, and groups rows or order lines into baskets in CSR form."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamer.errors import InvalidInput
from streamer.ingest.files.cell_parsers import make_categorical_dtype
from streamer.model.basket_table import BasketTable
from streamer.model.events import Item
from streamer.model.tags import TagFields
from streamer.model.text import NO_BREAK_SPACES

# Not imported from engine.runtime.arrays, because reading events must not import numba.
type Int32Array = NDArray[np.int32]
type Int64Array = NDArray[np.int64]
_NO_TIME = np.iinfo(np.int64).max


class CategoricalEncoder:
    """Encodes raw items as categories, so that each distinct one is normalized only once."""

    def __init__(self) -> None:
        self.dtype = make_categorical_dtype()

    def encode_block(self, block: pl.LazyFrame) -> pl.DataFrame:
        if "items" in block.collect_schema():
            return block.with_columns(pl.col("items").cast(pl.List(self.dtype))).collect()
        return block.with_columns(pl.col("item").cast(self.dtype)).collect()

    def build_code_map(self) -> tuple[Int32Array, list[str]]:
        """Return each category's item code, and the sorted items. Code 0 is blank, not an item."""
        normalized = normalize_item_column(self.dtype.categories.to_series())
        items = pl.Series([""]).append(normalized).unique().sort()
        codes = normalized.cast(pl.Enum(items)).to_physical().cast(pl.Int32).to_numpy()
        return codes, items.to_list()


def normalize_item_column(raw_items: pl.Series) -> pl.Series:
    """The vectorized form of `streamer.model.text.normalize_item`."""
    texts = raw_items.str.strip_chars().str.replace_all(NO_BREAK_SPACES, " ")
    return texts.str.normalize("NFC")


@dataclass(frozen=True)
class OrderLineBlock:
    """Order lines. An order's lines are usually adjacent, so keys are run-length encoded."""

    runs: pl.DataFrame
    items: pl.Series
    quantities: pl.Series

    @classmethod
    def from_frame(cls, block: pl.DataFrame, keep_rows: bool) -> Self:
        names = [name for name in ("time", *TagFields._fields) if name in block]
        run_key = pl.struct("key", *names) if names else pl.col("key")
        runs = block.select(run_key.rle()).to_series().struct.unnest()
        runs = runs.unnest("value") if names else runs.rename({"value": "key"})
        if keep_rows:
            runs = runs.with_columns(block["row"].gather(runs["len"].cum_sum() - runs["len"]))
        ones = pl.repeat(1.0, len(block), eager=True)
        return cls(runs, block["item"], block.get_column("quantity", default=ones))


@dataclass(frozen=True)
class GroupedBaskets:
    """Basket `i` has the item codes `codes[offsets[i]:offsets[i + 1]]` and `metadata` row `i`."""

    offsets: Int64Array
    codes: Int32Array
    metadata: pl.DataFrame
    refunded_ids: Sequence[str] = ()
    """Orders that are not baskets because no item has a positive net quantity."""
    return_only_ids: Sequence[str] = ()
    """Orders that are not baskets because they have returns and no purchase."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @classmethod
    def from_rows(cls, blocks: Sequence[pl.DataFrame], code_map: Int32Array) -> Self:
        """Build one basket per row."""
        cells = [block["items"].explode(empty_as_null=False, keep_nulls=False) for block in blocks]
        rows = concatenate_blocks(b.with_columns(pl.col("items").list.len()) for b in blocks)
        offsets = _compute_offsets(rows["items"].fill_null(0).to_numpy())
        baskets = cls(offsets, _map_codes(cells, code_map), rows.drop("items", "keep_empty"))
        return baskets._drop_blanks(rows["keep_empty"].to_numpy())

    @classmethod
    def from_order_lines(cls, blocks: Sequence[OrderLineBlock], code_map: Int32Array) -> Self:
        """Build one basket per key, in order of first appearance, with its earliest line's time."""
        runs = concatenate_blocks(block.runs for block in blocks)
        run_orders, keys = _factorize_keys(runs["key"])
        run_lengths = runs["len"].to_numpy()
        codes = _map_codes([block.items for block in blocks], code_map)
        is_empty = np.zeros(len(keys), np.bool_)
        blanks = np.flatnonzero(codes == 0)
        blank_runs = np.searchsorted(_compute_offsets(run_lengths), blanks, "right") - 1
        is_empty[run_orders[blank_runs]] = True
        is_refunded = is_return_only = np.zeros(len(keys), np.bool_)
        if any((block.quantities <= 0).any() for block in blocks):
            quantities = pl.concat(block.quantities for block in blocks)
            line_orders = np.repeat(run_orders, run_lengths)
            _clear_returned_items(codes, line_orders, quantities)
            has_item, has_purchase, has_return = (
                np.bincount(line_orders[line_mask], minlength=len(keys)) > 0
                for line_mask in (codes != 0, quantities.to_numpy() > 0, quantities.to_numpy() < 0)
            )
            is_return_only = has_return & ~has_purchase & ~is_empty
            is_refunded = ~(has_item | is_return_only | is_empty)
        if (run_orders[1:] < run_orders[:-1]).any():
            sort_keys = np.repeat(run_orders.astype(np.int64) << 32, run_lengths)
            sort_keys |= codes
            sort_keys.sort()
            codes = sort_keys.astype(np.int32)  # The low 32 bits.
        metadata = pl.DataFrame({"id": keys})
        if "row" in runs:
            is_first_run = np.diff(np.maximum.accumulate(run_orders), prepend=-1) > 0
            metadata = metadata.with_columns(runs["row"].filter(is_first_run))
        if "time" in runs:
            times = np.full(len(keys), _NO_TIME)
            np.minimum.at(times, run_orders, runs["time"].fill_null(_NO_TIME).to_numpy())
            metadata = metadata.with_columns(time=pl.Series(times).replace(_NO_TIME, None))
        for tag in filter(runs.__contains__, TagFields._fields):
            metadata = metadata.with_columns(_get_order_tags(runs[tag], run_orders, keys))
        lengths = np.bincount(run_orders, run_lengths, len(keys)).astype(np.int64)
        return replace(
            cls(_compute_offsets(lengths), codes, metadata)._drop_blanks(is_empty),
            refunded_ids=keys.filter(is_refunded).to_list(),
            return_only_ids=keys.filter(is_return_only).to_list(),
        )

    def _drop_blanks(self, keep_empty: NDArray[np.bool_]) -> Self:
        """Drop blank items, then the empty baskets for which `keep_empty` is false."""
        blanks = np.flatnonzero(self.codes == 0)
        lengths = np.diff(self.offsets - np.searchsorted(blanks, self.offsets))
        mask = (lengths > 0) | keep_empty
        codes = self.codes[self.codes != 0] if len(blanks) else self.codes
        return type(self)(_compute_offsets(lengths[mask]), codes, self.metadata.filter(mask))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        lengths = np.concatenate([np.empty(0, np.int64), *(np.diff(p.offsets) for p in parts)])
        codes = np.concatenate([np.empty(0, np.int32), *(part.codes for part in parts)])
        empty_metadata = pl.DataFrame(schema={"id": pl.String})
        metadata = concatenate_blocks([empty_metadata, *(part.metadata for part in parts)])
        refunded_ids = [order_id for part in parts for order_id in part.refunded_ids]
        return_only_ids = [order_id for part in parts for order_id in part.return_only_ids]
        return cls(_compute_offsets(lengths), codes, metadata, refunded_ids, return_only_ids)

    def to_table(self, items: Sequence[Item]) -> BasketTable:
        has_groups = "group" in self.metadata
        groups = self.metadata["group"].fill_null("").to_list() if has_groups else None
        return BasketTable(self.offsets, self.codes, items, groups=groups)

    def select_rows(self, rows: Int64Array) -> Self:
        lengths = self.offsets[rows + 1] - self.offsets[rows]
        offsets = _compute_offsets(lengths)
        indexes = np.repeat(self.offsets[rows] - offsets[:-1], lengths) + np.arange(offsets[-1])
        return type(self)(offsets, self.codes[indexes], self.metadata[rows])


def concatenate_blocks(blocks: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(blocks, how="diagonal", rechunk=False)


def _get_order_tags(tags: pl.Series, orders: Int32Array, keys: pl.Series) -> pl.Series:
    """Return by order the one value that its runs have in `tags`, or null if all are blank."""
    given = pl.DataFrame({"order": orders, "tag": tags}).drop_nulls().unique(maintain_order=True)
    for order in given.filter(pl.col("order").is_duplicated())["order"].head(1):
        setting = "group_by" if tags.name == "group" else "owner_field"
        raise InvalidInput(
            f"the rows of order {keys[order][:60]!r} differ in the column that {setting} names: "
            "if they are different orders, add that column to basket"
        )
    blanks = pl.repeat(None, len(keys), dtype=pl.String, eager=True).alias(tags.name)
    return blanks.scatter(given["order"], given["tag"])


def _compute_offsets(lengths: NDArray[np.integer]) -> Int64Array:
    return np.cumulative_sum(lengths, dtype=np.int64, include_initial=True)


def _map_codes(parts: Sequence[pl.Series], code_map: Int32Array) -> Int32Array:
    """Concatenate the categorical `parts` as item codes. Null maps to the blank code, 0."""
    lookup = np.append(code_map, np.int32(0))
    codes = np.empty(sum(map(len, parts)), np.int32)
    start = 0
    for cells in parts:
        for chunk in cells.to_physical().fill_null(len(code_map)).get_chunks():
            lookup.take(chunk.to_numpy(), out=codes[start : start + len(chunk)], mode="clip")
            start += len(chunk)
    return codes


def _factorize_keys(keys: pl.Series) -> tuple[Int32Array, pl.Series]:
    """Return each key's index among the distinct keys, and those in order of first appearance."""
    rows = keys.to_frame("key").lazy().with_row_index()
    first_rows = rows.select(pl.col("index").min().over("key")).collect().to_series().to_numpy()
    is_first = first_rows == np.arange(len(keys), dtype=first_rows.dtype)
    key_indexes = np.empty(len(keys), np.int32)
    key_indexes[is_first] = np.arange(np.count_nonzero(is_first))
    return key_indexes[first_rows], keys.filter(is_first)


def _clear_returned_items(codes: Int32Array, orders: Int32Array, quantities: pl.Series) -> None:
    """Set `codes` to 0, in place, on the lines of each (order, item) whose net quantity is <= 0."""
    has_return = np.zeros(orders.max() + 1, np.bool_)
    has_return[orders[(quantities <= 0).to_numpy()]] = True
    rows = np.flatnonzero(has_return[orders])
    lines = pl.DataFrame({"order": orders[rows], "item": codes[rows], "quantity": quantities[rows]})
    # Rounded, because 0.1 + 0.2 - 0.3 is positive in floating point.
    is_returned = lines.select(pl.col("quantity").sum().over("order", "item").round(9) <= 0)
    codes[rows[is_returned.to_series().to_numpy()]] = 0
