"""Counts a level of itemsets in a basket set."""

import sys
from collections.abc import Iterator
from functools import cached_property, reduce

import numpy as np

from streamer.engine.counting.bitmap_counting import count_tree
from streamer.engine.counting.hash_buckets import NO_FILTER, BucketBitmap
from streamer.engine.counting.itemset_level import ItemsetLevel
from streamer.engine.counting.itemset_tree import EMPTY_SET, ItemsetTree
from streamer.engine.counting.pair_counting import count_pairs_in_triples
from streamer.engine.counting.ranked_baskets import RankedBaskets, get_ranks_by_code, rank_baskets
from streamer.engine.runtime.arrays import Int32Array, UInt64Matrix, take_rows
from streamer.engine.window.basket_set import BasketSet

_MAX_BITMAP_BASKETS = 128  # For so few, building a trie takes longer than counting.


class SupportCounter:
    """Counts in `baskets`, which it ranks on first use. `codes` has the item code of each rank."""

    def __init__(self, baskets: BasketSet, codes: Int32Array) -> None:
        self.baskets, self.codes = baskets, codes

    @cached_property
    def ranked_baskets(self) -> RankedBaskets:
        rank_by_code = get_ranks_by_code(self.codes, len(self.baskets.vocabulary))
        return rank_baskets(self.baskets, rank_by_code, len(self.codes))

    @cached_property
    def _item_bitmaps(self) -> UInt64Matrix:
        """By rank: one bit per basket."""
        baskets = self.baskets
        _, codes = take_rows(baskets.offsets, baskets.codes, baskets.rows)
        ranks = get_ranks_by_code(self.codes, len(baskets.vocabulary))[codes]
        bits = np.zeros((len(self.codes) + 1, -(-len(baskets) // 64) * 64), np.bool_)
        bits[ranks, np.repeat(np.arange(len(baskets)), baskets.lengths)] = True
        return np.packbits(bits, axis=1).view(np.uint64)

    def count_level(self, level: ItemsetLevel) -> Int32Array:
        """Return the count of each itemset of `level`, whose length must be at least 2."""
        if not len(level) or not len(self.baskets):
            return np.zeros(len(level), np.int32)
        if len(self.baskets) <= _MAX_BITMAP_BASKETS:
            common = reduce(np.bitwise_and, self._item_bitmaps.take(level.ranks.T, axis=0))
            counts: Int32Array = np.bitwise_count(common).sum(axis=1, dtype=np.int32)
            return counts
        return count_tree(_build_prefix_tree(level, self.codes), self.ranked_baskets)[-len(level) :]

    def count_pairs(
        self, bitmap: BucketBitmap = NO_FILTER, chunk_size: int = sys.maxsize
    ) -> Iterator[ItemsetLevel]:
        """Yield the pairs that occur and pass `bitmap` (keyed by item code), unsorted."""
        if len(bitmap.bits):
            bitmap = bitmap._replace(keys=bitmap.keys[self.codes])
        return count_pairs_in_triples(
            self.ranked_baskets, range(len(self.codes)), bitmap, chunk_size
        )


def _build_prefix_tree(level: ItemsetLevel, codes: Int32Array) -> ItemsetTree:
    """Return a tree of the prefixes of `level`, whose last nodes are the level's itemsets.

    Bitmaps are built for a root's children, so each item under a root is also added as its child.
    """
    pair_keys = level.ranks[:, :1].astype(np.int64) << 32 | level.ranks[:, 1:]
    pairs = np.sort(pair_keys, axis=None)
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    parents = [np.full(len(codes) + 1, EMPTY_SET), (pairs >> 32) + 1]
    ranks = [np.arange(-1, len(codes)), pairs & 0xFFFFFFFF]
    nodes = np.searchsorted(pairs, pair_keys[:, 0]) + len(codes) + 1
    node_count = len(codes) + 1 + len(pairs)
    is_new_prefix = np.diff(nodes, prepend=-1) > 0
    for column in level.ranks.T[2:]:
        is_new_prefix[1:] |= column[1:] != column[:-1]
        parents.append(nodes[is_new_prefix])
        ranks.append(column[is_new_prefix])
        nodes = np.cumsum(is_new_prefix) + (node_count - 1)
        node_count += len(ranks[-1])
    parent, rank = (np.concatenate(parts, dtype=np.int32) for parts in (parents, ranks))
    return ItemsetTree(parent, rank, np.zeros(node_count, np.int32), codes)
