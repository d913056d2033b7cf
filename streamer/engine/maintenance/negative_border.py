"""The negative border strategy (Thomas et al. 1997; Feldman et al. 1997).

The counts of the frequent itemsets, and of every join of two of them, are updated from the batch
alone. No other itemset can become frequent before one of those joins does, so the window is read
only for a join that wins. A loser remains a node, because counts near the threshold cross it often;
once the node count has doubled, the planner builds a new border.
"""

import numpy as np

from streamer.engine.counting.bitmap_counting import count_baskets
from streamer.engine.counting.counting_trie import (
    ENTRY_COUNT,
    NODE_COUNT,
    RANK_COUNT,
    WINNER_COUNT,
    build_child_lists,
    build_counting_trie,
    count_entries,
)
from streamer.engine.counting.itemset_tree import ItemsetTree
from streamer.engine.counting.pair_cells import subtract_node_pairs
from streamer.engine.counting.pair_counting import count_possible_pairs
from streamer.engine.counting.ranked_baskets import (
    END_OF_BASKET,
    RankedBaskets,
    get_ranks_by_code,
    rank_baskets,
)
from streamer.engine.maintenance.border_promotion import (
    ItemState,
    PromotionScratch,
    promote_winners,
    record_all_winners,
    refresh_items,
)
from streamer.engine.maintenance.deadline import Deadline
from streamer.engine.maintenance.pair_search import find_frequent_pairs
from streamer.engine.mining.context import MiningContext
from streamer.engine.runtime.arrays import UInt8Array, ensure_capacity, round_up_to_power_of_two
from streamer.engine.window.snapshot import WindowSnapshot
from streamer.engine.window.window_delta import WindowDelta

_MIN_NODE_HEADROOM = 8192
_MAX_PAIRS_PER_CELL = 128  # Each one is looked up when its cell reaches the threshold.
_MAX_CELL_LOAD = 0.75  # The mean count of a shared cell, as a fraction of the threshold.
_MIN_LOOKUP_BUDGET = 50_000
_LOOKUPS_PER_CHECK = 128  # Index lookups between checks of the deadline and the size limits.
_NODE_ARRAYS = ("parent", "rank", "count", "touches", "entry_blocks")


class BorderLimitError(Exception):
    """The border exceeded its node or entry limit, and must be discarded."""


def choose_cell_count(tree: ItemsetTree, context: MiningContext, max_border: int) -> int:
    """Return the number of pair cells: twice the pairs of `tree`, within half of `max_border`.

    Return 0 if more than _MAX_PAIRS_PER_CELL pairs would share a cell, or if `max_length` is 1.
    """
    squared_items = len(tree.codes) ** 2
    cell_count = round_up_to_power_of_two(min(squared_items + 64, max_border // 4 + 1))
    is_overloaded = squared_items // 2 > _MAX_PAIRS_PER_CELL * cell_count
    return 0 if is_overloaded or context.max_length == 1 else cell_count


def count_joins(tree: ItemsetTree, context: MiningContext) -> int:
    """Return the number of entries in the border of `tree`, excluding pair cells."""
    return int(count_entries(tree, build_child_lists(tree), True, context.max_length).sum())


class IncrementalBorder:
    def __init__(
        self, tree: ItemsetTree, snapshot: WindowSnapshot, context: MiningContext, max_border: int
    ) -> None:
        """Count the border of `tree`, which was mined from `snapshot` and fits `max_border`."""
        rank_by_code = get_ranks_by_code(tree.codes, len(snapshot.item_counts))
        self._items = ItemState(rank_by_code, tree.codes.copy(), snapshot.item_counts)
        self._threshold = context.threshold
        ranked = rank_baskets(snapshot.basket_set, rank_by_code, len(tree.codes))
        cell_count = choose_cell_count(tree, context, max_border)
        pair_count = count_possible_pairs(len(tree.codes))
        if 0 < cell_count < pair_count and _saturates_cells(ranked, cell_count, context.threshold):
            cell_count = 0
        trie = build_counting_trie(
            tree, build_child_lists(tree), True, cell_count, context.max_length
        )
        context.stats.counted += count_baskets(trie, ranked, context.threshold)
        context.stats.passes += 1
        subtract_node_pairs(trie, ranked, np.zeros_like(trie.count), context.threshold)
        record_all_winners(trie, self._items, context.threshold)
        # Every frequent pair is a node, so each winner is a collision in a shared cell. Resolving
        # one takes an index lookup for each pair of the cell, and adds at least one node.
        collision_count = int(trie.sizes[WINNER_COUNT])
        lookup_count = collision_count * (pair_count // max(cell_count, 1) + 1)
        max_collisions = len(tree) // 4 + _MIN_NODE_HEADROOM // 2
        if collision_count > max_collisions or lookup_count > _MIN_LOOKUP_BUDGET + len(tree):
            trie = trie._replace(pair_counts=np.empty(0, np.int32))
            trie.sizes[WINNER_COUNT] = cell_count = 0
        self._trie, self._max_nodes = trie, 2 * len(tree) + _MIN_NODE_HEADROOM
        max_entries = 8 * int(trie.sizes[ENTRY_COUNT]) + 64 * _MIN_NODE_HEADROOM
        self._max_entries = min(max_entries, max_border - cell_count)
        self._reserve_capacity(0)  # So that the first promotion does not copy the node arrays.
        self._promote_winners(snapshot, context, Deadline())
        self.tree = self._copy_tree()

    def _copy_tree(self) -> ItemsetTree:
        trie, sizes = self._trie, self._trie.sizes.tolist()
        nodes, codes = slice(sizes[NODE_COUNT]), self._items.codes[: sizes[RANK_COUNT]]
        return ItemsetTree(trie.parent[nodes], trie.rank[nodes], trie.count[nodes].copy(), codes)

    @property
    def touches(self) -> UInt8Array:
        """By node: the baskets of the last batch that contain its itemset, up to MAX_TOUCHES."""
        return self._trie.touches[: self._trie.sizes.item(NODE_COUNT)]

    def apply_delta(self, delta: WindowDelta, context: MiningContext, deadline: Deadline) -> None:
        """After BorderLimitError or DeadlineExceededError, the border must be discarded."""
        trie, counts, threshold = self._trie, delta.snapshot.item_counts, context.threshold
        if counts is not self._items.counts:
            rank_by_code = ensure_capacity(self._items.rank_by_code, len(counts), -1)
            self._items = ItemState(rank_by_code, self._items.codes, counts)
        items, baskets, rank_count = self._items, delta.changed_baskets, trie.sizes.item(RANK_COUNT)
        trie.touches.fill(0)
        refresh_items(
            trie,
            items,
            baskets.offsets,
            baskets.codes,
            baskets.rows,
            delta.deleted_count,
            threshold,
        )
        ranked = rank_baskets(baskets, items.rank_by_code, rank_count, False, delta.deleted_count)
        context.stats.batch_counted += count_baskets(trie, ranked, threshold)
        subtract_node_pairs(trie, ranked, self.tree.count, threshold)
        if threshold < self._threshold:
            record_all_winners(trie, items, threshold)
        if trie.sizes.item(WINNER_COUNT):
            self._promote_winners(delta.snapshot, context, deadline)
        if not trie.pair_counts.size and context.max_length > 1:
            self._promote_pairs(delta, context, deadline)
        self._threshold, self.tree = threshold, self._copy_tree()

    def _promote_pairs(
        self, delta: WindowDelta, context: MiningContext, deadline: Deadline
    ) -> None:
        trie = self._trie
        pairs = find_frequent_pairs(trie, self._items, delta, self._threshold, context, deadline)
        if len(pairs):
            self._trie = trie._replace(winners=ensure_capacity(trie.winners, len(pairs)))
            self._trie.winners[: len(pairs)], trie.sizes[WINNER_COUNT] = pairs, len(pairs)
            self._promote_winners(delta.snapshot, context, deadline)

    def _promote_winners(
        self, snapshot: WindowSnapshot, context: MiningContext, deadline: Deadline
    ) -> None:
        sizes, index, threshold = self._trie.sizes, snapshot.index, context.threshold
        if sizes[WINNER_COUNT] > len(self._trie.winners):  # Some were counted but not stored.
            self._reserve_capacity(0)
            record_all_winners(self._trie, self._items, threshold)
        matching_rows, free_entries = np.empty(index.row_count + 1, np.int32), 0
        start_time, lookup_count = deadline.clock(), 0
        while sizes[WINNER_COUNT]:
            deadline.raise_if_unreachable(start_time, lookup_count, int(sizes[WINNER_COUNT]))
            lookup_count += _LOOKUPS_PER_CHECK
            if sizes[NODE_COUNT] > self._max_nodes:
                raise BorderLimitError
            self._reserve_capacity(free_entries)
            join_counts = np.empty(len(self._trie.item_node) + 1, np.int32)
            scratch = PromotionScratch(join_counts, np.empty_like(join_counts), matching_rows)
            join_count, free_entries = promote_winners(
                self._trie,
                self._items,
                index,
                scratch,
                threshold,
                context.max_length,
                _LOOKUPS_PER_CHECK,
            )
            context.stats.candidates += join_count
            context.stats.counted += join_count
            if sizes[ENTRY_COUNT] > self._max_entries:
                raise BorderLimitError

    def _reserve_capacity(self, free_entries: int) -> None:
        """Grow the arrays to fit one more promotion that allocates `free_entries` entries."""
        trie, sizes = self._trie, self._trie.sizes.tolist()
        node_capacity, rank_capacity = sizes[NODE_COUNT] + 1, sizes[RANK_COUNT] + 1
        capacities = dict.fromkeys(_NODE_ARRAYS, node_capacity)
        capacities["entry_rank"] = capacities["entry_value"] = sizes[ENTRY_COUNT] + free_entries
        capacities["item_node"] = rank_capacity
        capacities["winners"] = sizes[WINNER_COUNT] + 2 * rank_capacity
        for name, capacity in capacities.items():
            if capacity > len(array := getattr(trie, name)):
                self._trie = trie = trie._replace(**{name: ensure_capacity(array, capacity)})
        if trie.item_node.size > self._items.codes.size:
            codes = ensure_capacity(self._items.codes, trie.item_node.size)
            self._items = self._items._replace(codes=codes)


def _saturates_cells(ranked: RankedBaskets, cell_count: int, threshold: int) -> bool:
    """Return whether the mean count of a shared cell would exceed _MAX_CELL_LOAD * `threshold`."""
    basket_ends = np.flatnonzero(ranked.ranks[: ranked.weight_class_ends[-1]] == END_OF_BASKET)
    lengths = np.diff(basket_ends, prepend=-1) - 1
    return bool(lengths @ (lengths - 1) // 2 > _MAX_CELL_LOAD * threshold * cell_count)
