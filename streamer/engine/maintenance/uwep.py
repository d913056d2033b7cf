"""UWEP, Update With Early Pruning (Ayan, Tansel and Arkun, 1999), for a batch that only inserts.

Every subset of a winner reaches `min_gain` in the batch and is frequent after it. UWEP joins only
the itemsets with both properties, whereas FUP joins all frequent itemsets.
"""

from streamer.engine.counting.itemset_level import ItemsetLevel, merge_levels
from streamer.engine.counting.itemset_tree import ItemsetTree
from streamer.engine.maintenance.levelwise_update import LevelwiseUpdate


def update_with_uwep(update: LevelwiseUpdate) -> ItemsetTree:
    previous = _PreviousItemsets(update)
    joinable = update.get_item_gains().filter_min_count(update.min_gain)
    while joinable.length < min(len(joinable), update.context.max_length):
        supersets = joinable.prune_candidates(previous.get_uncounted(joinable.length + 1))
        chunks = [previous.recount_itemsets(supersets).filter_min_count(update.min_gain)]
        for candidates in update.generate_bounded_candidates(joinable):
            counted = update.count_in_window(candidates)
            update.lattice.add_frequent(counted)
            chunks.append(candidates[counted.count >= update.context.threshold])
        joinable = merge_levels(chunks)
    previous.recount_remaining()
    return update.lattice.build_tree()


class _PreviousItemsets:
    """The members of F by length: those not yet pruned, and those counted in the batch."""

    def __init__(self, update: LevelwiseUpdate) -> None:
        self._update = update
        self._retained: dict[int, ItemsetLevel] = {}
        self._counted: dict[int, ItemsetLevel] = {}
        length = 2
        while length <= update.context.max_length and len(update.get_previous_level(length)):
            self._retained[length] = update.get_previous_level(length)
            length += 1

    def get_uncounted(self, length: int) -> ItemsetLevel:
        level = self._retained.get(length, self._update.get_previous_level(length))
        return level.exclude_itemsets(self._counted[length]) if length in self._counted else level

    def recount_itemsets(self, level: ItemsetLevel) -> ItemsetLevel:
        """Add the still frequent itemsets of `level` to the lattice, and return their gains."""
        gains = self._update.count_in_inserted(level)
        self._update.lattice.add_frequent(level.add_counts(gains))
        is_frequent = level.count + gains >= self._update.context.threshold
        self._counted[level.length] = level
        if not is_frequent.all():
            self._prune_supersets(level[~is_frequent])
        return level.with_counts(gains)[is_frequent]

    def recount_remaining(self) -> None:
        for length in list(self._retained):
            self.recount_itemsets(self.get_uncounted(length))

    def _prune_supersets(self, losers: ItemsetLevel) -> None:
        """Look-ahead pruning: remove `losers` and their supersets of every length from F."""
        retained = self._retained
        retained[losers.length] = retained[losers.length].exclude_itemsets(losers)
        for length in range(losers.length + 1, len(retained) + 2):
            self._update.deadline.raise_if_expired()
            retained[length] = retained[length - 1].prune_candidates(retained[length])
