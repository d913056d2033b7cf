"""A-Priori (Agrawal and Srikant, 1994): join, prune and count, with one pass per level."""

from collections.abc import Callable, Iterable

from streamer.engine.counting.itemset_level import ItemsetLevel, join_and_prune
from streamer.engine.counting.itemset_tree import ItemsetTree
from streamer.engine.counting.pair_counting import (
    count_pairs_in_matrix,
    count_possible_pairs,
    is_pair_matrix_smaller,
)
from streamer.engine.counting.support_counter import SupportCounter
from streamer.engine.mining.context import MiningContext
from streamer.engine.mining.lattice import Lattice
from streamer.engine.runtime.arrays import Int32Array
from streamer.engine.window.basket_set import BasketSet

type LevelCounter = Callable[[ItemsetLevel], Int32Array]


def mine_apriori(baskets: BasketSet, context: MiningContext) -> ItemsetTree:
    lattice = Lattice.from_baskets(baskets, context)
    if lattice.may_have_pairs:
        counter = SupportCounter(baskets, lattice.codes)
        context.stats.passes += 1
        count_all_pairs(lattice, counter)
        count_longer_itemsets(lattice, counter.count_level)
    return lattice.build_tree()


def count_all_pairs(lattice: Lattice, counter: SupportCounter) -> None:
    """Add the frequent pairs. Every pair of frequent items is a candidate, so none is listed."""
    item_count, stats = len(lattice.codes), lattice.context.stats
    stats.candidates += count_possible_pairs(item_count)
    if is_pair_matrix_smaller(counter.ranked_baskets, item_count):
        stats.counted += count_possible_pairs(item_count)
        threshold = lattice.context.threshold
        lattice.add_frequent(count_pairs_in_matrix(counter.ranked_baskets, item_count, threshold))
    else:
        for triples in counter.count_pairs():
            stats.counted += len(triples)
            lattice.add_frequent(triples)


def count_longer_itemsets(lattice: Lattice, count_level: LevelCounter) -> None:
    """Add the frequent itemsets of three or more items."""
    for level in lattice.iterate_extendable_levels(2):
        count_candidates(lattice, join_and_prune(level), count_level)


def count_candidates(
    lattice: Lattice, chunks: Iterable[ItemsetLevel], count_level: LevelCounter
) -> None:
    """Count each chunk of candidates in one pass. A level is almost always a single chunk."""
    for candidates in filter(len, chunks):
        lattice.context.stats.passes += 1
        count_chunk(lattice, candidates, count_level)


def count_chunk(lattice: Lattice, candidates: ItemsetLevel, count_level: LevelCounter) -> None:
    """Count `candidates` and add the frequent ones to `lattice`. The caller records the pass."""
    lattice.context.stats.candidates += len(candidates)
    lattice.context.stats.counted += len(candidates)
    lattice.add_frequent(candidates.with_counts(count_level(candidates)))
