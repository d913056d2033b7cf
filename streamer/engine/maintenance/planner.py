"""Runs the chosen strategy for each batch, measures it, and re-mines if it exceeds a limit."""

import math
from contextlib import suppress
from typing import NamedTuple

from streamer.engine.counting.itemset_tree import ItemsetTree
from streamer.engine.maintenance.cost_model import CostModel
from streamer.engine.maintenance.deadline import Clock, Deadline, DeadlineExceededError
from streamer.engine.maintenance.levelwise_strategies import LEVELWISE_STRATEGIES
from streamer.engine.maintenance.levelwise_update import LevelwiseUpdate
from streamer.engine.maintenance.negative_border import (
    BorderLimitError,
    IncrementalBorder,
    choose_cell_count,
    count_joins,
)
from streamer.engine.maintenance.projection import can_project, update_projection
from streamer.engine.maintenance.recount import recount_tree
from streamer.engine.maintenance.strategy_choice import (
    BUILD_COST_RATIO,
    BatchSummary,
    BorderStatus,
    choose_strategy,
)
from streamer.engine.mining.algorithms import ALGORITHMS
from streamer.engine.mining.context import MiningContext
from streamer.engine.rules.generation import check_rule_budget, make_rule_thresholds
from streamer.engine.runtime.arrays import UInt8Array
from streamer.engine.runtime.jit import get_time_excluding_jit
from streamer.engine.window.window_delta import WindowDelta
from streamer.settings.mining_settings import IncrementalSettings

_COST_RESET_INTERVAL = 100  # Consecutive re-mines, after which the batch costs may be outdated.
# The timeout as a fraction of the work that a strategy replaces. The rest allows for a late check.
_TIMEOUT_RATIO = 0.75
_REBUILD_HEADROOM = 2  # A border near max_border soon exceeds it, so twice its joins must fit.
_LONG_BASKET_RATIO = 4  # Times the mean basket length.
_LONG_BATCH_RATIO = 10  # Weighted size over size, above which a batch has long baskets.
_FIT_CHECK_INTERVAL, _MAX_BACKOFF_BATCHES = 8, 1024
_UNCHECKED_NODE_COUNT = 16384
_MIN_TIMEOUT_SECONDS = 0.02  # A shorter one would expire on scheduling noise alone.


class PlanResult(NamedTuple):
    """With `touches`, `tree` extends the previous tree, and only those nodes' counts changed."""

    tree: ItemsetTree
    strategy: str
    reason: str
    touches: UInt8Array | None = None


class Planner:
    """All times come from `clock` and `record_cost`, so equal inputs replay equal choices."""

    def __init__(
        self, settings: IncrementalSettings, clock: Clock = get_time_excluding_jit
    ) -> None:
        self._settings, self._clock, self._is_auto = settings, clock, settings.strategy == "auto"
        self._costs, self._status = CostModel(), BorderStatus()
        self._border: IncrementalBorder | None = None
        self._last_backoff_batches = self._consecutive_remines = 0
        self._saved_seconds = 0.0  # By the current border, net of building it.
        self._overhead_seconds = 0.0  # Of this batch, not charged to the final strategy.
        self._is_abandoned = False  # Whether "auto" abandoned an incremental update of this batch.
        self._is_recounted = False  # Whether this batch only recounted the previous tree.
        # The tree and threshold before this batch, while the rule tracker has not seen a successor.
        self._previous: tuple[ItemsetTree, int] | None = None

    def update_itemsets(
        self, tree: ItemsetTree, old_threshold: int, delta: WindowDelta, context: MiningContext
    ) -> PlanResult:
        """Update `tree`, exact at `old_threshold` before `delta`, to `context` after it."""
        status, self._overhead_seconds = self._status, 0.0
        status.is_built, self._previous = self._border is not None, (tree, old_threshold)
        status.backoff_batches = max(status.backoff_batches - 1, 0)
        if status.oversized_node_count:
            has_shrunk = tree.count_frequent(old_threshold) < 0.9 * status.oversized_node_count
            if has_shrunk or not status.backoff_batches:
                frequent_tree = tree.drop_infrequent(old_threshold)
                self._check_border_fit(frequent_tree, context, _REBUILD_HEADROOM)
        batch = BatchSummary(
            len(delta),
            delta.deleted_count,
            tree.basket_count,
            old_threshold,
            context.threshold,
            has_long_baskets=not status.is_built and _has_long_baskets(delta),
        )
        choice = choose_strategy(self._settings.strategy, batch, status, self._costs)
        strategy, reason, builds_border = choice
        if strategy == "remine":
            return self._remine_window(delta, context, reason, builds_border)
        start_time = self._clock()
        deadline = Deadline(self._get_timeout(strategy, batch.basket_count), self._clock)
        with suppress(BorderLimitError, DeadlineExceededError):
            if update := LEVELWISE_STRATEGIES.get(strategy):
                arguments = tree, old_threshold, delta, context, deadline
                if not can_project(tree, old_threshold, delta, context.threshold):
                    return PlanResult(update(LevelwiseUpdate(*arguments)), strategy, reason)
                tree, touches = update_projection(update, *arguments)
                self._previous = None
                return PlanResult(tree, strategy, reason, touches)
            assert self._border is not None
            self._border.apply_delta(delta, context, deadline)
            tree = self._border.tree
            # Counting the frequent nodes is linear in the tree, so a small one skips it.
            excess_count = len(tree) - _UNCHECKED_NODE_COUNT
            if excess_count < 0 or excess_count < 4 * tree.count_frequent(context.threshold):
                self._previous = None  # The tracker extends its index in place, even on overflow.
                return PlanResult(tree, strategy, reason, self._border.touches)
        self._record_failure(strategy, tree.basket_count, delta, self._clock() - start_time)
        if strategy != "border":
            return self._remine_window(delta, context, f"{strategy} timed out", False)
        if self._is_auto and self._saved_seconds < self._overhead_seconds:
            self._increase_backoff()
            return self._remine_window(delta, context, "the border cost more than it saved", False)
        self._last_backoff_batches = 0
        return self._remine_window(delta, context, "the border exceeded a size or time limit", True)

    def remine_itemsets(
        self, delta: WindowDelta, context: MiningContext, reason: str
    ) -> PlanResult:
        """Mine from scratch, and build a border only if batches like `delta` would use it.

        After an overflow, "auto" recounts the previous tree instead if it builds no border and
        `context.threshold` is high enough that `delta` cannot have made a new itemset frequent.
        """
        basket_count = delta.snapshot.live_count
        seconds = self._costs.estimate_batch_seconds("border", len(delta), basket_count)
        is_cheaper = seconds <= BUILD_COST_RATIO * self._costs.estimate_remine_seconds(basket_count)
        if not self._is_auto or (
            is_cheaper and not (self._is_abandoned or _has_long_baskets(delta))
        ):
            return self._remine_window(delta, context, reason, True)
        if self._previous:
            (tree, old_threshold), self._border = self._previous, None
            if tree.basket_count and context.threshold >= old_threshold + len(delta.inserted):
                context.stats.batch_counted += len(tree) - 1
                (tree, touches), self._is_recounted = recount_tree(tree, delta), True
                return PlanResult(tree, "fup2", reason, touches)
        return self._remine_window(delta, context, reason, False)

    def record_cost(self, plan: PlanResult, batch_size: int, seconds: float) -> None:
        """Record that `plan` took `seconds`, including rule generation."""
        basket_count = plan.tree.basket_count
        if plan.touches is None and plan.strategy not in LEVELWISE_STRATEGIES:
            self._costs.record_remine(basket_count, max(seconds - self._overhead_seconds, 0))
            self._consecutive_remines += 1
            if self._consecutive_remines % _COST_RESET_INTERVAL == 0:
                self._costs.clear_batch_costs()
        elif not self._is_recounted:  # A recount is not representative.
            self._costs.record_batch(plan.strategy, batch_size, seconds)
            self._saved_seconds += self._costs.estimate_remine_seconds(basket_count) - seconds
            self._consecutive_remines = 0
        self._overhead_seconds, self._previous = 0.0, None
        self._is_abandoned = self._is_recounted = False

    def _remine_window(
        self, delta: WindowDelta, context: MiningContext, reason: str, builds_border: bool
    ) -> PlanResult:
        settings, snapshot, self._border = self._settings, delta.snapshot, None
        start_time = self._clock()
        tree = ALGORITHMS[settings.remine_algorithm](snapshot.basket_set, context)
        self._costs.record_mining(tree.basket_count, self._clock() - start_time)
        if builds_border and settings.strategy in ("auto", "border") and tree.basket_count:
            start_time = self._clock()
            # An overflow would discard the border, which can take hundreds of megabytes.
            thresholds = make_rule_thresholds(tree.count, context.threshold, settings)
            check_rule_budget(tree, thresholds, settings)
            if self._check_border_fit(tree, context):
                try:
                    self._border = IncrementalBorder(tree, snapshot, context, settings.max_border)
                    tree = self._border.tree
                except BorderLimitError:
                    self._status.oversized_node_count = len(tree)
                    self._increase_backoff()
            self._saved_seconds = start_time - self._clock()
            self._overhead_seconds -= self._saved_seconds
        strategy = "border" if self._border and not self._is_auto else "remine"
        return PlanResult(tree, strategy, reason)

    def _get_timeout(self, strategy: str, basket_count: int) -> float:
        if self._settings.strategy not in ("auto", "border"):
            return math.inf
        if strategy == "border":
            seconds = self._costs.estimate_remine_seconds(basket_count)
        else:  # These may regenerate all rules, so they replace only the mining.
            seconds = self._costs.estimate_mining_seconds(basket_count)
        if self._is_auto:
            return max(_TIMEOUT_RATIO * seconds, _MIN_TIMEOUT_SECONDS)
        return 20 * seconds + 2

    def _record_failure(
        self, strategy: str, basket_count: int, delta: WindowDelta, seconds: float
    ) -> None:
        # The weighted size keeps long baskets from raising the estimate for ordinary batches.
        remine_seconds = self._costs.estimate_remine_seconds(basket_count)
        self._costs.record_batch(strategy, _get_weighted_size(delta), seconds + remine_seconds)
        self._overhead_seconds, self._is_abandoned = seconds, self._is_auto

    def _check_border_fit(self, tree: ItemsetTree, context: MiningContext, factor: int = 1) -> bool:
        """Record and return whether `factor` times the joins of `tree` fit `max_border`."""
        status, max_border = self._status, self._settings.max_border
        status.join_count = count_joins(tree, context)
        cell_count = choose_cell_count(tree, context, max_border)
        fits = factor * status.join_count + cell_count < max_border
        status.oversized_node_count = 0 if fits else len(tree)
        status.backoff_batches = 0 if fits else _FIT_CHECK_INTERVAL
        return fits

    def _increase_backoff(self) -> None:
        # One failure can be noise, so the back-off starts at one batch and grows exponentially.
        batch_count = min(max(1, 4 * self._last_backoff_batches), _MAX_BACKOFF_BATCHES)
        self._status.backoff_batches = self._last_backoff_batches = batch_count


def _get_weighted_size(delta: WindowDelta) -> int:
    """Return the size of the batch, counting a long basket as several."""
    mean_length = delta.snapshot.item_counts.sum() / max(delta.snapshot.live_count, 1) + 1
    item_count = delta.changed_baskets.lengths.sum()
    return max(len(delta), int(item_count / (_LONG_BASKET_RATIO * mean_length)))


def _has_long_baskets(delta: WindowDelta) -> bool:
    return _get_weighted_size(delta) > _LONG_BATCH_RATIO * len(delta)
