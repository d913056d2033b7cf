"""Keeps the threshold above the configured one for as long as the budgets require it."""

from functools import partial

from streamer.engine.budgets.threshold_search import (
    BudgetViolation,
    ThresholdSearch,
    apply_budget_headroom,
    format_long_basket_advice,
    get_threshold_margin,
    mine_itemset_index,
)
from streamer.engine.window.snapshot import WindowSnapshot
from streamer.engine.window.window_delta import WindowDelta
from streamer.model.format_v1 import MiningStats
from streamer.settings.mining_settings import ItemsetSettings


class ThresholdController:
    """`floor` is the minimum threshold, or 0 if the configured one fits; `advice` explains it.

    Searching for a lower floor requires mining, so it runs only when one is likely to fit.
    """

    def __init__(self, settings: ItemsetSettings, floor: int = 0) -> None:
        self.floor, self.advice, self._settings = floor, "", settings
        self._reduced_budgets = apply_budget_headroom(settings)
        self._violation: BudgetViolation | None = None
        self._deleted_count = self._inserted_count = self._peak_itemset_count = 0

    def raise_floor(
        self, snapshot: WindowSnapshot, violation: BudgetViolation, stats: MiningStats
    ) -> None:
        search = _create_search(snapshot, self._reduced_budgets, stats)
        floor, nearest = search.find_lowest_threshold(violation)
        if (
            nearest is violation
            and nearest.budget == "max_itemsets"
            and not self._is_dominant(nearest)
        ):
            # A level-wise algorithm reports an arbitrary itemset of the level that overflowed,
            # which can stay frequent after the cause is deleted. Eclat reports the longest.
            nearest = search.find_violation(nearest.threshold) or nearest
        self._set_floor(snapshot, floor, nearest)

    def should_retry_lower_threshold(
        self, delta: WindowDelta, basket_count: int, itemset_count: int, rule_count: int
    ) -> bool:
        """Add `delta` to the change counters and return whether to search for a lower threshold.

        True if no violation is recorded, or if since the last search deletions exceed 5% of
        `basket_count`, `itemset_count` is below 80% of its peak, enough inserts may have reduced a
        `max_rules` violation, or the violating itemset is now below the failed threshold.
        `itemset_count` and `rule_count` are from before `delta`.
        """
        self._deleted_count += len(delta.deleted)
        self._inserted_count += len(delta.inserted)
        self._peak_itemset_count = max(self._peak_itemset_count, itemset_count)
        has_shrunk = itemset_count < 0.8 * self._peak_itemset_count
        # While the result at `floor` leaves no headroom, no lower threshold can have any.
        budgets = self._reduced_budgets
        is_full = rule_count > budgets.max_rules or itemset_count > budgets.max_itemsets
        deleted_count = delta.deleted_count if is_full else self._deleted_count
        if self._violation is None or deleted_count > basket_count // 20 or has_shrunk:
            return True
        threshold, budget, itemset = self._violation
        # Inserts remove no itemset, but they can lower the confidence of rules.
        min_inserts = basket_count // 20 + self._settings.max_rules // 1000
        inserted_count = len(delta.inserted) if is_full else self._inserted_count
        if budget == "max_rules" and inserted_count > min_inserts:
            return True
        return len(delta.deleted) > 0 and len(delta.snapshot.get_matching_rows(itemset)) < threshold

    def lower_floor(self, snapshot: WindowSnapshot, configured: int, stats: MiningStats) -> None:
        """Lower `floor` as far as the budgets allow, or clear it if threshold `configured` fits."""
        # Headroom prevents oscillation near a budget. It is not required once the cause is deleted.
        if self._is_cause_deleted(snapshot, configured) and not (
            _create_search(snapshot, self._settings, stats).find_violation(configured)
        ):
            self.clear_floor()
            return
        search = _create_search(snapshot, self._reduced_budgets, stats)
        lower_threshold = max(self.floor - get_threshold_margin(self.floor), configured)
        if violation := search.find_violation(lower_threshold):
            self._set_floor(snapshot, self.floor, violation)
        elif violation := search.find_violation(configured):
            self._set_floor(snapshot, *search.find_lowest_threshold(violation, lower_threshold))
        else:
            self.clear_floor()

    def clear_floor(self) -> None:
        self.floor, self.advice, self._violation = 0, "", None

    def _is_cause_deleted(self, snapshot: WindowSnapshot, configured: int) -> bool:
        if self._violation is None or not self._is_dominant(self._violation):
            return False
        return len(snapshot.get_matching_rows(self._violation.longest_itemset)) < configured

    def _is_dominant(self, violation: BudgetViolation) -> bool:
        """Return whether the subsets or rules of one itemset can take over 10% of the budget."""
        usage = (3 if violation.budget == "max_rules" else 2) ** len(violation.longest_itemset)
        return bool(10 * usage > getattr(self._settings, violation.budget))

    def _set_floor(self, snapshot: WindowSnapshot, floor: int, violation: BudgetViolation) -> None:
        self.floor, self._violation, budget = floor, violation, violation.budget
        self._deleted_count = self._inserted_count = self._peak_itemset_count = 0
        suggestion = format_long_basket_advice(snapshot.basket_set, violation)
        self.advice = (
            f"The count threshold is raised to {floor:,} to stay within {budget} "
            f"({getattr(self._settings, budget):,}); results are exact at that threshold."
        ) + (suggestion or f" Raise min_support or {budget}.")


def _create_search(
    snapshot: WindowSnapshot, settings: ItemsetSettings, stats: MiningStats
) -> ThresholdSearch:
    mine = partial(mine_itemset_index, snapshot.basket_set, settings, stats)
    return ThresholdSearch(mine, settings)
