"""A-Priori with candidates filtered by hashing: PCY, multistage and multihash.

An itemset whose bucket count is below the threshold cannot be frequent, so it needs no counter.
"""

from collections.abc import Iterator

from streamer.engine.counting.basket_trimming import filter_items, trim_baskets
from streamer.engine.counting.hash_buckets import (
    BucketCounts,
    build_bucket_bitmap,
    choose_bucket_count,
    count_unhashed_baskets,
    hash_subsets,
    rehash_pairs,
)
from streamer.engine.counting.itemset_level import ItemsetLevel, join_and_prune
from streamer.engine.counting.itemset_tree import ItemsetTree
from streamer.engine.counting.support_counter import SupportCounter
from streamer.engine.mining.apriori import count_candidates, count_longer_itemsets
from streamer.engine.mining.context import MiningContext
from streamer.engine.mining.lattice import Lattice
from streamer.engine.runtime.arrays import Int32Array
from streamer.engine.window.basket_set import BasketSet

_MAX_TRIMMED_FRACTION = 0.95  # Dense baskets keep their items, so trimming stops at this size.
_MULTIHASH_TABLES = 2  # They share the buckets, so more tables mean higher counts per bucket.


def mine_pcy(baskets: BasketSet, context: MiningContext) -> ItemsetTree:
    """Park, Chen and Yu (1995), with DHP's hashing and trimming at the later levels."""
    lattice = Lattice.from_baskets(baskets, context)
    if lattice.may_have_pairs:
        table = hash_subsets(baskets, 2, _get_bucket_count(baskets, 2, context))
        _count_filtered_pairs(lattice, baskets, [table])
    is_trimming = True
    for level in lattice.iterate_extendable_levels(2):
        if is_trimming:
            max_size = _MAX_TRIMMED_FRACTION * baskets.lengths.sum()
            baskets = trim_baskets(baskets, lattice.codes[level.ranks])
            counter = SupportCounter(baskets, lattice.codes)
            is_trimming = bool(baskets.lengths.sum() < max_size)
        candidates = _generate_candidates(level, lattice.codes, baskets, context)
        count_candidates(lattice, candidates, counter.count_level)
    return lattice.build_tree()


def mine_multistage(baskets: BasketSet, context: MiningContext) -> ItemsetTree:
    """PCY with an extra pass that rehashes only its candidate pairs, for fewer frequent buckets."""
    lattice = Lattice.from_baskets(baskets, context)
    if lattice.may_have_pairs:
        first = hash_subsets(baskets, 2, _get_bucket_count(baskets, 2, context))
        baskets = filter_items(baskets, lattice.codes)
        second = rehash_pairs(baskets, build_bucket_bitmap([first], context.threshold), seed=1)
        context.stats.passes += 1
        counter = _count_filtered_pairs(lattice, baskets, [first, second])
        count_longer_itemsets(lattice, counter.count_level)
    return lattice.build_tree()


def mine_multihash(baskets: BasketSet, context: MiningContext) -> ItemsetTree:
    """PCY with the buckets of the first pass divided among independent hash tables."""
    lattice = Lattice.from_baskets(baskets, context)
    if lattice.may_have_pairs:
        bucket_count = _get_bucket_count(baskets, 2, context) // _MULTIHASH_TABLES
        tables = [hash_subsets(baskets, 2, bucket_count, seed) for seed in range(_MULTIHASH_TABLES)]
        count_longer_itemsets(lattice, _count_filtered_pairs(lattice, baskets, tables).count_level)
    return lattice.build_tree()


def _get_bucket_count(baskets: BasketSet, length: int, context: MiningContext) -> int:
    return context.settings.hash_buckets or choose_bucket_count(baskets, length, context.threshold)


def _count_filtered_pairs(
    lattice: Lattice, baskets: BasketSet, tables: list[BucketCounts]
) -> SupportCounter:
    """Count the pairs that pass `tables`. They are sparse, so they are counted in triples."""
    counter, stats = SupportCounter(baskets, lattice.codes), lattice.context.stats
    stats.passes += 1
    for triples in counter.count_pairs(build_bucket_bitmap(tables, lattice.context.threshold)):
        stats.candidates += len(triples)
        stats.counted += len(triples)
        lattice.add_frequent(triples)
    return counter


def _generate_candidates(
    level: ItemsetLevel, codes: Int32Array, baskets: BasketSet, context: MiningContext
) -> Iterator[ItemsetLevel]:
    length = level.length + 1
    if count_unhashed_baskets(baskets, length) >= context.threshold:  # No bucket can be below it.
        yield from join_and_prune(level)
        return
    buckets = hash_subsets(baskets, length, _get_bucket_count(baskets, length, context))
    for joined in join_and_prune(level):
        yield joined[buckets.get_upper_bounds(codes[joined.ranks]) >= context.threshold]
