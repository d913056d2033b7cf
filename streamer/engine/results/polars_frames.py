"""Builds Polars frames of rules and itemsets."""

from collections.abc import Iterable, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
import polars as pl

from streamer.engine.runtime.arrays import Int32Array, Int64Array, lengths_to_offsets
from streamer.model.events import Item


def build_item_lists(offsets: Int64Array, codes: Int32Array, items: Sequence[Item]) -> pl.Series:
    """Return a list column from CSR arrays. It has integers only if all `items` are integers."""
    is_integer = len(items) and all(type(item) is int and abs(item) < 2**63 for item in items)
    values = pl.Series(list(items)) if is_integer else pl.Series(map(str, items), dtype=pl.String)
    rows = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    cells = pl.DataFrame({"row": rows, "items": values.gather(codes)}).set_sorted("row")
    # No itemset is empty, so every row has a group.
    return cells.group_by("row", maintain_order=True).agg("items")["items"]


def build_itemset_frame(records: Iterable[Any]) -> pl.DataFrame:
    """Return a frame with a row for each `Itemset` in `records`."""
    rows = list(map(attrgetter("items", "count", "support"), records))
    itemsets, counts, supports = zip(*rows, strict=True) if rows else ((), (), ())
    code_by_item = {item: code for code, item in enumerate(set(chain.from_iterable(itemsets)))}
    codes = np.fromiter(map(code_by_item.__getitem__, chain.from_iterable(itemsets)), np.int32)
    lengths = np.fromiter(map(len, itemsets), np.int64)
    return pl.DataFrame(
        {
            "items": build_item_lists(lengths_to_offsets(lengths), codes, list(code_by_item)),
            "length": lengths,
            "count": np.array(counts, np.int64),
            "support": np.array(supports, np.float64),
        }
    )
