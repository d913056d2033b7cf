"""Replays the planner's choices over several batches, on a simulated clock."""

from itertools import count
from unittest.mock import patch

import pytest

from streamer import Miner, mine
from streamer.engine.counting.itemset_level import iterate_levels
from streamer.engine.maintenance import levelwise_update
from streamer.engine.maintenance.negative_border import BorderLimitError, IncrementalBorder
from streamer.engine.mining.algorithms import ALGORITHMS
from streamer.engine.mining.eclat import mine_eclat
from tests.support.basket_generators import generate_shop_baskets, make_inserts

BASKETS = generate_shop_baskets(5000)
NEW_IDS = count(len(BASKETS))


@pytest.fixture(autouse=True)
def one_second_remines(clock, monkeypatch):
    def mine_in_one_second(baskets, context):
        clock.seconds += 1
        return mine_eclat(baskets, context)

    monkeypatch.setitem(ALGORITHMS, "auto", mine_in_one_second)


@pytest.fixture
def miner(one_second_remines):
    miner = Miner(min_support=0.01, window=5000)
    assert miner.apply(insert=make_inserts(BASKETS)).strategy == "remine"
    return miner


def insert_batches(miner, sizes):
    """Insert a batch of each size in `sizes`, and return the strategy of each update."""
    batches = ({next(NEW_IDS): basket for basket in BASKETS[:size]} for size in sizes)
    return [miner.apply(insert=batch).strategy for batch in batches]


def patch_border_failure(clock):
    def fail_after_half_second(*_arguments):
        clock.seconds += 0.5
        raise BorderLimitError

    return patch.object(IncrementalBorder, "apply_delta", fail_after_half_second)


def assert_matches_remine(miner):
    view = miner.view()
    expected = mine(view.get_live_baskets().table, min_count=view.min_count)
    assert view.itemsets() == expected.itemsets()
    assert set(view.rules()) == set(expected.rules())


def test_planner_oversized_border_uses_levelwise_strategies_until_it_fits():
    miner = Miner(min_count=2, max_border=200)
    long_baskets = {"x": range(10, 19), "y": range(10, 19)}
    miner.apply(insert={index: [index % 3, 3] for index in range(3000)} | long_baskets)
    update = miner.apply(insert={"z": [1, 3]})
    assert (update.strategy, update.reason) == ("fup", "the border does not fit max_border")
    assert miner.apply(delete=["x"]).strategy == "fup2"
    strategies = [miner.apply(insert={index: [2, 3]}).strategy for index in range(3000, 3003)]
    assert strategies == ["remine", "border", "border"]
    assert_matches_remine(miner)


def test_planner_window_sized_batch_remines_without_border(miner):
    assert insert_batches(miner, [5, 5000, 5, 5]) == ["border", "remine", "remine", "border"]
    assert_matches_remine(miner)


def test_planner_single_border_failure_rebuilds_on_next_batch(clock, miner):
    with patch_border_failure(clock):
        assert miner.apply(insert={"new": ["i1"]}).reason == "the border cost more than it saved"
    assert insert_batches(miner, [1, 1]) == ["remine", "border"]
    assert_matches_remine(miner)


def test_planner_second_border_failure_backs_off_for_four_batches(clock, miner):
    with patch_border_failure(clock):
        assert insert_batches(miner, [1, 1, 20]) == ["remine"] * 3
    assert insert_batches(miner, [5] * 5) == ["remine"] * 4 + ["border"]


def test_planner_border_failure_after_net_savings_rebuilds_immediately(clock, miner):
    assert insert_batches(miner, [5]) == ["border"]
    with patch_border_failure(clock):
        assert insert_batches(miner, [5]) == ["remine"]
    assert insert_batches(miner, [5]) == ["border"]


def test_planner_overflow_by_large_batch_builds_no_border():
    miner = Miner(min_count=20, max_itemsets=2000, max_consequent=1)
    miner.apply(insert=make_inserts(generate_shop_baskets(1000)))
    baskets = [list("abcdefghijkl")] * 30 + generate_shop_baskets(2000, seed=1)
    assert "max_itemsets" in miner.apply(insert=make_inserts(baskets, 1000)).reason
    update = miner.apply(insert={"next": ["i1"]})
    assert update.reason == "batches are small enough to maintain a border"


@pytest.mark.parametrize(("setup_seconds", "strategy"), [(0.1, "fup2"), (0.2, "remine")])
def test_planner_slow_levelwise_setup_remines_before_timeout(clock, setup_seconds, strategy):
    def iterate_levels_slowly(*arguments):
        clock.seconds += setup_seconds  # The timeout is 0.75 seconds.
        return iterate_levels(*arguments)

    miner = Miner(min_support=0.01, window=5000, max_border=0)
    miner.apply(insert=make_inserts(BASKETS))
    with patch.object(levelwise_update, "iterate_levels", iterate_levels_slowly):
        assert insert_batches(miner, [1]) == [strategy]
    assert_matches_remine(miner)
