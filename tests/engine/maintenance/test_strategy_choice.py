"""The planner's decision table, and the cost estimates that it reads."""

from copy import deepcopy

import pytest

from streamer.engine.maintenance.cost_model import CostModel
from streamer.engine.maintenance.strategy_choice import BatchSummary, BorderStatus, choose_strategy

BASKET_COUNT = 10_000
NO_BORDER = BorderStatus()
BUILT = BorderStatus(is_built=True)
OVERSIZED = BorderStatus(oversized_node_count=500, join_count=100)


def make_batch(size=10, deleted_count=0, old_basket_count=BASKET_COUNT, threshold=100):
    return BatchSummary(size, deleted_count, old_basket_count, 100, threshold)


@pytest.fixture
def costs():
    """A re-mine takes 1 second, so an unmeasured strategy takes 0.3 ms per basket."""
    costs = CostModel()
    costs.record_remine(BASKET_COUNT, 1.0)
    return costs


@pytest.mark.parametrize(
    ("configured", "batch", "border", "strategy", "builds_border"),
    [
        ("fup", make_batch(), NO_BORDER, "fup", False),
        ("fup", make_batch(deleted_count=1), NO_BORDER, "fup2", False),
        ("uwep", make_batch(threshold=99), NO_BORDER, "fup2", False),
        ("fup2h", make_batch(9000, deleted_count=1), NO_BORDER, "fup2h", False),
        ("remine", make_batch(), NO_BORDER, "remine", False),
        ("border", make_batch(9000, threshold=10), BUILT, "border", False),
        ("border", make_batch(9000), NO_BORDER, "remine", True),
        ("border", make_batch(9000), OVERSIZED, "fup", False),
        ("auto", make_batch(old_basket_count=0), NO_BORDER, "remine", True),
        ("auto", make_batch(threshold=69), BUILT, "remine", True),
        ("auto", make_batch(threshold=71), BUILT, "border", False),
        ("auto", make_batch(3000, 1500), BUILT, "border", False),
        ("auto", make_batch(3400, 1700), BUILT, "remine", False),
        ("auto", make_batch(2000, 1000), NO_BORDER, "remine", True),
        ("auto", make_batch(3000, 1500), NO_BORDER, "remine", False),
        ("auto", make_batch(), BorderStatus(backoff_batches=1), "remine", False),
        ("auto", make_batch()._replace(has_long_baskets=True), NO_BORDER, "remine", False),
        ("border", make_batch()._replace(has_long_baskets=True), NO_BORDER, "remine", True),
        ("auto", make_batch(), OVERSIZED, "fup", False),
        ("auto", make_batch(), BorderStatus(False, 500, 2 * BASKET_COUNT), "uwep", False),
        ("auto", make_batch(deleted_count=1), OVERSIZED, "fup2", False),
        ("auto", make_batch(threshold=99), OVERSIZED, "fup2", False),
        ("auto", make_batch(9000), OVERSIZED, "remine", False),
    ],
)
def test_choose_strategy_matches_decision_table(
    costs, configured, batch, border, strategy, builds_border
):
    original_border = deepcopy(border)
    choice = choose_strategy(configured, batch, border, costs)
    assert (choice.strategy, choice.builds_border) == (strategy, builds_border)
    assert border == original_border


def test_choose_strategy_one_slow_run_keeps_border_until_median_is_slow(costs):
    strategies = []
    for seconds in [0.001, 5, 5, 0.001]:
        costs.record_batch("border", 10, seconds)
        strategies.append(choose_strategy("auto", make_batch(), BUILT, costs).strategy)
    assert strategies == ["border", "border", "remine", "border"]


def test_choose_strategy_oversized_border_prefers_faster_insert_strategy(costs):
    for _ in range(2):
        costs.record_batch("fup", 10, 0.2)
        costs.record_batch("uwep", 10, 0.1)
    assert choose_strategy("auto", make_batch(), OVERSIZED, costs).strategy == "uwep"


@pytest.mark.parametrize(("seconds", "expected"), [(0.0008, 0.01), (0.008, 0.03), (0.8, 0.8)])
def test_estimate_batch_seconds_unmeasured_size_is_bounded_by_smaller_size(
    costs, seconds, expected
):
    for _ in range(2):
        costs.record_batch("border", 1, 9.0)
        costs.record_batch("border", 8, seconds)
    assert costs.estimate_batch_seconds("border", 100, BASKET_COUNT) == pytest.approx(expected)
