"""The state and counting methods that FUP, FUP2 and UWEP share during one batch."""

from collections.abc import Iterator
from functools import cached_property

from streamer.engine.counting.basket_trimming import filter_items
from streamer.engine.counting.hash_buckets import NO_FILTER, BucketBitmap
from streamer.engine.counting.itemset_level import (
    ItemsetLevel,
    iterate_levels,
    join_and_prune,
    make_empty_level,
    make_item_level,
    merge_levels,
)
from streamer.engine.counting.itemset_lookup import count_in_index
from streamer.engine.counting.itemset_tree import ItemsetTree
from streamer.engine.counting.pair_counting import count_possible_pairs
from streamer.engine.counting.ranked_baskets import get_ranks_by_code
from streamer.engine.counting.support_counter import SupportCounter
from streamer.engine.maintenance.deadline import Deadline
from streamer.engine.mining.context import MiningContext
from streamer.engine.mining.lattice import Lattice
from streamer.engine.runtime.arrays import Int32Array
from streamer.engine.window.window_delta import WindowDelta

# A fraction of the timeout. A whole update takes about five times as long as reading the previous
# levels, so one that would time out is abandoned before most of its time is spent.
_MAX_SETUP_FRACTION = 0.2
# A scan costs about as much as this many lookups, or as verifying this many matches per basket.
_LOOKUPS_PER_SCAN, _MATCHES_PER_BASKET = 8192, 16


class LevelwiseUpdate:
    """One batch's update of F, the previously frequent itemsets.

    The window maintains every item's count, so `lattice` starts with the frequent items, and the
    previous levels exclude the supersets of items that are no longer frequent. Every method that
    generates or counts candidates checks `deadline`.
    """

    def __init__(
        self,
        old_tree: ItemsetTree,
        old_threshold: int,
        delta: WindowDelta,
        context: MiningContext,
        deadline: Deadline,
        codes: Int32Array | None = None,
    ) -> None:
        """`old_tree` is exact at `old_threshold` before `delta`; `context` applies after it.

        `codes` is as in `Lattice`.
        """
        self.delta, self.deadline = delta, deadline
        self.context, self.stats = context, context.stats
        basket_count = old_tree.basket_count + len(delta.inserted) - len(delta.deleted)
        self.lattice = Lattice(basket_count, delta.snapshot.item_counts, context, codes)
        self.codes = self.lattice.codes
        self.inserted_counter = SupportCounter(delta.inserted, self.codes)
        rank_by_code = get_ranks_by_code(self.codes, len(delta.snapshot.vocabulary))
        self._previous_levels: dict[int, ItemsetLevel] = {}
        for level in iterate_levels(old_tree, old_threshold, rank_by_code):
            deadline.raise_if_expired(_MAX_SETUP_FRACTION)
            self._previous_levels[level.length] = level
        # An itemset outside F had a count of at most old_threshold - 1.
        self.min_gain = context.threshold - min(old_threshold - 1, old_tree.basket_count)

    def get_previous_level(self, length: int) -> ItemsetLevel:
        """Return the members of F with `length` items, with their counts before the batch."""
        return self._previous_levels.get(length, make_empty_level(length))

    def get_item_gains(self) -> ItemsetLevel:
        """Return the frequent items, with their counts in the inserted baskets."""
        return make_item_level(self.delta.inserted.item_counts[self.codes])

    def count_in_inserted(self, level: ItemsetLevel) -> Int32Array:
        self.deadline.raise_if_expired()
        self.stats.batch_counted += len(level)
        return self.inserted_counter.count_level(level)

    def count_in_window(self, gains: ItemsetLevel) -> ItemsetLevel:
        """Return new candidates with their counts, given those in the inserted baskets.

        The count of an infrequent one may be only an upper bound. Searches the inverted index,
        unless one scan of the unchanged baskets is cheaper.
        """
        basket_count = self.lattice.item_tree.basket_count
        if not len(gains) or basket_count == len(self.delta.inserted):
            return gains
        self.deadline.raise_if_expired()
        self.stats.counted += len(gains)
        match_count = len(gains) * self.context.threshold
        if len(gains) > _LOOKUPS_PER_SCAN or match_count > _MATCHES_PER_BASKET * basket_count:
            self.stats.passes += 1
            return gains.add_counts(self._unchanged_counter.count_level(gains))
        index, itemsets = self.delta.snapshot.index, self.codes[gains.ranks]
        return gains.with_counts(count_in_index(index, itemsets, self.context.threshold))

    def generate_new_candidates(self, level: ItemsetLevel) -> Iterator[ItemsetLevel]:
        """Yield the joins of `level` outside F, each with the minimum count of its subsets."""
        for candidates in join_and_prune(level, self.deadline.chunk_size):
            self.deadline.raise_if_expired()
            self.stats.candidates += len(candidates)
            yield candidates.exclude_itemsets(self.get_previous_level(candidates.length))

    def generate_bounded_candidates(
        self, level: ItemsetLevel, bitmap: BucketBitmap = NO_FILTER
    ) -> Iterator[ItemsetLevel]:
        """Yield the new candidates whose gain reaches `min_gain` (> 0), with that gain."""
        if level.length > 1:
            for candidates in self.generate_new_candidates(level):
                gains = candidates.with_counts(self.count_in_inserted(candidates))
                yield gains.filter_min_count(self.min_gain)
            return
        # Most pairs are in no inserted basket, so only those that occur are enumerated.
        self.stats.candidates += count_possible_pairs(len(level))
        counter = self.inserted_counter
        if len(level) < len(self.codes):
            baskets = filter_items(counter.baskets, self.codes[level.ranks[:, 0]])
            counter = SupportCounter(baskets, self.codes)
        for pairs in self.scan_pairs(counter, bitmap):
            new_pairs = pairs.exclude_itemsets(self.get_previous_level(2))
            self.stats.batch_counted += len(new_pairs)
            yield merge_levels([new_pairs.filter_min_count(self.min_gain)])

    def scan_pairs(
        self, counter: SupportCounter, bitmap: BucketBitmap = NO_FILTER
    ) -> Iterator[ItemsetLevel]:
        for pairs in counter.count_pairs(bitmap, self.deadline.chunk_size):
            self.deadline.raise_if_expired()
            yield pairs

    @cached_property
    def _unchanged_counter(self) -> SupportCounter:
        return SupportCounter(self.delta.unchanged, self.codes)
