"""A-Priori over partitions: the fallback if SON overflows and `memory` limits the partition size.

It needs a pass per level, but stores only global counts, so it overflows only if the result does.
"""

from functools import partial

import numpy as np

from streamer.engine.counting.itemset_level import (
    ItemsetLevel,
    make_empty_level,
    merge_levels,
    split_into_chunks,
)
from streamer.engine.counting.pair_counting import (
    count_pairs_in_triples,
    count_possible_pairs,
    count_suffix_items,
)
from streamer.engine.counting.support_counter import SupportCounter
from streamer.engine.mining.apriori import count_longer_itemsets
from streamer.engine.mining.lattice import Lattice
from streamer.engine.mining.son import PartitionMapper
from streamer.engine.runtime.arrays import Int32Array, Int64Array, lengths_to_offsets
from streamer.engine.window.basket_set import BasketSet

_PAIRS_PER_PASS = 2**21


def mine_partitions_levelwise(
    lattice: Lattice, mapper: PartitionMapper, partition_count: int
) -> None:
    """Add all longer frequent itemsets to `lattice`, which contains only items."""
    codes, stats = lattice.codes, lattice.context.stats

    def count_level(candidates: ItemsetLevel) -> Int32Array:
        return np.asarray(sum(mapper(partition_count, partial(_count_level, codes, candidates))))

    stats.candidates += count_possible_pairs(len(codes))
    stats.passes += 1
    suffix_counts = sum(mapper(partition_count, partial(_count_suffixes, codes)))
    pair_offsets = lengths_to_offsets(np.minimum(suffix_counts, np.arange(len(codes))))
    for start, stop in split_into_chunks(pair_offsets, _PAIRS_PER_PASS):
        pairs = make_empty_level(2)
        for part in mapper(partition_count, partial(_count_pairs, codes, range(start, stop))):
            pairs = _sum_levels(pairs, part)
        stats.counted += len(pairs)
        stats.passes += 1
        lattice.add_frequent(pairs)
    count_longer_itemsets(lattice, count_level)


def _sum_levels(left: ItemsetLevel, right: ItemsetLevel) -> ItemsetLevel:
    merged = merge_levels([left, right])
    counts = np.zeros(len(merged), np.int32)
    for part in (left, right):
        counts[merged.find_rows(part)] += part.count
    return merged.with_counts(counts)


def _count_suffixes(codes: Int32Array, partition: BasketSet) -> Int64Array:
    return count_suffix_items(SupportCounter(partition, codes).ranked_baskets)


def _count_pairs(codes: Int32Array, roots: range, partition: BasketSet) -> ItemsetLevel:
    ranked = SupportCounter(partition, codes).ranked_baskets
    return merge_levels(list(count_pairs_in_triples(ranked, roots)))


def _count_level(codes: Int32Array, candidates: ItemsetLevel, partition: BasketSet) -> Int32Array:
    return SupportCounter(partition, codes).count_level(candidates)
