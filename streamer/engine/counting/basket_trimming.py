"""Removes the items and baskets that cannot contribute to a frequent itemset."""

import numpy as np

from streamer.engine.counting.hash_buckets import (
    BucketBitmap,
    build_bucket_bitmap,
    choose_bucket_count,
    hash_subsets,
    is_candidate_pair,
)
from streamer.engine.runtime.arrays import (
    BoolArray,
    Int32Array,
    Int64Array,
    lengths_to_offsets,
    take_rows,
)
from streamer.engine.runtime.jit import kernel, uint64
from streamer.engine.window.basket_set import BasketSet
from streamer.engine.window.vocabulary import Vocabulary


def make_basket_set(offsets: Int64Array, codes: Int32Array, vocabulary: Vocabulary) -> BasketSet:
    """Return a basket set of all rows of a CSR array."""
    return BasketSet(offsets, codes, np.arange(len(offsets) - 1, dtype=np.int32), vocabulary)


def filter_items(baskets: BasketSet, item_codes: Int32Array | Int64Array) -> BasketSet:
    """Return a copy of `baskets` that contains only the items in `item_codes`."""
    offsets, codes = take_rows(baskets.offsets, baskets.codes, baskets.rows)
    item_mask = np.zeros(len(baskets.vocabulary), np.bool_)
    item_mask[item_codes] = True
    is_kept = item_mask[codes]
    return make_basket_set(lengths_to_offsets(is_kept)[offsets], codes[is_kept], baskets.vocabulary)


def trim_baskets(baskets: BasketSet, frequent: Int32Array) -> BasketSet:
    """Trim `baskets` for level k + 1, given the `frequent` k-itemsets as rows of codes.

    An item of a frequent (k + 1)-itemset shares a frequent k-itemset with each of the k other
    items. An item is therefore removed from a basket that contains fewer than k such items, and a
    basket with at most k remaining items is dropped.
    """
    length = frequent.shape[1]
    starts = np.arange(len(frequent) + 1) * length
    itemsets = make_basket_set(starts, frequent.ravel(), baskets.vocabulary)
    pair_table = hash_subsets(itemsets, 2, 8 * choose_bucket_count(itemsets, 2, 2))
    bitmap = build_bucket_bitmap([pair_table], 1)
    itemset_counts = np.bincount(frequent.ravel(), minlength=len(baskets.vocabulary))
    offsets = np.zeros(len(baskets) + 1, np.int64)
    codes = np.empty(baskets.lengths.sum() + 1, np.int32)
    pair_counts = np.empty(baskets.lengths.max(initial=0) + 1, np.int32)
    kept_count = _trim_rows(
        baskets.offsets, baskets.codes, baskets.rows, itemset_counts >= length, bitmap, length,
        pair_counts, offsets, codes,
    )  # fmt: skip
    return make_basket_set(offsets[: kept_count + 1], codes, baskets.vocabulary)


@kernel
def _trim_rows(
    offsets: Int64Array, codes: Int32Array, rows: Int32Array, item_mask: BoolArray,
    bitmap: BucketBitmap, length: int, pair_counts: Int32Array, kept_offsets: Int64Array,
    kept_codes: Int32Array,
) -> int:  # fmt: skip
    """Write the trimmed rows to `kept_offsets` and `kept_codes`; return their count.

    Item order is preserved. `pair_counts` is scratch space, as long as the longest row.
    """
    kept_count = 0
    for row in rows:
        start, size = kept_offsets[kept_count], 0
        for offset in range(offsets[row], offsets[row + 1]):
            kept_codes[uint64(start + size)] = codes[uint64(offset)]
            size += item_mask[uint64(codes[uint64(offset)])]
        if size <= length:
            continue
        for index in range(size):
            code, pair_count = kept_codes[uint64(start + index)], 0
            for other in range(index):
                is_pair = is_candidate_pair(bitmap, code, kept_codes[uint64(start + other)])
                pair_counts[uint64(other)] += is_pair
                pair_count += is_pair
            pair_counts[uint64(index)] = pair_count
        end = start
        for index in range(size):
            kept_codes[uint64(end)] = kept_codes[uint64(start + index)]
            end += pair_counts[uint64(index)] >= length
        kept_offsets[kept_count + 1] = end
        kept_count += end - start > length
    return kept_count
