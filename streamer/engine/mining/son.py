"""SON, or Partition (Savasere, Omiecinski and Navathe, 1995).

An itemset below the proportional threshold in every partition is below the global threshold. The
first pass therefore mines each partition, and the second counts the union of the results. Both are
map-reduce jobs, and `PartitionMapper` abstracts where the map tasks run.
"""

from collections.abc import Callable, Iterable
from copy import replace
from functools import partial
from itertools import zip_longest
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from streamer.engine.counting.bitmap_counting import count_tree
from streamer.engine.counting.itemset_level import ItemsetLevel, iterate_levels, merge_levels
from streamer.engine.counting.itemset_tree import ItemsetTree
from streamer.engine.counting.ranked_baskets import get_ranks_by_code
from streamer.engine.counting.support_counter import SupportCounter
from streamer.engine.mining.context import BudgetOverflowError, MiningContext
from streamer.engine.mining.eclat import mine_eclat
from streamer.engine.mining.lattice import Lattice, build_itemset_tree
from streamer.engine.runtime.arrays import Int32Array
from streamer.engine.window.basket_set import BasketSet
from streamer.settings.mining_settings import ItemsetSettings

BUCKET_COUNT = 4096  # Baskets are hashed to buckets, and a partition is a range of buckets.
# A lower threshold could halve to 1, at which every subset of a basket is frequent.
MIN_DIVISIBLE_THRESHOLD = 4
_BASKETS_PER_PARTITION = 2**18  # Approximately what fits the CPU cache.
_MIN_LOCAL_THRESHOLD = 32  # Below this, sampling noise yields many false candidates.


class PartitionMapper(Protocol):
    def __call__[T](self, partition_count: int, task: Callable[[BasketSet], T], /) -> Iterable[T]:
        """Return the result of `task` on each of `partition_count` partitions of the baskets."""


def mine_son(baskets: BasketSet, context: MiningContext) -> ItemsetTree:
    buckets = assign_buckets(len(baskets))

    def map_partitions[T](partition_count: int, task: Callable[[BasketSet], T]) -> Iterable[T]:
        partition_indexes = buckets.astype(np.int32) * partition_count // BUCKET_COUNT
        for index in range(partition_count):
            yield task(baskets.select_rows(baskets.rows[partition_indexes == index]))

    lattice = Lattice(len(baskets), baskets.item_counts, context)
    run_son_passes(lattice, map_partitions, min_partitions=1)
    return lattice.build_tree()


def assign_buckets(basket_count: int, salt: int = 0) -> NDArray[np.uint16]:
    """Return each basket's bucket, by a hash of its index.

    Consecutive baskets are correlated, so a contiguous range can have far more frequent itemsets
    than the whole set. Hashing the items instead would put identical baskets in one bucket.
    """
    hashes = (np.arange(basket_count, dtype=np.uint64) + (salt << 32)) * 0x9E3779B97F4A7C15
    hashes = (hashes ^ hashes >> 32) * 0xD6E8FEB86659FD93
    return ((hashes >> 32) * BUCKET_COUNT >> 32).astype(np.uint16)


def run_son_passes(lattice: Lattice, mapper: PartitionMapper, min_partitions: int) -> bool:
    """Add all longer frequent itemsets to `lattice`, which contains only items.

    Returns False, and adds nothing, if the first pass overflows even with `min_partitions`
    partitions. Raises BudgetOverflowError if the global result overflows.
    """
    context = lattice.context
    context.stats.candidates += len(lattice.codes)
    context.stats.counted += len(lattice.codes)
    partition_count = max(_choose_partition_count(lattice), min_partitions)
    while True:
        try:
            levels = _find_candidates(lattice, mapper, partition_count)
            break
        except BudgetOverflowError:
            if partition_count == 1:
                raise
            if partition_count == min_partitions:
                return False
            partition_count = max(partition_count // 4, min_partitions)
    _count_candidates(lattice, mapper, partition_count, levels)
    return True


def mine_subset(
    subset: BasketSet, codes: Int32Array, threshold: int, settings: ItemsetSettings
) -> ItemsetTree:
    """Mine a partition or a sample, restricted to the globally frequent items `codes`."""
    subset = replace(subset)  # A copy has its own `item_counts`, which the next line mutates.
    subset.item_counts[get_ranks_by_code(codes, len(subset.vocabulary)) < 0] = 0
    return mine_eclat(subset, MiningContext(threshold, settings))


def _choose_partition_count(lattice: Lattice) -> int:
    threshold = lattice.context.threshold
    if threshold < MIN_DIVISIBLE_THRESHOLD:
        return 1
    size_limit = lattice.item_tree.basket_count // _BASKETS_PER_PARTITION
    return max(2, min(size_limit, threshold // _MIN_LOCAL_THRESHOLD, BUCKET_COUNT))


def _find_candidates(
    lattice: Lattice, mapper: PartitionMapper, partition_count: int
) -> list[ItemsetLevel]:
    """Return the itemsets, from length 2, that are frequent in at least one partition."""
    context, codes = lattice.context, lattice.codes
    context.stats.passes += 1
    rank_by_code = get_ranks_by_code(codes, int(codes.max(initial=0)) + 1)
    task = partial(_mine_partition, codes, context, lattice.item_tree.basket_count)
    union: list[ItemsetLevel] = []
    for tree in mapper(partition_count, task):
        pairs = zip_longest(union, iterate_levels(tree, 1, rank_by_code))
        union = [merge_levels([part for part in parts if part is not None]) for parts in pairs]
        if sum(map(len, union)) > 2 * context.settings.max_itemsets:
            raise BudgetOverflowError("max_itemsets")
    return union


def _count_candidates(
    lattice: Lattice, mapper: PartitionMapper, partition_count: int, levels: list[ItemsetLevel]
) -> None:
    candidates, stats = build_itemset_tree(lattice.item_tree, levels), lattice.context.stats
    stats.passes += 1
    stats.candidates += sum(map(len, levels))
    stats.counted += sum(map(len, levels))
    totals = np.zeros(len(candidates), np.int32)
    for counts in mapper(partition_count, partial(_count_partition, candidates)) if levels else ():
        totals += counts
    first_node = len(lattice.item_tree)
    for level in levels:
        lattice.add_frequent(level.with_counts(totals[first_node : first_node + len(level)]))
        first_node += len(level)


def _mine_partition(
    codes: Int32Array, context: MiningContext, basket_count: int, partition: BasketSet
) -> ItemsetTree:
    local_threshold = -(-context.threshold * len(partition) // max(basket_count, 1))
    return mine_subset(partition, codes, max(local_threshold, 1), context.settings)


def _count_partition(candidates: ItemsetTree, partition: BasketSet) -> Int32Array:
    return count_tree(candidates, SupportCounter(partition, candidates.codes).ranked_baskets)
