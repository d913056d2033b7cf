"""FUP2 and FUP2H (Cheung, Lee and Kao, 1997), for any batch and any change of threshold.

Each level's candidates split into the previously frequent itemsets (P in the paper), whose counts
are known, and the new candidates (Q). Each candidate requires some net gain to be frequent, and is
pruned as soon as it cannot reach that: first by an upper bound on its gain, then by its count in
the deleted baskets, then by its count in the inserted ones.
"""

from collections.abc import Iterator

import numpy as np

from streamer.engine.counting.basket_trimming import filter_items
from streamer.engine.counting.hash_buckets import (
    NO_FILTER,
    BucketCounts,
    build_bucket_bitmap,
    choose_bucket_count,
    hash_subsets,
)
from streamer.engine.counting.itemset_level import ItemsetLevel, merge_levels
from streamer.engine.counting.itemset_tree import ItemsetTree
from streamer.engine.counting.pair_counting import count_possible_pairs
from streamer.engine.counting.support_counter import SupportCounter
from streamer.engine.maintenance.levelwise_update import LevelwiseUpdate
from streamer.engine.runtime.arrays import Int32Array, Int64Array


def update_with_fup2(update: LevelwiseUpdate) -> ItemsetTree:
    """Bound the gain of each itemset by the minimum gain of its subsets."""
    return _Fup2(update, use_hashing=False).update_levels()


def update_with_fup2h(update: LevelwiseUpdate) -> ItemsetTree:
    """Also bound each gain by its bucket's count, after hashing the inserted baskets' subsets."""
    return _Fup2(update, use_hashing=True).update_levels()


class _Fup2:
    """Each `gains` is a level of frequent itemsets with their counts in the inserted baskets."""

    def __init__(self, update: LevelwiseUpdate, use_hashing: bool) -> None:
        self._update, self._use_hashing = update, use_hashing
        self._deleted_counter = SupportCounter(update.delta.deleted, update.codes)
        self._buckets: BucketCounts | None = None

    def update_levels(self) -> ItemsetTree:
        gains = self._update.get_item_gains()
        while gains.length < min(len(gains), self._update.context.max_length):
            if self._use_hashing:
                self._buckets = self._hash_inserted(gains)
            gains = merge_levels([self._recount_previous(gains), *self._add_winners(gains)])
        return self._update.lattice.build_tree()

    def _recount_previous(self, gains: ItemsetLevel) -> ItemsetLevel:
        """Add the members of P that remain frequent to the lattice, and return their gains."""
        update, previous = self._update, self._update.get_previous_level(gains.length + 1)
        bounds = previous.with_counts(gains.get_upper_bounds(previous))
        min_gains = update.context.threshold - previous.count
        rows, gained, lost = self._filter_net_gain(bounds, min_gains)
        update.lattice.add_frequent(previous[rows].add_counts(gained - lost))
        return previous[rows].with_counts(gained)

    def _add_winners(self, gains: ItemsetLevel) -> Iterator[ItemsetLevel]:
        """Add the members of Q that become frequent to the lattice, and yield their gains."""
        update = self._update
        if gains.length == 1 and update.min_gain < 1:
            yield from self._add_pairs_from_window()
            return
        for candidates in self._generate_net_bounded_candidates(gains):
            counted = update.count_in_window(candidates)
            update.lattice.add_frequent(counted)
            yield candidates[counted.count >= update.context.threshold]

    def _generate_net_bounded_candidates(self, gains: ItemsetLevel) -> Iterator[ItemsetLevel]:
        """Yield the members of Q whose net gain is at least `min_gain`."""
        update, min_gain = self._update, self._update.min_gain
        gains = gains.filter_min_count(min_gain)  # No itemset gains more than its subsets do.
        if gains.length == 1:
            bitmap = build_bucket_bitmap([self._buckets], min_gain) if self._buckets else NO_FILTER
            for pairs in update.generate_bounded_candidates(gains, bitmap):
                yield pairs[pairs.count - self._deleted_counter.count_level(pairs) >= min_gain]
        else:
            for candidates in update.generate_new_candidates(gains):
                min_gains = np.full(len(candidates), min_gain, np.int32)
                rows, gained, _ = self._filter_net_gain(candidates, min_gains)
                yield candidates[rows].with_counts(gained)

    def _add_pairs_from_window(self) -> Iterator[ItemsetLevel]:
        """After the threshold decreases, a pair that is in no basket of the batch can win."""
        update, stats = self._update, self._update.stats
        stats.candidates += count_possible_pairs(len(update.codes))
        stats.passes += 1
        counter = SupportCounter(update.delta.snapshot.basket_set, update.codes)
        for pairs in update.scan_pairs(counter):
            stats.counted += len(pairs)
            frequent = pairs.filter_min_count(update.context.threshold)
            winners = merge_levels([frequent.exclude_itemsets(update.get_previous_level(2))])
            update.lattice.add_frequent(winners)
            yield winners.with_counts(update.count_in_inserted(winners))

    def _filter_net_gain(
        self, candidates: ItemsetLevel, min_gains: Int32Array
    ) -> tuple[Int64Array, Int32Array, Int32Array]:
        """Return the rows whose net gain reaches `min_gains`, and their gains and losses.

        `candidates.count` is an upper bound on the gain, and is negative if a subset is a loser.
        """
        update, bounds = self._update, candidates.count
        if self._buckets:
            bucket_bounds = self._buckets.get_upper_bounds(update.codes[candidates.ranks])
            bounds = np.minimum(bounds, bucket_bounds)
        update.deadline.raise_if_expired()
        rows = np.flatnonzero(bounds >= min_gains.clip(0))
        update.stats.batch_counted += len(rows)
        lost = self._deleted_counter.count_level(candidates[rows])
        mask = bounds[rows] - lost >= min_gains[rows]
        rows, lost = rows[mask], lost[mask]
        gained = update.inserted_counter.count_level(candidates[rows])
        mask = gained - lost >= min_gains[rows]
        return rows[mask], gained[mask], lost[mask]

    def _hash_inserted(self, gains: ItemsetLevel) -> BucketCounts:
        update, length = self._update, gains.length + 1
        inserted = filter_items(update.delta.inserted, update.codes[gains.ranks.ravel()])
        configured_count = update.context.settings.hash_buckets
        bucket_count = configured_count or choose_bucket_count(inserted, length, update.min_gain)
        return hash_subsets(inserted, length, bucket_count)
