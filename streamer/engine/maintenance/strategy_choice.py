"""Chooses the strategy for a batch, as a pure function of the batch, the state and the costs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from streamer.engine.maintenance.cost_model import CostModel
from streamer.engine.maintenance.levelwise_strategies import INSERT_ONLY_STRATEGIES

# A fraction of a re-mine's time. Building a border costs about one, so the saving must be large.
BUILD_COST_RATIO = 0.7
_MIN_THRESHOLD_RATIO = 0.7  # New threshold over old; below it, "auto" re-mines.


class BatchSummary(NamedTuple):
    size: int  # Inserted plus deleted baskets.
    deleted_count: int
    old_basket_count: int
    old_threshold: int
    threshold: int
    has_long_baskets: bool = False  # If so, the batch is no evidence that a border would be used.

    @property
    def basket_count(self) -> int:
        return self.old_basket_count + self.size - 2 * self.deleted_count


@dataclass
class BorderStatus:
    is_built: bool = False
    oversized_node_count: int = 0  # Of the tree whose border exceeded max_border; else 0.
    join_count: int = 0  # Of the last tree that was checked against max_border.
    backoff_batches: int = 0  # Remaining batches before a border is considered again.


class StrategyChoice(NamedTuple):
    strategy: str
    reason: str
    builds_border: bool = False  # Applies to "remine".


def choose_strategy(
    configured: str, batch: BatchSummary, border: BorderStatus, costs: CostModel
) -> StrategyChoice:
    """Return the strategy for `batch` under the `configured` one, without mutating anything."""
    requires_fup2 = batch.deleted_count > 0 or batch.threshold < batch.old_threshold
    if configured in INSERT_ONLY_STRATEGIES and requires_fup2:
        return StrategyChoice("fup2", f"{configured} supports no deletes or threshold decreases")
    if configured not in ("auto", "border"):
        return StrategyChoice(configured, "as configured")
    if not batch.old_basket_count:
        return StrategyChoice("remine", "the window was empty", True)
    is_auto = configured == "auto"
    if is_auto and batch.threshold < _MIN_THRESHOLD_RATIO * batch.old_threshold:
        return StrategyChoice("remine", "the threshold decreased by over 30%", True)

    basket_count = batch.basket_count
    max_seconds = costs.estimate_remine_seconds(basket_count) if is_auto else math.inf

    def estimate_seconds(strategy: str) -> float:
        return costs.estimate_batch_seconds(strategy, batch.size, basket_count)

    if border.oversized_node_count:
        if requires_fup2:
            strategy = "fup2"
        elif border.join_count > basket_count:
            # FUP generates every join for any batch, each at about a re-mine's cost per basket.
            strategy = "uwep"
        else:
            strategy = min(INSERT_ONLY_STRATEGIES, key=estimate_seconds)
        if estimate_seconds(strategy) <= max_seconds:
            return StrategyChoice(strategy, "the border does not fit max_border")
    elif border.is_built and estimate_seconds("border") <= max_seconds:
        return StrategyChoice("border", "cheaper than a re-mine" if is_auto else "as configured")
    elif (
        not border.backoff_batches and estimate_seconds("border") <= BUILD_COST_RATIO * max_seconds
    ):
        if is_auto and batch.has_long_baskets:
            return StrategyChoice("remine", "the batch has unusually long baskets")
        return StrategyChoice("remine", "batches are small enough to maintain a border", True)
    return StrategyChoice("remine", "cheaper than an incremental update")
