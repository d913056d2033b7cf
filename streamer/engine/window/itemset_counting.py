"""Counts many unrelated itemsets in one snapshot, through its inverted index."""

import numpy as np

from streamer.engine.runtime.arrays import Int32Array, Int64Array
from streamer.engine.runtime.jit import kernel
from streamer.engine.window.inverted_index import IndexSnapshot, find_matching_rows
from streamer.engine.window.snapshot import WindowSnapshot


def count_itemsets(window: WindowSnapshot, offsets: Int64Array, codes: Int32Array) -> Int64Array:
    """Return the support count of each non-empty row of a ragged array. A code may be unknown."""
    counts = np.zeros(len(offsets) - 1, np.int64)
    matches = np.empty(window.index.row_count + 1, np.int32)
    _count_itemsets(window.index, window.item_counts, offsets, codes, matches, counts)
    return counts


@kernel
def _count_itemsets(
    index: IndexSnapshot,
    item_counts: Int32Array,
    offsets: Int64Array,
    codes: Int32Array,
    matches: Int32Array,
    counts: Int64Array,
) -> None:
    for itemset in range(len(counts)):
        members = codes[offsets[itemset] : offsets[itemset + 1]]
        count = index.row_count + 1
        for code in members:
            count = min(count, item_counts[code] if 0 <= code < len(item_counts) else 0)
        if count and len(members) > 1:
            count = find_matching_rows(index, members, matches)
        counts[itemset] = count
