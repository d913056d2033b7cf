"""Counts the pairs that are not nodes of a trie in its `pair_counts`.

The matrix is far larger than the CPU cache, so a pass lists the cells of many pairs and prefetches
them before it updates any. It counts every pair, independently of the trie's traversal, which can
therefore run in another thread. The pairs that are nodes are subtracted afterwards.
"""

import numpy as np

from streamer.engine.counting.counting_trie import (
    PAIR_WINNER,
    CountingTrie,
    get_entry_bounds,
    get_pair_index,
    record_winner,
)
from streamer.engine.counting.ranked_baskets import END_OF_BASKET, RankedBaskets
from streamer.engine.runtime.arrays import Int32Array, UInt64Array
from streamer.engine.runtime.intrinsics import SIMD_WIDTH, allocate_on_stack, prefetch, store_sums
from streamer.engine.runtime.jit import kernel, monomorphic_kernel, uint64

_BLOCK_CELLS = 2048
_PREFETCH_DISTANCE = 48
_BLOCK_WORDS = _BLOCK_CELLS + SIMD_WIDTH + _PREFETCH_DISTANCE


@kernel
def _update_cells(
    trie: CountingTrie, pair_indexes: UInt64Array, pair_count: int, sign: int, threshold: int
) -> None:
    cells, mask = trie.pair_counts, uint64(len(trie.pair_counts) - 1)
    for pair in range(pair_count):
        prefetch(cells, pair_indexes[uint64(pair + _PREFETCH_DISTANCE)] & mask)
        cell = pair_indexes[pair] & mask
        cells[cell] = count = cells[cell] + sign
        if count == threshold:
            record_winner(trie, PAIR_WINNER, np.int64(cell))  # type: ignore[arg-type]


@kernel
def count_pair_cells(trie: CountingTrie, ranked: RankedBaskets, threshold: int) -> None:
    """Subtract the pairs of the deleted baskets, then add the others, and record the winners.

    A recorded cell may be below `threshold` again after `subtract_node_pairs`.
    """
    ranks, pair_indexes = ranked.ranks, allocate_on_stack(_BLOCK_WORDS, np.uint64)
    start, sign = 0, -1
    for stop in (ranked.deleted_end, ranked.weight_class_ends[-1]):
        pair_count = 0
        while start < stop:
            end = start + 2
            while ranks[uint64(end)] != END_OF_BASKET:
                end += 1
            for root in range(start, end - 1):
                row_start = get_pair_index(ranks[uint64(root)], 0)
                for offset in range(root + 1, end, SIMD_WIDTH):
                    store_sums(pair_indexes, pair_count, ranks, offset, row_start)
                    pair_count += min(end - offset, SIMD_WIDTH)
                    if pair_count >= _BLOCK_CELLS:
                        _update_cells(trie, pair_indexes, pair_count, sign, threshold)
                        pair_count = 0
            start = end + 1
        _update_cells(trie, pair_indexes, pair_count, sign, threshold)
        sign = 1


@monomorphic_kernel
def subtract_node_pairs(
    trie: CountingTrie, ranked: RankedBaskets, old_counts: Int32Array, threshold: int
) -> None:
    """Remove from each cell the change since `old_counts` of its pairs that are nodes."""
    cells, root_offsets = trie.pair_counts, ranked.root_offsets
    for root in range(len(root_offsets) - 2 if len(cells) else 0):
        if root_offsets[root] < root_offsets[root + 1]:
            for entry in range(*get_entry_bounds(trie, trie.item_node[root])):
                node = uint64(~trie.entry_value[uint64(entry)])
                gain = trie.count[node] - old_counts[node]
                # A pair that the batch did not change writes to one cached cell.
                cell = get_pair_index(root, trie.rank[node]) * (gain != 0) & len(cells) - 1
                cells[uint64(cell)] = count = cells[uint64(cell)] - gain
                if (count + gain < threshold) & (threshold <= count):
                    record_winner(trie, PAIR_WINNER, cell)
