"""The frequent itemsets found so far, grouped by length and limited to `max_itemsets`."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from streamer.engine.counting.itemset_level import (
    CountArray,
    ItemsetLevel,
    make_empty_level,
    make_item_level,
    merge_levels,
)
from streamer.engine.counting.itemset_tree import ItemsetTree, make_item_tree
from streamer.engine.counting.ranked_baskets import rank_frequent_items
from streamer.engine.mining.context import BudgetOverflowError, MiningContext
from streamer.engine.runtime.arrays import Int32Array
from streamer.engine.window.basket_set import BasketSet


class Lattice:
    """Initially contains the frequent items, whose codes `codes` lists by rank."""

    def __init__(
        self,
        basket_count: int,
        item_counts: Int32Array,
        context: MiningContext,
        codes: Int32Array | None = None,
    ) -> None:
        """`codes` restricts the lattice to those frequent items, in that order."""
        self.context = context
        self.codes = rank_frequent_items(item_counts, context.threshold) if codes is None else codes
        self.item_tree = make_item_tree(basket_count, self.codes, item_counts)
        self._parts: defaultdict[int, list[ItemsetLevel]] = defaultdict(list)
        self._itemset_count = 0
        self.add_frequent(make_item_level(self.item_tree.count[1:]))

    @classmethod
    def from_baskets(cls, baskets: BasketSet, context: MiningContext) -> Lattice:
        """Run an algorithm's first pass, which counts the items."""
        item_count = int(np.count_nonzero(baskets.item_counts))
        context.stats.candidates += item_count
        context.stats.counted += item_count
        context.stats.passes += 1
        return cls(len(baskets), baskets.item_counts, context)

    @property
    def may_have_pairs(self) -> bool:
        """Whether a pair can be frequent and `max_length` allows pairs."""
        return len(self.codes) > 1 and self.context.max_length > 1

    def add_frequent(self, counted: ItemsetLevel) -> None:
        """Add the frequent itemsets of `counted`, which must be new and have exact counts."""
        frequent = counted.filter_min_count(self.context.threshold)
        self._parts[frequent.length].append(frequent)
        self._itemset_count += len(frequent)
        if self._itemset_count > self.context.settings.max_itemsets:
            raise BudgetOverflowError("max_itemsets", self.codes[frequent.ranks[0]].tolist())

    def get_level(self, length: int) -> ItemsetLevel:
        self._parts[length] = [merge_levels([make_empty_level(length), *self._parts[length]])]
        return self._parts[length][0]

    def iterate_extendable_levels(self, length: int) -> Iterator[ItemsetLevel]:
        """Yield each level from `length` on that may have supersets; the caller adds those."""
        while length < self.context.max_length and len(level := self.get_level(length)) > length:
            yield level
            length += 1

    def build_tree(self) -> ItemsetTree:
        levels = [self.get_level(length) for length in range(2, max(self._parts) + 1)]
        return build_itemset_tree(self.item_tree, levels)


def build_itemset_tree(item_tree: ItemsetTree, levels: list[ItemsetLevel]) -> ItemsetTree:
    """Append `levels` (from length 2) to `item_tree`. Each itemset's prefix must be present."""
    parts: list[tuple[CountArray, ...]] = [(item_tree.parent, item_tree.rank, item_tree.count)]
    prefixes, first_node = make_item_level(item_tree.count[1:]), 1
    for level in levels:
        parts.append((prefixes.find_rows(level) + first_node, level.ranks[:, -1], level.count))
        prefixes, first_node = level, first_node + len(prefixes)
    columns = zip(*parts, strict=True)
    parent, rank, count = (np.concatenate(column, dtype=np.int32) for column in columns)
    return ItemsetTree(parent, rank, count, item_tree.codes)
