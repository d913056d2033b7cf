"""An update's work is bounded, whatever the shape of the batch and the window."""

import random
from contextlib import nullcontext
from itertools import count

import pytest

from streamer import Miner, mine
from streamer.engine.maintenance import planner
from streamer.engine.maintenance.deadline import Deadline, DeadlineExceededError
from streamer.engine.maintenance.levelwise_strategies import LEVELWISE_STRATEGIES
from streamer.engine.rules import itemset_index
from tests.support import oracle
from tests.support.basket_generators import generate_shop_baskets, get_itemset_counts, make_inserts


def expire_after_checks(monkeypatch, check_count):
    """Make the next deadline expire once it has been checked `check_count` times."""
    reads = count()
    monkeypatch.setattr(
        planner,
        "Deadline",
        lambda timeout, _clock: Deadline(timeout, lambda: 60.0 * (next(reads) > check_count)),
    )


def generate_baskets(basket_count, length, item_count, seed=0):
    rng = random.Random(seed)
    return [rng.sample(range(item_count), length) for _ in range(basket_count)]


def assert_matches_remine(miner, baskets):
    expected = mine(baskets, min_count=miner.view().min_count)
    assert miner.itemsets() == expected.itemsets()
    assert set(miner.rules()) == set(expected.rules())


@pytest.mark.parametrize(("window", "strategy"), [(None, "uwep"), (1000, "fup2")])
def test_insert_into_dense_window_generates_few_candidates(clock, window, strategy):
    baskets, miner = generate_baskets(1002, 100, 1000), Miner(window=window)
    initial_update = miner.apply(insert=make_inserts(baskets[:1000]))
    for index in (1000, 1001):
        update = miner.apply(insert={index: baskets[index]})
        assert update.strategy == strategy
        assert update.work.candidates < initial_update.work.candidates / 100
    assert_matches_remine(miner, baskets[-(window or 1002) :])


@pytest.mark.parametrize("check_count", [0, 3, 6])
@pytest.mark.parametrize(
    ("strategy", "min_count", "window"), [("fup", 30, None), ("uwep", 4, None), ("fup2", 4, 2000)]
)
def test_auto_strategy_past_its_deadline_remines(
    clock, monkeypatch, strategy, min_count, window, check_count
):
    baskets = [*generate_shop_baskets(2000), [f"i{number}" for number in range(80)]]
    miner = Miner(min_count=min_count, window=window, max_border=0)
    miner.apply(insert=make_inserts(baskets[:2000]))
    expire_after_checks(monkeypatch, check_count)
    update = miner.apply(insert={"last": baskets[-1]})
    assert (update.strategy, update.reason) == ("remine", f"{strategy} timed out")
    assert_matches_remine(miner, baskets[-(window or 2001) :])


@pytest.mark.parametrize("strategy", LEVELWISE_STRATEGIES)
def test_configured_strategy_with_slow_clock_is_not_replaced(clock, strategy):
    miner = Miner(min_count=4, strategy=strategy)
    miner.apply(insert=make_inserts(generate_shop_baskets(500)))
    clock.seconds_per_read = 60
    assert miner.apply(insert={"last": ["i1", "i2"]}).strategy == strategy


@pytest.mark.parametrize("max_border", [0, 40_000_000])
def test_long_basket_into_limited_window_stops_at_the_deadline(clock, monkeypatch, max_border):
    long_basket = list(range(10_000))
    baskets = generate_baskets(5000, 2, 10_000) + [long_basket] * 10
    miner = Miner(min_count=10, max_border=max_border)
    initial_update = miner.apply(insert=make_inserts(baskets))
    assert initial_update.limited
    expire_after_checks(monkeypatch, 10)
    update = miner.apply(insert={"last": long_basket})
    assert (update.strategy, update.limited, update.min_count) == ("fup2", True, 12)
    # The basket has 50 million pairs; only a few chunks of them are counted before the timeout.
    assert update.work.batch_counted < 1_000_000
    assert update.work.counted < 1_000_000
    assert_matches_remine(miner, [*baskets, long_basket])


def test_insert_with_291_000_frequent_items_touches_only_the_basket(clock, monkeypatch):
    baskets, miner = generate_baskets(270_000, 6, 300_000), Miner(min_count=2)
    assert miner.apply(insert=make_inserts(baskets)).published_log
    assert len(miner.itemsets()) > 290_000
    hashed_items, hash_item = [], itemset_index._hash_item
    monkeypatch.setattr(
        itemset_index, "_hash_item", lambda text: hashed_items.append(text) or hash_item(text)
    )
    for index, basket in enumerate([baskets[0], *[["new", 1, 2, 3, 4, 5]] * 2]):
        baskets.append(basket)
        update = miner.apply(insert={f"new {index}": basket})
        assert (update.strategy, update.work.passes) == ("border", 0)
        assert update.work.candidates < 200
    assert any("new" in rule.antecedent for rule in update.added)
    assert update.published_log
    assert hashed_items == ["new"]
    assert_matches_remine(miner, baskets)


def test_border_with_colliding_pair_cells_is_still_used(clock):
    baskets, miner = generate_baskets(30_001, 6, 3000), Miner(min_count=3, max_border=2_000_000)
    miner.apply(insert=make_inserts(baskets[:-1]))
    update = miner.apply(insert={"last": baskets[-1]})
    assert (update.strategy, update.reason) == ("border", "cheaper than a re-mine")
    assert_matches_remine(miner, baskets)


@pytest.mark.parametrize("max_length", [None, 1, 2])
@pytest.mark.parametrize("seed", range(4))
def test_border_without_pair_cells_matches_the_oracle(monkeypatch, seed, max_length):
    monkeypatch.setattr("streamer.engine.maintenance.negative_border._MAX_PAIRS_PER_CELL", -1)
    rng, window = random.Random(seed), oracle.Window(150)
    miner = Miner(
        min_support=0.03, min_count=2, window=150, strategy="border", max_length=max_length
    )
    for step in range(40):
        events = [
            {"op": "delete", "id": key}
            for key in window.baskets
            if rng.random() < [0, 0.02, 0.4][step % 3]
        ]
        for index in range(rng.choice([1, 5, 60])):
            items = [str(step // 4 + int(25 * rng.random() ** 2)) for _ in range(rng.randrange(7))]
            events.append({"id": f"{step}-{index}", "items": items})
        window.apply(events)
        update = miner.apply(events)
        threshold = oracle.get_threshold(len(window.baskets), 0.03, 2)
        assert update.strategy == "border"
        assert get_itemset_counts(miner) == oracle.mine_itemsets(
            window.baskets, threshold, max_length
        )
        assert len(miner.rules()) == len(miner.rules(min_confidence=0.5))


@pytest.mark.parametrize(("pending_count", "is_abandoned"), [(100, False), (10_000, True)])
def test_deadline_slow_progress_raises_before_timeout(clock, pending_count, is_abandoned):
    deadline = Deadline(1.0, clock)
    clock.seconds = 0.01
    deadline.raise_if_unreachable(0.0, 1, pending_count)  # Too short to extrapolate.
    clock.seconds = 0.1
    with pytest.raises(DeadlineExceededError) if is_abandoned else nullcontext():
        deadline.raise_if_unreachable(0.0, 100, pending_count)


@pytest.mark.parametrize("window", [None, 2010])
@pytest.mark.parametrize("max_border", [0, 40_000_000])
def test_repeated_long_baskets_recount_tree_and_publish_exact_rules(clock, window, max_border):
    baskets = generate_shop_baskets(2000, item_count=3000)
    long_basket = [f"i{number}" for number in range(3000)]
    miner = Miner(min_count=2, max_itemsets=5000, window=window, max_border=max_border)
    baskets += [long_basket] * 10
    rule_ids = {rule.id for rule in miner.apply(insert=make_inserts(baskets)).added}
    clock.seconds_per_read = 60 if max_border else 0
    strategies = []
    for basket in [long_basket] * 4 + [["i1", "i2", "new"]] * 2:
        update = miner.apply(insert={len(baskets): basket})
        baskets.append(basket)
        strategies.append(update.strategy)
        rule_ids = rule_ids - set(update.removed) | {rule.id for rule in update.added}
        assert rule_ids == {rule.id for rule in miner.rules()}
        assert_matches_remine(miner, baskets[-(window or len(baskets)) :])
    assert strategies[:4] == ["fup2"] * 4
