"""Finds newly frequent pairs for a border that stores no pair counts.

Unless the threshold decreased, a pair can become frequent only if an inserted basket contains it.
So the batch's pairs are counted through the index, at a cost independent of the number of items.
"""

from collections.abc import Iterator

import numpy as np

from streamer.engine.counting.counting_trie import BLOCK_SIZE, BLOCK_START, RANK_COUNT, CountingTrie
from streamer.engine.counting.itemset_lookup import count_in_index
from streamer.engine.counting.pair_counting import count_pairs_in_triples
from streamer.engine.counting.ranked_baskets import rank_baskets
from streamer.engine.maintenance.border_promotion import ItemState
from streamer.engine.maintenance.deadline import Deadline
from streamer.engine.mining.context import MiningContext
from streamer.engine.runtime.arrays import Int32Array, lengths_to_offsets
from streamer.engine.window.window_delta import WindowDelta

_LOOKUPS_PER_CHECK = 256


def find_frequent_pairs(
    trie: CountingTrie,
    items: ItemState,
    delta: WindowDelta,
    old_threshold: int,
    context: MiningContext,
    deadline: Deadline,
) -> Int32Array:
    """Return a row (root node, lower rank) for each frequent pair that is not a node of `trie`.

    Every frequent item must already have a rank.
    """
    min_gain, rank_count = context.threshold - old_threshold + 1, int(trie.sizes[RANK_COUNT])
    is_full_scan = min_gain < 1
    min_count = context.threshold if is_full_scan else min_gain
    context.stats.passes += is_full_scan
    baskets = delta.snapshot.basket_set if is_full_scan else delta.inserted
    ranked = rank_baskets(baskets, items.rank_by_code, rank_count)
    chunks = [np.empty((0, 2), np.int32)]
    for pairs in count_pairs_in_triples(ranked, range(rank_count), chunk_size=deadline.chunk_size):
        deadline.raise_if_expired()
        context.stats.candidates += len(pairs)
        candidates = _exclude_nodes(trie, pairs.filter_min_count(min_count).ranks)
        context.stats.counted += len(pairs if is_full_scan else candidates)
        if is_full_scan:
            chunks.append(candidates)
        else:
            chunks += _filter_frequent(candidates, items, delta, context.threshold, deadline)
    root_ranks, lower_ranks = np.concatenate(chunks).T
    return np.column_stack((trie.item_node[root_ranks], lower_ranks))


def _exclude_nodes(trie: CountingTrie, pairs: Int32Array) -> Int32Array:
    """Return the rows (root rank, lower rank) of `pairs` that are not nodes of `trie`."""
    root_ranks, lower_ranks = pairs.T
    roots = np.unique(root_ranks)
    blocks = trie.entry_blocks[trie.item_node[roots]]
    sizes = blocks[:, BLOCK_SIZE]
    offsets = lengths_to_offsets(sizes)
    entries = np.repeat(blocks[:, BLOCK_START] - offsets[:-1], sizes) + np.arange(offsets[-1])
    node_keys = np.repeat(roots, sizes).astype(np.int64) << 32 | trie.entry_rank[entries]
    return pairs[~np.isin(root_ranks.astype(np.int64) << 32 | lower_ranks, node_keys)]


def _filter_frequent(
    pairs: Int32Array, items: ItemState, delta: WindowDelta, threshold: int, deadline: Deadline
) -> Iterator[Int32Array]:
    for start in range(0, len(pairs), _LOOKUPS_PER_CHECK):
        deadline.raise_if_expired()
        chunk = pairs[start : start + _LOOKUPS_PER_CHECK]
        yield chunk[
            count_in_index(delta.snapshot.index, items.codes[chunk], threshold) >= threshold
        ]
