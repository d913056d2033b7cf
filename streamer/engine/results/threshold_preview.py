"""Itemset and rule counts at other thresholds, for previews and budget errors."""

from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import partial

import msgspec

from streamer.engine.budgets.threshold_search import (
    BudgetViolation,
    ThresholdSearch,
    format_long_basket_advice,
    mine_itemset_index,
)
from streamer.engine.mining.context import BudgetOverflowError
from streamer.engine.results.rule_list import Rules
from streamer.engine.rules.generation import generate_rules, make_rule_thresholds
from streamer.engine.rules.itemset_index import ItemsetIndex
from streamer.engine.rules.selection import get_selection_mask, has_rule_filters
from streamer.engine.window.basket_set import BasketSet
from streamer.errors import BudgetExceeded
from streamer.model.format_v1 import MiningStats
from streamer.settings.mining_settings import ItemsetSettings

_SUPPORTS = "0.9 0.8 0.7 0.5 0.3 0.2 0.1 0.05 0.02 0.01 0.005 0.002 0.001 0.0005 0.0002 0.0001"


class ThresholdPreview(msgspec.Struct, frozen=True):
    """The itemset and rule counts at one threshold. A count over its budget is None (null)."""

    min_support: float
    min_count: int
    itemsets: int | None
    rules: int | None


def select_rules_at_threshold(
    index: ItemsetIndex, threshold: int, settings: ItemsetSettings
) -> Rules:
    thresholds = make_rule_thresholds(index.tree.count, threshold, settings)
    rules = Rules(index, generate_rules(index, thresholds, settings))
    if not has_rule_filters(settings):
        return rules
    mask = get_selection_mask(index, rules.rule_nodes, rules.counts, settings)
    return rules.select_rules(mask.nonzero()[0])


def preview_thresholds(baskets: BasketSet, settings: ItemsetSettings) -> list[ThresholdPreview]:
    """Preview from the highest support with a frequent item to the first that exceeds a budget."""
    search = ThresholdSearch(partial(mine_itemset_index, baskets, settings, MiningStats()))
    previews: list[ThresholdPreview] = []
    max_item_count = baskets.item_counts.max(initial=0)
    for support in map(Fraction, _SUPPORTS.split()):
        support_settings = replace(settings, min_support=support, min_count=None)
        threshold = support_settings.get_threshold(len(baskets))
        threshold = max(threshold, settings.min_count or 1) if settings.min_support else threshold
        if threshold > max_item_count or (previews and threshold == previews[-1].min_count):
            continue
        itemset_count = rule_count = None
        with suppress(BudgetOverflowError):
            index = search.get_itemset_index(threshold)
            itemset_count = index.tree.count_frequent(threshold)
            rule_count = len(select_rules_at_threshold(index, threshold, settings))
        previews.append(ThresholdPreview(float(support), threshold, itemset_count, rule_count))
        if rule_count is None:
            break
    return previews


def make_budget_error(
    search: ThresholdSearch,
    violation: BudgetViolation,
    settings: ItemsetSettings,
    basket_count: int,
    baskets: BasketSet | None,
) -> BudgetExceeded:
    """Return an error for `violation` that names the lowest threshold within the budgets."""
    min_count, last_violation = search.find_lowest_threshold(violation)
    budget = violation.budget
    advice = f"min_count = {min_count:,}"
    if min_count <= basket_count:
        scale = 10 ** (len(str(basket_count // min_count)) + 1)
        advice += f" (min_support = {-(-min_count * scale // basket_count) / scale:g})"
    return BudgetExceeded(
        f"at min_count = {violation.threshold:,} there are more than "
        f"{getattr(settings, budget):,} {budget.removeprefix('max_')} ({budget}). "
        f"They fit at {advice}; a lower max_length also reduces their number."
        + (format_long_basket_advice(baskets, last_violation) if baskets else ""),
        min_count,
    )
