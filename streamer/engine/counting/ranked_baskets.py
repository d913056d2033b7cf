"""Baskets recoded and sorted by item rank, with an occurrence list for each root.

The items to count are ranked by descending count. An itemset is counted under its root, the item
with the highest rank, in the baskets that contain the root. The root is its rarest item, which
minimizes the number of those baskets.
"""

from typing import NamedTuple

import numpy as np

from streamer.engine.runtime.arrays import (
    Int32Array,
    Int64Array,
    UInt32Array,
    allocate_empty,
    take_rows,
)
from streamer.engine.runtime.intrinsics import SIMD_WIDTH, count_greater, prefetch
from streamer.engine.runtime.jit import inline_kernel, monomorphic_kernel, uint64
from streamer.engine.window.basket_set import BasketSet
from streamer.engine.window.interner import Interner

END_OF_BASKET = -1
_MIN_MERGE_RANKS = 16384  # Total over all baskets.
_MERGE_COST = 64  # Per basket, in the unit of a squared basket length.
_LONG_BASKET_ITEMS = 64  # From this length, counting dominates merging, so no sample is tested.


class RankedBaskets(NamedTuple):
    """The baskets that have at least two ranked items.

    If duplicates were merged, baskets are grouped in weight classes, and class k has weight 2**k.
    """

    ranks: Int32Array  # Each basket's ranks, descending, then END_OF_BASKET.
    suffix_offsets: UInt32Array  # Where each suffix starts in `ranks`: by root, then ascending.
    root_offsets: Int64Array  # Root r has `suffix_offsets[root_offsets[r]:root_offsets[r + 1]]`.
    weight_class_ends: Int64Array  # The end of each class in `ranks`.
    deleted_end: int = 0  # Baskets before this offset in `ranks` are deleted: they count as -1.


def rank_frequent_items(item_counts: Int32Array, threshold: int) -> Int32Array:
    """Return the codes of the frequent items, by rank."""
    codes = np.flatnonzero(item_counts >= threshold).astype(np.int32)
    return codes.take(np.argsort(-item_counts[codes], kind="stable"))


def get_ranks_by_code(codes: Int32Array, vocabulary_size: int) -> Int32Array:
    """Return the inverse of `codes`, with -1 for an unranked item."""
    rank_by_code = np.full(vocabulary_size, -1, np.int32)
    rank_by_code[codes] = np.arange(len(codes), dtype=np.int32)
    return rank_by_code


def rank_baskets(
    baskets: BasketSet,
    rank_by_code: Int32Array,
    rank_count: int,
    merge: bool = False,
    deleted_count: int = 0,
) -> RankedBaskets:
    """Recode and sort `baskets`. With `merge`, duplicates may be merged into weight classes.

    The first `deleted_count` baskets are deleted ones; it must be 0 with `merge`.
    """
    size, basket_count = _sum_lengths(baskets.offsets, baskets.rows), baskets.rows.size
    ranks = allocate_empty(size + basket_count + SIMD_WIDTH, np.int32)
    starts = allocate_empty(basket_count + 1, np.int64)
    basket = np.empty(rank_count + SIMD_WIDTH + 1, np.int32)
    kept_count, deleted_end = _sort_baskets(
        baskets.offsets, baskets.codes, baskets.rows, deleted_count, rank_by_code, basket, ranks,
        starts,
    )  # fmt: skip
    starts = starts[: kept_count + 1]
    if merge and starts[-1] > _MIN_MERGE_RANKS and (classes := _merge_duplicates(starts, ranks)):
        ranks, class_ends = np.concatenate(classes), np.cumsum([len(part) for part in classes])
    else:
        class_ends = starts[-1:]
    root_offsets = np.zeros(rank_count + 2, np.int64)
    suffix_offsets = allocate_empty(class_ends.item(-1), np.uint32)
    _fill_suffix_offsets(ranks, suffix_offsets, root_offsets)
    return RankedBaskets(ranks, suffix_offsets, root_offsets, class_ends, deleted_end)


def _merge_duplicates(starts: Int64Array, ranks: Int32Array) -> list[Int32Array] | None:
    """Return the distinct baskets of each weight class, or None if duplicates are too few."""
    basket_count = len(starts) - 1
    spans, data = starts * ranks.itemsize, ranks.view(np.uint8)
    lengths = np.diff(starts)
    cost = lengths @ lengths  # Counting is quadratic in the basket length.
    if cost < _MERGE_COST * basket_count:
        return None
    distinct = Interner(len(starts) // 8, int(starts[-1]) // 2)
    if cost < _LONG_BASKET_ITEMS * starts[-1]:
        sample = distinct.intern_spans(spans[: basket_count // 8 + 1], data)
        if len(distinct) > 0.8 * len(sample):
            return None
    weights = np.bincount(distinct.intern_spans(spans, data))
    lengths = np.diff(distinct.table.offsets[: len(weights) + 1]) // ranks.itemsize
    if np.bitwise_count(weights) @ lengths**2 > 0.7 * cost:
        return None
    table, classes = distinct.table, range(int(weights.max()).bit_length())
    members = [np.flatnonzero(weights >> bit & 1).astype(np.int32) for bit in classes]
    return [take_rows(table.offsets, table.pool, rows)[1].view(np.int32) for rows in members]


@monomorphic_kernel
def _sum_lengths(offsets: Int64Array, rows: Int32Array) -> int:
    total = 0
    for row in rows:
        total += offsets[row + 1] - offsets[row]
    return total


@monomorphic_kernel
def _sort_baskets(
    offsets: Int64Array, codes: Int32Array, rows: Int32Array, deleted_count: int,
    rank_by_code: Int32Array, basket: Int32Array, ranks: Int32Array, starts: Int64Array,
) -> tuple[int, int]:  # fmt: skip
    """Write each row's descending ranks to `ranks`, and its offset to `starts`.

    Returns the number of rows with at least two ranks, and the end offset of the deleted rows.
    `basket` is scratch space. An item's index is the number of greater ranks: this sort is
    branch-free, and its quadratic cost is no more than that of counting pairs.
    """
    starts[0] = kept_count = end = deleted_end = 0
    for index, row in enumerate(rows):
        size = 0
        for offset in range(offsets[row], offsets[row + 1]):
            rank = rank_by_code[uint64(codes[uint64(offset)])]
            basket[uint64(size)] = rank
            size += rank >= 0
        if size < 2:
            continue
        for padding in range(SIMD_WIDTH):
            basket[uint64(size + padding)] = END_OF_BASKET
        for member in range(size):
            rank, greater_count = basket[uint64(member)], 0
            for block in range(0, size, SIMD_WIDTH):
                greater_count += count_greater(basket, block, rank)
            ranks[uint64(end + greater_count)] = rank
        ranks[uint64(end + size)] = END_OF_BASKET
        end += size + 1
        kept_count += 1
        starts[kept_count] = end
        if index < deleted_count:
            deleted_end = end
    return kept_count, deleted_end


@monomorphic_kernel
def _fill_suffix_offsets(
    ranks: Int32Array, suffix_offsets: UInt32Array, root_offsets: Int64Array
) -> None:
    """Counting-sort the non-empty suffixes by root. `root_offsets` must be zeroed."""
    size = len(suffix_offsets)
    for offset in range(size - 1):
        has_suffix = (ranks[uint64(offset)] | ranks[uint64(offset + 1)]) >= 0
        root_offsets[uint64(ranks[uint64(offset)] + 2)] += has_suffix
    for root in range(2, len(root_offsets)):
        root_offsets[root] += root_offsets[root - 1]
    for offset in range(size - 1):
        if (ranks[uint64(offset)] | ranks[uint64(offset + 1)]) >= 0:
            root_index = uint64(ranks[uint64(offset)] + 1)
            suffix_offsets[uint64(root_offsets[root_index])] = offset + 1
            root_offsets[root_index] += 1


@inline_kernel
def get_suffix_offset(ranked: RankedBaskets, occurrence: int) -> int:
    """Return where the suffix of `occurrence` starts, and prefetch a later one: they are sparse."""
    upcoming = min(occurrence + 12, len(ranked.suffix_offsets) - 1)
    prefetch(ranked.ranks, ranked.suffix_offsets[uint64(upcoming)])
    return ranked.suffix_offsets[uint64(occurrence)]  # type: ignore[no-any-return]
