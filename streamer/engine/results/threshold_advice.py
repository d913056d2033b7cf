"""Explains why a result has no rules, and searches the data for thresholds that give some."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import chain, count
from threading import Lock
from typing import NamedTuple

import numpy as np

from streamer.engine.budgets.threshold_search import mine_itemset_index
from streamer.engine.mining.context import BudgetOverflowError
from streamer.engine.results.threshold_preview import select_rules_at_threshold
from streamer.engine.rules.itemset_index import ItemsetIndex
from streamer.engine.runtime.jit import get_time_excluding_jit
from streamer.engine.window.basket_set import BasketSet
from streamer.model.format_v1 import MiningStats
from streamer.model.text import format_count
from streamer.settings.mining_settings import DEFAULT_SUPPORT, ItemsetSettings

_TARGET_RULE_COUNT = 10
_CONFIDENCES = [Fraction(percent, 100) for percent in (80, 60, 50, 40, 30, 20, 10)]
_LAST_RESORT_CONFIDENCES = [Fraction(1, 20), Fraction(1, 100), Fraction(0)]
_MAX_SEARCH_BUDGET = 200_000  # Itemsets and rules. A status request can start the search.
_STALE_FRACTION, _RESIZED_FRACTION = 0.05, 0.2
# Under fast turnover, a polled status spends at most 1/20 of the time on searches.
_THROTTLE_RATIO, _MAX_UNTHROTTLED_SECONDS = 19, 0.05
_SEARCH_LOCK = Lock()  # Not an attribute, which would make a result impossible to pickle.


class Suggestion(NamedTuple):
    settings: ItemsetSettings
    rule_count: int


class AdviceCache:
    """Shares one search among the views of a changing window, because it mines several times."""

    def __init__(self) -> None:
        self._text = ""
        self._basket_count = self._change_count = 0
        self._next_search_time = 0.0

    def __reduce__(self) -> tuple[type[AdviceCache], tuple[()]]:
        return AdviceCache, ()  # A lock cannot be pickled.

    def get_text(self, change_count: int, basket_count: int, search: Callable[[], str]) -> str:
        """`change_count` is the total number of baskets inserted and deleted up to the view."""
        with _SEARCH_LOCK:
            start_time = get_time_excluding_jit()
            is_stale = abs(change_count - self._change_count) > _STALE_FRACTION * basket_count
            is_resized = abs(basket_count - self._basket_count) > _RESIZED_FRACTION * basket_count
            if is_resized or (is_stale and start_time >= self._next_search_time):
                self._text = search()
                self._basket_count, self._change_count = basket_count, change_count
                end_time = get_time_excluding_jit()
                if end_time - start_time > _MAX_UNTHROTTLED_SECONDS:
                    self._next_search_time = end_time + _THROTTLE_RATIO * (end_time - start_time)
            return self._text


def describe_cause(index: ItemsetIndex, threshold: int, settings: ItemsetSettings) -> str:
    """Return a sentence that names the stage of mining at which no rule remains."""
    tree = index.tree
    if settings.max_length == 1:
        return "A rule needs two items, but max_length is 1."
    if not tree.count_frequent(threshold):
        return f"No item is in {threshold:,} of the {tree.basket_count:,} baskets."
    if not np.any((tree.length > 1) & (tree.count >= threshold)):
        return f"No two items are together in {threshold:,} of the {tree.basket_count:,} baskets."
    unfiltered = _remove_filters(settings)
    if unfiltered != settings and _count_rules(index, threshold, unfiltered) != 0:
        return "Rules reach min_confidence, but the selection settings exclude all of them."
    return f"No rule reaches a confidence of {float(settings.min_confidence):g}."


def suggest_thresholds(
    index: ItemsetIndex, threshold: int, settings: ItemsetSettings, baskets: BasketSet | None
) -> str:
    """Return a sentence with settings that give rules. `index` was mined at `threshold`."""
    best = _find_suggestion(index, threshold, settings, baskets)
    if best is None:
        if baskets is None:
            return "Lower min_support or min_count."
        if _remove_filters(settings) != settings:
            return "The lower thresholds tried give none either: relax the selection settings."
        return "The lower thresholds tried give no rule: check that baskets have two items."
    changes = ", ".join(
        f"{name} = {np.format_float_positional(float(value), trim='-')}"
        for name in ("min_support", "min_count", "min_confidence", "max_length")
        if (value := getattr(best.settings, name)) != getattr(settings, name)
        # On the service, min_count alone would turn off the default min_support.
        or (name == "min_support" and value and best.settings.min_count != settings.min_count)
    )
    return f"Try {changes}, for about {format_count(best.rule_count, 'rule')}."


def _find_suggestion(
    index: ItemsetIndex, threshold: int, settings: ItemsetSettings, baskets: BasketSet | None
) -> Suggestion | None:
    """Return the strictest thresholds that give `_TARGET_RULE_COUNT` rules, or else the most."""
    best: Suggestion | None = None
    lower = [value for value in _CONFIDENCES if value < settings.min_confidence]
    last_resort = [value for value in _LAST_RESORT_CONFIDENCES if value < settings.min_confidence]
    fallback: Suggestion | None = None
    for step, step_threshold, step_index in _mine_steps(index, threshold, settings, baskets):
        if best and step_threshold == 1:  # A rule from one basket is the last resort.
            break
        for confidence in [settings.min_confidence, *lower, *last_resort]:
            is_last_resort = confidence in last_resort
            if is_last_resort and (best or fallback):
                break
            candidate = replace(step, min_confidence=confidence)
            rule_count = _count_rules(step_index, step_threshold, candidate)
            if rule_count is None:
                break
            if is_last_resort:
                fallback = Suggestion(candidate, rule_count) if rule_count else None
            elif rule_count >= _TARGET_RULE_COUNT:
                return Suggestion(candidate, rule_count)
            elif rule_count > (best.rule_count if best else 0):
                best = Suggestion(candidate, rule_count)
    return best or fallback


def _mine_steps(
    index: ItemsetIndex, threshold: int, settings: ItemsetSettings, baskets: BasketSet | None
) -> Iterator[tuple[ItemsetSettings, int, ItemsetIndex]]:
    """Yield settings, their threshold and their itemsets, from the current threshold downwards."""
    if settings.max_length != 1:
        yield settings, threshold, index
    if baskets is None:
        return
    shortest_length = max(settings.min_length or 2, 2)
    # A few long baskets can exceed any budget, unless the length of itemsets is limited.
    max_lengths = [settings.max_length] * (settings.max_length not in (1, shortest_length))
    max_lengths.append(shortest_length)
    pair_bound = np.sort(baskets.item_counts)[-2:].min(initial=len(baskets))
    steps = _iterate_lower_thresholds(settings, len(baskets))
    for step in chain([settings] * (settings.max_length == 1), steps):
        step_threshold = step.get_threshold(len(baskets))
        while max_lengths and step_threshold <= pair_bound:
            step = replace(step, max_length=max_lengths[0])
            try:
                index = mine_itemset_index(
                    baskets, _cap_budgets(step), MiningStats(), step_threshold
                )
            except BudgetOverflowError:
                del max_lengths[0]
            else:
                yield step, step_threshold, index
                break


def _iterate_lower_thresholds(
    settings: ItemsetSettings, basket_count: int
) -> Iterator[ItemsetSettings]:
    """Yield copies of `settings` with round thresholds that descend to a count of 1."""
    threshold = settings.get_threshold(basket_count)
    uses_support = bool(settings.min_support) or settings.min_count is None
    for exponent in count(1):
        for digit in 5, 2, 1:
            if threshold == 1:
                return
            support = Fraction(digit, 10**exponent)
            step_threshold = ItemsetSettings(min_support=support).get_threshold(basket_count)
            if step_threshold >= threshold:
                continue
            threshold, step = step_threshold, settings
            if not uses_support or threshold < (settings.min_count or 1):
                step = replace(step, min_count=threshold)
            if uses_support and support < (settings.min_support or DEFAULT_SUPPORT):
                step = replace(step, min_support=support)
            yield step


def _count_rules(index: ItemsetIndex, threshold: int, settings: ItemsetSettings) -> int | None:
    """Return the number of rules, or None if it exceeds the search's budget."""
    with suppress(BudgetOverflowError):
        return len(select_rules_at_threshold(index, threshold, _cap_budgets(settings)))
    return None


def _cap_budgets(settings: ItemsetSettings) -> ItemsetSettings:
    return replace(
        settings,
        max_itemsets=min(settings.max_itemsets, _MAX_SEARCH_BUDGET),
        max_rules=min(settings.max_rules, _MAX_SEARCH_BUDGET),
    )


def _remove_filters(settings: ItemsetSettings) -> ItemsetSettings:
    unset = dict.fromkeys(
        ("min_length", "min_lift", "min_interest", "max_p_value", "antecedents", "consequents")
    )
    return settings.with_changes(unset | {"prune_insignificant": False})
