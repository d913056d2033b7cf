"""Searches for the lowest threshold, within 2%, at which itemsets and rules fit their budgets."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamer.engine.mining.context import BudgetOverflowError, MiningContext
from streamer.engine.mining.eclat import mine_eclat
from streamer.engine.rules.generation import generate_rules, make_rule_thresholds
from streamer.engine.rules.itemset_index import ItemsetIndex
from streamer.engine.window.basket_set import BasketSet
from streamer.model.format_v1 import MiningStats
from streamer.settings.mining_settings import ItemsetSettings, RuleSettings

_SUGGESTED_LENGTH_LIMITS = (10, 20, 50, 100, 200, 500, 1000)


class BudgetViolation(NamedTuple):
    threshold: int
    budget: str  # "max_itemsets" or "max_rules".
    longest_itemset: Sequence[int]  # Item codes.

    @classmethod
    def from_overflow(cls, threshold: int, overflow: BudgetOverflowError) -> BudgetViolation:
        """Copy the fields of `overflow`, whose traceback would retain the oversized arrays."""
        return cls(threshold, overflow.budget, overflow.longest_itemset)


def mine_itemset_index(
    baskets: BasketSet, settings: ItemsetSettings, stats: MiningStats, threshold: int
) -> ItemsetIndex:
    tree = mine_eclat(baskets, MiningContext(threshold, settings, stats))
    return ItemsetIndex.from_tree(tree, baskets.vocabulary)


class ThresholdSearch:
    """Tests thresholds against the budgets. One result of `mine` serves all higher thresholds."""

    def __init__(
        self, mine: Callable[[int], ItemsetIndex], rule_settings: RuleSettings | None = None
    ) -> None:
        """With `rule_settings`, a threshold must also fit `max_rules`."""
        self._mine, self._rule_settings = mine, rule_settings
        self._cached_index: ItemsetIndex | None = None
        self._cached_threshold = 0

    def get_itemset_index(self, threshold: int) -> ItemsetIndex:
        if self._cached_index is None or threshold < self._cached_threshold:
            self._cached_index, self._cached_threshold = self._mine(threshold), threshold
        return self._cached_index

    def find_violation(self, threshold: int) -> BudgetViolation | None:
        try:
            index = self.get_itemset_index(threshold)
            if settings := self._rule_settings:
                # An index from a lower threshold can be far larger, and links cover every node.
                if index.tree.count_frequent(threshold) < len(index.tree) // 2:
                    index = ItemsetIndex(index.tree.drop_infrequent(threshold), index.item_labels)
                thresholds = make_rule_thresholds(index.tree.count, threshold, settings)
                generate_rules(index, thresholds, settings)
        except BudgetOverflowError as overflow:
            return BudgetViolation.from_overflow(threshold, overflow)
        return None

    def find_lowest_threshold(
        self, violation: BudgetViolation, upper: int = 0
    ) -> tuple[int, BudgetViolation]:
        """Return a threshold that fits, and the violation of one at most 2% (or 1) below it.

        `upper` is a threshold known to fit, or 0 to find one by exponential search.
        """
        stride = max(violation.threshold // 16, 1)
        while not upper or upper - violation.threshold > get_threshold_margin(upper):
            step = (upper - violation.threshold) // 2 if upper else stride
            if next_violation := self.find_violation(violation.threshold + step):
                violation, stride = next_violation, stride * 3
            else:
                upper = violation.threshold + step
        return upper, violation


def get_threshold_margin(threshold: int) -> int:
    return max(threshold // 50, 1)


def apply_budget_headroom(settings: ItemsetSettings) -> ItemsetSettings:
    """Reduce both budgets by 10%, so that a threshold chosen under them tolerates some growth."""
    itemsets, rules = settings.max_itemsets, settings.max_rules
    return replace(settings, max_itemsets=itemsets - itemsets // 10, max_rules=rules - rules // 10)


def format_long_basket_advice(baskets: BasketSet, violation: BudgetViolation) -> str:
    """Suggest `ignore_baskets_over` if only a few long baskets contain the violating itemset."""
    itemset = violation.longest_itemset
    if len(itemset) < 4 or not len(baskets):
        return ""
    is_member = np.zeros(len(baskets.vocabulary), np.bool_)
    is_member[list(itemset)] = True
    starts = baskets.offsets[baskets.rows]
    ends = starts + baskets.lengths
    member_offsets = np.flatnonzero(is_member[baskets.codes[: ends.max()]])
    member_counts = member_offsets.searchsorted(ends) - member_offsets.searchsorted(starts)
    input_lengths = baskets.lengths - len(baskets.vocabulary.absent)
    matching_lengths = input_lengths[member_counts == len(itemset)]
    if not 0 < len(matching_lengths) <= max(len(baskets) // 2, 10):
        return ""
    median_length = int(np.median(matching_lengths))
    max_ignored = max(len(baskets) // 20, len(matching_lengths))
    for limit in (*_SUGGESTED_LENGTH_LIMITS, median_length - 1):
        ignored_count = int(np.count_nonzero(input_lengths > limit))
        if ignored_count <= max_ignored and _SUGGESTED_LENGTH_LIMITS[0] <= limit < median_length:
            return (
                f" The cause is {ignored_count:,} long basket{'s' * (ignored_count > 1)} of over"
                f" {limit} items: try ignore_baskets_over = {limit}."
            )
    return ""
