"""FUP (Cheung, Han, Ng and Wong, 1996), for a batch that only inserts."""

from streamer.engine.counting.itemset_tree import ItemsetTree
from streamer.engine.maintenance.levelwise_update import LevelwiseUpdate


def update_with_fup(update: LevelwiseUpdate) -> ItemsetTree:
    lattice = update.lattice
    for level in lattice.iterate_extendable_levels(1):
        # Supersets of losers are pruned; the rest of F is counted in the inserted baskets only.
        retained = level.prune_candidates(update.get_previous_level(level.length + 1))
        lattice.add_frequent(retained.add_counts(update.count_in_inserted(retained)))
        # The unchanged baskets are read only for the new candidates that reach `min_gain`.
        for candidates in update.generate_bounded_candidates(level):
            lattice.add_frequent(update.count_in_window(candidates))
    return lattice.build_tree()
