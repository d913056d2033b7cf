import random

import pandas as pd
import pytest
from scipy.stats import binomtest

import streamer
from streamer import InvalidInput, InvalidSetting, Miner
from streamer.evaluation.accuracy import compute_wilson_interval
from tests.support.basket_generators import generate_shop_baskets, make_inserts
from tests.support.recommendation_oracle import find_best_sellers


def get_reciprocal_rank(items, hidden_item):
    return 1 / (items.index(hidden_item) + 1) if hidden_item in items else 0


@pytest.mark.parametrize(
    "settings", [{}, {"window": 300, "min_count": 3}, {"exclude": ["i0"], "seed": 7}]
)
def test_evaluate_equals_manual_holdout_on_miner(settings):
    baskets, excluded = generate_shop_baskets(1000), set(settings.get("exclude", ()))
    miner, rng = Miner(**settings), random.Random(settings.get("seed", 0))
    miner.apply(insert=make_inserts(baskets[:800]))
    window = [set(basket) - excluded for basket in baskets[:800][-len(miner) :]]
    best_sellers, ranks, baseline_ranks, covered, seen = find_best_sellers(window), [], [], [], []
    for basket in baskets[800:]:
        if len(cart := sorted(set(basket) - excluded)) > 1:
            hidden_item = cart.pop(rng.randrange(len(cart)))
            items = [entry.item for entry in miner.recommend(cart, 3, fallback=True)]
            ranks.append(get_reciprocal_rank(items, hidden_item))
            baseline = [item for item in best_sellers if item not in cart][:3]
            baseline_ranks.append(get_reciprocal_rank(baseline, hidden_item))
            covered.append(bool(miner.recommend(cart)))
            seen += items

    progress = []
    evaluation = streamer.evaluate(
        baskets, holdout=0.2, k=3, on_progress=lambda *counts: progress.append(counts), **settings
    )
    trial_count = len(ranks)
    assert (evaluation.trials, evaluation.baskets) == (trial_count, len(miner))
    assert evaluation.rules == len(miner.rules())
    assert evaluation.hit_rate == sum(map(bool, ranks)) / trial_count
    assert evaluation.mrr == pytest.approx(sum(ranks) / trial_count)
    assert evaluation.baseline_hit_rate == sum(map(bool, baseline_ranks)) / trial_count
    assert evaluation.baseline_mrr == pytest.approx(sum(baseline_ranks) / trial_count)
    assert evaluation.coverage == sum(covered) / trial_count
    assert evaluation.item_coverage == len(set(seen)) / len(best_sellers)
    assert progress == [(count, trial_count) for count in range(1, trial_count + 1)]


def test_evaluate_never_trains_on_held_out_baskets():
    evaluation = streamer.evaluate(90 * [["tea", "jam"]] + 10 * [["gin", "lime"]])
    assert (evaluation.hit_rate, evaluation.coverage, evaluation.trials) == (0, 0, 10)


def test_evaluate_without_fill_and_fallback_uses_only_rules():
    baskets = [[pair, -pair] for pair in range(1, 201)] * 10
    assert streamer.evaluate(baskets).mrr == 1
    assert streamer.evaluate(baskets, fill=False, fallback=False).coverage == 0


def test_evaluate_frame_equals_lists():
    baskets = generate_shop_baskets(300)
    lines = [(order, item) for order, basket in enumerate(baskets) for item in basket]
    frame = pd.DataFrame(lines, columns=["order", "sku"])
    assert streamer.evaluate(frame, basket="order", item="sku") == streamer.evaluate(baskets)


def test_evaluate_frame_with_time_column_orders_baskets_and_applies_window():
    baskets, start = generate_shop_baskets(300), pd.Timestamp("2024-01-01")
    lines = [
        (order, item, start + pd.Timedelta(days=order))
        for order, basket in enumerate(baskets)
        for item in basket
    ]
    frame = pd.DataFrame(lines[::-1], columns=["order", "sku", "day"])
    evaluation = streamer.evaluate(frame, basket="order", item="sku", time="day", window="150d")
    assert evaluation == streamer.evaluate(baskets, window=150)


@pytest.mark.parametrize(("hit_count", "trial_count"), [(0, 7), (7, 7), (1, 1), (258, 1000)])
def test_wilson_interval_matches_scipy(hit_count, trial_count):
    expected = binomtest(hit_count, trial_count).proportion_ci(method="wilson")
    assert compute_wilson_interval(hit_count, trial_count) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("baskets", "keywords", "error_type", "message"),
    [
        ([], {}, InvalidInput, "none of the 0 baskets"),
        (9 * [["tea"]], {}, InvalidInput, "none of the last 1 baskets has two items"),
        ([], {"holdout": 1}, InvalidSetting, "holdout must be above 0 and below 1"),
        ([], {"k": 0}, InvalidSetting, "k "),
        ([], {"min_suport": 0.1}, InvalidSetting, "did you mean min_support"),
        (9 * [["tea", "jam"]], {"window": "30d"}, InvalidSetting, "have no times"),
    ],
)
def test_evaluate_invalid_argument_raises(baskets, keywords, error_type, message):
    with pytest.raises(error_type, match=message):
        streamer.evaluate(baskets, **keywords)
