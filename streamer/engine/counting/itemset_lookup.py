"""Counts itemsets through the window's inverted index, without a pass over the window."""

import numpy as np

from streamer.engine.runtime.arrays import Int32Array, Int32Matrix
from streamer.engine.runtime.jit import kernel
from streamer.engine.runtime.thread_pool import CPU_COUNT, parallel_map
from streamer.engine.window.inverted_index import (
    IndexSnapshot,
    add_upper_bounds,
    find_matching_rows,
)

_ITEMSETS_PER_THREAD = 512


def count_in_index(index: IndexSnapshot, itemsets: Int32Matrix, threshold: int) -> Int32Array:
    """Return the count of each row of item codes. Below `threshold`, it may be an upper bound."""

    def count_part(part: Int32Matrix) -> Int32Array:
        counts, rows = np.zeros(len(part), np.int32), np.empty(index.row_count + 1, np.int32)
        add_upper_bounds(index, part, counts)
        _count_itemsets(index, part, threshold, rows, counts)
        return counts

    part_count = min(CPU_COUNT, len(itemsets) // _ITEMSETS_PER_THREAD + 1)
    return np.concatenate(parallel_map(count_part, np.array_split(itemsets, part_count)))


@kernel
def _count_itemsets(
    index: IndexSnapshot,
    itemsets: Int32Matrix,
    threshold: int,
    rows: Int32Array,
    counts: Int32Array,
) -> None:
    for query in range(len(counts)):
        if counts[query] >= threshold:
            counts[query] = find_matching_rows(index, itemsets[query], rows)
